"""EM for a sticky AR-HMM with tempered emissions, and its moves in the search."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy

from compsmc.modular.model import markov
from compsmc.modular.model.emissions import Emission
from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.model.outputs.columns import Columns
from compsmc.modular.starts.frames import Frames, interpolate_gaps, match_labels, number_segments
from compsmc.modular.starts.gradient_steps import GradientSteps
from compsmc.modular.starts.least_squares import LeastSquares
from compsmc.modular.starts.regression import Modules, Regression
from compsmc.modular.starts.search import Family, Rng
from compsmc.modular.starts.ties import find_copies, measure_rounding

_ROUNDS_OF_K_MEANS = 6
_FEWEST_ANCHORS, _FEWEST_POOLED = 20, 200


def pose_regression(emission: Any, frames: Frames, lags: int, redundancy: float = 1) -> Regression:
    """Returns the regression that suits `emission`, with straight lines across gaps."""
    if isinstance(emission, Gaussian):
        filled, copies = interpolate_gaps(frames.ys, frames.first), find_copies(frames.ys)
        ties: Any = {"copies": copies, "rounding": measure_rounding(frames.ys[~copies])}
        return LeastSquares(emission, frames, lags, filled, redundancy=redundancy, **ties)
    each = (emission,) * frames.ys.shape[1] if isinstance(emission, Emission) else emission
    filled = interpolate_gaps(Columns(each, 0).feed_back(frames.ys), frames.first)
    return GradientSteps(each, frames, lags, filled)


def count_transitions(path: np.ndarray, first: np.ndarray, number: int) -> np.ndarray:
    """Returns [N + 1, N] the Markov chain of `path` [S]. A module that it lacks stays unused."""
    counts, uses = np.zeros((number + 1, number)), np.bincount(path, minlength=number)
    np.add.at(counts, (np.where(first, -1, np.roll(path, 1)), path), 1)
    counts[-1] += 2 * uses / uses.mean()
    counts += Chains.pseudo_switches * ((uses > 0) + 1e-9)
    return counts / counts.sum(axis=1, keepdims=True)


class Solution(NamedTuple):
    """Where EM stands, for S frames and N modules.

    Attributes:
        posterior: [S, N]
        modules: as last fitted.
        transitions: [N + 1, N]; the last row is for a first frame.
        fit: [] log p(frames, parameters). The path's prior counts 1 / tempering times.
    """

    posterior: np.ndarray
    modules: Modules
    transitions: np.ndarray
    fit: float

    @property
    def merit(self) -> np.ndarray:
        """[N] each module's lead over the best of the others, on its own frames."""
        densities = self.modules.log_densities
        second, best = np.sort(densities, axis=1)[:, [-min(densities.shape[1], 2), -1]].T[..., None]
        return np.sum(self.posterior * (densities - np.where(densities == best, second, best)), 0)


