"""Starts from an AR-HMM. A few long recordings are too little to train from random weights."""

import copy
import dataclasses
import functools

import numpy as np
import scipy
from tqdm.auto import tqdm

from compsmc.modular.em.chains import ENOUGH_ANCHORS, MOST_MOVES, Chains
from compsmc.modular.em.frames import Frames, sample_frames
from compsmc.modular.em.gradient_steps import GradientSteps
from compsmc.modular.em.least_squares import LeastSquares
from compsmc.modular.em.search import MOST_MODULES, Rng, begin, prune, repair, resize, restart
from compsmc.modular.em.sticky import Regression, Solution
from compsmc.modular.fitting import tempering
from compsmc.modular.fitting.feedback import choose_feedback
from compsmc.modular.fitting.starts.base import Brief, FittedChain, Found, Start
from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.model.outputs.columns import Columns
from compsmc.training.devices import in_threads

MOST_COVARIANCES = 2**17
_FRAMES_SEARCHED = (4_000, 16_000)
_FRAMES_FINISHED = (10_000, 100_000)
_PRODUCTS_AN_ITERATION = 1e8
_PRODUCTS_IN_ALL = 8e9  # of one iteration, summed over restarts and modules
_RESTARTS = (3, 16)
_MOVES_IN_A_VOTE = 48  # for each module, summed over restarts. With 32, one fit in six went wrong.
_GUESSED_NUMBER = 8


def regression_for(brief: Brief, lags: int) -> Regression:
    """Returns how EM fits a module that sees `lags` past outputs."""
    emission, columns = brief.emission, brief.episodes.ys.shape[1]
    if not isinstance(emission, Gaussian):
        return GradientSteps(Columns(brief.emissions, lags))
    affordable = (brief.num_modules or MOST_MODULES) * columns**2 <= MOST_COVARIANCES
    return LeastSquares(emission, lags, affordable if brief.full is None else brief.full)


