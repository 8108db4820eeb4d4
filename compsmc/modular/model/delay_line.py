"""A cell with a long, nonlinear memory that needs no training."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from compsmc.modular.model.cells import FlatCell
from compsmc.modular.model.records import Params


class DelayLine(FlatCell):
    """Random tanh units on the last few steps. Least squares can fit a readout of them.

    Attributes:
        width: how many of a step's inputs it keeps, from the first.
        window: for how many steps.
        features: the number of units. Each looks back a span of its own, up to `window`.
        gain: the standard deviation of a unit's drive.
        blind: the inputs that no unit sees.
    """

    width: int = 1
    window: int = 48
    features: int = 192
    gain: float = 1.0
    blind: tuple[int, ...] = ()

    @nn.nowrap
    def draw_weights(self) -> Params:
        """Returns the first `kernel` [window * width, features] and `bias` [features]."""
        rng, shape = np.random.default_rng(0), (self.window, self.width, self.features)
        spans = np.geomspace(1, self.window, self.features)
        seen = np.isin(range(self.width), self.blind, invert=True)[:, None]
        mask = (np.arange(self.window)[:, None, None] < spans) & seen
        kernel = self.gain * rng.standard_normal(shape) * mask / np.sqrt(mask.sum(axis=(0, 1)))
        bias = rng.normal(0, 0.7, self.features)
        return {"kernel": np.float32(kernel.reshape(-1, self.features)), "bias": np.float32(bias)}

    @nn.compact
    def __call__(self, carry: Array, inputs: Array) -> tuple[Array, Array]:
        """Returns the line [window * width], latest first, and the units [features]."""
        first = self.draw_weights()
        kernel, bias = (self.param(x, lambda _, x=x: jnp.asarray(first[x])) for x in first)
        line = jnp.concatenate([inputs[: self.width], carry[: -self.width]])
        return line, jnp.tanh(line @ kernel + bias)

    @nn.nowrap
    def run_along(self, params: Params, inputs: np.ndarray, ages: np.ndarray) -> np.ndarray:
        """Returns [S, features] for `inputs` [S, width], each `ages` [S] steps into its episode."""
        steps = [np.roll(inputs, x, axis=0) * (ages >= x)[:, None] for x in range(self.window)]
        return np.tanh(np.hstack(steps, dtype=np.float32) @ params["kernel"] + params["bias"])

    @nn.nowrap
    def initialize_carry(self, rng: Array, input_shape: tuple[int, ...]) -> Array:
        """Returns zeros [..., window * width]."""
        return jnp.zeros((*input_shape[:-1], self.window * self.width))
