"""A GRU learns a new task from a stream of episodes, by gradient steps."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from compsmc.modular.model.records import Params

from .gru import Examples, squared_error, unroll

_PARTS = {
    "all": ("identity", "input", "bias", "recurrent", "start", "readout", "offset"),
    "inputs": ("identity", "input", "bias"),
    "embedding": ("embedding",),
}


class Rates(NamedTuple):
    """Adam's rates.

    Attributes:
        task: for the new task's own weights, or its embedding.
        shared: for the weights that were pretrained.
    """

    task: float
    shared: float


@jax.default_matmul_precision("highest")
def error_and_gradient(params: Params, free: Params, episode: Examples) -> tuple[Array, Params]:
    """Returns the squared error [], and its gradient by `free`, which overrides `params`."""

    def error(moving: Params, nudges: Array) -> tuple[Array, Array]:
        now = params | free | moving
        identity = now["identity"] + now["embedding"] @ now["tasks"]
        predictions, states = unroll(now, episode.inputs, identity, nudges)
        return squared_error(predictions, episode.ys), states

    # For one episode, summing the recurrent gradient inside the loop is most of a step's time.
    moving = {name: value for name, value in free.items() if name != "recurrent"}
    nudges = jnp.zeros((len(episode.ys), len(params["bias"])))
    (value, states), (gradient, by_product) = jax.value_and_grad(error, (0, 1), has_aux=True)(
        moving, nudges
    )
    return value, gradient | ({"recurrent": states.T @ by_product} if "recurrent" in free else {})


@functools.partial(jax.jit, static_argnames=("part", "repeats"))
def adapt(part: str, params: Params, rates: Rates, stream: Examples, repeats: int = 1) -> Array:
    """Returns the squared error [E] on each episode of `stream` [E, ...], before learning from it.

    The task starts as the mean of the training tasks. `part` says what learns: "all" weights; the
    "inputs" weights alone; or the "embedding", an input over the training tasks' identities, with
    every weight frozen (Hummos et al. 2024). Each episode serves for `repeats` steps.
    """
    identities = params["tasks"]
    start = params | {"identity": identities.mean(axis=0), "embedding": jnp.zeros(len(identities))}
    optimizer = optax.chain(optax.clip_by_global_norm(1), optax.scale_by_adam())

    def step(carry: tuple[Params, optax.OptState], now: tuple[Examples, Array]) -> tuple:
        (free, state), (episode, slowing) = carry, now
        value, gradient = error_and_gradient(start, free, episode)
        updates, state = optimizer.update(gradient, state)
        for name in free:
            rate = rates.task if name in ("identity", "embedding") else rates.shared
            free = free | {name: free[name] - slowing * rate * updates[name]}
        return (free, state), value

    free = {name: start[name] for name in _PARTS[part]}
    # Single episodes are noisy, so the rates fall as in stochastic approximation.
    slowing = 1 / jnp.sqrt(1 + jnp.arange(len(stream.ys)) / 50)
    steps = jax.tree.map(lambda x: x.repeat(repeats, axis=0), (stream, slowing))
    return lax.scan(step, (free, optimizer.init(free)), steps)[1][::repeats]
