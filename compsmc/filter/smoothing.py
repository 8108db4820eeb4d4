"""Smoothers: p(state_t | later observations too), from a run's history."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from compsmc.filter import checks, keys
from compsmc.filter.model import Model, PyTree, require
from compsmc.filter.results import History, Result
from compsmc.filter.weights import take, weighted_mean


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Smoothed:
    """Weighted particles for every step.

    Attributes:
        particles: [T, M, ...] From `genealogy` and `backward_sample`, a column is a whole path.
        log_weights: [T, M] normalised in each row.
    """

    particles: PyTree
    log_weights: Array

    @property
    def mean(self) -> PyTree:
        """[T, ...] the mean of each floating-point leaf."""
        return jax.vmap(weighted_mean)(self.particles, jnp.exp(self.log_weights))


def _history(result: Result, with_ancestors: bool) -> History:
    if result.history is None:
        raise ValueError("Smoothing needs every step's particles: run with `history=True`.")
    if with_ancestors and result.history.ancestors is None:
        raise ValueError("Optimal transport leaves no ancestors to trace: use `backward_sample`.")
    return result.history


def genealogy(result: Result) -> Smoothed:
    """Traces the last K particles back through their ancestors, in O(T K).

    Far from the end all paths share a few ancestors, so there the answer is falsely certain.
    """
    return _genealogy(_history(result, with_ancestors=True))


@jax.jit
def _genealogy(history: History) -> Smoothed:
    last = history.log_weights[-1]
    _, lines = lax.scan(
        lambda line, ancestors: (take(ancestors, line), line),
        jnp.arange(last.size, dtype=jnp.int32),
        history.ancestors,
        reverse=True,
    )
    return Smoothed(jax.vmap(take)(history.particles, lines), jnp.broadcast_to(last, lines.shape))


def fixed_lag(result: Result, lag: int) -> Smoothed:
    """Returns p(state_t | y up to t + lag), in O(lag T K) (Kitagawa and Sato 2001)."""
    history = _history(result, with_ancestors=True)
    lag = min(checks.count("lag", lag, least=0), history.log_weights.shape[0] - 1)
    return _fixed_lag(history, lag)


@jax.jit
def _fixed_lag(history: History, lag: Array) -> Smoothed:
    length, number = history.log_weights.shape
    steps = jnp.arange(length)
    horizons = jnp.minimum(steps + lag, length - 1)

    def go_back(done: Array, lines: Array) -> Array:
        now = jnp.maximum(horizons - done, 0)
        parents = jax.vmap(take)(take(history.ancestors, now), lines)
        return jnp.where((now > steps)[:, None], parents, lines)

    lines = jnp.broadcast_to(jnp.arange(number, dtype=jnp.int32), (length, number))
    lines = lax.fori_loop(0, lag, go_back, lines)
    return Smoothed(jax.vmap(take)(history.particles, lines), history.log_weights[horizons])


def backward_sample(
    key: Array,
    model: Model,
    params: PyTree,
    result: Result,
    num_paths: int,
    *,
    inputs: PyTree = None,
) -> Smoothed:
    """Draws `num_paths` paths backward, in O(T K num_paths) (Godsill, Doucet and West 2004).

    It needs `log_step`, whole states in the history, and the `inputs` [T, ...] of the run.
    """
    require(model, "log_step", "Backward sampling")
    history, inputs = _history(result, with_ancestors=False), checks.as_arrays(inputs)
    checks.common_length(history=history.log_weights, inputs=inputs)
    num_paths = checks.count("num_paths", num_paths)
    return _backward_sample(key, model, params, history, inputs, num_paths)


@functools.partial(jax.jit, static_argnames=("model", "num_paths"))
def _backward_sample(
    key: Array, model: Model, params: PyTree, history: History, inputs: PyTree, num_paths: int
) -> Smoothed:
    log_step = require(model, "log_step", "Backward sampling")
    words, length = keys.seed_words(key), history.log_weights.shape[0]

    def go_back(later: PyTree, t: Array) -> tuple[PyTree, PyTree]:
        particles, log_weights = take((history.particles, history.log_weights), t)
        u = take(inputs, jnp.minimum(t + 1, length - 1))

        def draw(key: Array, child: PyTree) -> Array:
            links = jax.vmap(
                lambda parent: checks.log_density("log_step", log_step(params, parent, child, u))
            )(particles)
            logits = log_weights + jnp.where(t == length - 1, 0, links)
            return jax.random.categorical(key, jnp.where(logits < jnp.inf, logits, -jnp.inf))

        states = take(particles, keys.for_each(draw, keys.stream(words, t, 0), num_paths, later))
        return states, states

    unused = jax.tree.map(lambda x: jnp.repeat(x[-1, :1], num_paths, axis=0), history.particles)
    _, paths = lax.scan(go_back, unused, jnp.arange(length), reverse=True)
    log_weights = jnp.full((length, num_paths), -jnp.log(num_paths), history.log_weights.dtype)
    return Smoothed(paths, log_weights)
