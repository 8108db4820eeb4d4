"""Noise that all modules share: the paper's equation 4."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.model.outputs.base import Outputs
from compsmc.modular.model.records import FLOOR, Cue, Hidden, Params, PyTree, Seen


@dataclasses.dataclass(frozen=True)
class Shared(Outputs):
    """One scale, or if `diagonal` one for each column, which `grows` during a gap if asked."""

    own = False
    law: Gaussian
    diagonal: bool
    grows: bool

    def init(self, number: int) -> Params:
        if not self.diagonal:
            return {"log_scale": jnp.zeros(())}
        return dict.fromkeys(("log_scale", "log_first", "log_growth"), jnp.zeros(self.size))

    def blank(self, dtype: Any) -> Seen:
        return Seen(jnp.zeros(self.lags * self.size, dtype), jnp.zeros(0, dtype))

    def _make_variance(self, params: Params, cue: Cue) -> Array:
        parts = {name: jnp.exp(2 * value) for name, value in params["noise"].items()}
        total = parts["log_scale"]
        if self.diagonal:
            total += cue.gap * parts["log_growth"] if self.grows else 0
            total = jnp.where(cue.gap < 0, parts["log_first"], total)
        return jnp.broadcast_to(total + FLOOR**2, (self.size,))

    def observe(self, params: Params, spread: PyTree, drives: Array, past: Array, y: Array) -> Seen:
        values = jnp.where(jnp.isnan(y), drives, y)
        return Seen(jax.vmap(self.push_past, (0, None))(values, past), drives[:, :0])

    def log_density(self, params: Params, hidden: Hidden, cue: Cue) -> Array:
        # Not in `observe`, because the paper's training mixes the modules before it scores them.
        seen = ~jnp.isnan(cue.y)
        error = jnp.where(seen, cue.y - hidden.drive, 0)
        variance = jnp.where(seen, self._make_variance(params, cue), 1)
        squares, count = jnp.sum(error**2 / variance), seen.sum().astype(error.dtype)
        return self.law.radial(squares, count) - jnp.log(variance).sum() / 2

    def moments(self, params: Params, hidden: Hidden, cue: Cue) -> tuple[Array, Array]:
        return hidden.drive, self.law.inflation * self._make_variance(params, cue)

    def draw(self, key: Array, params: Params, hidden: Hidden, cue: Cue) -> tuple[Array, Seen]:
        error = jax.random.normal(key, (self.size,), hidden.drive.dtype) * self.law.stretch(key)
        y = hidden.drive + jnp.sqrt(self._make_variance(params, cue)) * error
        return y, hidden.seen._replace(past=self.push_past(y, hidden.seen.past))
