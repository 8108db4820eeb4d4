"""Delimited text. pandas parses it, and this file tells pandas which rows are data."""

import csv
import itertools
import re
import warnings
from pathlib import Path
from typing import Any, TextIO

import charset_normalizer
import numpy as np
import pandas as pd

from compsmc.data.readers.bouts import holds_bouts, read_bouts
from compsmc.data.readers.cells import MISSING
from compsmc.data.readers.headers import Header, find_header, split
from compsmc.data.readers.roles import asked_for, holds_text
from compsmc.data.readers.tables import Request, Table, check_size

_BLOCK = 2**21
_SAMPLE_LINES = 400
_MARKS = [*MISSING, *map(str.upper, MISSING), "NaN", "None"]
# Before version 3.1, pandas rounds a number's last digit unless it is told not to.
_EXACT: Any = {"float_precision": "round_trip"} if pd.__version__ < "3.1" else {}


def _encoding(source: str, path: Path) -> str:
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(_BLOCK), b"")
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
        sample += b"" if b"\0" in sample else file.readline(_BLOCK)
    usual = ["utf_16", "utf_16_le", "utf_16_be"] if b"\0" in sample else ["utf_8", "cp1252"]
    matches = charset_normalizer.from_bytes(sample, cp_isolation=usual, threshold=np.inf)
    # Among many numbers, too few letters tell the library that valid UTF-8 is no accident.
    found = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if found is None or "\0" in str(found):
        raise ValueError(f"{source} is not a table in UTF-8 or UTF-16, nor of any known format.")
    return "utf_8_sig" if found.bom and found.encoding == "utf_8" else found.encoding


def _counted(path: Path, header: Header) -> tuple[int, int, bool]:
    """Counts the lines and the delimiters below the header, and tells if there are spaces."""
    lines, delimiters, spaced = 0, 0, False
    with path.open("rb") as file:
        if any(line.count(b'"') % 2 for line in itertools.islice(file, header.rows)):
            return 0, 0, False  # its rows are not its lines
        while block := file.read(2**18):
            codes = np.frombuffer(block, np.uint8)
            lines += int(np.count_nonzero(codes == ord("\n")))
            delimiters += int(np.count_nonzero(codes == ord(header.delimiter)))
            spaced = spaced or b" " in block
    return lines, delimiters, spaced


def _parsed(file: Any, header: Header, request: Request, width: int, **rows: Any) -> pd.DataFrame:
    """Returns the cells of `width` columns, which are numbered."""
    texts = {place for place, name in enumerate(header.names) if holds_text(name, request)}
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        frame = pd.read_csv(
            file,
            sep=r"\s+" if header.delimiter == " " else header.delimiter,
            decimal=header.mark,
            names=range(width),
            compression=None,
            dtype=dict.fromkeys(texts, object),
            keep_default_na=False,
            na_values={place: [""] if place in texts else _MARKS for place in range(width)},
            **rows | _EXACT,
        )
    for place in texts:  # asking the parser for categories would keep it to one thread
        frame[place] = pd.Categorical.from_codes(*pd.factorize(frame[place]))
    return frame


def _plain(source: str, file: TextIO, header: Header, request: Request) -> pd.DataFrame | None:
    """Returns the cells if every line is a whole row of data. Given a path, pandas is quickest."""
    path, width = Path(file.name).absolute(), len(header.names)
    lines, delimiters, spaced = _counted(path, header)
    check_size(source, lines, width)
    if delimiters % max(width - 1, 1) or "16" in file.encoding or not lines:
        return None
    try:
        rows = {"encoding": file.encoding, "skiprows": header.rows, "skip_blank_lines": width > 1}
        frame = _parsed(path, header, request, width, skipinitialspace=spaced, **rows)
    except (pd.errors.ParserError, pd.errors.EmptyDataError):
        return None
    first, count = frame[0], len(frame)
    whole = isinstance(frame.index, pd.RangeIndex) and delimiters == count * (width - 1)
    # Runs of spaces count as one, so there an empty cell moves the later ones.
    short = header.delimiter == " " and frame[width - 1].hasnans
    if not whole or short or not 0 <= count - lines <= 1:
        return None
    # An empty row, a comment, or the header again.
    if first.hasnans and (not header.names[0] or frame[first.isna()].isna().all(axis=1).any()):
        return None
    odd = rf"[#`]|\s*(?:{re.escape(header.names[0])})?\s*$"
    texts = pd.Series([] if first.dtype.kind in "biuf" else first.dropna().unique()).astype(str)
    return None if texts.str.match(odd).any() else frame


