"""Forecasts, one-step predictions, and what checks a model against them."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from compsmc.filter import checks, keys
from compsmc.filter.compiling import jit
from compsmc.filter.model import Model, PyTree, require
from compsmc.filter.quantiles import Quantiles
from compsmc.filter.resampling import multinomial, systematic
from compsmc.filter.results import History, Result, State, rests_on_fault, warn_of_collapse
from compsmc.filter.weights import blank_reals, take, unless_failed

_CHOOSE, _MOVE, _OBSERVE = range(3)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Prediction:
    """Equally weighted draws for T steps. From `forecast`, a column is a whole path.

    Attributes:
        states: [T, M, ...]
        observations: [T, M, ...], or None if the model has no `sample_obs`.
        failed: [T] whether a row rests on a step at which the filter failed or collapsed. Its
            floating-point draws, its quantiles and its residuals are then NaN.
    """

    states: PyTree
    observations: PyTree
    failed: Array

    def quantiles(self, levels: Sequence[float]) -> tuple[PyTree, PyTree]:
        """Returns [T, Q, ...] the quantiles of the states, and those of the observations."""
        summary, number = Quantiles(levels), jax.tree.leaves(self.states)[0].shape[1]
        found = jax.vmap(summary, (0, None))((self.states, self.observations), jnp.ones(number))
        return jax.vmap(unless_failed)(self.failed, found)

    def residuals(self, key: Array, ys: PyTree) -> PyTree:
        """Returns [T, ...] the probability-integral transform of each entry of `ys` [T, ...].

        Under the right model these are uniform, and those of `predict` are independent over time.
        Ties are broken at random, so that holds for counts too. A missing entry gives NaN.
        """
        if self.observations is None:
            raise ValueError("Residuals need the function `sample_obs`, which the Model lacked.")
        ys = checks.as_arrays(ys, "ys")
        expected = jax.tree.map(lambda x: x.shape[:1] + x.shape[2:], self.observations)
        if (shapes := jax.tree.map(np.shape, ys)) != expected:
            raise ValueError(f"`ys` must have shape {expected}, as predicted, not {shapes}.")

        def rank(key: Array, draws: Array, y: Array) -> Array:
            below, ties = (draws < y[:, None]).sum(axis=1), (draws == y[:, None]).sum(axis=1)
            place = below + jax.random.uniform(key, y.shape) * (ties + 1)
            unknown = jnp.isnan(y) | jnp.isnan(draws).any(axis=1)
            return jnp.where(unknown, jnp.nan, place / (draws.shape[1] + 1))

        structure = jax.tree.structure(ys)
        own_keys = jax.tree.unflatten(structure, jax.random.split(key, len(jax.tree.leaves(ys))))
        found = jax.tree.map(rank, own_keys, self.observations, ys)
        return jax.vmap(unless_failed)(self.failed, found)


def _choose(words: Array, t: Array | int, log_weights: Array, number: int) -> Array:
    """Returns the indices [number] of a sample by `log_weights` [K]."""
    size = len(log_weights)
    weights = jnp.pad(jax.nn.softmax(log_weights), (0, max(number - size, 0)))
    # Any part of a multinomial sample is a sample; a systematic one has less noise if used whole.
    resample = systematic if number >= size else multinomial
    return keys.with_key(resample, keys.stream(words, t, _CHOOSE), weights)[:number]


def _move(
    model: Model, params: PyTree, words: Array, t: Array, parents: PyTree, u: PyTree, number: int
) -> PyTree:
    step = require(model, "step", "Predicting")

    def one(key: Array, parent: PyTree) -> PyTree:
        return checks.same_state("step", parent, step(key, params, parent, u))

    return keys.for_each(one, keys.stream(words, t, _MOVE), number, parents)


def _observe(
    model: Model, params: PyTree, words: Array, states: PyTree, inputs: PyTree, failed: Array
) -> Prediction:
    """Adds observations to `states` [T, M, ...], and blanks the rows that have `failed` [T]."""
    sample_obs, number = model.sample_obs, jax.tree.leaves(states)[0].shape[1]

    def row(t: Array, states: PyTree, u: PyTree, failed: Array) -> tuple[PyTree, PyTree]:
        ys = sample_obs and keys.for_each(
            lambda key, state: sample_obs(key, params, state, u),
            keys.stream(words, t, _OBSERVE),
            number,
            states,
        )
        return blank_reals(failed, (states, ys))

    states, ys = jax.vmap(row)(jnp.arange(failed.size), states, inputs, failed)
    return Prediction(states, ys, failed)


def forecast(
    key: Array,
    model: Model,
    params: PyTree,
    result: Result | State,
    num_steps: int,
    *,
    inputs: PyTree = None,
    num_paths: int = 1000,
) -> Prediction:
    """Draws paths for the `num_steps` steps after a run, whose `inputs` are [num_steps, ...]."""
    if not isinstance(result, Result | State):
        raise TypeError(f"`result` must come from `run` or `update`, not {type(result).__name__}.")
    num_steps, inputs = checks.count("num_steps", num_steps), checks.as_arrays(inputs, "inputs")
    if inputs is not None and (length := checks.common_length(inputs=inputs)) != num_steps:
        raise ValueError(
            f"`inputs` has {length} steps, but `num_steps` is {num_steps}. Give only the future's."
        )
    number = checks.count("num_paths", num_paths)
    warn_of_collapse(result, "its forecast is NaN")
    state = result.state if isinstance(result, Result) else result
    failed = jnp.full(num_steps, rests_on_fault(result, state.num_steps))
    return _forecast(key, model, params, state, inputs, failed, number=number)


@jit
def _forecast(
    key: Array,
    model: Model,
    params: PyTree,
    state: State,
    inputs: PyTree,
    failed: Array,
    *,
    number: int,
) -> Prediction:
    words = keys.seed_words(key)

    def advance(parents: PyTree, now: tuple[Array, PyTree]) -> tuple[PyTree, PyTree]:
        return (_move(model, params, words, now[0], parents, now[1], number),) * 2

    last = take(state.particles, _choose(words, 0, state.log_weights, number))
    _, states = lax.scan(advance, last, (jnp.arange(failed.size), inputs))
    return _observe(model, params, words, states, inputs, failed)


def predict(
    key: Array,
    model: Model,
    params: PyTree,
    result: Result,
    *,
    inputs: PyTree = None,
    num_draws: int = 1000,
) -> Prediction:
    """Draws each step of a run given only the observations before it.

    It needs whole states in the history, and the `inputs` [T, ...] of the run.
    """
    if result.history is None:
        raise ValueError("`predict` needs every step's particles: run with `history=True`.")
    inputs = checks.as_arrays(inputs, "inputs")
    checks.common_length(history=result.history.log_weights, inputs=inputs)
    number = checks.count("num_draws", num_draws)
    warn_of_collapse(result, "the later predictions are NaN")
    failed = rests_on_fault(result, jnp.arange(len(result.history.log_weights)) - 1)
    return _predict(key, model, params, result.history, failed, inputs, number=number)


@jit
def _predict(
    key: Array,
    model: Model,
    params: PyTree,
    history: History,
    failed: Array,
    inputs: PyTree,
    *,
    number: int,
) -> Prediction:
    init, words = require(model, "init", "Predicting"), keys.seed_words(key)
    times = jnp.arange(len(history.log_weights))

    def one_step(t: Array) -> PyTree:
        particles, log_weights = take((history.particles, history.log_weights), t - 1)
        parents = take(particles, _choose(words, t, log_weights, number))
        return _move(model, params, words, t, parents, take(inputs, t), number)

    first = keys.for_each(
        lambda key: init(key, params, take(inputs, times[0])), keys.stream(words, 0, _MOVE), number
    )
    states = jax.tree.map(
        lambda x, xs: jnp.concatenate([x[None], xs]), first, lax.map(one_step, times[1:])
    )
    return _observe(model, params, words, states, inputs, failed)
