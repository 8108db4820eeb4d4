"""Inference on episodes of any length, in overlapping chunks that run side by side.

A chunk's first frames only warm the filter up, and its last ones only inform the smoother. The grid
of chunks starts at an episode's first frame, so later frames never change earlier filtered results.
"""

import functools
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from tqdm.auto import tqdm

from compsmc import filter as smc
from compsmc.data.episodes import Episodes, padded
from compsmc.modular.arguments import whole_number
from compsmc.modular.likelihood import make_cues, state_space_model
from compsmc.modular.network import Config, Cue, Hidden, Params, prepared
from compsmc.modular.paths import predict

_LENGTHS = (64, 512, 4096)
_LONGEST_IF_LARGE = 1024
_WARM_UP = 256
_LOOK_AHEAD = 128
_VALUES_AT_ONCE = 2**24
_MOST_AT_ONCE = 16
_THREADS = 2
_PARTICLES_IF_SHARED_NOISE = 64
_MOST_PARTICLES = 4096


class Batch(NamedTuple):
    """Chunks, padded to one length T and ready for the filter.

    Attributes:
        params: with whatever `prepared` adds.
        ys: [B, T, D]
        cues: [B, T, ...]
        numbers: [B] each chunk's place in its episode.
    """

    params: Params
    ys: Array
    cues: Cue
    numbers: Array


