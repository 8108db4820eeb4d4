"""A covariance for each module. See `kalman` for what a missing cell does to it."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.model.outputs import kalman
from compsmc.modular.model.outputs.base import Outputs
from compsmc.modular.model.records import FARTHEST, FLOOR, Chain, Cue, Hidden, Params, PyTree, Seen


@dataclasses.dataclass(frozen=True)
class Correlated(Outputs):
    """A covariance's root is diag(scale) (I + lower), with `lower` only if it is `full`."""

    law: Gaussian
    full: bool

    def init(self, number: int) -> Params:
        params = {"log_scale": jnp.zeros((number, self.size)), "before": jnp.eye(self.size)}
        return params | ({"lower": jnp.zeros((number, self.size, self.size))} if self.full else {})

    def from_chain(self, chain: Chain) -> Params:
        factor = np.linalg.cholesky(chain.covariance)
        scale = np.diagonal(factor, axis1=1, axis2=2)
        params = {"log_scale": np.log(scale), "before": np.linalg.cholesky(chain.before)}
        return params | ({"lower": np.tril(factor / scale[..., None], -1)} if self.full else {})

    @jax.default_matmul_precision("highest")
    def _make_covariances(self, params: Params) -> Array:
        """Returns [N, D, D], or the variances [N, D]."""
        scale = jnp.exp(params["noise"]["log_scale"])
        if not self.full:
            return scale**2 + FLOOR**2
        unit = jnp.eye(self.size, dtype=scale.dtype)
        factor = scale[..., None] * (unit + jnp.tril(params["noise"]["lower"], -1))
        return factor @ factor.mT + FLOOR**2 * unit

    def dynamics(self, params: Params) -> kalman.Dynamics:
        kernel, root = params["modules"]["direct"]["kernel"], params["noise"]["before"]
        carry = kernel[:, kernel.shape[1] - self.lags * self.size :]
        before = jnp.matmul(root, root.T, precision="highest")
        return kalman.stack_dynamics(carry, self._make_covariances(params), before)

    @functools.partial(jax.jit, static_argnums=0)  # so that all passes share one trace
    def carry_doubt(self, params: Params, seen: Any, doubt: PyTree = None) -> tuple[PyTree, PyTree]:
        linear = self.dynamics(params)
        advance = functools.partial(jax.vmap(kalman.advance, (0, 0, 0, None)), *linear[:2])
        return lax.scan(advance, kalman.begin_doubt(linear) if doubt is None else doubt, seen)

    def observe(self, params: Params, spread: PyTree, drives: Array, past: Array, y: Array) -> Seen:
        def one(spread: kalman.Spread, drive: Array) -> Seen:
            mean = jnp.append(drive, past[: -self.size])
            values, error, squares = kalman.observe(spread, mean, y)
            count = jnp.sum(~jnp.isnan(y), dtype=drive.dtype)
            log_density = self.law.radial(squares, count) - spread.log_determinant / 2
            return Seen(values[: len(past)], error[: min(self.size, len(past))], log_density)

        return jax.vmap(one)(spread, drives)

    def moments(self, params: Params, hidden: Hidden, cue: Cue) -> tuple[Array, Array]:
        noise = self._make_covariances(params)[hidden.choice.argmax()]
        return hidden.drive, self.law.inflation * (jnp.diag(noise) if self.full else noise)

    @jax.default_matmul_precision("highest")
    def draw(self, key: Array, params: Params, hidden: Hidden, cue: Cue) -> tuple[Array, Seen]:
        module, past = hidden.choice.argmax(), hidden.seen.past
        noise = self._make_covariances(params)
        draws = jax.random.normal(key, (1 + max(self.lags, 1), self.size), past.dtype)
        if self.full:
            error = jnp.linalg.cholesky(jax.vmap(kalman.add_jitter)(noise))[module] @ draws[0]
        else:
            error = jnp.sqrt(noise[module]) * draws[0]
        # The outputs before the first are unknown, and are drawn too.
        before = (cue.gap < 0) * (draws[1:] @ params["noise"]["before"].T).ravel()
        error *= self.law.stretch(key)
        error += (before @ self.dynamics(params).carry[module])[: self.size]
        y = hidden.drive + error
        past = self.push_past(y.clip(-FARTHEST, FARTHEST), past + before[: len(past)])
        return y, hidden.seen._replace(past=past, error=error[: len(past)])
