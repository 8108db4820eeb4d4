"""Carries a task out in a closed loop."""

import dataclasses
import functools
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from compsmc.data.arguments import whole_number
from compsmc.data.episodes import LARGEST_VALUE
from compsmc.modular.fitted import FittedModel, check_groups, get_scalings, scaling_of
from compsmc.modular.model.config import Config
from compsmc.modular.model.cues import Elapsed, make_cues, prepare_cues
from compsmc.modular.model.network import begin_hidden
from compsmc.modular.model.paths import follow
from compsmc.modular.model.progress import Progress, advance_task
from compsmc.modular.model.records import Hidden
from compsmc.modular.model.scene import Scene
from compsmc.modular.model.servo import Tracking, steer
from compsmc.modular.posterior.task import Task, begin_tasks, holds_several, limit_steps

_STATIC = {"static": True}


@functools.partial(jax.jit, static_argnames=("config", "scene"))
def _step(config: Config, scene: Scene, fixed: tuple[Any, ...], state: tuple, x: Array) -> tuple:
    """Returns the next `state` after `x` [..., U], the module's y, and a track's action or NaN.

    The state is the progress, the hypothesis, the stalled module, and the tracking or None.
    """
    params, servo, scale, limit = fixed

    def one(state: tuple, x: Array) -> tuple:
        progress, hidden, stalled, now = state
        size = now and now.sizes[progress.position]
        left = now and jnp.where(size > 0, size - 1 - now.clock, jnp.nan)
        after, hidden = advance_task(config, params, progress, hidden, x, left)
        tracked = now.sizes[after.position] > 0 if now else jnp.array(False)
        nothing = steered = jnp.full(config.output_size, jnp.nan, x.dtype)
        stalled = jnp.where((after.age > limit) & (stalled < 0) & ~tracked, after.module, stalled)
        after = jax.tree.map(functools.partial(jnp.where, stalled >= 0), progress, after)
        if now:
            (hand, objects), begins = scene.locate(x * scale), after.position != progress.position
            target = objects[after.module % scene.count]
            now, steered = steer(servo, now, after.position, begins, hand, target)
        # What it does is what happens, so the modules see their own outputs.
        cues = make_cues(config, nothing[None], x[None], 1, Elapsed(1, 0))
        setup, cues, _ = prepare_cues(config, params, cues)
        hidden, followed = follow(config, setup, after.module.clip(0)[None], cues, hidden)
        steered = jnp.where(tracked, steered, nothing)
        return (after, hidden, stalled, now), followed.means[0], steered

    return (jax.vmap(one) if x.ndim == 2 else one)(state, x)


