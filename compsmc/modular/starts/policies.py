"""Quick policies for groups of segments, by ridge regression on random features."""

import numpy as np

from compsmc.data.episodes import Episodes
from compsmc.modular.starts.search import Rng

_STEPS, _FOLDS = 6, 3
_UNITS, _RIDGE = 128, 0.01
_MOST_FITTED, _MOST_FOCUSED = 600, 300
_FREEDOM = 3


class Policies:
    """Holds a few steps of each of the S segments from the rows `starts` to `stops` [S]."""

    def __init__(self, rng: Rng, episodes: Episodes, starts: np.ndarray, stops: np.ndarray) -> None:
        rows = starts[:, None] + (stops - starts)[:, None] * np.arange(_STEPS) // _STEPS
        self.seen = ~np.isnan(episodes.ys[rows]).any(axis=-1, keepdims=True)
        self.x, self.y = episodes.inputs[rows], np.nan_to_num(episodes.ys[rows]) * self.seen
        width = self.x.shape[-1]
        self.weights = np.float32(rng.normal(0, 1, (width, _UNITS)) * rng.uniform(0.3, 2, _UNITS))
        self.biases = np.float32(rng.normal(0, 0.7, _UNITS))
        self.unfocused = np.eye(width, dtype=np.float32) / width**0.5

    def _embed_steps(self, lens: np.ndarray, some: np.ndarray | slice) -> np.ndarray:
        """Returns [segments, steps, F] for the inputs as seen through `lens` [U, U]."""
        x = self.x[some].reshape(-1, len(lens)) @ lens
        found = np.hstack([np.tanh(x @ self.weights + self.biases) / 4, 3 * x, x[:, :1] * 0 + 3])
        return found.reshape(-1, _STEPS, found.shape[1]) * self.seen[some]

    def _sum_moments(self, features: np.ndarray, some: np.ndarray) -> np.ndarray:
        both = np.concatenate([features, self.y[some]], axis=-1)
        both = both.reshape(-1, both.shape[-1])
        return (both.T @ both).astype(float)[: features.shape[-1]]

    def _fit_kernel(self, moments: np.ndarray) -> np.ndarray:
        gram, products = np.hsplit(moments, [len(moments)])
        return np.linalg.solve(gram + _RIDGE * np.eye(len(gram)), products).astype(np.float32)

    def _fit_lens(self, members: np.ndarray) -> np.ndarray:
        """Returns [U, U] a map that keeps what the actions of `members` depend on.

        It is the root of the policy's mean outer product of gradients, as in a recursive feature
        machine.
        """
        lens = self.unfocused
        for _ in range(3):
            features = self._embed_steps(lens, members)
            kernel = self._fit_kernel(self._sum_moments(features, members))
            slopes = (1 - 16 * features[:, ::2, :_UNITS].reshape(-1, _UNITS) ** 2) / 4
            gradients = (slopes * kernel[:_UNITS].T[:, None]) @ self.weights.T
            gradients = gradients + 3 * kernel[_UNITS:-1].T[:, None]
            gradients = gradients.reshape(-1, len(lens)) @ lens.T
            values, axes = np.linalg.eigh(gradients.T @ gradients + 1e-6 * self.unfocused)
            values = np.sqrt(values.clip(0))
            lens = (axes * values / np.linalg.norm(values)) @ axes.T
        return lens

    def score_segments(self, members: np.ndarray) -> np.ndarray:
        """Returns [S] each segment's log-density, under a fit to the `members` of other folds.

        The first step counts as much as all the rest. Only there the state cannot yet have given
        the goal away.
        """
        members, errors = np.sort(members)[:_MOST_FITTED], np.empty_like(self.y)
        features = self._embed_steps(self._fit_lens(members[:_MOST_FOCUSED]), slice(None))
        folds = [members[members % _FOLDS == fold] for fold in range(_FOLDS)]
        moments = [self._sum_moments(features[some], some) for some in folds]
        for fold, own in enumerate(moments):
            errors[fold::_FOLDS] = features[fold::_FOLDS] @ self._fit_kernel(sum(moments) - own)
        errors = np.abs(errors - self.y)
        scale = (errors[members].sum(axis=0) + 1) / (self.seen[members].sum(axis=0) + 1)
        misfit = np.log1p(np.sum((errors / scale) ** 2, axis=-1) / _FREEDOM)
        steps = -misfit * (_FREEDOM + scale.shape[1]) / 2 - np.log(scale).sum(axis=-1)
        steps *= self.seen[..., 0]
        return steps[:, 0] + steps[:, 1:].mean(axis=1)
