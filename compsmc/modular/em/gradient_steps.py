"""Modules with any emission, fitted from nothing but its log-density.

The M step is a few steps of Rprop (Riedmiller and Braun 1993), which needs no learning rate. A
module is a change from the pooled fit, in units in which the prior is a multiple of the identity.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from compsmc.modular.em.frames import Frames, design, whitening
from compsmc.modular.em.sticky import Posed, Regression
from compsmc.modular.model.outputs.columns import Columns
from compsmc.modular.model.records import Chain, Params, PyTree
from compsmc.training.compiling import compiled

_STEPS_POOLED, _STEPS_FIRST, _STEPS_LATER = 200, 16, 2
_STRIDE, _LEAST_STRIDE = 0.1, 2e-3
_LARGEST_UNIT = 3.0
_MOST_SIGNS = 64
_PRODUCTS_A_DENSITY = 3000


class _Data(NamedTuple):
    """Whitened features [S, P], ys [S, D], the pooled (weights, own), and the drives' units [F]."""

    features: Any
    ys: Any
    pooled: PyTree
    units: Any


class _Module(NamedTuple):
    """The change [K] from the pooled fit, and Rprop's strides [K] and last directions [K]."""

    change: Any
    strides: Any
    directions: Any


def _parameters(data: _Data, change: Array) -> tuple[Array, Params]:
    weights, own = ravel_pytree(data.pooled)[1](change)
    return jax.tree.map(jnp.add, data.pooled, (weights * data.units, own))


def _log_densities(outputs: Columns, data: _Data, change: Array) -> Array:
    weights, own = _parameters(data, change)
    return jax.vmap(outputs.scored, (None, 0, 0))(own, data.features @ weights, data.ys)


def _climb(
    outputs: Columns,
    data: _Data,
    prior: Any,
    module: _Module,
    weights: Array,
    steps: int,
    least: float,
) -> _Module:
    def step(_: Array, now: _Module) -> _Module:
        gradient = jax.grad(lambda x: weights @ _log_densities(outputs, data, x))(now.change)
        directions = jnp.sign(jnp.nan_to_num(gradient - prior * now.change))
        turned = directions * now.directions
        strides = (now.strides * jnp.select([turned > 0, turned < 0], [1.3, 0.5], 1)).clip(least, 1)
        directions = jnp.where(turned < 0, 0, directions)
        after = _Module(now.change + strides * directions, strides, directions)
        return jax.tree.map(lambda x: x.astype(now.change.dtype), after)

    return lax.fori_loop(0, steps, step, module)


@compiled("outputs")
@jax.default_matmul_precision("highest")
def _pool(outputs: Columns, features: Array, ys: Array) -> tuple[_Data, _Module, Array]:
    """Fits all frames. Also returns [S, F] the gradient of each one's log-density in its drive."""
    own = jax.tree.map(lambda x: x[0].astype(ys.dtype), outputs.init(1))
    blank = jnp.zeros((features.shape[1], outputs.size), ys.dtype)
    data, zeros = _Data(features, ys, (blank, own), blank[0] + 1), 0 * ravel_pytree((blank, own))[0]
    module = _Module(zeros, zeros + _STRIDE, zeros)
    found = _climb(outputs, data, 0.1, module, jnp.ones_like(ys[:, 0]), _STEPS_POOLED, 1e-6)
    weights, own = _parameters(data, found.change)
    scores = jax.vmap(jax.grad(outputs.scored, 1), (None, 0, 0))(own, features @ weights, ys)
    units = lax.rsqrt(jnp.mean(scores**2, axis=0) + _LARGEST_UNIT**-2)
    return _Data(features, ys, (weights, own), units), module, scores * units


@dataclasses.dataclass(frozen=True)
class GradientSteps(Regression):
    """Missing cells are not scored, and later frames see a straight line across them."""

    iterations, finishing = 14, 80
    outputs: Columns

    def expense(self, products: float, number: int) -> float:
        return 2 * products + number * _PRODUCTS_A_DENSITY * self.outputs.size

    def with_lags(self, lags: int) -> "GradientSteps":
        return GradientSteps(Columns(self.outputs.emissions, lags))

    def fed_back(self, ys: np.ndarray) -> np.ndarray:
        return np.array(jax.vmap(self.outputs.fed_back)(jnp.asarray(ys, jnp.float32)))

    def pose(self, frames: Frames, filled: np.ndarray) -> Posed:
        features, usable = design(frames, filled.astype(np.float64), self.outputs.lags)
        white = whitening(features, max(usable.sum(), 1))[0]
        ys = np.where(usable[:, None], frames.ys, np.nan)
        data, module, scores = _pool(self.outputs, np.float32(features @ white), np.float32(ys))
        return Posed(data, module, white, (np.asarray(scores), frames.inputs))

    def begin(self, data: _Data, pseudo_frames: Array, module: _Module, weights: Array) -> _Module:
        return _climb(
            self.outputs, data, pseudo_frames, module, weights, _STEPS_FIRST, _LEAST_STRIDE
        )

    def regress(self, data: _Data, pseudo_frames: Array, module: _Module, weights: Array) -> Any:
        module = _climb(
            self.outputs, data, pseudo_frames, module, weights, _STEPS_LATER, _LEAST_STRIDE
        )
        log_prior = -pseudo_frames * jnp.sum(module.change**2) / 2
        occam = len(module.change) * jnp.log1p(weights.sum() / pseudo_frames) / 2
        return _log_densities(self.outputs, data, module.change), module, log_prior, occam

    def chain(self, posed: Posed, modules: _Module, transitions: np.ndarray) -> Chain:
        weights, own = jax.device_get(jax.vmap(_parameters, (None, 0))(posed.data, modules.change))
        return Chain(posed.features @ weights, None, transitions, None, own)

    def signs(self, posed: Posed, rows: np.ndarray, width: int) -> list[np.ndarray]:
        scores, inputs = (x[rows] for x in posed.basis)
        some = scores[:, None, : _MOST_SIGNS // max(inputs.shape[1], 1) + 1]
        slopes = (inputs[..., None] * some).reshape(len(rows), -1)
        return [scipy.ndimage.uniform_filter1d(x, width, axis=0) for x in (scores, slopes)]
