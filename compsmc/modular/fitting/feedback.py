"""Picks how many past outputs the modules see.

Likelihood can say so only where an AR-HMM of low order is right. On smooth recordings it prefers
feedback, which may then tell modules apart by their jitter and not by their posture. There the
question is whether modules can be recognised without it.
"""

import copy
import functools
from collections.abc import Callable

import numpy as np

from compsmc.modular.em.chains import Chains
from compsmc.modular.em.frames import Frames, many_anchors, sample_frames, segment_numbers
from compsmc.modular.em.search import Rng, begin
from compsmc.modular.em.sticky import Regression, Solution
from compsmc.modular.fitting.starts.base import Brief
from compsmc.modular.fitting.tempering import redundancy
from compsmc.modular.model.emissions.gaussian import Gaussian

_FRAMES = 4000
_PSEUDO_FRAMES = 10.0
_TEMPERING = 0.25
_STARTS = 3
_FOLDS = 4
_A_LAGS_WORTH = 0.02  # held-out nats a cell
_DRIFT = 0.25  # half way from a steady level to a random walk


def _held_out(family: Chains, path: np.ndarray, number: int, folds: np.ndarray) -> np.ndarray:
    """Returns [S, N] each frame's log-densities under modules fitted to `path` in other folds."""
    masks, labels = (folds == np.unique(folds)[:, None])[..., None], np.eye(number)[path]
    return np.sum([x * family.run(labels * ~x, 1).log_densities for x in masks], axis=0)


def _halves(frames: Frames, path: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns [S] each frame's segment, and whether it lies in that segment's second half."""
    segments = segment_numbers(path, frames.first)
    lengths = np.bincount(segments)
    return segments, np.arange(len(path)) >= (lengths.cumsum() - lengths / 2)[segments]


def _drift(family: Chains, path: np.ndarray, number: int) -> float:
    """Returns the share of the variance within segments that lies between their halves."""
    segments, second = _halves(family.frames, path)
    fits = family.run(np.eye(number)[path], 1).log_densities[np.arange(len(path)), path]
    usual = fits >= np.quantile(fits, 0.1)  # glitches would hide it

    def squares(groups: np.ndarray) -> np.ndarray:
        _, firsts, places, counts = np.unique(groups[usual], True, True, True)
        means = np.add.reduceat(family.filled[usual], firsts) / counts[:, None]
        return np.sum((family.filled[usual] - means[places]) ** 2, axis=0) + 1e-9

    return float(np.mean(1 - squares(2 * segments + second) / squares(segments)))


def _lead(families: list[Chains], path: np.ndarray, number: int) -> float:
    """Returns the standard errors by which the second family recognises more than the first.

    A segment is to be recognised from other episodes, or if there are none, from its other half.
    """
    frames = families[0].frames
    segments, second = _halves(frames, path)
    folds = frames.owner % (2 * _FOLDS) if frames.owner.max() else second
    _, firsts, lengths = np.unique(
        2 * segments + second * (not frames.owner.max()), True, False, True
    )
    found = (
        np.add.reduceat(_held_out(x, path, number, folds), firsts).argmax(axis=1) for x in families
    )
    gains = lengths * np.diff([1 * (modules == path[firsts]) for modules in found], axis=0)[0]
    return float(gains.sum() / np.sqrt(np.sum(gains**2) + 1e-9))


def _evidence(rng: Rng, one: Chains, none: Chains, best: Solution) -> float:
    """Returns the nats by which one past frame beats none. Each may start from the other's best."""
    one, none = copy.copy(one), copy.copy(none)
    one.tempering = none.tempering = 1.0
    without = begin(rng, none, len(best.merit), none.run(best.posterior))
    best = max(best, one.run(without.posterior), key=one.score)
    # A frame that has no past counts for neither.
    both, every = (x.log_densities.any(axis=1) for x in (best, without))
    opening = np.sum((without.posterior * without.log_densities)[every & ~both])
    gain = (
        best.fit - without.fit + opening + both.sum() * (one.posed.log_unit - none.posed.log_unit)
    )
    return float(gain - max(best.occam - without.occam, 0) / 2 - _A_LAGS_WORTH / 4 * both.sum())


def choose_feedback(brief: Brief, regression_for: Callable[[int], Regression], number: int) -> int:
    """Returns 0, 1 or 2, from quick fits of `number` modules to a sample of the frames."""
    rng, length = np.random.default_rng([brief.seed, 1]), brief.segment_length
    frames, _ = sample_frames(rng, brief.episodes, brief.known, _FRAMES, length)
    known, frames = frames.known, frames._replace(known=0 * frames.known - 1)
    one = Chains(frames, regression_for(1), length)
    one.pseudo_frames = _PSEUDO_FRAMES
    path = one.path(best := one.refilled(rng, begin(rng, one, number), 3))
    rows = np.arange(len(path))
    scored = (rows - np.maximum.accumulate(rows * frames.first) >= 3) & ~np.isnan(frames.ys).all(1)

    @functools.cache
    def family(lags: int) -> Chains:
        other = copy.copy(one)
        other.pose(regression_for(lags), one.filled)
        other.tempering = _TEMPERING
        return other

    @functools.cache
    def fit(lags: int) -> float:
        found = _held_out(family(lags), path, number, _halves(frames, path)[1])[rows, path]
        return float(
            np.sum((found + family(lags).posed.log_unit) * scored)
            / max(scored.sum(), 1)
            / frames.ys.shape[1]
        )

    if many_anchors(known, frames.first):
        without, with_one = (family(lags).finds(known) for lags in (0, 1))
        if without > with_one + 0.01:
            return 0
    if not isinstance(brief.emission, Gaussian) or fit(2) - fit(1) < _A_LAGS_WORTH:
        return int(_evidence(rng, family(1), family(0), best) > 0)
    tempered = (family(1).path(begin(rng, family(1), number)) for _ in range(_STARTS))
    if _drift(family(1), first := next(tempered), number) > _DRIFT:
        return 1
    # Across episodes feedback has a real edge: it ignores an episode's own offset. Within one, the
    # test flatters it, since it found the segments.
    lead = np.mean([_lead([family(0), family(1)], x, number) for x in (first, *tempered)])
    if lead <= (0 if frames.owner.max() else 2):
        return 0
    if np.isnan(frames.ys).mean() > 0.01:  # cells drawn from one model would bias a test of another
        return 1
    scores = family(2).regression.surprises(family(2).posed, family(2).run(np.eye(number)[path]))
    return 2 if redundancy(scores, length) == 1 and fit(3) - fit(2) < _A_LAGS_WORTH / 4 else 1
