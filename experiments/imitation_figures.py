"""Draws the imitation experiment: success beside the rivals, the curve, and the runs."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.patches import Circle

from . import figures
from .harness import Record

_TESTS = {"held_out": "held-out task", "pushed": "with pushes", "long": "8 skills"}
_METHODS = {"compsmc": "", "attention": "attention_", "clone": "clone_", "replay": "replay_"}


def _values(metrics: Record, name: str) -> list[float]:
    return [row[name] for row in metrics["seeds"]]


def _compared(metrics: Record) -> list[str]:
    """Returns the bodies that have rivals, and a curve."""
    return [x for x in metrics["config"]["bodies"] if f"{x}.replay_long" in metrics["seeds"][0]]


def _success(metrics: Record, panel: FigureBase) -> None:
    bodies = _compared(metrics)
    for axes, body in zip(
        np.ravel(panel.subplots(1, len(bodies), sharey=True)), bodies, strict=True
    ):
        for place, (method, prefix) in enumerate(_METHODS.items()):
            values = np.array([_values(metrics, f"{body}.{prefix}{test}") for test in _TESTS])
            places = np.arange(len(_TESTS)) + 0.2 * place - 0.3
            axes.bar(places, values.mean(axis=1), 0.18, label=method)
            axes.plot(places, values, ".", color="black", ms=3, clip_on=False)
        axes.set_xticks(range(len(_TESTS)), list(_TESTS.values()))
        axes.set(title=body.replace("_", " "), ylim=(0, 1.03))
    panel.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )


def _curve(metrics: Record, panel: FigureBase) -> None:
    axes, config = panel.subplots(), metrics["config"]
    counts = [*config["fewer"], config["demonstrations"]]
    for number, body in enumerate(_compared(metrics), start=4):
        names = [*(f"from_{count}" for count in counts[:-1]), "held_out"]
        values = np.array([_values(metrics, f"{body}.{name}") for name in names])
        axes.plot(counts, values.mean(axis=1), color=f"C{number}", label=body.replace("_", " "))
        axes.plot(counts, values, ".", color=f"C{number}")
        if f"{body}.objects_from_{counts[0]}" in metrics["seeds"][0]:
            values = np.array([_values(metrics, f"{body}.objects_from_{x}") for x in counts[:-1]])
            label = f"{body}, with objects"
            axes.plot(counts[:-1], values.mean(axis=1), "--", color=f"C{number}", label=label)
            axes.plot(counts[:-1], values, "x", color=f"C{number}", ms=4)
    axes.set(xscale="log", xlabel="training demonstrations", ylabel="success", ylim=(-0.03, 1.03))
    axes.set_xticks(counts, map(str, counts))
    axes.minorticks_off()
    axes.legend(frameon=False)


def _stage(axes: Axes, run: Record) -> tuple[np.ndarray, Any, Any]:
    """Draws what stands still. Returns the outlines [T, points, 2], the trail and the body."""
    outlines, landmarks = np.array(run["outlines"]), np.array(run["landmarks"])
    for number, place in enumerate(landmarks):
        axes.add_patch(Circle(place, run["touch"], color=f"C{number}", alpha=0.35, lw=0))
        axes.text(place[0], place[1], "ABCDE"[number], ha="center", va="center", zorder=5)
    axes.update_datalim(outlines.reshape(-1, 2))
    (trail,), (body,) = axes.plot([], color="0.45", lw=1), axes.plot([], "o-", color="black", ms=4)
    axes.autoscale()
    axes.set(xticks=[], yticks=[])
    axes.set_aspect("equal", "datalim")
    axes.spines[:].set_visible(False)
    return outlines, trail, body


def _runs(data: Record) -> FuncAnimation:
    figure, moving = Figure(figsize=(7.5, 2.4 * len(data)), layout="constrained"), []
    for row, (body, runs) in zip(
        figure.subplots(len(data), 3, squeeze=False), data.items(), strict=True
    ):
        row[0].set_ylabel(body.replace("_", " "))
        for axes, (test, title) in zip(row, _TESTS.items(), strict=True):
            axes.set_title(f"{title}: {' '.join('ABCDE'[x] for x in runs[test]['task'])}")
            moving.append(_stage(axes, runs[test]))
    figure.draw_without_rendering()
    figure.set_layout_engine("none")

    def show(step: int) -> list[Any]:
        for outlines, trail, body in moving:
            trail.set_data(*outlines[: step + 1, -1].T)
            body.set_data(*outlines[min(step, len(outlines) - 1)].T)
        return []

    moves = (np.diff(outlines, axis=0).any(axis=(1, 2)).sum() for outlines, *_ in moving)
    return FuncAnimation(figure, show, int(max(moves)) + 10, interval=120)


def draw(metrics: Record, data: Record) -> dict[str, Any]:
    """Every seed's success, and the first run of the first seed in each test."""
    panels = (
        figures.Panel("Success from one demonstration", 8.5, partial(_success, metrics)),
        figures.Panel("With less training", 3.5, partial(_curve, metrics)),
    )
    still = figures.compose("imitation", (3.0, *panels)) if _compared(metrics) else {}
    return still | {"runs": _runs(data)}
