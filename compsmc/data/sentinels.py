"""Finds numbers that stand for a missing value, such as -999, or 0 where a sensor dropped out."""

from typing import NamedTuple

import numpy as np

_FEWEST_VALUES = 20  # distinct ones, or the column is no measurement
_CODES, _MOST_CODED = (0.0, -1.0), 0.15
_GAP, _MOST_APART = 1.5, 5
_WIDE_GAP, _SHARE_APART = 100.0, 0.05
_NEVER = np.finfo(float).max  # a model file holds only finite numbers


class Sentinels(NamedTuple):
    """A value counts as missing below `low` [D], above `high` [D], or at `code` [D]."""

    low: np.ndarray
    high: np.ndarray
    code: np.ndarray

    def mark(self, values: np.ndarray) -> np.ndarray:
        """Returns [S, D] whether each of `values` [S, D] is one."""
        return (values < self.low) | (values > self.high) | (values == self.code)


def _find_fence(distinct: np.ndarray) -> float:
    """Returns the middle of a gap above the sorted `distinct` values' bulk, or `_NEVER`.

    Beyond it lie a few values, farther off than the others' whole range; or more, much farther.
    """
    above = np.arange(1, max(int(_SHARE_APART * len(distinct)), _MOST_APART) + 1)
    ranges = distinct[-above - 1] - distinct[above[-1]]
    gaps = (distinct[-above] - distinct[-above - 1]) / ranges
    wide = np.flatnonzero(gaps > np.where(above <= _MOST_APART, _GAP, _WIDE_GAP))
    return float(distinct[-above[wide[-1]] - 1 :][:2].mean()) if wide.size else _NEVER


def _is_dropout(values: np.ndarray, code: float) -> bool:
    """Whether `code` is much commoner than any other of `values` [S], yet never approached."""
    coded = values == code
    commonest = np.unique(values[~coded], return_counts=True)[1].max()
    if not 2 * commonest < coded.sum() <= _MOST_CODED * len(values):
        return False
    beside, distances = ~coded & (np.roll(coded, 1) | np.roll(coded, -1)), np.abs(values - code)
    return bool(np.median(distances[beside]) > np.quantile(distances[~coded], 0.15))


def find_sentinels(ys: np.ndarray, real: np.ndarray) -> Sentinels | None:
    """Returns those of the `real` [D] columns of `ys` [S, D], or None if there are none."""
    found = Sentinels(*np.tile([[-_NEVER], [_NEVER], [_NEVER]], len(real)))
    for column in np.flatnonzero(real):
        values = ys[~np.isnan(ys[:, column]), column]
        if len(distinct := np.unique(values)) >= _FEWEST_VALUES:
            found.low[column], found.high[column] = (
                x * _find_fence(x * distinct[::x]) for x in (-1, 1)
            )
            found.code[column] = next((x for x in _CODES if _is_dropout(values, x)), _NEVER)
    # A sensor drops out in all its columns at once, though not all may show it.
    for code in _CODES:
        rows = (ys[:, real] == code).all(axis=1)
        if code in found.code and rows.any():
            alone = np.sum(ys[~rows] == code, axis=0) <= rows.sum()
            found.code[real & alone] = code
    return found if np.any(np.abs(found) < _NEVER) else None
