"""Panels that several figures share, and their layout."""

import string
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase

from compsmc.data import rules

from .harness import Record

PROBABILITY: Record = {"cmap": colormaps["Blues"].with_extremes(bad="0.88"), "vmin": 0, "vmax": 1}


class Panel(NamedTuple):
    """A title, a width in inches, and a function that draws."""

    title: str
    width: float
    fill: Callable[[FigureBase], None]


def compose(name: str, *rows: tuple[Any, ...], first: str = "a") -> dict[str, Figure]:
    """Returns the figure of `rows`, each a height and its panels, and every panel by itself."""
    heights = [row[0] for row in rows]
    size = sum(panel.width for panel in rows[0][1:]), sum(heights)
    figures = {name: Figure(figsize=size, layout="constrained")}
    letters = iter(string.ascii_lowercase[string.ascii_lowercase.index(first) :])
    strips = np.ravel(figures[name].subfigures(len(rows), height_ratios=heights))  # type: ignore[arg-type]
    for strip, (height, *panels) in zip(strips, rows, strict=True):
        places = strip.subfigures(1, len(panels), width_ratios=[panel.width for panel in panels])
        for place, panel, letter in zip(np.ravel(places), panels, letters, strict=False):
            figures[name + letter] = Figure(figsize=(panel.width, height), layout="constrained")
            for where in (place, figures[name + letter]):
                panel.fill(where)
                where.suptitle(f"{letter}   {panel.title}", x=0.01, ha="left", fontweight="bold")
    return figures


def _true_and_learned(
    true: np.ndarray, learned: np.ndarray, titles: list[str], words: Record, panel: FigureBase
) -> None:
    grid = panel.subplots(2, len(true), sharex=True, sharey=True)
    for row, name, matrices in zip(grid, ("true", "learned"), (true, learned), strict=True):
        for axes, matrix in zip(row, matrices, strict=True):
            image = axes.imshow(matrix, **PROBABILITY)
            axes.set(xticks=[0, len(matrix) - 1], yticks=[0, len(matrix) - 1])
            axes.spines[:].set_visible(True)
        row[0].set_ylabel(f"{name}\n{words['rows']}")
    for axes, title in zip(grid[0], titles, strict=True):
        axes.set_title(title)
    panel.supxlabel(words["columns"], fontsize=9)
    panel.colorbar(image, ax=grid, shrink=0.7, label=words["colour"])


def operations(learned: Any, panel: FigureBase) -> None:
    """Draws the shifts over `learned` [6 or more, 6, 6], which is in their order."""
    learned = np.array(learned, float)
    true = np.full_like(learned, np.nan)
    true[:6] = rules.shifts()
    titles = [f"shift {s}" if s < 6 else "spare" for s in range(len(true))]
    words = {"rows": "entry in", "columns": "entry out", "colour": "output"}
    _true_and_learned(true, learned, titles, words, panel)


def transitions(learned: Any, panel: FigureBase) -> None:
    """Draws the true transitions over `learned` [5, N, N], for N of 6 or more."""
    learned = np.array(learned, float)
    true = np.full_like(learned, np.nan)
    true[:, :6, :6] = rules.transitions()
    learned[:, :6][np.isnan(true[:, :6, 0])] = np.nan
    titles = [f"after {repeats + 1}" for repeats in range(len(true))]
    words = {"rows": "module", "columns": "next module (grey: never occurs)"}
    _true_and_learned(true, learned, titles, words | {"colour": "probability"}, panel)


def paths(example: Record, noun: str, pair: Sequence[Axes], panel: FigureBase) -> None:
    """Draws an episode's true path and feedback on one of `pair`, and the inferred on the other."""
    feedback = np.tile(example["observed"], (rules.NUM_OPERATIONS, 1))
    pair[0].imshow(feedback, cmap="YlOrBr", vmin=0, vmax=3.5, aspect="auto")
    beliefs = pair[1].imshow(np.transpose(example["filtered"]), aspect="auto", **PROBABILITY)
    labels = {"true_path": f"true\n{noun}", "path": "inferred\nmodule"}
    for axes, (name, label) in zip(pair, labels.items(), strict=True):
        axes.plot(example[name], "o", color="tab:red", ms=4, mec="white", mew=0.5)
        axes.set(ylabel=label, yticks=[0, 5])
        axes.spines[:].set_visible(True)
    pair[1].set_xlabel("step (yellow: feedback; lower dots: MAP path)")
    pair[1].locator_params(axis="x", integer=True)
    panel.colorbar(beliefs, ax=list(pair), label="p(module | y so far)", pad=0.02, fraction=0.03)


def dots(axes: Axes, groups: dict[str, Any], colour: str = "0.45") -> None:
    """Draws a dot for each seed and a bar for their mean, for each of `groups`."""
    for place, values in enumerate(groups.values()):
        values = np.array(values, float)
        spread = np.linspace(-0.2, 0.2, len(values) + 2)[1:-1]
        axes.plot(place + spread, values, "o", color=colour, ms=4, alpha=0.8)
        axes.plot([place - 0.3, place + 0.3], [values.mean()] * 2, color="black")
    axes.set_xticks(range(len(groups)), list(groups))
