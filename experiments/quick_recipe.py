"""Our recipe for the paper's architecture: the marginal likelihood, from small random weights."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from compsmc import modular
from compsmc.data.arguments import whole_number
from compsmc.data.episodes import padded
from compsmc.modular.fitting.losses import Stretch
from compsmc.modular.fitting.schedules import PRECISE
from compsmc.modular.model.records import Params


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """A budget and a schedule. Fields are as in `modular.Train` and `modular.MarginalLikelihood`.

    A `batch_size` counts episodes.
    """

    num_steps: int = 1500
    batch_size: int = 32
    learning_rate: float = 5e-3
    decay: bool = True
    method: str = "expand"
    num_particles: int = 6
    temperature: float | None = None
    sticky: float = 0.4
    curriculum: float = 0.3
    first_switch_cost: float = 10.0

    def __post_init__(self) -> None:
        whole_number("num_steps", self.num_steps)


@dataclasses.dataclass(frozen=True)
class MarginalLikelihood:
    """A training objective: an episode's nats a step, for episodes of up to `length` steps."""

    config: modular.Config
    recipe: Recipe
    length: int
    segment_length: float = 1

    @property
    def num_steps(self) -> int:
        return self.recipe.num_steps

    @property
    def batch_size(self) -> int:
        return self.recipe.batch_size

    def optimizer(self) -> optax.GradientTransformation:
        fields = {x: getattr(self.recipe, x) for x in ("num_steps", "learning_rate", "decay")}
        return dataclasses.replace(PRECISE, **fields).optimizer()

    def episode(self, key: Array, data: Any) -> tuple[Array, Array]:
        """Returns the ys [length, D] and inputs [length, U] of a random episode."""
        return padded(data, jax.random.randint(key, (), 0, len(data.lengths)), self.length)

    def loss(self, params: Params, key: Array, step: Array, data: Any) -> Array:
        names = {field.name for field in dataclasses.fields(modular.MarginalLikelihood)}
        fields = {name: x for name, x in vars(self.recipe).items() if name in names}
        loss = modular.MarginalLikelihood(**fields, segment_length=self.segment_length)
        (pick_key, filter_key), done = jax.random.split(key), step / self.num_steps
        nats = loss(self.config, params, filter_key, Stretch(*self.episode(pick_key, data)), done)
        return nats.sum() / jnp.minimum(data.lengths, loss.horizon(self.length, done)).mean()
