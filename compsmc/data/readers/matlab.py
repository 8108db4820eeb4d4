"""MATLAB's files: the arrays of numbers in their variables, structs and cells."""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy

from compsmc.data.readers.arrays import from_arrays
from compsmc.data.readers.tables import Request, Table, check_size, check_unpacked

_COMPRESSED = 15


def _leaves(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(f"{name}.{key}" if name else key, item)
    elif isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object):
        for place, item in enumerate(value, 1):
            yield from _leaves(f"{name}{place}", item)
    elif np.asarray(value).dtype.kind in "biuf" and np.size(value):
        yield name, np.asarray(value)


def _tables(source: str, variables: dict[str, Any], request: Request) -> list[Table]:
    found = {name: value for name, value in variables.items() if not name.startswith("__")}
    lone = len(found) == 1 and isinstance(inner := next(iter(found.values())), dict)
    return from_arrays(source, dict(_leaves("", inner if lone else found)), request)


def read_version5(source: str, path: Path, request: Request) -> list[Table]:
    """Reads a file before version 7.3, once its variables' tags have told their sizes."""
    with path.open("rb") as file:
        order, total = "<2I" if file.read(128).endswith(b"IM") else ">2I", 0
        while len(tag := file.read(8)) == 8:
            (kind, size), start = struct.unpack(order, tag), file.tell()
            if kind == _COMPRESSED:
                tag = zlib.decompressobj().decompress(file.read(1024), 8).ljust(8, b"\0")
            total += struct.unpack(order, tag)[1]
            check_unpacked(source, path.stat().st_size, total)
            file.seek(start + size)
    try:
        variables = scipy.io.loadmat(path, appendmat=False, simplify_cells=True)
    except (IndexError, TypeError, ValueError, scipy.io.matlab.MatReadError) as error:
        raise OSError(error) from None
    return _tables(source, variables, request)


def read_version73(source: str, path: Path, request: Request) -> list[Table]:
    """Reads the HDF5 form, whose arrays are transposed and whose cells are references."""
    total = 0

    def loaded(item: Any) -> Any:
        nonlocal total
        if isinstance(item, h5py.Group):
            return {name: loaded(item[name]) for name in item if not name.startswith("#")}
        check_size(source, total := total + item.size * -(-item.dtype.itemsize // 8))
        if h5py.check_ref_dtype(item.dtype):
            return [loaded(item.file[reference]) for reference in item[()].flat]
        other = {"MATLAB_int_decode", "MATLAB_empty", "MATLAB_object_decode"} & {*item.attrs}
        return None if other and item.attrs["MATLAB_class"] != b"logical" else item[()].T.squeeze()

    with h5py.File(path, "r") as file:
        return _tables(source, loaded(file), request)
