"""Draws Figure 4 for the first seed, and animates its last panel."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure, FigureBase

from compsmc.data import rules

from . import figures
from .harness import Record

_BORDER = [patheffects.withStroke(linewidth=3, foreground="white")]


def _positions(moves: Any) -> np.ndarray:
    """Returns [T + 1, 2] where the translations `moves` [T, 2] lead from the origin."""
    return np.concatenate([np.zeros((1, 2)), np.cumsum(np.reshape(moves, (-1, 2)), axis=0)])


def _trajectory(axes: Axes, moves: Any, path: Any, first: int = 0, **style: Any) -> None:
    """Draws the steps from `first` on, each in the colour of its module."""
    points = _positions(moves)
    pieces = np.stack([points[:-1], points[1:]], axis=1)[first:]
    colours = [f"C{module}" for module in path[first:]]
    axes.add_collection(LineCollection(list(pieces), colors=colours, capstyle="round", **style))


def _plane(axes: Axes) -> None:
    axes.plot(0, 0, "k*", ms=9, zorder=5)
    axes.autoscale_view()
    axes.set_aspect("equal", "datalim")
    axes.set_axis_off()


def _tasks(data: Record, panel: FigureBase) -> None:
    skills = np.array(data["skills"], float)
    paths, ages = rules.unroll(np.array(data["tasks"]), rules.DURATIONS)
    for axes, path, age in zip(panel.subplots(2, 3).flat, paths, ages, strict=True):
        _trajectory(axes, skills[path, age][path >= 0], path[path >= 0], linewidth=3)
        _plane(axes)


def _skills(data: Record, panel: FigureBase) -> None:
    for skill, axes in enumerate(panel.subplots(2, 3).flat):
        steps = rules.DURATIONS[skill]
        _trajectory(axes, data["skills"][skill][:steps], [skill] * steps, linewidth=7)
        axes.plot(*_positions(data["learned"][skill][:steps]).T, ".-", color="0.15", lw=0.8, ms=4)
        _plane(axes)


def _feedback(axes: Axes, example: Record, until: int | None = None) -> None:
    points = _positions(example["target"])[1:][:until][example["observed"][:until]]
    axes.plot(*points.T, "o", ms=8, mfc="0.8", mec="0.3", zorder=2.5)


def _episode(example: Record, panel: FigureBase) -> None:
    plane, *pair = panel.subplots(3, height_ratios=(4.5, 1, 1))
    _trajectory(plane, example["target"], example["true_path"], linewidth=8)
    for step, alive in enumerate(example["hypotheses"]):
        for line in alive:
            _trajectory(plane, line["moves"], line["path"], step, linestyle=":", linewidth=1.1)
    style: Record = {"linewidth": 1.3, "path_effects": _BORDER, "zorder": 3}
    _trajectory(plane, example["prediction"], example["path"], **style)
    _feedback(plane, example)
    _plane(plane)
    plane.set_title("thick: true; thin: MAP; dotted: hypotheses; circles: feedback", fontsize=8)
    figures.paths(example, "skill", pair, panel)
    pair[0].tick_params(labelbottom=False)


def _animation(example: Record) -> FuncAnimation:
    figure = Figure(figsize=(5, 5), layout="constrained")
    axes, steps = figure.subplots(), len(example["path"])
    lines = [line["moves"] for alive in example["hypotheses"] for line in alive]
    reach = np.concatenate([_positions(moves) for moves in (example["target"], *lines)])

    def frame(step: int) -> list[Any]:
        axes.clear()
        _trajectory(axes, example["target"], example["true_path"], linewidth=8, alpha=0.25)
        if step < steps:
            alive = example["hypotheses"][step]
            for line in alive:
                width = 1 + 2 * line["weight"]
                _trajectory(axes, line["moves"], line["path"], linestyle=":", linewidth=width)
            axes.set_title(f"step {step}, before its feedback; hypotheses alive: {len(alive)}")
        else:
            _trajectory(axes, example["prediction"], example["path"], linewidth=2)
            axes.set_title("the most probable path")
        _feedback(axes, example, step + 1)
        axes.update_datalim(reach)
        _plane(axes)
        return []

    return FuncAnimation(figure, frame, frames=[*range(steps), steps, steps, steps], interval=700)


def draw(metrics: Record, data: Record) -> dict[str, Any]:
    """Returns the whole figure, each of its panels, and the animation."""
    panel = figures.Panel
    drawn = figures.compose(
        "figure4",
        (
            2.7,
            panel("Tasks", 2.9, partial(_tasks, data)),
            panel("Skills (dark: learned)", 2.9, partial(_skills, data)),
            panel("Transitions", 5.2, partial(figures.transitions, data["transitions"])),
        ),
        (
            5.8,
            panel("A held-out task, from one episode", 5.5, partial(_episode, data["dense"])),
            panel("Sparse feedback", 5.5, partial(_episode, data["sparse"])),
        ),
    )
    return {**drawn, "hypotheses": _animation(data["sparse"])}
