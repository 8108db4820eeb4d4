"""Searches each episode whole, and again with more hypotheses while there is doubt."""

import dataclasses
import functools
import operator
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from compsmc import filter as smc
from compsmc.data.arguments import whole_number
from compsmc.data.episodes import Episodes, by_padded_length, padded
from compsmc.modular.model.config import Config
from compsmc.modular.model.cues import make_cues, prepare_cues
from compsmc.modular.model.likelihood import read_module, run_filter, sum_choices
from compsmc.modular.model.paths import follow, log_joint
from compsmc.modular.model.records import Cue, Params
from compsmc.modular.posterior.decoders.base import ALTERNATIVES, Decoded, Decoder
from compsmc.training.compiling import compiled
from compsmc.training.devices import in_threads, mesh, on_accelerator, spread

MAX_PARTICLE_STEPS = 2**26
WIDTHS = (256, 1024, 4096)
_GLANCE, _NEGLIGIBLE = 16, 1e-5
_LAG = 32
_LOST_DEVIATIONS = 5.0
_LOST_NATS = 10.0
_TIED_NATS = 0.02
_CHILD_STEPS_AT_ONCE, _PARTICLE_STEPS_IN_A_THREAD = 2**18, 2**20


def _break_ties(key: Array, cues: Cue, shape: tuple[int, ...]) -> Array:
    """Returns small random amounts that differ with the pattern of an episode's gaps.

    Where all successors are equally likely, those that pass unobserved are tied. Rounding would
    settle every such tie for the same module.
    """
    pattern = cues.live * cues.gap.astype(jnp.int32) * jnp.arange(len(cues.gap)) ** 2
    return _TIED_NATS * jax.random.uniform(jax.random.fold_in(key, pattern.sum()), shape)


@compiled("config", "method", "num_particles")
def _decode_batch(
    config: Config,
    method: str,
    num_particles: int,
    key: Array,
    params: Params,
    tempering: Array,
    *batch: Array,
) -> Decoded:
    def one(ys: Array, inputs: Array, length: Array) -> Decoded:
        plain, cues, _ = prepare_cues(config, params, make_cues(config, ys, inputs, length))
        setup = plain._replace(tempering=tempering)
        given = key, config, setup, cues, num_particles
        run = functools.partial(run_filter, *given, history=read_module)
        out = run(method, summary=sum_choices)
        lagged, drawn = smc.fixed_lag(out, _LAG), smc.genealogy(out)
        count = functools.partial(jnp.bincount, length=config.num_modules)
        # Unbiased selection changes the weights, so they rank whole paths only in a beam.
        if method == "expand":
            lines = smc.genealogy(searched := run("beam"))
            ranks = lines.log_weights[-1]
        elif method == "beam":
            searched, lines, ranks = out, drawn, drawn.log_weights[-1]
        else:
            searched, lines = out, drawn
            ranks = jax.vmap(lambda path: log_joint(config, setup, path, cues), 1)(lines.particles)
        if config.transitions != "learned":
            ranks += _break_ties(key, cues, ranks.shape)
        path = lines.particles[:, jnp.nanargmax(ranks)]
        along = follow(config, plain, path, cues)[1]
        misses = jnp.nanmean((ys - along.means) ** 2 / along.variances, 1) > _LOST_DEVIATIONS**2
        if method == "beam":  # All that it dropped weighed less than the lightest that it kept.
            lost = misses | (jnp.exp(out.history.log_weights).min(axis=1) > _NEGLIGIBLE)  # type: ignore[union-attr]
        else:
            # Just after a gap, the filter does far worse than the beam, or the best path misses.
            # A module's own variances do not allow for the gap.
            worse = searched.increments - out.increments > _LOST_NATS
            lost = (cues.gap > 0) & (worse | (misses & (not config.module_noise)))
        others = jax.random.categorical(key, drawn.log_weights[-1], shape=(ALTERNATIVES,))
        return Decoded(
            path=path,
            filtered=out.summary,
            smoothed=jax.vmap(count)(lagged.particles, jnp.exp(lagged.log_weights)),
            means=along.means,
            log_emissions=along.log_emissions,
            alternatives=drawn.particles[:, others],
            increments=out.increments,
            lost=lost.any(),
        )

    if on_accelerator() or num_particles < WIDTHS[0]:
        return spread(jax.vmap(one))(*batch)
    # One wide search keeps a core busy, and batched gathers would slow it by a third.
    return spread(functools.partial(jax.lax.map, lambda row: one(*row)))(batch)


