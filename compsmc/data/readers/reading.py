"""`read`: from files to tables, and from tables to named episodes."""

import dataclasses
import logging
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from compsmc.data.arguments import positive
from compsmc.data.rates import settle_rate
from compsmc.data.readers import arranging, formats, measuring, pose, robots, trackers
from compsmc.data.readers.measuring import spread_rows
from compsmc.data.readers.tables import Request, check_size
from compsmc.data.recordings import Layout, Recordings

_LISTS = {"ignored", "inputs", "heading", "episode", "coded", "measurements"}


def make_request(layout: Layout | None, **options: Any) -> Request:
    """Checks `read`'s `options`, by their names in `Request`, and lays them over a model's."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in (x for x in given.keys() & _LISTS if given[x] is not True):
        given[name] = (given[name],) if isinstance(given[name], str) else tuple(given[name] or ())
    for name in given.keys() & {"rate", "min_confidence"}:
        given[name] = positive(name, given[name], zero_allowed=name != "rate")
    given |= {"episode": ()} if given.get("episode") == ("none",) else {}
    if len(set(ends := given.get("heading", "ab"))) != 2:
        raise ValueError(f"`heading` takes two body points, the back and the front, not {ends}.")
    stored: dict[str, Any] = {"columns": (), "min_confidence": 0.5}
    if layout is not None:
        if given.pop("inputs", ()) or given.keys() & {"centre", "heading"}:
            raise ValueError("`layout` says what `inputs`, `centre` and `heading` are: pass none.")
        stored |= {name: value for name, value in vars(layout).items() if value is not None}
        given |= {"coded": tuple(dict(layout.symbols)), "optional": frozenset(stored) - {*given}}
        given["ignored"] = given.get("ignored", ()) + layout.ignored
    return Request(**stored | given)


def _name_episodes(pairs: list[tuple[Path, str]]) -> list[str]:
    """Returns the shortest kind of name that tells all episodes apart."""
    stems = [(Path(re.sub(r"\.(gz|bz2|xz|zip)$", "", x.name)).stem, name) for x, name in pairs]
    longer = ([f"{x}/{name}" if name else str(x) for x, name in kind] for kind in (stems, pairs))
    for names in ([name or stem for stem, name in stems], *longer):
        if len(set(names)) == len(names):
            return names
    raise ValueError(f"The episode {pd.Series(names).mode()[0]!r} occurs twice.")


def join_tables(files: list, request: Request, model: Layout | None) -> tuple[Recordings, str]:
    """Returns the episodes of `files`, each a path and its tables, and how they were read."""
    parts, names, hows, ys, inputs, labels = (list[Any]() for _ in range(6))
    for path, saved in files:
        for table in (some := [each for x in saved for each in trackers.split_animals(x)]):
            deep = not parts and any("z" in x for x in pose.find_points(table.frame).values())
            if deep and not model and (request.centre or request.heading):
                request = dataclasses.replace(request, centred_axes="xyz")
            own, how = arranging.arrange_rows(table, request)
            names += [(path, f"{table.name * (len(some) > 1)}/{x.name}".strip("/")) for x in own]
            parts.append((table, own, pose.move_points(table, request, [x.rows for x in own])))
            hows.append(how)
    tables, found = [x[0] for x in parts], [episode for x in parts for episode in x[1]]
    rates = (model.rates("the model") if model else []) + request.rates("`--rate`")
    rate = settle_rate(rates + [episode.rate for episode in found if episode.rate])
    layout = model or dataclasses.replace(measuring.make_layout(tables, request), **rate)
    check_size("The data", frames := sum(len(x.rows) for x in found), len(layout.columns))
    for table, own, moved in parts:
        ys += spread_rows(measuring.parse_values(table, moved, layout, False), own, np.nan)
        if layout.inputs:
            inputs += spread_rows(measuring.parse_values(table, moved, layout, True), own, None)
        if request.labels:
            labels += spread_rows(measuring.parse_labels(table, request.labels), own, "")
    if not (model or tables[0].states):  # a dataset of demonstrations says what its actions are
        measuring.check_measurements(tables[0].source, ys, layout, request.measurements)
    about = [x.group for x in found], [x.animal for x in found]
    groups, animals = (own if all(own) else None for own in about)
    columns = [x.times for x in found], ys, inputs or None, labels or None, layout
    data = Recordings(_name_episodes(names), *columns, groups, rate.get("rate"), animals)
    summary = f"{len(ys):,} {'; '.join(sorted({*hows}))}" + f" at {data.rate} Hz" * bool(data.rate)
    summary += f"; {frames:,} frames, {sum(np.sum(x.rows < 0) for x in found):,} of them gaps"
    listed = ", ".join(layout.columns[:12]) + ", ..." * (len(layout.columns) > 12)
    return data, f"{summary}; columns ({len(layout.columns):,}): {listed}"


def read(
    files: Any,
    *,
    ignore: str | Sequence[str] = (),
    inputs: str | Sequence[str] = (),
    labels: str | None = None,
    symbols: str | Sequence[str] | bool = (),
    measurements: str | Sequence[str] | bool = (),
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
        files: one path or several, or a DataFrame. A Minari or LeRobot dataset may be given by its
            folder. Its actions are modelled, and its observations are the default `inputs`.
        ignore: columns, or body points, to leave out.
        inputs: columns that drive the model, and are not modelled.
        labels: a column of labels, for `score` or as `fit`'s anchors. It is no part of y.
        symbols: columns whose cells are symbols, or True for all that are modelled.
        measurements: likewise, those to model though they seem labels, clocks or confidences.
        groups: a column that names each episode's animal or session.
        time: the clock's column, by which rows are then sorted; or "none". By default it is found.
        episode: the columns that tell episodes apart, or "none"; "each" for arrays or lines.
        rate: frames a second. It settles which steps of a coarse clock are gaps.
        min_confidence: body points of a lower confidence become missing cells. By default 0.5.
        centre: a body point to put at the origin, or "mean" for the mean of those in view.
        heading: a point at the back and one at the front. Each frame is turned so that they point
            along x. The first is then the default `centre`.
        layout: `model.layout`, to read just that model's columns, as they were read for it.
        progress: whether to show progress, and the line that is logged on how the files were read.
    """
    options: Any = {"time": time, "episode": episode, "rate": rate, "groups": groups}
    options |= {"min_confidence": min_confidence, "centre": centre, "heading": heading}
    options |= {"labels": labels, "coded": symbols, "measurements": measurements}
    request, found, cells = make_request(layout, ignored=ignore, inputs=inputs, **options), [], 0
    if isinstance(files, pd.DataFrame):
        found, files = [(Path("0"), [formats.from_pandas("The DataFrame", files)])], []
    given = [files] if isinstance(files, str | os.PathLike) else files
    paths = [file for path in given for file in robots.list_files(Path(path))]
    if not (paths or found):
        raise ValueError("`files` is empty.")
    for path in tqdm(paths, desc="read", unit=" files", disable=not progress, leave=False):
        if not path.is_file():
            raise FileNotFoundError(f"{path} does not exist, or is a folder. Name each file.")
        if not (tables := formats.read_tables(str(path), path, request)):
            raise ValueError(f"{path} holds no table, no array of numbers and no body points.")
        found.append((path, tables))
        check_size("The data", cells := cells + sum(table.frame.size for table in tables))
    data, summary = join_tables(found, request, layout)
    logging.getLogger("compsmc").info(summary)
    if progress:
        missing = sum(np.isnan(y).sum() for y in data.ys) / sum(y.size for y in data.ys)
        print(f"{summary}; {missing:.1%} of cells missing", file=sys.stderr)
    return data
