"""Picks the columns to model, checks their cells, and lays them on the episodes' frames."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from compsmc.data.episodes import LARGEST_VALUE, MAX_COLUMNS
from compsmc.data.readers.cells import MISSING, code_words, locate, parse_numbers
from compsmc.data.readers.pose import find_points
from compsmc.data.readers.tables import Request, Table, ask, name_keys, warn
from compsmc.data.recordings import Layout, name_key, places

_NO_NUMBER = " Pass `--ignore {0}` to leave it out, or `--emission {0}=categorical` for symbols."
_SETTLE = "Pass `--ignore {0}` to leave that out, or `--measurements {0}` to model it. A column may"
_SETTLE += " also be the `--episode`, `--time`, `--labels` or `--inputs`, or get an `--emission`"
_DOUBT = re.compile(r"\b(conf\w*|prob\w*|p|lik\w*|score|vis\w*|var|variance|std|sd|cov|err\w*)\b")
_LONG_RUN, _FEW_VALUES, _FEWEST_STEPS = 5, 32, 8


def _find_columns(table: Table, *names: str) -> tuple[str, ...]:
    return tuple(table.frame.columns[places(names, tuple(table.frame), table.source)])


def _list_symbols(tables: list[Table], name: str) -> tuple[str, ...]:
    cells = pd.concat(x.frame[_find_columns(x, name)[0]].astype(object) for x in tables)
    found = set(code_words(cells)[1]) - {""}
    if marks := sorted(x for x in found if x.casefold() in MISSING):
        warn(f"In the column {name!r}, {marks} are symbols. A missing one is an empty cell.")
    if len(found) > max(0.9 * len(cells), 3) and np.mean(list(map(len, found))) > _LONG_RUN:
        advice = f"Pass `--ignore {name}`, or save bouts one a line and pass `--episode each`"
        ask(tables[0].source, f"the cells of {name!r} do not recur, as symbols would", advice)
    values = {x: float(x) for x in found if re.fullmatch(r"[-+]?\d*\.?\d+", x)}
    return tuple(sorted(found, key=lambda x: (x not in values, values.get(x, 0), x)))


def make_layout(tables: list[Table], request: Request) -> Layout:
    """Returns the layout of all the columns that have no other use."""
    first, ignored = tables[0], name_keys(request.ignored)
    inputs = request.inputs or tuple(x for x in first.states if name_key(x) not in ignored)
    points = {x: re.sub(r"\.[xyz]$", "", x) for table in tables for x in table.frame}
    places(request.ignored, tuple({**points, **dict.fromkeys(points.values())}), first.source)
    others = name_keys(request.ignored, inputs, request.labels)  # a point stands for its axes
    for table in tables[::-1]:
        used = table.spare | {x for x in table.frame if others & name_keys(x, points[x])}
        columns = tuple(x for x in table.frame if x not in used)
        places(columns, tuple(first.frame), f"Unlike {table.source}, {first.source}")
    if not 1 <= len(columns) <= MAX_COLUMNS:
        raise ValueError(f"{first.source} has {len(columns)} columns to model, not 1 to 1,024.")
    coded = columns if request.coded is True else request.coded or ()
    chosen = sorted(set(places(coded, columns, f"Among what is modelled, {first.source}")))
    fields = {field.name: getattr(request, field.name) for field in dataclasses.fields(Layout)}
    fields["symbols"] = tuple((columns[i], _list_symbols(tables, columns[i])) for i in chosen)
    return Layout(**dict[str, Any](fields, columns=columns, inputs=_find_columns(first, *inputs)))


def parse_values(table: Table, moved: dict[str, Any], layout: Layout, inputs: bool) -> np.ndarray:
    """Returns [R, columns] y or the `inputs`. The columns `moved` stand for the table's own."""
    names, symbols = layout.inputs if inputs else layout.columns, dict(layout.symbols)
    values = np.empty((len(table.frame), len(names)), order="F")
    for name, own, column in zip(names, _find_columns(table, *names), values.T, strict=True):
        cells, hint = table.frame[own], _NO_NUMBER.format(name) * (not inputs)
        if name in symbols:
            (codes, found), known = code_words(cells), {x: i for i, x in enumerate(symbols[name])}
            # The commands put an apostrophe before a symbol that a spreadsheet would run.
            recoded = [known.get(x, known.get(re.sub("^'(?=[-=+@])", "", x), -1)) for x in found]
            column[:] = np.where(found == "", np.nan, recoded)[codes]
            for x in found[codes[bad := column < 0]]:
                raise ValueError(f"{locate(table, cells, bad)}: the model has no symbol {x!r}.")
        else:
            column[:] = moved[own] if own in moved else parse_numbers(table, cells, hint)
        for x in column[bad := (abs(column) > LARGEST_VALUE) | (inputs and np.isnan(column))]:
            fault = "an input cannot be missing" if np.isnan(x) else f"{x} is too large"
            raise ValueError(f"{locate(table, cells, bad)}: {fault}.")
    return values


