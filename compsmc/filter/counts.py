"""Densities of counts, with derivatives that stay finite where a rate or a population is zero.

Each returns [] the sum over the entries of `y` that are not NaN. Parameters out of range give NaN.
They use Loader's (2000) saddle-point form: differences of log-gammas lose whole nats in float32
once a population nears a million.
"""

import math

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike

_SERIES_FROM = 8.0


def as_reals(*values: ArrayLike) -> list[Array]:
    """Returns `values` as floats of one shape and dtype."""
    arrays = [jnp.asarray(value) for value in values]
    dtype = jnp.promote_types(jnp.result_type(*arrays, float), jnp.float32)
    return jnp.broadcast_arrays(*(x.astype(dtype) for x in arrays))


def _log_peak(count: Array) -> Array:
    """Returns log Poisson(count; count), for counts above 0."""
    small, large = jnp.minimum(count, 2 * _SERIES_FROM), jnp.maximum(count, _SERIES_FROM / 2)
    inverse = 1 / large**2
    stirling = (1 / 12 - (1 / 360 - (1 / 1260 - inverse / 1680) * inverse) * inverse) / large
    return jnp.where(
        count < _SERIES_FROM,
        small * jnp.log(small) - small - gammaln(small + 1),
        -0.5 * jnp.log(2 * math.pi * large) - stirling,
    )


def _poisson(count: Array, rate: Array) -> Array:
    # Both sides of a `where` are differentiated, so the unused one gets harmless arguments.
    usual = (count > 0) & (rate > 0)
    k, mean = jnp.where(usual, count, 1), jnp.where(usual, rate, 1)
    excess = (mean - k) / k
    near = jnp.abs(excess) < 0.5
    log_ratio = jnp.where(near, jnp.log1p(jnp.where(near, excess, 0)), jnp.log(mean) - jnp.log(k))
    edge = jnp.where(count == 0, -rate, -jnp.inf)
    return jnp.where(usual, _log_peak(k) + k * (log_ratio - excess), edge)


def _binomial(successes: Array, failures: Array, chance: Array, rest: Array) -> Array:
    """`rest` is 1 - `chance`, which the caller may know more exactly."""
    trials = jnp.maximum(successes, 0) + jnp.maximum(failures, 0)
    joint = _poisson(successes, trials * chance) + _poisson(failures, trials * rest)
    return joint - jnp.where(trials > 0, _log_peak(jnp.where(trials > 0, trials, 1)), 0)


def _total(y: Array, log_densities: Array, valid: Array) -> Array:
    whole = jnp.where(y == jnp.floor(y), log_densities, -jnp.inf)
    return jnp.where(jnp.isnan(y), 0, jnp.where(valid, whole, jnp.nan)).sum()


def poisson_log_density(y: ArrayLike, rate: ArrayLike) -> Array:
    """Returns [] log Poisson(y; rate), over the entries of `y` that are not NaN."""
    y, rate = as_reals(y, rate)
    return _total(y, _poisson(jnp.nan_to_num(y), rate), rate >= 0)


def binomial_log_density(y: ArrayLike, trials: ArrayLike, probability: ArrayLike) -> Array:
    """Returns [] log Binomial(y; trials, probability), over the entries of `y` that are not NaN."""
    y, trials, chance = as_reals(y, trials, probability)
    seen = jnp.nan_to_num(y)
    found = _binomial(seen, trials - seen, chance, 1 - chance)
    return _total(y, found, (chance >= 0) & (chance <= 1))


def negative_binomial_log_density(y: ArrayLike, mean: ArrayLike, size: ArrayLike) -> Array:
    """Returns [] the log-density of counts `y` with variance mean + mean**2 / size, NaN apart."""
    y, mean, size = as_reals(y, mean, size)
    seen = jnp.nan_to_num(y)
    found = _binomial(size, seen, size / (size + mean), mean / (size + mean))
    found -= jnp.log1p(jnp.maximum(seen, 0) / size)
    return _total(y, found, (mean >= 0) & (size > 0))


def route_chances(rates: Array, dt: ArrayLike) -> tuple[list[Array], Array]:
    """Returns the chance [] of leaving within `dt` by each route of `rates` [R], and of staying."""
    if rates.ndim != 1:
        raise ValueError(f"`rates` must have shape [R], one for each route, not {rates.shape}.")
    # Taken apart, since a CPU cannot vectorise over particles that each hold a short vector.
    hazards = [rate * dt for rate in rates]
    hazard = sum(hazards[1:], hazards[0])
    tiny = hazard < 1e-4
    safe = jnp.where(tiny, 1, hazard)
    ratio = jnp.where(tiny, 1 - hazard / 2 + hazard**2 / 6, -jnp.expm1(-safe) / safe)
    return [own * ratio for own in hazards], jnp.exp(-hazard)


def euler_multinomial_log_density(
    y: ArrayLike, size: ArrayLike, rates: ArrayLike, dt: ArrayLike
) -> Array:
    """Returns [] the log-probability that `euler_multinomial` draws `y` [R]."""
    y, rates = as_reals(y, rates)
    chances, stay = route_chances(rates, dt)
    size = jnp.asarray(size, rates.dtype)
    joint = _poisson(y, size * jnp.stack(chances)).sum() + _poisson(size - y.sum(), size * stay)
    found = joint - jnp.where(size > 0, _log_peak(jnp.where(size > 0, size, 1)), 0)
    return jnp.where((rates >= 0).all(), found, jnp.nan)
