"""Arithmetic on weighted particles."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from compsmc.filter.model import PyTree


@jax.custom_jvp
def gradient_only(value: Array) -> Array:
    """Returns zeros with the gradient of `value`.

    Unlike `value - stop_gradient(value)`, it is zero at infinity too, and lets the compiler drop
    the computation of `value` when no gradient is taken.
    """
    # Not zeros_like: under vmap the result must be batched as its tangent is.
    return jnp.where(False, value, 0)


gradient_only.defjvp(lambda primals, tangents: (gradient_only(*primals), tangents[0]))


def normalise(log_weights: Array) -> tuple[Array, Array]:
    """Returns weights [..., K] that sum to 1, and the log of their former total [...].

    Where all are impossible it returns zeros and -inf, and the gradient is zero.
    """
    peak = lax.stop_gradient(log_weights).max(axis=-1)
    possible = peak > -jnp.inf
    scaled = jnp.exp(log_weights - jnp.where(possible, peak, 0)[..., None])
    total = jnp.where(possible, scaled.sum(axis=-1), 1)
    return scaled * (1 / total)[..., None], peak + jnp.log(total)


def effective_sample_size(weights: Array) -> Array:
    """Returns 1 / sum(weights**2) for normalised `weights` [K]: from 1 to K, or 0 if all are 0."""
    squares = jnp.square(lax.stop_gradient(weights)).sum()
    return jnp.where(squares > 0, 1 / squares, 0)


def weighted_mean(particles: PyTree, weights: Array) -> PyTree:
    """Averages the floating-point leaves [K, ...] of `particles`. Other leaves become None."""

    def average(leaf: Array) -> Array | None:
        if not jnp.issubdtype(leaf.dtype, jnp.inexact):
            return None
        column = weights.reshape(-1, *[1] * (leaf.ndim - 1))
        # A particle often has no weight just because its state is NaN or infinite.
        return (column * jnp.where(column > 0, leaf, 0)).sum(axis=0)

    return jax.tree.map(average, particles)


def take(particles: PyTree, indices: Array) -> PyTree:
    """Returns the `particles` [K, ...] at `indices`, which must be in range."""
    return jax.tree.map(
        lambda leaf: leaf.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False),
        particles,
    )