def parse_labels(table: Table, name: str) -> np.ndarray:
    """Returns [R] text. A behaviour may well be called "none", "nil" or "unknown"."""
    codes, found = code_words(table.frame[_find_columns(table, name)[0]])
    absent = (MISSING | {"-1"}) - {"none", "nil", "unknown"}
    return np.where([x.casefold() in absent for x in found], "", found)[codes]


def spread_rows(values: np.ndarray, episodes: list[Any], gap: Any) -> Iterator[np.ndarray]:
    """Yields each episode's [T, ...] of `values` [R, ...]. A `gap` of None keeps the last row."""
    for rows in (episode.rows for episode in episodes):
        whole = (seen := rows >= 0).all() and np.all(np.diff(rows) == 1)  # needs no copy
        y = values[slice(rows[0], rows[-1] + 1) if whole else rows[seen][seen.cumsum().clip(1) - 1]]
        yield y if whole or gap is None else np.where(seen, y.T, gap).T


def _name_behaviour(episodes: list[np.ndarray]) -> str:
    """Returns what a column behaves as in `episodes` [T], or "" for a measurement."""
    steps = np.concatenate([np.diff(x[:1000]) for x in episodes])
    rises = len(steps := steps[~np.isnan(steps)]) >= _FEWEST_STEPS and np.mean(steps > 0) >= 0.3
    if rises and (steps.min() >= 0 or np.mean(steps == np.median(steps)) >= 0.9):  # it may wrap
        return "rises steadily, as a clock or a counter does"
    if np.any(steps % 1) or np.any((values := pd.Series(np.concatenate(episodes)).dropna()) % 1):
        return ""
    runs, rare = values.diff() != 0, ~values.isin(values.mode()[:1])
    # Sparse counts have long runs too, but only of their commonest value.
    long = rare.sum() >= _LONG_RUN * (runs & rare).sum() > 0
    few = values.nunique() <= _FEW_VALUES or values.nunique() == runs.sum()
    return "has a few whole values in long runs, as a label does" * bool(long and few)


def check_measurements(source: str, ys: list[np.ndarray], layout: Layout, settled: Any) -> None:
    """Asks about each column that behaves as no measurement does, unless it is `settled`."""
    columns = {name: [y[:, place] for y in ys] for place, name in enumerate(layout.columns)}
    points = find_points(columns)
    sure = {own.get(axis) for own in points.values() for axis in "xyz"} | {*dict(layout.symbols)}
    doubts = {name: _name_behaviour(own) for name, own in columns.items() if name not in sure}
    for point in points:  # whose other columns are doubtful by their names, or all by their range
        notes = [x for x in doubts if re.match(f"{re.escape(point)}[._ ]" * bool(point), x)]
        outside = any(np.any((y < 0) | (y > 1) * (not point)) for x in notes for y in columns[x])
        for name in (x for x in notes if not outside or _DOUBT.search(name_key(x))):
            doubts[name] = doubts[name] or "may be a confidence or a variance of the coordinates"
    names = [x for x in doubts if doubts[x] and name_key(x) not in name_keys(settled)]
    if names and settled is not True:
        ask(source, f"{names[0]!r} {doubts[names[0]]}", _SETTLE.format(",".join(names)))
