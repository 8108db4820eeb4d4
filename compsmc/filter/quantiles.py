"""Quantiles of weighted particles."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from compsmc.filter.model import PyTree


@dataclasses.dataclass(frozen=True)
class Quantiles:
    """A `summary` that gives the filtered quantiles [T, Q, ...] of each entry of the state.

    Attributes:
        levels: [Q] from 0 to 1.
    """

    levels: Sequence[float]

    def __post_init__(self) -> None:
        levels = np.asarray(self.levels, float)
        if levels.ndim != 1 or not levels.size or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"`levels` must be a list of numbers from 0 to 1, not {self.levels}.")
        object.__setattr__(self, "levels", tuple(levels.tolist()))

    def __call__(self, particles: PyTree, weights: Array) -> PyTree:
        """Returns [Q, ...] for `particles` [M, ...], or NaN if all `weights` [M] are zero."""

        def of_entry(values: Array) -> Array:
            values, own = jax.lax.sort((values, weights), num_keys=1)
            totals = jnp.cumsum(own)
            reached = (totals >= jnp.array(self.levels)[:, None] * totals[-1]) & (own > 0)
            last = own.size - 1 - jnp.argmax(own[::-1] > 0)  # rounding may leave a level unreached
            places = jnp.where(reached.any(axis=1), reached.argmax(axis=1), last)
            return jnp.where(totals[-1] > 0, values[places], jnp.nan)

        def of_leaf(leaf: Array) -> Array | None:
            if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
                return None
            found = jax.vmap(of_entry, 1, 1)(leaf.reshape(len(leaf), -1))
            return found.reshape(len(self.levels), *leaf.shape[1:])

        return jax.tree.map(of_leaf, particles)