@dataclasses.dataclass(frozen=True)
class Whole(Decoder):
    """Exact while all paths fit among the hypotheses.

    Attributes:
        method: "expand", whose path is that of a beam search; or the paper's "bootstrap".
        num_particles: None widens the search from 256, and reports an episode that stays lost.
            Under "expand", an episode without gaps first gets a beam of 16. That result stands if
            no dropped hypothesis had a probability of 1e-5, and no step misses.
    """

    method: str = "expand"
    num_particles: int | None = None

    def decode(
        self,
        key: Array,
        config: Config,
        params: Params,
        episodes: Episodes,
        tempering: float,
        label: str | None,
    ) -> list[Decoded]:
        fixed, lengths = self.num_particles is not None, episodes.lengths
        widths = (whole_number("num_particles", self.num_particles),) if fixed else WIDTHS
        if int(lengths.max()) * widths[0] > MAX_PARTICLE_STEPS:
            raise ValueError(
                f"`ys[{lengths.argmax()}]` has {lengths.max():,} steps, and steps times particles "
                f"({widths[0]:,}) can be at most {MAX_PARTICLE_STEPS:,}. "
                "Use method='merge', or lower `num_particles`."
            )

        def decode_group(
            method: str, width: int, tempering: float, length: int, size: int, batch: np.ndarray
        ) -> dict[int, Decoded]:
            chosen = np.resize(batch, size)
            given = key, params, np.float32(tempering), *padded(episodes, chosen, length)
            found = jax.device_get(_decode_batch(config, method, width, *given, lengths[chosen]))
            return {
                index: Decoded(
                    *(x[row, : lengths[index]].copy() if x.ndim > 1 else x[row] for x in found)
                )
                for row, index in enumerate(batch.tolist())
            }

        def search(
            wanted: np.ndarray, method: str, width: int, tempering: float
        ) -> Iterator[tuple[int, Decoded]]:
            # One batch size for each power of 2 in length, so that ragged data compile few times.
            for length, places in by_padded_length(lengths[wanted]):
                room = _CHILD_STEPS_AT_ONCE // (width * config.num_modules * length)
                size = int(np.clip(room, 1, 32)) * (8 if on_accelerator() else 1)
                size = (size if len(lengths) > 1 else 1) * mesh().size
                job = functools.partial(decode_group, method, width, tempering, length, size)
                batches = np.split(wanted[places], range(size, len(places), size))
                jobs = [functools.partial(job, batch) for batch in batches]
                small = width * length <= _PARTICLE_STEPS_IN_A_THREAD
                for found in in_threads(jobs, spanning=True) if small else map(operator.call, jobs):
                    yield from found.items()

        results: dict[int, Decoded] = {}
        every = np.arange(len(lengths))
        if self.method == "expand" and not fixed:
            results.update(search(every[episodes.complete], "beam", _GLANCE, tempering))
        for width in widths:
            doubted = np.array([i not in results or results[i].lost for i in every.tolist()])
            wanted = every[doubted & (lengths <= MAX_PARTICLE_STEPS // width)]
            results.update(search(wanted, self.method, width, tempering))
        for index, plain in search(every, self.method, widths[0], 1) if tempering != 1 else ():
            results[index] = results[index]._replace(increments=plain.increments)
        return [results[i]._replace(lost=results[i].lost and not fixed) for i in every.tolist()]
