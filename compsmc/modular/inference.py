"""Solves new episodes by inference alone."""

import dataclasses
import functools
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from compsmc import filter as smc
from compsmc.data.episodes import Episodes, by_padded_length, gather, padded
from compsmc.modular.arguments import checked_seed, one_of, whole_number
from compsmc.modular.fitted import FittedModel, in_model_units, scalings
from compsmc.modular.likelihood import make_cues, state_space_model
from compsmc.modular.network import Config, Cue, Hidden, Params, variance
from compsmc.modular.novelty import novelty, standing
from compsmc.modular.paths import follow, log_joint

MAX_PARTICLE_STEPS = 2**26
_LAG = 32
_WIDTHS = (256, 1024, 4096)
_LOST_DEVIATIONS = 5.0
_LOST_NATS = 10.0
_TIED_NATS = 0.02
_CHILD_STEPS_AT_ONCE = 2**18


@dataclasses.dataclass(frozen=True, eq=False)
class Inference:
    """What one episode of T steps reveals about the N modules behind it.

    Attributes:
        path: [T] the sequence of highest joint probability that the search finds.
        filtered: [T, N] p(z_t | y up to t).
        smoothed: [T, N] p(z_t | y up to t + 32), which on a short episode is all of y.
        prediction: [T, D] the outputs along `path`, in the data's units; one step ahead if the
            modules see y.
        log_likelihood: log p(ys | inputs), in the data's units.
        novelty: the share of familiar episodes, of like length and feedback, that the model
            explains better. It is roughly uniform from 0 to 1 on familiar episodes.
            NaN if nothing was observed, or the model was never calibrated.
    """

    path: np.ndarray
    filtered: np.ndarray
    smoothed: np.ndarray
    prediction: np.ndarray
    log_likelihood: float
    novelty: float


def _module(hidden: Hidden) -> Array:
    return jnp.argmax(hidden.choice).astype(jnp.int32)


def _module_probabilities(hidden: Hidden, weights: Array) -> Array:
    return (weights[:, None] * hidden.choice).sum(axis=0)


def _tie_breakers(key: Array, cues: Cue, shape: tuple[int, ...]) -> Array:
    """Returns small random amounts that differ with the pattern of an episode's gaps.

    Where all successors are equally likely, those that pass unobserved are tied. Rounding would
    settle every such tie for the same module.
    """
    pattern = cues.live * cues.gap.astype(jnp.int32) * jnp.arange(len(cues.gap)) ** 2
    return _TIED_NATS * jax.random.uniform(jax.random.fold_in(key, pattern.sum()), shape)


class _Found(NamedTuple):
    """An `Inference` in the model's units, and two signs of trouble.

    Attributes:
        failed_at: [] as the filter reports it.
        lost: [] whether a gap seems to have outgrown the hypotheses: just after it, the best path
            misses the observation, or the filter explains it far worse than the beam does.
    """

    path: Any
    filtered: Any
    smoothed: Any
    means: Any
    log_likelihood: Any
    failed_at: Any
    lost: Any


@functools.partial(jax.jit, static_argnames=("config", "method", "num_particles"))
def _infer_batch(
    config: Config, method: str, num_particles: int, key: Array, params: Params, *batch: Array
) -> _Found:
    def one(ys: Array, inputs: Array, length: Array) -> _Found:
        cues = make_cues(config, ys, inputs, length)
        run = functools.partial(
            smc.run,
            *(key, state_space_model(config), params, ys, num_particles),
            inputs=cues,
            ess_threshold=1,
            mean=False,
            history=_module,
        )
        out = run(method=method, summary=_module_probabilities)
        lagged = smc.fixed_lag(out, _LAG)
        count = functools.partial(jnp.bincount, length=config.num_modules)
        # Unbiased selection changes the weights, so they rank whole paths only in a beam.
        if method == "expand":
            searched = run(method="beam")
            lines = smc.genealogy(searched)
            ranks = lines.log_weights[-1]
        else:
            searched, lines = out, smc.genealogy(out)
            ranks = jax.vmap(lambda path: log_joint(config, params, path, ys, cues), 1)(
                lines.particles
            )
        if config.transitions != "learned":
            ranks += _tie_breakers(key, cues, ranks.shape)
        path = lines.particles[:, jnp.nanargmax(ranks)]
        means = follow(config, params, path, ys, cues).means
        variances = jax.vmap(functools.partial(variance, config, params))(cues)
        squares = jnp.nanmean((ys - means) ** 2 / variances.reshape(len(ys), -1), axis=1)
        behind = searched.increments - out.increments
        return _Found(
            path=path,
            filtered=out.summary,
            smoothed=jax.vmap(count)(lagged.particles, jnp.exp(lagged.log_weights)),
            means=means,
            log_likelihood=out.log_likelihood,
            failed_at=out.failed_at,
            lost=jnp.any(
                (cues.gap > 0) & ((squares > _LOST_DEVIATIONS**2) | (behind > _LOST_NATS))
            ),
        )

    return jax.vmap(one)(*batch)


