"""Real values with Gaussian noise."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from compsmc.modular.model.emissions.base import Emission
from compsmc.modular.model.records import FLOOR, Params


@dataclasses.dataclass(frozen=True)
class Gaussian(Emission):
    """The drive is the mean. If all columns have it, `Config.noise` says how they covary.

    The last four members let a subclass be any scale mixture of Gaussians.
    """

    def init(self) -> Params:
        return {"log_scale": jnp.zeros(())}

    def _squared_scale(self, params: Params) -> Array:
        return jnp.exp(2 * params["log_scale"]) + FLOOR**2

    def log_density(self, params: Params, drive: Array, y: Array) -> Array:
        squared = self._squared_scale(params)
        return self.radial((y - drive[0]) ** 2 / squared, 1) - jnp.log(squared) / 2

    def moments(self, params: Params, drive: Array) -> tuple[Array, Array]:
        return drive[0], self.inflation * self._squared_scale(params)

    def draw(self, key: Array, params: Params, drive: Array) -> Array:
        noise = jax.random.normal(key, (), drive.dtype) * self.stretch(key)
        return drive[0] + jnp.sqrt(self._squared_scale(params)) * noise

    def radial(self, squares: Any, count: Any) -> Array:
        """Returns the log-density of `count` whitened errors, whose squares sum to `squares`."""
        return -(squares + count * math.log(2 * math.pi)) / 2

    def trust(self, squares: Any, count: Any) -> Any:
        """Returns the weight that EM gives such a frame, or None if all frames weigh the same."""
        return None

    def stretch(self, key: Array) -> Any:
        """Returns [] a draw of the factor on a frame's Gaussian noise."""
        return 1

    @property
    def inflation(self) -> float:
        """The mean square of that factor."""
        return 1.0
