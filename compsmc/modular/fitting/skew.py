"""Columns such as speeds and powers, whose long tail linear modules would only slice up."""

import numpy as np

from compsmc.data.episodes import Episodes
from compsmc.modular.fitting.rules import RULES

_MOST_FRAMES = 20_000


def _measure_quarters(column: np.ndarray) -> np.ndarray:
    """Returns [2, 4] the median level and step in each quarter of `column` [S], from the lowest."""
    y = column[~np.isnan(column)]
    if len(y) < RULES.fewest_for_skew:
        return np.zeros((2, 4))
    pairs = np.array([(y[1:] + y[:-1]) / 2, np.abs(np.diff(y))])[:, :: -(-len(y) // _MOST_FRAMES)]
    return np.transpose([np.median(pairs[:, x], 1) for x in np.array_split(pairs[0].argsort(), 4)])


def find_skewed_columns(episodes: Episodes) -> tuple[int, ...]:
    """Returns the columns whose steps grow with their level throughout, and not just at its top."""
    steps = np.array([_measure_quarters(y)[1] for y in episodes.ys.T])
    grows = np.all(steps[:, 1:] > RULES.skew * steps[:, :-1], axis=1) & (steps[:, 0] > 0)
    return tuple(np.flatnonzero(grows).tolist())


def unskew(episodes: Episodes, columns: tuple[int, ...]) -> Episodes:
    """Takes about the logarithm of those `columns`, from the level at which steps would vanish."""
    ys = episodes.ys.copy() if columns else episodes.ys
    for column in columns:
        (low, *_, high), (least, *_, most) = _measure_quarters(ys[:, column])
        if not most > least > 0:
            raise ValueError(f"The plan's `skewed_columns` has {column}, which is not skewed here.")
        logs = np.arcsinh((ys[:, column] - low) / least + (high - low) / (most - least))
        ys[:, column] = (logs - np.nanmean(logs)) / np.nanstd(logs)
    return episodes._replace(ys=ys)
