"""Draws of counts and gamma noise, by inverting their distribution functions.

The rejection loops of `jax.random` run until every particle has accepted. These take a fixed number
of steps. Their distribution functions are right to 0.001, and each chance of a count below 12 is
right to rounding.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from compsmc.filter import checks
from compsmc.filter.counts import as_reals, route_chances
from compsmc.filter.keys import compute_once

_SUMMED_COUNTS = 12
_LATTICE = 1_664_525  # a multiplier that does well in the spectral test


def _as_uniform(bits: Array, dtype: np.dtype) -> Array:
    """Returns uint32 `bits` as numbers strictly between 0 and 1, with steps of 2**-32 near 0."""
    return jnp.minimum((bits.astype(dtype) + 0.5) * 2.0**-32, 1 - jnp.finfo(dtype).epsneg)


def _draw_uniform(key: Array, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    return _as_uniform(jax.random.bits(key, shape, np.uint32), dtype)


def _normal_quantile(tail: Array) -> Array:
    """Returns what a standard normal exceeds with the chance `tail`."""
    return math.sqrt(2) * lax.erf_inv(jnp.minimum(1 - 2 * tail, 1 - jnp.finfo(tail.dtype).epsneg))


def _invert_count(tail: Array, mean: Array, chance: Array, log_none: Array) -> tuple[Array, Array]:
    """Finds what a count exceeds with the chance `tail`. `chance` is from 0 (Poisson) to 1/2.

    Returns the count if it is small, else `_SUMMED_COUNTS`; and for a larger one, how far it lies
    above `mean` before it is rounded down. `log_none` is the log-probability of 0.
    """
    odds, none, beyond = chance / (1 - chance), jnp.exp(log_none), -jnp.expm1(log_none)
    # P(count = k) is none * ratio. Past the cap `none` is as good as 0, and `ratio` would overflow.
    ratio = first = jnp.minimum(mean / (1 - chance), 200)
    small = jnp.zeros_like(mean)
    for k in range(1, _SUMMED_COUNTS + 1):
        # `ratio` bounds P(count >= k) too, and holds where the subtraction has left only rounding.
        small += tail < jnp.minimum(beyond, ratio)
        beyond -= none * ratio
        ratio *= (first - k * odds) * (1 / (k + 1))

    # Cornish and Fisher's expansion, with a continuity correction (Giles 2016, for the Poisson).
    z, both = _normal_quantile(tail), chance * (1 - chance)
    spread = jnp.sqrt(jnp.maximum(mean * (1 - chance), 1))
    skew = (2 + 2 * chance + (1 - 2 * chance) * z**2) / 6
    kurtosis = z * (14 * both - 2 - (1 + 2 * both) * z**2) / (72 * spread)
    return small, spread * z + skew + kurtosis


def _invert_binomial(tail: Array, trials: Array, chance: Array, rest: Array) -> Array:
    """`rest` is 1 - `chance`, which the caller may know more exactly."""
    number, rarer = jnp.floor(trials.astype(tail.dtype)), jnp.minimum(chance, rest)
    small, excess = _invert_count(tail, number * rarer, rarer, number * jnp.log1p(-rarer))
    # float32 rounds a mean of 1e9 by up to 100. The product of the leading bits is exact.
    many, share = (lax.reduce_precision(x, jnp.finfo(x.dtype).nexp, 11) for x in (number, rarer))
    others = (trials - many.astype(trials.dtype)).astype(tail.dtype)
    whole = jnp.floor(many * share)
    excess += (many * share - whole) + many * (rarer - share) + jnp.floor(others) * rarer
    trials = jnp.floor(trials)
    large = whole.astype(trials.dtype) + jnp.floor(excess).astype(trials.dtype)
    large = jnp.maximum(large, _SUMMED_COUNTS)
    count = jnp.minimum(
        jnp.where(small < _SUMMED_COUNTS, small.astype(trials.dtype), large), trials
    )
    invalid = jnp.nan if jnp.issubdtype(trials.dtype, jnp.floating) else -1
    count = jnp.where(chance > rest, trials - count, count)
    return compute_once(jnp.where((rarer >= 0) & (trials >= 0), count, invalid))


def _as_counts(trials: ArrayLike) -> Array:
    """Returns `trials` as floats or signed integers of 32 bits or more."""
    array = jnp.asarray(trials)
    return array.astype(
        jnp.promote_types(array.dtype, jnp.int32 if array.dtype.kind != "f" else "f4")
    )


def binomial(key: Array, trials: ArrayLike, probability: ArrayLike) -> Array:
    """Returns [...] binomial draws, in the shape to which the arguments broadcast.

    They have the dtype of `trials`, so hold those as integers above 2**24, where float32 skips
    numbers. Arguments out of range give NaN, or -1 among integers.
    """
    trials, chance = checks.as_arrays((trials, probability), "the arguments")
    if not isinstance(trials, Array) and 2**24 < np.max(trials, initial=0) < 2**31:
        trials = trials if jnp.result_type(float) == "f8" else np.asarray(trials, np.int32)
    return _draw_binomial(key, trials, chance, 1 - chance)


@jax.jit
def _draw_binomial(key: Array, trials: Array, chance: Array, rest: Array) -> Array:
    chance, rest, _ = lax.stop_gradient(as_reals(chance, rest, trials))
    tail = _draw_uniform(key, chance.shape, chance.dtype)
    return _invert_binomial(tail, lax.stop_gradient(_as_counts(trials)), chance, rest)


@jax.jit
def poisson(key: Array, rate: ArrayLike) -> Array:
    """Returns [...] Poisson draws as floats, in the shape of `rate`; NaN where that is negative."""
    mean = lax.stop_gradient(as_reals(rate)[0])
    tail = _draw_uniform(key, mean.shape, mean.dtype)
    small, excess = _invert_count(tail, mean, jnp.zeros_like(mean), -mean)
    large = jnp.maximum(
        jnp.floor(mean) + jnp.floor(mean - jnp.floor(mean) + excess), _SUMMED_COUNTS
    )
    count = jnp.where(small < _SUMMED_COUNTS, small, large)
    return compute_once(jnp.where(mean >= 0, count, jnp.nan))


@jax.jit
def gamma(key: Array, shape: ArrayLike) -> Array:
    """Returns [...] gamma draws of scale 1, one for each of `shape`; NaN where that is negative.

    They are differentiable in `shape`.
    """
    (shape,) = as_reals(shape)
    # One draw serves for three: these 2**32 triples are a lattice that fills the cube evenly.
    bits = jax.random.bits(key, shape.shape, np.uint32)
    tail, first, second = (
        _as_uniform(bits * np.uint32(_LATTICE**i % 2**32), shape.dtype) for i in range(3)
    )
    z, s = _normal_quantile(tail), jnp.sqrt(1 / (shape + 2))  # a CPU does not vectorise rsqrt
    # The cube root of Gamma(shape + 2) / (shape + 2), less 1: Wilson and Hilferty's, two terms on.
    later = z * (3 - z**2) / 324 + s * (z**4 + 4 * z**2 - 7) / 1215
    root = s * (z / 3 + s * (s * later - 1 / 9))
    larger = jnp.abs(shape + (2 + (shape + 2) * root * (3 + root * (3 + root))))
    # Gamma(a) is Gamma(a + 1) times a uniform to the power 1 / a.
    draw = larger * jnp.exp(
        jnp.log(first) / (shape + 1) + jnp.log(second) / jnp.maximum(shape, 1e-15)
    )
    return compute_once(jnp.where(shape >= 0, draw, jnp.nan))


@jax.jit
def euler_multinomial(key: Array, size: ArrayLike, rates: ArrayLike, dt: ArrayLike) -> Array:
    """Returns [R] how many of `size` [] leave within `dt`, by routes that compete at `rates` [R].

    The counts never add up to more than `size` (Bretó et al. 2009). They have its dtype, and are
    NaN or -1 for a negative rate, as in `binomial`.
    """
    left = lax.stop_gradient(_as_counts(size))
    chances, stay = route_chances(lax.stop_gradient(as_reals(rates)[0]), dt)
    tails, counts = _draw_uniform(key, (len(chances),), stay.dtype), []
    for route, chance in enumerate(chances):
        others = sum(chances[route + 1 :], stay)
        total = jnp.where(chance + others == 0, 1, chance + others)
        counts.append(_invert_binomial(tails[route], left, chance / total, others / total))
        left -= counts[-1]
    return jnp.stack(counts)
