"""Text: a line for each bout, or a table, of which pandas is told the rows that are data."""

import csv
import itertools
import re
import statistics
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from charset_normalizer import from_path

from compsmc.data.readers.arranging import EPISODE_NAMES, SUBJECT
from compsmc.data.readers.cells import MISSING, looks_numeric
from compsmc.data.readers.clocks import clock_rank
from compsmc.data.readers.pose import name_points
from compsmc.data.readers.tables import Request, Table, ask, check_size, name_keys, warn
from compsmc.data.recordings import name_key

# The first that is valid wins. Tables have too few letters to be judged by their spelling.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
decode = partial(from_path, cp_isolation=_ENCODINGS, threshold=1e9, steps=1, chunk_size=1)
_MARKS = [*MISSING, *map(str.upper, MISSING), "NaN", "None"]
_PARSING: Any = {"keep_default_na": False, "skip_blank_lines": False, "header": None}
# Before version 3.1, pandas rounds a number's last digit unless it is told not to.
_PARSING |= {"float_precision": "round_trip"} if pd.__version__ < "3.1" else {}
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[,.]\d{3}")
_LONGEST_WORD = 16
Rows = list[list[str]]


def _split_lines(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    """Yields each row's cells."""
    whole = (f"{line.strip() if delimiter == ' ' else line}\n" for line in lines)
    return csv.reader(whole, delimiter=delimiter, skipinitialspace=True)


def _find_delimiter(lines: list[str]) -> tuple[str, Rows]:
    """Returns the first delimiter that splits the later half of `lines` evenly, and those rows."""
    for delimiter in "\t;,| \t":
        rows = [row for row in _split_lines(lines, delimiter) if "".join(row).strip(" `")] or [[]]
        width = statistics.mode(map(len, later := rows[len(rows) // 2 :]))
        later = [row for row in later if len(row) == width]
        # One column of decimal commas or of phrases splits too, but its header does not.
        words = {len(row) for row in rows if not any(map(looks_numeric, row))}
        lone = delimiter in ", " and 1 in words and (words == {1} or delimiter == " ")
        if width > 1 and 4 * len(later) >= len(rows) and not (lone and width == 2):
            break
    return delimiter, later


def _find_header(source: str, rows: Rows, later: Rows, asked: set[str]) -> tuple[list[str], int]:
    """Returns the names, and how many of `rows` precede the data, which are like those `later`.

    The header is the row with a known or `asked` name, or else the words above the first numbers.
    """
    top = {row[0].strip().lower(): place for place, row in enumerate(rows) if row}
    if {"bodyparts", "coords"} <= top.keys():  # as DeepLabCut writes
        levels = (rows[top[x]][1:] for x in ("individuals", "bodyparts", "coords") if x in top)
        every = itertools.zip_longest(rows[top.get("scorer", 0)][1:], *levels, fillvalue="")
        return ["frame", *name_points(every)], top["coords"] + 1
    counted = list(map(str, range(width := len(later[0]))))
    numeric = [i for i in range(width) if any(looks_numeric(row[i]) for row in later)]
    cells = [[x[i] for i in numeric if x[i:] and x[i].strip().lower() not in MISSING] for x in rows]
    words = [[cell for cell in own if not looks_numeric(cell)] for own in cells]
    whole = [i for i, row in enumerate(rows) if len(row) >= width and "".join(row).strip(" `")]
    start = next((i for i in whole if 2 * len(words[i]) <= len(cells[i]) > 0), len(rows))
    known = [i for i in whole if (words[i] or not numeric) and name_keys(*rows[i]) & asked]
    known += [i for i in whole if any(clock_rank(word) is not None for word in words[i])]
    heads = sorted(known)[:1] or [i for i in range(start) if 2 * len(words[i]) >= len(numeric) > 0]
    heads = [i for i in heads if len(words[i]) == max(len(words[i]) for i in heads)]
    if len(heads) > 1 and heads[-2] + 1 == heads[-1]:
        ask(source, f"row {heads[-1]} or the next may be the header", "Delete the other one")
    own = rows[first := (heads[-1:] or whole)[0]] in (counted, ["", *counted[:-1]]) and width > 1
    if not (heads or own) and (numeric or rows[first][:1] in (x[:1] for x in rows[first + 1 :])):
        return counted, first
    names = [cell.strip() for cell in rows[first]]
    if names[0].startswith("#"):  # as NumPy writes a header
        names = [names[0].lstrip("# "), *names[1:]] if names[0] != "#" else names[1:]
    # R leaves out the heading of its row names.
    unnamed = len(names) == width - 1 and all(row[-1] and "." not in row[0] for row in later)
    below, data = (set(next(iter(rows[first + i :]), ())) - {""} for i in (1, 2))
    units = known and below and words[first + 1] and not any(map(looks_numeric, below))
    return [""] * unnamed + names, first + 1 + bool((units and not below & data) or below == {"-"})


def _find_decimal_mark(source: str, cells: Iterable[str], delimiter: str) -> str:
    """Returns "." or ",", from a sample of a file's `cells`."""
    numbers = [cell.strip() for cell in cells if looks_numeric(cell)]
    commas, points = ([x for x in numbers if x.rfind(a) > x.rfind(b)] for a, b in (",.", ".,"))
    votes = [(sum(not _MAYBE_THOUSANDS.fullmatch(x) for x in y), len(y)) for y in (commas, points)]
    if delimiter != ";" and commas and not points and not votes[0][0]:
        ask(source, f"the comma in {commas[0]!r} may mark decimals or thousands", "Use points")
    return "," if votes[0] > votes[1] or (delimiter == ";" and not points) else "."


def _copy_rows(source: str, lines: list, top: int, names: list, writer: Any) -> dict[int, bool]:
    """Writes the rows of data below the `top` ones. Returns by number whether each is blank."""
    width, needed, kept = len(names), max(i + 1 for i, x in enumerate(names) if x or not i), {}
    every = enumerate(_split_lines(lines, writer.dialect.delimiter), 1)
    for number, row in itertools.islice(every, top, None):
        blank, header = not "".join(row).strip(), row == names and not row[-1].isdecimal()
        note = not any(row[1:]) and re.match(r"#(?![A-Z/0]*[!?]?$)|```", "".join(row[:1]))
        if note or (blank and width not in (1, len(row))) or header:
            continue  # but in a single column, an empty line is a missing value
        if not blank and (len(row) < needed or "".join(row[width:]).strip()):
            fault = f"there are {len(row)} cells, but the header has {width}"
            raise ValueError(f"{source}, row {number}: {fault}. Is it cut short, or unquoted?")
        kept[number] = blank
        writer.writerow([*row, *[""] * width][:width])
    return kept


def _split_fields(lines: list[str]) -> dict[int, list[str]]:
    """Returns each line's fields by its number, without empty lines and comments."""
    bare = enumerate((line.replace('"', "").strip(" \t,;") for line in lines), 1)
    return {n: re.split(r"[\s,;]+", x) for n, x in bare if x and not x.startswith(("#", "```"))}


def _parse_bouts(source: str, head: list[str], text: str, request: Request) -> Table | None:
    """Returns a row for each syllable, or None if the `head` of `text` shows it to be a table."""
    alone = request.coded is True or (len(request.coded or ()) == 1 >= len(request.columns))
    rows, asked = list(_split_fields(head).values()), request.episode == ("each",)
    if not (alone and rows) or request.labels or request.inputs or request.episode == ():
        return None
    width, last = statistics.mode(widths := [*map(len, rows)]), [row[-1] for row in rows]
    letters, varied = statistics.median(map(len, last)), 2 * len(set(last)) > len(last)
    # A bout of letters may follow its name or its number.
    if apart := width > 1 + (letters > 2 and varied and last[-1].isalpha()):
        # A table's rows are about equally long, and the names in its header do not recur.
        ragged = 2 * widths.count(width) <= len(rows) and len(set(widths)) > 4
        recurs = (asked or len({*widths}) > 2) and {*rows[0]} <= set().union(*rows[1:])
        if not (ragged or recurs) or any(re.search(r"[,;\t]{2}[^,;\t]", line) for line in head):
            return None
    elif letters <= (1 if asked else _LONGEST_WORD):
        if letters > 2 and varied:
            advice = "Pass `--episode none` if it is a symbol, and `--episode each` if it is a bout"
            ask(source, f"{last[-1]!r} could be one symbol, or a bout", advice)
        return None
    check_size(source, len(text) // 2)
    lines = _split_fields(text.split("\n"))
    bouts = {number: row if apart else list(row[-1]) for number, row in lines.items()}
    (top, first), *others = bouts.items()
    rest = {symbol for _, bout in others for symbol in bout}
    if len(others) >= 3 and 3 * sum(symbol not in rest for symbol in first) > len(first):
        warn(f"{source}, row {top}: {' '.join(lines[top])[:40]!r} is taken for a title.")
        del bouts[top]
    for n in (n for n in bouts if not apart and len(lines[n]) != width):
        ask(f"{source}, row {n},", f"{lines[n][0]!r} may be a note", "Make it a comment with #")
    numbers = np.repeat(list(bouts), list(map(len, bouts.values())))
    name = request.coded[0] if isinstance(request.coded, tuple) else "syllable"
    cells = {"episode": numbers.astype(str), name: [x for bout in bouts.values() for x in bout]}
    return Table(source, pd.DataFrame(cells, numbers, dtype="category"))


def parse_text(source: str, text: str, request: Request) -> Table:
    """Returns the one table of `text`. Python's csv module may have doubled its lines' returns."""
    text = re.sub("\r\r?\n|\r", "\n", text) if "\r" in text else text
    text += "\n" * (not text.endswith("\n"))
    if "\0" in text or not "".join(head := text[: 2**23].split("\n", 400)[:-1]).strip(' \t,;|"`'):
        raise ValueError(f"{source} is empty, or is not a table in UTF-8 or of any known format.")
    if bouts := _parse_bouts(source, head, text, request):
        return bouts
    delimiter, later = _find_delimiter(head)
    rows = list(_split_lines(head, delimiter))
    names, top = _find_header(source, rows, later, asked := {*EPISODE_NAMES, *request.asked})
    check_size(source, count := text.count("\n") - top, width := len(names))
    # Names and symbols stay as they were typed: `01` is not `1`, nor `NA` empty.
    every = (name_key(x) for x in names if request.coded is True and clock_rank(x) is None)
    asked = {*asked, *every, "track"} - name_keys(request.time)
    texts = [i for i, x in enumerate(map(name_key, names)) if x in asked or SUBJECT.fullmatch(x)]
    cells = (x for row in rows[top:] for place, x in enumerate(row) if place not in texts)
    mark, start = _find_decimal_mark(source, cells, delimiter), sum(map(len, head[:top])) + top
    # Most files have a whole row of data on every line, and need no look at each.
    odd = re.compile(rf'\n(?:[#`]|[ "{delimiter}]*\n|{re.escape(head[top - 1]) if top else "#"})')
    plain = {*map(len, rows[top:])} == {width} and len(rows) == len(head) and delimiter != " "
    plain = plain and text.count(delimiter, start) == count * (width - 1)
    with TemporaryDirectory() as folder, open(f"{folder}/rows", "w", encoding="utf-8") as file:
        if plain and not odd.search(text, max(start - 1, 0)):
            numbers, blank = pd.Index(range(top + 1, top + 1 + count)), tuple[int, ...]()
            file.writelines(text[i : i + 2**20] for i in range(start, len(text), 2**20))
        else:
            writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
            kept = _copy_rows(source, text.split("\n")[:-1], top, names, writer)
            numbers, blank = pd.Index(kept), tuple(filter(kept.get, kept))
        if len(numbers) == len(blank):
            raise ValueError(f"{source} has a header, but no rows of data.")
        del text
        file.flush()
        marks = {place: [""] if place in texts else _MARKS for place in range(width)}
        options = {"sep": delimiter, "decimal": mark, "dtype": dict.fromkeys(texts, object)}
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(file.name, na_values=marks, **options | _PARSING)
    for place in texts:  # asking the parser for categories would keep it to one thread
        frame[place] = pd.Categorical.from_codes(*pd.factorize(frame[place]))
    frame.columns, frame.index = names, numbers
    return Table(source, frame, "", mark, blank, dict(zip(names, rows[top - 1], strict=False)))
