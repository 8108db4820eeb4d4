"""Chooses the factor on the emissions' log-density that gives segments the length asked for.

Residuals of real recordings are correlated in time, so frames are weaker evidence than a model
takes them for, and its best path switches too often.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.ndimage import uniform_filter1d

LADDER = tuple(round(2 ** (-rung / 2), 4) for rung in range(15))
_PRICE = 0.1
_LONGEST_MEMORY = 32


def segment_numbers(path: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Returns [S] each frame's segment, from 0, for `path` [S] and the flags `first` [S]."""
    return np.cumsum((np.diff(path, prepend=-1) != 0) | first) - 1


def count(path: np.ndarray, first: np.ndarray) -> int:
    """Returns the number of segments."""
    return int(segment_numbers(path, first)[-1]) + 1


def redundancy(log_densities: np.ndarray, labels: np.ndarray, segment_length: float) -> float:
    """Returns how many frames are worth one independent frame; 1 unless that is clearly more.

    It is the integrated autocorrelation time, by Bartlett's window, of the log-likelihood ratio
    between a frame's module and that module's nearest rival, for `log_densities` [S, N].
    """
    ratios, width = np.zeros(len(labels)), int(min(segment_length, _LONGEST_MEMORY))
    for module in np.unique(labels):
        own = log_densities[labels == module]
        rival = np.where(np.arange(own.shape[1]) == module, -np.inf, own.mean(axis=0)).argmax()
        lead = own[:, module] - own[:, rival]
        lead = lead.clip(*np.quantile(lead, [0.02, 0.98]))  # or a few glitches would hide the rest
        ratios[labels == module] = lead - lead.mean()
    time = width * np.sum(uniform_filter1d(ratios, width) ** 2) / (np.sum(ratios**2) + 1e-9)
    return float(time) if time > 1 + 3 * math.sqrt(4 * width / (3 * len(labels))) else 1.0


def choose(
    path_at: Callable[[float], np.ndarray], first: np.ndarray, segment_length: float, top: float
) -> float:
    """Returns the rung of `LADDER`, from `top` down, that best trades segments against tempering.

    The cost is log(segments found / wanted)**2 + 0.1 log(top / tempering). The second term leaves
    clear-cut segments alone when `segment_length` is only somewhat too long: much tempering would
    then remove few of them.
    """
    # The edge of a stretch cuts a segment in two.
    wanted = max(len(first) / segment_length + first.sum() / 2, first.sum())
    best, chosen = math.inf, top
    for tempering in LADDER[LADDER.index(top) :]:
        price = _PRICE * math.log(top / tempering)
        if price >= best:
            break
        cost = price + math.log(max(count(path_at(tempering), first) / wanted, 1)) ** 2
        if cost < best:
            best, chosen = cost, tempering
    return chosen
