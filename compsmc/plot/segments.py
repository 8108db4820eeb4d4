"""Figures of a segmentation: traces, one module's segments, the grammar, and true labels."""

from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

_MOST_POINTS = 2000
_RAREST_ARROW = 0.08
_BEND = 0.15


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


def confusion(counts: np.ndarray, labels: Sequence[str]) -> Figure:
    """Draws `counts` [labels, N] of frames, with each module near the label that it matches."""
    used = np.flatnonzero(counts.sum(axis=0))
    used = used[np.lexsort((-counts[:, used].max(axis=0), counts[:, used].argmax(axis=0)))]
    counts, width = counts[:, used], min(2.2 + 0.55 * len(used), 11)
    figure = Figure(figsize=(width, 0.9 + 0.3 * len(labels)), layout="constrained")
    axes, shares = figure.subplots(), counts / counts.sum(axis=1, keepdims=True)
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts) if len(used) <= 32 else ():
        ink, size = "w" if shares[row, column] > 0.55 else "k", 8 if len(used) <= 16 else 5
        text = f"{counts[row, column]:,}"
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=ink, size=size)
    axes.set_xticks(np.arange(len(used)) + 0.5, used)
    axes.set_yticks(np.arange(len(labels)) + 0.5, labels)
    axes.set(xlabel="module", ylabel="label", ylim=(len(labels), 0))
    return figure


def grammar(switches: np.ndarray, usage: np.ndarray) -> Figure:
    """Draws the modules in a ring, sized by `usage` [N], and their `switches` [N, N] as arrows."""
    side = np.clip(3.5 + 0.35 * np.count_nonzero(usage), 5, 10)
    figure = Figure(figsize=(side, side), layout="constrained")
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
            connectionstyle=f"arc3,rad={_BEND}",
            mutation_scale=14,
            shrinkA=radii[source] + 2,
            shrinkB=radii[target] + 3,
            linewidth=0.5 + 3.5 * switches[source, target] / switches.max(),
            color=palette[source],
        )
        axes.add_patch(arrow)
        # A point on the arrow's curve. Halfway along, the long arrows of a ring would all meet.
        along, share = places[target] - places[source], 0.35 if len(used) > 3 else 0.5
        aside = 2 * share * (1 - share) * _BEND * np.array([along[1], -along[0]])
        box = {"boxstyle": "round,pad=0.15", "facecolor": "w", "edgecolor": palette[source]}
        x, y = places[source] + share * along + aside
        axes.text(x, y, f"{shares[source, target]:.0%}", ha="center", va="center", size=7, bbox=box)
    axes.scatter(*places[used].T, s=(2 * radii[used]) ** 2, color=palette[used], zorder=3)  # type: ignore[misc]
    for module in used:
        axes.annotate(
            str(module), tuple(places[module]), ha="center", va="center", size=11, zorder=4
        )
    axes.set(xlim=(-1.25, 1.25), ylim=(-1.25, 1.25), aspect="equal")
    axes.set_axis_off()
    return figure
