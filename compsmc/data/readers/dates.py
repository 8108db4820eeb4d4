"""A clock's cells: numbers, dates, times of day or durations, in their usual spellings."""

import contextlib
import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from compsmc.data.readers import roles
from compsmc.data.readers.cells import numbers, where
from compsmc.data.readers.tables import Table
from compsmc.data.recordings import name_key

DAY = 86400.0
_ADVICE = " To go by the rows' order, ignore that column."
_DATED = r"\d[-/:]\w|\w[-/:]\d|\d\.\d+\.\d|\d{8}[T_ ]\d|[A-Za-z]{3}\W+\d+\b(?!\.)"
_DURATION = re.compile(r"(\d+ days?,? )?\d+:\d\d(:\d\d)?([.,]\d+)?")
_BY_DIGITS = {5: ["%H%M%S"], 6: ["%Y%m", "%y%m%d", "%H%M%S"], 8: ["%Y%m%d"], 10: ["%Y%m%d%H"]}
_BY_DIGITS |= {12: ["%Y%m%d%H%M"], 14: ["%Y%m%d%H%M%S"]}


def _dates(cells: pd.Series, pattern: str, dayfirst: bool = False) -> list[np.ndarray]:
    """Returns seconds since 1970 [R] in a list, which is empty unless `pattern` fits `cells`."""
    with contextlib.suppress(ValueError, OverflowError):
        dates = pd.to_datetime(cells, format=pattern, utc=True, dayfirst=dayfirst)
        return [(dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()]
    return []


def _spelled(text: pd.Series) -> list[np.ndarray]:
    """Returns each way to read `text`, in seconds."""
    if re.match(r"\d{4}[-/.]|\d{8}[T_ -]", first := text.iloc[0]):
        text = text.str.replace(r"(?<=^\d{8})[_-]", "T", regex=True) if first[4].isdigit() else text
        return _dates(text, "ISO8601") or _dates(text, "mixed")
    if _DURATION.fullmatch(first):
        text = text.str.replace(",", ".").str.replace(r"^(\d+:\d+\.\d+)$", r"0:\1", regex=True)
        text = text.str.replace(r"^(\d+:\d+)$", r"\1:00", regex=True)
        spans = [pd.to_timedelta(text, errors="coerce").dt.total_seconds().to_numpy()]
    elif re.fullmatch(r"[\d:.]+ ?[AP]M", first, re.IGNORECASE):
        spans = [seconds % DAY for seconds in _dates(text, "mixed")]
    else:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            guesses = {guess_datetime_format(first, dayfirst=x) or "": x for x in (False, True)}
            found = [x for pattern in filter(None, guesses) for x in _dates(text, pattern)]
            return found or _dates(text, "mixed") + _dates(text, "mixed", dayfirst=True)
    return [x + DAY * np.cumsum(np.diff(x, prepend=x[0]) < -DAY / 2) for x in spans]  # midnights


def _span(times: np.ndarray) -> float:
    """Returns roughly how many frames `times` would make."""
    gaps = np.diff(np.unique(times))
    return float((gaps / np.quantile(gaps, 0.25)).round().clip(1).sum()) if len(gaps) else 0.0


def _likeliest(place: str, readings: list[np.ndarray]) -> np.ndarray:
    """Of 01/02 as January and as February, the right one has its rows in order and few gaps."""
    faults = [(np.sum(np.diff(times) < 0), _span(times)) for times in readings]
    if len(set(faults)) > 1 and min(faults)[1] > 2 * len(readings[0]):
        raise ValueError(
            f"{place} is ambiguous: the day or the month may come first. Write dates as "
            "2024-01-31, or go by the rows' order with `--ignore`."
        )
    return readings[faults.index(min(faults))]


def times_of(table: Table, name: str) -> tuple[np.ndarray, np.ndarray, bool]:
    """Returns [R] the times to show, [R] those to space rows by, and whether these are seconds."""
    cells = table.frame[name]
    if cells.dtype.kind in "mM":
        dates = cells if cells.dtype.kind == "M" else cells + pd.Timestamp(0)
        return (seconds := _dates(dates, "ISO8601")[0]), seconds, True
    try:
        shown = numbers(table.source, cells, table.mark, _ADVICE)
    except ValueError:
        text = cells.astype(object).fillna("").astype(str).str.strip()
        days = [x for x in table.frame if name_key(x) == "date" and x != name]
        if days and re.match(r"\d\d?:\d\d", text.iloc[0]):  # a logger's two columns
            joined = table.frame[days[0]].astype(str).str.removesuffix(" 00:00:00") + " " + text
            text = joined if not joined.hasnans and _spelled(joined) else text
        if not text[:100].str.contains(_DATED).mean() >= 0.5:
            raise
        if not (readings := _spelled(text) if re.search(_DATED, text.iloc[0]) else []):
            bad = pd.to_datetime(text, errors="coerce", format="mixed", utc=True).isna().to_numpy()
            place, cell = where(table.source, cells, bad), text.iloc[bad.argmax()]
            raise ValueError(f"{place}: {cell!r} is not a date or a time.{_ADVICE}") from None
        return (seconds := _likeliest(f"{table.source}, column {name!r},", readings)), seconds, True
    whole = 1e4 <= shown.min() <= shown.max() < 1e14 and not np.any(shown % 1)
    if whole and not roles.counts(name) and len(np.unique(np.diff(shown))) > 1:
        text = pd.Series(shown.astype(np.int64)).astype(str).str.zfill(6)
        for pattern in _BY_DIGITS.get(len(f"{shown.max():.0f}"), []):
            for seconds in _dates(text, pattern):
                if _span(seconds) < _span(shown):
                    return shown, seconds, True
    return shown, shown, False
