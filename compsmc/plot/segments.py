"""Figures of a segmentation: traces, one module's segments, and the grammar."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

_MOST_POINTS = 2000
_RAREST_ARROW = 0.08


def colours(number: int) -> np.ndarray:
    """Returns [number, 3], a colour for each module."""
    paired = matplotlib.colormaps["tab20"](np.arange(20))
    palette = np.vstack([paired[::2], paired[1::2], matplotlib.colormaps["tab20b"](np.arange(20))])
    return palette[np.arange(number) % len(palette), :3]


def _envelope(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns places and values of few points that draw like `values` [T]."""
    if len(values) <= _MOST_POINTS:
        return np.arange(len(values)), values
    edges = np.linspace(0, len(values), _MOST_POINTS // 2, endpoint=False).astype(int)
    extremes = np.fmin.reduceat(values, edges), np.fmax.reduceat(values, edges)
    return edges.repeat(2), np.column_stack(extremes).ravel()


def traces(
    times: np.ndarray, ys: np.ndarray, path: np.ndarray, names: Sequence[str], number: int
) -> Figure:
    """Draws the columns of `ys` [T, D], each scaled to its own range, over `path` [T]."""
    size = len(names)
    figure = Figure(figsize=(11, 0.9 + 0.24 * size), layout="constrained")
    axes = figure.subplots()
    half = (times[-1] - times[0]) / (2 * len(times) - 2) if len(times) > 1 else 0.5
    span = times[0] - half, times[-1] + half
    strip = colours(number)[path[:: len(path) // (4 * _MOST_POINTS) + 1]][None]
    for top, bottom, alpha in ((-1.3, -0.6, 1), (-0.6, size - 0.4, 0.3)):
        axes.imshow(
            strip, extent=(*span, bottom, top), aspect="auto", alpha=alpha, interpolation="nearest"
        )
    for row, column in enumerate(ys.T):
        places, values = _envelope(column)
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        heights = row - 0.9 * (values - (low + high) / 2) / ((high - low) or 1)
        dots = "." if np.isnan(values).any() or len(values) == 1 else ""
        axes.plot(
            times[places], heights, "k-" + dots, linewidth=0.6, markersize=0.8, rasterized=True
        )
    if len(path) <= _MOST_POINTS:
        first = np.flatnonzero(np.diff(path, prepend=-1))
        for begin, end in zip(first, np.append(first[1:], len(path)), strict=True):
            if end - begin > len(path) / 70:
                middle = (times[begin] + times[end - 1]) / 2
                axes.text(middle, -0.92, str(path[begin]), ha="center", va="center", size=8)
    axes.set(xlim=span, ylim=(size - 0.4, -1.3), xlabel="t")
    axes.set_yticks(range(size), names)
    return figure


def _motion(axes: Axes, ys: np.ndarray, points: list[tuple[int, int]]) -> None:
    """Draws how body points move during `ys` [T, D], from light to dark."""
    shades = np.linspace(0.15, 1, len(ys))
    for x, y in points:
        axes.plot(ys[:, x], ys[:, y], color="0.8", linewidth=0.6, zorder=0)
        axes.scatter(ys[:, x], ys[:, y], 6, shades, cmap="Blues", vmin=0, rasterized=True)
    axes.set_aspect("equal", "datalim")
    axes.set_title("its points, from light to dark")


def module_card(
    durations: np.ndarray,
    longest: int,
    example: np.ndarray,
    standardised: np.ndarray,
    points: list[tuple[int, int]],
    colour: np.ndarray,
) -> Figure:
    """Draws a module's `durations`, and one segment [T, D] in the data's and the model's units."""
    figure = Figure(figsize=(7.5 if points else 5.4, 1.8), layout="constrained")
    counts, motion, *plane = figure.subplots(
        1, 2 + bool(points), width_ratios=[2, 3, 2][: 2 + bool(points)]
    )
    width = -(-longest // 24)
    counts.hist(durations.clip(max=longest), np.arange(0.5, longest + width, width), color=colour)
    counts.set(title="durations", xlabel="frames", ylabel="segments")
    counts.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg,unused-ignore]
    motion.plot(standardised, ".-" if len(example) < 3 else "-", linewidth=0.8)
    motion.set(title="a typical segment", xlabel="frames", ylabel="standard deviations")
    for axes in plane:
        _motion(axes, example, points)
    return figure


def grammar(switches: np.ndarray, usage: np.ndarray) -> Figure:
    """Draws the modules in a ring, sized by `usage` [N], and their `switches` [N, N] as arrows."""
    figure = Figure(figsize=(5.4, 5.4), layout="constrained")
    axes = figure.subplots()
    used, palette = np.flatnonzero(usage), colours(len(usage))
    angles = np.pi / 2 - 2 * np.pi * np.cumsum(usage > 0) / len(used) + 2 * np.pi / len(used)
    places = np.column_stack([np.cos(angles), np.sin(angles)])
    radii = 8 + min(16, 200 / len(used)) * np.sqrt(usage / usage.max())  # in points
    shares = switches / np.maximum(switches.sum(axis=1, keepdims=True), 1)
    for source, target in np.argwhere(
        (shares >= _RAREST_ARROW) | (shares == shares.max(1, keepdims=True)) & (shares > 0)
    ):
        arrow = FancyArrowPatch(
            tuple(places[source]),
            tuple(places[target]),
            arrowstyle="-|>",
            connectionstyle="arc3,rad=0.15",
            mutation_scale=14,
            shrinkA=radii[source] + 2,
            shrinkB=radii[target] + 3,
            linewidth=0.5 + 3.5 * switches[source, target] / switches.max(),
            color=palette[source],
        )
        axes.add_patch(arrow)
    axes.scatter(*places[used].T, s=(2 * radii[used]) ** 2, color=palette[used], zorder=3)  # type: ignore[misc]
    for module in used:
        axes.annotate(
            str(module), tuple(places[module]), ha="center", va="center", size=11, zorder=4
        )
    axes.set(xlim=(-1.25, 1.25), ylim=(-1.25, 1.25), aspect="equal")
    axes.set_axis_off()
    return figure
