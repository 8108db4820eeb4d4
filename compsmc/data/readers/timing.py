"""Puts rows on an even grid of frames, so that a frame that a file leaves out becomes a gap."""

import warnings

import numpy as np

from compsmc.data.readers.tables import Table

_MOST_ADDED = 1_000_000
_MOST_ADDED_A_ROW = 10


def _step(gaps: np.ndarray) -> float:
    """Returns the time between frames: the usual gap, or a common one that it is a multiple of."""
    usual, least = np.quantile(gaps, [0.5, 0.1], method="lower")
    multiples = gaps / least
    return float(least if np.allclose(multiples, multiples.round(), atol=0.01) else usual)


def frames_of(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Returns [R] each row's frame, and [T] each frame's time."""
    times, count = table.times, len(table.values)
    if times is None:
        return np.arange(count), np.arange(count)
    bad = ~(np.abs(times) < 2**62)
    if table.last_frame is not None:
        bad |= (times < 0) | (times != np.round(times))
    if bad.any():
        raise ValueError(
            f"{table.source}, row {table.lines[bad][0]}: the frame or time is missing or invalid."
        )
    order = np.argsort(times, kind="stable")
    gaps = np.diff(times[order])
    if np.any(gaps == 0):
        first, second = table.lines[order[gaps.argmin() :][:2]]
        raise ValueError(
            f"{table.source}: rows {first} and {second} have the same time in one episode. Tell "
            "episodes apart by a column `episode`, or animals by tracking them."
        )
    if table.last_frame is not None:
        frames, length = times[order], table.last_frame + 1
    else:
        steps = gaps / _step(gaps) if count > 1 else gaps
        if np.sum(np.abs(steps - steps.round().clip(1)) > 0.25) > count / 10:
            warnings.warn(
                f"{table.source}: the times are unevenly spaced, and the model takes them for "
                "even. Resample them, or ignore that column.",
                RuntimeWarning,
                stacklevel=2,
            )
        frames = np.append(0, steps.round().clip(1).cumsum())
        length = int(frames[-1]) + 1
    if length - count > max(_MOST_ADDED, _MOST_ADDED_A_ROW * count):
        row = table.lines[order[np.diff(frames, prepend=0).argmax()]]
        raise ValueError(
            f"{table.source}, row {row}: the times leave out {length - count:,} frames, which is "
            "too many. Split the episode there, or ignore that column."
        )
    grid = np.arange(length)
    if table.last_frame is None:
        grid = np.interp(grid, frames, times[order])
        grid = grid.astype(np.int64) if np.all(grid == grid.round()) else grid
    return frames.astype(np.int64)[np.argsort(order)], grid
