"""Numbers and missing values, as people write them."""

import re
from collections.abc import Sequence
from numbers import Real

import numpy as np
import pandas as pd

MISSING = frozenset(
    "nan -nan +nan na n/a n.a. n.a #n/a #na <na> <missing> null none nil missing nd n.d. "  # noqa: SIM905
    "nat undefined unknown - -- --- ? . \\n \N{EN DASH} \N{EM DASH}".split()
) | {""}
_TRUTHS = {"true": 1.0, "false": 0.0}
_LOOKS_NUMERIC = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,'\s]*(e[-+]?\d+)?", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[,.]\d{3}")
_WHOLE = re.compile(r"^(-?\d+)\.0$")
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([,'\s]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([.'\s]\d{3})+(,\d*)?"),
}


def is_missing(cell: str) -> bool:
    """Whether `cell` is empty, or a word for that."""
    return cell.strip().casefold() in MISSING


def looks_numeric(cell: str) -> bool:
    """Whether `cell` is a number under some convention."""
    return _LOOKS_NUMERIC.fullmatch(cell.strip()) is not None


def decimal_mark(source: str, cells: Sequence[str], delimiter: str) -> str:
    """Returns "." or ",", from a sample of a file's `cells`."""
    numbers = [cell.strip() for cell in cells if looks_numeric(cell)]
    commas = [cell for cell in numbers if cell.rfind(",") > cell.rfind(".")]
    points = [cell for cell in numbers if cell.rfind(".") > cell.rfind(",")]
    if not commas and not points:
        return "," if delimiter == ";" else "."
    if delimiter != ";" and commas and not points and all(map(_MAYBE_THOUSANDS.fullmatch, commas)):
        raise ValueError(
            f"{source} is ambiguous: the comma in {commas[0]!r} may mark decimals or thousands. "
            "Save the numbers with decimal points, and without thousands separators."
        )
    votes = [(sum(not _MAYBE_THOUSANDS.fullmatch(x) for x in y), len(y)) for y in (commas, points)]
    return "," if votes[0] > votes[1] else "."


def _number(cell: str, mark: str) -> float:
    text = cell.strip().replace("\N{MINUS SIGN}", "-").casefold()
    if text in MISSING or text in _TRUTHS:
        return _TRUTHS.get(text, np.nan)
    other = "." if mark == "," else ","
    if _GROUPED[mark].fullmatch(text) and (other not in text or mark in text):
        text = re.sub(rf"[{other}'\s]", "", text)
    if other in text and looks_numeric(text):
        raise ValueError(
            f"{cell!r} is ambiguous, because other numbers mark decimals with {mark!r}"
        )
    try:
        return float(text.replace(mark, ".").replace("_", "?"))
    except ValueError:
        raise ValueError(f"{cell!r} is not a number") from None


def numbers(source: str, cells: pd.Series, mark: str, hint: str = "") -> np.ndarray:
    """Returns [R] the values of a column whose index is its rows' numbers, NaN where missing."""
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(float, na_value=np.nan)
    codes, distinct = pd.factorize(cells)
    values = np.full(len(distinct) + 1, np.nan)
    for code, cell in enumerate(distinct):
        try:
            values[code] = cell if isinstance(cell, Real) else _number(str(cell), mark)
        except ValueError as error:
            raise ValueError(f"{where(source, cells, codes == code)}: {error}.{hint}") from None
    return values[codes]


def words(cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Returns [R] codes, and [K] the texts that they stand for, in order of appearance."""
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    # A column of whole numbers is saved as 1.0, 2.0 as soon as one of its cells is empty.
    texts = ["" if pd.isna(x) else str(x).replace("\N{NO-BREAK SPACE}", " ") for x in distinct]
    texts = [_WHOLE.sub(r"\1", text.strip()) for text in texts]
    merged, vocabulary = pd.factorize(np.array(texts, object))
    return merged[codes], vocabulary


def where(source: str, cells: pd.Series, bad: np.ndarray) -> str:
    """Returns the place of the first of `cells` that is `bad` [R]."""
    return f"{source}, row {cells.index[bad.argmax()]}, column {cells.name!r}"
