"""Finds the columns that are pure noise: independent of the past, the inputs and the others."""

import numpy as np
import pandas as pd
import scipy

from compsmc.data.episodes import Episodes

_FEWEST_FRAMES, _MOST_FRAMES = 500, 20_000
_WIDTHS = (4, 32)
_CLEAR = 4.5  # standard errors, since each column is tested hundreds of times


def _normal_scores(values: np.ndarray) -> np.ndarray:
    ranks = pd.DataFrame(values).rank().to_numpy()
    scores = np.nan_to_num(scipy.special.ndtri(ranks / (np.sum(ranks > 0, axis=0) + 1)))
    return (scores - scores.mean(axis=0)).astype(np.float32)


def _average_past(values: np.ndarray, width: int) -> np.ndarray:
    sums = np.pad(values, ((width + 1, 0), (0, 0))).cumsum(axis=0, dtype=float)
    return (sums[width:-1] - sums[: -width - 1]) / width


def _test_products(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Returns [D, P] by how many standard errors the products of columns differ from 0."""
    return np.abs(ours.T @ theirs) / np.sqrt(ours.T**2 @ theirs**2 + 1e-9)


def find_noise_columns(episodes: Episodes) -> tuple[int, ...]:
    """Returns their places; none if all are such, or if there are too few frames to tell."""
    ys, inputs = (x[:_MOST_FRAMES] for x in episodes[:2])
    if len(ys) < _FEWEST_FRAMES or ys.shape[1] < 2:
        return ()
    now, others = _normal_scores(ys), 1 - np.eye(ys.shape[1])
    before, squares = np.roll(now, 1, axis=0), _normal_scores(now**2)
    slow = _average_past(now, _WIDTHS[0])
    shared = slow @ np.linalg.eigh(slow.T @ slow)[1][:, -2:]
    partners = np.hstack([before, _normal_scores(inputs) if inputs.size else inputs])
    # A dependence that changes its sign with the module shows in products that persist.
    tests = [
        _test_products(now, np.hstack([partners, shared])),
        _test_products(now * before, partners * np.roll(partners, 1, axis=0)),
        *(_test_products(x, x) * others for x in (now, now * before)),
        *(
            _test_products(x, _average_past(x, width)) * (1 - others)
            for x in (now, squares)
            for width in _WIDTHS
        ),
    ]
    noise = (np.hstack(tests).max(axis=1) < _CLEAR) & now.any(axis=0)
    noise &= np.sum(~np.isnan(ys), axis=0) >= _FEWEST_FRAMES
    return () if noise.sum() == now.any(axis=0).sum() else tuple(np.flatnonzero(noise).tolist())
