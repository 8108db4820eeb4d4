"""Stick figures: a body's points and bones from its columns, and how it moves in a module."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.sparse.csgraph import minimum_spanning_tree

from compsmc.data.readers.pose import find_points
from compsmc.data.recordings import Layout, name_key

_POSES = 5
_MOST_SEGMENTS = 300
_MOST_FRAMES = 2000
_MOST_NAMED = 8


class Body(NamedTuple):
    """P points in the plane.

    Attributes:
        names: [P]
        columns: [P, 2] those of y that hold each point's x and y; -1 for one that is always 0.
        bones: [P - 1, 2] the points that a stick joins.
        shape: [P] complex, one usual pose.
        turned: whether each frame already faces along x.
    """

    names: list[str]
    columns: np.ndarray
    bones: np.ndarray
    shape: np.ndarray
    turned: bool


def _plane(ys: np.ndarray, columns: np.ndarray) -> np.ma.MaskedArray:
    """Returns [..., P] complex points from `ys` [..., D]."""
    values = np.concatenate([ys, np.zeros_like(ys[..., :1])], axis=-1)[..., columns]
    return np.ma.masked_invalid(values[..., 0] + 1j * values[..., 1])


def _columns(layout: Layout) -> dict[str, list[int]]:
    """Finds the points, and brings back the coordinates that centring and turning dropped."""
    places = {name: place for place, name in enumerate(layout.columns)}
    ends = set(map(name_key, layout.heading or ()))
    lost = [x[:-1] + "y" for x in places if name_key(x[:-2]) in ends and x[-1] in "xX"]
    found = {name: axes for name, axes in find_points([*lost, *places]).items() if name}
    points = {name: [places[x["x"]], places.get(x["y"], -1)] for name, x in found.items()}
    turned = [point for name, point in points.items() if name_key(name) in ends]
    for point in turned:
        point[1] = max(y for _, y in turned)
    origin = layout.centre or (layout.heading or ["mean"])[0]
    return points if origin == "mean" else {origin: [-1, -1]} | points


def body_of(layout: Layout, ys: np.ndarray) -> Body | None:
    """Returns the body in `ys` [S, D], if it has two points. Bones are short, steady distances."""
    points = _columns(layout)
    if len(points) < 2:
        return None
    columns = np.array(list(points.values()))
    plane = _plane(ys[:: len(ys) // _MOST_FRAMES + 1], columns)
    distances = (np.ma.abs(plane - plane[:, [point]]) for point in range(len(points)))
    costs = np.ma.stack([x.mean(axis=0) + 2 * x.std(axis=0) for x in distances])
    bones = np.transpose(minimum_spanning_tree(costs.filled(0)).nonzero())
    shape = plane[plane.count(axis=1).argmax()].filled(np.nan)
    return Body(list(points), columns, bones, shape, layout.heading is not None)


def typical_motion(body: Body, segments: Sequence[np.ndarray]) -> np.ndarray:
    """Returns [5, P] complex, the median pose at even shares of `segments`, each [T, D].

    Each segment is first moved and turned as a whole, so that its middle pose is like `body.shape`.
    """
    chosen = segments[:: len(segments) // _MOST_SEGMENTS + 1]
    frames = [y[np.linspace(0, len(y) - 1, _POSES).round().astype(int)] for y in chosen]
    poses = _plane(np.stack(frames), body.columns)
    if not body.turned:
        # Only points that both poses have can say how far apart they are.
        middle = poses[:, _POSES // 2] + 0 * np.ma.masked_invalid(body.shape)
        usual = body.shape + 0 * middle
        here, there = (x.mean(axis=1, keepdims=True) for x in (middle, usual))
        turn = np.ma.angle(((usual - there) * (middle - here).conj()).sum(axis=1))
        poses = (poses - here[..., None]) * np.ma.exp(1j * turn)[:, None, None]
        poses += (there - np.ma.masked_invalid(body.shape).mean())[..., None]
    x, y = (np.ma.median(part, axis=0).filled(np.nan) for part in (poses.real, poses.imag))
    return x + 1j * y


def stick_figures(body: Body, poses: np.ndarray, colour: np.ndarray) -> Figure:
    """Draws `poses` [5, P] side by side, each over the first in grey."""
    figure = Figure(figsize=(11, 2), layout="constrained")
    panels = figure.subplots(1, len(poses), sharex=True, sharey=True)
    for axes, pose, share in zip(panels, poses, np.linspace(0, 1, len(poses)), strict=True):
        for points, shade in ((poses[0], "0.8"), (pose, tuple(colour))):
            sticks = points[body.bones].T
            axes.plot(sticks.real, sticks.imag, color=shade, linewidth=2)
            axes.plot(points.real, points.imag, "o", color=shade, markersize=3.5)
        axes.set(title=f"{share:.0%} through", aspect="equal")
    seen = poses[~np.isnan(poses)]
    if len(seen):
        reach = 0.6 * max(np.ptp(seen.real) / 1.3, np.ptp(seen.imag)) or 1
        x, y = ((part.min() + part.max()) / 2 for part in (seen.real, seen.imag))
        panels[0].set(xlim=(x - 1.3 * reach, x + 1.3 * reach), ylim=(y - reach, y + reach))
    # With many points, the names of the extremities are enough to tell which way the body lies.
    tips = np.bincount(body.bones.ravel(), minlength=len(body.names)) == 1
    for name, point, tip in zip(body.names, poses[0], tips, strict=True):
        if not np.isnan(point) and (tip or len(body.names) <= _MOST_NAMED):
            text, above = "".join(filter(str.isprintable, name))[:16], {"xytext": (0, 4)}
            place = point.real, point.imag
            panels[0].annotate(
                text, place, textcoords="offset points", ha="center", size=6, **above
            )
    return figure
