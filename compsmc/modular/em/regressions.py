"""Modules as regressions of y_t on (y_{t-1}, x_t), under a sticky Markov chain."""

import copy
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from compsmc.modular.em.forward_backward import side_by_side
from compsmc.modular.em.steps import Solution, StepFamily, Steps
from compsmc.training.compiling import compiled

_ITERATIONS = 25
_CURVES = 48
_STEPS_A_CURVE = 10
_PSEUDO_STEPS = 1.0
_PSEUDO_TRANSITIONS = 10.0


class _Problem(NamedTuple):
    """T steps of B episodes.

    Attributes:
        features: [T, B, P] the previous y, the input and a one.
        targets: [T, B, D]
        usable: [T, B] whether most of this y and of the previous one were observed.
        real: [T, B] false in the padding.
        known: [T, B] a step's module if that is given, else -1.
        leave: [] the prior probability of a switch.
    """

    features: Array
    targets: Array
    usable: Array
    real: Array
    known: Array
    leave: Array


class _State(NamedTuple):
    """Where EM stands.

    Attributes:
        posterior: [T, B, N]
        transitions: [N, N]
        log_densities: [T, B, N]
        spread: [N] each module's mean log-variance.
    """

    posterior: Array
    transitions: Array
    log_densities: Array
    spread: Array


def _regress(problem: _Problem, posterior: Array) -> tuple[Array, Array]:
    """The M step. Returns log-densities [T, B, N] and log-variances [N, D]."""
    features, targets, usable = problem.features, problem.targets, problem.usable
    # Every module sees a little of every step, so none can collapse on a few.
    share = _PSEUDO_STEPS / jnp.maximum(usable.sum(dtype=targets.dtype), 1)

    def one(weights: Array) -> tuple[Array, Array]:
        weights = ((weights + share) * usable)[..., None]
        gram = jnp.einsum("tbp,tbq->pq", weights * features, features)
        ridge = 1e-4 * (1 + jnp.diag(gram))
        moments = jnp.einsum("tbp,tbd->pd", weights * features, targets)
        squares = (targets - features @ jnp.linalg.solve(gram + jnp.diag(ridge), moments)) ** 2
        variance = (weights * squares).sum((0, 1)) / (weights.sum() + 1e-6) + 1e-4
        return -0.5 * (squares @ (1 / variance) + jnp.log(variance).sum()), jnp.log(variance)

    log_densities, log_variances = lax.map(one, jnp.moveaxis(posterior, -1, 0))
    return jnp.moveaxis(log_densities, 0, -1) * usable[..., None], log_variances


@compiled()
def _improve(problem: _Problem, posterior: Array) -> Solution:
    """Runs EM from `posterior` [T, B, N]."""
    number, known = posterior.shape[-1], problem.known[..., None]
    modules, stay = jnp.arange(number), jnp.eye(number, dtype=posterior.dtype)
    ruled_out = (known >= 0) & (known != modules)
    prior = (1 - problem.leave) * stay + problem.leave / number

    def iterate(index: Array, carry: tuple[Array, _State]) -> tuple[Array, _State]:
        now = carry[1]
        log_densities, log_variances = _regress(problem, now.posterior)
        log_densities = jnp.where(ruled_out, -1e4, log_densities)
        # The last pass is scored under successors drawn by their overall use. Learned transitions
        # would reward twins, which together can model a duration.
        use = (now.posterior * problem.real[..., None]).sum((0, 1)) + 1
        plain = (1 - problem.leave) * stay + problem.leave * use / use.sum()
        transitions = jnp.where(index < _ITERATIONS, now.transitions, plain)
        uniform = jnp.full_like(use, 1 / number)
        total, filtered, posterior, ahead = side_by_side(
            lambda p: p @ transitions, uniform, log_densities
        )
        arrivals = (ahead * problem.real[..., None])[1:]
        pairs = transitions * jnp.einsum("tbi,tbj->ij", filtered[:-1], arrivals)
        posterior = jnp.where(index < _ITERATIONS, posterior, now.posterior)
        counts = pairs + _PSEUDO_TRANSITIONS * prior
        transitions = counts / counts.sum(axis=1, keepdims=True)
        return total, _State(posterior, transitions, log_densities, log_variances.mean(axis=1))

    start = _State(posterior, prior, posterior, stay[0])
    with jax.default_matmul_precision("highest"):
        total, state = lax.fori_loop(0, _ITERATIONS + 1, iterate, (stay[0, 0], start))
    best = state.log_densities.max(axis=-1, keepdims=True)
    wins = modules == state.log_densities.argmax(axis=-1, keepdims=True)
    second = jnp.where(wins, -1e4, state.log_densities).max(axis=-1, keepdims=True)
    return Solution(
        score=total / jnp.maximum(problem.usable.sum(dtype=total.dtype), 1),
        size=number * (problem.features.shape[-1] + 1) * problem.targets.shape[-1],
        merit=(wins * state.posterior * (best - second)).sum((0, 1)),
        state=state,
    )


