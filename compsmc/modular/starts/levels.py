"""Starts from levels that jump under noise that carries on, as in Hamilton (1989).

An AR-HMM must take each jump for an error, and modules without feedback take the noise's wander for
further levels. Here y is its module's level, plus noise n that no switch interrupts:

    n[t] = A n[t - 1] + e[t] - echo e[t - 1],  with heavy-tailed errors e.

With A near 1 and an echo, that is white noise on a baseline that drifts.
"""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array, lax

from compsmc.modular.model import markov
from compsmc.modular.model.emissions.student_t import StudentT
from compsmc.modular.starts.base import MOST_MODULES, Brief, Found, Start
from compsmc.modular.starts.chains import Chains, pose_regression
from compsmc.modular.starts.frames import interpolate_gaps, rank_by_use, scatter_labels
from compsmc.modular.starts.regression import Modules
from compsmc.modular.starts.search import Rng, prune, resize, restart
from compsmc.training.compiling import compiled
from compsmc.training.devices import on_host


class _State(NamedTuple):
    """`levels` [N, D]; log-densities [S, N, N] by the last module and this one; `trust` [S, 1]."""

    levels: np.ndarray
    pairs: np.ndarray
    trust: np.ndarray


@on_host()
@compiled("law")
def _score_pairs(
    law: StudentT, seen: Array, usable: Array, means: Array, moves: Array, echo: Array
) -> Array:
    """Returns [S, N, N] the log-densities of `seen` [S, D], given the `means` [N, N, D] of pairs.

    An error echoes for ever, so each module keeps the mean one of the paths into it (Kim 1994).
    """

    def step(last: Any, now: Any) -> Any:
        errors = (now[0] - means) * now[1] + echo * last[1][:, None]
        logs = law.radial(jnp.sum(errors**2, axis=2), len(now[0])) * now[1]
        total = (joint := last[0][:, None] * moves * jnp.exp(logs - logs.max()) + 1e-30).sum(0)
        return (total / total.sum(), jnp.sum((joint / total)[..., None] * errors, axis=0)), logs

    return lax.scan(step, (moves.mean(axis=0), 0 * means[0]), (seen, usable))[1]


