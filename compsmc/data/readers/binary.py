"""NumPy's npy and npz files, and SLEAP's HDF5 analysis files. Nothing is unpickled."""

import itertools
import math
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np

from compsmc.data.episodes import MAX_CELLS
from compsmc.data.readers.tables import Table, check_size
from compsmc.data.recordings import places

_CONVERT = (
    "holds pickled Python objects, which could run code, so it was not opened. If you trust it, "
    "convert it: episodes = np.load(FILE, allow_pickle=True)[NAME], and then "
    "np.savez(NEW, *[np.asarray(episode, float) for episode in episodes])."
)


def _array(source: str, file: IO[bytes]) -> np.ndarray:
    """Reads one npy stream, having checked its header."""
    formats = np.lib.format
    try:
        old = formats.read_magic(file) == (1, 0)
        read_header = formats.read_array_header_1_0 if old else formats.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if not dtype.hasobject and math.prod(shape) * max(dtype.itemsize, 8) <= 8 * MAX_CELLS:
            file.seek(0)
            return formats.read_array(file, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise ValueError(f"{source} is damaged: {error}.") from None
    if dtype.hasobject:
        raise ValueError(f"{source} {_CONVERT}")
    raise ValueError(f"{source} has more than {MAX_CELLS:,} values, which is the limit.")


def _texts(array: Any) -> list[str]:
    items = np.ravel(array).tolist()
    return [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in items]


def _table(
    source: str, name: str, array: np.ndarray, names: list[str] | None, **more: Any
) -> Table:
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or not array.size:
        raise ValueError(
            f"{source}: an episode must be real numbers of shape [frames, columns], "
            f"not {array.dtype} of shape {array.shape}."
        )
    values = array.reshape(len(array), -1)
    check_size(source, *values.shape)
    columns = names or [str(place) for place in range(values.shape[1])]
    if len(set(columns)) != values.shape[1]:
        raise ValueError(f"{source} has {values.shape[1]} columns, but {len(set(columns))} names.")
    return Table(source, name, tuple(columns), values.astype(float), np.arange(len(values)), **more)


def _episodes(source: str, name: str, array: np.ndarray, names: list[str] | None) -> list[Table]:
    """One episode, or several that are padded with NaN."""
    if array.ndim != 3:
        return [_table(source, name, array, names)]
    tables = [_table(source, f"{name}/{i}".lstrip("/"), x, names) for i, x in enumerate(array)]
    ends = [len(x.values) - np.isnan(x.values).all(axis=1)[::-1].argmin() for x in tables]
    return [
        _table(source, x.name, x.values[:end], names) for x, end in zip(tables, ends, strict=True)
    ]


def _no_labels(path: Path, labels: str | None) -> None:
    if labels:
        raise ValueError(f"{path} has no labels {labels!r}: files of its kind hold none.")


def read_npy(path: Path, labels: str | None) -> list[Table]:
    """Reads [T], [T, D] or [B, T, D]."""
    _no_labels(path, labels)
    with path.open("rb") as file:
        return _episodes(str(path), "", _array(str(path), file), None)


def _joined(
    source: str, values: np.ndarray, edges: np.ndarray, names: list[str] | None, labels: Any
) -> list[Table]:
    whole = edges.ndim == 1 and edges.dtype.kind in "iu" and len(edges) > 1 and values.ndim
    if not whole or edges[0] or edges[-1] != len(values) or np.any(edges[1:] <= edges[:-1]):
        raise ValueError(f"{source}: `doc_range` must rise from 0 to the number of rows of `X`.")
    if labels is not None and labels.shape != values.shape[:1]:
        raise ValueError(f"{source}: the labels must be one for each row of `X`.")
    texts = None if labels is None else np.array(_texts(labels), object)
    return [
        _table(source, str(i), values[a:b], names, labels=None if texts is None else texts[a:b])
        for i, (a, b) in enumerate(itertools.pairwise(edges))
    ]


def read_npz(path: Path, labels: str | None) -> list[Table]:
    """Reads `X` with the offsets `doc_range`, or else an episode from each array."""
    source = str(path)
    try:
        with zipfile.ZipFile(path) as archive:
            members = {x.filename[:-4]: x for x in archive.infolist() if x.filename[-4:] == ".npy"}
            if not members:
                raise ValueError(f"{path} holds no arrays. Save a spreadsheet as CSV.")
            check_size(source, sum(member.file_size for member in members.values()) // 8, 1)

            def load(name: str) -> np.ndarray:
                with archive.open(members[name]) as file:
                    return _array(f"{source}, array {name!r},", file)

            names = _texts(load("column_names")) if "column_names" in members else None
            if {"X", "doc_range"} <= members.keys():
                found = tuple(members)
                truth = load(found[places((labels,), found, source)[0]]) if labels else None
                return _joined(source, load("X"), load("doc_range"), names, truth)
            _no_labels(path, labels)
            arrays = [name for name in members if name != "column_names"]
            return [
                table
                for name in arrays
                for table in _episodes(
                    f"{source}, array {name!r}", name * (len(arrays) > 1), load(name), names
                )
            ]
    except (zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged: {error}.") from None


def read_hdf5(path: Path, labels: str | None) -> list[Table]:
    """Reads a SLEAP analysis file: an episode for each track that has any point."""
    import h5py  # slow to import, and seldom needed

    _no_labels(path, labels)
    try:
        with h5py.File(path, "r") as file:
            if not all(isinstance(file.get(x), h5py.Dataset) for x in ("tracks", "node_names")):
                raise ValueError(
                    f"{path} is not a SLEAP analysis file: it lacks `tracks` or `node_names`. "
                    "From SLEAP, export the analysis HDF5; from DeepLabCut, save as CSV."
                )
            shape, count = file["tracks"].shape, file["node_names"].size
            if len(shape) != 4 or shape[1:3] != (2, count):
                raise ValueError(f"{path}: `tracks` is {shape}, not [tracks, 2, nodes, frames].")
            check_size(str(path), shape[0] * shape[3], 3 * count)
            points = np.full((shape[0], 3, *shape[2:]), np.nan)
            points[:, :2], nodes = file["tracks"][()], _texts(file["node_names"][()])
            if "point_scores" in file and file["point_scores"].shape == points[:, 2].shape:
                points[:, 2] = file["point_scores"][()]
            named = "track_names" in file and file["track_names"].shape == shape[:1]
            tracks = _texts(file["track_names"][()] if named else range(shape[0]))
    except OSError as error:
        raise ValueError(f"{path} is damaged: {error}.") from None
    columns = [f"{node}.{axis}" for node in nodes for axis in ("x", "y", "score")]
    present = np.flatnonzero(~np.isnan(points[:, :2]).all(axis=(1, 2, 3)))
    if not len(present):
        raise ValueError(f"{path} has no point in any frame.")
    return [
        _table(
            str(path), tracks[i] * (len(present) > 1), points[i].T.reshape(shape[3], -1), columns
        )
        for i in present
    ]