@dataclasses.dataclass(frozen=True)
class Chains(Family[Solution]):
    """The sticky AR-HMMs of a `regression`'s frames. Scores are in nats.

    Attributes:
        segment_length: the mean under the transitions' prior, and the scale of fresh starts.
        tempering: the factor on the frames' log-densities.
        pseudo_frames: how many frames of the pooled fit each module is given.
        pseudo_switches: how many switches each pair of modules is given.
        charge: the nats taken from the score for each that the modules tell about the episodes.
        worth, share: a module is added unasked if it gains so many tempered nats a frame, or this
            share of what the others did on average. The latter finds those that all differ little.
        surcharge: it must also gain this times `charge` times its Occam's term, since redundant
            frames overstate any gain. Quasi-likelihood criteria scale their penalty alike.
        order: two modules flicker if their neighbours tell less than the first share of which is
            which, or than the second of what they tell of the clearest pair.
        moves: the most that a repair tries for each module.
        tick: called at each run of EM.
    """

    regression: Regression
    segment_length: float
    tempering: float = 1.0
    pseudo_frames: float = 3.0
    pseudo_switches: float = 0.1
    charge: float = 0.0
    worth: float = 0.01
    share: float = 0.25
    surcharge: float = 0.125
    order: tuple[float, float] = (0.02, 0.1)
    moves: int = 3
    tick: Callable[[], object] = int
    attempts, worthwhile = 6, 4.0

    @property
    def frames(self) -> Frames:
        """Those of the regression."""
        return self.regression.frames

    @property
    def kept(self) -> int:
        return int(self.frames.known.max()) + 1

    def regress(self, **fields: Any) -> "Chains":
        """Returns the family with other `fields` of its regression."""
        return dataclasses.replace(self, regression=dataclasses.replace(self.regression, **fields))

    def _weigh(self, modules: Modules) -> np.ndarray:
        evidence, known = self.tempering * modules.log_densities, self.frames.known[:, None]
        if not self.kept:
            return evidence
        allowed = (known < 0) | (known == np.arange(evidence.shape[1]))
        return np.where(allowed, evidence, markov.RULED_OUT)

    def fit_modules(self, posterior: np.ndarray, last: Modules | None) -> Modules:
        """The M step for `posterior` [S, N], going on from the `last` one."""
        return self.regression.fit(posterior, self.pseudo_frames, last and last.state)

    def smooth(self, transitions: np.ndarray, modules: Modules) -> tuple[float, Any, Any]:
        """The E step. Returns the log-likelihood, the posterior [S, N], and the moves [N, N]."""
        found = markov.smooth(transitions, self.frames.first, self._weigh(modules))
        moves = transitions[:-1] * (found.filtered[:-1].T @ found.ahead[1:])
        return found.increments.sum(dtype=float) / self.tempering, found.posterior, moves

    def run(
        self, posterior: np.ndarray, iterations: int | None = None, modules: Modules | None = None
    ) -> Solution:
        """Runs EM from `posterior` [S, N], whose rows may be zero. Given `modules` stay fixed."""
        self.tick()
        number, known, fixed = posterior.shape[1], self.frames.known[:, None], modules is not None
        posterior = np.where(known < 0, posterior, known == np.arange(number))
        odds = max(number - 1, 1) * (max(self.segment_length, 1.1) - 1)
        prior = self.pseudo_switches * np.where(np.eye(number + 1, number), odds, 1)
        transitions = prior / prior.sum(axis=1, keepdims=True)
        for _ in range(iterations or self.regression.iterations):
            if modules is None or not fixed:
                modules = self.fit_modules(posterior, modules)
            total, posterior, moves = self.smooth(transitions, modules)
            counts = prior + np.pad(moves, ((0, 1), (0, 0)))
            transitions = counts / counts.sum(axis=1, keepdims=True)
        assert modules is not None
        fit = np.nan_to_num(total + modules.log_prior, nan=-np.inf)
        return Solution(posterior, modules, transitions, float(fit))

    def extend(self, solution: Solution, some: Frames, times: int = 1) -> Solution:
        """Runs EM that many `times` as long, from a `solution` for `some` of its frames."""
        posterior = np.zeros((len(self.frames.rows), solution.posterior.shape[1]))
        posterior[np.searchsorted(self.frames.rows, some.rows)] = solution.posterior
        return self.run(posterior, times * self.regression.iterations)

    def find_path(self, solution: Solution) -> np.ndarray:
        """Returns [S] the most probable path."""
        evidence = self._weigh(solution.modules)
        return markov.viterbi(solution.transitions, self.frames.first, evidence)

    def flickers(self, solution: Solution) -> bool:
        """Whether neither the last module nor the next tells some two modules apart.

        Those are one state, with skewed or overdispersed noise. Anchored ones count as distinct.
        """
        moves = (solution.posterior.sum(axis=0)[:, None] + 1e-9) * solution.transitions[:-1]
        pairs = np.array([moves, moves.T])[:, np.tril_indices(len(moves), -1)]
        given, alone = (
            scipy.special.rel_entr(x, x.sum(axis=1, keepdims=True)).sum(axis=(1, 3))
            for x in (pairs, pairs.sum(axis=3, keepdims=True))
        )
        told = np.max(1 - given / alone, axis=0)[math.comb(self.kept, 2) :]
        return bool(np.any(told < max(self.order[0], self.order[1] * told.max(initial=0))))

    def score(self, solution: Solution) -> float:
        """Returns the fit, less the charge for modules that tell the episodes apart.

        The best-fitting model gives a common behaviour one module for each subject, and lumps rare
        ones together.
        """
        if not self.charge:
            return solution.fit
        edges = np.flatnonzero(np.diff(self.frames.owner, prepend=-1))
        # A short episode holds few modules in any case, so those are pooled with their neighbours.
        edges = edges[np.unique(edges // _FEWEST_POOLED, return_index=True)[1]]
        counts = np.add.reduceat(solution.posterior, edges, dtype=float)
        expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
        return solution.fit - self.charge * scipy.special.rel_entr(counts, expected).sum()

    def rate_evidence(self, solution: Solution) -> float:
        """Returns the fit less Occam's term, with successors drawn by how often each is entered.

        Learned transitions would reward twins, which together can model a duration.
        """
        stay, use = np.diag(solution.transitions), solution.posterior.sum(axis=0) + 1
        apart = 1 - np.eye(len(use))
        others = (use @ (apart * solution.transitions[:-1]) + 1e-9) * apart + 1e-12
        moves = np.diag(stay) + (1 - stay[:, None]) * others / others.sum(axis=1, keepdims=True)
        plain, modules = np.vstack([moves, use / use.sum()]), solution.modules
        return float(self.smooth(plain, modules)[0] + modules.log_prior - modules.occam / 2)

    def limit_moves(self, free: int) -> tuple[int, int]:
        return self.moves * free, 3 * free if self.charge else 4 + free // 2

    def needs(self, larger: Solution, smaller: Solution) -> bool:
        if self.charge:  # a wrong model has no twins
            return larger.fit - smaller.fit > 1
        return self.rate_evidence(larger) - self.rate_evidence(smaller) > 1

    def pays(self, larger: Solution, smaller: Solution) -> bool:
        before = self.rate_evidence(smaller)
        least = self.worth * len(larger.posterior) / self.tempering
        if (added := smaller.posterior.shape[1] - 1) and not self.kept:
            least = np.clip(self.share * (before - self._evidence_of_one) / added, 1, least)
        occam = larger.modules.occam - smaller.modules.occam
        least = max(least, self.surcharge * self.charge * occam)
        return not self.flickers(larger) and self.rate_evidence(larger) - before >= least

    @functools.cached_property
    def _evidence_of_one(self) -> float:
        return self.rate_evidence(self.run(np.ones((len(self.frames.first), 1))))

    def find_spare(self, solution: Solution, rng: Rng | None = None) -> int:
        """With `rng`, it may be one that would be missed a little more."""
        order = self.kept + np.argsort(solution.merit[self.kept :])
        return int(order[min(rng.geometric(0.35), len(order)) - 1 if rng else 0])

    @functools.cached_property
    def _views(self) -> list[np.ndarray]:
        return [self.regression.filled.clip(-4, 4), *self.regression.list_deviations()]

    def list_views(self, rng: Rng) -> list[np.ndarray]:
        """Returns statistics [S, ...] that may tell the modules apart."""
        return self._views

    def _cluster(self, rng: Rng, rows: np.ndarray, number: int) -> np.ndarray:
        """Groups the frames `rows` by k-means on a random mix of their local statistics."""
        width = max(int(self.segment_length * rng.uniform(0.4, 1)), 1)
        views = (scipy.ndimage.uniform_filter1d(x[rows], width, 0) for x in self.list_views(rng))
        features = np.hstack([(x - x.mean(0)) / (x.std(0) + 1e-3) * rng.random() for x in views])
        centres = features[rng.choice(len(rows), number, len(rows) < number)]
        for _ in range(_ROUNDS_OF_K_MEANS):
            labels = np.argmax(features @ centres.T - np.sum(centres**2, axis=1) / 2, axis=1)
            members = np.eye(number, dtype=features.dtype)[labels].T
            centres = members @ features / (members.sum(axis=1, keepdims=True) + 1e-6)
        return labels

    def draw_fresh(self, rng: Rng, number: int) -> Solution:
        known = self.frames.known
        labels = match_labels(self._cluster(rng, np.arange(len(known)), number), known, number)
        # A module with enough anchors starts from those alone, or it would drift from them.
        taught = np.bincount(known[known >= 0], minlength=number) >= _FEWEST_ANCHORS
        posterior = np.eye(number)[labels] * ~taught[labels, None]
        return self.run(posterior, 2 * self.regression.iterations)

    def _hand_on(self, solution: Solution, module: int) -> np.ndarray:
        """Returns labels [S] in which each segment of `module` has gone to its next best."""
        labels = solution.posterior.argmax(axis=1)
        segments = number_segments(labels, self.frames.first)
        edges = np.flatnonzero(np.diff(segments, prepend=-1))
        totals = np.add.reduceat(solution.modules.log_densities, edges)
        totals[:, module : module + 1] = -np.inf
        return np.where(labels == module, totals.argmax(axis=1)[segments], labels)

    def remove(self, solution: Solution, module: int) -> Solution:
        posterior = np.eye(solution.posterior.shape[1])[self._hand_on(solution, module)]
        return self.run(np.delete(posterior, module, axis=1))

    def renew(self, rng: Rng, solution: Solution, module: int, attempt: int) -> Solution:
        """`module` takes a random stretch, or one half of a random module."""
        labels = self._hand_on(solution, module)
        frame = rng.choice(np.flatnonzero((self.frames.known < 0) | (self.frames.known.min() >= 0)))
        rows = np.flatnonzero(labels == labels[frame])
        if rng.random() < 0.5:
            taken = np.abs(rows - frame) < self.segment_length * rng.uniform(0.3, 1)
        else:
            taken = self._cluster(rng, rows, 2) == 0
        labels[rows[taken]] = module
        return self.run(np.eye(max(solution.posterior.shape[1], module + 1))[labels])

    def split(self, rng: Rng, solution: Solution, module: int) -> Solution:
        labels, number = solution.posterior.argmax(axis=1), solution.posterior.shape[1]
        if (rows := np.flatnonzero(labels == module)).size:
            labels[rows[self._cluster(rng, rows, 2) == 0]] = number
        return self.run(np.eye(number + 1)[labels])
