import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import compsmc
from compsmc.data.frames import as_recordings

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

VALUES = np.random.default_rng(0).normal(size=(12, 3))
FRAME = pd.DataFrame(VALUES, columns=["a", "b", "u"])
LONG = FRAME.assign(trial=np.repeat(["x", "y"], 6), t=[0, 1, 2, 4, 5, 6] * 2)


def test_columns_are_matched_by_name():
    first = as_recordings([FRAME[:5], FRAME[5:][["u", "b", "a"]]])
    np.testing.assert_array_equal(np.vstack(first.ys), VALUES)
    later = as_recordings(FRAME[["b", "u", "a"]].assign(note="hi"), layout=first.layout)
    np.testing.assert_array_equal(later.ys, [VALUES])
    with pytest.raises(ValueError, match=r"`ys\[1\]` has no column 'u'"):
        as_recordings([FRAME, FRAME[["a", "b"]]], layout=first.layout)


@pytest.mark.parametrize("frame", [LONG, LONG.set_index(["trial", "t"]), LONG.convert_dtypes()])
def test_a_long_frame_reads_as_its_file(tmp_path, frame):
    LONG.to_csv(tmp_path / "a.csv", index=False)
    before, data, saved = frame.copy(), as_recordings(frame), compsmc.read(tmp_path / "a.csv")
    assert (data.names, data.layout, np.shape(data.ys)) == (saved.names, saved.layout, (2, 7, 3))
    np.testing.assert_array_equal(data.ys, saved.ys)
    for each in (data, saved, as_recordings(frame[:3])):
        each.ys[0][:] = 0
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize("inputs", ["u", ["u"], FRAME["u"], FRAME[["u"]], VALUES[:, 2:]])
def test_inputs_are_names_or_tables_or_arrays(inputs):
    ys = FRAME if isinstance(inputs, str | list) else FRAME[["a", "b"]]
    data = as_recordings(ys, inputs)
    np.testing.assert_array_equal(np.hstack([data.ys[0], data.inputs[0]]), VALUES)
    np.testing.assert_array_equal(as_recordings(ys, inputs, layout=data.layout).inputs, data.inputs)


def test_an_emission_says_that_a_column_of_whole_runs_is_meant_to_be_modelled():
    frame = FRAME.assign(lever=np.repeat([0, 1], 6))
    for emission in (None, "student_t"):
        with pytest.raises(ValueError, match=r"'lever'.*label"):
            as_recordings(frame, emission=emission)
    for emission in ("poisson", {"lever": "bernoulli"}):
        assert as_recordings(frame, emission=emission).layout.columns == tuple(frame)


def test_inputs_of_other_rows_are_refused():
    with pytest.raises(ValueError, match="different indexes"):
        as_recordings(FRAME[["a"]], FRAME["u"][::-1])


@pytest.mark.parametrize("name", [None, "speed", "time"])
def test_a_series_is_one_column_and_its_dates_are_the_clock(name):
    dates = pd.date_range("2024-01-01", periods=13, freq="100ms").delete(4)
    data = as_recordings(pd.Series(VALUES[:, 0], dates, name=name))
    np.testing.assert_array_equal(data.ys, [np.insert(VALUES[:, :1], 4, np.nan, axis=0)])
    assert data.rate == 10


@pytest.mark.parametrize("dtype", [object, "category", "string"])
def test_a_series_of_symbols(dtype):
    data = as_recordings(pd.Series(["b", None, "a", "b"], dtype=dtype), symbols=True)
    assert data.layout.symbols == (("0", ("a", "b")),)
    np.testing.assert_array_equal(data.ys[0][:, 0], [1, np.nan, 0, 1])


def test_arrays_are_left_alone_and_load_no_pandas():
    code = (
        "import sys, numpy; from compsmc.data.frames import as_recordings; "
        "print(as_recordings([numpy.ones((3, 2))]), 'pandas' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "None False\n"
