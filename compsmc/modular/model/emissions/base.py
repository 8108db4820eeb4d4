"""What an emission is."""

import abc
from typing import ClassVar

import numpy as np
from jax import Array

from compsmc.modular.model.records import Params


class Emission(abc.ABC):
    """The law of one column of y, given the `size` numbers that a module puts out for it.

    A subclass is a frozen dataclass. Its methods see one module and one value, which is never NaN.

    Attributes:
        standardised: whether the column is centred and scaled before the model sees it.
    """

    standardised: ClassVar[bool] = True

    @property
    def size(self) -> int:
        """How many numbers drive it, and how many are fed back."""
        return 1

    @property
    def symbols(self) -> tuple[str, ...]:
        """The texts that the values 0, 1, ... stand for, if any."""
        return ()

    def init(self) -> Params:
        """Returns the parameters that each module has of its own, such as a scale."""
        return {}

    @abc.abstractmethod
    def log_density(self, params: Params, drive: Array, y: Array) -> Array:
        """Returns [] the log-density of `y` [] under `drive` [size]."""

    @abc.abstractmethod
    def moments(self, params: Params, drive: Array) -> tuple[Array, Array]:
        """Returns [] the prediction of y, and [] the variance about it."""

    @abc.abstractmethod
    def draw(self, key: Array, params: Params, drive: Array) -> Array:
        """Returns [] a draw of y."""

    def fed_back(self, y: Array) -> Array:
        """Returns [size] what later steps see of `y` []."""
        return y[None]

    def expected(self, params: Params, drive: Array) -> Array:
        """Returns [size] what they see in place of a missing y."""
        return self.fed_back(self.moments(params, drive)[0])

    def adapted(self, values: np.ndarray, symbols: tuple[str, ...]) -> "Emission":
        """Returns the emission for a column with these `values` [S], which may code `symbols`."""
        return self

    def allows(self, values: np.ndarray) -> np.ndarray:
        """Returns [S] whether each of `values` [S], in the data's units, can occur."""
        return np.ones(values.shape, bool)
