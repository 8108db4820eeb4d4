"""Decides which rows form an episode, and in what order."""

import collections
import re

import numpy as np
import pandas as pd

from compsmc.data.readers.cells import code_words, locate
from compsmc.data.readers.clocks import MEASURED_TOO, clock_rank, find_clocks, make_grid
from compsmc.data.readers.tables import Request, Table, ask, check_size, name_keys, warn
from compsmc.data.recordings import name_key, places

# Names are as `name_key` gives them, and in order of preference.
EPISODE_NAMES = ("episode", "seq id", "sequence", "recording", "session", "trial")
SUBJECT = re.compile(
    r"id|(subj(ect)?|participant|patient|person|user|individual|animal|mouse|rat|monkey|bird|fish"
    r"|fly|bee|worm)( ?(id|no|number|name))?"
)
# T frames at `times` [T], each with its place among the table's `rows` [T], or -1 for a gap.
Episode = collections.namedtuple("Episode", "name group animal rows times rate")


def _find_option(table: Table, request: Request, option: str) -> list[str]:
    """Returns the columns that an option names. A model's option lapses where they are absent."""
    found, given = tuple(table.frame), np.ravel(getattr(request, option) or ()).tolist()
    absent = name_keys(*given) - name_keys(found) if option in request.optional else ()
    names = tuple(x for x in given if x not in ("none", "each") and name_key(x) not in absent)
    return [found[place] for place in places(names, found, table.source)]


def _code_rows(table: Table, *columns: str) -> np.ndarray:
    """Returns [R] a number for each combination of `columns`, in order of appearance."""
    codes = np.zeros(len(table.frame), np.int64)
    for x in map(table.frame.__getitem__, columns):
        own = code_words(x) if x.dtype.kind == "O" else x.factorize(use_na_sentinel=False)
        codes = pd.factorize(codes * len(codes) + own[0])[0]
    return codes


def _find_owners(table: Table, request: Request, free: list[str], clock: list[str]) -> list[str]:
    """Returns the columns that tell episodes apart, and marks those that might as spare."""
    keys, size = {name_key(name): name for name in free if name != request.time}, len(table.frame)
    usual = ("video path", "video idx", "track") if table.video else EPISODE_NAMES
    table.spare |= set(owners := [keys[key] for key in usual if key in keys])
    given, group = (_find_option(table, request, option) for option in ("episode", "groups"))
    if settled := given or request.episode == () or table.video:
        owners = given or [x for x in owners if request.episode != () and any(_code_rows(table, x))]
    subjects = [x for x in table.frame if SUBJECT.fullmatch(name_key(x))]
    # With a row for each trial, trials are the frames.
    single = "trial" in keys and 2 < size == _code_rows(table, *subjects, *group, *owners).max() + 1
    owners = owners if settled else owners[: 1 if "episode" in keys else len(owners) - single]
    if group and _code_rows(table, *group, *owners).max() > _code_rows(table, *owners).max():
        owners = group + owners
    modelled = *request.columns, request.labels
    # Subjects keep episodes apart. So does an ignored column without which two would be joined.
    ignored = [x for x in table.frame if name_key(x) in name_keys(request.ignored) and owners]
    for name in (x for x in subjects + ignored if not settled and x not in modelled):
        codes, finer = _code_rows(table, *owners), _code_rows(table, name, *owners)
        blocks, returns = np.all(np.diff(finer) >= 0), np.any(np.diff(codes) < 0)
        clash = clock and _code_rows(table, *owners, *clock).max() + 1 < size
        needed = (blocks or clash) if name in subjects else blocks and (clash or returns)
        owners = [name] * bool(needed and codes.max() < finer.max() < size / 2) + owners
    # Rows that take turns are plainly interleaved. Blocks that return may be another subject's.
    steps = np.diff(_code_rows(table, *owners), prepend=0)
    long = "trial" in keys or np.mean(steps != 0) < 0.5
    if long and steps.min() < 0 and not (clock or settled):
        advice = f"Pass `--episode {','.join(owners)}` to join its rows, or add what parts them"
        ask(locate(table, table.frame[owners[-1]], steps < 0), "an episode returns", advice)
    return owners


def _name_episodes(table: Table, columns: list[str], first: list[int]) -> list[str]:
    """Returns the text of `columns` in each episode's `first` row [B]."""
    parts = []
    for cells in (table.frame[name].iloc[first] for name in columns):
        parts.append(texts := np.take(*code_words(cells)[::-1]))
        if (texts == "").any() and texts.any():
            raise ValueError(f"{locate(table, cells, texts == '')}: this name is empty.")
    return list(map("/".join, zip(*parts, strict=True))) or [""] * len(first)


def arrange_rows(table: Table, request: Request) -> tuple[list[Episode], str]:
    """Returns the table's episodes, and how it found them. The columns for that become spare."""
    uses = request.ignored, request.coded, request.labels, request.measurements
    taken = name_keys(*uses, *{*request.columns} - {*request.inputs})
    free = [x for x in table.frame if name_key(x) not in taken and table.frame.shape[1] > 1]
    named, group = (_find_option(table, request, option) for option in ("time", "groups"))
    ranks = sorted((rank, x) for x in free if (rank := clock_rank(x)) is not None)
    table.spare |= {x for _, x in ranks if not x or x.startswith("Unnamed")}
    timed = [x for _, x in ranks if x not in named and request.time != "none"]
    likely = [*named, *(x for x in timed if x and not MEASURED_TOO.fullmatch(x))][:1]
    if (blank := table.frame.index.isin(table.blank)).any():
        # Without a clock or episodes, only the blank rows after the data are surely no frames.
        placed = likely or "" in timed or name_keys(*free) & {*EPISODE_NAMES}
        inner = blank & np.logical_or.accumulate(~blank[::-1])[::-1] & (not placed)
        for row in table.frame.index[inner][:1]:
            warn(f"{table.source}, row {row}: a row of empty cells is read as a missing frame.")
        table.frame = table.frame[inner | ~blank]
    codes = _code_rows(table, *(owners := _find_owners(table, request, free, likely)))
    parts = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    subjects = [x for x in table.frame if SUBJECT.fullmatch(name_key(x))]
    subjects = [x for x in subjects if _code_rows(table, x, *owners).max() == codes.max()]
    animal = sorted(subjects, key=lambda name: _code_rows(table, name).max())[:1]
    about = [_name_episodes(table, x, [rows[0] for rows in parts]) for x in (owners, group, animal)]
    if len(parts[-1]) == 1 and re.search(r"(?i)\b(total|sum|mean|average)\b", last := about[0][-1]):
        ask(table.source, f"the last row, {last!r}, may be a summary", "Delete it, or rename it")
    clocks = find_clocks(table, named, timed, parts)
    table.spare |= {*owners, *group, *subjects, *(clock.name for clock in clocks)}
    if clocks and (named or table.video):
        parts = [rows[np.argsort(clocks[0].times[rows], kind="stable")] for rows in parts]
        # A track lasts as long as its video, unless there are many that are mere fragments.
        length = table.video and max(table.video, int(np.nanmax(clocks[0].times)) + 1)
        table.video = length * (len(parts) == 1 or length * len(parts) <= 10 * len(codes))
    found, total = [], 0
    for *names, rows in zip(*about, parts, strict=True):
        found.append(Episode(*names, *make_grid(table, clocks, rows, request.rate)))
        check_size("With its gaps, the data", total := total + len(found[-1].rows))
    order = repr(clocks[0].name or "index") if clocks else "the rows' order"
    return found, f"episodes by {' and '.join(map(repr, owners)) or 'table'}, frames by {order}"
