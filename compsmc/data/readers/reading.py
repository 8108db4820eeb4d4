"""`read`: recognises each file, picks its columns, and names its episodes."""

import collections
import math
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from compsmc.data.episodes import LARGEST_VALUE, MAX_COLUMNS
from compsmc.data.readers import binary
from compsmc.data.readers.cells import is_missing
from compsmc.data.readers.pose import posed
from compsmc.data.readers.tables import MAX_FILE_BYTES, Table, check_size
from compsmc.data.readers.text import read_text
from compsmc.data.readers.timing import frames_of
from compsmc.data.recordings import Layout, Recordings, name_key, places

_MIN_CONFIDENCE = 0.5
_SIGNATURES = {
    b"\x93NUMPY": binary.read_npy,
    b"PK\x03\x04": binary.read_npz,
    b"\x89HDF": binary.read_hdf5,
}
_PICKLES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def _size(path: Path) -> int:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name the files in it, as in {path}/*.csv.")
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist, or is not a regular file.")
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than 4 GiB, which is the limit. Split it.")
    return size


def _tables(
    path: Path, ignore: tuple[str, ...], labels: str | None, tick: Callable[[int], object]
) -> list[Table]:
    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith(_PICKLES):
        raise ValueError(f"{path} is a pickle, which could run code. Save it as CSV or npy.")
    for signature, reader in _SIGNATURES.items():
        if start.startswith(signature):
            return reader(path, labels)
    return read_text(path, ignore, labels, tick)


def _measured(table: Table, others: Iterable[str]) -> tuple[str, ...]:
    """Returns the table's columns, but for spare ones and `others`. A point stands for its axes."""
    keys = set(map(name_key, others))
    return tuple(
        name
        for name in table.columns
        if name not in table.spare and not keys & {name_key(name), name_key(_point(name))}
    )


def _point(column: str) -> str:
    return column[:-2] if column[-2:] in (".x", ".y", ".z") else column


def _columns(table: Table, names: tuple[str, ...], gaps_allowed: bool, hint: str) -> np.ndarray:
    """Returns [R, len(names)], having checked every cell."""
    chosen = places(names, table.columns, table.source)
    for place in chosen:
        if fault := table.faults.get(table.columns[place]):
            raise ValueError(fault + hint)
    values = table.values[:, chosen]
    bad = (np.abs(values) > LARGEST_VALUE) | (np.isnan(values) & (not gaps_allowed))
    if bad.any():
        row, column = np.argwhere(bad)[0]
        value = values[row, column]
        fault = "an input cannot be missing" if np.isnan(value) else f"{value} is too large"
        raise ValueError(
            f"{table.source}, row {table.lines[row]}, column {names[column]!r}: {fault}."
        )
    return values


def _names(paths: list[Path], tables: list[list[Table]]) -> list[str]:
    """Returns the shortest kind of name that tells all episodes apart."""
    pairs = [(path, table.name) for path, some in zip(paths, tables, strict=True) for table in some]
    for names in (
        [name or path.stem for path, name in pairs],
        [f"{path.stem}/{name}" if name else path.stem for path, name in pairs],
        [f"{path}/{name}" if name else str(path) for path, name in pairs],
    ):
        if len(set(names)) == len(names):
            return names
    raise ValueError(
        f"The episode {collections.Counter(names).most_common(1)[0][0]!r} occurs twice."
    )


def _listed(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def read(
    files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    ignore: str | Sequence[str] = (),
    inputs: str | Sequence[str] = (),
    labels: str | None = None,
    min_confidence: float | None = None,
    centre: str | None = None,
    heading: Sequence[str] | None = None,
    layout: Layout | None = None,
    progress: bool = False,
) -> Recordings:
    """Reads CSV, TSV, DeepLabCut, SLEAP, npy and npz files, each recognised by its content.

    Args:
        files: one path, or several.
        ignore: columns, or body points, to leave out.
        inputs: columns that drive the model, and are not modelled.
        labels: a column of labels, for `score` or as `fit`'s anchors. It is no part of y.
        min_confidence: body points of a lower confidence become missing cells. By default 0.5.
        centre: a body point to put at the origin, or "mean" for the mean of those in view.
        heading: a point at the back and one at the front. Each frame is turned so that they point
            along x. The first is then the default `centre`.
        layout: `model.layout`, to read just that model's columns, as they were read for it.
        progress: whether to show a progress bar.
    """
    paths = [Path(x) for x in ([files] if isinstance(files, str | os.PathLike) else files)]
    ignore, inputs = _listed(ignore), _listed(inputs)
    turn = None if heading is None else _listed(heading)
    if not paths:
        raise ValueError("`files` is empty.")
    if layout is not None:
        if inputs or centre or turn:
            raise ValueError("`layout` says what `inputs`, `centre` and `heading` are: pass none.")
        centre, turn = layout.centre, layout.heading
        ignore += layout.ignored
        min_confidence = layout.min_confidence if min_confidence is None else min_confidence
    threshold = _MIN_CONFIDENCE if min_confidence is None else float(min_confidence)
    if not 0 <= threshold < math.inf:
        raise ValueError(f"`min_confidence` must be 0 or more, not {min_confidence}.")
    if turn is not None and len(set(turn)) != 2:
        raise ValueError(f"`heading` takes two body points, the back and the front, not {turn}.")

    by_file, cells = [], 0
    with tqdm(
        total=sum(map(_size, paths)), desc="read", unit="B", unit_scale=True, disable=not progress
    ) as bar:
        for path in paths:
            done, found = bar.n + _size(path), _tables(path, ignore, labels, bar.update)
            by_file.append([posed(table, threshold, centre, turn) for table in found])
            check_size("The data", cells := cells + sum(table.values.size for table in found), 1)
            bar.update(done - bar.n)
    names, tables = _names(paths, by_file), [table for some in by_file for table in some]

    hint = ""
    if layout is None:
        hint, first = (
            " If the column is not a measurement, leave it out with `--ignore`.",
            tables[0],
        )
        others = (*ignore, *inputs, *([labels] if labels else []))
        every = {name: None for x in tables for y in x.columns for name in (y, _point(y))}
        places(ignore, tuple(every), first.source)
        columns = _measured(first, others)
        for table in tables:
            places(
                _measured(table, others), first.columns, f"Unlike {table.source}, {first.source}"
            )
        if not 1 <= len(columns) <= MAX_COLUMNS:
            raise ValueError(f"{first.source} has {len(columns)} columns to model, not 1 to 1,024.")
        layout = Layout(
            columns=columns,
            inputs=tuple(first.columns[i] for i in places(inputs, first.columns, first.source)),
            ignored=ignore,
            min_confidence=threshold,
            centre=centre,
            heading=turn,
        )

    times, ys, drives, texts, total = [], [], [], [], 0
    for table in tables:
        frames, grid = frames_of(table)
        check_size("With its gaps, the data", total := total + len(grid), len(layout.columns))
        # A frame that the file leaves out keeps the input before it.
        order = np.argsort(frames)
        rows = order[(np.searchsorted(frames[order], np.arange(len(grid)), "right") - 1).clip(0)]
        ys.append(np.full((len(grid), len(layout.columns)), np.nan))
        ys[-1][frames] = _columns(table, layout.columns, True, hint)
        drives.append(_columns(table, layout.inputs, False, "")[rows])
        times.append(grid)
        if table.labels is not None:
            texts.append(np.full(len(grid), "", object))
            texts[-1][frames] = ["" if _unlabelled(text) else text for text in table.labels]
    return Recordings(names, times, ys, drives if layout.inputs else None, texts or None, layout)


def _unlabelled(text: str) -> bool:
    """A behaviour may well be called "none", "nil" or "unknown"."""
    return text == "-1" or (is_missing(text) and text.casefold() not in ("none", "nil", "unknown"))
