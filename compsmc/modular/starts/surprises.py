"""Cuts demonstrations where one linear policy for all of them is surprised.

Within a skill an action follows from the one before and from how the state changed. At a switch it
does not.
"""

import numpy as np
import scipy

from compsmc.data.episodes import Episodes

_MOST_ROWS = 30_000
_ROUNDS = 6
_FREEDOM = 3


def _measure_surprises(rng: np.random.Generator, episodes: Episodes) -> np.ndarray:
    """Returns [rows] the log of 1 + each step's squared error in deviations; 0 if it is unknown."""
    ys, inputs = episodes.ys, episodes.inputs
    usable = ~np.isnan(ys + np.roll(ys, 1, axis=0)).any(axis=1)
    usable[episodes.starts] = False
    rows, found = np.flatnonzero(usable), np.zeros(len(ys))
    if not rows.size:
        return found
    moves = inputs[rows] - inputs[rows - 1]
    moves /= moves.std(axis=0) + 1e-6
    seen = np.column_stack([np.ones(len(rows), np.float32), inputs[rows], moves, ys[rows - 1]])
    some = rng.permutation(len(rows))[:_MOST_ROWS]
    x, y, weights = seen[some].astype(float), ys[rows[some]], np.ones(len(some))
    for _ in range(_ROUNDS):  # Student-t regression, so that it never learns the switches
        weighted = x.T * weights
        kernel = np.linalg.solve(weighted @ x + 0.1 * np.eye(x.shape[1]), weighted @ y)
        squares = (ys[rows] - seen @ np.float32(kernel)) ** 2
        misfit = np.sum(squares / (weights @ squares[some] / len(some) + 1e-6), axis=1)
        weights = (_FREEDOM + y.shape[1]) / (_FREEDOM + misfit[some])
    found[rows] = np.log1p(misfit / y.shape[1])
    return found


def _find_threshold(values: np.ndarray) -> float:
    """Returns Otsu's threshold: the split of `values` [S] with the least spread on each side."""
    ordered, below = np.sort(values), np.arange(1, len(values))
    gain = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (below * below[::-1])
    return ordered[gain.argmax()] if gain.size else np.inf


def find_cuts(rng: np.random.Generator, episodes: Episodes, segment_length: float) -> np.ndarray:
    """Returns [segments] the first row of each, in order."""
    surprise = _measure_surprises(rng, episodes)
    radius = max(round(segment_length / 3), 1)
    marked = surprise.copy()
    marked[episodes.starts] = np.inf
    peaks = marked == scipy.ndimage.maximum_filter1d(marked, 2 * radius + 1)
    return np.flatnonzero(peaks & (marked > _find_threshold(surprise[surprise > 0])))
