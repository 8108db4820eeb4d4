"""Puts rows on an even grid of frames, so that a frame that a file leaves out becomes a gap."""

import contextlib
from typing import NamedTuple

import numpy as np

from compsmc.data.readers import roles
from compsmc.data.readers.cells import where
from compsmc.data.readers.dates import DAY, times_of
from compsmc.data.readers.tables import Table, check_size, warn

_MOST_ADDED = 1_000_000
_MOST_ADDED_A_ROW = 10
_ADVICE = "Give the frames a second with `--rate`."


class Grid(NamedTuple):
    """The `rows` [R] of a table lie at `frames` [R], of T frames at `times` [T] and `rate` Hz."""

    rows: np.ndarray
    frames: np.ndarray
    times: np.ndarray
    rate: float | None


def _found_step(source: str, gaps: np.ndarray, rounded: bool) -> float:
    """Returns the time between frames, given the `gaps` [R - 1] of a clock."""
    usual, least = np.quantile(gaps, [0.5, 0.1], method="lower")
    ticks = (gaps / least).round()
    if np.allclose(gaps / least, ticks, atol=0.01):
        if not rounded or abs((np.log10(least) + 0.5) % 1 - 0.5) > 0.005 or len(gaps) < 8:
            return least
        # A rate that the last digit cannot hold gives gaps of one tick and of two, in a pattern.
        doubles = np.flatnonzero(ticks == 2)
        if len(doubles) <= np.sum(ticks == 1):
            apart = np.diff(doubles)[np.diff(np.cumsum(ticks > 2)[doubles]) == 0]
            even = len(apart) > 1 and np.mean(np.abs(apart - np.median(apart)) <= 1) > 0.75
            doubt = "its times may be rounded, or frames may be dropped"
            if even and (len(doubles) + 2) * apart.max() > len(gaps):
                raise ValueError(f"{source} is ambiguous: {doubt} at regular intervals. {_ADVICE}")
            if len(doubles) > max(len(gaps) / 10, 3):
                warn(f"{source}: {doubt}. They were read as dropped. {_ADVICE}")
            return least
    for _ in range(2):
        usual = gaps[gaps < 1.6 * usual].mean()
    return usual


def _given_step(times: np.ndarray, unit: float | None, rate: float) -> float | None:
    """Returns a frame in the clock's units. If those are unknown, they may be s, ms, µs or ns."""
    if unit is not None:
        return 1 / rate / unit
    power = np.log10(np.quantile(np.diff(times), 0.25) * rate)
    return 1000.0 ** round(power / 3) / rate if abs(power - 3 * round(power / 3)) < 0.35 else None


