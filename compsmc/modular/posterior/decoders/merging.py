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
from compsmc.modular.model.config import Config
from compsmc.modular.model.records import Params, PyTree
from compsmc.modular.posterior.chunks import (
    Batch,
    Filter,
    advance,
    batches,
    forward_only,
    there_and_back,
)
from compsmc.modular.posterior.decoders.base import ALTERNATIVES, Decoded, Decoder
from compsmc.modular.posterior.filling import along
from compsmc.training.devices import in_threads

_PARTICLES_IF_SHARED_NOISE = 64
_MOST_PARTICLES = 1024
_LONG, _ALTERNATIVES_IF_LONG = 16_384, 4


@jax.jit
def _smooth(later: PyTree, found: PyTree) -> PyTree:
    """Goes back over a chunk, taking the modules for a Markov chain with the filter's pairs."""

    def step(later: tuple[Array, Array], now: tuple[Array, Array]) -> PyTree:
        pairs, uniforms = now
        totals = pairs.cumsum(axis=0)[:, later[1]]
        drawn = jnp.argmax(totals > uniforms * totals[-1], axis=0).astype(jnp.int32)
        earlier = (pairs / jnp.maximum(pairs.sum(axis=0), 1e-30) * later[0]).sum(axis=1)
        return (earlier / earlier.sum(), drawn), later

    def one(later: PyTree, key: Array, steps: Array, pairs: Array) -> PyTree:
        draw = jax.vmap(lambda t: jax.random.uniform(jax.random.fold_in(key, t), (ALTERNATIVES,)))
        uniforms, filtered = draw(steps), pairs.sum(axis=1)
        last = jax.random.categorical(key, jnp.log(filtered[-1]), shape=(ALTERNATIVES,))
        begin = later or (filtered[-1], last.astype(jnp.int32))
        earlier, (smoothed, drawn) = lax.scan(step, begin, (pairs, uniforms), reverse=True)
        return earlier, (filtered, smoothed, drawn.astype(jnp.uint8))

    earlier, results = jax.vmap(one, (0, 0, None, 0))(later, *found[:3])
    return earlier, (*results, found[3])


@jax.jit
def _trace(later: Array | None, found: tuple[Array, Array]) -> tuple[Array, Array]:
    """Goes back over a chunk by the ancestors of the heaviest hypothesis."""
    last = found[0].argmax(axis=1).astype(jnp.int32) if later is None else later
    back = functools.partial(lax.scan, lambda slot, row: (row[slot], slot), reverse=True)
    return jax.vmap(back)(last, found[1])


@dataclasses.dataclass(frozen=True)
class Merging(Decoder):
    """With one hypothesis for each module, this is exact for a hidden Markov model.

    Attributes:
        num_particles: rounded up to a multiple of N. None is N, or 64 under shared noise.
    """

    num_particles: int | None = None

    def kind(self, config: Config, complete: bool, method: str = "merge") -> Filter:
        """Returns the filter that it runs."""
        usual = 1 if config.module_noise else _PARTICLES_IF_SHARED_NOISE
        wanted = usual if self.num_particles is None else self.num_particles
        wanted = whole_number("num_particles", wanted, most=_MOST_PARTICLES)
        return Filter(
            config, method, -(-wanted // config.num_modules) * config.num_modules, complete
        )

    def _paths(
        self, config: Config, params: Params, batch: Batch, tempering: float
    ) -> dict[int, Any]:
        kind = self.kind(config, batch.complete, "viterbi")
        given = (
            kind,
            params,
            np.float32(tempering),
            jax.random.split(jax.random.key(0), len(batch.members)),
        )

        def forward(memory: PyTree, number: int) -> PyTree:
            memory, report = advance(*given, memory, batch.chunk(number))
            return memory, (memory.state.log_weights, report.ancestors)

        slots = there_and_back(batch.count, forward, _trace)
        return batch.by_episode([x % config.num_modules for x in slots])

    def path(
        self, config: Config, params: Params, episodes: Episodes, tempering: float
    ) -> np.ndarray:
        """Returns [S] the most probable paths, end to end."""
        found: dict[int, np.ndarray] = {}
        for batch in batches(config, episodes):
            found |= self._paths(config, params, batch, tempering)
        return np.concatenate([found[index] for index in range(len(found))])

    def _batch(
        self,
        key: Array,
        config: Config,
        params: Params,
        batch: Batch,
        tempering: float,
        tick: Callable[[int], Any],
    ) -> dict[int, Decoded]:
        kind, keys = self.kind(config, batch.complete), jnp.stack([key] * len(batch.members))

        def forward(memory: PyTree, number: int) -> PyTree:
            chunk, steps = batch.chunk(number), number * batch.length + np.arange(batch.length)
            memory, report = advance(kind, params, np.float32(tempering), keys, memory, chunk)
            tick(int(chunk.lengths.sum()))
            return memory, (keys, np.int32(steps), report.summary, report.increment)

        def probabilities() -> Any:
            found = batch.by_episode(there_and_back(batch.count, forward, _smooth))
            if tempering == 1:
                return found, {index: x[3] for index, x in found.items()}
            return found, forward_only(kind, params, keys, batch)[1]

        def best() -> Any:
            paths = self._paths(config, params, batch, tempering)
            return paths, along(config, params, batch, paths, False)

        # Programs that span devices must start in the same order on all of them.
        both = (
            in_threads([probabilities, best])
            if jax.device_count() == 1
            else [probabilities(), best()]
        )
        (found, increments), (paths, followed), results = *both, {}
        for index, (filtered, smoothed, drawn, _) in found.items():
            drawn = drawn[:, : _ALTERNATIVES_IF_LONG if len(drawn) > _LONG else None]
            means, _, log_emissions = followed[index]
            results[index] = Decoded(
                paths[index], filtered, smoothed, means, log_emissions, drawn, increments[index]
            )
        return results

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

            def tick(frames: int) -> None:
                bar.update(min(frames, bar.total - bar.n))

            for batch in batches(config, episodes):
                found |= self._batch(key, config, params, batch, tempering, tick)
        return [found[index] for index in range(len(found))]
