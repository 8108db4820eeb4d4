"""Works out a text file's delimiter, header and decimal mark from its first lines."""

import collections
import csv
import itertools
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from compsmc.data.readers.cells import decimal_mark, is_missing, looks_numeric
from compsmc.data.readers.roles import EPISODE_NAMES, SECONDS, clock_rank
from compsmc.data.recordings import name_key

_DELIMITERS = ("\t", ";", ",", "|", " ")
_MOST_TITLE_ROWS = 100
_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[°%²].*|\w{1,3}/[\w^]{1,4}|[kcmµμun]?(m|s|g|v|n|hz|pa|rad|sec)|[kmµμunp][at]"
    r"|deg(rees?|c)?|px|pixels?|seconds?|min|h|a\.?u\.?|db|[bpr]pm|counts?|units?|n[.·]?m|mmhg"
    r"|(milli|centi)?(met(er|re)|volt|gram|newton)s?|radians?|celsius|kelvin|percent|m?bar|lux|psi",
    re.IGNORECASE,
)


class Header(NamedTuple):
    """How to read a text file, whose data begin after `rows` rows. A name may be empty."""

    delimiter: str
    mark: str
    names: list[str]
    rows: int
    units: dict[str, str]


def split(lines: Iterable[str], delimiter: str) -> Any:
    """Returns a `csv.reader`."""
    if delimiter == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _later(rows: Iterable[list[str]]) -> tuple[list[list[str]], int]:
    """Returns the second half of the rows that are not blank, and their usual width."""
    filled = [row for row in rows if "".join(row).strip() and not row[0].startswith("```")]
    later = filled[len(filled) // 2 :]
    return later, collections.Counter(map(len, later)).most_common(1)[0][0] if later else 0


def _delimiter(lines: list[str]) -> str:
    """Returns the first delimiter that splits the later lines evenly, into some numbers."""
    for delimiter in _DELIMITERS:
        rows = [row for row in split(lines, delimiter) if "".join(row).strip()]
        later, width = _later(rows)
        some = any(map(looks_numeric, itertools.chain(*later))) or delimiter != " "
        # One column of decimal commas splits too, but its header does not.
        words = [row for row in rows if not any(map(looks_numeric, row))]
        lone = width == 2 and delimiter in ", " and words and all(len(row) == 1 for row in words)
        even = width > 1 and 2 * sum(len(row) == width for row in later) >= len(later)
        if even and (some or len(rows[0]) > 1) and not lone:
            return delimiter
    return "\t"


def point_names(levels: Iterable[Iterable[str]]) -> list[str]:
    """Names columns by DeepLabCut's scorer, individual if any, body part and coordinate."""
    return [
        "\n".join([*top[1:], f"{part}.{axis.lower()}"]) if part and axis else axis or part or top[0]
        for *top, part, axis in levels
    ]


def _deeplabcut(rows: list[list[str]]) -> tuple[list[str], int] | None:
    top = {name_key(row[0]): place for place, row in enumerate(rows[:_MOST_TITLE_ROWS]) if row}
    if not {"bodyparts", "coords"} <= top.keys():
        return None
    kinds = ("scorer", *["individuals"] * ("individuals" in top), "bodyparts", "coords")
    levels = ([cell.strip() for cell in rows[top[x]][1:]] if x in top else [] for x in kinds)
    return ["frame", *point_names(itertools.zip_longest(*levels, fillvalue=""))], top["coords"] + 1


def _plain(source: str, rows: list[list[str]], asked: set[str]) -> tuple[list[str], int]:
    """The header is the early row with a known name, or the most words above columns of numbers."""
    later, width = _later(rows)
    numeric = [
        place
        for place, cells in enumerate(list(itertools.zip_longest(*later, fillvalue=""))[:width])
        if 2 * sum(looks_numeric(cell) or is_missing(cell) for cell in cells) >= len(cells)
    ]

    def words(row: list[str]) -> list[str]:
        cells = (row[place].strip() for place in numeric if place < len(row))
        return [cell for cell in cells if not looks_numeric(cell) and not is_missing(cell)]

    ranks, units = [(False, 0)] * _MOST_TITLE_ROWS, set()
    for place, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        numbers, found = any(map(looks_numeric, row)), words(row)
        covers = 2 * sum(bool(cell.strip()) for cell in row) > width or width == 1
        known = any(name_key(cell) in (*EPISODE_NAMES, *asked) for cell in row)
        known |= any(clock_rank(cell) is not None for cell in found)
        above = place and len(words(rows[place - 1])) >= max(len(found), len(numeric) - 1, 1)
        pairs = zip(rows[place - 1], row, strict=False)
        timed = any(clock_rank(x) is not None and y.strip(" ()[]") in SECONDS for x, y in pairs)
        measures = timed or 2 * sum(bool(_UNIT.fullmatch(x)) for x in found) >= len(found)
        if above and not numbers and measures:
            units |= {place} if found else set()
        else:
            ranks[place] = (known and covers, len(found))
        if covers and not known and not found and numbers:
            break
    best, first = max(ranks), next((i for i, row in enumerate(rows) if len(row) == width), 0)
    if best > (False, 0) and (best[0] or 2 * best[1] >= len(numeric)):
        first, *tied = [place for place, rank in enumerate(ranks) if rank == best]
        if tied and rows[first] != rows[tied[0]] and not best[0]:
            raise ValueError(
                f"{source} is ambiguous: row {first + 1} or row {tied[0] + 1} could be the "
                "header. Delete the one that is not, or mend the text in it."
            )
    elif numeric or any(rows[first][0] == row[0] for row in rows[first + 1 :] if row):
        counted = [str(place) for place in range(width)]
        if rows[first] not in (counted, ["", *counted[:-1]]) or width == 1:  # pandas' own names
            return counted, first
    names = [cell.strip() for cell in rows[first]]
    if len(names) == width - 1 and all(row[-1].strip() for row in later):
        names.insert(0, "")  # R leaves out the heading of its row names
    if names[0].startswith("#"):  # as NumPy writes a header
        names = [names[0].lstrip("# "), *names[1:]] if names[0] != "#" else names[1:]
    return names, first + 1 + (first + 1 in units)


def find_header(source: str, lines: list[str], asked: set[str]) -> Header:
    """Examines the first `lines` of a file, in which columns were `asked` for by `name_key`."""
    if not "".join(lines).strip(' \t\r\n,;|"`'):
        raise ValueError(f"{source} is empty.")
    delimiter = _delimiter(lines)
    rows = list(split(lines, delimiter))
    names, skipped = _deeplabcut(rows) or _plain(source, rows, asked)
    text = [name_key(name) in EPISODE_NAMES for name in names]
    cells = [x for row in rows[skipped:] for x, skip in zip(row, text, strict=False) if not skip]
    units = dict(zip(names, rows[skipped - 1] if skipped else (), strict=False))
    return Header(delimiter, decimal_mark(source, cells, delimiter), names, skipped, units)
