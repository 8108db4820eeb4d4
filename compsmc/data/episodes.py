"""Episodes of any lengths: checked once, then stored end to end."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from compsmc.data.recordings import Recordings

MAX_COLUMNS = 1024
MAX_CELLS = 2**28
LARGEST_VALUE = 1e30


class Episodes(NamedTuple):
    """B episodes with S steps between them.

    Attributes:
        ys: [S, D] outputs, NaN where unobserved.
        inputs: [S, U] inputs; U is 0 if there are none.
        starts: [B] each episode's first row.
        lengths: [B] each episode's number of rows.
    """

    ys: Any
    inputs: Any
    starts: Any
    lengths: Any

    @property
    def first(self) -> np.ndarray:
        """[S] true where an episode begins."""
        return np.isin(np.arange(len(self.ys)), self.starts)

    @property
    def complete(self) -> np.ndarray:
        """[B] true where no cell is missing."""
        missing = np.append(0, np.isnan(self.ys).any(axis=1).cumsum())
        return missing[self.starts + self.lengths] == missing[self.starts]

    def select(self, chosen: Any) -> "Episodes":
        """Returns the episodes that `chosen` indexes, over the same rows."""
        return self._replace(starts=self.starts[chosen], lengths=self.lengths[chosen])


def _split(name: str, given: Any, lengths: Any) -> list[Any]:
    """Returns one item an episode, from a list, a padded array, or a plain vector."""
    numbers = isinstance(given, list | tuple) and given and isinstance(given[0], Real)
    if numbers or (len(getattr(given, "shape", ())) == 1 and given.dtype != object):
        given = [given]
    if hasattr(given, "shape"):
        if len(given.shape) != 3:
            raise ValueError(
                f"`{name}` must be a list of [T, D] arrays or one [B, T, D] array, but it has "
                f"shape {given.shape}. For a single episode, pass [{name}]."
            )
        given = list(np.asanyarray(given))
    if not isinstance(given, list | tuple):
        raise TypeError(f"`{name}` must be a list of [T, D] arrays, not {type(given).__name__}.")
    if not given:
        raise ValueError(f"`{name}` is empty: it holds no episode.")
    if lengths is None:
        return list(given)
    lengths = np.asarray(lengths)
    if lengths.shape != (len(given),) or lengths.dtype.kind not in "iu":
        raise ValueError(
            f"`lengths` must be {len(given)} integers, one for each episode of `{name}`, "
            f"not {lengths.dtype} of shape {lengths.shape}."
        )
    for index, (episode, length) in enumerate(zip(given, lengths, strict=True)):
        if not 1 <= length <= len(episode):
            raise ValueError(
                f"`lengths[{index}]` is {length}, but must be from 1 to the {len(episode)} steps "
                f"of `{name}[{index}]`."
            )
    return [episode[:length] for episode, length in zip(given, lengths, strict=True)]


def _table(place: str, episode: Any, gaps_allowed: bool) -> np.ndarray:
    """Returns one episode as [T, D] float64."""
    try:
        if np.iscomplexobj(episode):
            raise TypeError("it is complex")
        table = np.ma.filled(np.asanyarray(episode, dtype=np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{place}` is not a table of real numbers: {error}.") from error
    table = table[:, None] if table.ndim == 1 else table
    if table.ndim != 2:
        raise ValueError(f"`{place}` must have shape [T, D] or [T], not {table.shape}.")
    if table.size == 0:
        raise ValueError(f"`{place}` is empty: it has shape {table.shape}.")
    if table.shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"`{place}` has {table.shape[1]:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Time goes along the first axis."
        )
    bad = np.abs(table) > LARGEST_VALUE
    if not gaps_allowed:
        bad |= np.isnan(table)
    if bad.any():
        step, column = np.argwhere(bad)[0]
        rule = "Mark a missing value with NaN." if gaps_allowed else "Inputs cannot be missing."
        raise ValueError(
            f"`{place}` is {table[step, column]} at step {step}, column {column}. Values must be "
            f"finite, not infinite, and within ±{LARGEST_VALUE:g}. {rule}"
        )
    return table


def tables(name: str, given: Any, lengths: Any, gaps_allowed: bool) -> list[np.ndarray]:
    """Returns the argument `name` as a list of [T, D] arrays, having checked it."""
    episodes = _split(name, given, lengths)
    if (cells := sum(getattr(episode, "size", 0) for episode in episodes)) > MAX_CELLS:
        raise ValueError(f"`{name}` has {cells:,} values, and the limit is {MAX_CELLS:,}.")
    checked = [_table(f"{name}[{i}]", episode, gaps_allowed) for i, episode in enumerate(episodes)]
    for index, table in enumerate(checked):
        if table.shape[1] != checked[0].shape[1]:
            raise ValueError(
                f"`{name}[{index}]` has {table.shape[1]} columns, "
                f"but `{name}[0]` has {checked[0].shape[1]}."
            )
    return checked


def gather(ys: Any, inputs: Any = None, lengths: Any = None) -> Episodes:
    """Checks the user's episodes: `Recordings`, lists of [T, D] arrays, or [B, T, D] arrays."""
    if isinstance(ys, Recordings):
        if inputs is not None or lengths is not None:
            raise ValueError("`Recordings` hold their own inputs and lengths, so pass neither.")
        ys, inputs = ys.ys, ys.inputs
    outputs = tables("ys", ys, lengths, gaps_allowed=True)
    if inputs is None:
        drives = [np.zeros((len(table), 0)) for table in outputs]
    else:
        drives = tables("inputs", inputs, lengths, gaps_allowed=False)
    if len(drives) != len(outputs):
        raise ValueError(f"`ys` has {len(outputs)} episodes, but `inputs` has {len(drives)}.")
    for index, (table, drive) in enumerate(zip(outputs, drives, strict=True)):
        if len(table) != len(drive):
            raise ValueError(
                f"`ys[{index}]` has {len(table)} steps, but `inputs[{index}]` has {len(drive)}."
            )
    return joined(outputs, drives)


