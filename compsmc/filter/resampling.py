"""Resamplers: `(key, weights [K]) -> ancestors [K]` (Chopin and Papaspiliopoulos 2020, ch. 9).

A float32 cumulative sum miscounts at a million particles, and need not even be monotone. So the
cumulative weights are held in fixed point, where a zero weight owns an empty interval.
"""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from compsmc.filter.counting import owners, running_total

Resampler: TypeAlias = Callable[[Array, Array], Array]

MAX_PARTICLES = 2**24
_ENOUGH_BITS = 18


def fraction_bits(number: int) -> int:
    """Returns how many bits an int32 has left for fractions once it can count to `number`."""
    return 30 - (number - 1).bit_length()


def cumulative_offspring(weights: Array) -> Array:
    """Returns K * cumsum(weights) / sum(weights), [K] int32, in units of 2**-fraction_bits(K).

    It never falls, stays level over a weight that is zero or NaN, and ends at exactly K.
    """
    number = weights.size
    bits = fraction_bits(number)
    weights = jnp.where(weights > 0, lax.stop_gradient(weights), 0)
    expected = weights * (float(number << bits) / weights.sum())
    if bits >= _ENOUGH_BITS:
        positions = running_total(jnp.round(expected).astype(jnp.int32))
    else:
        # What rounding would lose is added up apart, or light particles would never be drawn.
        coarse = jnp.floor(expected)
        fine = jnp.round((expected - coarse) * 2.0**bits).astype(jnp.int32)
        positions = running_total(coarse.astype(jnp.int32)) + (running_total(fine) >> bits)
    # The normalisation is right only to rounding. Spread the excess thinly over all particles.
    total, target = positions[-1], number << bits
    share = (total - target).astype(weights.dtype) / total.astype(weights.dtype)
    spread = positions - (positions.astype(weights.dtype) * share).astype(jnp.int32)
    return jnp.where(positions == total, target, jnp.minimum(spread, target))


def _fractions(key: Array, shape: tuple[int, ...], bits: int) -> Array:
    """Returns uniform draws from [0, 1), in units of 2**-bits."""
    return (jax.random.bits(key, shape, jnp.uint32) >> (32 - bits)).astype(jnp.int32)


def comb(offsets: Array, weights: Array) -> Array:
    """Returns the ancestors [K] at the points k + offsets, for fixed-point `offsets` [] or [K]."""
    bits = fraction_bits(weights.size)
    positions = cumulative_offspring(weights)
    whole, fraction = positions >> bits, positions & ((1 << bits) - 1)
    if offsets.ndim:
        offsets = offsets.at[whole].get(mode="clip")
    return owners(whole + (offsets < fraction))


def systematic(key: Array, weights: Array) -> Array:
    """Returns ancestors [K] from one uniform draw. Each count is within 1 of K * weights."""
    return comb(_fractions(key, (), fraction_bits(weights.size)), weights)


def stratified(key: Array, weights: Array) -> Array:
    """Returns ancestors [K] from one uniform draw in each of K equal strata."""
    return comb(_fractions(key, weights.shape, fraction_bits(weights.size)), weights)


def _independent_draws(key: Array, positions: Array) -> Array:
    # Not jax.random.randint, which is visibly uneven over a range this wide. This is
    # floor(bits * total / 2**32), from the four products of their 16-bit halves.
    bits, total = (
        jax.random.bits(key, positions.shape, jnp.uint32),
        positions[-1].astype(jnp.uint32),
    )
    (a, b), (c, d) = ((x >> 16, x & 0xFFFF) for x in (bits, total))
    middle = a * d + ((b * d) >> 16)
    points = (a * c + (middle >> 16) + ((b * c + (middle & 0xFFFF)) >> 16)).astype(jnp.int32)
    return jnp.searchsorted(positions, points, side="right").astype(jnp.int32)


def multinomial(key: Array, weights: Array) -> Array:
    """Returns ancestors [K] from K independent draws."""
    return _independent_draws(key, cumulative_offspring(weights))


def residual(key: Array, weights: Array) -> Array:
    """Returns ancestors [K]: floor(K * weights) copies of each, and the rest drawn."""
    bits = fraction_bits(weights.size)
    expected = jnp.diff(cumulative_offspring(weights), prepend=jnp.int32(0))
    ends = running_total(expected >> bits)
    drawn = _independent_draws(key, running_total(expected & ((1 << bits) - 1)))
    return jnp.where(jnp.arange(weights.size) < ends[-1], owners(ends), drawn)


RESAMPLERS: dict[str, Resampler] = {
    "systematic": systematic,
    "stratified": stratified,
    "multinomial": multinomial,
    "residual": residual,
}
