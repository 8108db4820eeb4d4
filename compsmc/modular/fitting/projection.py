"""The directions of y in which modules may differ. In all others they are alike."""

from typing import NamedTuple

import numpy as np

from compsmc.data.dependence import find_noise_columns
from compsmc.data.episodes import Episodes
from compsmc.modular.fitting.rules import RULES
from compsmc.modular.model.records import Chain
from compsmc.modular.starts.frames import interpolate_gaps
from compsmc.modular.starts.ties import measure_rounding

_MOST_FRAMES = 20_000
_COARSE = 0.01  # of a column's variance


class Projection(NamedTuple):
    """K of D directions: orthonormal `axes` [D, K], and y's deviations `scales` [K] along them."""

    axes: np.ndarray
    scales: np.ndarray

    @property
    def rotates(self) -> bool:
        """Whether it does more than leave columns out."""
        return bool(np.count_nonzero(self.axes) > len(self.scales))

    def apply(self, episodes: Episodes) -> Episodes:
        """Returns `episodes` with K columns."""
        if len(self.scales) == (ys := episodes.ys).shape[1]:
            return episodes
        if not self.rotates:
            return episodes._replace(ys=ys[:, self.axes.any(axis=1)])
        moved = interpolate_gaps(ys, episodes.first) @ np.float32(self.axes / self.scales)
        return episodes._replace(ys=np.where(np.isnan(ys).all(axis=1)[:, None], np.nan, moved))

    def lift(self, chain: Chain, episodes: Episodes, lags: int, full: bool) -> Chain:
        """Returns the `chain` of K columns for all D. What it leaves out gets one plain AR(1)."""
        (size, kept), inputs = self.axes.shape, episodes.inputs.shape[1]
        if kept == size:
            return chain
        into, back = self.axes / self.scales, (self.axes * self.scales).T
        others = np.eye(size) - self.axes @ self.axes.T
        rest = np.nan_to_num(episodes.ys[:_MOST_FRAMES]) @ others
        carry = min(lags, 1) * np.sum(rest[1:] * rest[:-1]) / (np.sum(rest**2) + 1e-9)
        errors = rest[1:] - carry * rest[:-1]
        squares = errors.T @ errors
        shared = (squares + others * (np.trace(squares) + 1e-3)) / (len(errors) + size - kept)
        parts = np.split(chain.weights @ back, inputs + kept * np.arange(lags + 1), axis=1)
        pasts = [into @ part + carry * others * (not lag) for lag, part in enumerate(parts[1:-1])]
        covariance = (back.T @ chain.covariance @ back + shared) * (1 if full else np.eye(size))
        before = back.T @ chain.before @ back + shared / (1 - carry**2)
        weights = np.hstack([parts[0], *pasts, parts[-1]])
        return Chain(weights, covariance, chain.transitions, before)


def find_idle_columns(episodes: Episodes) -> tuple[int, ...]:
    """Returns the columns of pure noise, if there are enough to mislead a start."""
    found = find_noise_columns(episodes)
    return found if len(found) >= RULES.fewest_idle else ()


def find_projection(episodes: Episodes, idle: tuple[int, ...], most: int | None) -> Projection:
    """Leaves out the `idle` columns, and then principal components: all but `most`, and pure noise.

    Only columns are left out if `most` is None; or if there are no more than that, and they have
    gaps or coarse rounding, which a rotation would hide.
    """
    columns = np.delete(np.eye(episodes.ys.shape[1]), list(idle), axis=1)
    plain = Projection(columns, np.ones(len(columns.T)))
    if most is None:
        return plain
    some = np.delete(episodes.ys[:_MOST_FRAMES], list(idle), axis=1)
    few = len(plain.scales) <= most
    if few and (np.isnan(some).any() or measure_rounding(some).max() > _COARSE):
        return plain
    values = np.nan_to_num(some).astype(float)
    variances, axes = np.linalg.eigh(values.T @ values / len(values))
    variances, axes = variances[::-1][:most], axes[:, ::-1][:, :most]
    noise = find_idle_columns(episodes._replace(ys=values @ axes))
    if len(kept := np.delete(np.arange(len(variances)), list(noise))) == len(plain.scales):
        return plain
    return Projection(columns @ axes[:, kept], np.sqrt(variances[kept].clip(1e-6)))
