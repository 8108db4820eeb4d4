"""Stochastic gradient ascent on the filter's log-likelihood."""

import dataclasses
import math
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from compsmc import filter as smc
from compsmc.estimate.problem import Problem
from compsmc.estimate.searches import Searched, check_between, check_count, step_scales

# Short memories: from a poor start the gradient shrinks by orders of magnitude.
_ADAM = optax.scale_by_adam(b1=0.7, b2=0.9, eps=1e-12)
_NEVER_RESAMPLE = ("expand", "merge", "beam", "viterbi")


class _Climbers(NamedTuple):
    vectors: Array
    last_safe: Array
    moments: Any


@dataclasses.dataclass(frozen=True)
class GradientAscent:
    """Adam with a cosine decay. Its answer is the mean of the last fifth of its steps.

    Attributes:
        steps: how many gradients each start takes.
        num_particles: for each of them.
        learning_rate: the first steps' length, as a share of each parameter's scale; less
            with more than three parameters.
        gradient: as for `smc.run`.
    """

    steps: int = 100
    num_particles: int = 250
    learning_rate: float = 0.25
    gradient: str | smc.GradientEstimator = "discounted"

    def __post_init__(self) -> None:
        check_count("steps", self.steps)
        check_count("num_particles", self.num_particles)
        check_between("learning_rate", self.learning_rate, 0, math.inf)

    def search(
        self, key: Array, problem: Problem, starts: np.ndarray, scales: np.ndarray
    ) -> Searched:
        """Climbs from `starts` [S, P], by steps in proportion to `scales` [P]."""
        vectors, scales = jnp.asarray(starts), step_scales(problem, scales)
        climbers, rows = _Climbers(vectors, vectors, _ADAM.init(vectors)), []
        for step in range(self.steps):
            rate = self.learning_rate * math.cos(math.pi / 2 * step / self.steps) ** 2
            climbers, row = _ascend(
                key,
                step,
                problem,
                climbers,
                rate * scales,
                number=self.num_particles,
                gradient=self.gradient,
            )
            rows.append(row)
        path, values, slopes = (
            np.stack(x, axis=1) for x in zip(*jax.device_get(rows), strict=True)
        )
        slopes = slopes[np.isfinite(values)]
        if (broken := 2 * (~np.isfinite(slopes)).sum(axis=0) > len(slopes)).any():
            warnings.warn(
                f"The gradient is mostly NaN in {problem.space.name_coordinates(broken)}. The "
                "count densities of compsmc.filter are safe where a rate or a count is 0; or use "
                "method='if2'.",
                smc.ModelWarning,
                stacklevel=4,
            )
        ends = path[:, -max(self.steps // 5, 1) :].mean(axis=1)
        return Searched(ends, path, values, ends)

    def extend(self, iterations: int | None) -> "GradientAscent":
        """Returns the settings that go on at the rate with which the last fifth began."""
        rate = self.learning_rate * math.cos(math.pi / 2 * 0.8) ** 2
        return dataclasses.replace(self, steps=iterations or self.steps, learning_rate=rate)


@smc.jit
def _ascend(
    key: Array,
    step: Array,
    problem: Problem,
    climbers: _Climbers,
    rates: Array,
    *,
    number: int,
    gradient: str | smc.GradientEstimator,
) -> tuple[_Climbers, tuple[Array, Array, Array]]:
    """Takes a step, and returns the old vectors [S, P], their values [S] and gradients [S, P]."""
    resamples = dict(problem.options)["method"] not in _NEVER_RESAMPLE
    options = {"gradient": gradient} if resamples else {}

    def objective(key: Array, unit: Array, vector: Array) -> tuple[Array, Array]:
        out = problem.run(key, unit, vector, number, **options)
        # After a failure the total has no gradient, but the other steps still show the way.
        return jnp.where(jnp.isfinite(out.increments), out.increments, 0).sum(), out.log_likelihood

    vectors = climbers.vectors
    parts, terms = problem.over_units(
        jax.grad(objective, 2, has_aux=True), jax.random.fold_in(key, step), vectors
    )
    slopes = jnp.zeros_like(vectors).at[:, problem.blocks].add(parts)
    values = terms.sum(axis=1)
    finite = jnp.isfinite(slopes)
    direction, moments = _ADAM.update(
        jnp.where(finite, slopes, 0).clip(-1e15, 1e15), climbers.moments
    )
    # Where there is no gradient at all, go halfway back.
    lost = ~(finite & (slopes != 0)).any(axis=1, keepdims=True)
    moved = jnp.where(lost, (vectors + climbers.last_safe) / 2, vectors + rates * direction)
    last_safe = jnp.where(lost, climbers.last_safe, vectors)
    return _Climbers(moved, last_safe, moments), (vectors, values, slopes)
