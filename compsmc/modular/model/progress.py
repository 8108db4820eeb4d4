"""Takes a model through given modules, while its gate says when each is over."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from compsmc.modular.model.config import Config, gate_of
from compsmc.modular.model.network import list_children
from compsmc.modular.model.records import Cue, Hidden, Params, Setup


class Progress(NamedTuple):
    """How far a task has come.

    Attributes:
        modules: [L + 1] the task, and then -1.
        position: [] the place there of the active module; -1 before the first step.
        age: [] the steps that it has taken.
        log_survival: [] the log-probability, by the gate, that it has not yet ended.
    """

    modules: Array
    position: Array
    age: Array
    log_survival: Array

    @property
    def module(self) -> Array:
        """[] the active module, or -1 before the start and after the end."""
        return self.modules[self.position]


def log_chances(config: Config, params: Params, hidden: Hidden, x: Array) -> tuple[Array, Array]:
    """Returns [] the log-probabilities that the module of `hidden` stays and ends, at `x` [U]."""
    cue = Cue(x, None, jnp.int32(1), jnp.zeros((), x.dtype), jnp.array(True))
    log_gate, stays = list_children(config, Setup(params), hidden, cue)[1], hidden.choice > 0
    return jax.nn.logsumexp(log_gate, where=stays), jax.nn.logsumexp(log_gate, where=~stays)


def advance_task(
    config: Config, params: Params, progress: Progress, hidden: Hidden, x: Array, left: Any = None
) -> tuple[Progress, Hidden]:
    """Decides which module takes the step with the input `x` [U].

    A module is over once it more likely than not has ended. If it is next again, `hidden` comes
    back with a gate that starts afresh. A gate that knows only durations always does: training
    shows it how an episode's first module ends, but never its last. A module that follows a shown
    path has the steps `left` [] of that, and any other NaN.
    """
    survival = progress.log_survival + log_chances(config, params, hidden, x)[0]
    ended = survival < jnp.log(0.5)
    ended = ended if left is None else jnp.where(jnp.isnan(left), ended, left <= 0)
    over = (progress.position < 0) | (ended & (progress.module >= 0))
    age, survival = jnp.where(over, 1, progress.age + 1), jnp.where(over, 0, survival)
    after = Progress(progress.modules, progress.position + over, age, survival)
    fresh = hidden._replace(choice=0 * hidden.choice, gate=gate_of(config).start(params["gate"]))
    again = over & ((after.module == progress.module) | (config.transitions == "durations"))
    return after, jax.tree.map(lambda a, b: jnp.where(again, a, b), fresh, hidden)
