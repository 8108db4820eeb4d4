"""What a missing cell does to modules that have a covariance of their own.

It is replaced by its mean given the cells that were seen. Its uncertainty passes along the module's
linear path into the next prediction, as in a Kalman filter. Each module carries that uncertainty as
if it had been running throughout, so no hypothesis needs a covariance. Every step still has a
normalised density. The state s stacks the outputs that modules see, at least one, as Z numbers.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from compsmc.modular.model.records import FARTHEST, FLOOR

_WIDEST = 25.0
_JITTER = 3e-5  # of the diagonal, so that float32 can invert any covariance


class Dynamics(NamedTuple):
    """s_t = s_{t-1} @ carry + (what does not depend on s_{t-1}) + noise, for N modules.

    Attributes:
        carry: [N, Z, Z]
        noise: [N, Z, Z] covariances, or [N, Z] variances.
        before: [Z, Z] the covariance of the state before the first, whose mean is 0.
    """

    carry: Array
    noise: Array
    before: Array


class Spread(NamedTuple):
    """A predictive covariance, readied for the cells that a step has.

    Attributes:
        matrix: [..., Z, Z] the covariance, swept on those cells; or [..., Z] variances.
        log_determinant: [...] over those cells.
    """

    matrix: Array
    log_determinant: Array


def make_matrices(noise: Array) -> Array:
    """Returns [N, Z, Z], for covariances or for variances [N, Z]."""
    return noise if noise.ndim == 3 else jax.vmap(jnp.diag)(noise)


def stack_dynamics(carry: Array, noise: Array, before: Array) -> Dynamics:
    """Returns the companion form of modules that map L past outputs by `carry` [N, L D, D]."""
    number, width, size = carry.shape
    if width <= size:
        return Dynamics(jnp.pad(carry, ((0, 0), (0, size - width), (0, 0))), noise, before)
    shift = jnp.tile(jnp.eye(width, width - size, dtype=carry.dtype), (number, 1, 1))
    copies = jnp.diag(jnp.arange(width) >= size) * (FLOOR / 10) ** 2
    noise = jnp.pad(make_matrices(noise), ((0, 0), (0, width - size), (0, width - size)))
    before = jnp.kron(jnp.eye(width // size, dtype=before.dtype), before)
    return Dynamics(jnp.concatenate([carry, shift], axis=2), noise + copies, before)


@jax.custom_jvp
def sweep(covariance: Array, seen: Array) -> Spread:
    """Applies the sweep operator (Goodnight 1979) to `covariance` [D, D], at the cells `seen` [D].

    The seen block becomes minus its inverse, the missing block the conditional covariance, and the
    rest the regression of the missing cells on the seen ones. `seen` holds 0 or 1.
    """
    unit = jnp.eye(len(seen), dtype=covariance.dtype)

    def one(k: Array, now: Spread) -> Spread:
        pivot = jnp.maximum(now.matrix[k, k], _JITTER / 2 * covariance[k, k])
        row = now.matrix[k] * (1 - unit[k]) - unit[k]
        others = 1 - unit[k]
        swept = now.matrix * (others[:, None] * others) - row[:, None] * (row / pivot)
        log_determinant = now.log_determinant + seen[k] * jnp.log(pivot)
        return Spread(jnp.where(seen[k] > 0, swept, now.matrix), log_determinant)

    return lax.fori_loop(0, len(seen), one, Spread(covariance, unit[0, 0] * 0))


@sweep.defjvp
def _sweep_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Any]) -> tuple[Spread, Spread]:
    # In closed form, because differentiating the loop would store D matrices.
    (_, seen), swept = primals, sweep(*primals)
    change = (tangents[0] + tangents[0].T) / 2
    side = jnp.diag(1 - seen) - swept.matrix * seen
    inverse = -swept.matrix * seen * seen[:, None]
    matrix = jnp.linalg.multi_dot([side, change, side.T], precision="highest")
    return swept, Spread(matrix, jnp.sum(inverse * change))


def add_jitter(covariance: Array) -> Array:
    """Returns `covariance` [D, D], safe to invert."""
    # A Kalman filter damps rounding errors only if they are symmetric.
    symmetric = (covariance + covariance.T) / 2
    return symmetric * (1 + _JITTER * jnp.eye(len(covariance), dtype=covariance.dtype))


def advance(carry: Array, noise: Array, doubt: Array, seen: Array) -> tuple[Array, Spread]:
    """Takes one module's `doubt` about the state, shaped as its `noise`, past cells `seen` [D]."""
    seen = jnp.pad(seen.astype(noise.dtype), (0, len(noise) - len(seen)))
    with jax.default_matmul_precision("highest"):
        if noise.ndim == 1:
            variance = doubt @ carry**2 + noise
            spread = Spread(variance, seen @ jnp.log(variance))
            return jnp.minimum(variance, _WIDEST) * (1 - seen), spread
        spread = sweep(add_jitter(carry.T @ doubt @ carry + noise), seen)
    kept = (1 - seen) * lax.rsqrt(jnp.maximum(jnp.diag(spread.matrix) / _WIDEST, 1))
    return spread.matrix * kept * kept[:, None], spread


def begin_doubt(linear: Dynamics) -> Array:
    """Returns each module's doubt about the state before the first, shaped as `linear.noise`."""
    before = linear.before if linear.noise.ndim == 3 else jnp.diag(linear.before)
    return jnp.broadcast_to(before, linear.noise.shape)


def observe(spread: Spread, mean: Array, y: Array) -> tuple[Array, Array, Array]:
    """Compares one predicted state, `mean` [Z] with `spread`, and `y` [D].

    Returns the state [Z] given y, its error [Z], and [] the sum of the squared whitened errors.
    """
    size, seen = len(y), ~jnp.isnan(y)
    error = jnp.where(seen, y - mean[:size], 0)
    if spread.matrix.ndim == 1:
        pull = -error / spread.matrix
    else:
        pull = jnp.matmul(error, spread.matrix[:size], precision="highest")
    guess = jnp.clip(mean + pull, -FARTHEST, FARTHEST)
    values = jnp.append(jnp.where(seen, y, guess[:size]), guess[size:])
    return values, jnp.where(seen, error, pull[:size]), -jnp.sum(error * pull[:size])
