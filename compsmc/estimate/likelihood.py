"""The filter's log-likelihood at many points, its noise, and the scales on which it changes."""

import math
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy import special

from compsmc import filter as smc
from compsmc.estimate.problem import Problem
from compsmc.training.devices import on_accelerator

_LARGEST_LOG = 30.0
_FEW_PARTICLES = 128
COLLAPSED = (
    "the filter's weights collapse onto a few particles, so its likelihood is far off. Use more "
    "particles, a guided filter, or fewer observed dimensions."
)


@smc.jit
def _run_batch(key: Array, batch: Array, problem: Problem, vectors: Array, *, number: int) -> tuple:
    def one(key: Array, unit: Array, vector: Array) -> tuple[Array, Array]:
        out = problem.run(key, unit, vector, number)
        return out.log_likelihood, out.collapsed_at >= 0

    return problem.over_units(one, jax.random.fold_in(key, batch), vectors)


class Likelihood:
    """Evaluates `problem` with `num_particles`, and new random numbers at each call.

    Attributes:
        random: NumPy's generator, for whatever chooses the points.
        collapsed: [N] whether the weights collapsed, in each run of the last call.
    """

    def __init__(self, key: Array, problem: Problem, num_particles: int) -> None:
        self.problem, self.num_particles = problem, num_particles
        self._key, seed_key = jax.random.split(key)
        self.random = np.random.default_rng(np.asarray(jax.random.bits(seed_key, (4,))))
        self._batches = 0
        self.collapsed: Any = None

    def terms(self, vectors: np.ndarray) -> np.ndarray:
        """Returns [N, U] each series' log-likelihood at `vectors` [N, P]."""
        size, found = 32 if on_accelerator() else 4, []  # one size, which compiles once
        for begin in range(0, len(vectors), size):
            rows = np.take(vectors, range(begin, begin + size), axis=0, mode="clip")
            given = self._key, self._batches, self.problem, rows
            found.append(_run_batch(*given, number=self.num_particles))
            self._batches += 1
        terms, collapsed = (np.concatenate(x)[: len(vectors)] for x in zip(*found, strict=True))
        self.collapsed = collapsed.any(axis=1)
        if self._batches <= len(found) and np.isnan(terms[0]).any():
            # float32 is too coarse at the start. Outside `jit`, the filter says how.
            unit = np.isnan(terms[0]).argmax()
            self.problem.run(
                self._key, unit, vectors[0][self.problem.blocks[unit]], self.num_particles
            )
        return np.where(np.isnan(terms), -np.inf, terms).astype(float)

    def repeat_terms(self, vectors: np.ndarray, count: int) -> np.ndarray:
        """Returns [N, count, U] independent estimates."""
        return self.terms(np.repeat(vectors, count, axis=0)).reshape(len(vectors), count, -1)

    def average(self, vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns [N] the log of the mean of `count` likelihoods, and [N] its jackknife error."""
        terms = self.repeat_terms(vectors, count)
        # Averaged within each series, whose estimates are less noisy than their product.
        values = (special.logsumexp(terms, axis=1) - math.log(count)).sum(axis=1)
        without = [special.logsumexp(np.delete(terms, i, axis=1), axis=1) for i in range(count)]
        with np.errstate(invalid="ignore"):
            return values, np.sqrt((count - 1) * np.var(without, axis=0).sum(axis=1))

    def find_variance(self, vector: np.ndarray, count: int) -> np.ndarray:
        """Returns [U] the variance of each series' estimate at `vector` [P]; inf if one fails."""
        terms = self.repeat_terms(vector[None], count)[0]
        with np.errstate(invalid="ignore"):
            return np.where(np.isfinite(terms).all(axis=0), terms.var(axis=0, ddof=1), np.inf)

    def scatter_starts(self, first: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns [count, P] `first` [P] and points around it, and [P] the scales there."""
        scales = self.find_scales(first)
        # Opposite pairs, so that some start lies to either side in each parameter.
        shifts = self.random.normal(size=(count // 2, 1, first.size)) * [[1], [-1]]
        shifts = shifts.reshape(-1, first.size)[: count - 1] * scales / math.sqrt(first.size)
        return np.concatenate([[first], first + shifts]), scales

    def find_scales(self, vector: np.ndarray) -> np.ndarray:
        """Returns [P] how far each coordinate can move from `vector` [P] before the fit is lost.

        That is 1, or less if the likelihood bends by more than half a nat an observation. A
        coordinate too large to be a logarithm begins at half its size.
        """
        if self.num_particles > _FEW_PARTICLES and self.problem.blocks.shape[1] > 4:
            # Only then do the runs cost more than compiling for another number of particles.
            key = jax.random.key(self.random.integers(2**31))
            return Likelihood(key, self.problem, _FEW_PARTICLES).find_scales(vector)
        blocks, lengths = np.asarray(self.problem.blocks), np.asarray(self.problem.live).sum(axis=1)
        scales = np.where(np.abs(vector) > _LARGEST_LOG, np.abs(vector) / 2, 1.0)
        centre = self.repeat_terms(vector[None], 4)[0]
        if not np.isfinite(centre).all():
            return scales
        # A column of `blocks` is one shared coordinate, or each series' own.
        shared = (blocks == blocks[0]).all(axis=0)
        columns = list(range(blocks.shape[1]))
        for _ in range(6):
            moves = np.zeros((len(columns), len(vector)))
            for move, column in zip(moves, columns, strict=True):
                move[blocks[:, column]] = scales[blocks[:, column]]
            sides = self.terms(np.concatenate([vector + moves, vector - moves]))
            ups, downs = np.split(np.maximum(sides, -1e30) - centre.mean(axis=0), 2)
            # On a steep slope, or amid noise, a large bend says nothing of the scale.
            allowed = np.maximum(lengths / 2 + 4 * centre.std(axis=0), 2 * np.maximum(ups, downs))
            for column, excess in zip(list(columns), -(ups + downs) / 2 / allowed, strict=True):
                excess = np.full_like(excess, np.median(excess)) if shared[column] else excess
                factors = np.where(excess > 2, np.maximum(excess, 1) ** -0.5, 1).clip(0.25)
                scales[blocks[:, column]] *= factors
                if factors.min() > 0.5:
                    columns.remove(column)
            if not columns:
                break
        return scales
