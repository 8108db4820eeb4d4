"""Tells a file's format by its content, unpacks it, and opens workbooks and Parquet."""

import bz2
import csv
import dataclasses
import gzip
import lzma
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from compsmc.data.readers import arrays, matlab, robots, trackers
from compsmc.data.readers.cells import looks_numeric
from compsmc.data.readers.headers import point_names
from compsmc.data.readers.tables import (
    MAX_FILE_BYTES,
    Request,
    Table,
    check_size,
    check_unpacked,
    warn,
)
from compsmc.data.readers.text import read_text

_PACKED: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open, b"\xfd7zXZ": lzma.open}
_REFUSED = {
    b"\xd0\xcf\x11\xe0": "is an old or locked Excel workbook. Save it as xlsx or CSV",
    **dict.fromkeys(
        (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"),
        "is a pickle, which could run code. Save it as CSV or npy",
    ),
}
_DAMAGE = (OSError, EOFError, KeyError, RuntimeError, SyntaxError)


def from_pandas(source: str, frame: pd.DataFrame) -> Table:
    """Returns `frame` as it would be saved: with its index as columns, and with text for names."""
    check_size(source, *frame.shape)
    names = [x if isinstance(x, tuple) else (x,) for x in frame.columns]
    if frame.columns.names[-1] == "coords":
        frame = frame.set_axis(point_names(("", *x[-3:])[-len(x) :] for x in names), axis=1)
    else:
        frame = frame.set_axis([".".join(map(str, x)).strip(". ") for x in names], axis=1)
    for level, name in reversed(list(enumerate(frame.index.names))):
        if name not in frame.columns and (name is not None or frame.index.nlevels == 1):
            frame.insert(0, "" if name is None else str(name), frame.index.get_level_values(level))
    return Table(source, frame.reset_index(drop=True))


def _parquet(source: str, path: Path, request: Request) -> list[Table]:
    import pyarrow.parquet

    try:
        about = pyarrow.parquet.read_metadata(path)
    except pyarrow.ArrowInvalid as error:
        raise OSError(str(error).rstrip(".")) from None
    check_size(source, about.num_rows, about.num_columns)
    sizes = (about.row_group(group).total_byte_size for group in range(about.num_row_groups))
    check_unpacked(source, path.stat().st_size, sum(sizes))
    return robots.read_lerobot(source, path) or [from_pandas(source, pd.read_parquet(path))]


def _hdf5(source: str, path: Path, request: Request) -> list[Table]:
    return robots.read_minari(source, path) or trackers.read_hdf5(source, path, request)


def _workbook(source: str, path: Path, request: Request) -> list[Table]:
    """Each sheet is read as the text that it would be saved as, titles and all."""
    import openpyxl

    tables = []
    with path.open("rb") as packed, tempfile.TemporaryDirectory() as folder:
        sheets = openpyxl.load_workbook(packed, read_only=True, data_only=True).worksheets
        for sheet in sheets:
            place, rows, width = f"{source}, sheet {sheet.title!r}", [], 0
            sheet.reset_dimensions()  # some writers state them wrongly
            for row in sheet.values:
                rows.append(row)
                check_size(place, len(rows), width := max(width, len(row)))
            if not any(cell is not None for row in rows for cell in row):
                continue
            cells = (str(cell) for row in rows for cell in row)
            if len(sheets) > 1 and not request.coded and not any(map(looks_numeric, cells)):
                warn(f"{place} holds no numbers, and is left out.")
                continue
            with (saved := Path(folder, "sheet")).open("w", encoding="utf-8", newline="") as file:
                padded = ([*row, *[None] * (width - len(row))] if row else () for row in rows)
                csv.writer(file, delimiter="\t").writerows(padded)
            found = read_text(place, saved, request)
            tables += [dataclasses.replace(table, name=sheet.title) for table in found]
    return tables


def _unpacked(source: str, path: Path, request: Request, unpack: Callable) -> list[Table]:
    if str(path) != source:
        raise ValueError(f"{source} is compressed twice. Unpack it.")
    with path.open("rb") as packed, unpack(packed) as stream, tempfile.NamedTemporaryFile() as file:
        while block := stream.read(2**22):
            check_unpacked(source, packed.tell(), file.tell() + len(block))
            file.write(block)
        file.flush()
        return _tables(source, Path(file.name), request)


def _archive(source: str, path: Path, request: Request) -> list[Table]:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        check_unpacked(source, path.stat().st_size, size)
        names = [x for x in archive.namelist() if x[-1:] != "/" and "__MACOSX" not in x]
        if "xl/workbook.xml" in names:
            return _workbook(source, path, request)
        if any(name.endswith(".npy") for name in names):
            return arrays.read_npz(source, archive, request)
        if len(names) != 1:
            raise ValueError(f"{source} is an archive of {len(names)} files. Unpack it.")
        return _unpacked(source, path, request, lambda x: zipfile.ZipFile(x).open(names[0]))


def _tables(source: str, path: Path, request: Request) -> list[Table]:
    with path.open("rb") as file:
        start = file.read(10)
    readers = {
        b"\x93NUMPY": arrays.read_npy,
        b"MATLAB 5.0": matlab.read_version5,
        b"PK\x03\x04": _archive,
        b"PAR1\x15": _parquet,
        b"\x89HDF": _hdf5,
        b"MATLAB 7.3": matlab.read_version73,
    }
    for signature in filter(start.startswith, (*_REFUSED, *_PACKED, *readers)):
        if signature in _REFUSED:
            raise ValueError(f"{source} {_REFUSED[signature]}.")
        try:
            if signature in _PACKED:
                return _unpacked(source, path, request, _PACKED[signature])
            return readers[signature](source, path, request)
        except (*_DAMAGE, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
            raise ValueError(f"{source} is damaged: {error}.") from None
        except ImportError as error:
            extra = "sleap" if error.name == "sleap_io" else "tables"
            advice = f"Install it with `pip install 'compsmc[{extra}]'`"
            raise ValueError(f"{source} needs the package {error.name}. {advice}.") from None
    return read_text(source, path, request)


def tables_in(path: Path, request: Request) -> list[Table]:
    """Returns the tables of a file of any format."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name the files in it, as in {path}/*.csv.")
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist, or is not a regular file.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than 4 GiB, which is the limit. Split it.")
    if not (tables := _tables(str(path), path, request)):
        raise ValueError(f"{path} holds no table, no array of numbers and no body points.")
    return tables
