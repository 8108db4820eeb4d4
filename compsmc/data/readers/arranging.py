"""Decides which rows form an episode, and in what order."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from compsmc.data.readers import roles
from compsmc.data.readers.cells import where, words
from compsmc.data.readers.clocks import find_clock, keeps_time
from compsmc.data.readers.tables import Request, Table, warn
from compsmc.data.readers.timing import Grid, grids, with_rate
from compsmc.data.recordings import name_key, places

_SUMMARIES = {"total", "sum", "mean", "average"}


class Arrangement(NamedTuple):
    """A table's B episodes, with the column of their `clock` and the `owners` that name them."""

    names: list[str]
    groups: list[str]
    grids: list[Grid]
    clock: str | None
    owners: list[str]


def _given(table: Table, request: Request, option: str) -> list[str]:
    """Returns the columns that an option names. A model's option lapses where they are absent."""
    found, value = tuple(table.frame), getattr(request, option)
    names = tuple(x for x in np.ravel(value or ()).tolist() if x not in ("none", "each"))
    if option in request.optional:
        names = tuple(name for name in names if name_key(name) in map(name_key, found))
    return [found[place] for place in places(names, found, table.source)]


def _codes(table: Table, columns: list[str]) -> np.ndarray:
    """Returns [R] a number for each combination of `columns`, in order of appearance."""
    codes = np.zeros(len(table.frame), np.int64)
    for place, cells in enumerate(map(table.frame.__getitem__, columns)):
        own = words(cells) if cells.dtype.kind == "O" else cells.factorize(use_na_sentinel=False)
        codes = pd.factorize(codes * len(codes) + own[0])[0] if place else own[0]
    return codes


def _count(table: Table, columns: list[str]) -> int:
    return 1 + _codes(table, columns).max()


def _runs(codes: np.ndarray) -> int:
    return 1 + int(np.count_nonzero(codes[1:] != codes[:-1]))


def _separated(table: Table, request: Request, owners: list[str], clock: str | None) -> list[str]:
    """Adds to `owners` the subjects, and any ignored column without which two would be joined."""
    size, ignored = len(table.frame), set(map(name_key, request.ignored))
    for name in table.frame:
        subject = roles.is_subject(name) and name not in (*request.columns, request.labels)
        if name in owners or not (subject or (name_key(name) in ignored and owners)):
            continue
        codes, finer = _codes(table, owners), _codes(table, [name, *owners])
        blocks = _runs(finer) == finer.max() + 1 <= size / 2
        clash = clock is not None and _count(table, [*owners, clock]) < size
        mends = clash and _count(table, [name, *owners, str(clock)]) == size
        # A clock that never repeats runs on through all episodes, so it cannot vouch for one.
        returns = _runs(codes) > codes.max() + 1 and (not clock or _count(table, [clock]) == size)
        if (blocks or mends) if subject else blocks and (mends or returns):
            table.spare.add(name)
            owners = [name, *owners] if finer.max() > codes.max() else owners
    codes = _codes(table, owners)
    # Rows that take turns are plainly interleaved. Blocks that return may be another subject's.
    most = size if "trial" in map(name_key, owners) else size / 2
    if clock is None and codes.max() + 1 < _runs(codes) <= most:
        back = pd.Series(codes).duplicated().to_numpy() & (np.diff(codes, prepend=-1) != 0)
        raise ValueError(
            f"{where(table.source, table.frame[owners[-1]], back)}: this episode comes back after "
            f"another. Pass `--episode {','.join(owners)}` to join its rows, or add to that the "
            "column that tells them apart."
        )
    return owners


def _drop_blank_rows(table: Table, timed: bool) -> None:
    """Without a clock or episodes, only those after the data are surely no frames."""
    blank = table.frame.index.isin(table.blank)
    inner = blank & np.logical_or.accumulate(~blank[::-1])[::-1] & (not timed)
    if inner.any():
        warn(
            f"{table.source}, row {table.frame.index[inner][0]}: a row of empty cells may be a "
            "missing frame, or no frame at all. It was read as a missing frame. A column `t` would "
            "settle that."
        )
    elif blank[-1] and table.frame.shape[1] == 1:
        warn(f"{table.source}: the empty lines at its end may be missing values, but are left out.")
    table.frame, table.blank = table.frame[inner | ~blank], []


