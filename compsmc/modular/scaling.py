"""The map between the data's units and the model's, which may differ from group to group."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from compsmc.data.episodes import Episodes

_PSEUDO_FRAMES = 10  # of the usual scale, in a group's own


class Scaling(NamedTuple):
    """The model sees (value - offset) / scale.

    Attributes:
        offset: [columns] float64.
        scale: [columns] float64. An output that never varied has 0, and the model sees it as 0.
    """

    offset: np.ndarray
    scale: np.ndarray

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Takes `values` [..., columns] from the data's units to the model's, as float32."""
        divisor = np.where(self.scale > 0, self.scale, np.inf)
        found = np.divide(values - self.offset, divisor, out=np.empty(values.shape, np.float32))
        return np.add(found, 0, out=found)  # so that no zero is negative

    def undo(self, values: np.ndarray) -> np.ndarray:
        """Takes `values` [..., columns] from the model's units to the data's."""
        return values * self.scale + self.offset

    def stretch(self, values: np.ndarray) -> float:
        """Returns the nats by which `values` [T, columns] are likelier in the model's units."""
        return float(np.sum(~np.isnan(values), axis=0) @ np.log(self.scale + (self.scale == 0)))


def _find_moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each column's count, mean and standard deviation."""
    seen = np.ma.masked_invalid(values)
    mean, spread = np.ma.filled(seen.mean(axis=0), 0), np.ma.filled(seen.std(axis=0), 0)
    # The spread of a constant column is only rounding.
    return seen.count(axis=0), mean, spread * (spread > 1e-12 * np.abs(mean))


def fit_input_scaling(values: np.ndarray, alike: Sequence[list[int]] = ()) -> Scaling:
    """Gives each column of `values` [S, U], or each set of those `alike`, mean 0 and variance 1."""
    _, mean, spread = _find_moments(values)
    for columns in alike:
        _, mean[columns], spread[columns] = _find_moments(values[:, columns].reshape(-1, 1))
    return Scaling(mean, spread + (spread == 0))


def fit_output_scaling(values: np.ndarray, standardised: np.ndarray) -> Scaling:
    """The same for those columns of `values` [S, D] that are `standardised` [D]."""
    count, mean, spread = _find_moments(values)
    return Scaling(mean * standardised, np.where(standardised & (count > 0), spread, 1))


def group_rows(episodes: Episodes, names: list[str]) -> dict[str, np.ndarray]:
    """Returns the rows of each group, for the `names` [B] of the episodes' groups."""
    distinct, codes = np.unique(names, return_inverse=True)
    owner = np.repeat(codes, episodes.lengths)
    parts = np.split(np.argsort(owner, kind="stable"), np.cumsum(np.bincount(owner))[:-1])
    return dict(zip(distinct.tolist(), parts, strict=True))


def fit_usual_scaling(episodes: Episodes, names: list[str], standardised: np.ndarray) -> Scaling:
    """`fit_output_scaling`, with the scale that is usual inside a group."""
    overall = fit_output_scaling(episodes.ys, standardised)
    found = [_find_moments(episodes.ys[rows]) for rows in group_rows(episodes, names).values()]
    counts, _, spreads = np.swapaxes(found, 0, 1)
    pooled = np.sqrt(np.sum(counts * spreads**2, axis=0) / np.maximum(counts.sum(axis=0), 1))
    return overall._replace(scale=np.where(standardised & counts.any(axis=0), pooled, 1))


def fit_group_scaling(values: np.ndarray, usual: Scaling, standardised: np.ndarray) -> Scaling:
    """Returns the scaling of one group's `values` [S, D]. With few, it stays near `usual`."""
    count, mean, spread = _find_moments(values)
    variance = (count * spread**2 + _PSEUDO_FRAMES * usual.scale**2) / (count + _PSEUDO_FRAMES)
    own = standardised & (count > 0)
    scale = np.where(own & (usual.scale > 0), np.sqrt(variance), usual.scale)
    return Scaling(np.where(own, mean, usual.offset), scale)


def name_groups(groups: Any, count: int) -> list[str]:
    """Checks the argument `groups`, for `count` episodes."""
    if isinstance(groups, str) or np.ndim(groups) != 1 or len(groups) != count:
        raise ValueError(f"`groups` must hold a name for each of the {count} episodes.")
    return [str(name) for name in groups]
