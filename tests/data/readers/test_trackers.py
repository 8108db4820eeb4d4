"""The pose trackers' files, as their own libraries write them."""

import datetime
import pickle

import h5py
import numpy as np
import pandas as pd
import pytest

import compsmc
from compsmc.data.recordings import Layout

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:compsmc")

NODES = ["snout", "left ear", "tail_base"]
POINTS = np.random.default_rng(0).uniform(1, 99, (2, 7, 3, 2)).round(2)  # animals, frames, nodes
SCORES = np.full((2, 7, 3), 0.9)
SCORES[1, 4, 2] = 0.1
SEEN = np.where(SCORES[..., None] < 0.5, np.nan, POINTS)


def check(path, expected):
    data = compsmc.read(path)
    wanted = [f"{node}.{axis}" for node in NODES for axis in "xy"]
    assert sorted(data.layout.columns) == sorted(wanted)
    order = list(map(data.layout.columns.index, wanted))
    np.testing.assert_allclose(np.array(data.ys)[..., order], expected.reshape(-1, 7, 6), 1e-6)
    return data


@pytest.fixture
def sleap():
    return pytest.importorskip("sleap_io", reason="needs the extra `sleap`")


def project(sleap, corrected=False, empty=(2,)):
    """The `empty` frames have no animal. A user has moved one in frame 5, if `corrected`."""
    skeleton, video = sleap.Skeleton([*NODES], name="mouse"), sleap.Video("cage.mp4")
    tracks, frames, expected = [sleap.Track("ann"), sleap.Track("bob")], [], SEEN.copy()
    for frame in sorted({*range(7)} - {*empty}):
        instances = [
            sleap.PredictedInstance.from_numpy(
                points[frame], skeleton, point_scores=scores[frame], score=0.8, track=track
            )
            for points, scores, track in zip(POINTS, SCORES, tracks, strict=True)
        ]
        if corrected and frame == 5:
            expected[0, 5] += 100
            own = {"track": tracks[0], "from_predicted": instances[0]}
            instances.append(sleap.Instance.from_numpy(expected[0, 5], skeleton, **own))
        frames.append(sleap.LabeledFrame(video, frame, instances))
    expected[:, empty] = np.nan
    return sleap.Labels(frames), expected


@pytest.mark.parametrize("corrected", [False, True])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.slp", {}),
        *(("a.h5", {"preset": preset}) for preset in ("matlab", "standard")),
        ("a.h5", {"frame_dim": 1, "track_dim": 3, "node_dim": 0, "xy_dim": 2}),
        *(("a.csv", {"format": form}) for form in ("sleap", "instances")),
    ],
)
def test_sleaps_layouts_agree_and_a_correction_wins(sleap, tmp_path, name, options, corrected):
    labels, expected = project(sleap, corrected)
    save = {"a.slp": sleap.save_slp, "a.h5": sleap.save_analysis_h5, "a.csv": sleap.save_csv}[name]
    save(labels, str(tmp_path / name), **options)
    assert check(tmp_path / name, expected).names == ["ann", "bob"]


@pytest.mark.parametrize("form", ["points", "frames"])
def test_sleaps_other_tables_are_refused_with_the_one_to_ask_for(sleap, tmp_path, form):
    sleap.save_csv(project(sleap)[0], str(tmp_path / "a.csv"), format=form)
    with pytest.raises(ValueError, match="format='sleap'"):
        compsmc.read(tmp_path / "a.csv")


def test_sleaps_export_for_deeplabcut(sleap, tmp_path):
    labels, expected = project(sleap)
    sleap.save_csv(labels, str(tmp_path / "a.csv"), format="dlc")
    data = compsmc.read(tmp_path / "a.csv", min_confidence=0)
    expected[1, 4, 2] = POINTS[1, 4, 2]
    np.testing.assert_allclose(data.ys, expected.reshape(2, 7, 6))


def test_sleaps_nwb(sleap, tmp_path):
    labels, expected = project(sleap, empty=())  # its writer fails on a frame that is left out
    sleap.save_nwb(labels, str(tmp_path / "a.nwb"), nwb_format="predictions")
    assert check(tmp_path / "a.nwb", expected).names == ["ann", "bob"]


