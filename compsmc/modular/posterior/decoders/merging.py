"""Keeps a share of the hypotheses for each module, on episodes of any length."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from tqdm.auto import tqdm

from compsmc.data.arguments import whole_number
from compsmc.data.episodes import Episodes
from compsmc.modular.model.config import Config, gate_of
from compsmc.modular.model.records import Params, PyTree
from compsmc.modular.posterior import chunks
from compsmc.modular.posterior.chunks import Batch, Filter, Report, advance, run_both_ways
from compsmc.modular.posterior.decoders.base import ALTERNATIVES, Decoded, Decoder
from compsmc.modular.posterior.filling import predict_along
from compsmc.training.compiling import compiled
from compsmc.training.devices import in_threads

_PARTICLES_IF_SHARED_NOISE = 64
_MOST_PARTICLES = 1024
_LONGEST_WITH_HISTORIES = 2**17
_LONG, _ALTERNATIVES_IF_LONG = 16_384, 4


def _weigh_parents(report: Report) -> Array:
    """Returns [K, K] p(last hypothesis | a kept one), for one step.

    A kept hypothesis has its own weight, and a share of those of its module that were dropped. So
    this is exact if none was dropped, and for a Markov chain however many were.
    """
    (count, number), slots = report.children.shape, jnp.arange(len(report.ancestors))
    siblings, weights = jnp.tile(report.children, count // number), jnp.exp(report.log_weights)
    own = jnp.where((slots[:, None] == report.ancestors) & (weights > 0), siblings, 0)
    dropped = report.children - own.reshape(count, -1, number).sum(axis=1)
    dropped = jnp.tile(dropped, count // number)
    given = (weights - own.sum(axis=0)).clip(0)
    both = own + dropped * (given / jnp.maximum(dropped.sum(axis=0), 1e-30))
    return both / jnp.maximum(both.sum(axis=0), 1e-30)


@compiled()
def _smooth(later: PyTree, uniforms: Array, reports: Report) -> PyTree:
    """Goes back over a chunk, with the hypotheses' probabilities and with draws of them."""

    def step(later: tuple[Array, Array], now: tuple[Report, Array]) -> PyTree:
        parents, number = _weigh_parents(now[0]), now[0].children.shape[1]
        totals = parents[:, later[1]].cumsum(axis=0)
        drawn = jnp.argmax(totals > now[1] * totals[-1], axis=0).astype(jnp.int32)
        earlier = (parents * later[0]).sum(axis=1)
        modules = later[0].reshape(-1, number).sum(axis=0)
        return (earlier / earlier.sum(), drawn), (modules, (later[1] % number).astype(jnp.uint8))

    def one(later: PyTree, report: Report) -> PyTree:
        earlier, (smoothed, drawn) = lax.scan(step, later, (report, uniforms), reverse=True)
        return earlier, (report.children.sum(axis=1), smoothed, drawn, report.increment)

    return jax.vmap(one)(later, reports)


def _draw_last(seed: int, reports: Report) -> tuple[np.ndarray, np.ndarray]:
    """Returns the last hypotheses' probabilities [B, K], and draws of them [B, A]."""
    last = np.asarray(reports.log_weights)[:, -1]
    chances = np.exp(last - last.max(axis=1, keepdims=True))
    chances /= chances.sum(axis=1, keepdims=True)
    uniforms = np.random.default_rng(seed).uniform(0, 1 - 1e-6, (ALTERNATIVES, 1))
    return chances, (chances.cumsum(axis=1)[:, None] > uniforms).argmax(axis=2).astype(np.int32)


@compiled()
def _trace(last: Array, ancestors: Array) -> tuple[Array, Array]:
    """Goes back over a chunk from the hypotheses `last` [B], by their `ancestors` [B, T, K]."""
    back = functools.partial(lax.scan, lambda slot, row: (row[slot], slot), reverse=True)
    return jax.vmap(back)(last, ancestors)


def _find_paths(kind: Filter, params: Params, batch: Batch, tempering: float) -> dict[int, Any]:
    given = kind._replace(method="viterbi"), params, np.float32(tempering), jax.random.key(0)

    def forward(memory: PyTree, number: int) -> PyTree:
        memory, report = advance(*given, memory, batch.chunk(number))
        return memory, (memory.state.log_weights, report.ancestors)

    def backward(later: Array | None, found: tuple[Array, Array]) -> PyTree:
        heaviest = np.asarray(found[0]).argmax(axis=1).astype(np.int32)
        return _trace(heaviest if later is None else later, found[1])

    with batch.place(params, kind.num_particles):
        slots = run_both_ways(batch, forward, backward)
    return batch.by_episode([x % kind.config.num_modules for x in slots])


