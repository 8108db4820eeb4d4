"""Brings the trackers' layouts to one: a row for each animal and frame."""

import dataclasses
import re

import pandas as pd

from compsmc.data.readers.cells import numbers, words
from compsmc.data.readers.pose import points_among
from compsmc.data.readers.tables import Table, warn
from compsmc.data.recordings import name_key

_SCORES = ("instance.score", "instance_score", "score")
_ABOUT_POSE = re.compile(
    r"set|track.score|(instance.)?score|instance.*|video_(path|idx)|M_\d\d|center_\d"
)


def _named(table: Table) -> None:
    """A first column without a name is an index. Others get their number, unless they are empty."""
    frame = table.frame
    names = [
        name or ("" if frame.iloc[:, place].isna().all() else f"column {place + 1}")
        if place
        else name
        for place, name in enumerate(frame.columns)
    ]
    kept = [place for place, name in enumerate(names) if name or not place]
    table.frame = frame = frame.set_axis(names, axis=1).iloc[
        :, kept if len(kept) < len(names) else slice(None)
    ]
    for name in frame.columns[frame.columns.duplicated()]:
        raise ValueError(
            f"{table.source} has {names.count(name)} columns named {name!r}. Rename them."
        )


def _individuals(table: Table) -> list[Table]:
    """DeepLabCut's individuals, which `point_names` puts on a line above their points."""
    owners = [
        name.rpartition("\n")[0] if re.search(r"\n.*\.\w+$", name) else "" for name in table.frame
    ]
    animals = list(filter(None, dict.fromkeys(owners)))
    if len(animals) > 1 and "single" in animals:
        animals.remove("single")
        warn(f"{table.source}: points of no animal ('single') are left out.")
    frames = {x: table.frame.loc[:, [owner in ("", x) for owner in owners]] for x in animals}
    return [
        dataclasses.replace(table, name=x, frame=frame.rename(columns=lambda y: y.split("\n")[-1]))
        for x, frame in frames.items()
    ] or [table]


def _instances(frame: pd.DataFrame) -> pd.DataFrame:
    """From sleap-io's layouts with a row for each frame, or for each point."""
    slots = dict.fromkeys(x[0] for name in frame if (x := re.match(r"inst\d+\.", name)))
    if slots:
        shared = frame.filter(regex=r"^(?!inst\d+\.)")
        parts = (frame.filter(regex=f"^{re.escape(x)}").dropna(how="all") for x in slots)
        return pd.concat(x.rename(columns=lambda y: y.split(".", 1)[1]).join(shared) for x in parts)
    if not {"node", "x", "y"} <= set(frame):
        return frame
    axes, nodes = [x for x in ("x", "y", "z", "score") if x in frame], frame["node"].unique()
    about = frame.drop(columns=["node", *axes])
    keys = about.groupby(list(about), dropna=False, observed=True, sort=False).ngroup()
    keys += len(frame) * frame.groupby([keys, "node"], observed=True).cumcount()
    rows = frame.index.to_series().groupby(keys).transform("first")
    wide = frame.assign(row=rows).pivot(index="row", columns="node", values=axes)
    points = {f"{node}.{axis}": wide[axis, node] for node in nodes for axis in axes}
    return about.join(pd.DataFrame(points), how="inner")


def _tracks(table: Table) -> Table:
    """Where a user has corrected a frame, SLEAP keeps the prediction too, which has a score."""
    frame = _instances(table.frame).sort_index(kind="stable")
    codes, names = words(
        frame["track"] if "track" in frame else frame["frame_idx"].map(lambda _: "")
    )
    frame = frame.assign(track=names[codes])
    if "" in names and len(names) > 1:
        row = frame.index[frame["track"] == ""][0]
        warn(f"{table.source}, row {row}: animals without a track are left out.")
        frame = frame[frame["track"] != ""]
    for score in [name for name in _SCORES if name in frame][:1]:
        keys = frame.filter(regex="^(track|frame_idx|video_path|video_idx)$")
        own = pd.Series(numbers(table.source, frame[score], table.mark), frame.index).isna()
        alike = own.groupby([keys[x].to_numpy() for x in keys], dropna=False)
        # Without tracks, two rows in most frames are two animals.
        if "" not in set(frame["track"]) or alike.size().median() == 1:
            frame = frame[own.to_numpy() | ~alike.transform("any").to_numpy()]
    return dataclasses.replace(table, frame=frame)


def by_animal(table: Table) -> list[Table]:
    """Returns tables whose columns have distinct names, with a tracker's own notes marked spare."""
    _named(table)
    keys = {name_key(name): name for name in table.frame}
    if "frame idx" in keys and keys.keys() & {"track", "node", "inst0.score", "inst0.track"}:
        usual = {keys.get(name_key(x)): x for x in ("track", "frame_idx", *_SCORES, "node")}
        table.frame = table.frame.drop(index=table.blank).rename(columns=usual)
        table = dataclasses.replace(_tracks(table), blank=[], video=True)
    elif "frame" in keys and str(table.frame[keys["frame"]].iloc[0]).endswith((".png", ".jpg")):
        images = table.frame[keys["frame"]].str.extract(r"(\d+)\.\w+$", expand=False)
        table.frame, table.video = table.frame.assign(**{keys["frame"]: images}), True
    tables = _individuals(table)
    for each in tables:
        points, names = points_among(list(each.frame)), set(each.frame)
        anipose = {
            x
            for point in points
            for x in (f"{point}_error", f"{point}_ncams")
            if f"{point}_ncams" in names
        }
        notes = set(filter(_ABOUT_POSE.fullmatch, names))
        each.spare = anipose | (
            notes | {"frame_idx"} if each.video or anipose else notes & {"set"} if points else set()
        )
    return tables
