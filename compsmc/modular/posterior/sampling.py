"""Draws new episodes from a model."""

import dataclasses
import functools
import operator
import warnings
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
from compsmc.modular.model.network import begin_hidden, list_children
from compsmc.modular.model.progress import Progress, advance_task
from compsmc.modular.model.records import Cue, Hidden, Params, PyTree, Setup
from compsmc.modular.posterior.chunks import make_batches, run_forward
from compsmc.modular.posterior.decoders.merging import Merging
from compsmc.modular.posterior.task import begin_tasks, holds_several, limit_steps
from compsmc.modular.scaling import name_groups
from compsmc.training.compiling import compiled


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
    """One episode drawn from a model.

    Attributes:
        ys: [T, D] the outputs, with their noise, in the data's units: text, if they were given so.
        path: [T] the modules that made them.
    """

    ys: np.ndarray
    path: np.ndarray


@compiled("config")
def draw(
    config: Config,
    params: Params,
    keys: Array,
    inputs: Array,
    pasts: PyTree = None,
    guides: Progress | Array | None = None,
) -> tuple[Array, Array]:
    """Returns outputs [B, T, D] and paths [B, T], for `keys` [B] and `inputs` [B, T, U].

    `pasts` holds a hypothesis and an `Elapsed` for each, to go on from. `guides` holds a path [T]
    for each, or a task. After a task's end its last module goes on, and the path has -1.
    """

    def step(
        key: Array, params: Params, state: tuple[Hidden, Any, Any], cue: Cue
    ) -> tuple[Hidden, Array, Any]:
        (choice_key, noise_key), (hidden, _, progress) = jax.random.split(key), state
        if progress is not None:
            progress, hidden = advance_task(config, params, progress, hidden, cue.x)
            count = (progress.modules >= 0).sum()
            last = progress.modules[jnp.minimum(progress.position, count - 1)]
            cue = cue._replace(known=last)
        if cue.known is None:
            hidden = draw_child(config, choice_key, Setup(params), hidden, cue)
        else:
            options = list_children(config, Setup(params), hidden, cue)[0]
            hidden = jax.tree.map(operator.itemgetter(cue.known), options)
        y, seen = outputs_of(config).draw(noise_key, params, hidden, cue)
        return hidden._replace(seen=seen), y, progress

    def one(key: Array, x: Array, past: PyTree, guide: Any) -> tuple[Array, Array]:
        task, path = (guide, None) if isinstance(guide, Progress) else (None, guide)
        begin, elapsed = past or (begin_hidden(config, params), Elapsed())
        cues = make_cues(config, jnp.zeros((len(x), config.output_size), x.dtype), x, None, elapsed)
        model = smc.Model(
            init=lambda key, params, cue: step(key, params, (begin, None, task), cue),
            step=step,
            log_obs=lambda params, state, y, cue: 0.0,
            sample_obs=lambda key, params, state, cue: state[1],
        )
        cues = cues._replace(y=None, known=path)
        (hidden, _, task), ys = smc.simulate(key, model, params, len(x), inputs=cues)
        return ys, jax.vmap(lambda x: x.module)(task) if task else hidden.choice.argmax(axis=-1)

    return jax.vmap(one)(keys, inputs, pasts, guides)


def _draw_pasts(model: FittedModel, keys: Array, starts: Episodes) -> dict[int, PyTree]:
    """Draws a hypothesis at the end of each of `starts`, with `keys` [B]."""
    found, keys = {}, jax.vmap(lambda key: jax.random.split(jax.random.fold_in(key, 1)))(keys)
    for batch in make_batches(model.config, starts):
        kind, own = Merging().make_filter(model.config, batch), keys[batch.members]
        state, elapsed = run_forward(kind, model.params, own[:, 0], batch)[0]
        chosen = np.asarray(jax.vmap(jax.random.categorical)(own[:, 1], state.log_weights))
        particles, elapsed = jax.device_get((state.particles, Elapsed(*elapsed[:2])))
        for row, index in enumerate(batch.members.tolist()):
            hidden = jax.tree.map(operator.itemgetter((row, chosen[row])), particles)
            found[index] = hidden, jax.tree.map(operator.itemgetter(row), elapsed)
    return found


def _take_starts(
    model: FittedModel, start: Any, inputs: Any, drives: list[np.ndarray], groups: Any
) -> tuple[Taken, list[np.ndarray]]:
    """Returns the episodes `start`, and those of the `drives` that are for the steps to come."""
    start, past = fitted.match_episodes(model, start, None, None)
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
    taken = fitted.scale_episodes(model, past, fitted.check_groups(model, start, groups))
    fitted.check_values(model.config.emissions, past, start)
    return taken, drives


