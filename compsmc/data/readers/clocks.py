"""Reads the clock, and puts rows on its even grid, so that a frame left out becomes a gap."""

import contextlib
import re
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from compsmc.data.rates import Rate
from compsmc.data.readers.cells import locate, looks_numeric, parse_numbers
from compsmc.data.readers.tables import Table, ask, warn
from compsmc.data.recordings import name_key

MEASURED_TOO = re.compile(r"T|(?i:step|index|sample|frames|times)")  # in its own letter case
_SECONDS = dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0) | {"min": 60.0, "h": 3600.0}
_SECONDS |= {"ms": 1e-3, "msec": 1e-3, "milliseconds": 1e-3, "us": 1e-6, "μs": 1e-6, "ns": 1e-9}
_CLOCKS = (
    *("t", "frame idx", "frame", "tstep id", "step", "time", "timestamp"),
    r"(elapsed |unix |epoch |trial |recording )?(t|times?|time ?stamps?)|date ?time|date|seconds",
    r"frames?( ?(id|index|no|nr|num|number|#))?|fnum|time ?step|sample( ?(index|number|no))?",
    r"index|unnamed: 0.*|",  # the last two are how pandas and R save the rows' names
)
_UNIT = re.compile(rf"(.+?)(?: ?[(\[](.*)[)\]]|[ /.]+({'|'.join(_SECONDS)}|utc))")
_DAY, _EPOCH, _MOST_ADDED = 86400.0, pd.Timestamp(0, tz="UTC"), 1_000_000
_DIGITS = "%Y%m%d", "%Y%m", "%y%m%d", "%H%M%S", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"
_UNGUESSED = "%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%b %Y", "%I:%M:%S %p"
_KEEP = "Pass `--ignore {0}` to take the rows as they are"
_SORT = ", `--time {0}` to sort them, `--measurements {0}` if it is no clock, or `--episode COL`"


class Clock(NamedTuple):
    """A column's [R] times as `shown`, and as `times` in a `unit` of so many seconds, if known."""

    name: str
    shown: np.ndarray
    times: np.ndarray
    unit: float | None = 1.0
    kind: str = "dates"  # or "numbers", or "frames", which are never rounded and tell no rate


def _split_unit(name: str) -> tuple[str, str]:
    """Returns "time" and "ms" for `Time (ms)` or `time_ms`."""
    found = _UNIT.fullmatch(key := name_key(name))
    return (found[1], found[2] or found[3] or "") if found else (key, "s" * (key == "seconds"))


def clock_rank(name: str) -> int | None:
    """Returns a lower number for a likelier clock, or None for another name."""
    base, unit = _split_unit(name)
    if base == "step" or (base == "t" and name.strip()[0] == "T"):  # or a length, a temperature
        return None if unit and unit not in _SECONDS else len(_CLOCKS) - 2
    return next((rank for rank, x in enumerate(_CLOCKS) if re.fullmatch(x, base)), None)


def _parse_dates(cells: pd.Series, *patterns: str | None) -> list[np.ndarray]:
    """Returns seconds since 1970 [R] for each of `patterns` that fits `cells`."""
    found = []
    for pattern in filter(None, dict.fromkeys(patterns)):
        with contextlib.suppress(ValueError, OverflowError):
            dates = pd.to_datetime(cells, format=pattern, utc=True) - _EPOCH
            found.append(dates.dt.total_seconds().to_numpy())
    return found


def _span(times: np.ndarray) -> float:
    """Returns how many usual steps `times` [R] cover, which is least for the right reading."""
    return np.ptp(times) / np.median(steps) if (steps := np.diff(np.unique(times))).size else 0


