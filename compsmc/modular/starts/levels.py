"""Starts from levels that jump under noise that carries on, as in Hamilton (1989).

An AR-HMM must take each jump for an error, and modules without feedback take the noise's wander for
further levels. Here y is its module's level, plus one autoregression that no switch interrupts.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from compsmc.modular.model import markov
from compsmc.modular.starts.base import MOST_MODULES, Brief, Found, Start
from compsmc.modular.starts.chains import Chains, pose_regression
from compsmc.modular.starts.frames import (
    interpolate_gaps,
    rank_by_use,
    sample_rows,
    scatter_labels,
    select_frames,
)
from compsmc.modular.starts.least_squares import Trimmed, autocorrelation_time
from compsmc.modular.starts.regression import Modules
from compsmc.modular.starts.search import Rng, prune, resize, restart


class _State(NamedTuple):
    """N levels, fitted to S frames.

    Attributes:
        levels: [N, D]
        pairs: [S, N, N] log-densities, by the last module and the present one.
        errors, trust: [S, D] whitened, and 0 at a glitch; and [S, 1] as in `Trimmed`.
    """

    levels: np.ndarray
    pairs: np.ndarray
    errors: np.ndarray
    trust: np.ndarray


class Levels(Chains):
    """Its `regression` has one lag, and serves only to tell glitches, copies and rounding."""

    def fit_modules(self, posterior: np.ndarray, last: Modules | None) -> Modules:
        """Fits the noise around the last levels, and then those by generalised least squares."""
        regression: Any = self.regression
        law, usable, size = regression.emission, regression.usable, regression.filled.shape[1]
        trust = (last.state if last else regression).trust * (usable * posterior.sum(1))[:, None]
        levels = posterior.T @ regression.filled / (posterior.sum(axis=0)[:, None] + 1e-3)
        means = posterior @ (last.state.levels if last else levels)
        # A line across a gap in y would pass through levels that never occurred.
        noise = interpolate_gaps(self.frames.ys - means, self.frames.first).astype(float)
        ys, weights = (np.stack([np.roll(x, 1, 0), x]) for x in (means + noise, posterior))
        noise = np.hstack([np.roll(noise, 1, 0), noise])
        moments = ((noise * trust).T @ noise + 1e-3 * np.eye(2 * size)) / (trust.sum() + 1)
        moments += np.diag(np.tile(regression.rounding + np.full(size, 1e-6), 2))
        # These two maps take the last noise and the present one to whitened errors.
        maps = np.linalg.inv(np.linalg.cholesky(moments))[size:].T.reshape(2, size, size)
        seen, trusted = np.sum(ys @ maps, axis=0), (weights * trust).mT.astype(float)
        gram = np.einsum("abij,abkl->ikjl", trusted[:, None] @ weights, maps[:, None] @ maps.mT)
        gram = gram.reshape(levels.size, -1) + np.eye(levels.size)
        levels = np.linalg.solve(gram, np.sum(trusted @ seen @ maps.mT, axis=0).ravel())
        before, now = (levels := levels.reshape(-1, size)) @ maps
        squares = cdist(seen, np.vstack(before[:, None] + now), "sqeuclidean").astype(np.float32)
        pairs = law.radial(squares, size) + float(np.log(np.diag(maps[1])).sum())
        pairs = (pairs * usable[:, None]).reshape(-1, len(now), len(now))
        errors = noise @ maps.reshape(-1, size) * usable[:, None]
        trust = law.trust(np.sum(errors**2, axis=1, keepdims=True), size)
        state, occam = _State(levels, pairs, errors * trust, trust), np.linalg.slogdet(gram)[1]
        return Modules(pairs.diagonal(0, 1, 2), state, -np.sum(levels**2) / 2, occam)

    def smooth(self, transitions: np.ndarray, modules: Modules) -> tuple[float, Any, Any]:
        found = markov.smooth(transitions, self.frames.first, modules.state.pairs)
        moves = np.tensordot(~self.frames.first, found.posterior, 1)
        return found.increments.sum(dtype=float), np.einsum("sij->sj", found.posterior), moves


@dataclasses.dataclass(frozen=True)
class FromLevels(Start):
    """Suits states that differ only in level. Its note `redundancy` is about 1 if it is right.

    Attributes:
        restarts: how many fresh starts the search takes.
        segment_length: taken if the user gives none.
        searched, finished: the most frames in the search's sample, and in the last.
    """

    restarts: int = 6
    segment_length: float = 20
    searched: int = 6000
    finished: int = 24_000

    def find(self, rng: Rng, brief: Brief) -> Found:
        brief.check_unlabelled("levels")
        if ((number := brief.num_modules) or 1) > MOST_MODULES:
            raise ValueError(f"start='levels' finds up to {MOST_MODULES} modules, not {number}.")
        given, seed = (brief.episodes, brief.known), int(rng.integers(2**31))
        some, rows = (sample_rows(seed, *given, most) for most in (self.searched, self.finished))
        posed = (pose_regression(Trimmed(), select_frames(*given, x), 1) for x in (some, rows))
        family, whole = (Levels(x, brief.segment_length or self.segment_length) for x in posed)
        grown = [] if number else [resize(rng, family, family.draw_fresh(rng, 1))]
        best = restart(rng, family, number or len(grown[0].merit), self.restarts, *grown)
        best = whole.extend(prune(family, best, family.needs), some, rows)
        labels = best.posterior.argmax(axis=1)
        path = scatter_labels(rank_by_use(np.bincount(labels))[labels], rows, len(brief.known))
        sizes = np.abs(errors := best.modules.state.errors)
        times = map(autocorrelation_time, (errors, sizes - sizes.mean(axis=0)))
        notes = {"redundancy": round(max(times), 2)}
        return Found(int(path.max()) + 1, path=path, notes=notes)
