"""NumPy's files, and how arrays make tables. Nothing is unpickled."""

import math
import re
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from compsmc.data.readers.roles import asked_for, clock_rank
from compsmc.data.readers.tables import Request, Table, check_size, warn
from compsmc.data.recordings import name_key

_RATES = ("fs", "fps", "rate", "srate", "frame rate", "sample rate", "sampling rate")
_PICKLED = (
    "it holds pickled Python objects, which could run code, so it was not opened. If you trust it, "
    "convert it: episodes = np.load(FILE, allow_pickle=True)[NAME], and then "
    "np.savez(NEW, *[np.asarray(episode, float) for episode in episodes])"
)


def texts(array: Any) -> list[str]:
    """Returns the items of an array of text or of bytes."""
    items = np.ravel(array).tolist()
    return [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in items]


def _frame(source: str, array: np.ndarray, names: list[str] | None, prefix: str = "") -> Any:
    """Names the columns of [T], [T, D] or [T, points, axes]."""
    if array.dtype.kind not in "biuf" or not array.size or array.shape[2:] not in ((), (2,), (3,)):
        raise ValueError(
            f"{source}: an episode must be real numbers of shape [frames, columns], "
            f"not {array.dtype} of shape {array.shape}."
        )
    check_size(source, *(values := array.reshape(len(array), -1)).shape)
    if values.shape[1] > 10 * len(values) > 10:
        warn(f"{source} was read as {len(values)} frames. If they are its columns, transpose it.")
    parts = [
        [prefix, *map(str, x[:1]), *("xyz"[i] for i in x[1:])] for x in np.ndindex(*array.shape[1:])
    ]
    if names and len(names) != values.shape[1]:
        raise ValueError(f"{source} has {values.shape[1]} columns, but {len(names)} names.")
    return pd.DataFrame(values, columns=names or [".".join(x).lstrip(".") or "0" for x in parts])


def _two_ways(source: str, request: Request, these: str, those: str) -> bool:
    """Returns whether the user asked for one episode, and stops if they said nothing."""
    if request.episode is None and not request.columns:
        raise ValueError(
            f"{source} is ambiguous. Pass `--episode none` if it holds one episode, {these}, "
            f"or `--episode each` if it holds {those}."
        )
    return request.episode == ()


def _episodes(source: str, name: str, array: Any, names: Any, request: Request) -> list[Table]:
    """One episode, or several that are padded with NaN."""
    whole = array.ndim != 3 or request.episode == ()
    if not whole and array.shape[2] in (2, 3) and len(array) > array.shape[1] and not names:
        # Time runs along the axis on which neighbours are clearly more alike.
        across, along = (np.ma.masked_invalid(np.diff(1.0 * array[:999], axis=i)) for i in (0, 1))
        if not np.ma.filled(np.abs(along).mean() < 0.7 * np.abs(across).mean(), False):
            whole = _two_ways(source, request, "[frames, points, axes]", f"{len(array)} episodes")
    if whole:
        return [Table(source, _frame(source, array, names), name)]
    frames = [_frame(source, episode, names) for episode in array]
    return [
        Table(source, frame.loc[: frame.last_valid_index()], f"{name}/{place}".lstrip("/"))
        for place, frame in enumerate(frames)
    ]


def _joined(source: str, arrays: dict[str, Any], names: Any, request: Request) -> Table:
    """`X`, cut at the offsets `doc_range`, as bnpy saves it."""
    frame, edges = _frame(source, arrays["X"], names), arrays["doc_range"]
    whole = edges.ndim == 1 and edges.dtype.kind in "iu" and len(edges) > 1
    if not whole or edges[0] or edges[-1] != len(frame) or np.any(edges[1:] <= edges[:-1]):
        raise ValueError(f"{source}: `doc_range` must rise from 0 to the number of rows of `X`.")
    beside = {x: texts(y) for x, y in arrays.items() if name_key(x) in asked_for(request) - {"x"}}
    if any(len(column) != len(frame) for column in beside.values()):
        raise ValueError(f"{source}: the labels must be one for each row of `X`.")
    episode = np.arange(len(edges) - 1).repeat(np.diff(edges).astype(int))
    return Table(source, frame.assign(**beside, episode=episode))


def from_arrays(source: str, arrays: dict[str, Any], request: Request) -> list[Table]:
    """Arrays beside a clock are the columns of one table. Others are episodes."""
    names = texts(arrays.pop("column_names")) if "column_names" in arrays else None
    if {"X", "doc_range"} <= arrays.keys():
        return [_joined(source, arrays, names, request)]
    rates = [x.item() for name, x in arrays.items() if x.size == 1 and name_key(name) in _RATES]
    arrays = {name: x for name, x in arrays.items() if x.ndim and name_key(name) not in _RATES}
    named = {x for x in arrays if clock_rank(x) is not None or name_key(x) in asked_for(request)}
    together = any(arrays[name].ndim == 1 for name in named) and len(arrays) > 1
    numbered = len({re.sub(r"\d+", "", name) for name in arrays}) == 1
    if not together and not numbered and len({len(x) for x in arrays.values()}) == 1:
        alike = len({x.shape for x in arrays.values()}) == 1
        together = request.episode == () or (
            (not alike or next(iter(arrays.values())).ndim == 1)
            and _two_ways(source, request, f"in the columns {list(arrays)}", "one in each array")
        )
    if together or (request.episode == () and len(arrays) > 1):
        kept = {x: y for x, y in arrays.items() if y.ndim == 1 or x not in request.ignored}
        if len(set(lengths := {x: len(y) for x, y in kept.items()}.values())) > 1:
            raise ValueError(f"{source}: the arrays {list(kept)} have {list(lengths)} rows.")
        parts = [
            pd.DataFrame({name: x}) if x.ndim == 1 else _frame(source, x, names, name)
            for name, x in kept.items()
        ]
        tables = [Table(source, pd.concat(parts, axis=1))]
    else:
        tables = [
            table
            for name, x in arrays.items()
            for table in _episodes(
                f"{source}, array {name!r}" if name else source,
                name * (len(arrays) > 1),
                x,
                names,
                request,
            )
        ]
    for table in tables:
        table.rate = float(rates[0]) if rates and 0 < float(rates[0]) < math.inf else None
    return tables


def _npy(source: str, file: IO[bytes]) -> np.ndarray:
    """Reads one stream, having checked its header."""
    formats = np.lib.format
    try:
        old = formats.read_magic(file) == (1, 0)
        read_header = formats.read_array_header_1_0 if old else formats.read_array_header_2_0
        shape, _, dtype = read_header(file)
        check_size("it", math.prod(shape) * -(-dtype.itemsize // 8))
        if dtype.hasobject:
            raise ValueError(_PICKLED)
        file.seek(0)
        return formats.read_array(file, allow_pickle=False)
    except ValueError as error:
        raise ValueError(f"{source} is damaged, or refused: {error}".rstrip(".") + ".") from None


def read_npy(source: str, path: Path, request: Request) -> list[Table]:
    """Reads the one array."""
    with path.open("rb") as file:
        return from_arrays(source, {"": _npy(source, file)}, request)


def read_npz(source: str, archive: zipfile.ZipFile, request: Request) -> list[Table]:
    """Reads the archive's arrays."""
    names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
    if {"X", "doc_range"} <= set(names):  # the rest may be pickled, and is not needed
        names = [
            x
            for x in names
            if name_key(x) in {"x", "doc range", "column names", *asked_for(request)}
        ]
    arrays = {x: _npy(f"{source}, array {x!r},", archive.open(f"{x}.npy")) for x in names}
    return from_arrays(source, arrays, request)