def _parse_times(table: Table, name: str) -> np.ndarray:
    """Returns [R] seconds for dates, durations, or times of day, which may pass midnight."""
    if (cells := table.frame[name]).dtype.kind in "mM":
        return _parse_dates(cells if cells.dtype.kind == "M" else cells + _EPOCH, "ISO8601")[0]
    text, days = cells.astype(str).fillna("").str.strip(), table.frame.filter(regex="(?i)^date$")
    if days.size and re.match(r"\d\d?:", text.iloc[0]):  # a logger's two columns
        text = days.iloc[:, 0].astype(str).str.removesuffix(" 00:00:00") + " " + text
    if re.fullmatch(r"(\d+ days?,? )?\d+:\d\d(:\d\d)?([.,]\d+)?", text.iloc[0]):
        text = text.str.replace(",", ".").str.replace(r"^(\d+:\d+\.\d+)$", r"0:\1", regex=True)
        spans = pd.to_timedelta(text.replace(r"^(\d+:\d+)$", r"\1:00", regex=True), errors="coerce")
        return np.array((x := spans.dt.total_seconds()) + _DAY * (x.diff() < -_DAY / 2).cumsum())
    first = re.sub(r"\d+(:[\d:.]+ ?)[AP]M", r"11\1AM", text.iloc[0])  # the hours that pandas knows
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        guesses = [guess_datetime_format(first, x) for x in (False, not first[:4].isdigit())]
    if not (found := _parse_dates(text, "ISO8601") or _parse_dates(text, *guesses, *_UNGUESSED)):
        bad = pd.to_datetime(text, errors="coerce", format="mixed", utc=True).isna().to_numpy()
        raise ValueError(f"{locate(table, cells, bad)}: it is no time. {_KEEP.format(name)}.")
    best, *others = sorted(found, key=_span)
    if any(np.ptp(other - best) > 1 and _span(other) < 2 * _span(best) for other in others):
        ask(table.source, f"in {name!r} the day or the month may come first", _KEEP.format(name))
    return best


def _parse_clock(table: Table, name: str) -> Clock:
    first, (base, unit) = str((cells := table.frame[name]).iloc[0]), _split_unit(name)
    if cells.dtype.kind not in "biuf" and (not looks_numeric(first) or first.count(".") > 1):
        return Clock(name, seconds := _parse_times(table, name), seconds)
    times = parse_numbers(table, cells, f" {_KEEP.format(name)}.")
    known = _SECONDS.get(unit or table.units.get(name, "").strip(" ()[]").lower())
    whole, counts = not np.any(times % 1), re.search("frame|step|sample|fnum|index|unnamed", base)
    if whole and not counts and 1e4 <= times.min() < 1e14 and np.diff(times, 2).any():
        text = pd.Series(times.astype(np.int64)).astype(str).str.zfill(6)  # such as 20240131
        fitting = (x for x in _DIGITS if len(x) + 2 * ("Y" in x) == len(text[0]))
        for seconds in (x for x in _parse_dates(text, *fitting) if _span(x) < _span(times) - 1):
            return Clock(name, times, seconds)
    frames = whole and not known and (counts or base == "t" or 1 in np.diff(times))
    shown = cells.to_numpy() if cells.dtype == np.int64 else times  # nanoseconds are long
    return Clock(name, shown, times, known, "frames" if frames else "numbers")


def find_clocks(table: Table, named: list[str], names: list[str], parts: list) -> list[Clock]:
    """Returns the `named` clock, and `names` that run as one in episodes of the rows `parts`."""
    strict, others = [_parse_clock(table, name) for name in named], []
    for name in names:
        measured, clock = MEASURED_TOO.fullmatch(name), None
        with contextlib.suppress(*[ValueError] if measured or not name else []):
            clock = _parse_clock(table, name)
        gaps = np.concatenate([np.diff(clock.times[rows]) for rows in parts] if clock else [[]])
        if not clock or (measured and (clock.kind != "frames" or np.mean(gaps <= 0) > 0.2)):
            continue
        if np.all(gaps > 0) and (name or clock.kind != "frames"):  # an index may be a filter's
            strict.append(clock)
        elif name:
            others.append((clock, np.mean(gaps < 0)))
        elif len(parts) == len(names) == 1 and np.any(np.abs(gaps - 1) > 0):
            warn(f"{table.source}: the index skips or starts again. Rows stay in their order.")
    return strict + [clock for clock, falls in others if falls < 0.2 or not strict]


def _is_coarse(ticks: np.ndarray, tick: float, clock: Clock) -> bool:
    """Whether steps of two `ticks` [R - 1] may be a timer's rounding, and no dropped frames."""
    doubles, off = np.flatnonzero(ticks.round() == 2), np.abs(ticks - ticks.round())[ticks < 2.5]
    if off.max() > 0.1 or not 0 < len(doubles) <= np.sum(ticks < 1.5):
        return False
    # Rounding spaces them evenly. Even one may be its work, if a tick is the clock's last digit.
    digit = clock.kind == "numbers" and abs((np.log10(tick) + 0.5) % 1 - 0.5) < 0.005
    apart = np.diff(doubles, prepend=-1, append=len(ticks))
    even = apart.max() <= 1.25 * np.median(apart[1:-1]) + 1 if apart[2:].size else max(ticks) < 2.5
    return (even and (digit or len(doubles) > 1)) or len(doubles) > max(len(ticks) / 10, 3)


