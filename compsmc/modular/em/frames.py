"""Long recordings as stretches end to end, and what a module can regress a frame on."""

from typing import NamedTuple

import numpy as np

from compsmc.data.episodes import Episodes, cut

_STRETCH = 512
_FEW = 4_000
_MANY_SEGMENTS = 20


class Frames(NamedTuple):
    """S frames in the model's units.

    Attributes:
        ys: [S, D], NaN where unobserved.
        inputs: [S, U]
        first: [S] true where a stretch begins.
        owner: [S] the episode, counted from 0 among those that occur.
        known: [S] a frame's module if that is given, else -1.
    """

    ys: np.ndarray
    inputs: np.ndarray
    first: np.ndarray
    owner: np.ndarray
    known: np.ndarray

    @property
    def episodes(self) -> Episodes:
        """The stretches."""
        starts = np.flatnonzero(self.first).astype(np.int32)
        return Episodes(
            self.ys, self.inputs, starts, np.diff(starts, append=np.int32(len(self.ys)))
        )


def sample_frames(
    rng: np.random.Generator,
    episodes: Episodes,
    known: np.ndarray,
    most: int,
    length: float,
    by_turns: bool = False,
) -> tuple[Frames, np.ndarray]:
    """Returns about `most` frames, in stretches of random order, and their rows.

    Anchored stretches come first, or else `by_turns` with others, lest they fill the sample.
    """
    long = episodes.lengths.sum() > _FEW
    pieces = cut(episodes, int(min(max(_STRETCH, 4 * length), most / 4))) if long else episodes
    order = rng.permutation(len(pieces.lengths))
    # The first anchor of each module leads, so that no sample lacks one. Other anchors follow.
    modules, places = np.unique(known, return_index=True)
    leading, anchored = (
        np.searchsorted(pieces.starts, rows, side="right") - 1
        for rows in (places[modules >= 0], np.flatnonzero(known >= 0))
    )
    free = ~np.isin(order, anchored)
    turns = np.where(free, np.cumsum(free), np.cumsum(~free)) * by_turns
    order = order[np.lexsort((free, turns, ~np.isin(order, leading)))]
    count = max(np.searchsorted(np.cumsum(pieces.lengths[order]), most) + 1, len(set(leading)))
    starts, lengths = pieces.starts[order[:count]], pieces.lengths[order[:count]]
    steps = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    rows = np.repeat(starts, lengths) + steps
    owner = np.unique(np.searchsorted(episodes.starts, rows, "right"), return_inverse=True)[1]
    # A column that was never observed would have to be drawn on every frame, to no purpose.
    ys = np.where(np.isnan(episodes.ys[rows]).all(axis=0), 0, episodes.ys[rows])
    return Frames(ys, episodes.inputs[rows], steps == 0, owner, known[rows]), rows


def interpolated(values: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Returns `values` [S, F] with each gap bridged. A stretch without a column has 0 there."""
    filled, seen = np.nan_to_num(values), ~np.isnan(values)
    edges = np.append(np.flatnonzero(first), len(filled))
    counts = np.add.reduceat(seen, edges[:-1], dtype=int)
    for stretch, column in np.argwhere((counts > 0) & (counts < np.diff(edges)[:, None])):
        rows = np.arange(*edges[stretch : stretch + 2])
        held = rows[seen[rows, column]]
        filled[rows, column] = np.interp(rows, held, filled[held, column])
    return filled


def design(frames: Frames, filled: np.ndarray, lags: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns features [S, P] of the inputs, `lags` past rows of `filled` [S, F] and a one.

    Also [S] whether a frame has that past and is not deep in a gap. The features of others are 0.
    """
    seen, rows = ~np.isnan(frames.ys).all(axis=1), np.arange(len(filled))
    age = rows - np.maximum.accumulate(rows * frames.first)
    usable = (np.convolve(seen, np.ones(5))[2:-2] > 0) & (age >= lags)
    past = (np.roll(filled, lag + 1, axis=0) for lag in range(lags))
    return np.column_stack([frames.inputs, *past, np.ones(len(rows))]) * usable[:, None], usable


def whitening(features: np.ndarray, count: float) -> tuple[np.ndarray, float]:
    """Returns [P, P] the map that whitens `count` rows of `features`, and how scarce those are."""
    width = features.shape[1]
    scarcity = max(1 - count / (5 * width), 0)  # with few frames the pooled fit needs a prior too
    gram = features.T @ features / count + (1e-4 + scarcity * width / count) * np.eye(width)
    return np.linalg.inv(np.linalg.cholesky(gram)).T, scarcity


def segment_numbers(path: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Returns [S] each frame's segment, from 0, for `path` [S] and the flags `first` [S]."""
    return np.cumsum((np.diff(path, prepend=-1) != 0) | first) - 1


def count_segments(path: np.ndarray, first: np.ndarray) -> int:
    """Returns the number of segments."""
    return int(segment_numbers(path, first)[-1]) + 1


def many_anchors(known: np.ndarray, first: np.ndarray) -> bool:
    """Whether enough segments are `known` [S] to choose settings by."""
    return len(np.unique(segment_numbers(known, first)[known >= 0])) >= _MANY_SEGMENTS
