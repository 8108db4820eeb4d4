"""A user's own strokes, as a table with a row for each point."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from compsmc.data.episodes import LARGEST_VALUE
from compsmc.data.handwriting.drawings import Drawings
from compsmc.data.readers.cells import code_words, parse_numbers
from compsmc.data.readers.formats import read_tables
from compsmc.data.readers.tables import Request
from compsmc.data.recordings import name_key, places

_TEXTS = ("drawing", "label", "writer", "stroke")
# Ignoring one of these would silently join strokes or drawings.
_NEAR_MISSES = {
    "drawing": ("id", "drawing id", "episode", "sample", "trial", "instance"),
    "label": ("character", "char", "letter", "symbol", "class", "name", "labels"),
    "stroke": ("stroke id", "strokes", "pen", "pen down", "pen up", "lift"),
}


class _Columns(NamedTuple):
    """All the file's `names`; and of the R rows that are not blank, x and y, text, and numbers."""

    names: list[str]
    values: np.ndarray
    texts: dict[str, np.ndarray]
    lines: np.ndarray


def _columns(path: Path) -> _Columns:
    table = read_tables(str(path), path, Request(columns=(), coded=_TEXTS))[0]
    frame = table.frame.drop(index=list(table.blank))
    keys = list(map(name_key, frame))
    for name in ("x", "y", *_TEXTS):
        if keys.count(name) > 1:
            raise ValueError(f"{path} has more than one column like {name!r}. Rename them.")
    axes = places(("x", "y"), tuple(frame), table.source)
    values = np.column_stack([parse_numbers(table, frame.iloc[:, i]) for i in axes])
    coded = {name: code_words(frame.iloc[:, keys.index(name)]) for name in _TEXTS if name in keys}
    texts = {name: vocabulary[codes] for name, (codes, vocabulary) in coded.items()}
    return _Columns(list(frame), values, texts, frame.index.to_numpy())


def read_table(path: Path) -> Drawings:
    """A drawing is a run of rows with the same `drawing`, `label` and `writer`."""
    found = _columns(path)
    for name, others in _NEAR_MISSES.items():
        like = [x for x in found.names if name_key(x) in others or name in name_key(x).split()]
        if name not in found.texts and like:
            raise ValueError(
                f"{path} is ambiguous: the column {like[0]!r} may tell each point's {name}. If it "
                f"does, make it a column `{name}` that names it. If not, rename or delete it."
            )
    bad = ~(np.abs(found.values) <= LARGEST_VALUE)
    if bad.any():
        row, column = np.argwhere(bad)[0]
        raise ValueError(f"{path}, row {found.lines[row]}: {'xy'[column]} is missing or too large.")
    for name, cells in found.texts.items():
        if (empty := cells == "").any() and not empty.all():
            raise ValueError(
                f"{path}, row {found.lines[empty][0]}: `{name}` is empty, though other rows have "
                "one. Fill it in on every row."
            )

    blank = np.full(len(found.lines), "", object)
    keys = np.column_stack([found.texts.get(name, blank) for name in _TEXTS])
    changed = np.vstack([np.ones(len(_TEXTS), bool), keys[1:] != keys[:-1]])
    starts, strokes = np.flatnonzero(changed[:, :3].any(axis=1)), []
    seen: dict[tuple[str, ...], int] = {}
    for start, end in zip(starts, [*starts[1:], len(keys)], strict=True):
        where, points = f"{path}, row {found.lines[start]}", found.values[start:end]
        earlier = seen.setdefault(tuple(keys[start, :3]), found.lines[start])
        if earlier != found.lines[start] and "drawing" in found.texts:
            raise ValueError(
                f"{where}: the drawing {keys[start, 0]!r} also has row {earlier}, with others "
                "between. Keep a drawing's rows together, in the order drawn."
            )
        breaks = np.flatnonzero(changed[start + 1 : end, 3]) + 1
        if len(set(keys[start:end, 3])) <= len(breaks):
            raise ValueError(
                f"{where}: a stroke of this drawing comes back after another. Keep a stroke's "
                "rows together, and tell drawings apart by a column `drawing`."
            )
        if not np.ptp(points, axis=0).any():
            raise ValueError(f"{where}: this drawing is a single point. Delete it, or mend it.")
        strokes.append(np.split(points, breaks))
    names = [label or name or path.stem for name, label in keys[starts, :2]]
    return Drawings(strokes, np.array(names), keys[starts, 2])
