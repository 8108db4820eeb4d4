"""Draws Figure 2, whole and panel by panel. Panels b to f show the first seed."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase

from compsmc.data import rules

from .harness import Record

_PROBABILITY: Record = {"cmap": colormaps["Blues"].with_extremes(bad="0.88"), "vmin": 0, "vmax": 1}
_CURVES = {
    "loss": "loss (nats a step)",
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


def _true_and_learned(
    true: np.ndarray, learned: Any, title: Callable[[int], str], words: Record, panel: FigureBase
) -> None:
    grid = panel.subplots(2, len(true), sharex=True, sharey=True)
    shown = {"true": true, "learned": np.where(np.isnan(true), np.nan, learned)}
    for row, (name, matrices) in zip(grid, shown.items(), strict=True):
        for axes, matrix in zip(row, matrices, strict=True):
            image = axes.imshow(matrix, **_PROBABILITY)
            axes.set(xticks=[0, 5], yticks=[0, 5])
            axes.spines[:].set_visible(True)
        row[0].set_ylabel(f"{name}\n{words['rows']}")
    for column, axes in enumerate(grid[0]):
        axes.set_title(title(column))
    panel.supxlabel(words["columns"], fontsize=9)
    panel.colorbar(image, ax=grid, shrink=0.7, label=words["colour"])


def _path_dots(axes: Axes, path: list[int]) -> None:
    axes.plot(
        path, "o", color="tab:red", markersize=4, markeredgecolor="white", markeredgewidth=0.5
    )


def _episode(example: Record, panel: FigureBase) -> None:
    grid = panel.subplots(4, sharex=True)
    reach = np.abs(example["target"]).max()
    for axes, name in zip(grid, ("target", "prediction"), strict=False):
        values = axes.imshow(
            np.transpose(example[name]), cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto"
        )
    feedback = np.tile(example["observed"], (rules.NUM_OPERATIONS, 1))
    grid[2].imshow(feedback, cmap="YlOrBr", vmin=0, vmax=3.5, aspect="auto")
    _path_dots(grid[2], example["true_path"])
    beliefs = grid[3].imshow(np.transpose(example["filtered"]), aspect="auto", **_PROBABILITY)
    _path_dots(grid[3], example["path"])
    labels = ("target\ny", "model\noutput", "true\noperation", "inferred\nmodule")
    for axes, label in zip(grid, labels, strict=True):
        axes.set(ylabel=label, yticks=[0, 5])
        axes.spines[:].set_visible(True)
    grid[3].set_xlabel("step (yellow: feedback; lower dots: MAP path)")
    grid[3].xaxis.get_major_locator().set_params(integer=True)
    panel.colorbar(values, ax=grid[:2], label="y", pad=0.02, fraction=0.03)
    panel.colorbar(beliefs, ax=grid[2:], label="p(module | y so far)", pad=0.02, fraction=0.03)


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """Returns the whole figure and each of its panels."""
    first, partial = data["seeds"][0], functools.partial
    operations = partial(
        _true_and_learned,
        rules.shifts(),
        first["operations"],
        lambda s: f"shift {s}",
        {"rows": "entry in", "columns": "entry out", "colour": "output"},
    )
    transitions = partial(
        _true_and_learned,
        rules.transitions(),
        first["transitions"],
        lambda k: f"after {k + 1}",
        {"rows": "module", "columns": "next module (grey: never occurs)", "colour": "probability"},
    )
    panels = {
        "a": ("Learning curves", (11, 2.4), partial(_learning_curves, data["seeds"])),
        "b": ("Operations", (6, 2.7), operations),
        "c": ("Transitions, by repeats of a module", (5.3, 2.7), transitions),
        "d": ("A held-out task, from one episode", (5.5, 3.5), partial(_episode, first["dense"])),
        "e": ("Sparse feedback", (5.5, 3.5), partial(_episode, first["sparse"])),
        "f": ("Four times as long, sparse", (11, 3.5), partial(_episode, first["long_sparse"])),
    }

    whole = Figure(figsize=(11, 12), layout="constrained")
    rows: Any = whole.subfigures(4, height_ratios=(2.4, 2.7, 3.5, 3.5))
    places = (
        rows[0],
        *rows[1].subfigures(1, 2, width_ratios=(6, 5.3)),
        *rows[2].subfigures(1, 2),
        rows[3],
    )
    figures = {"figure2": whole}
    for place, (letter, (title, size, fill)) in zip(places, panels.items(), strict=True):
        figures[f"figure2{letter}"] = Figure(figsize=size, layout="constrained")
        for panel in (place, figures[f"figure2{letter}"]):
            fill(panel)
            panel.suptitle(f"{letter}   {title}", x=0.01, ha="left", fontweight="bold")
    return figures
