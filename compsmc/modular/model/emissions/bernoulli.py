"""Choices between 0 and 1."""

import dataclasses

import jax
import numpy as np
from jax import Array

from compsmc.modular.model.emissions.base import Emission
from compsmc.modular.model.records import Params


@dataclasses.dataclass(frozen=True)
class Bernoulli(Emission):
    """The drive is the log-odds of a 1. Later steps see -1 or 1."""

    standardised = False

    def log_density(self, params: Params, drive: Array, y: Array) -> Array:
        return jax.nn.log_sigmoid((2 * y - 1) * drive[0])

    def moments(self, params: Params, drive: Array) -> tuple[Array, Array]:
        chance = jax.nn.sigmoid(drive[0])
        return chance, chance * (1 - chance)

    def draw(self, key: Array, params: Params, drive: Array) -> Array:
        return jax.random.bernoulli(key, jax.nn.sigmoid(drive[0]))

    def fed_back(self, y: Array) -> Array:
        return 2 * y[None] - 1

    def allows(self, values: np.ndarray) -> np.ndarray:
        return (values == 0) | (values == 1)
