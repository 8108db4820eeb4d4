"""Draws Figure 3e and f."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure, FigureBase

from . import figures
from .harness import Record

GIVEN_ERROR = 0.1
LENGTHS = {"normal": 1, "double": 2}
METHODS = {
    "scratch": ("from scratch", "tab:blue"),
    "pretrained": ("pretrained", "tab:orange"),
    "frozen": ("frozen recurrent weights", "tab:green"),
    "maml": ("MAML", "tab:red"),
    "mldg": ("MLDG", "tab:purple"),
    "embedding": ("task embedding", "tab:brown"),
    "annealing": ("annealing over our modules", "tab:cyan"),
    "inference": ("one-shot inference", "0.3"),
}


def _curves(rows: list[Record], curves: list[list[float]], length: str, panel: FigureBase) -> None:
    axes = panel.subplots()
    for name, (label, colour) in METHODS.items():
        mine = [(row["length"], row["method"]) == (length, name) for row in rows]
        seeds = np.array(
            [curve for curve, wanted in zip(curves, mine, strict=True) if wanted], float
        )
        # Averaged over bins that are equally wide on the logarithmic axis.
        edges = np.unique(np.geomspace(1, seeds.shape[1], 30).round().astype(int))
        binned = np.add.reduceat(seeds, edges[:-1], axis=1) / np.diff(edges)
        middles = (edges[:-1] + edges[1:] - 1) / 2
        axes.plot(middles, binned.mean(axis=0), color=colour, label=label)
        axes.fill_between(middles, binned.min(axis=0), binned.max(axis=0), fc=colour, alpha=0.15)
    axes.axhline(GIVEN_ERROR, color="0.6", linestyle=":")
    axes.set(xscale="log", yscale="log", xlabel="episodes of the test task seen")
    axes.set_ylabel("MSE / mean of y², on the next episode")
    axes.legend(frameon=False, fontsize=8, loc="lower right")


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """Means over tasks and seeds, with the range of the seeds shaded."""
    fill = partial(partial, _curves, metrics["seeds"], data["curves"])
    panels = [figures.Panel(f"Test tasks of {x} length", 5.5, fill(x)) for x in LENGTHS]
    return figures.compose("figure3", (4, *panels), first="e")
