"""One of a few symbols."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from compsmc.modular.model.emissions.base import Emission
from compsmc.modular.model.records import Params

MOST_CATEGORIES = 256


@dataclasses.dataclass(frozen=True)
class Categorical(Emission):
    """The drive holds a logit for each category. The prediction is the likeliest one.

    Attributes:
        categories: whole numbers, or texts, which arrays of numbers give by their places here.
            Left empty, they are those of the training data.
    """

    standardised = False
    categories: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "categories", tuple(np.asarray(self.categories).tolist()))
        if len(self.categories) > MOST_CATEGORIES:
            raise ValueError(
                f"A categorical column can have {MOST_CATEGORIES} different values, "
                f"not {len(self.categories):,}."
            )

    @property
    def size(self) -> int:
        return len(self.categories)

    @property
    def symbols(self) -> tuple[str, ...]:
        return tuple(x for x in self.categories if isinstance(x, str))

    @property
    def values(self) -> np.ndarray:
        """[size] the numbers by which arrays give the categories."""
        return np.asarray(range(self.size) if self.symbols else self.categories, np.float32)

    def log_density(self, params: Params, drive: Array, y: Array) -> Array:
        return jnp.sum(jax.nn.log_softmax(drive) * self.fed_back(y))

    def moments(self, params: Params, drive: Array) -> tuple[Array, Array]:
        likeliest = jnp.asarray(self.values)[drive.argmax()]
        return likeliest, jnp.sum(jax.nn.softmax(drive) * (self.values - likeliest) ** 2)

    def draw(self, key: Array, params: Params, drive: Array) -> Array:
        return jnp.asarray(self.values)[jax.random.categorical(key, drive)]

    def fed_back(self, y: Array) -> Array:
        return (y == self.values).astype(y.dtype)

    def expected(self, params: Params, drive: Array) -> Array:
        return jax.nn.softmax(drive)

    def adapted(self, values: np.ndarray, symbols: tuple[str, ...]) -> "Categorical":
        whole = values[(values == np.round(values)) & (np.abs(values) <= 2**24)]
        found = tuple(np.unique(whole).astype(int))
        return Categorical(self.categories or symbols or found or (0,))

    def allows(self, values: np.ndarray) -> np.ndarray:
        return np.isin(values, self.values)
