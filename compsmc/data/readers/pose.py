"""Body points: drops doubtful ones, and moves the rest into the animal's own frame."""

import re
from collections.abc import Iterable

import numpy as np

from compsmc.data.readers.cells import numbers
from compsmc.data.readers.tables import Table, warn
from compsmc.data.recordings import Layout, places

_COORDINATE = re.compile(r"(.+)[._ ](x|y|z|score|likelihood|confidence)", re.IGNORECASE)


def points_among(columns: Iterable[str]) -> dict[str, dict[str, str]]:
    """Returns the columns of each point that has an x and a y, by "x", "y", "z" and "score"."""
    points: dict[str, dict[str, str]] = {}
    for name in columns:
        if match := _COORDINATE.fullmatch(name):
            axis = match[2].lower()
            points.setdefault(match[1], {})[axis if len(axis) == 1 else "score"] = name
    return {name: axes for name, axes in points.items() if {"x", "y"} <= axes.keys()}


def posed(table: Table, layout: Layout) -> dict[str, np.ndarray]:
    """Returns [R] for each coordinate that `layout` changes, and marks what is then spare."""
    points, origin = points_among(table.frame), layout.centre or (layout.heading or [""])[0]
    if origin and not points:
        raise ValueError(f"{table.source} has no points, such as 'nose.x' and 'nose.y'.")
    values: dict[str, np.ndarray] = {}
    seen, doubted, least = np.zeros(len(table.frame), bool), False, layout.min_confidence or 0
    for axes in (axes for axes in points.values() if origin or "score" in axes):
        found = {x: numbers(table.source, table.frame[y], table.mark) for x, y in axes.items()}
        scores = found.pop("score", np.nan)
        # DeepLabCut writes zeros for a point that it did not find.
        unsure = (scores < least) | (scores == 0) & ~np.any([*found.values()], 0)
        values |= {axes[axis]: np.where(unsure, np.nan, found[axis]) for axis in found}
        seen |= ~np.isnan(values[axes["x"]])
        doubted |= bool(np.any(unsure & (scores > 0)))
        table.spare |= {axes["score"]} if "score" in axes else set()
    advice = f"with a confidence of {least:g} or more. Lower `--min-confidence`"
    if doubted and not seen.any():
        warn(f"{table.source}: no point is ever seen {advice}.")

    def point(name: str) -> dict[str, str]:
        axes = list(points.values())[places((name,), tuple(points), table.source, "point")[0]]
        if (lost := np.isnan(values[axes["x"]][seen])).sum() > len(lost) / 2:
            fault = f"{table.source}: {lost.mean():.0%} of the frames are lost, as they lack the "
            fault += f"point {name!r} {advice}, or centre and turn by other points."
            if lost.all():
                raise ValueError(fault)
            warn(fault)
        return axes

    if origin:
        anchor = {} if origin == "mean" and "mean" not in points else point(origin)
        for axis in (axis for axis in layout.centred_axes if axis in anchor or not anchor):
            names = [axes[axis] for axes in points.values() if axis in axes]
            stacked = np.ma.masked_invalid([values[name] for name in names] or [np.full(1, np.nan)])
            middle = values[anchor[axis]] if anchor else stacked.mean(axis=0).filled(np.nan)
            values |= {name: values[name] - middle for name in names}
            table.spare |= {anchor[axis]} if anchor else set()
        plane, turn = {x["x"]: values[x["x"]] + 1j * values[x["y"]] for x in points.values()}, 1
        if layout.heading:
            back, front = map(point, layout.heading)
            turn = np.exp(-1j * np.angle(plane[front["x"]] - plane[back["x"]]))
            table.spare.add(back["y"] if anchor is front else front["y"])  # the two now share a y
        for axes in points.values():
            turned = plane[axes["x"]] * turn
            values[axes["x"]], values[axes["y"]] = turned.real, turned.imag
    return values
