"""Runs the model along a given sequence of modules."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from compsmc.modular.model.config import Config, outputs_of
from compsmc.modular.model.cues import make_cues, prepare_cues
from compsmc.modular.model.likelihood import log_emission
from compsmc.modular.model.network import begin_hidden, list_children
from compsmc.modular.model.records import Cue, Hidden, Params, Setup


class Followed(NamedTuple):
    """The model's view of one path.

    Attributes:
        means, variances: [T, D] of each y, given the steps before it.
        log_gate: [T, N] log p(module at t | the path before t).
        log_emissions: [T] log p(y_t | the path up to t, earlier y).
        past: [T, L F] the earlier outputs, as each step sees them.
    """

    means: Array
    variances: Array
    log_gate: Array
    log_emissions: Array
    past: Array


def follow(
    config: Config, setup: Setup, path: Array, cues: Cue, hidden: Hidden | None = None
) -> tuple[Hidden, Followed]:
    """Runs the modules of `path` [T] from `hidden`, or from the start, and returns the last too."""

    def step(before: Hidden, now: tuple[Array, Cue]) -> tuple[Hidden, Followed]:
        module, cue = now
        options, log_gate = list_children(config, setup, before, cue)
        hidden = jax.tree.map(lambda leaf: leaf.at[module].get(mode="fill"), options)
        moments = outputs_of(config).moments(setup.params, hidden, cue)
        emission = log_emission(config, setup, hidden, cue)
        return hidden, Followed(*moments, log_gate, emission, before.seen.past)

    return lax.scan(step, hidden or begin_hidden(config, setup.params), (path, cues))


def log_joint(config: Config, setup: Setup, path: Array, cues: Cue) -> Array:
    """Returns [] log p(path, ys), for `path` [T]."""
    seen = follow(config, setup, path, cues)[1]
    steps = seen.log_emissions + seen.log_gate[jnp.arange(len(path)), path]
    return jnp.where(cues.live, steps, 0).sum()


@functools.partial(jax.jit, static_argnames="config")
def run_freely(config: Config, params: Params, path: Array, inputs: Array | None) -> Followed:
    """Follows `path` [T] with `inputs` [T, U] and no observation."""
    dtype = params["modules"]["readout"]["bias"].dtype
    nothing = jnp.full((len(path), config.output_size), jnp.nan, dtype)
    cues = make_cues(config, nothing, inputs, len(path))
    setup, cues, _ = prepare_cues(config, params, cues)
    return follow(config, setup, path, cues)[1]


def generate(
    config: Config, params: Params, path: ArrayLike, inputs: ArrayLike | None = None
) -> Array:
    """Returns the mean outputs [T, D] of running freely along `path` [T], with `inputs` [T, U]."""
    if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(path)):
        known = np.asarray(path)
        if np.any((known < 0) | (known >= config.num_modules)):
            raise ValueError(f"`path` must hold modules from 0 to {config.num_modules - 1}.")
    path = jnp.asarray(path)
    if path.ndim != 1 or not jnp.issubdtype(path.dtype, jnp.integer):
        raise ValueError(f"`path` must be [T] integers, not {path.dtype} of shape {path.shape}.")
    return run_freely(config, params, path, None if inputs is None else jnp.asarray(inputs)).means
