"""What every format is asked for, what it yields, and the limits on its size."""

import dataclasses
import functools
import warnings
from typing import NoReturn

import pandas as pd

from compsmc.data.episodes import MAX_CELLS
from compsmc.data.recordings import Layout, name_key

MAX_FILE_BYTES, MAX_FILE_COLUMNS = 2**32, 4096
_ALWAYS_UNPACKED, _MOST_COMPRESSION = 2**28, 100
warn = functools.partial(warnings.warn, category=RuntimeWarning)


def name_keys(*groups: object) -> set[str]:
    """Returns the `name_key` of all names in `groups`: names, tuples of them, None or True."""
    names = (x for group in groups for x in (group if isinstance(group, tuple) else [group]))
    return {name_key(name) for name in names if isinstance(name, str)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request(Layout):
    """`read`'s options, with `coded` for `symbols`. Files may lack the `optional` ones' columns."""

    labels: str | None = None
    coded: tuple[str, ...] | bool = ()
    measurements: tuple[str, ...] | bool = ()
    optional: frozenset[str] = frozenset()

    @property
    def asked(self) -> set[str]:
        """The `name_key` of each column that was named to tell rows apart, or as symbols."""
        return name_keys(self.labels, self.groups, self.time, self.episode, self.coded)


@dataclasses.dataclass(eq=False)
class Table:
    """R rows as they were saved, of one episode or of several."""

    source: str  # the file, for messages
    frame: pd.DataFrame  # the cells, numbers or text; its index holds the rows' numbers in the file
    name: str = ""  # among the file's tables
    mark: str = "."  # what stands before decimals in text
    blank: tuple[int, ...] = ()  # the numbers of the rows that have nothing but delimiters
    units: dict[str, str] = dataclasses.field(default_factory=dict)  # the header's last row
    spare: frozenset[str] = frozenset()  # the columns that are used only if asked for by name
    states: tuple[str, ...] = ()  # of demonstrations, the default inputs
    rate: float | None = None  # frames a second, if the file says
    video: int = 0  # if its clock counts a video's frames, how many that has at least


def ask(source: str, doubt: str, advice: str) -> NoReturn:
    """Stops at a file that can be read two ways, and says how to settle it."""
    raise ValueError(f"{source} is ambiguous: {doubt}. {advice}.")


def check_size(source: str, rows: int, columns: int = 1) -> None:
    """Refuses a table that is past the limits."""
    if columns > MAX_FILE_COLUMNS:
        raise ValueError(f"{source} has {columns:,} columns, and the limit is 4,096. Transpose it?")
    if rows * columns > MAX_CELLS:
        raise ValueError(f"{source} has more than {MAX_CELLS:,} values, which is the limit.")


def check_bytes(source: str, packed: int, size: int) -> None:
    """Refuses `packed` bytes that unpack to `size`. The ratio stops a small file early."""
    if size > (most := min(MAX_FILE_BYTES, max(_ALWAYS_UNPACKED, _MOST_COMPRESSION * packed))):
        raise ValueError(f"{source} unpacks to over {most >> 20:,} MiB, which is the limit for it.")
