import pickle

import h5py
import numpy as np
import pandas as pd
import pytest

import compsmc
from compsmc.data.recordings import Layout

NAN = np.nan
DEEPLABCUT = """scorer,net,net,net,net,net,net
bodyparts,nose,nose,nose,tail,tail,tail
coords,x,y,likelihood,x,y,likelihood
0,1.5,2,0.9,3,4,0.3
1,0.0,0.0,0.0,7,8,1.0
"""
SLEAP = """track,frame_idx,instance.score,tail.score,tail.y,tail.x,nose.x,nose.y,nose.score
,1,nan,1.02,4,3,1,2,
,4,0.9,0.1,8,7,nan,nan,nan
"""


def written(path, text):
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    "text", [DEEPLABCUT, "Title\n" + DEEPLABCUT.replace(",", ";").replace(".", ",")]
)
def test_deeplabcut_loses_its_doubtful_and_unfound_points(tmp_path, text):
    path = written(tmp_path / "video", text)
    data = compsmc.read(path)
    assert data.layout.columns == ("nose.x", "nose.y", "tail.x", "tail.y")
    np.testing.assert_array_equal(data.ys, [[[1.5, 2, NAN, NAN], [NAN, NAN, 7, 8]]])
    np.testing.assert_array_equal(
        compsmc.read(path, min_confidence=0).ys, [[[1.5, 2, 3, 4], [NAN, NAN, 7, 8]]]
    )
    assert compsmc.read(path, ignore="tail").layout.columns == ("nose.x", "nose.y")


def test_each_of_deeplabcuts_individuals_is_an_episode(tmp_path):
    text = DEEPLABCUT.replace("tail", "nose").replace("body", "individuals,a,a,a,b,b,b\nbody")
    data = compsmc.read(written(tmp_path / "video.csv", text))
    assert data.names == ["a", "b"]
    np.testing.assert_array_equal(data.ys, [[[1.5, 2], [NAN, NAN]], [[NAN, NAN], [7, 8]]])


def test_frames_left_out_of_a_sleap_file_are_gaps_as_in_its_hdf5(tmp_path):
    expected = np.full((5, 4), NAN)
    expected[1] = 1, 2, 3, 4
    tracks, scores = np.full((2, 2, 2, 5), NAN), np.full((2, 2, 5), NAN)
    tracks[0, :, :, 1], tracks[0, :, 1, 4], scores[0, 1, 4] = [[1, 3], [2, 4]], [7, 8], 0.1
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(tracks=tracks, point_scores=scores, node_names=[b"nose", b"tail"])
    data = compsmc.read([tmp_path / "a.h5", written(tmp_path / "b.csv", SLEAP)])
    np.testing.assert_array_equal(data.ys, [expected, expected])
    assert data.times[1].tolist() == [0, 1, 2, 3, 4]


def test_untracked_animals_in_one_frame_are_refused(tmp_path):
    with pytest.raises(
        ValueError, match=r"rows 2 and 3 have the same time in one episode or track"
    ):
        compsmc.read(written(tmp_path / "a.csv", SLEAP.replace(",4,0.9", ",1,0.9")))


@pytest.mark.parametrize("centre", [None, "ear", "mean"])
def test_a_centred_and_turned_pose_ignores_place_and_direction(tmp_path, centre):
    rng, body = np.random.default_rng(0), np.array([0, 3, 2 + 1j])
    moved = body * np.exp(2j * np.pi * rng.random((6, 1))) + rng.normal(size=(6, 2)) @ [[9], [9j]]
    header = ",".join(f"{part}_{axis}" for part in ("tail", "nose", "ear") for axis in "xy")
    np.savetxt(tmp_path / "a.csv", moved.view(float), delimiter=",", header=header, comments="")
    data = compsmc.read(tmp_path / "a.csv", centre=centre, heading=["tail", "nose"])
    origin = {None: 0, "ear": body[2], "mean": body.mean()}[centre]
    expected = dict(zip(header.split(","), (body - origin).view(float), strict=True))
    np.testing.assert_allclose(data.ys[0], [[expected[x] for x in data.layout.columns]] * 6)
    assert "nose_y" not in data.layout.columns
    np.testing.assert_array_equal(compsmc.read(tmp_path / "a.csv", layout=data.layout).ys, data.ys)
    with pytest.raises(ValueError, match="not centred and turned as the model's"):
        compsmc.read(tmp_path / "a.csv").laid_out(data.layout)


@pytest.mark.parametrize("pose", [{"centre": "hip"}, {"heading": ["hip", "nose"]}])
@pytest.mark.parametrize("doubted", ["hip", "nose"])
def test_the_other_points_count_where_one_that_centres_or_turns_is_doubtful(read, pose, doubted):
    rng, parts = np.random.default_rng(0), ["hip", "nose", "ear", "paw"]
    turns = np.exp(1j * rng.normal(size=(9, 1)))
    points = np.array([0, 3, 2 + 1j, -1j]) * turns + rng.normal(size=(9, 2)) @ [[9], [9j]]
    frame = pd.DataFrame(points.view(float), columns=[f"{x}.{y}" for x in parts for y in "xy"])
    whole = read(frame.to_csv(index=False), **pose)
    frame[f"{doubted}.likelihood"] = np.where(lost := np.isin(range(9), [0, 4, 5]), 0.1, 0.9)
    frame.loc[lost, f"{doubted}.x"] = 500
    own = [name.startswith(doubted) for name in whole.layout.columns]
    expected = np.where(np.outer(lost, own), NAN, whole.ys[0])
    np.testing.assert_allclose(read(frame.to_csv(index=False), **pose).ys[0], expected, atol=1e-9)


