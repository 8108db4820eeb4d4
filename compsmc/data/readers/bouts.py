"""Text with a line for each bout: a letter a syllable, or syllables with marks between."""

import collections
import re
import statistics
from collections.abc import Iterable

import numpy as np
import pandas as pd

from compsmc.data.readers.tables import Request, Table, check_size, warn

_BETWEEN = re.compile(r"[\s,;]+")
_LONGEST_WORD = 16


def _kept(lines: Iterable[str]) -> dict[int, str]:
    """Returns the lines by their numbers, without empty ones and comments."""
    bare = enumerate((line.replace('"', "").strip(" \t\r\n,;") for line in lines), 1)
    return {number: line for number, line in bare if line and not line.startswith(("#", "```"))}


def _apart(lines: list[str]) -> bool:
    return 2 * sum(bool(_BETWEEN.search(line)) for line in lines) > len(lines)


def holds_bouts(source: str, head: list[str], request: Request) -> bool:
    """Tells from the first lines of a file. Where they could also be a table, it says so."""
    lines, asked = list(_kept(head).values()), request.episode == ("each",)
    alone = request.coded is True or (len(request.coded or ()) == 1 >= len(request.columns))
    if not (alone and lines) or request.labels or request.inputs:
        return False
    if _apart(lines):
        # A table's rows are about equally long, and the names in its header do not recur.
        rows = [_BETWEEN.split(line) for line in lines]
        later = rows[len(rows) // 2 :]
        commonest = collections.Counter(map(len, later)).most_common(1)[0][1]
        ragged = 2 * commonest <= len(later) and len(set(map(len, rows))) > 4
        recurring = {*rows[0]} <= {symbol for row in rows[1:] for symbol in row}
        gaps = any(re.search("[,;\t]{2}", line) for line in lines)  # which make a table ragged
        return not gaps and (ragged or (recurring and (asked or len(set(map(len, rows))) > 2)))
    usual, varied = statistics.median(map(len, lines)), 2 * len(set(lines)) > len(lines)
    if 2 < usual <= _LONGEST_WORD and varied and not asked and request.episode != ():
        raise ValueError(
            f"{source} is ambiguous: a line such as {lines[-1]!r} could be one symbol, or a bout. "
            "Pass `--episode none` if it is a symbol, and `--episode each` if it is a bout."
        )
    return request.episode != () and (usual > _LONGEST_WORD or (asked and usual > 1))


def read_bouts(source: str, file: Iterable[str], request: Request) -> Table:
    """Returns a row for each syllable, in episodes that are named by their lines' numbers."""
    lines = _kept(file)
    check_size(source, sum(map(len, lines.values())) // 2)
    apart = _apart(list(lines.values()))
    bouts = {n: _BETWEEN.split(line) if apart else list(line) for n, line in lines.items()}
    (top, first), *others = bouts.items()
    rest = {symbol for _, bout in others for symbol in bout}
    if len(others) >= 5 and 3 * sum(symbol not in rest for symbol in first) > len(first):
        warn(f"{source}, row {top}: {lines[top][:40]!r} is taken for a title, and left out.")
        del bouts[top]
    for number in (n for n in bouts if not apart and _BETWEEN.search(lines[n])):
        raise ValueError(
            f"{source}, row {number}: {lines[number][:40]!r} has spaces or commas, which the other "
            "bouts have not. Mend it, or make it a comment with #."
        )
    numbers = np.repeat(list(bouts), list(map(len, bouts.values())))
    name = request.coded[0] if isinstance(request.coded, tuple) else "syllable"
    cells = {"episode": numbers.astype(str), name: [x for bout in bouts.values() for x in bout]}
    return Table(source, pd.DataFrame(cells, numbers, dtype="category"))