def _names(table: Table, columns: list[str], first: np.ndarray) -> list[str]:
    """Returns the text of `columns` in each episode's `first` row [B]."""
    parts = []
    for name in columns:
        codes, vocabulary = words(cells := table.frame[name].iloc[first])
        if "" in vocabulary and len(vocabulary) > 1:
            raise ValueError(
                f"{table.source}, row {cells.index[vocabulary[codes] == ''][0]}: the episode's "
                f"name is empty in the column {name!r}, though other rows have one."
            )
        parts.append(vocabulary[codes])
    return list(map("/".join, zip(*parts, strict=True))) if parts else [""] * len(first)


def _by_name(table: Table, request: Request) -> tuple[list[str], list[str]]:
    """Returns the columns that may be the clock, best first, and those that name episodes."""
    coded = request.coded if isinstance(request.coded, tuple) else ()
    modelled = set(request.columns) - set(request.inputs)
    taken = {name_key(x) for x in (*request.ignored, *modelled, *coded, request.labels) if x}
    free = [name for name in table.frame if name_key(name) not in taken]
    ranks = {x: roles.clock_rank(x) if x else 99 for x in free if table.frame.shape[1] > 1}
    clocks = [x for _, x in sorted((rank, x) for x, rank in ranks.items() if rank is not None)]
    keys = {name_key(name): name for name in free if name != request.time}
    usual = ("video path", "video idx", "track") if table.video else roles.EPISODE_NAMES
    owners = [keys[key] for key in usual if key in keys]
    table.spare |= {*owners, *filter(roles.is_index, clocks)}
    if table.blank:
        _drop_blank_rows(table, bool(owners) or not all(map(roles.may_be_measured, clocks)))
    if (given := _given(table, request, "episode")) or request.episode == ():
        return clocks, given
    if table.video:
        return clocks, [name for name in owners if _count(table, [name]) > 1]
    if "episode" in keys:
        return clocks, owners[:1]
    subjects = [*filter(roles.is_subject, table.frame), *_given(table, request, "groups")]
    if "trial" in keys and 2 < len(table.frame) == _count(table, subjects + owners):
        return clocks, owners[:-1]  # with a row for each trial, trials are the frames
    return clocks, owners


def arranged(table: Table, request: Request) -> Arrangement:
    """Returns the table's episodes, and marks the columns that this used as spare."""
    candidates, owners = _by_name(table, request)
    group, named = _given(table, request, "groups"), _given(table, request, "time")
    if group and _count(table, owners) < _count(table, group + owners):
        owners = group + owners
    clock = named[0] if named else None
    if not named and request.time != "none":
        clock = find_clock(table, candidates, _codes(table, owners))
    if request.episode is None and not table.video:
        owners = _separated(table, request, owners, clock)
    codes = _codes(table, owners)
    parts = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    first = np.array([rows[0] for rows in parts])
    names = _names(table, owners, first)
    if len(parts[-1]) == 1 and set(names[-1].casefold().split("/")) & _SUMMARIES:
        raise ValueError(
            f"{table.source}, row {table.frame.index[first[-1]]}: {names[-1]!r} may be a summary, "
            "or an episode of one frame. Delete the row, or rename the episode."
        )
    found = grids(table, clock, parts, request.rate)
    table.spare |= {*owners, *group, *[clock] * (clock is not None)}  # type: ignore[arg-type]
    for name in [x for x in candidates if x not in table.spare and clock is not None]:
        if keeps_time(table, name, np.concatenate([grid.rows for grid in found]), codes):
            table.spare.add(name)
            found = with_rate(table, name, found)
    return Arrangement(names, _names(table, group, first) if group else [], found, clock, owners)
