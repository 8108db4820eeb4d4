"""Training by Gumbel-softmax, as in appendix A.1 of the task-inference paper."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import optax
from jax import Array

from compsmc import modular
from compsmc.training.devices import on_accelerator
from compsmc.training.steps import usually_at_once

_CPU_PARTICLES_AT_ONCE = 256  # more fall out of the cache, and take up to twice as long


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """The paper's main setting. Of these it leaves only the temperature open.

    Soft draws let a blend of modules stand in for a missing one, or for one step of another. The
    test's hard choices cannot do that, so the temperature is low.

    Attributes:
        num_steps, batch_size, num_particles: the budget.
        method, temperature: as for `modular.log_likelihood`.
        learning_rate: Adam's, which is constant.
        clip: the largest norm of the whole gradient.
    """

    num_steps: int = 20_000
    batch_size: int = 512
    num_particles: int = 250
    method: str = "bootstrap"
    temperature: float = 0.25
    learning_rate: float = 3e-4
    clip: float = 1.0

    def episodes_at_once(self) -> int:
        """Returns how many episodes a device should hold at a time."""
        on_cpu = max(_CPU_PARTICLES_AT_ONCE // self.num_particles, 2)
        return usually_at_once() if on_accelerator() else on_cpu


@dataclasses.dataclass(frozen=True)
class Objective:
    """An episode's negative log-likelihood (equation 8), which `train` averages over the batch.

    Attributes:
        config: the architecture.
        recipe: the budget and the rate.
        episode: `(key, data) -> (ys [T, D], inputs [T, U] or None)`, a random training episode.
    """

    config: modular.Config
    recipe: Recipe
    episode: Callable[[Array, Any], tuple[Array, Any]]

    @property
    def num_steps(self) -> int:
        return self.recipe.num_steps

    @property
    def batch_size(self) -> int:
        return self.recipe.batch_size

    def optimizer(self) -> optax.GradientTransformation:
        recipe = self.recipe
        return optax.chain(optax.clip_by_global_norm(recipe.clip), optax.adam(recipe.learning_rate))

    def loss(self, params: Any, key: Array, step: Array, data: Any) -> Array:
        episode_key, filter_key = jax.random.split(key)
        return -modular.log_likelihood(
            *(filter_key, self.config, params, *self.episode(episode_key, data)),
            num_particles=self.recipe.num_particles,
            method=self.recipe.method,
            temperature=self.recipe.temperature,
        )
