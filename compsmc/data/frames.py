"""pandas' DataFrames and Series, read as the files that they would be saved to."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from compsmc.data.recordings import Layout, Recordings


def _list_items(given: Any) -> list[Any]:
    several = isinstance(given, list | tuple) or getattr(given, "ndim", 0) == 3
    return list(given) if several else [given]


def _name_columns(place: str, item: Any, names: tuple[str, ...] | None, prefix: str) -> Any:
    """Returns a DataFrame. Columns go by position where they, or the model's, have no `names`."""
    import pandas as pd

    if not isinstance(item, pd.DataFrame | pd.Series) and np.ndim(item) not in (1, 2):
        raise ValueError(f"`{place}` must have shape [T, U] or [T], not {np.shape(item)}.")
    frame = pd.DataFrame(item if isinstance(item, pd.DataFrame | pd.Series) else np.asarray(item))
    if frame.empty:
        raise ValueError(f"`{place}` is empty: it has shape {frame.shape}.")
    counted = tuple(f"{prefix}{column}" for column in range(frame.shape[1]))
    if list(frame) == list(range(frame.shape[1])):
        return frame.set_axis(names if names and len(names) == len(counted) else counted, axis=1)
    unknown = names == counted and set(map(str, frame)) != set(counted)
    return frame.set_axis(counted, axis=1) if unknown else frame


def _join_inputs(place: str, frame: Any, drive: Any) -> tuple[Any, tuple[str, ...]]:
    """Returns `frame` with the columns of `drive`, and the inputs' names."""
    from compsmc.data.readers.arranging import EPISODE_NAMES
    from compsmc.data.readers.clocks import clock_rank

    if len(drive) != len(frame):
        raise ValueError(
            f"`ys{place}` has {len(frame)} rows, but `inputs{place}` has {len(drive)}."
        )
    if not drive.index.equals(frame.index) and list(drive.index) != list(range(len(drive))):
        raise ValueError(f"`ys{place}` and `inputs{place}` have different indexes. Align them.")
    drive = drive.set_axis(frame.index)
    shared = [name for name in drive if name in frame]
    for name in shared:
        if not drive[name].equals(frame[name]):
            raise ValueError(f"`ys{place}` and `inputs{place}` differ in their columns {name!r}.")
    keys = [x for x in shared if x in EPISODE_NAMES or clock_rank(str(x)) is not None]
    joined = frame.copy(deep=False)
    for name in drive.drop(columns=shared):
        joined[name] = drive[name].array
    return joined, tuple(str(name) for name in drive if name not in keys or drive.shape[1] == 1)


def settled_columns(emission: Any) -> bool | list[str]:
    """Returns `read`'s argument `measurements`, for `fit`'s argument `emission`.

    A column that has an emission of its own is meant to be modelled. So are all, if they share one
    that is not for real values.
    """
    if isinstance(emission, Mapping):
        return list(map(str, emission))
    if emission is None or isinstance(emission, str):
        return emission not in (None, "gaussian", "student_t")
    return not getattr(emission, "standardised", False)


def as_recordings(
    ys: Any,
    inputs: Any = None,
    *,
    layout: Layout | None = None,
    symbols: Any = False,
    groups: str | None = None,
    emission: Any = None,
) -> Recordings | None:
    """Reads a DataFrame, a Series or a list of them. Returns None for any other `ys`.

    Args:
        ys: each is a table as in a file, so it may have a clock and hold several episodes.
        inputs: for each of `ys` a DataFrame, a Series or an array [T, U]; or names of columns.
        layout: a model's, whose columns are then found by name.
        symbols, groups: as for `read`.
        emission: as for `fit`, since it may say that a column is meant to be modelled.
    """
    pandas, listed = sys.modules.get("pandas"), isinstance(ys, list | tuple)
    items = list(ys) if listed else [ys]
    kinds = (pandas.DataFrame, pandas.Series) if pandas else ()
    if not items or not all(isinstance(item, kinds) for item in items):
        return None
    from compsmc.data.readers.formats import from_pandas
    from compsmc.data.readers.reading import join_tables, make_request

    places = [f"[{index}]" * listed for index in range(len(items))]
    frames = [
        _name_columns(f"ys{place}", item, layout.columns if layout else None, "")
        for place, item in zip(places, items, strict=True)
    ]
    drives = [] if inputs is None else _list_items(inputs)
    if drives and layout and not layout.inputs:
        raise ValueError("`inputs` were given, but the model takes none.")
    names = tuple(name for name in drives if isinstance(name, str))
    if drives and not names:
        if len(drives) != len(frames):
            raise ValueError(f"`ys` has {len(frames)} tables, but `inputs` has {len(drives)}.")
        for index, (place, drive) in enumerate(zip(places, drives, strict=True)):
            drive = _name_columns(
                f"inputs{place}", drive, layout.inputs if layout else None, "input "
            )
            frames[index], found = _join_inputs(place, frames[index], drive)
            names = names or found
    files = [
        (Path(str(index)), [from_pandas(f"`ys{place}`", frame)])
        for index, (place, frame) in enumerate(zip(places, frames, strict=True))
    ]
    options = {"coded": symbols, "groups": groups, "measurements": settled_columns(emission)}
    request = make_request(layout, inputs=() if layout else names, **options)
    return join_tables(files, request, layout)[0]
