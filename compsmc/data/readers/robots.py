"""Demonstrations as Minari and LeRobot save them. Actions are modelled, and states are inputs."""

import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from compsmc.data.readers.tables import Table, check_size

_ACTION, _STATE = re.compile(r"actions?(\.|$)"), re.compile(r"(observations?|state)(\.|$)")


def list_files(path: Path) -> list[Path]:
    """Returns the files of data in a dataset's folder, or else `path` itself."""
    if (path / "meta/info.json").is_file():
        return sorted(path.glob("data/**/*.parquet")) or [path]
    folder = path / "data" if (path / "data").is_dir() else path
    if (folder / "metadata.json").is_file() and any(folder.glob("*/part-0.*")):
        raise ValueError(f"{path} is Minari's Arrow or Parquet. Save it with data_format='hdf5'.")
    return list(folder.glob("main_data.hdf5")) or [path]


def _tabulate(source: str, features: dict[str, np.ndarray], rate: float | None = None) -> Table:
    """Gives a column to each of `features` [R], and numbered ones to each [R, width]."""
    columns, main = dict[str, Any](), []
    for name, values in features.items():
        each = {f"{name}.{i}": x for i, x in enumerate(values.T)} if values.ndim > 1 else None
        columns |= (own := each or {name: values})
        # Beside `action`, a feature `action.velocity` is another view of the same.
        main += [] if any(name.startswith(f"{other}.") for other in features) else list(own)
    check_size(source, len(features["frame"]), len(columns))
    actions, states = (tuple(filter(x.match, main)) for x in (_ACTION, _STATE))
    if not actions or not states:
        fault = f"has no {'observations' if actions else 'actions'} that are vectors of numbers"
        raise ValueError(f"{source} {fault}. Images and chunks of several actions are not read.")
    spare = frozenset(columns) - {*actions}
    return Table(source, pd.DataFrame(columns), spare=spare, states=states, rate=rate)


def _load_space(source: str, name: str, item: Any) -> dict[str, np.ndarray]:
    """Returns the arrays [T] and [T, width] of a space, which may be a tuple or a dictionary."""
    if isinstance(item, h5py.Group):
        parts = ((f"{name}.{key.removeprefix('_index_')}", x) for key, x in sorted(item.items()))
        return {key: x for part in parts for key, x in _load_space(source, *part).items()}
    if not (0 < item.ndim < 4 and item.size and item.dtype.kind in "biuf"):
        return {}
    if item.dtype == np.uint8 and (item.ndim == 3 or item[0].tobytes()[:3] == b"\xff\xd8\xff"):
        return {}  # an image, which Minari may have compressed to a row of JPEG's bytes
    check_size(source, item.size)
    return {name: item[()].reshape(len(item), -1) if item.ndim > 1 else item[()]}


def read_minari(source: str, file: h5py.File) -> Table:
    """A last state, which has no action, is left out."""
    each = []
    for name in sorted((x for x in file if x.startswith("episode_")), key=lambda x: (len(x), x)):
        own, seen = (_load_space(source, x, file[name][f"{x}s"]) for x in ("action", "observation"))
        steps = min(map(len, own.values()), default=0)
        own = {"episode": np.full(steps, name), "frame": np.arange(steps)} | own
        each.append(own | {key: x[:steps] for key, x in seen.items() if len(x) - steps in (0, 1)})
        if len({str([(key, x.shape[1:]) for key, x in each[i].items()]) for i in (0, -1)}) > 1:
            raise ValueError(f"{source}: {name} has other actions or observations than the first.")
    return _tabulate(source, {key: np.concatenate([x[key] for x in each]) for key in each[0]})


def read_lerobot(source: str, path: Path, schema: Any) -> Table | None:
    """Returns None for another Parquet file. It reads only numbers, and vectors of them."""
    kinds = {field.name: str(getattr(field.type, "value_type", field.type)) for field in schema}
    if {"episode_index", "frame_index"} - {*kinds} or not any(map(_ACTION.match, kinds)):
        return None
    names = [x for x in kinds if re.fullmatch(r"u?int\d+|(half)?float|double|bool", kinds[x])]
    features = {}
    for name, column in pd.read_parquet(path, columns=names).items():
        sizes = column.str.len() if column.dtype == object else pd.Series([0])
        for row in sizes.index[sizes < (width := int(sizes.max()))]:
            raise ValueError(f"{source}, row {row}: {name!r} has fewer than {width} values.")
        check_size(source, len(column), width)
        features[name] = np.array([np.full(width, np.nan) if x is None else x for x in column])
    features |= {name: features.pop(f"{name}_index") for name in ("episode", "frame")}
    span = float(np.ptp(features.pop("timestamp", 0)))  # which LeRobot defines as frame_index / fps
    return _tabulate(source, features, span and round(np.ptp(features["frame"]) / span, 2))
