"""Demonstrations as Minari and LeRobot save them. Actions are modelled, and states are inputs."""

import dataclasses
import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from compsmc.data.readers.tables import Request, Table, check_size
from compsmc.data.recordings import name_key

_ACTION, _STATE = re.compile(r"actions?(\.|$)"), re.compile(r"observations?(\.|$)")


@dataclasses.dataclass(eq=False)
class _Demonstrations(Table):
    """A table whose `states` are inputs, and whose actions are the only columns to be modelled."""

    states: tuple[str, ...] = ()


def files_of(path: Path) -> list[Path]:
    """Returns the files of data in a dataset's folder, or else `path` itself."""
    if (path / "meta/info.json").is_file():
        return sorted(path.glob("data/**/*.parquet")) or [path]
    for folder in (path / "data", path):
        if (folder / "main_data.hdf5").is_file():
            return [folder / "main_data.hdf5"]
        if (folder / "metadata.json").is_file() and any(folder.glob("*/*.arrow")):
            raise ValueError(
                f"{path} is in Minari's Arrow format. Save it with data_format='hdf5'."
            )
    return [path]


def with_states(request: Request, table: Table) -> Request:
    """Returns `request` with the states of `table` as its inputs, unless it names some."""
    if request.columns or not isinstance(table, _Demonstrations):
        return request
    ignored = set(map(name_key, request.ignored))
    inputs = request.inputs or tuple(x for x in table.states if name_key(x) not in ignored)
    taken = ignored | {"episode", "frame", *map(name_key, inputs)}
    rest = tuple(x for x in table.frame if name_key(x) not in taken and not _ACTION.match(x))
    return dataclasses.replace(request, inputs=inputs, ignored=request.ignored + rest)


def _table(source: str, features: dict[str, np.ndarray], rate: float | None = None) -> Table:
    """Gives a column to each of `features` [R], and numbered ones to each [R, width]."""
    columns: dict[str, np.ndarray] = {}
    for name, values in features.items():
        each = {f"{name}.{i}": x for i, x in enumerate(values.T)} if values.ndim > 1 else None
        columns |= each or {name: values}
    check_size(source, len(features["frame"]), len(columns))
    if not (states := tuple(name for name in columns if _STATE.match(name))):
        raise ValueError(
            f"{source} has no observations that are vectors of numbers. Images are not read."
        )
    return _Demonstrations(source, pd.DataFrame(columns), rate=rate, states=states)


def _vectors(source: str, name: str, item: Any) -> dict[str, np.ndarray]:
    """Returns the arrays [T] and [T, width] of a space, which may be a tuple or a dictionary."""
    if isinstance(item, h5py.Group):
        parts = ((f"{name}.{key.removeprefix('_index_')}", x) for key, x in sorted(item.items()))
        return {key: x for part in parts for key, x in _vectors(source, *part).items()}
    image = item.ndim > 3 or (item.ndim == 3 and item.dtype == np.uint8)
    if image or not item.ndim or item.dtype.kind not in "biuf":
        return {}
    check_size(source, item.size)
    return {
        name: item[()].reshape(len(item), np.prod(item.shape[1:])) if item.ndim > 1 else item[()]
    }


def read_minari(source: str, path: Path) -> list[Table]:
    """Returns nothing for another HDF5 file. A last state, which has no action, is left out."""
    episodes: list[dict[str, np.ndarray]] = []
    with h5py.File(path, "r") as file:
        names = [x for x in file if re.fullmatch(r"episode_\d+", x) and f"{x}/actions" in file]
        for name in sorted(names, key=lambda name: (len(name), name)):
            actions, states = (
                _vectors(source, x, file[name][f"{x}s"]) for x in ("action", "observation")
            )
            steps = min(map(len, actions.values()), default=0)
            if not steps or {len(x) for x in states.values()} - {steps, steps + 1}:
                raise ValueError(
                    f"{source}: {name} must have actions, and an observation before each."
                )
            own = {key: x[:steps] for key, x in (actions | states).items()}
            episodes.append({"episode": np.full(steps, name), "frame": np.arange(steps)} | own)
            first, last = ({key: x.shape[1:] for key, x in episodes[i].items()} for i in (0, -1))
            if first != last:
                raise ValueError(
                    f"{source}: {name} has other actions or observations than the first."
                )
    if not episodes:
        return []
    return [
        _table(source, {key: np.concatenate([x[key] for x in episodes]) for key in episodes[0]})
    ]


def read_lerobot(source: str, path: Path) -> list[Table]:
    """Returns nothing for another Parquet file. It reads no images."""
    import pyarrow as pa
    import pyarrow.compute
    import pyarrow.parquet

    def numeric(kind: Any) -> bool:
        kind = getattr(kind, "value_type", kind)
        return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)

    schema = pyarrow.parquet.read_schema(path)
    names = [field.name for field in schema if numeric(field.type) and field.name != "index"]
    if not {"episode_index", "frame_index"} <= set(names) or not any(map(_ACTION.match, names)):
        return []
    saved, features = pyarrow.parquet.read_table(path, columns=names), {}
    for name in names if len(saved) else ():
        column = saved[name].combine_chunks()
        if not hasattr(column.type, "value_type"):
            features[name] = column.to_numpy(zero_copy_only=False)
            continue
        sizes = pa.compute.list_value_length(column).fill_null(0).to_numpy()
        if (odd := np.flatnonzero((sizes > 0) & (sizes != sizes.max()))).size:
            raise ValueError(
                f"{source}, row {odd[0]}: {name!r} has {sizes[odd[0]]} values, not {sizes.max()}."
            )
        check_size(source, len(sizes), sizes.max())
        features[name] = np.full((len(sizes), sizes.max()), np.nan)
        features[name][sizes > 0] = (
            column.flatten().to_numpy(zero_copy_only=False).reshape(np.sum(sizes > 0), sizes.max())
        )
    if not features:
        raise ValueError(f"{source} has no frames.")
    features |= {name: features.pop(f"{name}_index") for name in ("episode", "frame")}
    frames, times = features["frame"], features.pop("timestamp", np.zeros(1))
    rate = float(np.ptp(frames) / np.ptp(times)) if np.ptp(times) > 0 else None
    return [_table(source, features, rate)]