@pytest.mark.parametrize("kind", ["PoseEstimation", "MultiCameraPoseEstimation"])
def test_nwb_is_read_in_its_units_and_at_its_rate_as_pynwb_reads_it(tmp_path, kind):
    pynwb, ndx = (pytest.importorskip(x, reason=f"needs {x}") for x in ("pynwb", "ndx_pose"))
    if not hasattr(ndx, kind):
        pytest.skip(f"needs an ndx-pose with {kind}")
    file = pynwb.NWBFile("a", "b", datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC))
    about = {"unit": "pixels", "reference_frame": "corner", "rate": 30.0, "starting_time": 2.0}
    about |= {"conversion": 2.0, "offset": 100.0}
    series = [
        ndx.PoseEstimationSeries(name=x, data=POINTS[1, :, i], confidence=SCORES[1, :, i], **about)
        for i, x in enumerate(NODES)
    ]
    pose = getattr(ndx, kind)(pose_estimation_series=series)  # with no camera
    file.create_processing_module("behavior", "poses").add(pose)
    with pynwb.NWBHDF5IO(tmp_path / "a.nwb", "w") as writer:
        writer.write(file)
    theirs = np.stack([x.get_data_in_units() for x in series], axis=1)
    assert check(tmp_path / "a.nwb", theirs + 0 * SEEN[1]).rate == 30


def deeplabcut(animals):
    levels = {"scorer": ["net"], "individuals": ["ann", "bob"], "bodyparts": NODES}
    levels = {x: y for x, y in levels.items() if animals > 1 or x != "individuals"}
    levels["coords"] = ["x", "y", "likelihood"]
    values = np.concatenate([POINTS, SCORES[..., None]], axis=-1)[-animals:].swapaxes(0, 1)
    columns = pd.MultiIndex.from_product(levels.values(), names=list(levels))
    return pd.DataFrame(values.reshape(7, -1), columns=columns)


@pytest.mark.parametrize("animals", [1, 2])
@pytest.mark.parametrize("form", ["table", "fixed"])
def test_deeplabcuts_hdf5_is_read_with_nothing_unpickled(tmp_path, monkeypatch, form, animals):
    pytest.importorskip("tables", reason="needs PyTables, with which DeepLabCut writes")
    deeplabcut(animals).to_hdf(tmp_path / "a.h5", key="df_with_missing", format=form)
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file["df_with_missing"].attrs["note"] = np.bytes_(f"cos\nmkdir\n(V{tmp_path}/ran\ntR.")
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.setattr(pickle, name, None)
    check(tmp_path / "a.h5", SEEN[-animals:])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("animals", [1, 2])
def test_a_column_added_to_deeplabcuts_table_has_its_name(tmp_path, animals):
    frame, below = deeplabcut(animals), [""] * (animals + 1)
    frame["set", *below] = "train"
    frame.to_csv(tmp_path / "a.csv")
    check(tmp_path / "a.csv", SEEN[-animals:])
    frame["mood", *below] = "calm"
    frame.to_csv(tmp_path / "a.csv")
    assert compsmc.read(tmp_path / "a.csv", labels="mood").labels[0].tolist() == ["calm"] * 7


def anipose():
    deep = np.concatenate(POINTS, axis=-1)[..., :3]
    notes = {"error": 3.5, "ncams": 2, "score": 0.9}
    columns = {
        f"{node}_{name}": values
        for place, node in enumerate(NODES)
        for name, values in (dict(zip("xyz", deep[:, place].T, strict=True)) | notes).items()
    }
    return deep, pd.DataFrame(columns).assign(M_00=1, M_12=0, center_2=0, fnum=range(7))


@pytest.mark.parametrize("centre", [None, "snout", "mean"])
def test_anipose_gives_only_coordinates_and_all_three_are_centred(read, centre):
    deep, frame = anipose()
    moved = {None: deep, "snout": (deep - deep[:, :1])[:, 1:], "mean": deep - deep.mean(1)[:, None]}
    data = read(frame.to_csv(index=False), centre=centre)
    np.testing.assert_allclose(data.ys[0], moved[centre].reshape(7, -1))


def test_a_model_that_left_depth_alone_still_does(read):
    deep, frame = anipose()
    layout = Layout(columns=("snout_z", "tail_base_x", "tail_base_z"), centre="snout")
    expected = [deep[:, 0, 2], deep[:, 2, 0] - deep[:, 0, 0], deep[:, 2, 2]]
    np.testing.assert_allclose(read(frame.to_csv(index=False), layout=layout).ys[0].T, expected)


@pytest.mark.parametrize("pose", [{"centre": "snout"}, {"heading": ["tail_base", "snout"]}])
def test_a_point_that_is_never_seen_is_named(read, pose):
    frame = deeplabcut(1)
    frame["net", "snout", "likelihood"] = 0.3
    with pytest.raises(ValueError, match=r"the point 'snout'.*--min-confidence"):
        read(frame.to_csv(), **pose)
    assert np.isfinite(read(frame.to_csv(), min_confidence=0.05, **pose).ys).all()
