"""Body points: drops doubtful ones, and moves the rest into the animal's own frame."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from compsmc.data.readers.tables import Table
from compsmc.data.recordings import places

_COORDINATE = re.compile(r"(.+)[._ ](x|y|z|score|likelihood|confidence)", re.IGNORECASE)


def points_among(columns: Sequence[str]) -> dict[str, dict[str, int]]:
    """Returns the columns of each point that has an x and a y, by "x", "y", "z" and "score"."""
    points: dict[str, dict[str, int]] = {}
    for place, name in enumerate(columns):
        if match := _COORDINATE.fullmatch(name):
            axis = match[2].lower()
            points.setdefault(match[1], {})[axis if len(axis) == 1 else "score"] = place
    return {name: axes for name, axes in points.items() if {"x", "y"} <= axes.keys()}


def _axes(point: dict[str, int]) -> list[int]:
    return [point[axis] for axis in "xyz" if axis in point]


def posed(
    table: Table, min_confidence: float, centre: str | None, heading: tuple[str, ...] | None
) -> Table:
    """Applies `read`'s options to the table's values, in place, and marks what is then spare."""
    points, values, idle = points_among(table.columns), table.values, set()

    def point(name: str) -> dict[str, int]:
        if not points:
            raise ValueError(f"{table.source} has no points, such as 'nose.x' and 'nose.y'.")
        found = list(points.values())[places((name,), tuple(points), table.source, "point")[0]]
        _check(table, _axes(found))
        return found

    for axes in points.values():
        if "score" in axes:
            _check(table, [axes["score"]])
            scores = values[:, axes["score"]]
            # DeepLabCut writes zeros for a point that it did not find.
            unfound = (scores == 0) & ~values[:, _axes(axes)].any(axis=1)
            values[np.ix_((scores < min_confidence) | unfound, _axes(axes))] = np.nan
            idle.add(axes["score"])
    if centre or heading:
        origin = centre or heading[0]  # type: ignore[index]
        anchor = {} if origin == "mean" and points and "mean" not in points else point(origin)
        xs, ys = ([axes[axis] for axes in points.values()] for axis in "xy")
        plane = values[:, xs] + 1j * values[:, ys]
        if anchor:
            plane -= (values[:, anchor["x"]] + 1j * values[:, anchor["y"]])[:, None]
            idle |= {anchor["x"], anchor["y"]}
        else:
            plane -= np.ma.masked_invalid(plane).mean(axis=1, keepdims=True).filled(np.nan)
        if heading:
            back, front = map(point, heading)
            direction = plane[:, xs.index(front["x"])] - plane[:, xs.index(back["x"])]
            plane *= np.exp(-1j * np.angle(direction))[:, None]
            idle.add(back["y"] if anchor is front else front["y"])  # the two now have the same y
        plane[np.isnan(plane)] = complex(np.nan, np.nan)
        values[:, xs], values[:, ys] = plane.real, plane.imag
    return dataclasses.replace(table, spare=table.spare | {table.columns[i] for i in idle})


def _check(table: Table, columns: list[int]) -> None:
    for place in columns:
        if fault := table.faults.get(table.columns[place]):
            raise ValueError(fault)
