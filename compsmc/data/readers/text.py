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


def _plain_rows(source: str, file: TextIO, header: Header) -> int:
    """Counts the lines left, quickly. Returns 0 unless all seem to be whole rows of data."""
    width, count, delimiters, plain = len(header.names), 0, 0, True
    # An empty row, a comment, or the header again.
    odd = re.compile(rf'\n(?:[ \t,;|"]*\n|[#`]|"?{re.escape(header.names[0] or "#")}"?[ \t,;|\n])')
    while block := file.read(_BLOCK) + file.readline(_BLOCK):
        block = block.rstrip("\n") + "\n" if len(block) < _BLOCK and width > 1 else block
        codes = np.frombuffer(block.encode(), np.uint8)
        check_size(source, count := count + np.count_nonzero(codes == ord("\n")), width)
        delimiters += np.count_nonzero(codes == ord(header.delimiter))
        plain = plain and not odd.search("\n" + block)
    return int(count * (plain and delimiters == count * (width - 1)))


def _survey(source: str, file: TextIO, header: Header) -> tuple[list[int], list[int], int]:
    """Returns the numbers of the rows that are no data, those of blank rows, and the most cells."""
    width = widest = len(header.names)
    needed = max((place + 1 for place, name in enumerate(header.names) if name), default=width)
    skipped, blank = [], []
    for number, row in enumerate(split(file, header.delimiter), header.rows + 1):
        widest = max(widest, len(row))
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

    head = (sample := file.read(_BLOCK)).splitlines(keepends=True)
    if len(sample) == _BLOCK and len(head := head[:-1]) < 5:
        raise ValueError(f"{source} has lines that are too long. Frames go down the rows.")
    header = find_header(source, head[:_SAMPLE_LINES], asked_for(request))
    check_size(source, 1, width := len(header.names))
    count = _plain_rows(source, data(), header)
    skipped, blank, widest = ([], [], width) if count else _survey(source, data(), header)
    check_size(source, 1, widest)
    texts = {place for place, name in enumerate(header.names) if holds_text(name, request)}
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        frame = pd.read_csv(
            data(),
            sep=r"\s+" if header.delimiter == " " else header.delimiter,
            decimal=header.mark,
            names=range(widest),
            index_col=False,
            nrows=count or None,
            skiprows=[number - header.rows - 1 for number in skipped] or None,
            skip_blank_lines=False,
            skipinitialspace=True,
            dtype=dict.fromkeys(texts, "category"),
            keep_default_na=False,
            na_values={place: [""] if place in texts else _MARKS for place in range(widest)},
            **_EXACT,
        ).iloc[:, :width]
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