def _take_drives(inputs: Any, lengths: Any) -> list[np.ndarray]:
    if inputs is not None:
        return tables("inputs", inputs, lengths, gaps_allowed=False)
    if np.ndim(lengths) == 1 and len(lengths):
        return [np.zeros((whole_number("lengths", length), 0)) for length in lengths]
    raise ValueError("`sample` needs `inputs`, or `lengths`: a list with one for each episode.")


def _take_guides(
    model: FittedModel, task: Any, path: Any, inputs: Any, lengths: Any
) -> tuple[list[np.ndarray], list[Any]]:
    """Returns each episode's inputs, and its path or its progress in its task."""
    if task is not None and path is not None:
        raise ValueError("Pass `task` or `path`, not both.")
    given, name = (path, "path") if task is None else (task, "task")
    tasks = list(given) if holds_several(given) else [given]
    progress = begin_tasks(model, tasks)
    sizes = (progress.modules >= 0).sum(axis=1)
    if inputs is None and lengths is None:
        lengths = sizes if task is None else sizes * limit_steps(model) + 1
    drives = _take_drives(inputs, lengths)
    if len(tasks) not in (1, len(drives)):
        raise ValueError(f"`{name}` holds {len(tasks)}, but {len(drives)} episodes are asked for.")
    rows = np.arange(len(drives)) % len(tasks)
    if task is not None:
        return drives, [jax.tree.map(operator.itemgetter(row), progress) for row in rows]
    for index, (row, drive) in enumerate(zip(rows, drives, strict=True)):
        if sizes[row] != len(drive):
            raise ValueError(
                f"Episode {index} has {len(drive)} steps, but its `path` {sizes[row]}."
            )
    return drives, [progress.modules[row, : sizes[row]] for row in rows]


def _trim_sample(path: np.ndarray, ys: np.ndarray, cut: bool) -> Sample:
    """Returns the sample of a `path` [T] that has -1 after its task's end, `cut` there or not."""
    steps = int(np.sum(path >= 0))
    if not cut:
        return Sample(ys, np.where(path < 0, path[steps - 1], path))
    if steps == len(path):
        text = f"The task was stopped after {steps} steps, as module {path[-1]} had not ended."
        warnings.warn(text, RuntimeWarning, stacklevel=3)
    return Sample(ys[:steps], path[:steps])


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
    task: Any = None,
    path: Any = None,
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
        task: a `Task` or a sequence of modules, for all episodes; or a list with one for each. The
            gate says only when each module is over. The last goes on to the end of `inputs` or
            `lengths`. Without those, an episode ends with its task.
        path: [T] the module of each step, likewise for all or for each. It needs no `lengths`.
        seed: the same seed gives the same episodes.
    """
    input_scaling, taken, guides = fitted.get_scalings(model)[1], None, None
    if task is None and path is None:
        drives = _take_drives(inputs, lengths)
    elif start is None:
        drives, guides = _take_guides(model, task, path, inputs, lengths)
    else:
        raise ValueError("`start` goes with neither `task` nor `path`.")
    open_ended = task is not None and inputs is None and lengths is None
    if start is not None:
        taken, drives = _take_starts(model, start, inputs, drives, groups)
    check_steps(model, sum(map(len, drives)))
    fitted.check_width("inputs", drives[0], model.config.input_size)
    names = [None] * len(drives) if groups is None else name_groups(groups, len(drives))
    scalings = taken.scalings if taken else [fitted.scaling_of(model, name) for name in names]
    symbols = {} if model.layout else fitted.symbols_of(model)  # as `Recordings` hold codes

    keys = jax.random.split(jax.random.key(checked_seed(seed)), len(drives))
    stack = functools.partial(jax.tree.map, lambda *x: np.stack(x))
    samples, pasts = {}, _draw_pasts(model, keys, taken.episodes) if taken else {}
    for length, members in by_padded_length(np.array([len(drive) for drive in drives])):
        rows = [np.pad(drives[i], ((0, length - len(drives[i])), (0, 0))) for i in members]
        begins = stack(*map(pasts.get, members))
        own: Any = guides and [guides[i] for i in members]
        own = own if path is None else [np.resize(x, length) for x in own]
        given = input_scaling.apply(np.stack(rows)), begins, own and stack(*own)
        drawn = draw(model.config, model.params, keys[members], *given)
        for index, ys, modules in zip(members, *jax.device_get(drawn), strict=True):
            steps = len(drives[index])
            ys = spelled(scalings[index].undo(ys[:steps]), symbols)
            samples[index] = _trim_sample(modules[:steps], ys, open_ended)
    return [samples[index] for index in range(len(drives))]
