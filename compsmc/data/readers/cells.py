"""Numbers, words and missing values, as people write them."""

import re
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from compsmc.data.readers.tables import Table

MISSING = frozenset(
    "nan -nan +nan na n/a n.a. n.a #n/a #na <na> <missing> null none nil missing nd n.d. "  # noqa: SIM905
    "nat undefined unknown - -- --- ? . \\n \N{EN DASH} \N{EM DASH}".split()
) | {""}
_WORDS = dict.fromkeys(MISSING, np.nan) | {"true": 1.0, "false": 0.0}
# Whether a cell is a number under some convention.
looks_numeric = re.compile(r"\s*[-+\N{MINUS SIGN}]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s*").fullmatch


def _parse_number(cell: str, mark: str) -> float:
    text, other = cell.strip().replace("\N{MINUS SIGN}", "-").casefold(), ",."[mark == ","]
    grouped = rf"[-+]?[1-9]\d{{0,2}}([{other}'\s]\d{{3}})+([{mark}]\d*)?"
    if (other not in text or mark in text) and re.fullmatch(grouped, text):
        text = re.sub(rf"[{other}'\s]", "", text)
    if other in text and looks_numeric(text):
        raise ValueError(f"{cell!r} is ambiguous, as other numbers mark decimals with {mark!r}")
    try:
        return _WORDS[text] if text in _WORDS else float(text.replace(mark, ".").replace("_", "?"))
    except ValueError:
        raise ValueError(f"{cell!r} is not a number") from None


def parse_numbers(table: Table, cells: pd.Series, hint: str = "") -> np.ndarray:
    """Returns [R] the values of a column whose index is its rows' numbers, NaN where missing."""
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(float, na_value=np.nan)
    codes, distinct = pd.factorize(cells)
    values = np.full(len(distinct) + 1, np.nan)
    for code, cell in enumerate(distinct):
        try:
            values[code] = cell if isinstance(cell, Real) else _parse_number(str(cell), table.mark)
        except ValueError as error:
            raise ValueError(f"{locate(table, cells, codes == code)}: {error}.{hint}") from None
    return values[codes]


def code_words(cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Returns [R] codes, and [K] the texts that they stand for, in order of appearance."""
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    texts = ["" if pd.isna(x) else str(x).replace("\N{NO-BREAK SPACE}", " ") for x in distinct]
    # A column of whole numbers is saved as 1.0, 2.0 as soon as one of its cells is empty.
    texts = [re.sub(r"^(-?\d+)\.0$", r"\1", text.strip()) for text in texts]
    merged, vocabulary = pd.factorize(np.array(texts, object))
    return merged[codes], vocabulary


def locate(table: Table, cells: pd.Series, bad: np.ndarray) -> str:
    """Returns the place of the first of `cells` that is `bad` [R]."""
    return f"{table.source}, row {cells.index[bad.argmax()]}, column {cells.name!r}"


def list_texts(array: Any) -> list[str]:
    """Returns the items of an array of text or of bytes."""
    return [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in np.ravel(array)]
