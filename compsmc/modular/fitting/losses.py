"""The two losses: of given labels, and of the filter's marginal likelihood."""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from compsmc.modular.model.config import Config
from compsmc.modular.model.cues import make_cues, prepare_cues
from compsmc.modular.model.likelihood import run_increments
from compsmc.modular.model.paths import follow
from compsmc.modular.model.records import Params, Steering

_SHORTEST = 3


class Stretch(NamedTuple):
    """T steps to train on. Any leading axis is a batch.

    Attributes:
        ys, inputs: [T, D], NaN in the padding; and [T, U].
        labels: [T] each step's module, or -1; or None.
        counted: [T] false in the padding, and just after a cut, where a network finds its place.
    """

    ys: Any
    inputs: Any
    labels: Any = None
    counted: Any = True


def _hide_steps(key: Array, ys: Array, share: float, training: Any) -> Array:
    """With probability `share`, hides about half of the steps of `ys` [T, D]."""
    if not share:
        return ys
    draws = jax.random.uniform(key, (len(ys) + 1, 1))
    return jnp.where(training & (draws[0] < share) & (draws[1:] < 0.5), jnp.nan, ys)


@dataclasses.dataclass(frozen=True)
class GivenLabels:
    """The joint likelihood of y and the start's labels. It needs no filter.

    Attributes:
        hidden_share: the part of the episodes in which half of the steps are hidden, so that a
            model with feedback also learns to run through gaps.
    """

    needs_labels: ClassVar[bool] = True
    hidden_share: float = 0.0

    def __call__(
        self, config: Config, params: Params, key: Array, stretch: Stretch, done: Any
    ) -> Array:
        """Returns [T] each step's nats. `done` is the share of training so far; 1 when held out."""
        ys = _hide_steps(key, stretch.ys, self.hidden_share, done < 1)
        setup, cues, _ = prepare_cues(config, params, make_cues(config, ys, stretch.inputs))
        seen = follow(config, setup, stretch.labels, cues)[1]
        nats = seen.log_emissions + seen.log_gate[jnp.arange(len(ys)), stretch.labels]
        return -jnp.where(cues.live, nats, 0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MarginalLikelihood:
    """The filter's estimate of the likelihood of y, among the paths that the anchors allow.

    Attributes:
        method, num_particles, temperature: as for `modular.log_likelihood`.
        tempering: the factor on the log-density of y.
        hidden_share: as in `GivenLabels`.
        sticky: the part of the run in which a fixed prior, with segments of `segment_length`,
            stands in for the gate. A free gate lets random modules settle into codes that fit well
            and mean nothing.
        curriculum: the part of the run over which episodes grow from 3 steps to their length.
        first_switch_cost: nats taken from a path that switches right after the first step. It
            suits only tasks in which all modules give the same first output.
        lost_nats: a step that costs more than this, and all after it, count for less and less. In a
            model that already fits, it means that the filter has lost the true path, and its
            gradient would drag one module towards another.
    """

    needs_labels: ClassVar[bool] = False
    method: str = "expand"
    num_particles: int = 6
    temperature: float | None = None
    tempering: float = 1.0
    hidden_share: float = 0.0
    sticky: float = 0.0
    segment_length: float = 10.0
    curriculum: float = 0.0
    first_switch_cost: float = 0.0
    lost_nats: float | None = None

    def horizon(self, length: int, done: Any) -> Any:
        """Returns [] how many of `length` steps the curriculum shows."""
        if not self.curriculum:
            return length
        return _SHORTEST + jnp.floor(max(length - _SHORTEST, 0) * (done / self.curriculum) ** 2)

    def __call__(
        self, config: Config, params: Params, key: Array, stretch: Stretch, done: Any
    ) -> Array:
        """As for `GivenLabels`."""
        (hide_key, filter_key), steps = jax.random.split(key), jnp.arange(len(stretch.ys))
        ys = _hide_steps(hide_key, stretch.ys, self.hidden_share, done < 1)
        ys = jnp.where(steps[:, None] < self.horizon(len(ys), done), ys, jnp.nan)
        setup, cues, _ = prepare_cues(config, params, make_cues(config, ys, stretch.inputs))
        if stretch.labels is not None:
            cues = cues._replace(known=jnp.where(cues.live, stretch.labels, -1))
        if self.sticky or self.first_switch_cost:
            odds = max((self.segment_length - 1) * (config.num_modules - 1), 1)
            steering = Steering(
                sticky=jnp.full(len(ys), done < self.sticky),
                stay=jnp.full(len(ys), math.log(odds)),
                switch_cost=self.first_switch_cost * (steps == 1),
            )
            cues = cues._replace(steering=steering)
        setup = setup._replace(tempering=self.tempering, temperature=self.temperature)
        nats = -run_increments(filter_key, config, setup, cues, self.num_particles, self.method)
        if self.lost_nats is None:
            return nats / self.tempering
        return nats / lax.cummax(jnp.maximum(lax.stop_gradient(nats) / self.lost_nats, 1)) ** 2
