"""Fills gaps from both sides, along a given path: a Rauch-Tung-Striebel smoother."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from compsmc.modular.model.outputs import kalman
from compsmc.modular.model.outputs.kalman import Dynamics
from compsmc.modular.model.records import FARTHEST


class Stretch(NamedTuple):
    """T steps along a path.

    Attributes:
        path: [T] the module of each step.
        offsets: [T, D] the part of each step's mean that does not come through `Dynamics.carry`.
        ys: [T, D] NaN where missing.
        first: [T] true where an episode begins.
        draws: [T, Z] standard normals, to fill in a joint draw in place of the mean; or None.
    """

    path: Any
    offsets: Any
    ys: Any
    first: Any
    draws: Any = None


def _blank(linear: Dynamics) -> tuple[Array, Array]:
    return 0 * linear.before[0], 0 * linear.before


def _predict_state(linear: Dynamics, now: Stretch, state: Array) -> Array:
    return (state @ linear.carry[now.path]).at[: len(now.offsets)].add(now.offsets)


@jax.default_matmul_precision("highest")
def forward(linear: Dynamics, stretch: Stretch, before: Any = None) -> tuple[Any, Any]:
    """Returns the filtered state [Z] and doubt [Z, Z] at the last step, and at all [T, ...]."""
    noises = kalman.make_matrices(linear.noise)

    def step(before: tuple[Array, Array], now: Stretch) -> Any:
        state, doubt = jnp.where(now.first, 0, before[0]), before[1]
        doubt = jnp.where(now.first, linear.before, doubt)
        seen = ~jnp.isnan(now.ys)
        doubt, spread = kalman.advance(linear.carry[now.path], noises[now.path], doubt, seen)
        after = kalman.observe(spread, _predict_state(linear, now, state), now.ys)[0], doubt
        return after, after

    return lax.scan(step, before or _blank(linear), stretch)


@jax.default_matmul_precision("highest")
def backward(linear: Dynamics, stretch: Stretch, filtered: Any, later: Any = None) -> Any:
    """Returns what the stretch before needs, and the filled ys [T, D] with their variances."""
    noises, size = kalman.make_matrices(linear.noise), stretch.ys.shape[1]
    unit = jnp.eye(len(linear.before), dtype=linear.before.dtype)

    def step(later: Any, present: Any) -> Any:
        (ahead, wider, then), (now, state, doubt) = later, present
        carry, added = linear.carry[then.path], noises[then.path]
        factor = jax.scipy.linalg.cho_factor(kalman.add_jitter(carry.T @ doubt @ carry + added))
        gain = jnp.where(then.first, 0, jax.scipy.linalg.cho_solve(factor, carry.T @ doubt))
        change = (ahead - _predict_state(linear, then, state)) @ gain
        # Joseph's form, which rounding cannot make negative.
        rest = unit - carry @ gain
        doubt = rest.T @ doubt @ rest + gain.T @ (added + wider) @ gain
        if now.draws is not None:
            root = jnp.linalg.cholesky(kalman.add_jitter(doubt) + 1e-9 * unit)
            change, doubt = change + jnp.nan_to_num(root) @ now.draws, 0 * doubt
        state, missing = jnp.clip(state + change, -FARTHEST, FARTHEST), jnp.isnan(now.ys)
        y = jnp.where(missing, state[:size], now.ys)
        return (state.at[:size].set(y), doubt, now), (y, missing * jnp.diag(doubt)[:size])

    end = jax.tree.map(lambda x: x[0], stretch)._replace(first=jnp.array(True))
    return lax.scan(step, later or (*_blank(linear), end), (stretch, *filtered), reverse=True)
