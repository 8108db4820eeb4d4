"""Values that repeat because of how they were recorded, which modules must not come to stand for.

A Gaussian's density has no bound on a value that it can predict exactly. So a module for the
frames that rounding, clipping or resampling made would beat any module for a behaviour.
"""

import numpy as np
import scipy

_LONGEST_HELD, _STRAIGHT = 8, 1e-3  # frames; and of a column's mean bend


def measure_rounding(ys: np.ndarray) -> np.ndarray:
    """Returns [D] the variance that equal values in `ys` [S, D] may hide.

    It is half a step's square, times the share of the frames at which a run of them ends: for
    coarse rounding, about Sheppard's step^2 / 12. The commoner ties are, the larger the step that
    is taken from among the others. A column that rests for long has few runs.
    """
    squares = np.diff(ys, axis=0) ** 2
    ends = np.sum((squares[:-1] == 0) & (squares[1:] > 0), axis=0)
    for_ties = (np.quantile(x[x > 0], np.mean(x == 0)) for x in squares.T[ends > 0])
    variances = np.zeros(len(ends))
    variances[ends > 0] = np.fromiter(for_ties, float)
    return variances * ends / 2 / max(len(ys), 1)


def find_copies(ys: np.ndarray) -> np.ndarray:
    """Returns [S] whether a frame of `ys` [S, D] repeats the last, or is in line with the last two.

    The columns must do so together twice as often as by chance. A long run of such frames is a
    behaviour, and so is a level or a slope that keeps coming back.
    """
    copies, values = np.zeros(len(ys), bool), ys
    for _ in range(2):
        changes = np.diff(values, axis=0, prepend=np.nan)
        least = _STRAIGHT * np.abs(np.nan_to_num(changes)).mean(axis=0) + 1e-9
        tied = np.abs(changes) <= least
        brief = tied.all(axis=1)
        brief &= ~scipy.ndimage.binary_opening(brief, np.ones(_LONGEST_HELD))
        if brief.sum() > 2 * len(ys) * tied.mean(axis=0).prod():
            runs = np.round(values[brief & ~np.roll(brief, 1)] / least)
            copies |= brief * (len(np.unique(runs, axis=0)) > len(runs) / 2)
        values = changes
    return copies
