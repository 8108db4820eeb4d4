"""Small files that are easy to misread. Each gives its right result, or a question."""

import numpy as np
import pandas as pd
import pytest

import compsmc

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
POINTS = "nose.x nose.y tail.x tail.y"
ACTIONS = "action.0 action.1"
# The episodes' lengths, and the columns.
READ = {
    "anipose.csv": ([20], "nose_x nose_y nose_z tail_x tail_y tail_z"),
    "bare_likelihood.csv": ([30], "x y"),
    "clock_and_values.npz": ([40], "y"),
    "coarse_timer.csv": ([40], "a"),
    "confidence_suffix.csv": ([30], "nose_x nose_y"),
    "lerobot_many_actions/meta/info.json": ([20] * 3, " ".join(f"action.{i}" for i in range(8))),
    "lerobot_named_state/meta/info.json": ([20] * 3, "actions.0 actions.1"),
    "minari_jpeg_frames/data/metadata.json": ([20] * 3, ACTIONS),
    "offset.nwb": ([40], POINTS),
    "one_column_gaps.csv": ([40], "a"),
    "pose_3d.csv": ([20], "nose.x nose.y nose.z tail.x tail.y tail.z"),
    "pose_with_set_column.csv": ([20], POINTS),
    "smoother_variances.csv": ([40], POINTS),
    "step_is_data.csv": ([40], "step angle"),
    "trials_of_two_subjects.csv": ([10] * 4, "a b"),
    "unseen_tail.csv": ([60], "nose.x nose.y spine.x spine.y tail.x tail.y"),
}
_PLAIN = "clock_with_unit", "dates_as_numbers", "iso_times", "rounded_clock", "saved_index"
READ |= {f"{name}.csv": ([40], "a b") for name in (*_PLAIN, "units_row")}


@pytest.fixture
def fault(data_file):
    return lambda name: (
        data_file(f"faults/{name}").parents[1] if "/" in name else data_file(f"faults/{name}")
    )


@pytest.mark.parametrize("name", READ)
def test_it_is_read(fault, name):
    data = compsmc.read(fault(name))
    assert (list(map(len, data.ys)), " ".join(data.layout.columns)) == READ[name]
    assert len(data.layout.inputs) == (0 if "/" not in name else 8 if "many" in name else 3)


@pytest.mark.parametrize(
    ("name", "flag", "answer", "lengths"),
    [
        ("wrapping_counter.csv", "--ignore frame", {"ignore": "frame"}, [40]),
        ("rounded_99_hz.csv", "--rate", {"rate": 99}, [200]),
        ("day_or_month.csv", "--ignore date", {"ignore": "date", "measurements": "a"}, [12]),
        ("episode_id.csv", "--episode", {"episode": "episode_id"}, [20] * 3),
        ("track_id.csv", "--episode", {"episode": "track_id"}, [20] * 3),
    ],
)
def test_it_is_asked_about(fault, name, flag, answer, lengths):
    with pytest.raises(ValueError, match=flag):
        compsmc.read(fault(name))
    data = compsmc.read(fault(name), **answer)
    assert list(map(len, data.ys)) == lengths
    np.testing.assert_array_equal(np.vstack(data.ys), pd.read_csv(fault(name)).iloc[:, 1:])


@pytest.mark.parametrize("name", ["bouts_in_a_table.csv", "named_bouts.txt"])
def test_a_bout_may_follow_its_name(fault, name):
    data = compsmc.read(fault(name), symbols=True, episode="each")
    assert list(map(len, data.ys)) == [18, 16, 18, 16]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("lerobot_chunked_actions/meta/info.json", "chunks of several actions"),
        ("minari_parquet/data/metadata.json", "Parquet.*data_format='hdf5'"),
    ],
)
def test_it_is_refused_with_the_cause(fault, name, cause):
    with pytest.raises(ValueError, match=cause):
        compsmc.read(fault(name))
