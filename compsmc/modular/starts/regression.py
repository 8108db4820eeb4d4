"""The M step: how modules are regressed on what they see."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import numpy as np

from compsmc.modular.model.records import Chain, PyTree
from compsmc.modular.starts.frames import Frames


class Modules(NamedTuple):
    """N modules, fitted to S frames.

    Attributes:
        log_densities: [S, N] in the model's units; 0 at a frame that is not usable.
        state: whatever the `Regression` needs to go on.
        log_prior: []
        occam: [] what integrating the parameters out would cost, by Laplace's method.
    """

    log_densities: np.ndarray
    state: PyTree
    log_prior: float
    occam: float


@dataclasses.dataclass(eq=False)
class Regression(abc.ABC):
    """Holds S frames. Each module shrinks towards the one that fits them all.

    Attributes:
        emission: as in `Config`.
        frames: the data.
        lags: how many past frames the modules see.
        filled: [S, F] what later frames see of each, with its gaps filled.
        extra: [S, E] further features, or None.
        shown: [S] false for frames that are held out.
        redundancy: how many frames are worth one. Above 1, modules seem more precise than they are.
        copies: [S] true for frames that only repeat or interpolate others.
        usable: [S] whether a frame has its past, is not deep in a gap, and is no such copy.
        features: [S, P] the inputs, the past frames, the `extra` features and a one; whitened.
        whitening: [P, P] the map that did so.
        iterations, rounds: of EM in a usual run, and of `fit` in `settle`.
    """

    iterations: ClassVar[int]
    rounds: ClassVar[int]
    emission: Any
    frames: Frames
    lags: int
    filled: np.ndarray
    extra: Any = None
    shown: Any = True
    redundancy: float = 1
    copies: Any = np.False_

    def __post_init__(self) -> None:
        frames, filled, lags, extra = self.frames, self.filled, self.lags, self.extra
        near = np.convolve(~np.isnan(frames.ys).all(axis=1), np.ones(5))[2:-2] > 0
        self.usable = near & (frames.ages >= lags) & ~self.copies
        self.fitted = self.usable & self.shown
        past = [np.roll(filled, lag + 1, axis=0) for lag in range(lags)]
        columns = frames.inputs, *past, *[extra] * (extra is not None), np.ones(len(filled))
        raw = np.column_stack(columns) * self.usable[:, None]
        count, width = max(self.fitted.sum(), 1), raw.shape[1]
        # With few frames for each feature, the pooled fit needs a prior too.
        self.scarcity = max(1 - count / (5 * width), 0)
        ridge = np.full(width, 1e-4 + self.scarcity * width / count)
        some = raw[self.fitted]
        self.whitening = np.linalg.inv(np.linalg.cholesky(some.T @ some / count + np.diag(ridge))).T
        self.features = raw @ self.whitening

    @abc.abstractmethod
    def fit(self, weights: np.ndarray, pseudo_frames: float, state: PyTree = None) -> Modules:
        """Fits a module to each column of `weights` [S, N], going on from a `state` if any.

        Each also gets `pseudo_frames` frames of the pooled fit.
        """

    def settle(self, weights: np.ndarray, pseudo_frames: float) -> Modules:
        """Repeats `fit` until it has about converged."""
        modules = self.fit(weights, pseudo_frames)
        for _ in range(self.rounds):
            modules = self.fit(weights, pseudo_frames, modules.state)
        return modules

    @abc.abstractmethod
    def build_chain(self, modules: Modules, transitions: np.ndarray) -> Chain:
        """Returns the AR-HMM of `modules`."""

    @abc.abstractmethod
    def list_deviations(self) -> list[np.ndarray]:
        """Returns statistics [S, ...] of how each frame strays from the pooled fit."""

    def draw_gaps(self, rng: np.random.Generator, modules: Modules, path: np.ndarray) -> Any:
        """Returns `filled` with its gaps drawn anew given `path` [S], or None if they stay."""
        return None
