"""Draws new episodes from a model."""

import dataclasses
import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from compsmc import filter as smc
from compsmc.data.arguments import checked_seed, whole_number
from compsmc.data.episodes import MAX_CELLS, Episodes, by_padded_length, tables
from compsmc.data.recordings import Recordings
from compsmc.data.symbols import spelled
from compsmc.modular import fitted
from compsmc.modular.fitted import FittedModel, Taken
from compsmc.modular.model.config import Config, outputs_of
from compsmc.modular.model.cues import Elapsed, make_cues
from compsmc.modular.model.likelihood import draw_child
from compsmc.modular.model.network import before_start
from compsmc.modular.model.records import Cue, Hidden, Params, PyTree, Setup
from compsmc.modular.posterior.chunks import batches, forward_only
from compsmc.modular.posterior.decoders.merging import Merging
from compsmc.modular.scaling import group_names


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
    """One episode drawn from a model.

    Attributes:
        ys: [T, D] the outputs, with their noise, in the data's units: text, if they were given so.
        path: [T] the modules that made them.
    """

    ys: np.ndarray
    path: np.ndarray


@functools.partial(jax.jit, static_argnames="config")
def draw(
    config: Config, params: Params, keys: Array, inputs: Array, pasts: PyTree = None
) -> tuple[Array, Array]:
    """Returns outputs [B, T, D] and paths [B, T], for `keys` [B] and `inputs` [B, T, U].

    `pasts` holds a hypothesis and an `Elapsed` for each, to go on from.
    """

    def step(
        key: Array, params: Params, state: tuple[Hidden, Any], cue: Cue
    ) -> tuple[Hidden, Array]:
        choice_key, noise_key = jax.random.split(key)
        hidden = draw_child(config, None, choice_key, Setup(params), state[0], cue)
        y, seen = outputs_of(config).draw(noise_key, params, hidden, cue)
        return hidden._replace(seen=seen), y

    def one(key: Array, x: Array, past: PyTree) -> tuple[Array, Array]:
        begin, elapsed = past or (before_start(config, params), Elapsed())
        cues = make_cues(config, jnp.zeros((len(x), config.output_size), x.dtype), x, None, elapsed)
        model = smc.Model(
            init=lambda key, params, cue: step(key, params, (begin, None), cue),
            step=step,
            log_obs=lambda params, state, y, cue: 0.0,
            sample_obs=lambda key, params, state, cue: state[1],
        )
        (hidden, _), ys = smc.simulate(key, model, params, len(x), inputs=cues._replace(y=None))
        return ys, hidden.choice.argmax(axis=-1)

    return jax.vmap(one)(keys, inputs, pasts)


def _pasts(model: FittedModel, keys: Array, starts: Episodes) -> dict[int, PyTree]:
    """Draws a hypothesis at the end of each of `starts`, with `keys` [B]."""
    found, keys = {}, jax.vmap(lambda key: jax.random.split(jax.random.fold_in(key, 1)))(keys)
    for batch in batches(model.config, starts):
        kind, own = Merging().kind(model.config, batch.complete), keys[batch.members]
        state, elapsed = forward_only(kind, model.params, own[:, 0], batch)[0]
        chosen = np.asarray(jax.vmap(jax.random.categorical)(own[:, 1], state.log_weights))
        particles, elapsed = jax.device_get((state.particles, elapsed._replace(doubt=None)))
        for row, index in enumerate(batch.members.tolist()):
            hidden = jax.tree.map(operator.itemgetter((row, chosen[row])), particles)
            found[index] = hidden, jax.tree.map(operator.itemgetter(row), elapsed)
    return found


def _continued(
    model: FittedModel, start: Any, inputs: Any, drives: list[np.ndarray], groups: Any
) -> tuple[Taken, list[np.ndarray]]:
    """Returns the episodes `start`, and those of the `drives` that are for the steps to come."""
    start, past = fitted.matched(model, start, None, None)
    if len(drives) != len(past.lengths):
        raise ValueError(
            f"`start` has {len(past.lengths)} episodes, but {len(drives)} are asked for."
        )
    if inputs is not None and not isinstance(start, Recordings):
        if any(len(x) <= size for x, size in zip(drives, past.lengths, strict=True)):
            raise ValueError("`inputs` must cover each start, and then the steps to be drawn.")
        halves = [np.split(x, [size]) for x, size in zip(drives, past.lengths, strict=True)]
        past = past._replace(inputs=np.concatenate([before for before, _ in halves]))
        drives = [after for _, after in halves]
    taken = fitted.scaled(model, past, fitted.groups_for(model, start, groups))
    fitted.check_values(model.config.emissions, past, start)
    return taken, drives


def _drives(inputs: Any, lengths: Any) -> list[np.ndarray]:
    if inputs is not None:
        return tables("inputs", inputs, lengths, gaps_allowed=False)
    if np.ndim(lengths) == 1 and len(lengths):
        return [np.zeros((whole_number("lengths", length), 0)) for length in lengths]
    raise ValueError("`sample` needs `inputs`, or `lengths`: a list with one for each episode.")


def check_steps(model: FittedModel, steps: int) -> None:
    """Refuses to draw more `steps` in all than the limit allows."""
    if (cells := steps * model.config.output_size) > MAX_CELLS:
        raise ValueError(f"That would be {cells:,} values, and the limit is {MAX_CELLS:,}.")


def sample(
    model: FittedModel,
    *,
    inputs: Any = None,
    lengths: Any = None,
    start: Any = None,
    groups: Any = None,
    seed: int = 0,
) -> list[Sample]:
    """Draws one episode for each of `inputs`, or of `lengths` if the model takes no inputs.

    Args:
        model: from `fit` or `load`.
        inputs: a list of [T, U] arrays, or one [B, T, U] array.
        lengths: [B] the number of steps of each episode.
        start: episodes to forecast, laid out as `ys` in `infer`. A result holds only the new steps.
            `inputs` cover each start and then those steps, unless `Recordings` bring the start's.
        groups: [B] as for `infer`. Without `start`, groups that the model knows, or None.
        seed: the same seed gives the same episodes.
    """
    input_scaling, drives, taken = fitted.scalings(model)[1], _drives(inputs, lengths), None
    if start is not None:
        taken, drives = _continued(model, start, inputs, drives, groups)
    check_steps(model, sum(map(len, drives)))
    fitted.check_width("inputs", drives[0], model.config.input_size)
    names = [None] * len(drives) if groups is None else group_names(groups, len(drives))
    scalings = taken.scalings if taken else [fitted.scaling_of(model, name) for name in names]
    symbols = {} if model.layout else fitted.symbols_of(model)  # as `Recordings` hold codes

    keys = jax.random.split(jax.random.key(checked_seed(seed)), len(drives))
    samples, pasts = {}, _pasts(model, keys, taken.episodes) if taken else {}
    for length, members in by_padded_length(np.array([len(drive) for drive in drives])):
        rows = [np.pad(drives[i], ((0, length - len(drives[i])), (0, 0))) for i in members]
        begins = jax.tree.map(lambda *x: np.stack(x), *map(pasts.get, members))
        drawn = draw(
            model.config, model.params, keys[members], input_scaling.apply(np.stack(rows)), begins
        )
        for index, ys, path in zip(members, *jax.device_get(drawn), strict=True):
            steps = len(drives[index])
            samples[index] = Sample(
                spelled(scalings[index].undo(ys[:steps]), symbols), path[:steps]
            )
    return [samples[index] for index in range(len(drives))]
