"""Numbers and missing values, as people write them."""

import re
from collections.abc import Sequence

import numpy as np

_MISSING = frozenset(
    "nan -nan +nan na n/a n.a. n.a #n/a #na <na> <missing> null none nil missing nd n.d. "  # noqa: SIM905
    "nat undefined unknown - -- --- ? . \\n \N{EN DASH} \N{EM DASH}".split()
) | {""}
_TRUTHS = {"true": 1.0, "false": 0.0}
_LOOKS_NUMERIC = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,'\s]*(e[-+]?\d+)?", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([,'\s]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([.'\s]\d{3})+(,\d*)?"),
}


class NotANumber(ValueError):
    """A cell that cannot be read. `place` is its index."""

    def __init__(self, place: int, reason: str) -> None:
        super().__init__(reason)
        self.place = place


def is_missing(cell: str) -> bool:
    """Whether `cell` is empty, or a word for that."""
    return cell.strip().casefold() in _MISSING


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
    return "," if len(commas) > len(points) else "."


def _number(cell: str, mark: str) -> float:
    text = cell.strip().replace("\N{MINUS SIGN}", "-").casefold()
    if text in _MISSING or text in _TRUTHS:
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


def numbers(cells: Sequence[str], mark: str) -> np.ndarray:
    """Returns [R] the values of one column's `cells`, with NaN for missing ones."""
    joined = "".join(cells)
    if "_" not in joined and (mark == "." or "." not in joined):  # float() would take "1_0" for 10
        plain = cells if mark == "." else [cell.replace(",", ".") for cell in cells]
        try:
            return np.array([float(cell or "nan") for cell in plain])
        except ValueError:
            pass
    values = np.empty(len(cells))
    for place, cell in enumerate(cells):
        try:
            values[place] = _number(cell, mark)
        except ValueError as error:
            raise NotANumber(place, str(error)) from None
    return values
