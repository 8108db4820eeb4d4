"""EM for a sticky AR-HMM with tempered emissions, whose modules shrink towards their pooled fit.

It works on whitened features and whitened residuals of the pooled regression. There the prior is a
multiple of the identity, and float32 suffices however smooth or redundant the columns are.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_PSEUDO_SWITCHES = 0.5  # for each pair of modules
_RULED_OUT = 1e9


class Frames(NamedTuple):
    """S standardised frames: stretches of the episodes, end to end.

    Attributes:
        ys: [S, D], NaN where unobserved.
        inputs: [S, U]
        first: [S] true where a stretch begins.
        owner: [S] the episode, counted from 0 among those that occur.
        known: [S] a frame's module if that is given, else -1.
    """

    ys: np.ndarray
    inputs: np.ndarray
    first: np.ndarray
    owner: np.ndarray
    known: np.ndarray


class Chain(NamedTuple):
    """An AR-HMM: y_t ~ N([x_t, y_{t-1}, 1] @ weights[z_t], covariance[z_t]).

    Attributes:
        weights: [N, U + D + 1, D]
        covariance: [N, D, D]
        transitions: [N + 1, N]; the last row is for the first frame.
        before: [D, D] the covariance of the y before the first.
    """

    weights: Any
    covariance: Any
    transitions: Any
    before: Any


class Basis(NamedTuple):
    """The pooled regression. Features f = [x, y before, 1] and y are whitened to
    g = f @ features and r = (y - g @ pooled) @ inv(residuals).

    Attributes:
        features: [P, P]
        pooled: [P, D]
        residuals: [D, D] upper triangular.
        before: [D, D] the covariance of y.
    """

    features: np.ndarray
    pooled: np.ndarray
    residuals: np.ndarray
    before: np.ndarray


class Problem(NamedTuple):
    """What EM sees of S frames.

    Attributes:
        rows: [S, P + D] whitened features and residuals; zero where a frame is not usable.
        usable: [S] 1 if a frame has one before it, and is not deep in a gap.
        first, known: [S] as in `Frames`.
        floor: [D, D] the least covariance, whitened.
        coupled: [D, D] 1 where a covariance may differ from 0.
        leave: [] the prior probability of a switch.
        pseudo_frames: [] how many frames of the pooled fit each module is given.
    """

    rows: Any
    usable: Any
    first: Any
    known: Any
    floor: Any
    coupled: Any
    leave: Any
    pseudo_frames: Any


class Solution(NamedTuple):
    """Where EM stands, in whitened terms.

    Attributes:
        posterior, log_densities: [S, N]
        weights: [N, P, D]
        covariance: [N, D, D]
        transitions: [N, N]
        fit: [] log p(frames, parameters). The path's prior counts 1 / tempering times.
        occam: [] what integrating the parameters out would take from that, by Laplace's method.
    """

    posterior: Any
    log_densities: Any
    weights: Any
    covariance: Any
    transitions: Any
    fit: Any
    occam: Any


def pose_problem(
    frames: Frames, filled: np.ndarray, segment_length: float, full: bool, pseudo_frames: float
) -> tuple[Problem, Basis]:
    """Whitens `frames`, whose ys are `filled` [S, D] in the gaps."""
    ys, seen = filled.astype(np.float64), ~np.isnan(frames.ys).all(axis=1)
    near = np.convolve(seen, np.ones(5))[2:-2] > 0
    usable = near & ~frames.first
    features = np.column_stack([frames.inputs, np.roll(ys, 1, axis=0), np.ones(len(ys))])
    features, targets = features * usable[:, None], ys * usable[:, None]
    count, width, size = max(usable.sum(), 1), features.shape[1], ys.shape[1]
    # With few frames the pooled fit needs a prior too.
    scarcity = max(1 - count / (5 * width), 0)
    gram = features.T @ features / count + (1e-4 + scarcity * width / count) * np.eye(width)
    whitening = np.linalg.inv(np.linalg.cholesky(gram)).T
    features = features @ whitening
    pooled = features.T @ targets / count
    residuals = targets - features @ pooled
    coupled = np.ones((size, size)) if full else np.eye(size)
    spread = coupled * (residuals.T @ residuals + scarcity * np.eye(size)) / (count + scarcity)
    floor = np.diag(1e-3 * np.diag(spread) + 1e-6)
    root = np.linalg.cholesky(spread + floor).T
    inverse = np.linalg.inv(root)
    rows = np.column_stack([features, residuals @ inverse])
    floats = (
        rows,
        usable,
        inverse.T @ floor @ inverse,
        coupled,
        1 / max(segment_length, 1.1),
        pseudo_frames,
    )
    arrays = [jnp.asarray(x, jnp.float32) for x in floats]
    before = (ys.T @ ys + np.eye(size)) / (len(ys) + 1)
    return (
        Problem._make([*arrays[:2], *map(jnp.asarray, (frames.first, frames.known)), *arrays[2:]]),
        Basis(whitening, pooled, root, before),
    )


def unwhitened(solution: Solution, basis: Basis) -> Chain:
    """Returns the AR-HMM of `solution`."""
    use = solution.posterior.sum(axis=0) + 1
    return Chain(
        weights=basis.features @ (basis.pooled + solution.weights @ basis.residuals),
        covariance=basis.residuals.T @ solution.covariance @ basis.residuals,
        transitions=np.vstack([solution.transitions, use / use.sum()]),
        before=basis.before,
    )


def _regress(problem: Problem, posterior: Array) -> tuple[Array, ...]:
    """One module's M step: log-densities [S], weights, covariance, log-prior and Occam's term."""
    size, prior = len(problem.floor), problem.pseudo_frames
    rows, count = problem.rows, posterior @ problem.usable
    width, unit = rows.shape[1] - size, jnp.eye(size, dtype=rows.dtype)
    moments = (rows * posterior[:, None]).T @ rows
    gram = jnp.linalg.cholesky(moments[:width, :width] / prior + jnp.eye(width, dtype=rows.dtype))
    weights = jax.scipy.linalg.cho_solve((gram, True), moments[:width, width:] / prior)
    # The floor counts as noise on every frame, so a column without any favours no module.
    squares = moments[width:, width:] - moments[width:, :width] @ weights + count * problem.floor
    covariance = problem.coupled * ((squares + squares.T) / 2 + prior * unit) / (count + prior)
    root = jnp.linalg.cholesky(covariance)
    inverse = jax.scipy.linalg.solve_triangular(root, unit, lower=True).T
    log_scale = jnp.log(jnp.diag(root)).sum()
    whitening = jnp.concatenate([-weights, unit]) @ inverse
    squared = jnp.sum((rows @ whitening) ** 2, axis=1) + jnp.sum(
        inverse * (problem.floor @ inverse)
    )
    log_prior = -prior * (log_scale + (jnp.sum(whitening**2) - size) / 2)
    occam = size * jnp.log(jnp.diag(gram)).sum()
    occam += (problem.coupled.sum() + size) / 4 * jnp.log1p(count / prior)
    return (-squared / 2 - log_scale) * problem.usable, weights, covariance, log_prior, occam


def _forward_backward(
    log_densities: Array, transitions: Array, first: Array
) -> tuple[Array, Array, Array]:
    """The E step. Returns the log-likelihood [], posterior [S, N] and pair counts [N, N]."""
    peaks = log_densities.max(axis=1, keepdims=True)
    densities, ones = jnp.exp(log_densities - peaks), jnp.ones_like(transitions[0])

    def forward(before: Array, now: tuple[Array, Array]) -> Any:
        joint = jnp.where(now[1], 1 / len(ones), before @ transitions) * now[0]
        return joint / joint.sum(), (joint / joint.sum(), joint.sum())

    def backward(message: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.where(now[1], 1, transitions @ (message * now[0])), message

    _, (filtered, totals) = lax.scan(forward, ones, (densities, first))
    ratios = densities / totals[:, None]
    _, messages = lax.scan(backward, ones, (ratios, first), reverse=True)
    pairs = transitions * (filtered[:-1].T @ (messages * ratios * ~first[:, None])[1:])
    return jnp.log(totals).sum() + peaks.sum(), filtered * messages, pairs


def _allowed(problem: Problem, log_densities: Array) -> Array:
    known = problem.known[:, None]
    others = (known >= 0) & (known != jnp.arange(log_densities.shape[1]))
    return jnp.where(others, -_RULED_OUT, log_densities)


@jax.jit
def improve(problem: Problem, posterior: Array, tempering: Array, iterations: Array) -> Solution:
    """Runs EM from `posterior` [S, N], in which a frame's row may be all zeros."""
    number = posterior.shape[1]
    stay = jnp.eye(number, dtype=posterior.dtype)
    prior = _PSEUDO_SWITCHES * (1 - stay + stay * max(number - 1, 1) * (1 / problem.leave - 1))

    def iterate(posterior: Array, counts: Array) -> Solution:
        fits = lax.map(functools.partial(_regress, problem), posterior.T)
        log_densities, transitions = fits[0].T, counts / counts.sum(axis=1, keepdims=True)
        total, posterior, pairs = _forward_backward(
            _allowed(problem, tempering * log_densities), transitions, problem.first
        )
        scores = total / tempering + fits[3].sum(), fits[4].sum()
        return Solution(posterior, log_densities, fits[1], fits[2], pairs + prior, *scores)

    with jax.default_matmul_precision("highest"):
        shapes = jax.eval_shape(iterate, posterior, prior)
        blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
        start = blank._replace(posterior=posterior, transitions=prior)
        end = lax.fori_loop(0, iterations, lambda _, s: iterate(s.posterior, s.transitions), start)
    return end._replace(transitions=end.transitions / end.transitions.sum(axis=1, keepdims=True))


@jax.jit
def decode(problem: Problem, solution: Solution, tempering: Array) -> Array:
    """Returns [S] the most probable path, by Viterbi's algorithm."""
    log_transitions = jnp.log(solution.transitions)

    def forward(best: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        paths = (best - best.max())[:, None] + jnp.where(now[1], 0, log_transitions)
        return paths.max(axis=0) + now[0], paths.argmax(axis=0)

    scores = _allowed(problem, tempering * solution.log_densities)
    last, parents = lax.scan(forward, 0 * log_transitions[0], (scores, problem.first))
    return lax.scan(lambda k, row: (row[k], k), last.argmax(), parents, reverse=True)[1]
