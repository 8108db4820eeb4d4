"""Tells a file's format by its content, unpacks it, and opens workbooks and Parquet."""

import bz2
import dataclasses
import gzip
import io
import lzma
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd

from compsmc.data.readers import arrays, robots, trackers
from compsmc.data.readers.cells import looks_numeric
from compsmc.data.readers.pose import name_points
from compsmc.data.readers.tables import Request, Table, check_bytes, check_size, warn
from compsmc.data.readers.text import decode, parse_text

_PACKED: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open, b"\xfd7zXZ": lzma.open}
_REFUSED = {bytes([0x80, x]): "a pickle, which could run code" for x in (2, 3, 4, 5)}
_REFUSED[b"\xd0\xcf\x11\xe0"] = "an old or locked Excel workbook"


def from_pandas(source: str, frame: pd.DataFrame) -> Table:
    """Returns `frame` as it would be saved: with its index as columns, and with text for names."""
    check_size(source, *frame.shape)
    names = [x if isinstance(x, tuple) else (x,) for x in frame.columns]
    points = frame.columns.names[-1] == "coords" and name_points(names)
    frame = frame.set_axis(points or [".".join(map(str, x)).strip(". ") for x in names], axis=1)
    for level, name in reversed(list(enumerate(frame.index.names))):
        if name not in frame.columns and (name is not None or frame.index.nlevels == 1):
            frame.insert(0, "" if name is None else str(name), frame.index.get_level_values(level))
    return Table(source, frame.reset_index(drop=True))


def _read_parquet(source: str, path: Path, request: Request) -> list[Table]:
    import pyarrow.parquet

    about = pyarrow.parquet.read_metadata(path)
    check_size(source, about.num_rows, about.num_columns)
    sizes = (about.row_group(group).total_byte_size for group in range(about.num_row_groups))
    check_bytes(source, path.stat().st_size, sum(sizes))
    table = robots.read_lerobot(source, path, about.schema.to_arrow_schema())
    return [table or from_pandas(source, pd.read_parquet(path))]


def _read_workbook(source: str, path: Path, request: Request) -> list[Table]:
    """Each sheet is read as the text that it would be saved as, titles and all."""
    book, tables = pd.ExcelFile(io.BytesIO(path.read_bytes()), "openpyxl"), []
    for sheet in book.book.worksheets:
        place = f"{source}, sheet {sheet.title!r}"
        check_size(place, (sheet.max_row or 0) * (sheet.max_column or 0))
        cells = book.parse(sheet.title, header=None, dtype=object, na_filter=False)
        text = cells.to_csv(sep="\t", header=False, index=False, lineterminator="\n")
        if any(map(looks_numeric, text.split())) or (text and request.coded):
            tables.append(dataclasses.replace(parse_text(place, text, request), name=sheet.title))
        elif text:
            warn(f"{place} holds no numbers, and is left out.")
    return tables


def _unpack(source: str, path: Path, request: Request, opener: Any) -> list[Table]:
    if str(path) != source:
        raise ValueError(f"{source} is compressed twice. Unpack it.")
    with path.open("rb") as packed, opener(packed) as stream, tempfile.NamedTemporaryFile() as file:
        while block := stream.read(2**22):
            check_bytes(source, packed.tell(), file.tell() + len(block))
            file.write(block)
        file.flush()
        return read_tables(source, Path(file.name), request)


def _read_zip(source: str, path: Path, request: Request) -> list[Table]:
    with zipfile.ZipFile(path) as archive:
        check_bytes(source, path.stat().st_size, sum(x.file_size for x in archive.infolist()))
        names = [x for x in archive.namelist() if x[-1:] != "/" and "__MACOSX" not in x]
    if (book := "xl/workbook.xml" in names) or any(name.endswith(".npy") for name in names):
        return (_read_workbook if book else arrays.read_numpy)(source, path, request)
    if len(names) != 1:
        raise ValueError(f"{source} is an archive of {len(names)} files. Unpack it.")
    return _unpack(source, path, request, lambda x: zipfile.ZipFile(x).open(names[0]))


def read_tables(source: str, path: Path, request: Request) -> list[Table]:
    """Returns the tables of a file of any format, which messages call `source`."""
    check_bytes(source, path.stat().st_size, path.stat().st_size)
    with path.open("rb") as file:
        start = file.read(10)
    readers: dict[bytes, Any] = {b"PK\x03\x04": _read_zip, b"PAR1\x15": _read_parquet}
    readers |= {b"\x93NUMPY": arrays.read_numpy, b"\x89HDF": trackers.read_hdf5}
    readers |= {b"MATLAB 5.0": arrays.read_matlab, b"MATLAB 7.3": arrays.read_matlab}
    for signature in filter(start.startswith, _REFUSED):
        raise ValueError(f"{source} is {_REFUSED[signature]}. Save it as CSV.")
    try:
        for signature in filter(start.startswith, _PACKED):
            return _unpack(source, path, request, _PACKED[signature])
        for signature in filter(start.startswith, readers):
            return readers[signature](source, path, request)
        return [parse_text(source, str(decode(path).best() or ""), request)]
    except ImportError as error:
        extra = "sleap" if error.name == "sleap_io" else "tables"
        raise ValueError(f"{source} needs an extra: `pip install 'compsmc[{extra}]'`") from error
    except Exception as error:  # each parser has kinds of its own, and none names the file
        if isinstance(error, ValueError) and str(error).startswith(source):
            raise
        raise ValueError(f"{source} is damaged: {error}") from error
