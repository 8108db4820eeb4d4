"""Modules with Gaussian or Student-t noise, fitted in closed form.

It works on whitened features and whitened residuals of the pooled regression. There the prior is a
multiple of the identity, and float32 suffices however smooth or redundant the columns are.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array, lax

from compsmc.modular.em.frames import Frames, design, whitening
from compsmc.modular.em.sticky import Posed, Regression, Solution
from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.model.outputs import kalman, smoothing
from compsmc.modular.model.records import Chain
from compsmc.training.compiling import compiled

_BLOCK = 512
_REWEIGHTINGS = 30


class _Data(NamedTuple):
    """Features and residuals [P + D, S], zero unless `usable` [S]; the least covariance [D, D]."""

    columns: Any
    usable: Any
    floor: Any


class _Module(NamedTuple):
    """Weights [P, D], a covariance [D, D], and each frame's `Gaussian.trust` [S] or None."""

    weights: Any
    covariance: Any
    trust: Any


class _Basis(NamedTuple):
    """The pooled weights [P, D], the root [D, D] of its residuals, y's covariance [D, D], and
    whether a column never varied [D].
    """

    pooled: np.ndarray
    residuals: np.ndarray
    before: np.ndarray
    constant: Any


@compiled()
def _draw(linear: kalman.Dynamics, blocks: smoothing.Stretch) -> Array:
    def one(block: smoothing.Stretch) -> Array:
        return smoothing.backward(linear, block, smoothing.forward(linear, block)[1])[1][0]

    return lax.map(one, blocks)