@dataclasses.dataclass(frozen=True)
class Levels(Chains):
    """Its `regression` has one lag, and serves only to tell glitches, copies and rounding.

    Attributes:
        worth: as in `Chains`. It is higher, since this EM's gains are rough.
        echoes: those that are tried.
        spans: a fresh start sees y less its running mean, over one of these numbers of segments.
    """

    worth: float = 0.02
    echoes: tuple[float, ...] = (0.0, 0.4, 0.65, 0.8, 0.9)
    spans: tuple[int, ...] = (6, 12, 24, 100)

    def _ring(self, values: np.ndarray, echo: float) -> np.ndarray:
        """Returns [2, S, F] the last `values` [S, F] and the present ones, with their echoes."""
        both = np.stack([np.roll(values, 1, 0), values]) * self.regression.usable[:, None]
        return scipy.signal.lfilter([1], [1, -echo], both, axis=1) if echo else both

    def _fit_noise(self, noise: np.ndarray, trust: np.ndarray, echo: float) -> tuple[Any, ...]:
        """Returns the log of the errors' precision, the `echo`, maps [2, D, D], and errors [S, D].

        The maps take the last noise and the present one to whitened errors.
        """
        size, both = noise.shape[1], np.hstack([*self._ring(noise, echo)])
        moments = ((both * trust).T @ both + 1e-3 * np.eye(2 * size)) / (trust.sum() + 1)
        moments += np.diag(np.tile(self.regression.rounding + np.full(size, 1e-6), 2))  # type: ignore[attr-defined]
        maps = np.linalg.inv(np.linalg.cholesky(moments))[size:].T
        return np.log(np.diag(maps[size:])).sum(), echo, maps.reshape(2, size, size), both @ maps

    def fit_modules(self, posterior: np.ndarray, last: Modules | None) -> Modules:
        """Fits the noise around the last levels, and then those by generalised least squares."""
        regression: Any = self.regression
        law, usable, number = regression.emission, regression.usable, posterior.shape[1]
        # Shares of several levels would follow the noise, and make it seem smaller than it is.
        labels = np.eye(number)[posterior.argmax(axis=1)] * posterior.any(axis=1, keepdims=True)
        # At first every frame is trusted, or the jumps would pass for glitches.
        trust = (last.state.trust if last else 1) * (usable * labels.sum(1))[:, None]
        uses = labels.sum(axis=0)[:, None] + 1e-3
        levels = last.state.levels if last else labels.T @ regression.filled / uses
        # A line across a gap in y would pass through levels that never occurred.
        noise = interpolate_gaps(self.frames.ys - (means := labels @ levels), self.frames.first)
        scale, echo, maps, errors = max(self._fit_noise(noise, trust, x) for x in self.echoes)
        trusted = ((weights := self._ring(labels, echo)) * trust).mT
        gram = np.einsum("abij,abkl->ikjl", trusted[:, None] @ weights, maps[:, None] @ maps.mT)
        gram = gram.reshape(levels.size, -1) + np.eye(levels.size)
        slope = np.sum(trusted @ errors @ maps.mT, axis=0) - levels
        levels = levels + np.linalg.solve(gram, slope.ravel()).reshape(levels.shape)
        seen, (before, now) = np.sum(self._ring(means + noise, 0) @ maps, axis=0), levels @ maps
        moves = np.eye(number) + 1 / (self.segment_length * number)
        pairs = np.asarray(_score_pairs(law, seen, usable, before[:, None] + now, moves, echo))
        pairs = pairs + np.float32(scale) * usable[:, None, None]
        trust = law.trust(np.sum(errors**2, axis=1, keepdims=True), errors.shape[1])
        state, occam = _State(levels, pairs, trust), np.linalg.slogdet(gram)[1]
        return Modules(pairs.diagonal(0, 1, 2), state, -np.sum(levels**2) / 2, occam)

    def smooth(self, transitions: np.ndarray, modules: Modules) -> tuple[float, Any, Any]:
        found = markov.smooth(transitions, self.frames.first, modules.state.pairs)
        moves = np.tensordot(~self.frames.first, found.posterior, 1)
        return found.increments.sum(dtype=float), np.einsum("sij->sj", found.posterior), moves

    def list_views(self, rng: Rng) -> list[np.ndarray]:
        ys, width = self.regression.filled.clip(-4, 4), rng.choice(self.spans) * self.segment_length
        return [ys - scipy.ndimage.uniform_filter1d(ys, int(width), 0)]


@dataclasses.dataclass(frozen=True)
class FromLevels(Start):
    """Suits states that differ only in level, however their baseline drifts.

    Attributes:
        restarts: how many fresh starts the search takes.
        guess, segment_length: the first count and length, if the user gives none.
        searched, finished: the most frames in the search's sample, and in the last.
    """

    restarts: int = 6
    guess: int = 4
    segment_length: float = 20
    searched: int = 6000
    finished: int = 24_000

    def find(self, rng: Rng, brief: Brief) -> Found:
        brief.check_unlabelled("levels")
        if ((number := brief.num_modules) or 1) > MOST_MODULES:
            raise ValueError(f"start='levels' finds up to {MOST_MODULES} modules, not {number}.")
        some, more = brief.sample(rng, self.searched, self.finished)
        posed = (pose_regression(StudentT(), frames, 1) for frames in (some, more))
        family, whole = (Levels(x, brief.segment_length or self.segment_length) for x in posed)
        best = restart(rng, family, number or self.guess, self.restarts)
        if not number:  # Under drift a second level may gain nothing without the third.
            both = family.draw_fresh(rng, 1), resize(rng, family, best)
            best = max(both, key=family.rate_evidence)
        labels = whole.extend(prune(family, best, family.needs), some).posterior.argmax(1)
        path = scatter_labels(rank_by_use(np.bincount(labels))[labels], more.rows, len(brief.known))
        return Found(int(path.max()) + 1, path=path)
