"""Picks the columns to model, checks their cells, and lays them on the episodes' frames."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from compsmc.data.episodes import LARGEST_VALUE, MAX_COLUMNS
from compsmc.data.readers.cells import is_missing, looks_numeric, numbers, where, words
from compsmc.data.readers.tables import Request, Table, warn
from compsmc.data.readers.timing import Grid
from compsmc.data.recordings import Layout, name_key, places

_ADVICE = (
    " If the column is no measurement, leave it out with `--ignore`. If it holds symbols, pass "
    "`--emission {}=categorical`."
)


def _keys(column: str) -> set[str]:
    """A point stands for its axes."""
    return {name_key(column), name_key(re.sub(r"\.[xyz]$", "", column))}


def _named(table: Table, names: Sequence[str]) -> tuple[str, ...]:
    found = tuple(table.frame)
    return tuple(found[place] for place in places(tuple(names), found, table.source))


def _vocabulary(tables: list[Table], name: str) -> tuple[str, ...]:
    found = {x for table in tables for x in words(table.frame[_named(table, [name])[0]])[1]} - {""}
    if marks := sorted(filter(is_missing, found)):
        warn(
            f"In the column {name!r}, {marks} are read as symbols. A missing one is an empty cell."
        )
    values = {x: float(x) for x in found if looks_numeric(x) and re.fullmatch(r"[-+]?\d*\.?\d+", x)}
    return tuple(sorted(found, key=lambda x: (x not in values, values.get(x, 0), x)))


def layout_of(tables: list[Table], request: Request) -> Layout:
    """Returns the layout of all the columns that have no other use."""
    first = tables[0]
    others = {name_key(x) for x in (*request.ignored, *request.inputs, request.labels) if x}
    every = {
        x: None for table in tables for y in table.frame for x in (y, re.sub(r"\.[xyz]$", "", y))
    }
    places(request.ignored, tuple(every), first.source)
    measured = [
        tuple(x for x in y.frame if x not in y.spare and not others & _keys(x)) for y in tables
    ]
    for table, columns in zip(tables, measured, strict=True):
        places(columns, tuple(first.frame), f"Unlike {table.source}, {first.source}")
    if not 1 <= len(columns := measured[0]) <= MAX_COLUMNS:
        raise ValueError(f"{first.source} has {len(columns)} columns to model, not 1 to 1,024.")
    coded = columns if request.coded is True else request.coded or ()
    chosen = sorted(set(places(coded, columns, f"Among what is modelled, {first.source}")))
    symbols = tuple((columns[place], _vocabulary(tables, columns[place])) for place in chosen)
    fields = {field.name: getattr(request, field.name) for field in dataclasses.fields(Layout)}
    inputs = _named(first, request.inputs)
    return dataclasses.replace(Layout(**fields), columns=columns, inputs=inputs, symbols=symbols)


def _coded(table: Table, name: str, vocabulary: tuple[str, ...]) -> np.ndarray:
    codes, found = words(cells := table.frame[name])
    known = {"": np.nan} | {symbol: code for code, symbol in enumerate(vocabulary)}
    # The commands put an apostrophe before a symbol that a spreadsheet would run.
    values = np.array(
        [known.get(x, known.get(re.sub("^'(?=[-=+@])", "", x), -1)) for x in found], float
    )[codes]
    if (unknown := values < 0).any():
        place, symbol = where(table.source, cells, unknown), found[codes[unknown][0]]
        raise ValueError(f"{place}: the model has no symbol {symbol!r}.")
    return values


def values_of(
    table: Table, moved: dict[str, np.ndarray], layout: Layout, inputs: bool, new: bool
) -> np.ndarray:
    """Returns [R, columns] y or the `inputs`. The columns `moved` stand for the table's own."""
    names, symbols = layout.inputs if inputs else layout.columns, dict(layout.symbols)
    values = np.empty((len(table.frame), len(names)), order="F")
    for place, (name, own) in enumerate(zip(names, _named(table, names), strict=True)):
        cells = table.frame[own]
        if name in symbols:
            column: Any = _coded(table, own, symbols[name])
        elif (column := moved.get(own)) is None:
            hint = _ADVICE.format(name) if new and not inputs else ""
            column = numbers(table.source, cells, table.mark, hint)
        bad = (column > LARGEST_VALUE) | (column < -LARGEST_VALUE)
        if (bad := bad | np.isnan(column) if inputs else bad).any():
            value = column[bad][0]
            fault = "an input cannot be missing" if np.isnan(value) else f"{value} is too large"
            raise ValueError(f"{where(table.source, cells, bad)}: {fault}.")
        values[:, place] = column
    return values


def spread(values: np.ndarray, episode: Grid, gap: object) -> np.ndarray:
    """Returns [T, ...] the episode's rows of `values` [R, ...]. A `gap` of None keeps the last."""
    rows, length = episode.rows, len(episode.times)
    if len(rows) == length:
        return values[rows[0] : rows[-1] + 1] if np.all(np.diff(rows) == 1) else values[rows]
    result = values[rows[(np.searchsorted(episode.frames, np.arange(length), "right") - 1).clip(0)]]
    if gap is not None:
        result[np.isin(np.arange(length), episode.frames, invert=True)] = gap
    return result


def labels_of(table: Table, name: str) -> np.ndarray:
    """Returns [R] text. A behaviour may well be called "none", "nil" or "unknown"."""
    codes, found = words(table.frame[_named(table, [name])[0]])
    absent = [
        x == "-1" or (is_missing(x) and x.casefold() not in ("none", "nil", "unknown"))
        for x in found
    ]
    return np.where(absent, "", found)[codes]


def warn_of_clocks(ys: list[np.ndarray], layout: Layout) -> None:
    """Warns of each column that rises steadily in every episode."""
    gaps = np.vstack([np.diff(y[:400], axis=0) for y in ys[:50]])
    for name, column in zip(layout.columns, gaps.T, strict=True):
        column = column[~np.isnan(column) & (name not in dict(layout.symbols))]
        if len(column) >= 8 and column.min() >= 0 and np.mean(column > 0) >= 0.3:
            warn(
                f"The column {name!r} rises steadily, and is modelled. If it is a clock, pass "
                f"`--time {name}` or `--ignore {name}`."
            )