@pytest.mark.parametrize(("point", "note"), [("nose_", "conf"), ("", "likelihood")])
def test_a_confidence_is_no_measurement_unless_a_model_took_it_for_one(read, point, note):
    text = f"{point}x,{point}y,{point}{note}\n1,2,0.9\n3,4,0.2\n"
    np.testing.assert_array_equal(read(text).ys, [[[1, 2], [NAN, NAN]]])
    layout = Layout(columns=tuple(text.split()[0].split(",")), min_confidence=0.5)
    assert read(text, layout=layout).ys[0].tolist() == [[1, 2, 0.9], [3, 4, 0.2]]


@pytest.mark.parametrize("header", ["x,y,quality", "nose_x,nose_y,nose_s2", "x,y,x_var"])
def test_what_may_be_a_confidence_or_a_variance_is_asked_about(read, header):
    name = header.split(",")[-1]
    with pytest.raises(ValueError, match=f"confidence or a variance.*--ignore {name}"):
        read(f"{header}\n1,2,0.9\n3,4,{0.2 if name == 'quality' else 7}\n")


def test_hundreds_of_short_tracks_are_not_padded_to_their_video(read):
    rows = (f"t{i // 3},{i // 3 * 5000 + i % 3},0.9,{i % 7},1,0.9" for i in range(1800))
    data = read("track,frame_idx,instance.score,a.x,a.y,a.score\n" + "\n".join(rows))
    assert (np.shape(data.ys), data.times[2].tolist()) == ((600, 3, 2), [10000, 10001, 10002])


def test_numpys_layouts_agree(tmp_path):
    ys = [np.arange(6.0).reshape(3, 2), np.ones((1, 2))]
    np.save(tmp_path / "padded.npy", [ys[0], np.pad(ys[1], ((0, 2), (0, 0)), constant_values=NAN)])
    np.savez_compressed(tmp_path / "apart.npz", *ys)
    np.savez(tmp_path / "joined.npz", X=np.vstack(ys), doc_range=[0, 3, 4], z=[0, 0, -1, 2])
    for path in tmp_path.iterdir():
        np.testing.assert_equal(compsmc.read(path).ys, ys)
    assert compsmc.read(tmp_path / "joined.npz", labels="z").labels[0].tolist() == ["0", "0", ""]


def test_pickles_are_refused_with_the_way_to_convert_them(tmp_path):
    ragged = np.array([np.ones((3, 2)), np.ones((1, 2))], object)
    np.savez(tmp_path / "a.npz", ys=ragged)
    np.save(tmp_path / "b.npy", ragged)
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=rf"{path.name}.*pickled.*np\.savez"):
            compsmc.read(path)
    (tmp_path / "c").write_bytes(pickle.dumps(ragged))
    with pytest.raises(ValueError, match="is a pickle"):
        compsmc.read(tmp_path / "c")


def test_damaged_and_oversized_binary_files_are_named(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((50, 2)))
    np.savez(tmp_path / "b.npz", np.ones((50, 2)))
    with h5py.File(tmp_path / "c.h5", "w") as file:
        file["tracks"] = np.ones(400)
    with pytest.raises(ValueError, match="not a SLEAP, DeepLabCut"):
        compsmc.read(tmp_path / "c.h5")
    for path in list(tmp_path.iterdir()):
        path.write_bytes(path.read_bytes()[:300])
        with pytest.raises(ValueError, match=f"{path.name} is damaged"):
            compsmc.read(path)
    with (tmp_path / "huge.npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12, 2)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(ValueError, match=r"huge\.npy is damaged.*greater than file size"):
        compsmc.read(tmp_path / "huge.npy")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("sleap.analysis.h5", "sleap_mouse.analysis.csv"),
        ("mocap6_bnpy.npz", "wide_mocap6_sensor.csv"),
    ],
)
def test_the_tools_own_files_agree_across_formats(data_file, one, other):
    first = compsmc.read(data_file(f"recordings/formats/{one}"))
    second = compsmc.read(data_file(f"recordings/formats/{other}"), layout=first.layout)
    np.testing.assert_allclose(np.vstack(first.ys), np.vstack(second.ys), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("dlc_3row_single.csv", (1, 97, 28)),
        ("dlc_4row_multi.csv", (2, 97, 28)),
        ("sleap_minimal.analysis.csv", (1, 1, 4)),
    ],
)
def test_the_tools_own_files_keep_every_frame(data_file, name, shape):
    assert np.shape(compsmc.read(data_file(f"recordings/formats/{name}")).ys) == shape
