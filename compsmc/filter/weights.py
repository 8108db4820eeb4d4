"""Arithmetic on weighted particles."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from compsmc.filter.evidence import is_real
from compsmc.filter.model import PyTree

# A primitive, because JAX forgets a `custom_jvp` rule when it linearises a scan, and second
# derivatives then lose a term.
_GRADIENT_ONLY = Primitive("gradient_only")
_GRADIENT_ONLY.def_impl(jnp.zeros_like)
_GRADIENT_ONLY.def_abstract_eval(lambda value: value)
mlir.register_lowering(_GRADIENT_ONLY, mlir.lower_fun(jnp.zeros_like, multiple_results=False))
ad.primitive_jvps[_GRADIENT_ONLY] = lambda values, slopes: (gradient_only(*values), slopes[0])
batching.primitive_batchers[_GRADIENT_ONLY] = lambda values, axes: (gradient_only(*values), axes[0])


def gradient_only(value: Array) -> Array:
    """Returns zeros with the derivatives of `value`, of every order.

    Unlike `value - stop_gradient(value)`, it is zero at infinity too, and lets the compiler drop
    the computation of `value` when no gradient is taken.
    """
    return _GRADIENT_ONLY.bind(value)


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
    """Averages the leaves [K, ...] of `particles`. A leaf of random keys becomes None."""

    def average(leaf: Array) -> Array | None:
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return None
        column = weights.reshape(-1, *[1] * (leaf.ndim - 1))
        # A particle often has no weight just because its state is NaN or infinite.
        return (column * jnp.where(column > 0, leaf, 0)).sum(axis=0)

    return jax.tree.map(average, particles)


def unless_failed(failed: Array, means: PyTree) -> PyTree:
    """Returns `means`, or NaN if `failed` []: a number there would pass for an estimate."""
    return jax.tree.map(lambda mean: jnp.where(failed, jnp.nan, mean), means)


def blank_reals(failed: Array, tree: PyTree) -> PyTree:
    """`unless_failed`, for the floating-point leaves alone."""
    return jax.tree.map(lambda x: unless_failed(failed, x) if is_real(x) else x, tree)


def take(particles: PyTree, indices: Array) -> PyTree:
    """Returns the `particles` [K, ...] at `indices`, which must be in range."""
    return jax.tree.map(
        lambda leaf: leaf.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False),
        particles,
    )