@dataclasses.dataclass(frozen=True)
class LeastSquares(Regression):
    """Modules see `lags` past outputs, and their covariances are `full` or diagonal."""

    iterations, finishing = 7, 7
    law: Gaussian
    lags: int
    full: bool

    def with_lags(self, lags: int) -> "LeastSquares":
        return dataclasses.replace(self, lags=lags)

    def _coupled(self, size: int) -> np.ndarray:
        return np.ones((size, size), np.float32) if self.full else np.eye(size, dtype=np.float32)

    def pose(self, frames: Frames, filled: np.ndarray) -> Posed:
        ys, size = filled.astype(np.float64), filled.shape[1]
        raw, usable = design(frames, ys, self.lags)
        targets, trust, count = ys * usable[:, None], None, max(usable.sum(), 1)
        for _ in range(_REWEIGHTINGS):
            roots = 1 if trust is None else np.sqrt(trust)[:, None]
            white, scarcity = whitening(raw * roots, count)
            pooled = (features := raw @ white).T @ (targets * roots**2) / count
            residuals = targets - features @ pooled
            spread = (residuals * roots**2).T @ residuals + scarcity * np.eye(size)
            spread *= self._coupled(size) / (count + scarcity)
            floor = np.diag(1e-3 * np.diag(spread) + 1e-6)
            inverse = np.linalg.inv(root := np.linalg.cholesky(spread + floor).T)
            if (trust := self.law.trust(np.sum((residuals @ inverse) ** 2, axis=1), size)) is None:
                break
        columns = np.vstack([features.T, (residuals @ inverse).T])
        data = _Data(columns, usable, inverse.T @ floor @ inverse)
        arrays = data, _Module(0 * pooled, np.eye(size), trust)
        before = (ys.T @ ys + np.eye(size)) / (len(ys) + 1)
        basis = _Basis(pooled, root, before, ~filled.any(axis=0))
        data, module = jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), arrays)
        return Posed(data, module, white, basis, -np.log(np.diag(root)).sum())

    def regress(self, data: _Data, prior: Array, module: _Module, weights: Array) -> Any:
        size, columns, count = len(data.floor), data.columns, weights @ data.usable
        width, unit = len(columns) - size, jnp.eye(size, dtype=columns.dtype)
        trusted = weights if module.trust is None else weights * module.trust
        moments = (columns * trusted) @ columns.T
        gram = jnp.linalg.cholesky(
            moments[:width, :width] / prior + jnp.eye(width, dtype=columns.dtype)
        )
        slopes = jax.scipy.linalg.cho_solve((gram, True), moments[:width, width:] / prior)
        # The floor counts as noise on every frame, so a column without any favours no module.
        squares = moments[width:, width:] - moments[width:, :width] @ slopes + count * data.floor
        covariance = (
            self._coupled(size) * ((squares + squares.T) / 2 + prior * unit) / (count + prior)
        )
        root = jnp.linalg.cholesky(covariance)
        inverse = jax.scipy.linalg.solve_triangular(root, unit, lower=True).T
        log_scale = jnp.log(jnp.diag(root)).sum()
        white = jnp.concatenate([-slopes, unit]) @ inverse
        squared = jnp.sum((white.T @ columns) ** 2, axis=0) + jnp.sum(
            inverse * (data.floor @ inverse)
        )
        log_prior = -prior * (log_scale + (jnp.sum(white**2) - size) / 2)
        occam = size * jnp.log(jnp.diag(gram)).sum()
        occam += (self._coupled(size).sum() + size) / 4 * jnp.log1p(count / prior)
        log_densities = (
            self.law.radial(squared, size) - self.law.radial(unit[0, 0] * 0, size) - log_scale
        )
        module = _Module(slopes, covariance, self.law.trust(squared, size))
        return log_densities.astype(columns.dtype) * data.usable, module, log_prior, occam

    def chain(self, posed: Posed, modules: _Module, transitions: np.ndarray) -> Chain:
        """A column that never varied gets unit noise, or it would outweigh all the others."""
        pooled, root, before, constant = posed.basis
        weights = posed.features @ (pooled + np.asarray(modules.weights) @ root)
        covariance = root.T @ np.asarray(modules.covariance) @ root + np.diag(constant)
        return Chain(weights, covariance, transitions, before)

    def signs(self, posed: Posed, rows: np.ndarray, width: int) -> list[np.ndarray]:
        residuals = np.asarray(posed.data.columns)[-len(posed.data.floor) :, rows].T
        if posed.pooled.trust is not None:
            residuals = residuals * np.sqrt(np.asarray(posed.pooled.trust))[rows, None]
        drifts, squares = (
            scipy.ndimage.uniform_filter1d(x, width, axis=0) for x in (residuals, residuals**2)
        )
        return [drifts, np.log(np.abs(squares) + 1e-2)]

    def surprises(self, posed: Posed, solution: Solution) -> np.ndarray:
        """Each frame's evidence for its module over the nearest rival, as a z-score.

        The evidence itself is persistent even under the right model: it is large wherever the state
        makes the two modules' predictions differ. So its mean given the features is taken off.
        """
        (weights, covariances, _), labels = solution.modules, solution.posterior.argmax(axis=1)
        features, residuals = np.split(
            np.asarray(posed.data.columns, np.float64).T, [weights.shape[1]], 1
        )
        covariances, scores = (
            self.law.inflation * covariances.astype(np.float64),
            np.zeros(len(labels)),
        )
        for module in np.unique(labels):
            own = (labels == module) & (np.asarray(posed.data.usable) > 0)
            if not own.any():
                continue
            fits = solution.log_densities[own].mean(axis=0)
            rival = np.where(np.arange(len(fits)) == module, -np.inf, fits).argmax()
            errors, noise = residuals[own] - features[own] @ weights[module], covariances[module]
            precision = np.linalg.inv(covariances[rival])
            pull = features[own] @ (weights[module] - weights[rival]) @ precision
            excess = precision @ noise - np.eye(len(noise))
            lead = np.sum(errors * (pull + errors @ (precision - np.linalg.inv(noise)) / 2), axis=1)
            lead -= (
                np.trace(excess @ (np.eye(len(noise)) - np.linalg.solve(noise, posed.data.floor)))
                / 2
            )
            lead /= np.sqrt(
                np.sum(pull @ noise * pull, axis=1) + np.sum(excess * excess.T) / 2 + 1e-9
            )
            lead = lead.clip(
                *np.quantile(lead, [0.02, 0.98])
            )  # or a few glitches would hide the rest
            scores[own] = lead - lead.mean()
        return scores

    def drawn(
        self, rng: np.random.Generator, frames: Frames, chain: Chain, path: np.ndarray
    ) -> np.ndarray:
        (count, size), inputs = frames.ys.shape, frames.inputs.shape[1]
        offsets = chain.weights[path, -1]
        for module, weights in enumerate(chain.weights):
            offsets[path == module] += frames.inputs[path == module] @ weights[:inputs]
        parts = chain.weights[:, inputs:-1], chain.covariance, chain.before
        linear = kalman.stacked(*(jnp.asarray(part, jnp.float32) for part in parts))

        def blocks(values: np.ndarray, padding: float = 0) -> np.ndarray:
            spare = [(0, -count % _BLOCK)] + [(0, 0)] * (values.ndim - 1)
            return np.pad(values, spare, constant_values=padding).reshape(
                -1, _BLOCK, *values.shape[1:]
            )

        first = blocks(frames.first, True) | (np.arange(_BLOCK) == 0)
        ys, offsets = (
            blocks(frames.ys.astype(np.float32), np.nan),
            blocks(offsets.astype(np.float32)),
        )
        draws = rng.standard_normal((*first.shape, len(linear.before)), np.float32)
        found = np.asarray(
            _draw(linear, smoothing.Stretch(blocks(path), offsets, ys, first, draws))
        )
        return np.nan_to_num(found.reshape(-1, size)[:count])
