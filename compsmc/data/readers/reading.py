"""`read`: from files to tables, and from tables to named episodes."""

import collections
import dataclasses
import logging
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from compsmc.data.arguments import positive
from compsmc.data.readers import measuring, robots
from compsmc.data.readers.animals import by_animal
from compsmc.data.readers.arranging import Arrangement, arranged
from compsmc.data.readers.formats import tables_in
from compsmc.data.readers.pose import points_among, posed
from compsmc.data.readers.tables import Request, Table, check_size
from compsmc.data.readers.timing import Grid
from compsmc.data.recordings import Layout, Recordings

_MIN_CONFIDENCE = 0.5


def _listed(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def requested(layout: Layout | None, symbols: Any, **options: Any) -> Request:
    """Checks `read`'s `options`, by their names in `Layout`, and lays them over a model's."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() & {"ignored", "inputs", "heading", "episode"}:
        given[name] = _listed(given[name])
    for name in given.keys() & {"rate", "min_confidence"}:
        given[name] = positive(name, given[name], zero_allowed=name != "rate")
    if given.get("episode") == ("none",):
        given["episode"] = ()
    if "heading" in given and len(set(given["heading"])) != 2:
        raise ValueError(
            f"`heading` takes two body points, the back and the front, not {given['heading']}."
        )
    coded = symbols is True or _listed(symbols or ())
    stored: dict[str, Any] = {"columns": (), "min_confidence": _MIN_CONFIDENCE, "coded": coded}
    if layout is not None:
        if given.pop("inputs", ()) or given.keys() & {"centre", "heading"}:
            raise ValueError("`layout` says what `inputs`, `centre` and `heading` are: pass none.")
        given["ignored"] = given.get("ignored", ()) + layout.ignored
        stored |= {name: value for name, value in vars(layout).items() if value is not None}
        stored |= {"coded": tuple(dict(layout.symbols)), "optional": frozenset(stored) - {*given}}
    return Request(**stored | given)


def _names(pairs: list[tuple[Path, str]]) -> list[str]:
    """Returns the shortest kind of name that tells all episodes apart."""
    stems = [
        Path(x.stem if x.suffix in (".gz", ".bz2", ".xz", ".zip") else x).stem for x, _ in pairs
    ]
    for names in (
        [name or stem for stem, (_, name) in zip(stems, pairs, strict=True)],
        [f"{stem}/{name}" if name else stem for stem, (_, name) in zip(stems, pairs, strict=True)],
        [f"{path}/{name}" if name else str(path) for path, name in pairs],
    ):
        if len(set(names)) == len(names):
            return names
    raise ValueError(
        f"The episode {collections.Counter(names).most_common(1)[0][0]!r} occurs twice."
    )


def _rate(grids: list[Grid]) -> float | None:
    """Returns the frames a second, if all episodes agree on them."""
    rates = np.array([grid.rate for grid in grids if len(grid.rows) > 1] or [None], float)
    return float(f"{np.median(rates):.4g}") if np.ptp(rates) < 0.03 * rates[0] else None


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _summary(data: Recordings, found: list[Arrangement], files: int) -> str:
    whole = "file" if len(found) == files else "table or animal"
    owners = {" and ".join(map(repr, x.owners)) or whole for x in found}
    said = {None: "the rows' order", "": "the index"}
    clocks = {said.get(x.clock, repr(x.clock)) for x in found}
    frames, columns = sum(map(len, data.ys)), data.layout.columns
    added = frames - sum(len(grid.rows) for x in found for grid in x.grids)
    return (
        f"{_many(len(data.ys), 'episode')}, by {', '.join(sorted(owners))}; "
        + f"{_many(frames, 'frame')}, by "
        + ", ".join(sorted(clocks))
        + (f" at {data.rate:g} Hz" if data.rate else "")
        + (f", {added:,} of them left out by the files" if added else "")
        + f"; {_many(len(columns), 'column')}: {', '.join(columns[:12])}"
        + ", ..." * (len(columns) > 12)
    )


def assembled(
    files: list[tuple[Path, list[Table]]], request: Request, layout: Layout | None
) -> tuple[Recordings, str]:
    """Returns the episodes of each file's tables, and a line on how they were read."""
    tables, found, names, new = [], [], [], layout is None
    for path, saved in files:
        tables += (some := [each for table in saved for each in by_animal(table)])
        for table in some:
            found.append(arranged(table, request))
            start = [table.name] * (len(some) > 1)
            names += [(path, "/".join(filter(None, [*start, name]))) for name in found[-1].names]
    deep = any("z" in axes for axes in points_among(tables[0].frame).values())
    if new and deep and (request.centre or request.heading):
        request = dataclasses.replace(request, centred_axes="xyz")
    moved, grids = [posed(x, request) for x in tables], [grid for x in found for grid in x.grids]
    layout, times = layout or measuring.layout_of(tables, request), [grid.times for grid in grids]
    check_size("With its gaps, the data", sum(map(len, times)), len(layout.columns))
    ys, inputs, labels = [], [], []
    for table, each, points in zip(tables, found, moved, strict=True):
        if layout.inputs:
            drives = measuring.values_of(table, points, layout, inputs=True, new=new)
            inputs += [measuring.spread(drives, grid, None) for grid in each.grids]
        if request.labels:
            texts = measuring.labels_of(table, request.labels)
            labels += [measuring.spread(texts, grid, "") for grid in each.grids]
        outputs = measuring.values_of(table, points, layout, inputs=False, new=new)
        ys += [measuring.spread(outputs, grid, np.nan) for grid in each.grids]
    if new:
        measuring.warn_of_clocks(ys, layout)
    groups = [name for x in found for name in x.groups] if all(x.groups for x in found) else None
    columns, rate = (times, ys, inputs or None, labels or None), request.rate or _rate(grids)
    data = Recordings(_names(names), *columns, layout, groups, rate)
    return data, _summary(data, found, len(files))


def read(
    files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    ignore: str | Sequence[str] = (),
    inputs: str | Sequence[str] = (),
    labels: str | None = None,
    symbols: str | Sequence[str] | bool = (),
    groups: str | None = None,
    time: str | None = None,
    episode: str | Sequence[str] | None = None,
    rate: float | None = None,
    min_confidence: float | None = None,
    centre: str | None = None,
    heading: Sequence[str] | None = None,
    layout: Layout | None = None,
    progress: bool = False,
) -> Recordings:
    """Reads tables, arrays and the pose trackers' files, each recognised by its content.

    Args:
        files: one path, or several. A Minari or LeRobot dataset may be given by its folder. Its
            actions are modelled, and its observations are the default `inputs`.
        ignore: columns, or body points, to leave out.
        inputs: columns that drive the model, and are not modelled.
        labels: a column of labels, for `score` or as `fit`'s anchors. It is no part of y.
        symbols: columns whose cells are symbols, or True for all that are modelled.
        groups: a column that names each episode's animal or session.
        time: the clock's column, or "none". By default it is found by its name and its values.
        episode: the columns that tell episodes apart, or "none"; "each" for arrays of episodes.
        rate: frames a second. It settles which steps of a clock are gaps.
        min_confidence: body points of a lower confidence become missing cells. By default 0.5.
        centre: a body point to put at the origin, or "mean" for the mean of those in view.
        heading: a point at the back and one at the front. Each frame is turned so that they point
            along x. The first is then the default `centre`.
        layout: `model.layout`, to read just that model's columns, as they were read for it.
        progress: whether to show progress, and the line that is logged on how the files were read.
    """
    paths = [Path(x) for x in ([files] if isinstance(files, str | os.PathLike) else files)]
    if not paths:
        raise ValueError("`files` is empty.")
    paths = [file for path in paths for file in robots.files_of(path)]
    rows = {"time": time, "episode": episode, "rate": rate, "groups": groups, "labels": labels}
    pose = {"min_confidence": min_confidence, "centre": centre, "heading": heading}
    request = requested(layout, symbols, ignored=ignore, inputs=inputs, **rows, **pose)
    found, cells = [], 0
    for path in tqdm(paths, desc="read", unit=" files", disable=not progress, leave=False):
        found.append((path, tables := tables_in(path, request)))
        check_size("The data", cells := cells + sum(table.frame.size for table in tables))
    data, summary = assembled(found, robots.with_states(request, found[0][1][0]), layout)
    logging.getLogger("compsmc").info(summary)
    if progress:
        missing = sum(np.isnan(y).sum() for y in data.ys) / sum(y.size for y in data.ys)
        print(f"{summary}; {missing:.1%} of cells missing", file=sys.stderr)
    return data
