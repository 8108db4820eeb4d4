"""Runs the filter over episodes of any length, a chunk at a time.

Each chunk goes on from the state that the last one left, so no result depends on where they are
cut. Episodes of like length run side by side.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from compsmc import filter as smc
from compsmc.data.episodes import Episodes, padded
from compsmc.modular.model.config import Config, gate_of, outputs_of
from compsmc.modular.model.cues import Elapsed, begin_elapsed, make_cues, prepare_cues
from compsmc.modular.model.likelihood import start_filter
from compsmc.modular.model.records import Cue, Hidden, Params, PyTree, Setup
from compsmc.training.compiling import compiled
from compsmc.training.devices import mesh, on_host, spread

_LENGTHS = (16, 64, 512)
_VALUES_AT_ONCE = 2**24
_LIGHT_STEP = 2**21  # products, for which a CPU takes about as long as a GPU for any step
_BYTES_KEPT = 600 * 2**20
_FEW, _LONG, _MOST_CHUNKS = 16, 512, 128
RUNS_AHEAD = 4096  # steps, beyond which an episode's modules do so if they can


class Chunk(NamedTuple):
    """Some steps of B episodes: ys [B, T, D], inputs [B, T, U], and how many are real [B]."""

    ys: Any
    inputs: Any
    lengths: Any


class Batch(NamedTuple):
    """Episodes that run side by side.

    Attributes:
        episodes: all of them.
        members: [B] the places of this batch's, of which the last few may be repeats.
        length: T, the steps of a chunk.
        complete, ahead: whether no cell is missing, and whether the modules then `run_ahead`.
    """

    episodes: Episodes
    members: np.ndarray
    length: int
    complete: bool
    ahead: bool = False

    @property
    def count(self) -> int:  # type: ignore[override]
        """The number of chunks."""
        return -(-int(self.episodes.lengths[self.members].max()) // self.length)

    def chunk(self, number: int) -> Chunk:
        """Returns a chunk, counted from 0."""
        starts, lengths = (x[self.members] for x in self.episodes[2:])
        done = np.minimum(number * self.length, lengths)
        rest = self.episodes._replace(starts=starts + done, lengths=lengths - done)
        arrays = padded(rest, np.arange(len(starts)), self.length)
        return Chunk(*arrays, np.minimum(rest.lengths, self.length).astype(np.int32))

    def place(self, params: Params, particles: int) -> AbstractContextManager:
        """Keeps a lone episode on the host, unless its steps are heavy."""
        products = particles * sum(map(np.size, jax.tree.leaves(params)))
        return on_host(len(self.members) == 1 and products < _LIGHT_STEP)

    def count_frames(self, number: int) -> int:
        """Returns the real steps of a chunk, without those of repeats."""
        left = self.episodes.lengths[np.unique(self.members)] - number * self.length
        return int(left.clip(0, self.length).sum())

    def by_episode(self, chunks: list[PyTree]) -> dict[int, PyTree]:
        """Joins the results [B, T, ...] of all chunks, and parts them by episode."""

        def own(row: int, length: int, *parts: np.ndarray) -> np.ndarray:
            return np.concatenate([x[row] for x in parts])[:length]

        return {
            index: jax.tree.map(functools.partial(own, row, self.episodes.lengths[index]), *chunks)
            for row, index in enumerate(self.members.tolist())
        }


def make_batches(config: Config, episodes: Episodes) -> Iterator[Batch]:
    """Yields batches of few shapes, because each compiles."""
    complete, state = episodes.complete, outputs_of(config).size * max(config.feedback, 1)
    usual = config.num_modules**2 * gate_of(config).histories + 8 * state
    usual += (config.num_modules + 2) * state**2 * (not complete.all())
    allowed = np.array([x for x in _LENGTHS if x * usual <= 2 * _VALUES_AT_ONCE] or _LENGTHS[:1])
    # Powers of 8 up to a chunk, and of 2 from there.
    rounded = allowed[np.searchsorted(allowed, episodes.lengths.clip(max=allowed[-1]))]
    rounded = rounded * 2 ** np.ceil(np.log2(np.maximum(episodes.lengths / rounded, 1))).astype(int)
    for shorter, longer in itertools.pairwise(allowed):
        few = _FEW**2 if shorter < episodes.lengths.max() <= 4 * shorter else _FEW
        if np.sum(rounded == shorter) <= few and rounded.max() > shorter:
            rounded[rounded == shorter] = longer
    runs = complete & (episodes.lengths > RUNS_AHEAD) & config.can_run_ahead
    for total, ahead in sorted({*zip(rounded.tolist(), runs.tolist(), strict=True)}):
        members = np.flatnonzero((rounded == total) & (runs == ahead))
        length = min(total, int(allowed[-1]))
        values = usual + 3 * config.num_modules * state * ahead
        if total == _LONG and len(members) > _FEW:  # less padding is then worth a shape
            length = min(length, 2 ** int(episodes.lengths[members].max() - 1).bit_length())
        if total > _MOST_CHUNKS * length and 8 * length * values <= _VALUES_AT_ONCE:
            length *= 8  # each call costs as much as some 50 steps
        members = members[np.argsort(complete[members], kind="stable")]
        wanted = 1 if len(members) <= 2 and total > _LONG else 4 if len(members) <= _FEW else 16
        width = int(np.clip(_VALUES_AT_ONCE // (values * length), 1, wanted))
        width *= min(mesh().size, -(-len(members) // width))
        for first in range(0, len(members), width):
            chosen = np.resize(members[first : first + width], width)
            yield Batch(episodes, chosen, length, bool(complete[chosen].all()), ahead)


def run_both_ways(
    batch: Batch,
    forward: Callable[[PyTree, int], tuple[PyTree, PyTree]],
    backward: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]],
    tick: Callable[[int], Any] = int,
) -> list[PyTree]:
    """Returns the results of a backward pass over the chunks of `batch`, after a forward one.

    Each takes what the chunk before handed on, or None, and returns the next such value and a
    result. Forward results that do not fit in memory are computed again on the way back.
    """
    memories, kept, room, count = [None], {}, _BYTES_KEPT, batch.count
    for number in range(count):
        memory, found = jax.block_until_ready(forward(memories[-1], number))
        memories.append(memory)
        tick(batch.count_frames(number))
        room -= sum(x.nbytes for x in jax.tree.leaves(found))
        if room > 0 or number == count - 1:
            kept[number] = found
    later, results = None, []
    for number in reversed(range(count)):
        found = kept.pop(number) if number in kept else forward(memories[number], number)[1]
        later, result = backward(later, found)
        results.append(jax.device_get(result))
    return results[::-1]


class Filter(NamedTuple):
    """What fixes the compiled code: the model, the filter's method and its particles."""

    config: Config
    method: str
    num_particles: int
    complete: bool = False
    ahead: bool = False


