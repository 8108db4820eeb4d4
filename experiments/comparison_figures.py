"""Figures of inference against recomp."""

from functools import partial

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure, FigureBase

from compsmc.plot.handwriting import points, sheet

from .figures import Panel, compose
from .handwriting import NEW
from .harness import Record

CASES = ("dense", "sparse", "long dense", "long sparse")
METHODS = ("compsmc.infer", "recomp", "improved recomp", "improved, 30 steps")
_STYLES = ("tab:red", "tab:blue", "tab:green", "lightgreen")


def _motor(seeds: list[Record], figure: str, label: str, panel: FigureBase) -> None:
    axes = panel.subplots()
    for place, (method, colour) in enumerate(zip(METHODS, _STYLES, strict=True)):
        values = [[row[f"{case}, {method}, {figure}"] for row in seeds] for case in CASES]
        lines = axes.plot(
            np.arange(len(CASES)) + 0.14 * (place - 1.5), values, "o", color=colour, ms=4
        )
        lines[0].set_label(method)
    axes.set(yscale="log", ylabel=label)
    axes.set_xticks(range(len(CASES)), [case.replace(" ", "\n") for case in CASES])
    if figure == "seconds":
        axes.legend(frameon=False, fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5))


def _example(data: Record, panel: FigureBase) -> None:
    axes, truth = panel.subplots(), points(data["truth"])
    axes.plot(*truth.T, color="0.8", lw=5)
    axes.plot(*truth[1:][data["seen"]].T, "o", color="black", ms=4, zorder=3)
    for method in METHODS[:3]:
        axes.plot(*points(data[method]).T, color=_STYLES[METHODS.index(method)], lw=1.2)
    axes.set(aspect="equal", adjustable="datalim", xticks=[], yticks=[])
    axes.set_xlabel("grey: the truth; dots: feedback")


def _by_heading(data: Record) -> np.ndarray:
    return np.argsort([np.arctan2(*points(piece)[-1][::-1]) for piece in data["pieces"]])


def _pieces(data: Record, colours: np.ndarray, panel: FigureBase) -> None:
    rows, axes = np.array_split(_by_heading(data), 2), panel.subplots()
    sheet(
        axes,
        [[data["pieces"][x] for x in row] for row in rows],
        None,
        [colours[x] for x in rows],
        dot=True,
    )


def _letters(data: Record, colours: np.ndarray, panel: FigureBase) -> None:
    rows = [slice(first, first + len(NEW)) for first in range(0, len(data["drawn"]), len(NEW))]
    drawn, targets = ([data[name][row] for row in rows] for name in ("drawn", "targets"))
    sheet(panel.subplots(), drawn, targets, [colours[data["paths"][row]] for row in rows])


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """Dots are seeds. The examples are the first seed's first."""
    motor, ranks = partial(partial, _motor, metrics["seeds"]), np.argsort(_by_heading(data))
    # Pieces of like heading follow one another in a curve, so they get hues far apart.
    colours = colormaps["hsv"](ranks * 0.382 % 1) * [0.85, 0.85, 0.85, 1]
    return compose(
        "comparison",
        (
            3.0,
            Panel("Motor task: error", 3.2, motor("error", "MSE / mean y², unobserved steps")),
            Panel("Time", 4.6, motor("seconds", "seconds a task")),
            Panel("A sparse episode", 2.8, partial(_example, data["sparse"])),
        ),
        (
            1.8,
            Panel(
                "The pieces learned from a-m; a dot is the start",
                10.6,
                partial(_pieces, data, colours),
            ),
        ),
        (
            2.9,
            Panel(
                "n-z (grey), drawn from the inferred modules alone",
                10.6,
                partial(_letters, data, colours),
            ),
        ),
    )