def _frames(source: str, times: np.ndarray, step: float | None, rounded: bool) -> np.ndarray:
    """Returns [R] each row's frame, for rising `times` [R] that are `step` apart, if known."""
    gaps = np.diff(times)
    if step is None and (len(gaps) < 2 or gaps.max() < 1.35 * gaps.min()):
        return np.arange(len(times))
    daily = len(gaps) > 8 and gaps.min() == DAY and not np.any(gaps % DAY)
    if daily and np.is_busday(days := (times // DAY).astype("M8[D]")).all():
        return np.busday_count(days[0], days)  # a weekend is no gap in a series that has none
    if step is not None:
        # Rounded times keep within less than a frame of their grid, which leaves some phases free.
        phases = np.sort((exact := (times - times[0]) / step) % 1)
        free = np.diff(phases, append=phases[0] + 1)
        frames = np.floor(exact - phases[free.argmax()] - free.max() / 2).astype(np.int64)
        if free.max() > 1.5 * np.sort(free)[-2] and np.all(np.diff(frames) > 0):
            return frames - frames[0]
    steps = gaps / (step or _found_step(source, gaps, rounded))
    # A stamp that is merely late is made up for by its neighbours. A dropped frame never is.
    errors = steps - steps.round().clip(1)
    lasting = steps + np.convolve(errors, np.array([1, 2, 0, 2, 1]) / 3)[2:-2]
    counts = np.where(steps > 1.35, lasting.round().clip(1, 2**40), 1)
    if np.sum(np.abs(lasting - counts) > 0.35) <= max(len(times) / 5, 1):
        return np.append(0, counts.cumsum()).astype(np.int64)
    if step is not None:
        raise ValueError(f"{source}: the times do not lie on the frames of that `--rate`.")
    warn(
        f"{source}: the times are unevenly spaced, so each row is taken for the next frame. "
        "Resample them, or pass `--rate` to have gaps where frames were dropped."
    )
    return np.arange(len(times))


def _in_order(table: Table, clock: str, times: np.ndarray, rows: np.ndarray) -> np.ndarray:
    rows = rows[np.argsort(times[rows], kind="stable")]
    for twice in np.flatnonzero(np.diff(times[rows]) == 0)[:1]:
        first, second = table.frame.index[rows[twice : twice + 2]]
        raise ValueError(
            f"{table.source}: rows {first} and {second} have the same time in one episode. Tell "
            "episodes apart with `--episode COLUMNS`, or animals by tracking them. To go by the "
            f"rows' order, pass `--ignore {clock}`."
        )
    return rows


def seconds_in(table: Table, clock: str, dated: bool) -> float | None:
    """Returns the clock's unit in seconds, if its cells, its name or a row of units tell it."""
    unit = roles.name_and_unit(clock)[1] or table.units.get(clock, "").strip(" ()[]").casefold()
    return 1.0 if dated else roles.SECONDS.get(unit)


def with_rate(table: Table, clock: str, found: list[Grid]) -> list[Grid]:
    """Gives a rate to the grids that lack one, from a second clock."""
    with contextlib.suppress(ValueError):
        _, times, dated = times_of(table, clock)
        unit = seconds_in(table, clock, dated) or 0
        spans = [unit * (times[x.rows[-1]] - times[x.rows[0]]) for x in found]
        return [
            x._replace(rate=np.ptp(x.frames) / span) if span > 0 and not x.rate else x
            for x, span in zip(found, spans, strict=True)
        ]
    return found


def grids(
    table: Table, clock: str | None, parts: list[np.ndarray], rate: float | None
) -> list[Grid]:
    """Returns the grid of each episode, whose rows are `parts`, at the `rate` that was given."""
    if clock is None:
        return [Grid(x, frames := np.arange(len(x)), frames, table.rate) for x in parts]
    shown, times, dated = times_of(table, clock)
    cells, whole = table.frame[clock], times == times.round()
    if (bad := ~(np.abs(times) < 2**62) | (table.video and (times < 0) | ~whole)).any():
        place = where(table.source, cells, bad)
        raise ValueError(f"{place}: the frame or time is missing or invalid.")
    shown = cells.to_numpy(np.int64) if cells.dtype.kind in "iu" else shown  # nanoseconds are long
    unit = seconds_in(table, clock, dated)
    rounded, last, found, total = (unit or 1) < 1 or not whole.all(), int(times.max()), [], 0
    counts = roles.counts(clock) or (clock.lower() == "t" and not rounded and not dated)
    for rows in (_in_order(table, clock, times, part) for part in parts):
        own = times[rows]
        step = _given_step(own, unit, rate) if rate and not counts and len(own) > 1 else None
        frames = own.astype(np.int64) if table.video else _frames(table.source, own, step, rounded)
        length = 1 + (last if table.video else int(frames[-1]))
        if length - len(rows) > max(_MOST_ADDED, _MOST_ADDED_A_ROW * len(rows)):
            raise ValueError(
                f"{table.source}, row {cells.index[rows[np.diff(frames, prepend=0).argmax()]]}: "
                f"the times leave out {length - len(rows):,} frames, which is too many. Split the "
                "episode there, or ignore that column."
            )
        check_size("With its gaps, the data", total := total + length)
        grid = np.arange(length) if table.video else shown[rows]
        grid = grid if len(grid) == length else np.interp(np.arange(length), frames, grid)
        if np.all(grid == grid.round()):
            grid = grid.astype(np.int64)
            grid[frames] = shown[rows]
        hertz = frames[-1] / (own[-1] - own[0]) / unit if unit and len(own) > 1 else table.rate
        found.append(Grid(rows.astype(np.int32), frames.astype(np.int32), grid, hertz))
    return found
