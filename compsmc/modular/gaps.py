"""Fills gaps from both sides, along a given path: a Rauch-Tung-Striebel smoother."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from compsmc.modular import noise
from compsmc.modular.noise import Dynamics


def smooth(
    linear: Dynamics,
    path: Array,
    offsets: Array,
    ys: Array,
    first: Array,
    draws: Array | None = None,
) -> tuple[Array, Array]:
    """Returns `ys` [T, D] with its missing cells filled in, and their variances [T, D].

    Args:
        linear: the modules.
        path: [T] the module of each step.
        offsets: [T, D] the part of each step's mean that does not come through `linear.carry`.
        ys: NaN where missing.
        first: [T] true where an episode begins.
        draws: [T, D] standard normals, to fill in a joint draw in place of the mean.
    """
    unit = jnp.eye(ys.shape[1], dtype=linear.carry.dtype)
    noises = linear.noise if linear.noise.ndim == 3 else linear.noise[..., None] * unit

    def forward(before: tuple[Array, Array], now: Any) -> Any:
        module, offset, y, begins = now
        values, doubt = jnp.where(begins, 0, before[0]), jnp.where(begins, linear.before, before[1])
        carry = linear.carry[module]
        doubt, spread = noise.advance(carry, noises[module], doubt, ~jnp.isnan(y))
        after = noise.observe(spread, values @ carry + offset, y).values, doubt
        return after, after

    def backward(later: tuple[Array, Array], now: Any) -> Any:
        y, values, doubt, module, offset, ends, draw = now
        carry, added = linear.carry[module], noises[module]
        factor = jax.scipy.linalg.cho_factor(noise.jittered(carry.T @ doubt @ carry + added))
        gain = jnp.where(ends, 0, jax.scipy.linalg.cho_solve(factor, carry.T @ doubt))
        change = (later[0] - values @ carry - offset) @ gain
        # Joseph's form, which rounding cannot make negative.
        rest = unit - carry @ gain
        doubt = rest.T @ doubt @ rest + gain.T @ (added + later[1]) @ gain
        if draw is not None:
            root = jnp.linalg.cholesky(noise.jittered(doubt) + 1e-9 * unit)
            change, doubt = change + jnp.nan_to_num(root) @ draw, 0 * doubt
        values = jnp.clip(values + change, -noise.FARTHEST, noise.FARTHEST)
        values = jnp.where(jnp.isnan(y), values, y)
        return (values, doubt), (values, jnp.where(jnp.isnan(y), jnp.diag(doubt), 0))

    with jax.default_matmul_precision("highest"):
        blank = 0 * unit[0], 0 * unit
        _, filtered = lax.scan(forward, blank, (path, offsets, ys, first))
        following = (jnp.roll(x, -1, axis=0) for x in (path, offsets, first.at[0].set(True)))
        return lax.scan(backward, blank, (ys, *filtered, *following, draws), reverse=True)[1]
