"""Draws a series from a model."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from compsmc.filter import checks, precision
from compsmc.filter.compiling import jit
from compsmc.filter.discrete_draws import inspect_draws
from compsmc.filter.model import Model, PyTree, require
from compsmc.filter.weights import blank_reals


def simulate(
    key: Array, model: Model, params: PyTree, num_steps: int, *, inputs: PyTree = None
) -> tuple[PyTree, PyTree]:
    """Returns states [T, ...] and observations [T, ...], for `inputs` [T, ...] or None."""
    num_steps, inputs = checks.count("num_steps", num_steps), checks.as_arrays(inputs, "inputs")
    if inputs is not None and (length := checks.common_length(inputs=inputs)) != num_steps:
        raise ValueError(f"`inputs` has {length} steps, but `num_steps` is {num_steps}.")
    series, faults = _simulate(key, model, params, inputs, num_steps=num_steps)
    precision.refuse(faults)
    return series


@jit
def _simulate(
    key: Array, model: Model, params: PyTree, inputs: PyTree, *, num_steps: int
) -> tuple[tuple[PyTree, PyTree], dict[str, Array]]:
    init, step, sample_obs = (
        require(model, name, "`simulate`") for name in ("init", "step", "sample_obs")
    )
    state_keys, observation_keys = jax.random.split(key, (2, num_steps))

    def advance(state: PyTree, now: tuple[Array, PyTree]) -> tuple[PyTree, PyTree]:
        return (checks.same_state("step", state, step(now[0], params, state, now[1])),) * 2

    u = jax.tree.map(lambda x: x[0], inputs)
    first = jax.tree.map(jnp.asarray, init(state_keys[0], params, u))
    _, later = lax.scan(advance, first, jax.tree.map(lambda x: x[1:], (state_keys, inputs)))
    states = jax.tree.map(lambda x, xs: jnp.concatenate([x[None], xs]), first, later)
    series = states, jax.vmap(sample_obs, (0, None, 0, 0))(observation_keys, params, states, inputs)
    counted = [] if model.expand else inspect_draws(model, params, first, None, u, ("step",), False)
    faults = precision.find_large_counts(states, counted) if counted else {}
    return (blank_reals(faults["counts"], series) if faults else series), faults
