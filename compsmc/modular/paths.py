"""Runs the model along a given sequence of modules."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from compsmc.modular.gaps import smooth
from compsmc.modular.likelihood import log_emission, make_cues
from compsmc.modular.network import (
    Config,
    Cue,
    Hidden,
    Params,
    before_start,
    children,
    dynamics,
    prepared,
    variance,
)


class Followed(NamedTuple):
    """The model's view of one path.

    Attributes:
        means: [T, D] the predicted outputs.
        log_gate: [T, N] log p(module at t | the path before t).
        log_emissions: [T] log p(y_t | the path up to t, earlier y).
        values: [T, D] y as the next step sees it, if modules have their own noise.
    """

    means: Array
    log_gate: Array
    log_emissions: Array
    values: Array | None


@functools.partial(jax.jit, static_argnames="config")
def follow(config: Config, params: Params, path: Array, ys: Array, cues: Cue) -> Followed:
    """Runs the modules of `path` [T], feeding back `ys` [T, D] if the model takes feedback."""
    params, cues = prepared(config, params, cues)

    def step(hidden: Hidden, now: tuple[Array, Array, Cue]) -> tuple[Hidden, Followed]:
        module, y, cue = now
        options, log_gate = children(config, params, hidden, cue)
        hidden = jax.tree.map(lambda leaf: leaf.at[module].get(mode="fill"), options)
        emission = log_emission(config, params, hidden, y, cue)
        return hidden, Followed(hidden.mean, log_gate, emission, hidden.seen and hidden.seen.values)

    return lax.scan(step, before_start(config, params), (path, ys, cues))[1]


def log_joint(config: Config, params: Params, path: Array, ys: Array, cues: Cue) -> Array:
    """Returns [] log p(path, ys), for `path` [T] and `ys` [T, D]."""
    seen = follow(config, params, path, ys, cues)
    steps = seen.log_emissions + seen.log_gate[jnp.arange(len(path)), path]
    return jnp.where(cues.live, steps, 0).sum()


def predict(
    config: Config, params: Params, path: Array, ys: Array, cues: Cue, complete: bool = False
) -> tuple[Array, Array, Array]:
    """Returns the predictions along `path`, `ys` with its gaps filled, and the fills' variances.

    Each is [T, D]. Modules with their own noise fill a gap from both sides, unless `complete` says
    that there is none; others give their prediction.
    """
    along, missing = follow(config, params, path, ys, cues), jnp.isnan(ys)
    if complete:
        return along.means, ys, jnp.zeros_like(ys)
    if along.values is None:
        variances = jax.vmap(functools.partial(variance, config, params))(cues).reshape(len(ys), -1)
        return along.means, jnp.where(missing, along.means, ys), missing * variances
    linear, before = dynamics(config, params), jnp.roll(along.values, 1, axis=0).at[0].set(0)
    carried = jnp.einsum("ti,tij->tj", before, linear.carry[path], precision="highest")
    return along.means, *smooth(linear, path, along.means - carried, ys, cues.gap < 0)


def run_freely(
    config: Config, params: Params, path: ArrayLike, inputs: ArrayLike | None = None
) -> Followed:
    """Follows `path` [T] with `inputs` [T, U] and no observation."""
    if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(path)):
        known = np.asarray(path)
        if np.any((known < 0) | (known >= config.num_modules)):
            raise ValueError(f"`path` must hold modules from 0 to {config.num_modules - 1}.")
    path = jnp.asarray(path)
    if path.ndim != 1 or not jnp.issubdtype(path.dtype, jnp.integer):
        raise ValueError(f"`path` must be [T] integers, not {path.dtype} of shape {path.shape}.")
    ys = jnp.full((len(path), config.output_size), jnp.nan, params["noise"]["log_scale"].dtype)
    return follow(config, params, path, ys, make_cues(config, ys, inputs, len(path)))


def generate(
    config: Config, params: Params, path: ArrayLike, inputs: ArrayLike | None = None
) -> Array:
    """Returns the mean outputs [T, D] of running freely along `path` [T], with `inputs` [T, U]."""
    return run_freely(config, params, path, inputs).means
