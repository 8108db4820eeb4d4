import h5py
import numpy as np
import pandas as pd
import pytest

import compsmc

RNG = np.random.default_rng(0)
ACTIONS = [RNG.normal(size=(steps, 2)).astype("f") for steps in (4, 3, *[2] * 9)]
STATES = [RNG.normal(size=(len(x) + 1, 3)).astype("f") for x in ACTIONS]


def check(data):
    for found, saved in zip(data.ys + data.inputs, ACTIONS + [x[:-1] for x in STATES], strict=True):
        np.testing.assert_array_equal(found, saved)


def minari(folder):
    (folder / "data").mkdir()
    with h5py.File(folder / "data/main_data.hdf5", "w") as file:
        for number, (actions, states) in enumerate(zip(ACTIONS, STATES, strict=True)):
            episode = file.create_group(f"episode_{number}")
            episode["actions"], episode["rewards"] = actions, actions[:, 0]
            episode["observations/goal"], episode["observations/place"] = (
                states[:, :2],
                states[:, 2],
            )
            episode["observations/pixels"] = np.zeros((len(states), 4, 4, 3), np.uint8)
            episode["observations/view"] = np.uint8([[0xFF, 0xD8, 0xFF, 0xE0, 7]] * len(states))
    return folder / "data/main_data.hdf5"


def lerobot(number):
    frames = np.arange(len(ACTIONS[number]))
    vectors = {"action": list(ACTIONS[number]), "observation.state": list(STATES[number][:-1])}
    clocks = {"timestamp": np.float32(frames / 30), "frame_index": frames, "index": frames}
    rest = {
        "episode_index": number,
        "task_index": 7,
        "observation.image": [{"bytes": b"x"}] * len(frames),
    }
    return pd.DataFrame(vectors | clocks | rest)


def test_a_minari_dataset_is_read_by_its_folder_or_its_file(tmp_path):
    path = minari(tmp_path)
    check(data := compsmc.read(tmp_path))
    assert data.names[10] == "episode_10"
    assert data.layout.inputs == ("observation.goal.0", "observation.goal.1", "observation.place")
    check(compsmc.read(path, layout=data.layout))
    for options in ({"inputs": "observation.place"}, {"ignore": data.layout.inputs[:2]}):
        layout = compsmc.read(path, **options).layout
        assert (layout.columns, layout.inputs) == (("action.0", "action.1"), ("observation.place",))
    with h5py.File(path, "a") as file:
        del file["episode_1/observations/place"]
    with pytest.raises(ValueError, match="episode_1 has other actions or observations"):
        compsmc.read(path)


def test_what_minari_itself_writes_is_read(tmp_path, monkeypatch):
    package = pytest.importorskip("minari", reason="needs the package minari")
    spaces = pytest.importorskip("gymnasium.spaces")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    flags = [
        dict.fromkeys(("rewards", "terminations", "truncations"), [0] * len(x)) for x in ACTIONS
    ]
    buffers = [
        package.data_collector.EpisodeBuffer(observations=states, actions=actions, **rest)
        for actions, states, rest in zip(ACTIONS, STATES, flags, strict=True)
    ]
    boxes = {"action_space": spaces.Box(-9, 9, (2,)), "observation_space": spaces.Box(-9, 9, (3,))}
    with pytest.warns(UserWarning):
        package.create_dataset_from_buffers("own-v0", buffers, data_format="hdf5", **boxes)
    check(compsmc.read(tmp_path / "own-v0"))


@pytest.mark.parametrize("files", [[[x] for x in range(11)], [range(11)]], ids=["v2", "v3"])
def test_a_lerobot_dataset_is_read(tmp_path, files):
    for folder in ("meta", "data/chunk-000"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "meta/info.json").write_text("{}")
    for place, numbers in enumerate(files):
        pd.concat(map(lerobot, numbers)).to_parquet(
            tmp_path / f"data/chunk-000/{place:03}.parquet", index=False
        )
    check(data := compsmc.read(tmp_path))
    assert (data.rate, data.names[10], data.layout.columns) == (30, "10", ("action.0", "action.1"))
    assert compsmc.read(tmp_path, groups="task_index").groups == ["7"] * 11


def test_lerobots_other_views_of_an_action_are_left_out_and_chunks_are_refused(tmp_path):
    frame, path = lerobot(0).rename(columns={"observation.state": "state"}), tmp_path / "a.parquet"
    frame.assign(**{"action.speed": frame.action, "state.grip": 1.0}).to_parquet(path)
    layout = compsmc.read(path).layout
    assert (layout.columns, len(layout.inputs)) == (("action.0", "action.1"), 3)
    frame.assign(action=[[[1.0, 2.0], [3.0, 4.0]]] * len(frame)).to_parquet(path)
    with pytest.raises(ValueError, match="chunks of several actions"):
        compsmc.read(path)


def test_a_missing_action_is_a_gap_and_other_faults_are_named(tmp_path):
    def read(frame):
        frame.to_parquet(tmp_path / "episode.parquet")
        return compsmc.read(tmp_path / "episode.parquet")

    frame = lerobot(0)
    gapped = read(frame.assign(action=[[1.0, 2.0], None, [3.0, 0.0], [0.0, 1.0]]))
    np.testing.assert_array_equal(gapped.ys[0][:3], [[1, 2], [np.nan] * 2, [3, 0]])
    with pytest.raises(ValueError, match="row 2: 'action' has fewer than 2 values"):
        read(frame.assign(action=[[1.0, 2.0], [0.0, 0.0], [3.0], [0.0, 1.0]]))
    with pytest.raises(ValueError, match="no observations that are vectors"):
        read(frame.drop(columns="observation.state"))
