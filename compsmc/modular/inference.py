"""Solves new episodes by inference alone."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from compsmc import filter as smc
from compsmc.data.episodes import gather
from compsmc.modular.fitted import FittedModel, in_model_units, scalings
from compsmc.modular.likelihood import make_cues, state_space_model
from compsmc.modular.network import Config, Hidden, Params, whole_number
from compsmc.modular.paths import follow

MAX_PARTICLE_STEPS = 2**26
_LAG = 32
_CHILDREN_AT_ONCE = 2**14


@dataclasses.dataclass(frozen=True, eq=False)
class Inference:
    """What one episode of T steps reveals about the N modules behind it.

    Attributes:
        path: [T] the sequence of highest joint probability that a beam search finds.
        filtered: [T, N] p(z_t | y up to t).
        smoothed: [T, N] p(z_t | y up to t + 32), which on a short episode is all of y.
        prediction: [T, D] the outputs along `path`, in the data's units; one step ahead if the
            modules see y.
        log_likelihood: log p(ys | inputs), in the data's units.
    """

    path: np.ndarray
    filtered: np.ndarray
    smoothed: np.ndarray
    prediction: np.ndarray
    log_likelihood: float


def _module(hidden: Hidden) -> Array:
    return jnp.argmax(hidden.choice).astype(jnp.int32)


def _module_probabilities(hidden: Hidden, weights: Array) -> Array:
    return (weights[:, None] * hidden.choice).sum(axis=0)


@functools.partial(jax.jit, static_argnames=("config", "num_particles"))
def _infer_batch(
    config: Config, num_particles: int, key: Array, params: Params, *batch: Array
) -> tuple[Array, ...]:
    def one(ys: Array, inputs: Array, length: Array) -> tuple[Array, ...]:
        cues = make_cues(config, ys, inputs, length)
        run = functools.partial(
            smc.run, key, state_space_model(config), params, ys, num_particles, inputs=cues
        )
        out = run(method="expand", mean=False, history=_module, summary=_module_probabilities)
        lagged = smc.fixed_lag(out, _LAG)
        count = functools.partial(jnp.bincount, length=config.num_modules)
        smoothed = jax.vmap(count)(lagged.particles, jnp.exp(lagged.log_weights))
        # Unbiased selection raises some weights, so only in a beam do they rank whole paths.
        lines = smc.genealogy(run(method="beam", mean=False, history=_module))
        path = lines.particles[:, jnp.argmax(lines.log_weights[-1])]
        means = follow(config, params, path, ys, cues).means
        return path, out.summary, smoothed, means, out.log_likelihood, out.failed_at

    return jax.vmap(one)(*batch)


def _batches(lengths: np.ndarray, children: int) -> Iterator[tuple[np.ndarray, int, int]]:
    """Yields episode numbers, with a batch size and a length that are powers of 2.

    So ragged data compile a bounded number of times, and padding costs at most a factor of 2.
    """
    padded = 2 ** np.ceil(np.log2(np.maximum(lengths, 16))).astype(int)
    for length in np.unique(padded).tolist():
        members = np.flatnonzero(padded == length)
        room = min(_CHILDREN_AT_ONCE // children, MAX_PARTICLE_STEPS // (children * length))
        size = 2 ** min(int(math.log2(max(room, 1))), math.ceil(math.log2(len(members))))
        for first in range(0, len(members), size):
            yield members[first : first + size], size, length


def infer(
    model: FittedModel,
    ys: Any,
    *,
    inputs: Any = None,
    lengths: Any = None,
    seed: int = 0,
    num_particles: int = 256,
) -> list[Inference]:
    """Finds the modules behind each episode, with no update of any parameter.

    Args:
        model: from `fit` or `load`.
        ys: a list of [T, D] arrays, or one [B, T, D] array; NaN where unobserved.
        inputs: laid out as `ys`, if the model was fitted with inputs.
        lengths: [B] the number of real steps of each episode, if they are padded.
        seed: an episode's result depends on it, but not on the other episodes.
        num_particles: how many hypotheses to keep. Long gaps in the feedback need more.

    Returns:
        One result an episode.
    """
    scaling, _ = scalings(model)
    episodes = in_model_units(model, gather(ys, inputs, lengths))
    key = jax.random.key(whole_number("seed", seed, least=0, most=2**32 - 1))
    num_particles = whole_number("num_particles", num_particles)
    if int(episodes.lengths.max()) * num_particles > MAX_PARTICLE_STEPS:
        raise ValueError(
            f"`ys[{episodes.lengths.argmax()}]` has {episodes.lengths.max():,} steps, and steps "
            f"times `num_particles` can be at most {MAX_PARTICLE_STEPS:,}. Split the episode, or "
            "use fewer particles."
        )

    results = {}
    children = num_particles * model.config.num_modules
    for members, size, length in _batches(episodes.lengths, children):
        chosen = np.resize(members, size)
        sizes = episodes.lengths[chosen]
        real = np.arange(length) < sizes[:, None]
        rows = np.where(real, episodes.starts[chosen, None] + np.arange(length), 0)
        batch_ys = np.where(real[..., None], episodes.ys[rows], np.nan)
        found = _infer_batch(
            model.config, num_particles, key, model.params, batch_ys, episodes.inputs[rows], sizes
        )
        for index, episode_ys, steps, *row in zip(
            members, batch_ys, sizes, *jax.device_get(found), strict=False
        ):
            path, filtered, smoothed, means = (np.array(x[:steps]) for x in row[:4])
            log_likelihood, failed_at = row[4:]
            if failed_at >= 0:
                raise ValueError(
                    f"The model finds step {failed_at} of `ys[{index}]` impossible: its numbers "
                    "overflowed. Check that the episode is in the units of the training data."
                )
            stretch = np.sum(~np.isnan(episode_ys) * np.log(scaling.scale))
            results[index] = Inference(
                path, filtered, smoothed, scaling.undo(means), float(log_likelihood - stretch)
            )
    return [results[index] for index in range(len(results))]