def joined(outputs: Any, drives: Any) -> Episodes:
    """Lays the episodes' `outputs` [T, D] and `drives` [T, U] end to end."""
    sizes = np.array([len(table) for table in outputs], np.int32)
    starts = np.cumsum(sizes, dtype=np.int32) - sizes
    return Episodes(np.concatenate(outputs), np.concatenate(drives), starts, sizes)


def episode_name(ys: Any, index: int) -> str:
    """Returns what a message calls an episode of the argument `ys`."""
    return repr(ys.names[index]) if isinstance(ys, Recordings) else f"`ys[{index}]`"


def cut(episodes: Episodes, longest: int) -> Episodes:
    """Cuts every episode of more than `longest` steps into nearly equal pieces."""
    counts = -(-episodes.lengths // longest)
    owner = np.repeat(np.arange(len(counts)), counts)
    place = np.arange(len(owner)) - np.repeat(np.cumsum(counts) - counts, counts)
    first, last = (
        (place + shift) * episodes.lengths[owner].astype(np.int64) // counts[owner]
        for shift in (0, 1)
    )
    return episodes._replace(
        starts=(episodes.starts[owner] + first).astype(np.int32),
        lengths=(last - first).astype(np.int32),
    )


def episode_rows(episodes: Episodes) -> np.ndarray:
    """Returns the rows that lie in one of `episodes`."""
    skipped = episodes.starts - (episodes.lengths.cumsum() - episodes.lengths)
    return np.arange(episodes.lengths.sum()) + skipped.repeat(episodes.lengths)


def with_spare_rows(episodes: Episodes) -> Episodes:
    """Pads small data to a power of 2 rows, so that sets of like size share compiled code."""
    rows = len(episodes.ys)
    spare = ((0, 2 ** (rows - 1).bit_length() - rows if rows < 2**20 else 0), (0, 0))
    return episodes._replace(ys=np.pad(episodes.ys, spare), inputs=np.pad(episodes.inputs, spare))


def by_padded_length(lengths: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Groups the places of `lengths` [B] by the next power of 2, so that few shapes compile."""
    rounded = 2 ** np.ceil(np.log2(np.maximum(lengths, 16))).astype(int)
    return [(length, np.flatnonzero(rounded == length)) for length in np.unique(rounded).tolist()]


def padded(episodes: Episodes, index: Any, length: int) -> tuple[Any, Any]:
    """Returns the episodes `index` [...] as ys [..., length, D], padded with NaN, and inputs.

    The result is of the same library, NumPy or JAX, as the episodes.
    """
    xp = episodes.ys.__array_namespace__()
    steps, size = np.arange(length), episodes.lengths[index][..., None]
    rows = episodes.starts[index][..., None] + xp.minimum(steps, size - 1)
    return xp.where((steps < size)[..., None], episodes.ys[rows], np.nan), episodes.inputs[rows]