def particles(config: Config, wanted: int | None) -> int:
    """Returns the number of hypotheses to keep: a multiple of the number of modules."""
    if wanted is None:
        wanted = 1 if config.module_noise else _PARTICLES_IF_SHARED_NOISE
    wanted = whole_number("num_particles", wanted, most=_MOST_PARTICLES)
    return -(-wanted // config.num_modules) * config.num_modules


@functools.partial(jax.jit, static_argnames=("config", "complete"))
def _ready(config: Config, complete: bool, params: Params, *arrays: Array) -> Batch:
    def one(*chunk: Array) -> tuple[Params, Cue]:
        return prepared(config, params, make_cues(config, *chunk), complete)

    params, cues = jax.vmap(one, out_axes=(None, 0))(*arrays[:3])
    return Batch(params, arrays[0], cues, arrays[3])


def pair_probabilities(hidden: Hidden, weights: Array) -> Array:
    """Returns [N, N] p(last module, this one), from the children of the method "merge"."""
    number = hidden.choice.shape[-1]
    if weights.size < number**2:  # the first step, which has no last module
        return jnp.tile(weights / number, (number, 1))
    return weights.reshape(-1, number, number).sum(axis=0)


@functools.partial(jax.jit, static_argnames=("config", "num_particles"))
def filtered(
    config: Config, num_particles: int, key: Array, tempering: Array, batch: Batch
) -> tuple[Array, Array, Array]:
    """Returns the increments [B, T], and the filtered and smoothed probabilities [B, T, N].

    The smoother takes the modules for a Markov chain with the filter's pair probabilities.
    """

    def go_back(later: Array, pairs: Array) -> tuple[Array, Array]:
        earlier = (pairs / jnp.maximum(pairs.sum(axis=0), 1e-30) * later).sum(axis=1)
        return earlier / earlier.sum(), later

    def one(ys: Array, cues: Cue, number: Array) -> tuple[Array, Array, Array]:
        out = smc.run(
            *(jax.random.fold_in(key, number), state_space_model(config)),
            *(batch.params | {"tempering": tempering}, ys, num_particles),
            inputs=cues,
            method="merge",
            mean=False,
            summary=pair_probabilities,
        )
        now = out.summary.sum(axis=1)
        return out.increments, now, lax.scan(go_back, now[-1], out.summary, reverse=True)[1]

    return jax.vmap(one)(*batch[1:])


def _nothing(hidden: Hidden) -> None:
    return None


@functools.partial(jax.jit, static_argnames=("config", "num_particles"))
def best_paths(config: Config, num_particles: int, tempering: Array, batch: Batch) -> Array:
    """Returns [B, T] the most probable paths."""

    def one(ys: Array, cues: Cue) -> Array:
        out: Any = smc.run(
            *(jax.random.key(0), state_space_model(config)),
            *(batch.params | {"tempering": tempering}, ys, num_particles),
            inputs=cues,
            method="viterbi",
            mean=False,
            history=_nothing,
        )
        last = out.state.log_weights.argmax().astype(jnp.int32)
        slots = lax.scan(lambda k, row: (row[k], k), last, out.history.ancestors, reverse=True)[1]
        return slots % config.num_modules

    return jax.vmap(one)(batch.ys, batch.cues)


@functools.partial(jax.jit, static_argnames="config")
def predictions(config: Config, paths: Array, batch: Batch) -> tuple[Array, Array, Array]:
    """`predict`, for `paths` [B, T]."""
    one = functools.partial(predict, config, batch.params, complete="spreads" in batch.params)
    return jax.vmap(one)(paths, batch.ys, batch.cues)


def over_chunks(
    job: Callable[[Batch], tuple[Array, ...]],
    config: Config,
    params: Params,
    episodes: Episodes,
    label: str | None = None,
) -> list[np.ndarray]:
    """Returns the outputs [B, T, ...] of `job` on every chunk, stitched into [S, ...] rows."""
    number, size = config.num_modules, config.output_size
    values = number * (number + size ** (1 + (config.noise == "module_full"))) + 2 * size**2
    longest = _LENGTHS[-1] if values * _LENGTHS[-1] <= 2 * _VALUES_AT_ONCE else _LONGEST_IF_LARGE
    stride = longest - _WARM_UP - _LOOK_AHEAD
    counts = np.maximum(-(-(episodes.lengths - _WARM_UP) // stride), 1)
    owner = np.repeat(np.arange(len(counts)), counts)
    numbers = np.arange(len(owner)) - np.repeat(np.cumsum(counts) - counts, counts)
    sizes = np.minimum(episodes.lengths[owner] - numbers * stride, longest).astype(np.int32)
    chunks = episodes._replace(starts=episodes.starts[owner] + numbers * stride, lengths=sizes)
    missing = np.append(0, np.isnan(episodes.ys).any(axis=1).cumsum())
    whole = missing[chunks.starts + sizes] == missing[chunks.starts]
    # Few shapes, because each compiles: a long episode's last chunk is as long as its others.
    lengths = np.array([*_LENGTHS[:-1], longest])
    lengths = np.where(numbers > 0, longest, lengths[np.searchsorted(lengths, sizes)])
    lengths[lengths == _LENGTHS[0]] = _LENGTHS[
        0 if np.sum(sizes <= _LENGTHS[0]) > 8 else int(sizes.max() > _LENGTHS[0])
    ]

    batches = []
    for length in np.unique(lengths).tolist():
        members = np.flatnonzero(lengths == length)
        members = members[np.argsort(whole[members], kind="stable")]
        most = int(
            np.clip(_VALUES_AT_ONCE // (values * length) * (1 + whole.all()), 1, _MOST_AT_ONCE)
        )
        width = min(
            most, 1 if len(members) < 3 and length > _LENGTHS[1] else 4 ** (1 + (len(members) > 16))
        )
        batches += [(length, width, members[i : i + width]) for i in range(0, len(members), width)]

    def run(length: int, width: int, members: np.ndarray) -> tuple[np.ndarray, ...]:
        chosen = np.resize(members, width)
        arrays = *padded(chunks, chosen, length), sizes[chosen], np.int32(numbers[chosen])
        return jax.device_get(job(_ready(config, bool(whole[chosen].all()), params, *arrays)))

    rows: list[np.ndarray] = []
    bar = tqdm(total=len(episodes.ys), desc=label, unit=" frames", disable=label is None)
    with bar, ThreadPoolExecutor(_THREADS) as pool:
        try:
            # The first batch runs alone, so that its code is not compiled twice.
            first = run(*batches[0])
            later = pool.map(lambda batch: run(*batch), batches[1:])
            rows = [np.zeros((len(episodes.ys), *x.shape[2:]), x.dtype) for x in first]
            for (*_, members), found in zip(batches, itertools.chain([first], later), strict=True):
                for place, chunk in enumerate(members):
                    begin, start = _WARM_UP * (numbers[chunk] > 0), chunks.starts[chunk]
                    end = min(sizes[chunk], longest - _LOOK_AHEAD)
                    for whole_rows, part in zip(rows, found, strict=True):
                        whole_rows[start + begin : start + end] = part[place, begin:end]
                    bar.update(end - begin)
        finally:
            pool.shutdown(cancel_futures=True)
    return rows
