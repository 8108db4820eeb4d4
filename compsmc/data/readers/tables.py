"""What every reader yields: one episode, with all the columns that its file has."""

import dataclasses

import numpy as np

from compsmc.data.episodes import MAX_CELLS

MAX_FILE_BYTES = 2**32
MAX_FILE_COLUMNS = 4096


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """R rows of one episode, in the file's order.

    Attributes:
        source: the file, for messages.
        name: the episode's name within the file, or "" if the file is the episode.
        columns: [C] names.
        values: [R, C] float64, NaN where missing.
        lines: [R] the rows' numbers in the file, for messages.
        times: [R] or None, if the rows are consecutive frames.
        last_frame: if `times` count a video's frames from 0, the last of them.
        labels: [R] text, or None.
        faults: why a column is not numbers. That is an error only if the column is used.
        spare: the columns that are used only if asked for by name.
    """

    source: str
    name: str
    columns: tuple[str, ...]
    values: np.ndarray
    lines: np.ndarray
    times: np.ndarray | None = None
    last_frame: int | None = None
    labels: np.ndarray | None = None
    faults: dict[str, str] = dataclasses.field(default_factory=dict)
    spare: frozenset[str] = frozenset()


def check_size(source: str, rows: int, columns: int) -> None:
    """Refuses a table that is past the limits."""
    if columns > MAX_FILE_COLUMNS:
        raise ValueError(
            f"{source} has {columns:,} columns, and the limit is {MAX_FILE_COLUMNS:,}. "
            "Frames go down the rows."
        )
    if rows * columns > MAX_CELLS:
        raise ValueError(f"{source} has more than {MAX_CELLS:,} values, which is the limit.")
