"""The pose trackers' files, each as a table with a row for each animal and frame."""

import dataclasses
import json
import pickletools
import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from compsmc.data.readers.cells import code_words, list_texts, parse_numbers
from compsmc.data.readers.pose import name_points
from compsmc.data.readers.robots import read_minari
from compsmc.data.readers.tables import Request, Table, check_size, warn
from compsmc.data.recordings import name_key

_SLEAP_NAMES = ("track", "frame_idx", "instance.score", "instance_score", "score")
# What SLEAP and Anipose write beside the points.
_NOTES = r"(track.)?score|instance.*|video (path|idx)|m \d\d|center \d|.* (error|ncams)"


def _load(source: str, dataset: Any, *axes: str) -> Any:
    """Returns an array. One of SLEAP's has the `axes` in this order, unless it names its own."""
    check_size(source, dataset.size * -(-dataset.dtype.itemsize // 8))
    saved = dataset.attrs.get("dims", axes) if axes else ()
    saved = json.loads(saved) if isinstance(saved, str | bytes) else list_texts(saved)
    return dataset[()].transpose([saved.index(axis) for axis in axes] or range(dataset.ndim))


def _read_analysis(source: str, file: h5py.File) -> list[Table]:
    """Gives a row to each track in each frame that has any of its points."""
    nodes = list_texts(_load(source, file["node_names"]))
    points = _load(source, file["tracks"], "track", "xy", "node", "frame")
    if points.shape[1:3] != (2, len(nodes)):
        raise ValueError(f"{source}: `tracks` is not [tracks, 2, nodes, frames].")
    tracks, frames = np.nonzero(~np.isnan(points).all(axis=(1, 2)))
    values = dict(zip("xy", points[tracks, ..., frames].swapaxes(0, 1), strict=True))
    if "point_scores" in file:
        scores = _load(source, file["point_scores"], "track", "node", "frame")
        values["score"] = scores[tracks, :, frames]
    names = np.array(list_texts(file["track_names"][()] if "track_names" in file else ()))
    cells = {f"{node}.{x}": y[:, i] for i, node in enumerate(nodes) for x, y in values.items()}
    cells |= {"track": names[tracks] if len(names) == len(points) else tracks, "frame_idx": frames}
    return [Table(source, pd.DataFrame(cells), video=points.shape[-1])] * bool(len(frames))


def _list_strings(pickled: bytes) -> list[str]:
    """Returns the strings of a pickle, in order, from its disassembly. Nothing in it is run."""
    memo, found = dict[Any, Any](), list[Any]([None])
    for code, argument, _ in pickletools.genops(bytes(pickled)):
        if code.name.endswith("PUT"):
            memo[argument] = found[-1]
        else:
            found.append(memo.get(argument) if code.name.endswith("GET") else argument)
    return [item for item in found if isinstance(item, str)]


def _read_deeplabcut(source: str, group: h5py.Group) -> list[Table]:
    """pandas would open this through PyTables, which unpickles the attributes."""
    if "table" in group:
        depth = 3 + ("individuals" in _list_strings(group.attrs["info"]))
        rows = _load(source, group["table"])
        index, values, whole = rows["index"], rows["values_block_0"], len(rows.dtype) == 2
        levels = np.reshape(_list_strings(group["table"].attrs["values_block_0_kind"]), (-1, depth))
    else:
        index, values = (_load(source, group[name]) for name in ("axis1", "block0_values"))
        keys = [x for x in group if x.startswith("block0_items_level")]
        labels = [np.take(list_texts(group[x]), group[x.replace("level", "label")]) for x in keys]
        levels, whole = np.transpose(labels), group.attrs["nblocks"] == 1
    if not whole or len(levels) != values.shape[1]:
        raise ValueError(f"{source} has more than DeepLabCut's columns. Save it as CSV.")
    frame = pd.DataFrame(values, columns=name_points(levels.tolist()))
    return [Table(source, frame.assign(frame=index if index.dtype == int else list_texts(index)))]


def _read_series(source: str, node: str, series: h5py.Group) -> pd.DataFrame:
    """One point of ndx-pose, in its stated unit as NWB defines it, and by its own times."""
    about, start = series["data"].attrs, series.get("starting_time")
    values = _load(source, series["data"]) * about.get("conversion", 1.0) + about.get("offset", 0.0)
    even = start and start[()] + np.arange(len(values)) / float(start.attrs["rate"])
    times = _load(source, series["timestamps"]) if even is None else even
    point = pd.DataFrame(values, times.round(6), list("xyz")[: values.shape[1]])
    score = _load(source, series["confidence"]) if "confidence" in series else np.nan
    return point.assign(score=score).add_prefix(f"{node}.")


def read_hdf5(source: str, path: Path, request: Request) -> list[Table]:
    """Reads the files of SLEAP, DeepLabCut, NWB and Minari."""
    with h5py.File(path, "r") as file:
        if "tracks" in file and "node_names" in file:
            return _read_analysis(source, file)
        if "videos_json" in file:
            import sleap_io

            check_size(source, sum(getattr(item, "nbytes", 0) for item in file.values()) // 8)
            labels = sleap_io.load_slp(str(path.absolute()), open_videos=False)  # never as a URL
            each = (labels.to_dataframe("instances", video=x) for x in labels.videos)
            return [Table(source, x, f"video {place}") for place, x in enumerate(each) if len(x)]
        if any(name.startswith("episode_") and f"{name}/actions" in file for name in file):
            return [read_minari(source, file)]
        items, poses = dict[str, Any](), dict[str, list[pd.DataFrame]]()
        file.visititems(items.__setitem__)
        for name, item in items.items():
            if "axis0_nlevels" in item.attrs or b"coords" in np.bytes_(item.attrs.get("info", "")):
                return _read_deeplabcut(source, item)
            if list_texts(item.attrs.get("neurodata_type")) == ["PoseEstimationSeries"]:
                owner, _, node = name.rpartition("/")
                poses.setdefault(owner, []).append(_read_series(source, node, item))
    if not poses:
        raise ValueError(f"{source} is not a SLEAP, DeepLabCut or Minari file, nor NWB with poses.")
    # Under a pose that several cameras saw lie their views, which are not other animals.
    poses = {name: x for name, x in poses.items() if name.rpartition("/")[0] not in poses}
    names, tables = [x.split("/")[-1].removeprefix("track=") for x in poses], []
    for whole, name in zip(poses, names if len({*names}) == len(names) else poses, strict=True):
        frame = pd.concat(poses[whole], axis=1).sort_index()
        # Where the video's rate is not known, the writers save frames' numbers as seconds.
        clock = "frame" if np.all(frame.index % 1 == 0) else "time (s)"
        tables.append(Table(source, frame.reset_index(names=clock), name))
    return tables


def _select_instances(table: Table) -> pd.DataFrame:
    """Where a user has corrected a frame, SLEAP keeps the prediction too, which has a score."""
    usual = {x: y for x in table.frame for y in _SLEAP_NAMES if name_key(x) == name_key(y)}
    frame = table.frame.drop(index=list(table.blank)).rename(columns=usual)
    codes, names = code_words(frame["track"])
    frame = frame.assign(track=names[codes])
    if "" in names and len(names) > 1:
        row, frame = frame.index[frame["track"] == ""][0], frame[frame["track"] != ""]
        warn(f"{table.source}, row {row}: animals without a track are left out.")
    for score in [name for name in _SLEAP_NAMES[2:] if name in frame][:1]:
        keys = frame.filter(regex="^(track|frame_idx|video_path|video_idx)$")
        own = pd.Series(parse_numbers(table, frame[score]), frame.index).isna()
        alike = own.groupby([keys[x].to_numpy() for x in keys], dropna=False)
        if any(names) or alike.size().median() == 1:  # else most frames have two animals
            frame = frame[own | ~alike.transform("any")]
    return frame


def split_animals(table: Table) -> list[Table]:
    """Returns tables whose columns have distinct names, with a tracker's own notes marked spare."""
    # A first column without a name is an index. Others get their number, unless they are empty.
    frame = table.frame
    names = [name or f"column {i + 1}" * (i > 0) for i, name in enumerate(frame)]
    empty = [names[i] for i, x in enumerate(frame) if i and not x and frame.iloc[:, i].isna().all()]
    table.frame = frame = frame.set_axis(names, axis=1).drop(columns=empty)
    for name in frame.columns[frame.columns.duplicated()]:
        raise ValueError(f"{table.source} has {names.count(name)} columns named {name!r}.")
    if "frame_idx" in frame and {"node", "inst0.score", "inst0.track"} & {*frame}:
        raise ValueError(f"{table.source} has no row for each animal. Save it with format='sleap'.")
    if {"frame idx", "track"} <= {*map(name_key, frame)}:
        table.frame, table.blank, table.video = _select_instances(table), (), table.video or 1
    elif "frame" in frame and str(frame["frame"].iloc[0]).endswith((".png", ".jpg")):
        table.frame["frame"], table.video = frame["frame"].str.extract(r"(\d+)\.\w+$")[0], 1
    if table.video or any(name_key(name).endswith(" ncams") for name in names):
        table.spare |= {name for name in table.frame if re.fullmatch(_NOTES, name_key(name))}
    # `name_points` puts DeepLabCut's individuals on a line above their points.
    owners = [x.rpartition("\n")[0] * bool(re.search(r"\n.*\.\w+$", x)) for x in table.frame]
    if len(animals := list(filter(None, dict.fromkeys(owners)))) > 1 and "single" in animals:
        animals.remove("single")
        warn(f"{table.source}: points of no animal ('single') are left out.")
    frames = {x: table.frame.loc[:, [owner in ("", x) for owner in owners]] for x in animals}
    frames = {x: y.rename(columns=lambda name: name.split("\n")[-1]) for x, y in frames.items()}
    return [dataclasses.replace(table, name=x, frame=y) for x, y in frames.items()] or [table]
