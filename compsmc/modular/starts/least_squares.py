"""Modules with Gaussian or Student-t noise, fitted in closed form.

It works on whitened features and whitened residuals of the pooled regression. There the prior is a
multiple of the identity, and only sums need float64, however smooth the columns are. It is
NumPy's work, since every new shape would take JAX longer to compile than to run.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import scipy
from jax import Array, lax

from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.model.emissions.student_t import StudentT
from compsmc.modular.model.outputs import kalman, smoothing
from compsmc.modular.model.records import Chain
from compsmc.modular.starts.regression import Modules, Regression
from compsmc.training.compiling import compiled

_BLOCK = 512
_MOST_DRAWN = 32  # columns. The work grows with their cube.
_REWEIGHTINGS = 30
_LONGEST_MEMORY = 32
_NO_NOISE = 0.1  # Squared errors so far below the floor are only the prior's bias.
_PRECISE, _BELIEVED = 0.015, 1e-3  # of the pooled fit's variance


@dataclasses.dataclass(frozen=True)
class Trimmed(Gaussian):
    """For EM alone: a frame whose errors are beyond `reach` deviations says nothing.

    Heavy tails would shrug off glitches too, but they also blur modules that differ in their noise.
    """

    reach: float = 5.0

    def radial(self, squares: Any, count: Any) -> Any:
        return super().radial(np.minimum(squares, self.reach**2 * count), count)

    def trust(self, squares: Any, count: Any) -> Any:
        return np.float32(squares < self.reach**2 * count)


class _State(NamedTuple):
    """Weights [N, P, D], covariances [N, D, D], maps [N, D, P + D] to whitened errors, and each
    frame's `Gaussian.trust` [S, N] or None.
    """

    weights: np.ndarray
    covariances: np.ndarray
    errors: np.ndarray
    trust: Any


@compiled()
def _draw(linear: kalman.Dynamics, blocks: smoothing.Stretch) -> Array:
    def one(block: smoothing.Stretch) -> Array:
        return smoothing.backward(linear, block, smoothing.forward(linear, block)[1])[1][0]

    return lax.map(one, blocks)


def autocorrelation_time(values: np.ndarray) -> float:
    """Returns that of `values` [S, ...], whose mean is 0, integrated by Bartlett's window."""
    means = scipy.ndimage.uniform_filter1d(values, _LONGEST_MEMORY, axis=0, mode="constant")
    return float(_LONGEST_MEMORY * np.sum(means**2) / (np.sum(values**2) + 1e-9))