def _count_steps(source: str, clock: Clock, times: np.ndarray, rate: float | None) -> np.ndarray:
    """Returns [R - 1] the frames between rising `times` [R]: all 1 if they lie on no grid."""
    if len(gaps := np.diff(times)) < 2 or gaps.max() < 1.35 * gaps.min():
        return np.ones_like(gaps)
    step = np.quantile(gaps, 0.25 if clock.kind == "frames" else 0.5, method="lower")
    daily = (tick := gaps[gaps < 1.35 * gaps.min()].mean()) == _DAY and clock.kind == "dates"
    if daily and len(gaps) > 8 and np.is_busday(days := (times // _DAY).astype("M8[D]")).all():
        return np.busday_count(days[:-1], days[1:])  # a weekend is no gap in a series that has none
    if clock.kind != "frames" and not daily and _is_coarse(gaps / tick, tick, clock):
        if rate is None:
            advice = f"{_KEEP.format(clock.name)}, or `--rate HZ`"
            ask(source, f"{clock.name!r} is too coarse to tell rounding from a gap", advice)
        unit = clock.unit or 1000.0 ** -round(np.log10(step * rate) / 3)  # s, ms, µs or ns
        return 1 + (np.round(gaps / tick - 1) * tick * rate * unit * 1.003) // 1  # the fewest
    steps = gaps / gaps[gaps < 1.6 * gaps[gaps < 1.6 * step].mean()].mean()
    # A stamp that is merely late is made up for by its neighbours. A dropped frame never is.
    lasting = steps + np.convolve(steps - steps.round().clip(1), [1, 2, 0, 2, 1])[2:-2] / 3
    counts = np.where(np.minimum(steps, lasting) > 1.5, lasting.round(), 1)
    if uneven := np.sum(np.abs(lasting - counts) > 0.35) > max(len(times) / 5, 1):
        warn(f"{source}: the times are unevenly spaced, so each row is taken for the next frame.")
    return np.ones_like(gaps) if uneven else counts


def make_grid(table: Table, clocks: list[Clock], rows: np.ndarray, rate: float | None) -> Any:
    """Returns [T] each frame's row among an episode's `rows`, or -1; [T] its time; and a `Rate`."""
    source, found = table.source, Rate(table.source, table.rate) if table.rate else None
    if not clocks:
        return rows, np.arange(len(rows)), found
    (name, shown, times, *_), numbers = clocks[0], table.frame.index[rows]
    for row in numbers[~(np.abs(times := times[rows]) < 2**62) | (times < 0) * bool(table.video)]:
        raise ValueError(f"{source}, row {row}, column {name!r}: the time is missing or invalid.")
    for at in np.flatnonzero(np.diff(times) <= 0):
        fault = "go backwards" if times[at] > times[at + 1] else "have the same time"
        doubt = f"rows {numbers[at]} and {numbers[at + 1]} {fault} in one episode or track"
        ask(source, doubt, (_KEEP + _SORT).format(name))
    steps = _count_steps(source, clocks[0], times, rate) if not table.video else np.diff(times)
    frames = np.append(times[0] * bool(table.video), steps).cumsum()
    if (length := table.video or frames[-1] + 1) - len(rows) > max(_MOST_ADDED, 10 * len(rows)):
        row = numbers[np.diff(frames, prepend=0).argmax()]
        raise ValueError(f"{source}, row {row}: the times leave out too many frames. Split it.")
    (places := np.full(int(length), -1, np.int32))[frames := frames.astype(int)] = rows
    grid = np.arange(length) if table.video else np.interp(np.arange(length), frames, shown[rows])
    if np.all(grid == grid.round()):
        (grid := grid.astype(np.int64))[frames] = shown[rows]
    for clock in sorted((x for x in clocks if x.kind != "frames"), key=lambda x: not x.unit)[:1]:
        paces = np.diff(clock.times[rows]) * (clock.unit or 1) / steps
        if not found and len(paces) and paces.std() < 0.45 * paces.mean():  # else, mere events
            error = 1 / steps.sum() + 3 * paces.std() / paces.mean() / np.sqrt(len(paces))
            found = Rate(source, 1 / np.average(paces, weights=steps), bool(clock.unit), error)
    return places, grid, found
