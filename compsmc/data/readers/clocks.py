"""Decides which column is the clock, by its name and by how it runs."""

import numpy as np
import pandas as pd

from compsmc.data.readers import roles
from compsmc.data.readers.dates import times_of
from compsmc.data.readers.tables import Table, warn
from compsmc.data.recordings import name_key

_MOSTLY = 0.8


def _steps(times: np.ndarray, episodes: np.ndarray) -> tuple[float, float]:
    """Returns the shares of steps within `episodes` [R] at which `times` [R] rise, and fall."""
    order = np.argsort(episodes, kind="stable") if episodes.any() else slice(None)
    gaps = np.diff(times[order])[np.diff(episodes[order]) == 0]
    return (np.mean(gaps > 0), np.mean(gaps < 0)) if len(gaps) else (1, 0)


def _even(times: np.ndarray) -> bool:
    gaps = np.diff(np.unique(times))
    return not len(gaps) or np.mean(np.abs(gaps / np.median(gaps) - 1) < 0.1) >= _MOSTLY


def _counted(times: np.ndarray) -> bool:
    """Whether `times` are whole numbers that mostly go up by one least step."""
    gaps = np.diff(np.unique(times))
    return not np.any(times % 1) and (not len(gaps) or np.mean(gaps == gaps.min()) >= 0.5)


def _is_clock(table: Table, name: str, episodes: np.ndarray) -> bool | None:
    """Returns None if the column may be a clock, and may not."""
    try:
        times = times_of(table, name)[1]
    except ValueError:
        if roles.is_index(name) or roles.may_be_measured(name):
            return False
        raise
    rises, falls = _steps(times, episodes)
    if roles.is_index(name):
        # Rows' numbers without a name were never the user's choice, and may come from a filter.
        numbered = not name and table.frame[name].dtype.kind in "iu"
        if numbered and rises == 1 and not episodes.any() and len(set(np.diff(times))) > 1:
            warn(f"{table.source}: the index skips rows. If those are gaps, name it `t`.")
        if falls and not episodes.any() and np.sum(times == times[0]) > 1:
            warn(f"{table.source}: the index starts again. If episodes do, add a column `episode`.")
        return bool(rises == 1) and not numbered
    if falls and _even(times) and not pd.DataFrame({0: times, 1: episodes}).duplicated().any():
        return None if roles.may_be_measured(name) else True  # of shuffled rows
    if not roles.may_be_measured(name):
        return True if falls <= 1 - _MOSTLY else None
    if rises < _MOSTLY:
        return False
    heated = name.strip() == "T" and times.min() > 1 and np.any(times % 1)
    return True if _counted(times) or (_even(times) and not heated) else None


def find_clock(table: Table, candidates: list[str], episodes: np.ndarray) -> str | None:
    """Returns the first of `candidates` that runs as a clock does, within `episodes` [R]."""
    doubted = []
    for name in candidates:
        if verdict := _is_clock(table, name, episodes):
            return name
        doubted += [name] * (verdict is None)
    for name in doubted:
        raise ValueError(
            f"{table.source} is ambiguous: {name!r} is named like a clock, but does not run "
            f"like one. Pass `--time {name}` to order the rows by it, `--time none` if it is a "
            "measurement, or `--episode COLUMNS` if the episodes are not told apart."
        )
    return None


def keeps_time(table: Table, name: str, rows: np.ndarray, episodes: np.ndarray) -> bool:
    """Whether a column is a second clock, over the `rows` [R] of `episodes` [R] in time's order."""
    try:
        times = times_of(table, name)[1]
    except ValueError:
        return not roles.may_be_measured(name)
    rises, falls = _steps(times[rows], episodes[rows])
    if roles.may_be_measured(name):
        return name_key(name) != "t" and rises >= _MOSTLY and _counted(times)
    return rises >= 4 * falls
