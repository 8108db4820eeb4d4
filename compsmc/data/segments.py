"""The segments of a path, as far as they were observed. A path in a gap is only a guess."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Segments(NamedTuple):
    """K segments in order. Every field is [K].

    Attributes:
        owners: its episode.
        first, after: its first observed step, and the step after its last.
        lengths: how many of its steps were observed.
        modules: its module.
        places: how many segments precede it since its episode began, or since the last gap.
    """

    owners: np.ndarray
    first: np.ndarray
    after: np.ndarray
    lengths: np.ndarray
    modules: np.ndarray
    places: np.ndarray


def find_observed(ys: np.ndarray) -> np.ndarray:
    """Returns [T] whether a step of `ys` [T, D] has any cell."""
    return ~np.isnan(ys).all(axis=1)


def cut_segments(
    paths: Sequence[np.ndarray],
    observed: Sequence[np.ndarray] | None = None,
    restarts: Sequence[np.ndarray] | None = None,
    dropout: float = 0.25,
) -> Segments:
    """Cuts each episode's path [T] at its switches and its gaps.

    Args:
        paths: the modules.
        observed: for each path, [T] whether a step was. By default all were.
        restarts: for each path, more steps at which a segment begins.
        dropout: missing steps are no gap, and cut nothing, if they last at most this share of the
            episode's median segment. They still count toward no length.
    """
    found = []
    for owner, path in enumerate(paths):
        steps = np.arange(len(path)) if observed is None else np.flatnonzero(observed[owner])
        switches = np.flatnonzero(np.diff(path, prepend=-1, append=-1))
        gap = np.diff(steps, prepend=-np.inf) > 1 + dropout * np.median(np.diff(switches))
        begins = gap | (np.diff(path[steps], prepend=-1) != 0)
        if restarts is not None:
            begins |= np.diff(np.searchsorted(restarts[owner], steps, "right"), prepend=0) > 0
        edges = np.append(starts := np.flatnonzero(begins), len(steps))
        places = (order := np.arange(len(starts))) - np.maximum.accumulate(order * gap[starts])
        extent = steps[starts], steps[edges[1:] - 1] + 1, np.diff(edges)
        found.append([0 * starts + owner, *extent, path[steps[starts]], places])
    return Segments(*np.hstack(found))