def _search(
    model: FittedModel,
    key: Array,
    episodes: Episodes,
    wanted: np.ndarray,
    method: str,
    num_particles: int,
) -> Iterator[tuple[int, _Found]]:
    """Yields the `wanted` episodes' numbers and results.

    Lengths are padded to powers of 2, and each has one batch size, so that ragged data compile a
    bounded number of times.
    """
    for length, places in by_padded_length(episodes.lengths[wanted]):
        members = wanted[places]
        room = _CHILD_STEPS_AT_ONCE // (num_particles * model.config.num_modules * length)
        size = int(np.clip(room, 1, 32))
        for first in range(0, len(members), size):
            batch = members[first : first + size].tolist()
            chosen = np.resize(batch, size)
            (ys, inputs), sizes = padded(episodes, chosen, length), episodes.lengths[chosen]
            found = jax.device_get(
                _infer_batch(
                    model.config, method, num_particles, key, model.params, ys, inputs, sizes
                )
            )
            for row, index in enumerate(batch):
                parts = (x[row, : sizes[row]].copy() if x.ndim > 1 else x[row] for x in found)
                yield index, _Found(*parts)


def infer(
    model: FittedModel,
    ys: Any,
    *,
    inputs: Any = None,
    lengths: Any = None,
    seed: int = 0,
    num_particles: int | None = None,
    method: str = "expand",
) -> list[Inference]:
    """Finds the modules behind each episode, with no update of any parameter.

    Args:
        model: from `fit` or `load`.
        ys: a list of [T, D] arrays, or one [B, T, D] array; NaN where unobserved.
        inputs: laid out as `ys`, if the model was fitted with inputs.
        lengths: [B] the number of real steps of each episode, if they are padded.
        seed: an episode's result depends on it, but not on the other episodes.
        num_particles: how many hypotheses to keep. By default 256, and then 1,024 and 4,096 for
            an episode in which a gap's hypotheses did not fit. A warning names any episode that
            even the widest search does not explain.
        method: "expand" keeps distinct hypotheses, and finds the path by beam search.
            "bootstrap" is the paper's filter, with the most probable of its last particles' paths.

    Returns:
        One result an episode.
    """
    one_of("method", method, ("expand", "bootstrap"))
    scaling, _ = scalings(model)
    episodes = in_model_units(model, gather(ys, inputs, lengths))
    key = jax.random.key(checked_seed(seed))
    widths = _WIDTHS if num_particles is None else (whole_number("num_particles", num_particles),)
    if int(episodes.lengths.max()) * widths[0] > MAX_PARTICLE_STEPS:
        raise ValueError(
            f"`ys[{episodes.lengths.argmax()}]` has {episodes.lengths.max():,} steps, and steps "
            f"times particles ({widths[0]:,}) can be at most {MAX_PARTICLE_STEPS:,}. Split the "
            "episode, or lower `num_particles`."
        )

    seen = ~np.isnan(episodes.ys)
    stretches = np.add.reduceat(seen @ np.log(scaling.scale), episodes.starts)
    cells = np.add.reduceat(seen.sum(axis=1), episodes.starts)
    results: dict[int, _Found] = {}
    wanted = np.arange(len(episodes.lengths))
    for width in widths:
        wanted = wanted[episodes.lengths[wanted] <= MAX_PARTICLE_STEPS // width]
        results.update(_search(model, key, episodes, wanted, method, width))
        wanted = wanted[np.array([results[index].lost for index in wanted], bool)]

    for index, found in results.items():
        if found.failed_at >= 0:
            raise ValueError(
                f"The model finds step {found.failed_at} of `ys[{index}]` impossible: its numbers "
                "overflowed. Check that the episode is in the units of the training data."
            )
    unsure = sorted(index for index, found in results.items() if found.lost)
    if unsure and num_particles is None:
        warnings.warn(
            f"After a gap, the model could not explain {len(unsure)} of {len(results)} episodes, "
            f"first `ys[{unsure[0]}]`. Either the gap needs a larger `num_particles`, or the "
            "episode is unlike the training data.",
            RuntimeWarning,
            stacklevel=2,
        )
    return [
        Inference(
            path=found.path,
            filtered=found.filtered,
            smoothed=found.smoothed,
            prediction=scaling.undo(found.means),
            log_likelihood=float(found.log_likelihood - stretches[index]),
            novelty=novelty(
                model.reference, standing(found.log_likelihood, cells[index], *found.means.shape)
            ),
        )
        for index, found in sorted(results.items())
    ]