def _smooth_chunks(
    key: Array, kind: Filter, params: Params, batch: Batch, tempering: float, tick: Callable = int
) -> dict[int, Any]:
    seed = int.from_bytes(np.asarray(jax.random.key_data(key)).tobytes(), "little")

    def forward(memory: PyTree, number: int) -> PyTree:
        chunk = batch.chunk(number)
        memory, report = advance(kind, params, np.float32(tempering), key, memory, chunk)
        return memory, (np.int64(number), report)

    def backward(later: PyTree, found: tuple[np.int64, Report]) -> PyTree:
        # JAX's own draws would take seconds to compile. A count gives four, whatever the chunk.
        number, report = int(found[0]), found[1]
        bits = np.random.Philox(counter=number * batch.length * ALTERNATIVES // 4, key=seed)
        uniforms = np.random.Generator(bits).uniform(0, 1 - 1e-6, (batch.length, ALTERNATIVES))
        return _smooth(later or _draw_last(seed, report), np.float32(uniforms), report)

    with batch.place(params, kind.num_particles):
        return batch.by_episode(run_both_ways(batch, forward, backward, tick))


def _decode_batch(
    key: Array, kind: Filter, params: Params, batch: Batch, tempering: float, tick: Callable
) -> dict[int, Decoded]:
    def smooth() -> Any:
        found = _smooth_chunks(key, kind, params, batch, tempering, tick)
        if tempering == 1:
            return found, {index: x[3] for index, x in found.items()}
        return found, chunks.run_forward(kind, params, key, batch)[1]

    def follow_best() -> Any:
        paths = _find_paths(kind, params, batch, tempering)
        return paths, predict_along(kind.config, params, batch, paths, False)

    both = in_threads([smooth, follow_best], spanning=True)
    (found, increments), (paths, followed), results = *both, {}
    for index, (filtered, smoothed, drawn, _) in found.items():
        drawn = drawn[:, : _ALTERNATIVES_IF_LONG if len(drawn) > _LONG else None]
        means, log_emissions = followed[index]
        parts = paths[index], filtered, smoothed, means, log_emissions, drawn
        results[index] = Decoded(*parts, increments[index])
    return results


@dataclasses.dataclass(frozen=True)
class Merging(Decoder):
    """Keeps several histories for each module. One is exact for a hidden Markov model.

    Attributes:
        num_particles: rounded up to a multiple of N. None is N times the gate's `histories`, up to
            256, and at least 64 under shared noise. An episode of over 131,072 steps gets one
            history, which is four times as quick.
    """

    num_particles: int | None = None

    def make_filter(self, config: Config, batch: Batch | None) -> Filter:
        """Returns the filter that it runs on `batch`, or on any short episode."""
        long = batch is not None and batch.count * batch.length > _LONGEST_WITH_HISTORIES
        histories = 1 if long else gate_of(config).histories
        own = min(config.num_modules * histories, _MOST_PARTICLES // 4)
        usual = max(own, _PARTICLES_IF_SHARED_NOISE * (not config.module_noise))
        wanted = usual if self.num_particles is None else self.num_particles
        wanted = whole_number("num_particles", wanted, most=_MOST_PARTICLES)
        number = -(-wanted // config.num_modules) * config.num_modules
        kind = Filter(config, "merge", number)
        return kind._replace(complete=batch.complete, ahead=batch.ahead) if batch else kind

    def find_path(
        self, config: Config, params: Params, episodes: Episodes, tempering: float
    ) -> np.ndarray:
        """Returns [S] the most probable paths, end to end."""
        found: dict[int, np.ndarray] = {}
        for batch in chunks.make_batches(config, episodes):
            found |= _find_paths(self.make_filter(config, batch), params, batch, tempering)
        return np.concatenate([found[index] for index in range(len(found))])

    def draw_paths(
        self, key: Array, config: Config, params: Params, episodes: Episodes, tempering: float
    ) -> np.ndarray:
        """Returns [S] a draw of each episode's path from its posterior, end to end."""
        found: dict[int, Any] = {}
        for number, batch in enumerate(chunks.make_batches(config, episodes)):
            given = jax.random.fold_in(key, number), self.make_filter(config, batch), params
            found |= _smooth_chunks(*given, batch, tempering)
        drawn = [found[i][2][:, i % ALTERNATIVES] for i in range(len(found))]
        return np.concatenate(drawn, dtype=np.int32)

    def decode(
        self,
        key: Array,
        config: Config,
        params: Params,
        episodes: Episodes,
        tempering: float,
        label: str | None,
    ) -> list[Decoded]:
        found: dict[int, Decoded] = {}
        with tqdm(total=len(episodes.ys), desc=label, unit=" frames", disable=not label) as bar:
            for batch in chunks.make_batches(config, episodes):
                kind = self.make_filter(config, batch)
                found |= _decode_batch(key, kind, params, batch, tempering, bar.update)
        return [found[index] for index in range(len(found))]