class Memory(NamedTuple):
    """The filter between two chunks."""

    state: smc.State
    elapsed: Elapsed


def _group_weights(hidden: Hidden, weights: Array) -> Array:
    """Returns [K, N] p(last hypothesis, this module)."""
    return weights.reshape(-1, min(hidden.choice.shape[-1], weights.size))


class Report(NamedTuple):
    """T steps of B episodes.

    Attributes:
        increment: [B, T] log p(y_t | earlier y).
        ancestors, log_weights: [B, T, K] of those kept. Hypothesis k is in module k % N.
        children: [B, T, K, N] under "merge", the weights of all from which those were chosen.
    """

    increment: Array
    ancestors: Any
    log_weights: Array
    children: Any


@compiled("kind", brief=True)
def _begin(kind: Filter, params: Params, keys: Array, chunk: Chunk) -> Memory:
    config, method, number, complete, ahead = kind
    options: dict = {"method": method, "summary": _group_weights if method == "merge" else None}

    def one(key: Array, chunk: Chunk) -> Memory:
        given = jax.random.fold_in(key, 0), config, Setup(params), make_cues(config, *chunk)
        state = start_filter(*given, number, **options)
        return Memory(state, begin_elapsed(config, params, complete, ahead))

    return spread(jax.vmap(one))(jnp.broadcast_to(keys, len(chunk.lengths)), chunk)


@compiled("config", "complete")
def _advance(
    config: Config, complete: bool, params: Params, tempering: Array, memory: Memory, chunk: Chunk
) -> tuple[Memory, Report]:
    def one(memory: Memory, chunk: Chunk) -> tuple[Memory, Report]:
        cues = make_cues(config, *chunk, memory.elapsed)
        setup, cues, elapsed = prepare_cues(config, params, cues, complete, memory.elapsed)

        def update(state: smc.State, cue: Cue) -> tuple[smc.State, Report]:
            state, told = smc.update(state, setup._replace(tempering=tempering), cue.y, u=cue)
            return state, Report(told.increment, told.ancestors, state.log_weights, told.summary)

        state, reports = lax.scan(update, memory.state, cues)
        return Memory(state, elapsed), reports

    return spread(jax.vmap(one))(memory, chunk)


def advance(
    kind: Filter, params: Params, tempering: Any, keys: Array, memory: Memory | None, chunk: Chunk
) -> tuple[Memory, Report]:
    """Filters one chunk. The first has no `memory`, and takes `keys` [B], or one for all."""
    memory = memory or _begin(kind, params, keys, chunk)
    return _advance(kind.config, kind.complete, params, tempering, memory, chunk)


def run_forward(
    kind: Filter, params: Params, keys: Array, batch: Batch, tick: Callable[[int], Any] = int
) -> tuple[Memory, dict[int, np.ndarray]]:
    """Returns the untempered filter after `batch`, and each episode's increments [T]."""
    memory, increments = None, []
    for number in range(batch.count):
        with batch.place(params, kind.num_particles):
            memory, report = advance(kind, params, np.float32(1), keys, memory, batch.chunk(number))
        increments.append(np.asarray(report.increment))
        tick(batch.count_frames(number))
    return memory, batch.by_episode(increments)  # type: ignore[return-value]