def _lay_tracks(model: FittedModel, tasks: list[Any], steps: int) -> Tracking | None:
    """Returns [B, ...] the tracking of `tasks` [B] before they begin, with room for `steps`."""
    each = [x.tracks if isinstance(x, Task) else () for x in tasks]
    if not any(map(any, each)):
        return None
    if model.servo is None:
        raise ValueError("The task follows a shown path, but the model has no `effector` to steer.")
    sizes = np.zeros((len(tasks), steps), np.int32)
    for row, tracks in zip(sizes, each, strict=True):
        row[: len(tracks)] = [len(x.places) if x else 0 for x in tracks]
    firsts, held = sizes.cumsum(axis=1, dtype=np.int32) - sizes, sizes < 0
    width, rows = len(model.scene.effector), 2 ** max(int(sizes.sum(axis=1).max()).bit_length(), 8)
    shapes = (rows, width), (rows, model.config.output_size), (rows, width), (), *[(width,)] * 3
    arrays = [np.zeros((len(tasks), *shape), np.float32) for shape in shapes]
    for index, place in np.argwhere(sizes):
        track, first = each[index][place], firsts[index, place]
        *parts, held[index, place] = vars(track).values()
        for array, part in zip(arrays, parts, strict=False):
            array[index, first : first + len(part)] = part
    return Tracking._make([*arrays[:3], firsts, sizes, held, *arrays[3:]])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """A task between two steps, from `perform`. An update leaves it as it is.

    It is a pytree, and `update` works under `jit`, `vmap` and `scan`. For a list of B tasks, every
    array leads with [B].

    Attributes:
        output: [D] the action for the latest state, in the data's units. A discrete one is whole,
            and a symbol is its place among the categories. It is zeros before the first state and
            once the run is `done`, and is then not to be applied.
        module: [] the module that gave it, or -1.
        done: [] whether the last module has ended, or the run was stopped.
        stalled: [] the module that did not end within `limit` steps and so stopped the run, or -1.
        position: [] that module's place in the task, or else the active one's; -1 at first.
        limit: the most steps that one skill may take. A shown path always ends.
    """

    output: Any
    module: Any
    done: Any
    stalled: Any
    position: Any
    _progress: Progress = dataclasses.field(repr=False)
    _hidden: Hidden = dataclasses.field(repr=False)
    _tracking: Tracking | None = dataclasses.field(repr=False)
    limit: int = dataclasses.field(metadata=_STATIC)
    _model: FittedModel = dataclasses.field(repr=False, metadata=_STATIC)
    _group: Any = dataclasses.field(repr=False, metadata=_STATIC)

    def _check_inputs(self, inputs: Any, traced: bool) -> Any:
        shape = (*np.shape(self.done), self._model.config.input_size)
        inputs = np.zeros((*shape[:-1], 0)) if inputs is None else inputs
        try:
            inputs = jnp.asarray(inputs) if traced else np.asarray(inputs, np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"The state is not an array of numbers: {error}.") from None
        if inputs.shape != shape:
            raise ValueError(
                f"The state must have shape {shape}, as the model's inputs, not {inputs.shape}."
            )
        if not traced and (bad := np.argwhere(~(np.abs(inputs) <= LARGEST_VALUE))).size:
            raise ValueError(
                f"The state is {inputs[tuple(bad[0])]} at {bad[0].tolist()}. It must be finite, "
                "with no NaN."
            )
        return inputs

    def update(self, inputs: Any = None) -> "Run":
        """Returns the run after the state `inputs` [U], with the action for it.

        Under a JAX transformation values cannot be checked, and a NaN gives a NaN action.
        """
        model, state = self._model, (self._progress, self._hidden, self.stalled, self._tracking)
        traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((state, inputs)))
        (offset, scale), xp = get_scalings(model)[1], jnp if traced else np
        x = ((self._check_inputs(inputs, traced) - offset) / scale).astype(self._hidden.drive.dtype)
        fixed = model.params, model.servo, np.float32(scale), np.int32(self.limit)
        found = _step(model.config, model.scene, fixed, state, x)
        state, y, steered = found if traced else jax.tree.map(np.asarray, found)
        progress, hidden, stalled, tracking = state
        module = xp.take_along_axis(progress.modules, progress.position[..., None], -1)[..., 0]
        done = (module < 0) | (stalled >= 0)
        if not traced and (stopped := np.ravel(stalled)[np.ravel(stalled != self.stalled)]).size:
            warnings.warn(
                f"Module {stopped[0]} did not end within the limit of {self.limit} steps, so its "
                "run was stopped. See `run.stalled` and `run.position`.",
                RuntimeWarning,
                stacklevel=2,
            )
        y = xp.where(xp.isnan(steered), scaling_of(model, self._group).undo(y), steered)
        real = model.config.real
        output = xp.where(done[..., None], 0, xp.where(real, y, y.round()))
        shown = output, xp.where(done, -1, module)[()], done, stalled[()], progress.position[()]
        return Run(*shown, progress, hidden, tracking, self.limit, model, self._group)


def perform(model: FittedModel, task: Any, *, limit: int | None = None, group: Any = None) -> Run:
    """Returns a run before its first step. Each module acts until the gate says that it is over.

    Args:
        model: from `fit`, `grow` or `load`.
        task: a `Task` or a sequence of modules; or a list of B of those, to run side by side.
        limit: the most steps that one module may take. By default ten times the model's segments.
        group: as for `stream`.
    """
    progress = begin_tasks(model, tasks := list(task) if holds_several(task) else [task])
    tracking = _lay_tracks(model, tasks, progress.modules.shape[1])
    scaling_of(model, group)
    check_groups(model, None, group)
    limit = limit_steps(model) if limit is None else whole_number("limit", limit)
    count, hidden = len(progress.age), begin_hidden(model.config, model.params)
    hidden = jax.tree.map(lambda x: np.broadcast_to(x, (count, *np.shape(x))), hidden)
    none, output = progress.position, np.zeros((count, model.config.output_size))
    run = Run(output, none, none > 0, none, none, progress, hidden, tracking, limit, model, group)
    return run if holds_several(task) else jax.tree.map(lambda x: x[0], run)
