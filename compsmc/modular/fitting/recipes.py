"""Ways to train the model by the filter's marginal likelihood."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from compsmc.data.arguments import whole_number
from compsmc.data.episodes import Episodes, padded
from compsmc.modular.em.steps import Steps
from compsmc.modular.model.config import Config
from compsmc.modular.model.cues import make_cues, prepared
from compsmc.modular.model.likelihood import filtered
from compsmc.modular.model.paths import log_joint
from compsmc.modular.model.records import Params, Steering

_SHORTEST = 3
_GATE_WEIGHT_DECAY = 0.3
_NOISE_SPEED = 3.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """A budget and a schedule. The defaults train from small random weights.

    Attributes:
        num_steps, batch_size, num_particles: the budget.
        method, temperature: as for `log_likelihood`.
        learning_rate: Adam's rate.
        decay: whether the rate falls to zero over the last part of the run.
        clip: the largest norm of a gradient.
        by_part: whether gate, modules and noise are clipped apart. As the noise shrinks, the
            modules' gradient dwarfs the others, and one shared clip would silence them. The gate
            then has weight decay, against memorising the training tasks, and the noise a higher
            rate, since its logarithm has far to go.
        sticky: the part of the run in which a fixed sticky prior stands in for the gate. A free
            gate lets modules settle into codes that fit well and mean nothing.
        curriculum: the part of the run over which episodes grow from 3 steps to their length.
        first_switch_cost: nats taken from a path that switches right after the first step. From a
            blank state all modules may give the same first output, and then nothing else would
            stop the gate from opening every episode with one arbitrary module.
        hidden_share: the part of the episodes in which most steps are hidden, so that a model with
            feedback also learns to run through gaps.
        lost_nats: a step that costs more than this, and all after it, count for less and less. In a
            model that already fits, it means that the filter has lost the true path, and its
            gradient would drag one module towards another.
    """

    num_steps: int = 1500
    batch_size: int = 32
    num_particles: int = 6
    method: str = "expand"
    temperature: float | None = None
    learning_rate: float = 5e-3
    decay: bool = True
    clip: float = 1.0
    by_part: bool = True
    sticky: float = 0.4
    curriculum: float = 0.3
    first_switch_cost: float = 10.0
    hidden_share: float = 0.0
    lost_nats: float | None = None

    def __post_init__(self) -> None:
        for name in ("num_steps", "batch_size", "num_particles"):
            whole_number(name, getattr(self, name))

    def optimizer(self) -> optax.GradientTransformation:
        """Returns Adam with clipping."""

        def adam(rate: float, weight_decay: float = 0.0) -> optax.GradientTransformation:
            schedule = optax.constant_schedule(rate)
            if self.decay:
                level = self.num_steps // 2
                falling = optax.cosine_decay_schedule(rate, self.num_steps - level, 1e-3)
                schedule = optax.join_schedules([schedule, falling], [level])
            return optax.chain(
                optax.clip_by_global_norm(self.clip),
                optax.adamw(schedule, weight_decay=weight_decay),
            )

        if not self.by_part:
            return adam(self.learning_rate)
        parts = {
            "gate": adam(self.learning_rate, _GATE_WEIGHT_DECAY),
            "modules": adam(self.learning_rate),
            "noise": adam(_NOISE_SPEED * self.learning_rate),
        }
        return optax.partition(parts, {name: name for name in parts})


PAPER = Recipe(
    num_steps=20_000,
    batch_size=512,
    num_particles=250,
    method="bootstrap",
    temperature=1.0,
    learning_rate=3e-4,
    decay=False,
    by_part=False,
    sticky=0.0,
    curriculum=0.0,
    first_switch_cost=0.0,
)


@dataclasses.dataclass(frozen=True)
class MarginalLikelihood:
    """A training objective: an episode's negative log-likelihood, over the mean episode length.

    Attributes:
        config: the architecture.
        recipe: the budget and schedule.
        length: the number of steps of the longest episode.
        segment_length: the mean length of a segment under the sticky prior.
        frozen: how many modules, from the first, stay as they are, with all that they share.
    """

    config: Config
    recipe: Recipe
    length: int
    segment_length: float = 1
    frozen: int = 0

    @property
    def num_steps(self) -> int:
        return self.recipe.num_steps

    @property
    def batch_size(self) -> int:
        return self.recipe.batch_size

    def optimizer(self) -> optax.GradientTransformation:
        return self.recipe.optimizer()

    def held(self, params: Params) -> Params:
        """Returns `params`, with no gradient to the frozen ones. Adam then leaves them alone."""
        if not self.frozen:
            return params

        def hold_first(stack: Array) -> Array:
            return jnp.concatenate([lax.stop_gradient(stack[: self.frozen]), stack[self.frozen :]])

        stacked = ("cell", "direct", *["readout"] * self.config.own_readouts)
        modules = {
            name: jax.tree.map(hold_first if name in stacked else lax.stop_gradient, part)
            for name, part in params["modules"].items()
        }
        return params | {"modules": modules}

    def episode(self, key: Array, data: Episodes) -> tuple[Array, Array]:
        """Returns the ys [length, D] and inputs [length, U] of a random episode."""
        return padded(data, jax.random.randint(key, (), 0, len(data.lengths)), self.length)

    def loss(self, params: Params, key: Array, step: Array, data: Episodes) -> Array:
        recipe, done = self.recipe, step / self.recipe.num_steps
        pick_key, hide_key, filter_key = jax.random.split(key, 3)
        ys, inputs = self.episode(pick_key, data)
        steps = data.lengths.mean()
        if recipe.curriculum:
            horizon = _SHORTEST + (self.length - _SHORTEST) * (done / recipe.curriculum) ** 2
            horizon = jnp.maximum(jnp.floor(horizon), _SHORTEST)
            ys = jnp.where(jnp.arange(self.length)[:, None] < horizon, ys, jnp.nan)
            steps = jnp.minimum(data.lengths, horizon).mean()
        if recipe.hidden_share:
            ys = hide_steps(hide_key, ys, recipe.hidden_share)
        setup, cues, _ = prepared(
            self.config, self.held(params), make_cues(self.config, ys, inputs)
        )
        if recipe.sticky or recipe.first_switch_cost:
            odds = max((self.segment_length - 1) * (self.config.num_modules - 1), 1)
            steering = Steering(
                sticky=jnp.full(self.length, done < recipe.sticky),
                stay=jnp.full(self.length, math.log(odds)),
                switch_cost=recipe.first_switch_cost * (jnp.arange(self.length) == 1),
            )
            cues = cues._replace(steering=steering)
        settings = recipe.num_particles, recipe.method, recipe.temperature
        out = filtered(filter_key, self.config, setup, cues, *settings)
        if recipe.lost_nats is None:
            return -out.log_likelihood / steps
        excess = lax.cummax(jnp.maximum(-lax.stop_gradient(out.increments) / recipe.lost_nats, 1))
        return -(out.increments / excess**2).sum() / steps


@dataclasses.dataclass(frozen=True)
class Imitation(MarginalLikelihood):
    """The joint likelihood of an episode and its guessed labels. It needs no filter."""

    def loss(self, params: Params, key: Array, step: Array, data: Steps) -> Array:  # type: ignore[override]
        pick_key, hide_key = jax.random.split(key)
        index = jax.random.randint(pick_key, (), 0, len(data.lengths))
        ys, inputs, labels, _ = (part[index] for part in data)
        cues = make_cues(self.config, hide_steps(hide_key, ys, self.recipe.hidden_share), inputs)
        setup, cues, _ = prepared(self.config, self.held(params), cues)
        return -log_joint(self.config, setup, labels, cues) / data.lengths.mean()


def hide_steps(key: Array, ys: Array, share: float) -> Array:
    """With probability `share`, hides about half of the steps of `ys` [T, D]."""
    draws = jax.random.uniform(key, (len(ys) + 1, 1))
    return jnp.where((draws[0] < share) & (draws[1:] < 0.5), jnp.nan, ys)
