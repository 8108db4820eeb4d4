"""Simulated annealing over sequences of trained modules (Alet et al. 2019). It uses no gate."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from compsmc import modular
from compsmc.modular.model.records import Params

from .gru import Examples, squared_error

_LONGEST_CHANGE = 5


@functools.partial(jax.jit, static_argnames=("config", "proposals"))
def anneal(
    key: Array,
    config: modular.Config,
    params: Params,
    temperature: float,
    stream: Examples,
    proposals: int,
) -> Array:
    """Returns the squared error [E] on each episode of `stream` [E, ...], before searching on it.

    A proposal gives a stretch of steps to one module. On each episode the search goes on from the
    best sequence of the last, as the temperature falls to zero.
    """
    steps = jnp.arange(stream.ys.shape[1])

    def search(path: Array, now: tuple[Array, Examples]) -> tuple[Array, Array]:
        key, episode = now
        length = jnp.sum(~jnp.isnan(episode.ys[:, 0]))

        def error(path: Array) -> Array:
            return squared_error(modular.generate(config, params, path, episode.inputs), episode.ys)

        def propose(carry: tuple, draws: tuple) -> tuple[tuple, None]:
            (current, best), ((first, size, module), allowance) = carry, draws
            changed = jnp.where((steps >= first) & (steps <= first + size), module, current[0])
            tried = changed, error(changed)

            def unless_worse(old: tuple, by: Array | float) -> tuple:
                return jax.tree.map(
                    functools.partial(jnp.where, tried[1] <= old[1] + by), tried, old
                )

            return (unless_worse(current, allowance), unless_worse(best, 0.0)), None

        move_key, allowance_key = jax.random.split(key)
        limits = jnp.array([length, _LONGEST_CHANGE, config.num_modules])
        moves = jax.random.randint(move_key, (proposals, 3), 0, limits)
        # Metropolis' rule: a rise in the error passes with probability exp(-rise / temperature).
        cooling = jnp.linspace(temperature, 0, proposals)
        allowances = cooling * jax.random.exponential(allowance_key, (proposals,))
        start = path, error(path)
        return lax.scan(propose, (start, start), (moves, allowances))[0][1][0], start[1]

    keys = jax.random.split(key, len(stream.ys))
    return lax.scan(search, jnp.zeros_like(steps), (keys, stream))[1]
