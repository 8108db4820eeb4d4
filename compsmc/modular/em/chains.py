"""The family of sticky AR-HMMs, for long recordings."""

import copy
import functools
import threading
import warnings
from collections.abc import Callable

import jax
import numpy as np
import scipy

from compsmc.modular.em import sticky
from compsmc.modular.em.frames import Frames, interpolated, segment_numbers
from compsmc.modular.em.search import Family, Rng
from compsmc.modular.em.sticky import Regression, Solution
from compsmc.modular.model.records import Chain
from compsmc.training.devices import on_accelerator

FIRST_PSEUDO_FRAMES = 30.0
MOST_MOVES = 6
_CHARGE = 3.0
_PSEUDO_FRAMES = (1.0, 3.0, 10.0, 30.0, 100.0)
_FOLDS = 4
ENOUGH_ANCHORS = 20
_A_MODULES_WORTH = 0.01  # tempered nats a frame
_MOST_CLUSTERED = 4000
_WARNING_FILTERS = threading.Lock()  # they are global, and restarts run in threads


class Chains(Family[Solution]):
    """EM on `frames`, with the current fill of their gaps. Scores are in nats.

    Attributes:
        tempering: the factor on the frames' log-densities.
        redundancy: how many frames are worth one independent frame.
        pseudo_frames: how many frames of the pooled fit each module is given.
        unanchored: the weight of a frame that is no anchor.
        moves: the most that a repair tries for each module.
        places: fewer modules are padded to this many, and so share compiled code.
        tick: called at each run of EM.
    """

    starts, attempts, worthwhile = 3, 6, 1.0

    def __init__(self, frames: Frames, regression: Regression, segment_length: float) -> None:
        self.frames, self.segment_length = frames, segment_length
        self.tempering, self.redundancy, self.pseudo_frames = 1.0, 1.0, FIRST_PSEUDO_FRAMES
        self.kept, self.holes = int(frames.known.max()) + 1, bool(np.isnan(frames.ys).any())
        self.unanchored, self.moves, self.places = 1.0, MOST_MOVES, 1
        self.tick: Callable[[], object] = lambda: None
        self.pose(regression, interpolated(regression.fed_back(frames.ys), frames.first))

    def pose(self, regression: Regression, filled: np.ndarray) -> None:
        """Sets the kind of module, and the completed outputs [S, F]."""
        self.regression, self.filled = regression, filled
        self.posed = regression.pose(self.frames, filled)

    @property
    def problem(self) -> sticky.Problem:
        """The frames and the current settings, as EM takes them."""
        settings = map(
            np.float32,
            [
                1 / max(self.segment_length, 1.1),
                self.pseudo_frames,
                self.tempering,
                self.unanchored,
            ],
        )
        return sticky.Problem(*self.posed[:2], self.frames.first, self.frames.known, *settings)

    def run(self, posterior: np.ndarray, iterations: int | None = None) -> Solution:
        """Runs EM from `posterior` [S, N]. The first M step skips frames whose row is zero."""
        known = self.frames.known[:, None]
        anchored = (known >= 0) & posterior.any(axis=1, keepdims=True)
        number = posterior.shape[1]
        start = np.zeros((len(posterior), max(self.places, number)), np.float32)
        start[:, :number] = np.where(anchored, known == np.arange(number), posterior)
        self.tick()
        count = np.int32(iterations or self.regression.iterations)
        given = self.regression, on_accelerator(), self.problem, start, np.int32(number), count
        return jax.device_get(sticky.improve(*given)).first(number)

    def path(self, solution: Solution) -> np.ndarray:
        """Returns [S] the most probable path, under the current tempering."""
        return np.asarray(sticky.decode(self.problem, solution.log_densities, solution.transitions))

    def chain(self, solution: Solution | None) -> Chain:
        """Returns the AR-HMM of `solution`, or else the pooled fit."""
        if solution is None:
            modules = jax.tree.map(lambda x: x[None], self.posed.pooled)
            return self.regression.chain(self.posed, modules, np.ones((2, 1)))
        use = solution.posterior.sum(axis=0) + 1
        transitions = np.vstack([solution.transitions, use / use.sum()])
        return self.regression.chain(self.posed, solution.modules, transitions)

    def score(self, solution: Solution) -> float:
        """Returns the fit, less a charge for modules that tell the episodes apart.

        The best-fitting model gives a common behaviour one module for each subject, and lumps rare
        ones together. The charge is the information that modules hold about episodes, weighted by
        how redundant the frames are. So it is 0 where an AR-HMM describes the data well.
        """
        counts = np.zeros((self.frames.owner.max() + 1, solution.posterior.shape[1]))
        edges = np.flatnonzero(self.frames.first)
        np.add.at(counts, self.frames.owner[edges], np.add.reduceat(solution.posterior, edges))
        expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
        charge = _CHARGE * (self.redundancy - 1) * scipy.special.rel_entr(counts, expected).sum()
        return float(np.nan_to_num(solution.fit - charge, nan=-np.inf))

    def effort(self, free: int) -> tuple[int, int]:
        return self.moves * free, 3 * free

    def needs(self, larger: Solution, smaller: Solution) -> bool:
        return larger.fit - smaller.fit > 1 + max(larger.occam - smaller.occam, 0) / 2

    def pays(self, larger: Solution, smaller: Solution) -> bool:
        gain = larger.fit - smaller.fit - (larger.occam - smaller.occam) / 2
        return self.tempering * gain >= _A_MODULES_WORTH * len(self.filled)

    def spare(self, solution: Solution, rng: Rng | None = None) -> int:
        """With `rng`, it may be one that would be missed a little more."""
        order = self.kept + np.argsort(solution.merit[self.kept :])
        return int(order[min(rng.geometric(0.35), len(order)) - 1 if rng else 0])

    def _clusters(self, rng: Rng, rows: np.ndarray, number: int) -> np.ndarray:
        """Groups the frames `rows` by k-means on a random mix of their local statistics."""
        width = max(int(self.segment_length * rng.uniform(0.4, 1)), 1)
        means = scipy.ndimage.uniform_filter1d(self.filled[rows], width, axis=0)
        views = means, *self.regression.signs(self.posed, rows, width)
        features = np.hstack([(x - x.mean(0)) / (x.std(0) + 1e-3) * rng.random() for x in views])
        features = features + rng.normal(0, 1e-3, (len(rows), 1))
        if len(rows) <= number:
            return np.arange(len(rows))
        # It warns of an empty cluster, which EM survives.
        with _WARNING_FILTERS, warnings.catch_warnings(action="ignore"):
            some = features[:: len(rows) // _MOST_CLUSTERED + 1]
            centres = scipy.cluster.vq.kmeans2(some, number, minit="++", seed=rng)[0]
        return np.argmax(features @ centres.T - (centres**2).sum(axis=1) / 2, axis=1)

    def fresh(self, rng: Rng, number: int) -> Callable[[], Solution]:
        known, agreement = self.frames.known, np.zeros((number, number))
        labels = self._clusters(rng, np.arange(len(known)), number)
        np.add.at(agreement, (labels[known >= 0], known[known >= 0]), 1)
        labels = scipy.optimize.linear_sum_assignment(agreement, maximize=True)[1][labels]
        # A module with enough anchors starts from those alone, or it would drift from them.
        taught = np.bincount(known[known >= 0], minlength=number) >= ENOUGH_ANCHORS
        posterior = np.eye(number)[labels] * ((known >= 0) | ~taught[labels])[:, None]
        return functools.partial(self.run, posterior, 2 * self.regression.iterations)

    def _handed_on(self, solution: Solution, module: int) -> np.ndarray:
        """Returns labels [S] in which each segment of `module` has gone to its next best."""
        labels = solution.posterior.argmax(axis=1)
        segments = segment_numbers(labels, self.frames.first)
        totals = np.add.reduceat(solution.log_densities, np.unique(segments, return_index=True)[1])
        totals[:, module : module + 1] = -np.inf
        return np.where(labels == module, totals.argmax(axis=1)[segments], labels)

    def without(self, solution: Solution, module: int) -> Solution:
        posterior = np.eye(len(solution.transitions))[self._handed_on(solution, module)]
        return self.run(np.delete(posterior, module, axis=1))

    def renewed(self, rng: Rng, solution: Solution, module: int, attempt: int) -> Solution:
        """`module` takes a random stretch, or one half of a random module."""
        labels, frame = self._handed_on(solution, module), rng.integers(len(self.filled))
        rows = np.flatnonzero(labels == labels[frame])
        if rng.random() < 0.5:
            taken = np.abs(rows - frame) < self.segment_length * rng.uniform(0.3, 1)
        else:
            taken = self._clusters(rng, rows, 2) == 0
        labels[rows[taken]] = module
        return self.run(np.eye(max(len(solution.transitions), module + 1))[labels])

    def split(self, rng: Rng, solution: Solution, module: int) -> Solution:
        labels, number = solution.posterior.argmax(axis=1), len(solution.transitions)
        if (rows := np.flatnonzero(labels == module)).size:
            labels[rows[self._clusters(rng, rows, 2) == 0]] = number
        return self.run(np.eye(number + 1)[labels])

    def reshrunk(self, best: Solution) -> Solution:
        """Picks the shrinkage by cross-validation on long blocks of frames, with their labels.

        It stays as it is where anchors lead, since the likelihood would undo their meaning.
        """
        if self.unanchored < 1:
            return self.run(best.posterior)
        folds = np.arange(len(self.filled)) * _FOLDS // len(self.filled)
        masks = (folds == np.arange(_FOLDS)[:, None])[..., None]

        def held_out(pseudo_frames: float) -> float:
            self.pseudo_frames = pseudo_frames
            densities = (mask * self.run(best.posterior * ~mask, 1).log_densities for mask in masks)
            return float(np.sum(best.posterior * sum(densities)))

        self.pseudo_frames = max(_PSEUDO_FRAMES[::-1], key=held_out)
        return self.run(best.posterior)

    def finds(self, known: np.ndarray) -> float:
        """Returns the share of the anchors `known` [S] that are found from the other anchors."""
        blind, given, right = copy.copy(self), known >= 0, 0
        blind.frames, blind.unanchored = self.frames._replace(known=0 * known - 1), 1.0
        folds = np.where(given, (given.cumsum() - 1) * _FOLDS // given.sum(), -1)
        labels = np.eye(known.max() + 1)[known] * given[:, None]
        for fold in range(_FOLDS):
            path = blind.path(blind.run(labels * (folds != fold)[:, None], 1))
            right += np.sum((path == known) & (folds == fold))
        return right / given.sum()

    def refilled(self, rng: Rng, best: Solution, rounds: int) -> Solution:
        """Alternates EM with new draws of the missing cells (stochastic EM)."""
        for _ in range(rounds * self.holes):
            if (
                filled := self.regression.drawn(rng, self.frames, self.chain(best), self.path(best))
            ) is None:
                break
            self.pose(self.regression, filled)
            best = self.run(best.posterior, 2)
        return best
