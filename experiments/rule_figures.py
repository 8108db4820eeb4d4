"""Draws Figure 2, whole and panel by panel. Panels b to f show the first seed."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure, FigureBase

from . import figures
from .harness import Record

_CURVES = {
    "loss": "training loss",
    "nmse": "MSE / mean of y²",
    "module_accuracy": "module accuracy",
    "gating_accuracy": "gating accuracy",
}


def _learning_curves(seeds: list[Record], panel: FigureBase) -> None:
    steps = [entry["step"] for entry in seeds[0]["curves"]]
    for axes, (name, label) in zip(panel.subplots(1, 4), _CURVES.items(), strict=True):
        curves = np.array([[entry[name] for entry in seed["curves"]] for seed in seeds], float)
        lines = axes.plot(steps, curves.T, color="0.7", linewidth=0.8)
        lines += axes.plot(steps, curves.mean(axis=0), color="black")
        axes.set(xlabel="training step", ylabel=label, yscale="log" if name == "nmse" else "linear")
        if name.endswith("accuracy"):
            axes.set_ylim(min(0, curves.min()), 1.05)
    axes.legend(lines[-2:], ["one seed", "mean"], frameon=False, loc="lower right")


def _episode(example: Record, panel: FigureBase) -> None:
    grid = panel.subplots(4, sharex=True)
    reach = np.abs(example["target"]).max()
    for axes, name, label in zip(
        grid, ("target", "prediction"), ("target\ny", "model\noutput"), strict=False
    ):
        values = axes.imshow(
            np.transpose(example[name]), cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto"
        )
        axes.set(ylabel=label, yticks=[0, 5])
        axes.spines[:].set_visible(True)
    panel.colorbar(values, ax=grid[:2], label="y", pad=0.02, fraction=0.03)
    figures.paths(example, "operation", grid[2:], panel)


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """Returns the whole figure and each of its panels."""
    first, panel = data["seeds"][0], figures.Panel
    curves = partial(_learning_curves, data["seeds"])
    operations = partial(figures.operations, first["operations"])
    transitions = partial(figures.transitions, first["transitions"])
    dense, sparse, long = (partial(_episode, first[x]) for x in ("dense", "sparse", "long_sparse"))
    return figures.compose(
        "figure2",
        (2.4, panel("Learning curves", 11, curves)),
        (
            2.7,
            panel("Operations", 5.8, operations),
            panel("Transitions, by repeats of a module", 5.2, transitions),
        ),
        (
            3.5,
            panel("A held-out task, from one episode", 5.5, dense),
            panel("Sparse feedback", 5.5, sparse),
        ),
        (3.5, panel("Four times as long, sparse", 11, long)),
    )
