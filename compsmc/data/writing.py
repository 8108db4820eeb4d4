"""CSV files whose text stays text in a spreadsheet."""

import csv
import functools
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

import numpy as np

_ROWS_AT_ONCE = 2**14
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_HARMLESS = re.compile(r"[-+](\d*\.?\d+)?")


@functools.lru_cache(2**12)
def _cell(text: str) -> str:
    """Returns `text` quoted for CSV, behind an apostrophe if a spreadsheet would run it."""
    if text.lstrip(" ").startswith(_FORMULA_STARTS) and not _HARMLESS.fullmatch(text):
        text = "'" + text
    line = io.StringIO()
    # A spreadsheet that splits at semicolons or tabs must not find a formula behind one.
    risky = any(mark in text for mark in ";\t")
    csv.writer(line, quoting=csv.QUOTE_ALL if risky else csv.QUOTE_MINIMAL).writerow([text, 0])
    return line.getvalue().rpartition(",")[0]


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """Returns a small table, with all its numbers' digits and nothing for a NaN."""
    cells = (
        [_cell(x) if isinstance(x, str) else str(x) * bool(x == x) for x in row] for row in rows
    )
    return "".join(",".join(row) + "\n" for row in cells)


def frame_rows(frame: Any) -> list[Sequence[object]]:
    """Returns a DataFrame's headings and rows, for `csv_text`."""
    return [list(frame), *frame.itertuples(index=False)]


def write_table(
    file: TextIO,
    header: Sequence[str],
    formats: Sequence[str],
    episodes: Iterable[tuple[str, Sequence[np.ndarray]]],
) -> None:
    """Writes the column `episode`, and then `header`.

    Each episode is a name and its columns [T], to be written in the %-style `formats`.
    """
    file.write(",".join(map(_cell, ["episode", *header])) + "\n")
    for name, columns in episodes:
        pattern = ",".join([_cell(name).replace("%", "%%"), *formats]) + "\n"
        for first in range(0, len(columns[0]), _ROWS_AT_ONCE):
            block = [column[first : first + _ROWS_AT_ONCE].tolist() for column in columns]
            block = [list(map(_cell, x)) if isinstance(x[0], str) else x for x in block]
            file.writelines(pattern % row for row in zip(*block, strict=True))