class Regressions(StepFamily):
    """For `steps` whose segments last about `segment_length`."""

    def __init__(self, steps: Steps, segment_length: float) -> None:
        mostly_seen = np.isnan(steps.ys).mean(axis=-1) <= 0.5
        usable = mostly_seen & np.roll(mostly_seen, 1, axis=1)
        usable[:, 0] = False
        targets = np.nan_to_num(steps.ys)
        ones = np.ones_like(targets[..., :1])
        features = np.concatenate([np.roll(targets, 1, axis=1), steps.inputs, ones], axis=-1)
        parts = (features, targets, usable, steps.real, steps.known)
        leave = np.asarray(1 / segment_length, targets.dtype)
        self._problem = _Problem(
            *(jnp.asarray(x) for x in (*(p.swapaxes(0, 1) for p in parts), leave))
        )
        self._block = round(segment_length)
        self._steps, self.num_steps, self.kept = steps, int(usable.sum()), steps.kept

    def curved(self, rng: np.random.Generator, number: int) -> "Regressions | None":
        """Adds random Fourier features of the previous y (Rahimi and Recht 2007).

        Returns None if `number` modules would have too few steps for them.
        """
        if self.num_steps <= _STEPS_A_CURVE * _CURVES * number:
            return None
        size, features = self._problem.targets.shape[-1], np.asarray(self._problem.features)
        directions = rng.normal(size=(size, _CURVES)) / np.sqrt(size)
        phases = rng.uniform(0, 2 * np.pi, _CURVES)
        curves = np.cos(features[..., :size] @ directions + phases).astype(features.dtype)
        wider = copy.copy(self)
        wider._problem = self._problem._replace(features=jnp.concatenate([features, curves], -1))
        return wider

    def _from(self, posterior: np.ndarray) -> Solution:
        known = np.asarray(self._problem.known)[..., None]
        posterior = np.where(known < 0, posterior, known == np.arange(posterior.shape[-1]))
        return jax.device_get(_improve(self._problem, posterior.astype(self._problem.leave.dtype)))

    def _random_blocks(self, rng: np.random.Generator, choices: int) -> np.ndarray:
        shape = self._problem.real.shape
        return np.eye(choices)[
            rng.integers(choices, size=shape)[np.arange(shape[0]) // self._block]
        ]

    def fresh(self, rng: np.random.Generator, number: int) -> Callable[[], Solution]:
        return functools.partial(self._from, self._random_blocks(rng, number))

    def continued(self, solution: Solution) -> Solution:
        """Runs EM from the labels of a solution with other features."""
        return self._from(solution.state.posterior)

    def without(self, solution: Solution, module: int) -> Solution:
        posterior = np.delete(solution.state.posterior, module, axis=-1)
        heirs = np.delete(solution.state.log_densities, module, axis=-1).argmax(-1, keepdims=True)
        freed = solution.state.posterior[..., [module]]
        return self._from(posterior + freed * (heirs == np.arange(posterior.shape[-1])))

    def renewed(
        self, rng: np.random.Generator, solution: Solution, module: int, attempt: int
    ) -> Solution:
        """`module` takes half the steps of one that fits badly."""
        strained = [k for k in np.argsort(solution.state.spread)[::-1].tolist() if k != module]
        return self._halved(rng, solution, strained[attempt % len(strained)], module)

    def split(self, rng: np.random.Generator, solution: Solution, module: int) -> Solution:
        return self._halved(rng, solution, module, len(solution.merit))

    def _halved(
        self, rng: np.random.Generator, solution: Solution, crowded: int, module: int
    ) -> Solution:
        more = module == len(solution.merit)
        posterior = np.pad(solution.state.posterior, ((0, 0), (0, 0), (0, int(more))))
        posterior[..., [module, crowded]] = posterior[..., [crowded]] * self._random_blocks(rng, 2)
        return self._from(posterior)

    def labelled(self, solution: Solution) -> Steps:
        labels = solution.state.posterior.argmax(axis=-1).T.astype(np.int32)
        labels[:, 0] = labels[:, min(1, labels.shape[1] - 1)]  # it has no past to regress on
        return self._steps._replace(known=labels)
