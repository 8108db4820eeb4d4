"""Helpers for writing models."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from compsmc.filter.weights import gradient_only


def gaussian_log_density(y: ArrayLike, mean: ArrayLike, variance: ArrayLike) -> Array:
    """Returns [] log N(y; mean, variance) over the entries of `y` that are not NaN.

    Args:
        y: [] or [D].
        mean: [] or [D].
        variance: [] or [D] variances (not standard deviations), or a [D, D] covariance.
    """
    y, mean, variance = jnp.asarray(y), jnp.asarray(mean), jnp.asarray(variance)
    size = y.size
    if (
        y.ndim > 1
        or mean.shape not in ((), (size,))
        or variance.shape not in ((), (size,), (size, size))
    ):
        raise ValueError(
            "`gaussian_log_density` takes y [D], mean [] or [D], and variance [], [D] or [D, D], "
            f"not {y.shape}, {mean.shape} and {variance.shape}."
        )
    seen = ~jnp.isnan(y)
    residual = jnp.where(seen, y - mean, 0)
    constant = seen.sum().astype(residual.dtype) * math.log(2 * math.pi)
    if variance.ndim < 2:
        variance = jnp.where(seen, variance, 1)
        return -0.5 * (jnp.sum(residual**2 / variance) + jnp.sum(jnp.log(variance)) + constant)
    # A missing entry becomes an independent unit normal at its mean, which adds nothing.
    seen = seen.reshape(size)
    factor = jnp.linalg.cholesky(
        jnp.where(seen[:, None] & seen, variance, jnp.eye(size, dtype=variance.dtype))
    )
    whitened = jax.scipy.linalg.solve_triangular(factor, residual.reshape(size), lower=True)
    return -0.5 * (jnp.sum(whitened**2) + constant) - jnp.sum(jnp.log(jnp.diag(factor)))


def gumbel_softmax(
    key: Array, logits: ArrayLike, temperature: ArrayLike = 1.0, *, hard: bool = False
) -> Array:
    """Returns [..., N], a differentiable stand-in for a one-hot draw (Jang, Gu and Poole 2017).

    With `hard` the value is an exact one-hot draw, and only the gradient is relaxed. Either way
    the gradient is biased; `log_step` and `expand` give consistent ones.
    """
    if isinstance(temperature, int | float) and not temperature > 0:
        raise ValueError(f"`temperature` must be positive, not {temperature}.")
    logits = jnp.asarray(logits, jnp.result_type(jnp.asarray(logits), float))
    noisy = logits + jax.random.gumbel(key, logits.shape, logits.dtype)
    soft = jax.nn.softmax(noisy / temperature)
    if not hard:
        return soft
    choice = jnp.argmax(lax.stop_gradient(noisy), axis=-1)
    return jax.nn.one_hot(choice, logits.shape[-1], dtype=soft.dtype) + gradient_only(soft)
