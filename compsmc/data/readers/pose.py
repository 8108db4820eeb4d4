"""Body points: drops doubtful ones, and moves the rest into the animal's own frame."""

import re
from collections.abc import Iterable

import numpy as np

from compsmc.data.readers.cells import parse_numbers
from compsmc.data.readers.tables import Request, Table, name_keys, warn
from compsmc.data.recordings import name_key, places

_COORDINATE = re.compile(r"(?:(.+)[._ ])?(x|y|z|(?<=.)score|likelihood|conf(?:idence)?)", re.I)
# What SLEAP, Lightning Pose and its smoother write beside the points.
_NOTES = re.compile(r"set|instance.score|.+_(ens_median|ens_var|posterior_var)|.+\.(zscore|nll)")


def name_points(levels: Iterable[Iterable[str]]) -> list[str]:
    """Names columns by DeepLabCut's scorer, individual if any, body part and coordinate."""
    return [
        "\n".join([*top[1:], f"{part}.{axis.lower()}"]) if part and axis else axis or part or top[0]
        for *top, part, axis in (map(str.strip, level) for level in levels)
    ]


def find_points(columns: Iterable[str]) -> dict[str, dict[str, str]]:
    """Returns the columns of each point by "x", "y", "z" and "score". Bare x and y are point ""."""
    points: dict[str, dict[str, str]] = {}
    for x in filter(None, map(_COORDINATE.fullmatch, columns)):
        points.setdefault(x[1] or "", {})["score" if x[2][1:] else x[2].lower()] = x[0]
    return {name: axes for name, axes in points.items() if {"x", "y"} <= axes.keys()}


def _restore_point(body: np.ndarray, point: int, episodes: list[np.ndarray]) -> np.ndarray:
    """Returns [R] a `point` of `body` [P, R], complex or real. `episodes` holds their rows, or -1.

    Where it is missing, the nearest frame that has it is moved onto the points that both share.
    """
    found, every = body[point].copy(), np.ma.masked_invalid(body)
    for rows in (x[x >= 0] for x in episodes if not np.isnan(found[x[x >= 0]]).all()):
        lost, seen = np.flatnonzero(missing := np.isnan(found[rows])), np.flatnonzero(~missing)
        nearest = seen[np.interp(lost, seen, range(len(seen))).round().astype(int)]
        now, then = every[:, rows[lost]], every[:, rows[nearest]]
        here, there = (now + 0 * then).mean(axis=0), (then + 0 * now).mean(axis=0)
        angle = np.angle(((now - here) * (then - there).conj()).sum(axis=0).filled(0))
        turn = np.exp(1j * angle) if np.iscomplexobj(body) else 1
        found[rows[lost]] = (here + turn * (then[point] - there)).filled(np.nan)
    return found


def move_points(table: Table, request: Request, episodes: list) -> dict[str, np.ndarray]:
    """Returns [R] for each coordinate that `request` changes, and marks what is then spare."""
    points, origin = find_points(table.frame), request.centre or (request.heading or [""])[0]
    used = name_keys(request.columns, request.inputs, request.measurements, request.ignored)
    values, least, source = dict[str, np.ndarray](), request.min_confidence or 0, table.source
    for name, axes in points.items():
        # `conf`, or `likelihood` alone, is a confidence only if the user has no other use for it.
        if (key := name_key(axes.get("score", ""))) in used and (not name or key[-4:] == "conf"):
            axes.pop("score", None)
        if origin or "score" in axes:
            found = {x: parse_numbers(table, table.frame[y]) for x, y in axes.items()}
            scores = found.pop("score", np.nan)  # DeepLabCut writes zeros for a point not found
            unsure = (scores < least) | (scores == 0) & ~np.any([*found.values()], 0)
            values |= {axes[axis]: np.where(unsure, np.nan, found[axis]) for axis in found}
        table.spare |= {axes.get("score", ""), *filter(_NOTES.fullmatch, table.frame)}
    advice = f"with a confidence of {least:g} or more. Lower `--min-confidence`"
    if unseen := values and all(np.isnan(column).all() for column in values.values()):
        warn(f"{source}: no point is ever seen {advice}.")
    if not origin:
        return values
    mean, each = origin == "mean" and "mean" not in points, [points[x] for x in points if x]
    names = (*[origin] * (not mean or not each), *(request.heading or ()))
    anchors = places(names, tuple(filter(None, points)), source, "point")
    plane = np.array([values[axes["x"]] + 1j * values[axes["y"]] for axes in each])
    deep = np.array([values.get(axes.get("z", ""), np.nan * plane[0].real) for axes in each])
    for name in np.array(names)[np.isnan(plane[anchors]).all(axis=1) & (not unseen)].tolist():
        raise ValueError(f"{source} never has the point {name!r} {advice}, or use another.")
    ends = [_restore_point(plane, point, episodes) for point in anchors[-2:] if request.heading]
    solid = "z" in request.centred_axes and (mean or "z" in each[anchors[0]])
    for body in (plane, deep)[: 1 + solid]:
        middle = np.ma.masked_invalid(body).mean(axis=0).filled(np.nan)
        body -= middle if mean else _restore_point(body, anchors[0], episodes)
    table.spare |= set() if mean else {each[anchors[0]].get(x, "") for x in request.centred_axes}
    if ends:  # which then share a y
        plane *= np.exp(-1j * np.angle(ends[1] - ends[0]))
        table.spare |= {each[anchors[-2 if not mean and anchors[0] == anchors[-1] else -1]]["y"]}
    for axis, moved in {"x": plane.real, "y": plane.imag, "z": deep}.items():
        values |= {axes[axis]: own for axes, own in zip(each, moved, strict=True) if axis in axes}
    return values
