"""What every format is asked for, what it yields, and the limits on its size."""

import dataclasses
import warnings

import pandas as pd

from compsmc.data.episodes import MAX_CELLS
from compsmc.data.recordings import Layout

MAX_FILE_BYTES = 2**32
MAX_FILE_COLUMNS = 4096
_ALWAYS_UNPACKED = 2**28
_MOST_COMPRESSION = 100


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request(Layout):
    """`read`'s options. `columns` is empty unless they come from a model.

    Attributes:
        labels: the column of labels.
        coded: the columns of symbols, or True for all that are modelled.
        optional: those of `time`, `episode` and `groups` that a file may lack.
    """

    labels: str | None = None
    coded: tuple[str, ...] | bool = ()
    optional: frozenset[str] = frozenset()


@dataclasses.dataclass(eq=False)
class Table:
    """R rows as they were saved, of one episode or of several.

    Attributes:
        source, name: the file, for messages; and the table's name in it, if it has others.
        frame: the cells, numbers or text. Its index holds the rows' numbers in the file.
        mark: what stands before decimals in text.
        blank: the numbers of the rows that have nothing but delimiters.
        units: by column, the cells of the header's last row, which may hold units.
        spare: the columns that are used only if asked for by name.
        rate: frames a second, if the file says.
        video: whether its clock counts a video's frames, all of which belong to each episode.
    """

    source: str
    frame: pd.DataFrame
    name: str = ""
    mark: str = "."
    blank: list[int] = dataclasses.field(default_factory=list)
    units: dict[str, str] = dataclasses.field(default_factory=dict)
    spare: set[str] = dataclasses.field(default_factory=set)
    rate: float | None = None
    video: bool = False


def warn(text: str) -> None:
    """Tells of a reading that may not be the one meant."""
    warnings.warn(text, RuntimeWarning, stacklevel=2)


def check_size(source: str, rows: int, columns: int = 1) -> None:
    """Refuses a table that is past the limits."""
    if columns > MAX_FILE_COLUMNS:
        raise ValueError(
            f"{source} has {columns:,} columns, and the limit is {MAX_FILE_COLUMNS:,}. "
            "Frames go down the rows."
        )
    if rows * columns > MAX_CELLS:
        raise ValueError(f"{source} has more than {MAX_CELLS:,} values, which is the limit.")


def check_unpacked(source: str, packed: int, size: int) -> None:
    """Refuses `packed` bytes that unpack to `size`. The ratio stops a small file early."""
    most = min(MAX_FILE_BYTES, max(_ALWAYS_UNPACKED, _MOST_COMPRESSION * packed))
    if size > most:
        raise ValueError(
            f"{source} unpacks to more than {most >> 20:,} MiB, which is the limit for a file so "
            "tightly packed. Split it, or save it uncompressed."
        )