def _survey(source: str, file: TextIO, header: Header) -> tuple[list[int], list[int], int]:
    """Returns the numbers of the rows that are no data, those of blank rows, and the most cells."""
    width = widest = len(header.names)
    needed = max((place + 1 for place, name in enumerate(header.names) if name), default=width)
    skipped: list[int] = []
    blank: list[int] = []
    for number, row in enumerate(split(file, header.delimiter), header.rows + 1):
        check_size(source, number - header.rows, widest := max(widest, len(row)))
        comment = row and row[0].startswith(("#", "```")) and row[0] not in ("#", "#N/A")
        if not "".join(row).strip():
            # In a single column, an empty line is how a missing value is saved.
            (blank if len(row) == width or width == 1 else skipped).append(number)
        elif (comment and not any(row[1:])) or (row == header.names and not row[-1].isdecimal()):
            skipped.append(number)
        elif len(row) < needed or "".join(row[width:]).strip():
            raise ValueError(
                f"{source}, row {number}: there are {len(row)} cells, but the header has {width}. "
                f"The file may be cut short, or a cell may hold the delimiter {header.delimiter!r}."
            )
    if width == 1 and blank and {*range(header.rows + 1, number + 1, 2)} <= {*blank}:
        # Every line ends twice, as when Python's csv module writes on Windows.
        skipped += range(header.rows + 1, number + 1, 2)
    return sorted(skipped), sorted({*blank} - {*skipped}), widest


def _table(source: str, file: TextIO, request: Request) -> Table:
    def data() -> TextIO:
        file.seek(0)
        list(itertools.islice(split(iter(file.readline, ""), header.delimiter), header.rows))
        return file

    head = (sample := file.read(_BLOCK)).split("\n", _SAMPLE_LINES)
    if holds_bouts(source, head[:_SAMPLE_LINES], request):
        file.seek(0)
        return read_bouts(source, file, request)
    if len(sample) == _BLOCK and len(head := head[:-1]) < 5:
        raise ValueError(f"{source} has lines that are too long. Frames go down the rows.")
    header = find_header(source, [f"{x}\n" for x in head[:_SAMPLE_LINES]], asked_for(request))
    check_size(source, 1, width := len(header.names))
    if (frame := _plain(source, file, header, request)) is None:
        skipped, blank, widest = _survey(source, data(), header)
        left_out = [number - header.rows - 1 for number in skipped] or None
        options = {"skiprows": left_out, "skip_blank_lines": False, "index_col": False}
        frame = _parsed(data(), header, request, widest, skipinitialspace=True, **options)
        frame = frame.iloc[:, :width]
    else:
        skipped, blank = [], []
    rows = pd.RangeIndex(header.rows + 1, header.rows + 1 + len(frame) + len(skipped))
    frame.columns, frame.index = header.names, rows.difference(skipped, sort=False)
    if len(frame) == len(blank):
        raise ValueError(f"{source} has a header, but no rows of data.")
    return Table(source, frame, mark=header.mark, blank=blank, units=header.units)


def read_text(source: str, path: Path, request: Request) -> list[Table]:
    """Returns the one table of the text at `path`, which messages call `source`."""
    try:
        with path.open(encoding=_encoding(source, path)) as file:
            return [_table(source, file, request)]
    except (csv.Error, pd.errors.ParserError, UnicodeError) as error:
        raise ValueError(f"{source} is not a table: {error}. Look for a stray quote.") from None
