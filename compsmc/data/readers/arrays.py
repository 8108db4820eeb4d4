"""NumPy's and MATLAB's files, and how arrays make tables. Nothing is unpickled."""

import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from compsmc.data.readers.cells import list_texts
from compsmc.data.readers.clocks import clock_rank
from compsmc.data.readers.tables import Request, Table, ask, check_bytes, check_size, warn
from compsmc.data.recordings import name_key

_RATES = ("fs", "fps", "rate", "srate", "frame rate", "sample rate", "sampling rate")
_PACKED = 15  # the tag of a compressed variable in a MAT file
_CONVERSION = "np.savez(NEW, *[np.asarray(x, float) for x in np.load(FILE, allow_pickle=True)])"


def _name_columns(source: str, array: np.ndarray, names: Any, prefix: str = "") -> pd.DataFrame:
    """Makes a table of [T], [T, D] or [T, points, axes]."""
    if array.dtype.kind not in "biuf" or not array.size or array.shape[2:] not in ((), (2,), (3,)):
        raise ValueError(f"{source}: {array.dtype} {array.shape} is not real [frames, columns].")
    check_size(source, *(values := array.reshape(len(array), -1)).shape)
    if values.shape[1] > 10 * len(values) > 10:
        warn(f"{source} was read as {len(values)} frames. If they are its columns, transpose it.")
    if names and len(names) != values.shape[1]:
        raise ValueError(f"{source} has {values.shape[1]} columns, but {len(names)} names.")
    parts = ([*map(str, x[:1]), *("xyz"[i] for i in x[1:])] for x in np.ndindex(*array.shape[1:]))
    own = [".".join([prefix, *part]).lstrip(".") or "0" for part in parts]
    return pd.DataFrame(values, columns=names or own, copy=True)


def _is_one_episode(source: str, arrays: dict[str, np.ndarray], request: Request) -> bool:
    """Arrays beside a clock are the columns of one. Others are episodes, or hold several."""
    named = (x for x in arrays if clock_rank(x) is not None or name_key(x) in request.asked)
    one = request.episode == () or any(name and arrays[name].ndim == 1 for name in named)
    shapes, kinds = {x.shape for x in arrays.values()}, {re.sub(r"\d", "", x) for x in arrays}
    alike = len(shapes) == 1 < len(min(shapes))
    columns = len({shape[0] for shape in shapes}) == 1 < len(kinds) and not alike
    points = any(shape[2:] in ((2,), (3,)) and shape[0] > shape[1] for shape in shapes)
    if (columns or points) and not (one or request.episode or request.columns):
        form = f"the columns {list(arrays)}" if columns else "[frames, points, axes]"
        ask(source, f"it may hold {form}", "Pass `--episode none` if so, or else `--episode each`")
    return one


def _from_arrays(source: str, arrays: dict[str, Any], request: Request) -> list[Table]:
    names = [name.strip() for name in list_texts(arrays.pop("column_names", ()))]
    rates = [x.item() for name, x in arrays.items() if x.size == 1 and name_key(name) in _RATES]
    arrays = {name: x for name, x in arrays.items() if x.ndim and name_key(name) not in _RATES}
    if joined := {"X", "doc_range"} <= arrays.keys():  # as bnpy saves episodes
        starts = np.isin(np.arange(len(arrays["X"])), edges := arrays["doc_range"])
        if edges.tolist() != [0, *np.flatnonzero(starts)[1:], len(starts)]:
            raise ValueError(f"{source}: `doc_range` must rise from 0 to the rows of `X`.")
        asked = {name: x for name, x in arrays.items() if name_key(name) in request.asked}
        arrays = {"": arrays["X"].reshape(len(starts), -1), "episode": starts.cumsum() - 1} | asked
    frames, one = {}, joined or _is_one_episode(source, arrays, request)
    arrays = {name: x for name, x in arrays.items() if x.ndim == 1 or name not in request.ignored}
    for name, array in arrays.items():
        own = name * (len(arrays) > 1)
        if array.ndim == 3 and not one:  # episodes that are padded with NaN
            for place, frame in enumerate(_name_columns(source, x, names) for x in array):
                frames[f"{own}/{place}".lstrip("/")] = frame.loc[: frame.last_valid_index()]
        elif one and own and array.ndim == 1:
            frames[own] = pd.DataFrame({own: array})
        else:
            frames[own] = _name_columns(f"{source} {own}".strip(), array, names, own * one)
    if one and len(set(lengths := list(map(len, frames.values())))) > 1:
        raise ValueError(f"{source}: the arrays {list(frames)} have {lengths} rows.")
    frames = {"": pd.concat(frames.values(), axis=1)} if one and frames else frames
    rate = next((float(x) for x in rates if 0 < float(x) < np.inf), None)
    return [Table(source, frame, name, rate=rate) for name, frame in frames.items()]


def read_numpy(source: str, path: Path, request: Request) -> list[Table]:
    """Reads an npy or an npz file. Beside `doc_range`, what is not needed may be pickled."""
    needed = {"x", "doc range", "column names", *request.asked}
    try:
        found = np.load(path, mmap_mode="r", allow_pickle=False)
        found = {"": found} if isinstance(found, np.ndarray) else found
        arrays = {x: found[x] for x in found if "doc_range" not in found or name_key(x) in needed}
    except (ValueError, MemoryError) as error:
        advice = f"If it is pickled, which could run code, and you trust it, use {_CONVERSION}"
        raise ValueError(f"{source} is damaged, or refused ({error}). {advice}.") from None
    return _from_arrays(source, arrays, request)


def _list_arrays(source: str, name: str, value: Any, order: Any) -> Iterator[tuple[str, Any]]:
    """Yields the arrays of numbers in MATLAB's structs and cells, with fields in `order`."""
    if isinstance(value, dict):
        for key in order(value):
            yield from _list_arrays(source, f"{name}.{key}".lstrip("."), value[key], order)
    elif isinstance(value, list) and name != "column_names":
        for place, item in enumerate(value, 1):
            yield from _list_arrays(source, f"{name}{place}", item, order)
    elif hasattr(value, "toarray"):
        check_size(source, value.shape[0] * value.shape[1])
        yield name, value.toarray().squeeze()
    elif name == "column_names" or (np.asarray(value).dtype.kind in "biuf" and np.size(value)):
        yield name, np.asarray(value)


def read_matlab(source: str, path: Path, request: Request) -> list[Table]:
    """Reads a MAT file, once its variables' tags or its HDF5 arrays have told their sizes."""
    import pymatreader

    sizes: list[int] = []
    with path.open("rb") as file:
        order = "<2I" if (top := file.read(128)).endswith(b"IM") else ">2I"
        if hdf5 := top.startswith(b"MATLAB 7.3"):
            h5py.File(file).visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
        while not hdf5 and len(tag := file.read(8)) == 8:
            (kind, size), start = struct.unpack(order, tag), file.tell()
            tag = zlib.decompressobj().decompress(file.read(999), 8) if kind == _PACKED else tag
            sizes.append(struct.unpack(order, tag.ljust(8, b"\0"))[1])
            file.seek(start + size)
    check_bytes(source, path.stat().st_size, sum(sizes))
    found = {x: y for x, y in pymatreader.read_mat(path).items() if not x.startswith("__")}
    lone = len(found) == 1 and isinstance(inner := next(iter(found.values())), dict)
    arrays = _list_arrays(source, "", inner if lone else found, sorted if hdf5 else list)
    return _from_arrays(source, dict(arrays), request)
