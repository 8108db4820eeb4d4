"""The pose trackers' HDF5 files, each as the table that the tracker would export."""

import json
import pickletools
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from compsmc.data.readers.arrays import texts
from compsmc.data.readers.headers import point_names
from compsmc.data.readers.tables import Request, Table, check_size

_SLEAP_AXES = ["track", "xy", "node", "frame"]


def _loaded(source: str, dataset: Any) -> np.ndarray:
    check_size(source, dataset.size * -(-dataset.dtype.itemsize // 8))
    return dataset[()]


def _analysis(source: str, file: h5py.File) -> list[Table]:
    """An episode for each track that has any point. Only sleap-io names the axes."""

    def ordered(name: str, axes: list[str]) -> np.ndarray:
        saved = file[name].attrs.get("dims", json.dumps(axes))
        saved = json.loads(saved) if isinstance(saved, str | bytes) else texts(saved)
        return _loaded(source, file[name]).transpose([saved.index(axis) for axis in axes])

    nodes = texts(_loaded(source, file["node_names"]))
    tracks = ordered("tracks", _SLEAP_AXES) if file["tracks"].ndim == 4 else np.zeros(0)
    if tracks.shape[1:3] != (2, len(nodes)):
        raise ValueError(f"{source}: `tracks` is not [tracks, 2, nodes, frames].")
    points = np.concatenate([tracks, np.full_like(tracks[:, :1], np.nan, float)], axis=1)
    if "point_scores" in file:
        points[:, 2] = ordered("point_scores", ["track", "node", "frame"])
    names = texts(file["track_names"][()]) if "track_names" in file else []
    names = names if len(names) == len(points) else texts(range(len(points)))
    columns = [f"{node}.{axis}" for node in nodes for axis in ("x", "y", "score")]
    return [
        Table(source, pd.DataFrame(track.T.reshape(-1, len(columns)), columns=columns), name)
        for name, track in zip(names, points, strict=True)
        if not np.isnan(track[:2]).all()
    ]


def _project(source: str, path: Path, file: h5py.File) -> list[Table]:
    import sleap_io

    check_size(source, sum(x.nbytes for x in file.values() if isinstance(x, h5py.Dataset)) // 8)
    # An absolute path is never taken for a URL.
    labels = sleap_io.load_slp(str(path.absolute()), open_videos=False)
    frames = (labels.to_dataframe("instances", video=x, include_video=False) for x in labels.videos)
    return [Table(source, x, f"video {place}") for place, x in enumerate(frames) if len(x)]


def _strings(pickled: bytes) -> list[str]:
    """Returns the strings of a pickle, in order, from its disassembly. Nothing in it is run."""
    memo: dict[Any, Any] = {}
    found, last = [], None
    for code, argument, _ in pickletools.genops(bytes(pickled)):
        if code.name.endswith("PUT"):
            memo[argument] = last
            continue
        last = memo.get(argument) if code.name.endswith("GET") else argument
        found += [last] if isinstance(last, str) else []
    return found


def _deeplabcut(source: str, group: h5py.Group) -> list[Table]:
    """pandas would open this through PyTables, which unpickles the attributes."""
    if "table" in group:
        depth = 3 + ("individuals" in _strings(group.attrs["info"]))
        rows = _loaded(source, group["table"])
        index, values = rows["index"], rows["values_block_0"]
        levels = np.reshape(_strings(group["table"].attrs["values_block_0_kind"]), (-1, depth))
        whole = len(rows.dtype.names or ()) == 2
    else:
        index, values = (_loaded(source, group[name]) for name in ("axis1", "block0_values"))
        labels = [
            np.array(texts(group[f"block0_items_level{i}"]))[group[f"block0_items_label{i}"][()]]
            for i in range(group.attrs["block0_items_nlevels"])
        ]
        levels, whole = np.transpose(labels), group.attrs["nblocks"] == 1
    if not whole or len(levels) != values.shape[1]:
        raise ValueError(f"{source} has more than DeepLabCut's columns. Save it as CSV.")
    frame = pd.DataFrame(values, columns=point_names(levels.tolist()))
    return [Table(source, frame.assign(frame=texts(index) if index.dtype.kind == "S" else index))]


def _nwb(source: str, name: str, pose: h5py.Group) -> Table:
    """One animal of the ndx-pose extension, whose points may each have their own times."""
    points = []
    for node, series in pose.items():
        if series.attrs.get("neurodata_type") == "PoseEstimationSeries":
            values = _loaded(source, series["data"]) * series["data"].attrs.get("conversion", 1)
            if (start := series.get("starting_time")) is None:
                times = _loaded(source, series["timestamps"])
            else:
                times = start[()] + np.arange(len(values)) / float(start.attrs["rate"])
            point = pd.DataFrame(values, times.round(6), list("xyz")[: values.shape[1]])
            score = _loaded(source, series["confidence"]) if "confidence" in series else np.nan
            points.append(point.assign(score=score).add_prefix(f"{node}."))
    frame = pd.concat(points, axis=1).sort_index()
    # Where the video's rate is not known, the writers save frames' numbers as seconds.
    clock = "frame" if np.all(frame.index % 1 == 0) else "time (s)"
    return Table(source, frame.reset_index(names=clock), name)


def read_hdf5(source: str, path: Path, request: Request) -> list[Table]:
    """Reads the files of SLEAP, DeepLabCut and NWB."""
    with h5py.File(path, "r") as file:
        if "tracks" in file and "node_names" in file:
            return _analysis(source, file)
        if "videos_json" in file:
            return _project(source, path, file)
        items: dict[str, Any] = {}
        file.visititems(items.__setitem__)
        for group in items.values():
            if "pandas_type" in group.attrs and (
                "axis0_level2" in group or b"coords" in group.attrs.get("info", b"")
            ):
                return _deeplabcut(source, group)
        poses = [x for x, y in items.items() if y.attrs.get("neurodata_type") == "PoseEstimation"]
        if not poses:
            raise ValueError(
                f"{source} is not a SLEAP analysis file or project, nor DeepLabCut's output, "
                "nor NWB with pose estimates."
            )
        names = [x.split("/")[-1].removeprefix("track=") for x in poses]
        names = names if len(set(names)) == len(names) else poses
        return [_nwb(source, name, items[x]) for name, x in zip(names, poses, strict=True)]
