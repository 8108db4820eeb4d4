"""Figures of a segmentation: traces, one module's segments, the grammar, and true labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

from compsmc.data.segments import cut_segments, find_observed

_MOST_POINTS = 2000
_SMALLEST_TEXT = 4.5
ARROWS = 2


def colours(number: int) -> np.ndarray:
    """Returns [number, 3], a colour for each module."""
    paired = matplotlib.colormaps["tab20"](np.arange(20))
    palette = np.vstack([paired[::2], paired[1::2], matplotlib.colormaps["tab20b"](np.arange(20))])
    return palette[np.arange(number) % len(palette), :3]


def _pick_ink(colour: np.ndarray) -> str:
    """Returns white or black, whichever shows on `colour` [3]."""
    return "w" if colour @ [0.3, 0.59, 0.11] < 0.5 else "k"


def _envelope(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns places and values of few points that draw like `values` [T]."""
    if len(values) <= _MOST_POINTS:
        return np.arange(len(values)), values
    edges = np.linspace(0, len(values), _MOST_POINTS // 2, endpoint=False).astype(int)
    extremes = np.fmin.reduceat(values, edges), np.fmax.reduceat(values, edges)
    return edges.repeat(2), np.column_stack(extremes).ravel()


def traces(
    times: np.ndarray,
    ys: np.ndarray,
    path: np.ndarray,
    names: Sequence[str],
    number: int,
    unit: str = "t",
) -> Figure:
    """Draws the first columns of `ys` [T, D], one for each of `names`, over `path` [T].

    Each is scaled to its own range. Frames that were not observed get no module's colour.
    """
    size = len(names)
    figure = Figure(figsize=(11, 0.9 + 0.24 * size), layout="constrained")
    axes = figure.subplots()
    half = (times[-1] - times[0]) / (2 * len(times) - 2) if len(times) > 1 else 0.5
    span = times[0] - half, times[-1] + half
    observed, palette = find_observed(ys), np.vstack([colours(number), np.ones(3)])
    strip = palette[np.where(observed, path, -1)[:: len(path) // (4 * _MOST_POINTS) + 1]][None]
    for top, bottom, alpha in ((-1.3, -0.6, 1), (-0.6, size - 0.4, 0.3)):
        axes.imshow(
            strip, extent=(*span, bottom, top), aspect="auto", alpha=alpha, interpolation="nearest"
        )
    for row, column in enumerate(ys.T[:size]):
        places, values = _envelope(column)
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        heights = row - 0.9 * (values - (low + high) / 2) / ((high - low) or 1)
        dots = "." if np.isnan(values).any() or len(values) == 1 else ""
        axes.plot(
            times[places], heights, "k-" + dots, linewidth=0.6, markersize=0.8, rasterized=True
        )
    _, first, after, _, modules, _ = cut_segments([path], [observed])
    for begin, end, module in zip(first, after, modules, strict=True):
        if end - begin > len(path) * (0.5 + len(str(module))) / 110:
            middle, ink = (times[begin] + times[end - 1]) / 2, _pick_ink(palette[module])
            axes.text(middle, -0.92, str(module), ha="center", va="center", size=8, color=ink)
    axes.set(xlim=span, ylim=(size - 0.4, -1.3), xlabel=unit)
    axes.set_yticks(range(size), names)
    return figure


def module_card(
    durations: np.ndarray,
    longest: int,
    examples: Mapping[str, np.ndarray],
    names: Sequence[str],
    rate: float | None,
    colour: np.ndarray,
) -> Figure:
    """Draws a module's `durations` in frames, and `examples` [T, len(names)] under their titles."""
    figure = Figure(figsize=(11 if examples else 3, 2.2), layout="constrained")
    counts, *panels = figure.subplots(1, 4 if examples else 1, squeeze=False)[0]
    unit, frame, width = "seconds" if rate else "frames", 1 / (rate or 1), -(-longest // 24)
    edges = np.arange(0.5, longest + width, width) * frame
    counts.hist(durations.clip(max=longest) * frame, edges, color=colour)
    counts.set(title="durations", xlabel=unit, ylabel="segments")
    counts.yaxis.get_major_locator().set_params(integer=True)
    for axes, (title, values) in zip(panels, examples.items(), strict=False):
        axes.set_prop_cycle(color=colours(len(names)))
        style = ".-" if len(values) < 3 or np.isnan(values).any() else "-"
        axes.plot(np.arange(len(values)) * frame, values, style, linewidth=0.8, markersize=2)
        axes.set(title=title, xlabel=unit)
        axes.sharey(panels[0])
    for axes in panels[len(examples) :]:
        axes.set_axis_off()
    if examples:
        panels[0].set_ylabel("standard deviations")
        panels[0].autoscale()
        figure.legend(
            panels[0].lines,
            names,
            loc="outside right center",
            frameon=False,
            fontsize=7,
            labelspacing=0.3,
        )
    return figure


def _draw_cells(axes: Axes, shares: np.ndarray, texts: np.ndarray, inches: float) -> None:
    """Shades `shares` [rows, columns], and writes `texts` in the cells if they fit in `inches`."""
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1)
    size = min(8, 95 * inches / shares.shape[1] / max(2, *map(len, texts.flat)))
    for row, column in np.argwhere(texts != "") if size >= _SMALLEST_TEXT else ():
        ink, place = "w" if shares[row, column] > 0.55 else "k", (column + 0.5, row + 0.5)
        axes.text(*place, texts[row, column], ha="center", va="center", color=ink, size=size)
    axes.set_ylim(len(shares), 0)


def _name_cells(axis: Axis, names: Sequence[object], inches: float) -> None:
    """Names every cell along an axis of `inches`, or as many as fit."""
    every = int(np.ceil(0.17 * len(names) / inches))
    axis.set_ticks(np.arange(len(names))[::every] + 0.5, list(map(str, names))[::every])


def confusion(counts: np.ndarray, labels: Sequence[str]) -> Figure:
    """Draws `counts` [labels, N] of frames, with each module near the label that it matches."""
    used = np.flatnonzero(counts.sum(axis=0))
    used = used[np.lexsort((-counts[:, used].max(axis=0), counts[:, used].argmax(axis=0)))]
    counts, width = counts[:, used], min(2.2 + 0.55 * len(used), 11)
    figure = Figure(figsize=(width, 0.9 + 0.3 * len(labels)), layout="constrained")
    axes, texts = (
        figure.subplots(),
        np.array([[f"{x:,}" * (x > 0) for x in y] for y in counts.tolist()]),
    )
    _draw_cells(axes, counts / counts.sum(axis=1, keepdims=True), texts, width - 2)
    _name_cells(axes.xaxis, used.tolist(), width - 2)
    _name_cells(axes.yaxis, labels, 0.3 * len(labels))
    axes.set(xlabel="module", ylabel="label")
    return figure


def grammar(switches: np.ndarray, usage: np.ndarray) -> Figure:
    """Draws `switches` [N, N] as arrows in a ring of modules sized by `usage` [N], and as a table.

    The numbers stand in the table, where they cannot cover one another.
    """
    used = np.flatnonzero(usage)
    switches, usage, palette = switches[used][:, used], usage[used], colours(len(usage))[used]
    side = float(np.clip(2.6 + 0.2 * len(used), 3.2, 5.5))
    figure = Figure(figsize=(2 * side, side), layout="constrained")
    ring, cells = figure.subplots(1, 2)
    angles = np.pi / 2 - 2 * np.pi * np.arange(len(used)) / len(used)
    places = np.column_stack([np.cos(angles), np.sin(angles)])
    largest = min(20, 58 * side / len(used))  # in points, so that no two discs touch
    radii = largest * (0.55 + 0.45 * np.sqrt(usage / usage.max()))
    shares = switches / np.maximum(switches.sum(axis=1, keepdims=True), 1)
    ranks = np.argsort(np.argsort(-shares, axis=1, kind="stable"), axis=1)
    for source, target in np.argwhere((ranks < ARROWS) & (shares > 0)):
        # Both ways bend inwards, clear of the discs between, and by different amounts.
        clockwise = (target - source) % len(used) <= len(used) / 2
        arrow = FancyArrowPatch(
            tuple(places[source]),
            tuple(places[target]),
            arrowstyle="-|>",
            connectionstyle=f"arc3,rad={0.12 if clockwise else -0.35}",
            mutation_scale=11,
            shrinkA=radii[source] + 1,
            shrinkB=radii[target] + 2,
            linewidth=0.4 + 2.6 * switches[source, target] / switches.max(),
            color=palette[source],
        )
        ring.add_patch(arrow)
    ring.scatter(
        places[:, 0], places[:, 1], s=(2 * radii) ** 2, color=palette, zorder=3, clip_on=False
    )
    for module, (x, y), colour in zip(used, places, palette, strict=True):
        style: Any = {"color": _pick_ink(colour), "size": min(11, 0.7 * largest), "zorder": 4}
        if style["size"] >= _SMALLEST_TEXT:
            ring.text(x, y, str(module), ha="center", va="center", **style)
    ring.set(xlim=(-1.25, 1.25), ylim=(-1.25, 1.25), aspect="equal")
    ring.set_axis_off()
    texts = np.array([[f"{100 * x:.0f}" * (x > 0) for x in row] for row in shares.tolist()])
    _draw_cells(cells, shares, texts, side - 0.6)
    for axis in (cells.xaxis, cells.yaxis):
        _name_cells(axis, used.tolist(), side - 0.6)
    cells.set(title="percent of a module's exits", xlabel="to", ylabel="from", aspect="equal")
    return figure
