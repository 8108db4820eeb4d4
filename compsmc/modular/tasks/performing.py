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
from compsmc.modular.fitted import FittedModel, groups_for, scaling_of, scalings
from compsmc.modular.model.config import Config
from compsmc.modular.model.cues import Elapsed, make_cues, prepare_cues
from compsmc.modular.model.network import before_start
from compsmc.modular.model.paths import follow
from compsmc.modular.model.progress import Progress, advance_task
from compsmc.modular.model.records import Hidden, Params
from compsmc.modular.posterior.task import begun, several, usual_limit

_STATIC = {"static": True}


@functools.partial(jax.jit, static_argnames="config")
def _step(
    config: Config, params: Params, limit: Array, state: tuple[Progress, Hidden, Array], x: Array
) -> tuple[Any, Array]:
    """Returns the progress, the hypothesis and the stalled module after `x` [..., U], and y."""

    def one(progress: Progress, hidden: Hidden, stalled: Array, x: Array) -> tuple[Any, Array]:
        after, hidden = advance_task(config, params, progress, hidden, x)
        stalled = jnp.where((after.age > limit) & (stalled < 0), after.module, stalled)
        after = jax.tree.map(functools.partial(jnp.where, stalled >= 0), progress, after)
        # What it does is what happens, so the modules see their own outputs.
        nothing = jnp.full((1, config.output_size), jnp.nan, x.dtype)
        cues = make_cues(config, nothing, x[None], 1, Elapsed(1, 0))
        setup, cues, _ = prepare_cues(config, params, cues)
        hidden, followed = follow(config, setup, after.module.clip(0)[None], cues, hidden)
        return (after, hidden, stalled), followed.means[0]

    return (jax.vmap(one) if x.ndim == 2 else one)(*state, x)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """A task between two steps, from `perform`. An update leaves it as it is.

    It is a pytree, and `update` works under `jit`, `vmap` and `scan`. For a list of B tasks, every
    array leads with [B].

    Attributes:
        output: [D] the action for the latest state, in the data's units. It is zeros before the
            first state and once the run is `done`, and is then not to be applied.
        module: [] the module that gave it, or -1.
        done: [] whether the last module has ended, or the run was stopped.
        stalled: [] the module that did not end within `limit` steps and so stopped the run, or -1.
        position: [] that module's place in the task, or else the active one's; -1 at first.
        limit: the most steps that one module may take.
    """

    output: Any
    module: Any
    done: Any
    stalled: Any
    position: Any
    _progress: Progress = dataclasses.field(repr=False)
    _hidden: Hidden = dataclasses.field(repr=False)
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
        model, state = self._model, (self._progress, self._hidden, self.stalled)
        traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((state, inputs)))
        (offset, scale), xp = scalings(model)[1], jnp if traced else np
        x = ((self._check_inputs(inputs, traced) - offset) / scale).astype(self._hidden.drive.dtype)
        found = _step(model.config, model.params, np.int32(self.limit), state, x)
        (progress, hidden, stalled), y = found if traced else jax.tree.map(np.asarray, found)
        module = xp.take_along_axis(progress.modules, progress.position[..., None], -1)[..., 0]
        done = (module < 0) | (stalled >= 0)
        if not traced and (stopped := np.ravel(stalled)[np.ravel(stalled != self.stalled)]).size:
            warnings.warn(
                f"Module {stopped[0]} did not end within the limit of {self.limit} steps, so its "
                "run was stopped. See `run.stalled` and `run.position`.",
                RuntimeWarning,
                stacklevel=2,
            )
        output = xp.where(done[..., None], 0, scaling_of(model, self._group).undo(y))
        shown = output, xp.where(done, -1, module)[()], done, stalled[()], progress.position[()]
        return Run(*shown, progress, hidden, self.limit, model, self._group)


def perform(model: FittedModel, task: Any, *, limit: int | None = None, group: Any = None) -> Run:
    """Returns a run before its first step. Each module acts until the gate says that it is over.

    Args:
        model: from `fit`, `grow` or `load`.
        task: a `Task` or a sequence of modules; or a list of B of those, to run side by side.
        limit: the most steps that one module may take. By default ten times the model's segments.
        group: as for `stream`.
    """
    progress = begun(model, task if several(task) else [task])
    scaling_of(model, group)
    groups_for(model, None, group)
    limit = usual_limit(model) if limit is None else whole_number("limit", limit)
    count, hidden = len(progress.age), before_start(model.config, model.params)
    hidden = jax.tree.map(lambda x: np.broadcast_to(x, (count, *np.shape(x))), hidden)
    none, output = progress.position, np.zeros((count, model.config.output_size))
    run = Run(output, none, none > 0, none, none, progress, hidden, limit, model, group)
    return run if several(task) else jax.tree.map(lambda x: x[0], run)
