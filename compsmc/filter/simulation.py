"""Draws a series from a model."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from compsmc.filter import checks
from compsmc.filter.model import Model, PyTree, require


def simulate(
    key: Array, model: Model, params: PyTree, num_steps: int, *, inputs: PyTree = None
) -> tuple[PyTree, PyTree]:
    """Returns states [T, ...] and observations [T, ...], for `inputs` [T, ...] or None."""
    num_steps, inputs = checks.count("num_steps", num_steps), checks.as_arrays(inputs, "inputs")
    if inputs is not None and (length := checks.common_length(inputs=inputs)) != num_steps:
        raise ValueError(f"`inputs` has {length} steps, but `num_steps` is {num_steps}.")
    return _simulate(key, model, params, num_steps, inputs)


@functools.partial(jax.jit, static_argnames=("model", "num_steps"))
def _simulate(
    key: Array, model: Model, params: PyTree, num_steps: int, inputs: PyTree
) -> tuple[PyTree, PyTree]:
    init, step, sample_obs = (
        require(model, name, "`simulate`") for name in ("init", "step", "sample_obs")
    )
    state_keys, observation_keys = jax.random.split(key, (2, num_steps))

    def advance(state: PyTree, now: tuple[Array, PyTree]) -> tuple[PyTree, PyTree]:
        return (checks.same_state("step", state, step(now[0], params, state, now[1])),) * 2

    first = init(state_keys[0], params, jax.tree.map(lambda x: x[0], inputs))
    _, later = lax.scan(advance, first, jax.tree.map(lambda x: x[1:], (state_keys, inputs)))
    states = jax.tree.map(lambda x, xs: jnp.concatenate([jnp.asarray(x)[None], xs]), first, later)
    return states, jax.vmap(sample_obs, (0, None, 0, 0))(observation_keys, params, states, inputs)