@dataclasses.dataclass(eq=False)
class LeastSquares(Regression):
    """The noise's covariances are `full` or diagonal, and have `rounding` [D] for a floor."""

    iterations, rounds = 7, 1
    full: bool = True
    rounding: Any = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        size, count = self.filled.shape[1], max(self.fitted.sum(), 1)
        self.coupled = np.ones((size, size)) if self.full else np.eye(size)
        targets = self.filled * self.usable[:, None]
        plain = (self.features.T * self.fitted) @ self.features
        # A glitch that has widened the noise is no longer beyond reach, so `Trimmed` needs a lead.
        law = StudentT() if isinstance(self.emission, Trimmed) else self.emission
        trust, unit, before = self.fitted * 1.0, np.eye(self.features.shape[1]), np.inf
        # It is the same for any features, or it would decide among them where noise is slight.
        least = np.eye(size) * (1e-6 + self.rounding)
        for _ in range(_REWEIGHTINGS):
            # The features are white with their prior, but not under the weights.
            weighted = self.features.T * trust
            gram = (weighted @ self.features - plain) / count + (1 + 1e-9) * unit
            self.pooled = np.linalg.solve(gram, weighted @ targets / count)
            residuals = targets - self.features @ self.pooled
            spread = (residuals.T * trust) @ residuals + self.scarcity * np.eye(size)
            spread *= self.coupled / (count + self.scarcity)
            floor = least + (self.redundancy > 1) * _BELIEVED * np.diag(np.diag(spread))
            self.root = np.linalg.cholesky(spread + floor).T
            residuals = residuals @ (inverse := np.linalg.inv(self.root))
            self.trust = law.trust(np.sum(residuals**2, axis=1, keepdims=True), size)
            now = np.log(np.diag(self.root)).mean()
            if self.trust is None or abs(before - now) < 0.01:
                break
            trust, before = self.fitted * self.trust[:, 0], now
        self.columns = np.hstack([self.features, residuals], dtype=np.float32)
        self.floor = inverse.T @ floor @ inverse

    def _discount_prior(self, moments: np.ndarray, count: float) -> float:
        """Returns the share of their pseudo-frames that modules with these `moments` get.

        Where they are far more precise than the pooled fit, its frames would be all their noise.
        """
        size, width = len(self.floor), len(self.pooled)
        if self.redundancy > 1 or (spare := count - len(moments) * width - size) <= count / 2:
            return 1.0
        gram, mixed = moments[:, :width, :width] + 1e-6 * np.eye(width), moments[:, :width, width:]
        within = np.sum(moments[:, width:, width:] - mixed.mT @ np.linalg.solve(gram, mixed), 0)
        # A pseudo-frame brings the pooled fit's noise, and a module's distance from that fit.
        brought = np.eye(size) + self.coupled * moments[:, width:, width:].sum(axis=0) / count
        least = scipy.linalg.eigvalsh(self.coupled * within / spare + self.floor, brought)[0]
        return min(least / _PRECISE, 1.0)

    def fit(self, weights: np.ndarray, pseudo_frames: float, state: Any = None) -> Modules:
        size, width = len(self.floor), len(self.pooled)
        counts = (self.usable @ weights)[:, None, None]
        trusted = weights if self.trust is None else weights * (state or self).trust

        def sum_products(own: np.ndarray) -> np.ndarray:
            rows = np.flatnonzero(own > 1e-3)
            some = self.columns[rows] * np.sqrt(own[rows, None], dtype=float)
            return some.T @ some

        moments = np.array(list(map(sum_products, trusted.T.copy())), float)
        prior = pseudo_frames * self._discount_prior(moments, counts.sum())
        gram = moments[:, :width, :width] / prior + np.eye(width)
        slopes = np.linalg.solve(gram, moments[:, :width, width:] / prior)
        # The floor counts as noise on every frame, so a column without any favours no module.
        squares = moments[:, width:, width:] - moments[:, width:, :width] @ slopes
        squares = (squares + squares.mT) / 2 + counts * self.floor + prior * np.eye(size)
        covariances = self.coupled * squares / (counts + prior)
        inverse = np.linalg.inv(np.linalg.cholesky(covariances))
        log_scale = -np.log(inverse.diagonal(0, 1, 2)).sum(axis=1)
        maps = np.concatenate([-inverse @ slopes.mT, inverse], axis=2, dtype=np.float32)
        errors = (maps.reshape(-1, width + size) @ self.columns.T).reshape(len(maps), size, -1)
        squared = np.einsum("nds,nds->sn", errors, errors)
        squared += np.sum(inverse @ self.floor * inverse, axis=(1, 2), dtype=np.float32)
        log_unit = np.float32(log_scale + np.log(np.diag(self.root)).sum())
        occam = size * np.linalg.slogdet(gram)[1].sum() / 2
        return Modules(
            (self.emission.radial(squared, size) - log_unit) * self.usable[:, None],
            _State(slopes, covariances, maps, self.emission.trust(squared, size)),
            -prior * np.sum(log_scale + (np.sum(maps**2, axis=(1, 2)) - size) / 2),
            occam + (self.coupled.sum() + size) / 4 * np.log1p(counts / prior).sum(),
        )

    def build_chain(self, modules: Modules, transitions: np.ndarray) -> Chain:
        """A column that never varied gets unit noise, or it would outweigh all the others."""
        (slopes, covariances, *_), ys = modules.state, self.filled.astype(float)
        return Chain(
            self.whitening @ (self.pooled + slopes @ self.root),
            self.root.T @ covariances @ self.root + np.diag(~ys.any(axis=0)),
            transitions,
            (ys.T @ ys + np.eye(ys.shape[1])) / (len(ys) + 1),
        )

    def list_deviations(self) -> list[np.ndarray]:
        residuals = self.columns[:, len(self.pooled) :].clip(-4, 4)
        return [residuals, np.log(residuals**2 + 0.1)]

    def measure_redundancy(self, modules: Modules, path: np.ndarray) -> np.ndarray:
        """Returns [2] how many frames along `path` [S] are worth one, by errors and by their sizes.

        Under the right model, neither the errors nor their sizes would persist. Modules with no
        noise are left out, and those that the floor or the prior has widened are scaled back.
        """
        errors, noisy = np.zeros_like(self.columns[:, len(self.pooled) :]), self.usable.copy()
        for module, own in enumerate(modules.state.errors):
            rows = self.usable & (path == module)
            found = self.columns[rows] @ own.T
            size = np.sum(found.clip(-5, 5) ** 2) / max(len(found), 1)
            noisy[rows] = size > _NO_NOISE
            errors[rows] = found / np.sqrt(np.clip(size / len(own), 1e-9, 1))
        if not (sizes := np.sum(errors[noisy] ** 2, axis=1)).size:
            return np.ones(2)
        ranks = sum(np.searchsorted(np.sort(sizes), sizes, side) for side in ("left", "right"))
        series: Any = errors[noisy].clip(-3, 3), ranks - float(len(sizes))
        return np.maximum(list(map(autocorrelation_time, series)), 1)

    def draw_gaps(self, rng: np.random.Generator, modules: Modules, path: np.ndarray) -> Any:
        """Draws them all at once, from both sides."""
        frames, chain = self.frames, self.build_chain(modules, np.zeros(0))
        (count, size), inputs = frames.ys.shape, frames.inputs.shape[1]
        affordable = size * max(self.lags, 1) <= _MOST_DRAWN and self.extra is None
        if not (affordable and np.isnan(frames.ys).any()):
            return None
        offsets = chain.weights[path, -1]
        for module, weights in enumerate(chain.weights):
            offsets[path == module] += frames.inputs[path == module] @ weights[:inputs]
        parts = chain.weights[:, inputs:-1], chain.covariance, chain.before

        def cut_blocks(values: Any, padding: float = 0) -> np.ndarray:
            spare = [(0, -count % _BLOCK)] + [(0, 0)] * (values.ndim - 1)
            padded = np.pad(values, spare, constant_values=padding)
            return padded.reshape(-1, _BLOCK, *values.shape[1:])

        linear = kalman.stack_dynamics(*(part.astype(np.float32) for part in parts))
        first = cut_blocks(frames.first, True) | (np.arange(_BLOCK) == 0)
        ys, offsets = cut_blocks(np.float32(frames.ys), np.nan), cut_blocks(np.float32(offsets))
        draws = rng.standard_normal((*first.shape, len(linear.before)), np.float32)
        found = _draw(linear, smoothing.Stretch(cut_blocks(path), offsets, ys, first, draws))
        return np.nan_to_num(np.asarray(found).reshape(-1, size)[:count])
