"""Draws new episodes from a model."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from compsmc import filter as smc
from compsmc.data.episodes import MAX_CELLS, by_padded_length, tables
from compsmc.modular.arguments import checked_seed, whole_number
from compsmc.modular.fitted import FittedModel, scaled, scalings
from compsmc.modular.likelihood import draw_child, make_cues
from compsmc.modular.network import Config, Cue, Hidden, Params, before_start, variance


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
    """One episode drawn from a model.

    Attributes:
        ys: [T, D] the outputs, with their noise, in the data's units.
        path: [T] the modules that made them.
    """

    ys: np.ndarray
    path: np.ndarray


@functools.partial(jax.jit, static_argnames="config")
def draw(config: Config, params: Params, keys: Array, inputs: Array) -> tuple[Array, Array]:
    """Returns outputs [B, T, D] and paths [B, T], for `keys` [B] and `inputs` [B, T, U]."""

    # The drawn y is part of the state, because modules with feedback see it at the next step.
    def step(key: Array, params: Params, state: tuple[Hidden, Array], cue: Cue) -> Any:
        choice_key, noise_key = jax.random.split(key)
        hidden = draw_child(
            config, None, choice_key, params, state[0], cue._replace(previous=state[1])
        )
        noise = jax.random.normal(noise_key, hidden.mean.shape, hidden.mean.dtype)
        return hidden, hidden.mean + jnp.sqrt(variance(config, params, cue)) * noise

    model = smc.Model(
        init=lambda key, params, cue: step(
            key, params, (before_start(config, params), cue.previous), cue
        ),
        step=step,
        log_obs=lambda params, state, y, cue: 0.0,
        sample_obs=lambda key, params, state, cue: state[1],
    )

    def one(key: Array, x: Array) -> tuple[Array, Array]:
        cues = make_cues(config, jnp.zeros((len(x), config.output_size), x.dtype), x)
        (hidden, _), ys = smc.simulate(key, model, params, len(x), inputs=cues)
        return ys, hidden.choice.argmax(axis=-1)

    return jax.vmap(one)(keys, inputs)


def sample(
    model: FittedModel,
    *,
    inputs: Any = None,
    lengths: Any = None,
    seed: int = 0,
) -> list[Sample]:
    """Draws one episode for each of `inputs`, or of `lengths` if the model takes no inputs.

    Args:
        model: from `fit` or `load`.
        inputs: a list of [T, U] arrays, or one [B, T, U] array.
        lengths: [B] the number of steps of each episode.
        seed: the same seed gives the same episodes.
    """
    output_scaling, input_scaling = scalings(model)
    if inputs is not None:
        drives = tables("inputs", inputs, lengths, gaps_allowed=False)
    elif np.ndim(lengths) == 1 and len(lengths):
        drives = [np.zeros((whole_number("lengths", length), 0)) for length in lengths]
    else:
        raise ValueError("`sample` needs `inputs`, or `lengths`: a list with one for each episode.")
    if (cells := sum(map(len, drives)) * model.config.output_size) > MAX_CELLS:
        raise ValueError(f"That would be {cells:,} values, and the limit is {MAX_CELLS:,}.")
    drives = [scaled("inputs", drive, input_scaling) for drive in drives]

    keys = jax.random.split(jax.random.key(checked_seed(seed)), len(drives))
    samples = {}
    for length, members in by_padded_length(np.array([len(drive) for drive in drives])):
        batch = np.stack(
            [np.pad(drives[i], ((0, length - len(drives[i])), (0, 0))) for i in members]
        )
        drawn = jax.device_get(draw(model.config, model.params, keys[members], batch))
        for index, ys, path in zip(members, *drawn, strict=True):
            steps = len(drives[index])
            samples[index] = Sample(output_scaling.undo(ys[:steps]), path[:steps])
    return [samples[index] for index in range(len(drives))]
