"""Smoothers: p(state_t | later observations too), from a run's history."""

import dataclasses
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from compsmc.filter import checks, keys
from compsmc.filter.compiling import jit
from compsmc.filter.model import Model, ModelWarning, PyTree, require
from compsmc.filter.results import History, Result, rests_on_fault, warn_of_collapse
from compsmc.filter.unscored_entries import find_unscored_entries, name_entries
from compsmc.filter.weights import take, unless_failed, weighted_mean


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Smoothed:
    """Weighted particles for every step.

    Attributes:
        particles: [T, M, ...] From `genealogy` and `backward_sample`, a column is a whole path.
        log_weights: [T, M] normalised in each row.
        failed: [T] whether a row rests on a step at which the filter failed or collapsed;
            None means no.
    """

    particles: PyTree
    log_weights: Array
    failed: Array | None = None

    @property
    def mean(self) -> PyTree:
        """[T, ...] the mean of each leaf; NaN where `failed`."""
        means = jax.vmap(weighted_mean)(self.particles, jnp.exp(self.log_weights))
        return means if self.failed is None else jax.vmap(unless_failed)(self.failed, means)


def _mark_faults(smoothed: Smoothed, result: Result, lag: int | None = None) -> Smoothed:
    """Fills in `failed`, for rows that see `lag` steps ahead, or else to the end."""
    length = len(smoothed.log_weights)
    horizons = jnp.arange(length) + (length if lag is None else lag)
    return dataclasses.replace(smoothed, failed=rests_on_fault(result, horizons))


def _history(result: Result, with_ancestors: bool) -> History:
    if result.history is None:
        raise ValueError("Smoothing needs every step's particles: run with `history=True`.")
    if with_ancestors and result.history.ancestors is None:
        raise ValueError("Optimal transport leaves no ancestors to trace: use `backward_sample`.")
    warn_of_collapse(result, "the smoothed means that rest on it are NaN")
    return result.history


def genealogy(result: Result) -> Smoothed:
    """Traces the last K particles back through their ancestors, in O(T K).

    Far from the end all paths share a few ancestors, so there the answer is falsely certain.
    """
    return _mark_faults(_genealogy(_history(result, with_ancestors=True)), result)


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
    return _mark_faults(_fixed_lag(history, lag), result, lag)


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

    A part of the state that `log_step` does not score, such as one that moves without noise, fits
    only the parent that made it. The paths then follow their ancestors, as in `genealogy`, and
    outside `jit` a `ModelWarning` says so.
    """
    require(model, "log_step", "Backward sampling")
    history, inputs = _history(result, with_ancestors=False), checks.as_arrays(inputs, "inputs")
    checks.common_length(history=history.log_weights, inputs=inputs)
    num_paths = checks.count("num_paths", num_paths)
    paths, unscored = _backward_sample(key, model, params, history, inputs, num_paths=num_paths)
    if not isinstance(unscored, jax.core.Tracer) and unscored.any():
        names = name_entries("state", jax.tree.map(lambda x: x[0, 0], history.particles))
        reason = (
            f"`log_step` does not score {', '.join(np.array(names)[np.asarray(unscored)][:8])}, so "
            "it cannot tell which parents could have led to a state. Give that part noise and a "
            "density, or return -inf where it does not fit the parent."
        )
        if history.ancestors is None:
            raise ValueError(reason)
        message = f"{reason} These paths follow their ancestors, and are falsely certain early on."
        warnings.warn(message, ModelWarning, stacklevel=2)
    return _mark_faults(paths, result)


@jit
def _backward_sample(
    key: Array, model: Model, params: PyTree, history: History, inputs: PyTree, *, num_paths: int
) -> tuple[Smoothed, Array]:
    log_step = require(model, "log_step", "Backward sampling")
    words, length = keys.seed_words(key), history.log_weights.shape[0]
    unscored = find_unscored_entries(model, params, history, inputs)

    def go_back(later: Array, t: Array) -> tuple[Array, PyTree]:
        particles, log_weights = take((history.particles, history.log_weights), t)
        after = jnp.minimum(t + 1, length - 1)
        children, u = take(take(history.particles, after), later), take(inputs, after)

        def draw(key: Array, child: PyTree) -> Array:
            links = jax.vmap(
                lambda parent: checks.log_density("log_step", log_step(params, parent, child, u))
            )(particles)
            logits = log_weights + jnp.where(t == length - 1, 0, links)
            return jax.random.categorical(key, jnp.where(logits < jnp.inf, logits, -jnp.inf))

        chosen = keys.for_each(draw, keys.stream(words, t, 0), num_paths, children)
        if history.ancestors is not None:
            tied = unscored.any() & (t < length - 1)
            chosen = jnp.where(tied, history.ancestors[after, later], chosen)
        return chosen.astype(jnp.int32), take(particles, chosen)

    _, paths = lax.scan(go_back, jnp.zeros(num_paths, jnp.int32), jnp.arange(length), reverse=True)
    log_weights = jnp.full((length, num_paths), -jnp.log(num_paths), history.log_weights.dtype)
    if history.ancestors is None:  # nothing to fall back on, and under jit no way to refuse
        log_weights = jnp.where(unscored.any(), jnp.nan, log_weights)
    return Smoothed(paths, log_weights), unscored
