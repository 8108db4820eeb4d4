"""Real values with heavy-tailed noise, for recordings with glitches."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from compsmc.modular.model.emissions.gaussian import Gaussian


@dataclasses.dataclass(frozen=True)
class StudentT(Gaussian):
    """A Gaussian whose scale is drawn anew for each frame.

    Attributes:
        degrees: the degrees of freedom, above 2. They are not learned.
    """

    degrees: float = 5.0

    def __post_init__(self) -> None:
        if not 2 < self.degrees < math.inf:
            raise ValueError(f"`degrees` must be finite and above 2, not {self.degrees!r}.")

    def radial(self, squares: Any, count: Any) -> Array:
        # EM calls this with NumPy arrays, for which JAX would compile.
        xp, lgamma = (np, math.lgamma) if isinstance(squares, np.ndarray) else (jnp, gammaln)
        shape = (self.degrees + count) / 2
        constant = math.lgamma(self.degrees / 2) + count * math.log(self.degrees * math.pi) / 2
        return lgamma(shape) - constant - shape * xp.log1p(xp.maximum(squares, 0) / self.degrees)

    def trust(self, squares: Any, count: Any) -> Any:
        return (self.degrees + count) / (self.degrees + squares)

    def stretch(self, key: Array) -> Array:
        squares = jax.random.chisquare(jax.random.fold_in(key, 1), self.degrees)
        return jnp.sqrt(self.degrees / squares)

    @property
    def inflation(self) -> float:
        return self.degrees / (self.degrees - 2)
