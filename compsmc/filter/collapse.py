"""Notices when a few particles, or the offspring of one, keep taking all the weight.

The ESS shows only the first. A filter that has lost a chaotic state can have many near copies of
one wrong particle, whose weights are even.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from compsmc.filter.weights import take

_GENERATIONS = 5  # the observations for which a family is followed
_FORGETTING = 0.1, 0.25  # so one outlier, from which a filter recovers, passes neither limit
_LEAST_ESS = 3


class Crowding(NamedTuple):
    """How few particles have mattered of late.

    Attributes:
        families: [K] each particle's ancestor, `age` [] observations ago.
        by_weight: [] a running average of 1 / ESS, less that of even weights.
        by_family: [] a running average of the weight of the middle particle's family.
    """

    families: Array
    age: Array
    by_weight: Array
    by_family: Array

    @property
    def collapsed(self) -> Array:
        """[] whether either average is past its limit. A family's falls slowly as K grows."""
        limit = math.pow(self.families.size, -0.1)
        return (self.by_weight > 1 / _LEAST_ESS) | (self.by_family > limit)

    def update(self, ancestors: Array, weights: Array, ess: Array, observed: Array) -> "Crowding":
        """Takes in one step's `ancestors` [K] and normalised `weights` [K]."""
        number, ends = weights.size, observed & (self.age == _GENERATIONS - 1)
        founders = jnp.arange(number, dtype=jnp.int32)
        families = jnp.where(self.age == 0, founders, take(self.families, ancestors))
        share = jnp.where(families == families[number // 2], weights, 0).sum()
        excess = 1 / jnp.maximum(ess, 1) - 1 / number
        return Crowding(
            families,
            (self.age + observed) % _GENERATIONS,
            self.by_weight + observed * _FORGETTING[0] * (excess - self.by_weight),
            self.by_family + ends * _FORGETTING[1] * (share - self.by_family),
        )
