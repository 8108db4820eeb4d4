"""A first guess at the labels, from a hidden Markov model over regressions.

Gradient descent on the recurrent model easily settles with two operations in one module. EM on
regressions of y_t on (y_{t-1}, x_t) is cheap enough to restart, and to try splits and merges.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_RESTARTS = 4
_ITERATIONS = 25
_MOVES_A_MODULE = 3
_PATIENCE = 4
_WORTHWHILE_GAIN = 2e-3  # nats a step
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
        prior: [N, N] the sticky transition matrix.
    """

    features: Array
    targets: Array
    usable: Array
    real: Array
    prior: Array


class _Solution(NamedTuple):
    """Where EM stands.

    Attributes:
        score: [] the log-likelihood a usable step.
        posterior: [T, B, N]
        transitions: [N, N]
        spread: [N] each module's mean log-variance.
        merit: [N] the nats by which each module beats the next best on its own steps.
    """

    score: Array
    posterior: Array
    transitions: Array
    spread: Array
    merit: Array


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


def _forward_backward(
    log_densities: Array, transitions: Array, real: Array
) -> tuple[Array, Array, Array]:
    """The E step. Returns the log-likelihood [], posterior [T, B, N] and pair counts [N, N]."""
    peaks = log_densities.max(axis=-1, keepdims=True)
    densities = jnp.exp(log_densities - peaks)

    def forward(predicted: Array, density: Array) -> tuple[Array, Any]:
        total = (predicted * density).sum(axis=-1, keepdims=True)
        filtered = predicted * density / total
        return filtered @ transitions, (filtered, total)

    def backward(message: Array, ratio: Array) -> tuple[Array, Array]:
        return (message * ratio) @ transitions.T, message

    uniform = jnp.full_like(densities[0], 1 / len(transitions))
    _, (filtered, totals) = lax.scan(forward, uniform, densities)
    ratios = densities / totals
    _, messages = lax.scan(backward, jnp.ones_like(uniform), ratios, reverse=True)
    arrivals = (messages * ratios * real[..., None])[1:]
    pairs = transitions * jnp.einsum("tbi,tbj->ij", filtered[:-1], arrivals)
    return (jnp.log(totals) + peaks).sum(), filtered * messages, pairs


@jax.jit
def _improve(problem: _Problem, posterior: Array) -> _Solution:
    """Runs EM from `posterior` [T, B, N] and the sticky prior."""
    number = len(problem.prior)

    def iterate(_: Array, now: _Solution) -> _Solution:
        log_densities, log_variances = _regress(problem, now.posterior)
        total, posterior, pairs = _forward_backward(log_densities, now.transitions, problem.real)
        counts = pairs + _PSEUDO_TRANSITIONS * problem.prior
        best = log_densities.max(axis=-1, keepdims=True)
        wins = jnp.arange(number) == log_densities.argmax(axis=-1, keepdims=True)
        second = jnp.where(wins, -jnp.inf, log_densities).max(axis=-1, keepdims=True)
        return _Solution(
            score=total / jnp.maximum(problem.usable.sum(dtype=total.dtype), 1),
            posterior=posterior,
            transitions=counts / counts.sum(axis=1, keepdims=True),
            spread=log_variances.mean(axis=1),
            merit=(wins * posterior * (best - second)).sum((0, 1)),
        )

    blank = jnp.zeros(number, posterior.dtype)
    with jax.default_matmul_precision("highest"):
        start = _Solution(blank[0], posterior, problem.prior, blank, blank)
        return lax.fori_loop(0, _ITERATIONS, iterate, start)


def _pose(ys: np.ndarray, inputs: np.ndarray, real: np.ndarray, prior: np.ndarray) -> _Problem:
    mostly_seen = np.isnan(ys).mean(axis=-1) <= 0.5
    usable = mostly_seen & np.roll(mostly_seen, 1, axis=1)
    usable[:, 0] = False
    targets = np.nan_to_num(ys)
    features = np.concatenate([np.roll(targets, 1, axis=1), inputs, np.ones_like(ys[..., :1])], -1)
    by_time = [jnp.asarray(x.swapaxes(0, 1)) for x in (features, targets, usable, real)]
    return _Problem(*by_time, jnp.asarray(prior, ys.dtype))  # type: ignore[call-arg]


def _with_curves(rng: np.random.Generator, problem: _Problem) -> _Problem:
    """Adds random Fourier features of the previous y (Rahimi and Recht 2007)."""
    size = problem.targets.shape[-1]
    directions = rng.normal(size=(size, _CURVES)) / np.sqrt(size)
    phases = rng.uniform(0, 2 * np.pi, _CURVES)
    features = np.asarray(problem.features)
    curves = np.cos(features[..., :size] @ directions + phases).astype(features.dtype)
    return problem._replace(features=jnp.concatenate([features, curves], axis=-1))


def _search(
    rng: np.random.Generator, problem: _Problem, block: int, starts: list[_Solution]
) -> _Solution:
    """Restarts EM from random blocks of labels, and repairs the best of those and `starts`."""
    (length, episodes), number = problem.real.shape, len(problem.prior)

    def random_blocks(choices: int) -> np.ndarray:
        labels = rng.integers(choices, size=(length, episodes))[np.arange(length) // block]
        return np.eye(choices, dtype=problem.targets.dtype)[labels]

    fresh = [_improve(problem, random_blocks(number)) for _ in range(_RESTARTS - len(starts))]
    best = max(starts + fresh, key=lambda solution: float(solution.score))
    failures = 0
    for _ in range(_MOVES_A_MODULE * number):
        # The module that would be missed least takes half the steps of one that fits badly.
        spare = int(np.argmin(best.merit))
        strained = [k for k in np.argsort(best.spread)[::-1].tolist() if k != spare]
        crowded = strained[failures % len(strained)]
        posterior = np.array(best.posterior)
        posterior[..., [spare, crowded]] = posterior[..., [crowded]] * random_blocks(2)
        tried = _improve(problem, posterior)
        failures = 0 if tried.score > best.score + _WORTHWHILE_GAIN else failures + 1
        best = tried if tried.score > best.score else best
        if failures == _PATIENCE:
            break
    return best


def guess_labels(
    rng: np.random.Generator,
    ys: np.ndarray,
    inputs: np.ndarray,
    real: np.ndarray,
    number: int,
    segment_length: float,
) -> np.ndarray:
    """Returns [B, T] labels below `number`, for standardised `ys` [B, T, D] and `inputs` [B, T, U].

    `real` [B, T] is false in the padding, where `ys` is NaN.
    """
    if number == 1:
        return np.zeros(real.shape, np.int32)
    leave = 1 / max(segment_length, number / (number - 1))
    prior = np.where(np.eye(number, dtype=bool), 1 - leave, leave / (number - 1))
    problem, block = _pose(ys, inputs, real, prior), round(1 / leave)
    best = _search(rng, problem, block, [])

    steps = int(problem.usable.sum())
    if steps > _STEPS_A_CURVE * _CURVES * number:
        problem = _with_curves(rng, problem)
        curved = _improve(problem, best.posterior)
        # Schwarz's criterion, for whether the operations really are nonlinear.
        if (
            steps * (curved.score - best.score)
            > number * _CURVES * ys.shape[-1] * np.log(steps) / 2
        ):
            best = _search(rng, problem, block, [curved])
    labels = np.asarray(best.posterior).argmax(axis=-1).T.astype(np.int32)
    labels[:, 0] = labels[:, min(1, real.shape[1] - 1)]  # the first step has no past to regress on
    return labels
