"""Tells labels that change where the level jumps from those that slice up a smooth course."""

import numpy as np

from compsmc.modular.starts.frames import number_segments

_PSEUDO_SWITCHES = 8  # without a jump, since a few real ones can have any contrast by chance


def measure_contrast(ys: np.ndarray, path: np.ndarray, first: np.ndarray) -> float:
    """Returns the log of how much more `ys` [S, D] change at switches than a random walk would.

    A change is a squared Mahalanobis distance between means over a quarter of a segment of `path`
    [S]. In slices of a random walk, that across a switch is about twice those just beside it.
    """
    weights = np.eye(path.max() + 1)[path]
    errors = ys - weights @ (weights.T @ ys / weights.sum(axis=0).clip(1)[:, None])
    root = np.linalg.cholesky(errors.T @ errors / len(ys) + 1e-4 * np.eye(ys.shape[1]))
    sums = np.pad(ys @ np.linalg.inv(root).T, ((1, 0), (0, 0))).cumsum(axis=0)
    starts = np.flatnonzero(np.diff(number_segments(path, first), prepend=-1))
    lengths = np.diff(starts, append=len(ys))
    widths = np.minimum(lengths[1:], lengths[:-1]) // 4 * ~first[starts[1:]]
    edges = (starts[1:, None] + widths[:, None] * np.arange(-2, 3))[widths > 0]
    before, across, after = np.sum(np.diff(sums[edges], 2, axis=1) ** 2, axis=2).T + 1e-9
    total = np.log(2 * across / (before + after)).sum()
    return float(total / (len(edges) + _PSEUDO_SWITCHES) - np.log(2))
