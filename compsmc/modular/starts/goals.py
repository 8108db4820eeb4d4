"""Proposes groups of segments that end alike. Any one of them may be a skill, and most are not.

A skill ends where a few inputs, or a few combinations of them, have their own values. A mixture's
likelihood cannot pick these out: it gains more by splitting up the curves on which all states lie.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from compsmc.modular.starts.search import Rng

_FLOOR = 0.003  # of a variance, in the model's units
_AXES, _ROUNDS, _BEYOND = 2, 12, 1.3
_SEEDS_A_SKILL, _MOST_OVERLAP = 24, 0.15
_MIXTURE_ROUNDS, _SEGMENTS_IN_ALL_MIXTURES, _MOST_AXES = 80, 24_000, 32


class Clump(NamedTuple):
    """The `members` [M] of S segments. Their ends are `contrast` nats denser than those around."""

    contrast: float
    members: np.ndarray


def _find_narrow_ranges(column: np.ndarray, size: int) -> Iterator[tuple[float, np.ndarray]]:
    """Yields the width and the members [size] of narrow, disjoint ranges of `column` [S]."""
    order = np.argsort(column)
    widths = column[order[size - 1 :]] - column[order[: len(order) - size + 1]]
    while np.isfinite(widths[first := int(widths.argmin())]):
        yield widths[first], order[first : first + size]
        widths[max(first - size, 0) : first + size] = np.inf


def _isolate_clump(ends: np.ndarray, members: np.ndarray, sizes: np.ndarray, turned: bool) -> Clump:
    """Moves `members` to a clump of `ends` [S, U], of one of the `sizes`, along two axes.

    These are columns, or if `turned` any directions. It takes the C-steps of Rousseeuw's robust
    covariance, and then lets the group grow up to where the ends thin out most.
    """
    floor = _FLOOR * np.eye(ends.shape[1])
    overall = ends.T @ ends / len(ends) + floor
    for turn in range(_ROUNDS):
        if turned:
            centre = ends[members].mean(axis=0)
            own = (ends[members] - centre).T @ (ends[members] - centre) / len(members) + floor
            shares, directions = scipy.linalg.eigh(own, overall)
        else:
            # A range of one column holds many strangers, which would hide the second.
            centre = np.median(ends[members], axis=0)
            spread = (1.5 * np.median(np.abs(ends[members] - centre), axis=0)) ** 2 + _FLOOR
            shares, directions = spread / np.diag(overall), np.diag(np.diag(overall) ** -0.5)
        tight = (directions / np.sqrt(shares)).astype(np.float32)[:, np.argsort(shares)[:_AXES]]
        misfit = np.sum((ends @ tight - centre @ tight) ** 2, axis=1)
        volume = np.log(1 + misfit[order := np.argsort(misfit)]) * tight.shape[1] / 2
        contrast = volume[np.int32(_BEYOND * sizes)] - volume[sizes - 1]
        members = order[: sizes[0 if turn < _ROUNDS // 2 else contrast.argmax()]]
    return Clump(float(contrast.max()), members)


def _drop_overlaps(clumps: list[Clump]) -> list[Clump]:
    """Returns those of `clumps` that barely overlap with better ones, best first."""
    chosen, taken = [], np.zeros(0, int)
    for clump in sorted(clumps, key=lambda clump: -clump.contrast):
        if np.isin(clump.members, taken).mean() < _MOST_OVERLAP:
            chosen.append(clump)
            taken = np.append(taken, clump.members)
    return chosen


def _whiten_components(values: np.ndarray, most: int) -> np.ndarray:
    """Returns [S, most or fewer] the whitened principal components of `values` [S, U]."""
    values = values - values.mean(axis=0)
    variances, axes = np.linalg.eigh(values.T @ values / len(values))
    return (values @ axes / np.sqrt(variances + _FLOOR)).astype(np.float32)[:, -most:]


def _fit_mixture(
    rng: Rng, firsts: np.ndarray, targets: np.ndarray, number: int
) -> list[np.ndarray]:
    """Returns the groups of the best mixture of linear maps from `firsts` to `targets` [S, ...]."""
    x = np.column_stack([np.ones(len(firsts), np.float32), _whiten_components(firsts, _MOST_AXES)])
    y = _whiten_components(targets - x @ np.linalg.lstsq(x, targets)[0], _MOST_AXES)
    (count, width), size = x.shape, y.shape[1]
    products = (x[:, :, None] * np.hstack([x, y])[:, None]).reshape(count, -1)
    starts = int(np.clip(_SEGMENTS_IN_ALL_MIXTURES // count, 4, 64))
    kernels = rng.normal(0, width**-0.5, (starts * number, width, size))
    variance = np.full((starts, 1, size, 1), 0.3, np.float32)
    for _ in range(_MIXTURE_ROUNDS):
        means = np.float32(kernels.mT).reshape(-1, width) @ x.T
        squares = (means.reshape(starts, number, size, count) - y.T) ** 2
        scores = -np.sum(squares / variance + np.log(variance), axis=2) / 2
        shares = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -30))
        shares /= shares.sum(axis=1, keepdims=True)
        variance = np.sum(squares * shares[:, :, None], (1, 3), keepdims=True) / count + 1e-3
        sums = (shares.reshape(-1, count) @ products).reshape(-1, width, width + size)
        kernels = np.linalg.solve(sums[..., :width] + 0.3 * np.eye(width), sums[..., width:])
    labels = scores[scores.max(axis=1).sum(axis=1).argmax()].argmax(axis=0)
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def propose_groups(
    rng: Rng, firsts: np.ndarray, actions: np.ndarray, ends: np.ndarray, number: int
) -> tuple[list[Clump], list[list[np.ndarray]]]:
    """Returns clumps among the ends of S segments, and other ways to split those into groups.

    Args:
        rng: for the mixtures' starts.
        firsts, actions: [S, U] and [S, D] at each segment's first step.
        ends: [S, U] the state after its last.
        number: about how many skills there are.
    """
    least, most = (max(int(x * len(ends)), 2) for x in (0.4 / number, 0.7))
    moves, ends = ends - firsts, ends - ends.mean(axis=0)
    # Where no input is measured from the goal, only the map from a start to its end gives it away.
    targets = _whiten_components(moves, _AXES), _whiten_components(moves, 2 * _AXES), actions
    mixtures = [_fit_mixture(rng, firsts, target, number) for target in targets]
    ranges = [x for column in ends.T if np.ptp(column) for x in _find_narrow_ranges(column, least)]
    ranges.sort(key=lambda x: x[0])
    seeds = [members for _, members in ranges[: _SEEDS_A_SKILL * number]]
    seeds += [members for groups in mixtures for members in groups]
    sizes = np.arange(least, most + 1)
    clumps = [_isolate_clump(ends, seed, sizes, False) for seed in seeds]
    if (sizes := sizes[sizes >= 2 * ends.shape[1]]).size:  # any fewer are tight in some direction
        clumps += [_isolate_clump(ends, seed, sizes, True) for seed in seeds]
    return _drop_overlaps(clumps), mixtures
