"""Samples of long recordings, as stretches end to end."""

from typing import Any, NamedTuple

import numpy as np
import scipy

from compsmc.data.episodes import Episodes, cut

_STRETCH = 1024


class Frames(NamedTuple):
    """S frames in the model's units.

    Attributes:
        ys: [S, D], NaN where unobserved.
        inputs: [S, U]
        first: [S] true where a stretch begins.
        owner: [S] the episode, counted from 0 among those that occur.
        known: [S] a frame's module if that is given, else -1.
        rows: [S] where each came from.
    """

    ys: np.ndarray
    inputs: np.ndarray
    first: np.ndarray
    owner: np.ndarray
    known: np.ndarray
    rows: np.ndarray

    @property
    def ages(self) -> np.ndarray:
        """[S] how many frames of its stretch come before each."""
        rows = np.arange(len(self.first))
        return rows - np.maximum.accumulate(rows * self.first)

    @property
    def episodes(self) -> Episodes:
        """The stretches."""
        starts = np.flatnonzero(self.first).astype(np.int32)
        lengths = np.diff(starts, append=np.int32(len(self.ys)))
        return Episodes(self.ys, self.inputs, starts, lengths)


def sample_rows(seed: int, episodes: Episodes, known: np.ndarray, most: int) -> np.ndarray:
    """Returns about `most` rows in order, as random stretches. More include those of fewer.

    The first anchor of each module is always among them. Anchored stretches and others take turns.
    """
    pieces = cut(episodes, _STRETCH)
    order = np.random.default_rng(seed).permutation(len(pieces.lengths))
    modules, places = np.unique(known, return_index=True)
    leading = np.isin(order, np.searchsorted(pieces.starts, places[modules >= 0], "right") - 1)
    free = np.maximum.reduceat(known, pieces.starts)[order] < 0
    order = order[np.lexsort((np.where(free, np.cumsum(free), np.cumsum(~free)), ~leading))]
    count = max(np.searchsorted(np.cumsum(pieces.lengths[order]), most) + 1, leading.sum())
    return np.flatnonzero(np.isin(np.arange(len(order)), order[:count]).repeat(pieces.lengths))


def select_frames(episodes: Episodes, known: np.ndarray, rows: Any = None) -> Frames:
    """Returns the `rows` of `episodes`, which are in order. None takes those that are `known`."""
    rows = np.flatnonzero(known >= 0) if rows is None else rows
    owner = np.unique(np.searchsorted(episodes.starts, rows, "right"), return_inverse=True)[1]
    first = (np.diff(rows, prepend=-2) > 1) | (np.diff(owner, prepend=-1) > 0)
    # A column that was never observed would have to be drawn on every frame, to no purpose.
    ys = np.where(np.isnan(episodes.ys[rows]).all(axis=0), 0, episodes.ys[rows])
    return Frames(ys, episodes.inputs[rows], first, owner, known[rows], rows)


def scatter_labels(labels: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """Returns [count] the `labels` at their `rows`, and -1 elsewhere."""
    path = np.full(count, -1, np.int32)
    path[rows] = labels
    return path


def rank_by_use(uses: np.ndarray) -> np.ndarray:
    """Returns [N] new numbers for modules with these `uses` [N], from 0 for the commonest."""
    return np.argsort(-uses, kind="stable").argsort().astype(np.int32)


def match_labels(labels: np.ndarray, known: np.ndarray, number: int) -> np.ndarray:
    """Returns `labels` [S], below `number`, renumbered to agree with `known` [S]. -1 is none."""
    np.add.at(counts := np.zeros((number + 1, number + 1)), (labels, known), 1)
    return np.append(scipy.optimize.linear_sum_assignment(-counts[:-1, :-1])[1], -1)[labels]


def interpolate_gaps(values: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Returns `values` [S, F] with each gap bridged. A stretch without a column has 0 there."""
    filled, seen = np.nan_to_num(values), ~np.isnan(values)
    edges = np.append(np.flatnonzero(first), len(filled))
    counts = np.add.reduceat(seen, edges[:-1], dtype=int)
    for stretch, column in np.argwhere((counts > 0) & (counts < np.diff(edges)[:, None])):
        rows = np.arange(*edges[stretch : stretch + 2])
        held = rows[seen[rows, column]]
        filled[rows, column] = np.interp(rows, held, filled[held, column])
    return filled


def number_segments(path: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Returns [S] each frame's segment, from 0, for `path` [S] and the flags `first` [S]."""
    return np.cumsum((np.diff(path, prepend=-2) != 0) | first) - 1


def mean_segment(path: np.ndarray, first: np.ndarray) -> float:
    """Returns the mean length of the segments of `path` [S] that are not -1."""
    return float(np.sum(path >= 0) / len(np.unique(number_segments(path, first)[path >= 0])))