def _restarted(rng: Rng, family: Chains, number: int, restarts: int) -> list[Solution]:
    """Returns the results of independent searches, which run side by side.

    Where the score has a charge, they shrink the modules only a little. Otherwise a rare behaviour
    would gain too little to pay it. They also vote, and the more voters there are, the less each
    needs to be repaired.
    """

    def one(rng: Rng) -> Solution:
        own = copy.copy(family)
        if own.redundancy > 1 and own.unanchored == 1:
            if own.holes:  # one draw of the gaps would be a quirk that all restarts share
                own.refilled(rng, begin(rng, own, number), 2)
            own.pseudo_frames = tempering.FEW_PSEUDO_FRAMES
            own.moves = int(np.clip(_MOVES_IN_A_VOTE // restarts, 3, MOST_MOVES))
        return restart(rng, own, number)

    return in_threads([functools.partial(one, rng) for rng in rng.spawn(restarts)])


def _voted(solutions: list[Solution]) -> np.ndarray:
    """Returns [S, N] the restarts' majority vote, one-hot.

    Where frames are redundant an AR-HMM is the wrong model, and its best optimum has a quirk like
    any other. Restarts seldom share a quirk.
    """

    def matched(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return other[:, scipy.optimize.linear_sum_assignment(one.T @ other, maximize=True)[1]]

    posteriors = [solution.posterior for solution in solutions]
    votes = max(posteriors, key=lambda x: sum(np.sum(x * matched(x, y)) for y in posteriors))
    for _ in range(2):
        votes = np.sum([matched(votes, other) for other in posteriors], axis=0)
    return np.eye(votes.shape[1])[votes.argmax(axis=1)]


def _correlations_matter(family: Chains, best: Solution) -> bool:
    """Akaike's criterion for the entries off the covariances' diagonals."""
    covariance, counts = family.chain(best).covariance, best.posterior.sum(axis=0)
    lost = np.log(np.diagonal(covariance, 0, 1, 2)).sum(axis=1) - np.linalg.slogdet(covariance)[1]
    return bool(counts @ lost > len(counts) * covariance.shape[1] * (covariance.shape[1] - 1))


def _search(rng: Rng, family: Chains, brief: Brief, restarts: int) -> Solution:
    number = brief.num_modules
    best = family.refilled(
        rng, begin(rng, family, number or max(family.kept, _GUESSED_NUMBER // 2)), 4
    )
    best = family.refilled(rng, repair(rng, family, best), 4)
    tempering.for_search(rng, family, best, brief.tempering is not None, number)
    best = family.reshrunk(best) if family.redundancy == 1 else family.run(best.posterior)
    if number is None:
        best = resize(rng, family, begin(rng, family, max(family.kept, 1)))
    found = _restarted(rng, family, len(best.merit), restarts) + [best] * (family.redundancy == 1)
    votes = family.redundancy > 1 and restarts >= 3
    best = family.run(_voted(found) if votes else max(found, key=family.score).posterior)
    family.places = len(best.merit)
    return prune(family, family.refilled(rng, best, 4), family.needs)


@dataclasses.dataclass(frozen=True)
class FromChain(Start):
    """Searches on a sample of the frames, and finishes on a larger one."""

    def find(self, rng: Rng, brief: Brief) -> Found:
        lags = brief.feedback
        if lags is None:
            number = brief.num_modules or max(_GUESSED_NUMBER // 2, int(brief.known.max()) + 1)
            lags = choose_feedback(brief, functools.partial(regression_for, brief), number)
        regression, guess = regression_for(brief, lags), brief.num_modules or _GUESSED_NUMBER
        size = regression.fed_back(brief.episodes.ys[:1]).shape[1]
        width = brief.episodes.inputs.shape[1] + (lags + 1) * size + 1
        products = regression.expense(guess * width * (width + size), guess)
        affordable = _PRODUCTS_AN_ITERATION / products
        searched = int(np.clip(affordable, *_FRAMES_SEARCHED))
        finished = int(np.clip(20 * affordable, *_FRAMES_FINISHED))
        frames, rows = sample_frames(
            rng, brief.episodes, brief.known, finished, brief.segment_length, brief.frozen > 0
        )
        edges = np.append(np.flatnonzero(frames.first), len(rows))
        # If every module starts from its anchors, all starts are the same, and one can be large.
        anchors = np.bincount(frames.known[: _FRAMES_SEARCHED[1]] + 1, minlength=guess + 1)[1:]
        taught = bool(brief.num_modules and anchors.min() >= ENOUGH_ANCHORS)
        searched = _FRAMES_SEARCHED[1] if taught else searched
        needed = max(searched, np.unique(frames.known, return_index=True)[1].max() + 1)
        some = edges[min(np.searchsorted(edges, needed), len(edges) - 1)]
        restarts = (
            brief.restarts
            or int(taught)
            or int(np.clip(_PRODUCTS_IN_ALL / (some * products * guess), *_RESTARTS))
        )

        with tqdm(
            desc=brief.label, unit=" runs of EM", disable=not brief.label, mininterval=1
        ) as bar:

            def family_of(frames: Frames, factor: float | None) -> Chains:
                family = Chains(frames, regression, brief.segment_length)
                family.tempering, family.tick = factor or 1.0, bar.update
                family.starts = 1 if taught else family.starts
                return family

            family = family_of(Frames(*(part[:some] for part in frames)), brief.tempering)
            best = _search(rng, family, brief, restarts)
            if some < len(rows):
                led, family = family.unanchored < 1, family_of(frames, family.tempering)
                family.unanchored = tempering.balanced(frames.known) if led else 1.0
                best = family.run(np.pad(best.posterior, ((0, len(rows) - some), (0, 0))))
            best = family.refilled(rng, family.reshrunk(best), 6)
            free = brief.full is None and isinstance(regression, LeastSquares)
            if free and not _correlations_matter(family, best):
                family.pose(regression_for(brief._replace(full=False), lags), family.filled)
            use = best.posterior.sum(axis=0)[family.kept :]
            order = np.append(np.arange(family.kept), family.kept + np.argsort(-use, kind="stable"))
            best = family.run(best.posterior[:, order], regression.finishing)
        notes = {"restarts": restarts, "pseudo_frames": family.pseudo_frames}
        return Found(
            len(order), lags, bool(brief.reset), chain=FittedChain(family, best, rows), notes=notes
        )
