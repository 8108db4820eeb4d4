"""Which column is the clock, and which of its steps are gaps."""

import logging

import numpy as np
import pandas as pd
import pytest

import compsmc
from compsmc.data.recordings import Layout

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

FRAMES = np.arange(90)
VALUES = np.random.default_rng(0).normal(size=(90, 3)).round(3)
KEPT = np.delete(FRAMES, [17, 50, 51, 52])


def table(clocks, rows=FRAMES):
    return pd.DataFrame(clocks).assign(a=VALUES[:, 0]).iloc[rows].to_csv(index=False)


def check(data, rows=FRAMES):
    assert data.layout.columns == ("a",)
    np.testing.assert_array_equal(data.ys[0][:, 0], np.where(np.isin(FRAMES, rows), *WHOLE))


WHOLE = VALUES[:, 0], np.nan
JITTER = np.random.default_rng(1).uniform(-0.2, 0.2, 90)
CLOCKS = {
    **{f"{hz} Hz to 0.01 s": (FRAMES / hz).round(2) for hz in (15, 24, 29.97, 30, 40, 50, 60)},
    **{f"{hz} Hz to 1 ms": (3 + FRAMES / hz).round(3) for hz in (30, 120, 240, 300)},
    "cut, not rounded": np.floor(FRAMES / 0.6 + 1e-9) / 100,
    "whole milliseconds": (FRAMES * 1000 / 60).round().astype(int),
    "jitter": (FRAMES + JITTER) / 30,
    "Unix seconds": (1.7e9 + FRAMES / 30).round(3),
    "Unix nanoseconds": 1_700_000_000_000_000_000 + FRAMES * 33_333_333,
}


@pytest.mark.parametrize("rows", [FRAMES, KEPT], ids=["whole", "dropped"])
@pytest.mark.parametrize("clock", CLOCKS)
def test_rounding_and_jitter_are_no_gaps_but_dropped_frames_are(read, clock, rows):
    check(read(table({"time": CLOCKS[clock]}, rows)), rows)


@pytest.mark.parametrize("rate", [70, 75, 80, 90])
def test_a_rate_near_the_last_digit_is_asked_for(read, rate):
    text = table({"time": (FRAMES / rate + 1e-4).round(2)})
    with pytest.raises(ValueError, match=r"ambiguous.*--rate"):
        read(text)
    check(data := read(text, rate=rate))
    assert data.rate == rate


@pytest.mark.parametrize("rate", [50, 60])
def test_a_timer_of_64_ticks_a_second_invents_no_gaps(read, rate):
    text = table({"time_ms": (np.floor(FRAMES / rate * 64) / 0.064).round()})
    with pytest.raises(ValueError, match=r"too coarse.*--rate"):
        read(text)
    check(read(text, rate=rate))


def test_a_counter_tells_its_gaps_however_many_they_are(read):
    rows = np.unique([0, 89, *np.random.default_rng(3).choice(90, 35)])
    check(read(table({"frame": FRAMES}, rows)), rows)


def test_uneven_times_invent_no_frames(read):
    times = np.random.default_rng(2).exponential(size=90).cumsum()
    with pytest.warns(RuntimeWarning, match="unevenly spaced"):
        check(read(table({"time": times})))


@pytest.mark.parametrize(
    ("name", "rate"),
    [
        ("Time (s)", 0.25),
        ("time_ms", 250),
        ("t [ms]", 250),
        ("Time/s", 0.25),
        ("Elapsed Time (sec)", 0.25),
        ("Frame #", None),
        ("frame_number", None),
        ("Unnamed: 0", None),
        ("index", None),
    ],
)
def test_a_clock_is_known_by_its_usual_names(read, name, rate):
    check(data := read(table({name: 4 * FRAMES}, KEPT)), KEPT)
    assert data.rate == rate


def test_a_second_clock_is_not_modelled_and_tells_the_rate(read):
    check(
        data := read(table({"": FRAMES, "frame": FRAMES + 5, "Time (s)": FRAMES / 25}, KEPT)), KEPT
    )
    assert data.rate == 25


def test_the_row_of_units_tells_the_rate(read):
    check(data := read(table({"time": 20 * FRAMES}).replace("time,a\n", "time,a\nms,mm\n")))
    assert data.rate == 50


def test_another_rising_column_is_asked_about_until_it_is_named(read):
    text = table({"Zeit": FRAMES / 10}, KEPT)
    with pytest.raises(ValueError, match=r"'Zeit' rises steadily.*--time"):
        read(text)
    check(data := read(text, time="zeit"), KEPT)
    check(read(text, layout=data.layout), KEPT)


def test_the_times_of_mere_events_tell_no_rate(read):
    times = np.random.default_rng(2).exponential(np.repeat([1, 3], 45)).cumsum()
    data = read(table({"session": FRAMES // 45, "t": FRAMES, "time (s)": times}))
    assert (data.rate, data.layout.columns) == (None, ("a",))


def test_rows_are_sorted_only_by_a_clock_that_was_named(read):
    text = table({"frame": FRAMES}, order := np.roll(KEPT, 9))
    with pytest.raises(ValueError, match=r"rows 10 and 11 go backwards.*--ignore frame.*--time"):
        read(text)
    check(read(text, time="frame"), KEPT)
    np.testing.assert_array_equal(read(text, ignore="frame").ys[0][:, 0], VALUES[order, 0])


def test_one_double_step_in_a_clocks_last_digit_is_asked_about(read):
    text = table({"time": FRAMES / 10}, rows := np.delete(FRAMES, 40))
    with pytest.raises(ValueError, match=r"too coarse.*--rate"):
        read(text)
    check(read(text, rate=10), rows)
    check(read(table({"time": FRAMES / 25}, rows)), rows)


@pytest.mark.parametrize("name", ["time", "t", "Time (s)"])
def test_recordings_at_other_rates_are_refused_with_both(read, tmp_path, name):
    slow, same, fast = (
        read(table({name: (FRAMES / hz).round(4)}), f"{hz}.csv") for hz in (30, 29.97, 120)
    )
    paths = [tmp_path / f"{hz}.csv" for hz in (30, 29.97, 120)]
    joined = [pd.read_csv(x).assign(episode=x.stem) for x in paths]
    assert len(compsmc.read(paths[:2]).ys) == len(same.laid_out(slow.layout).ys) + 1
    for attempt in (
        lambda: compsmc.read(paths),
        lambda: compsmc.read(pd.concat(joined, ignore_index=True)),
        lambda: compsmc.read(paths[2], layout=slow.layout),
        lambda: compsmc.read(paths[2], layout=slow.layout, rate=120),
        lambda: compsmc.read(paths[2], rate=30),
        lambda: fast.laid_out(slow.layout),
    ):
        with pytest.raises(ValueError, match=r"(?=.* at 120 Hz)(?=.* at (30|29.97) Hz)"):
            attempt()
    check(read(table({"time": FRAMES * 1000 / 30}), layout=slow.layout))
    check(read(table({"frame": FRAMES}), layout=slow.layout))


@pytest.mark.parametrize("rows", [FRAMES, KEPT], ids=["whole", "dropped"])
@pytest.mark.parametrize(
    ("step", "pattern"),
    [
        *(("1D", x) for x in ("%Y%m%d", "%y%m%d", "%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y")),
        *(("1D", x) for x in ("%d/%m/%y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y")),
        *(("1h", x) for x in ("%Y%m%d%H", "%Y%m%d%H%M", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p")),
        *(("1s", x) for x in ("%Y%m%d%H%M%S", "%Y%m%dT%H%M%S", "%H%M%S")),
        *(("1s", x) for x in ("%H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%Y-%m-%dT%H:%M:%SZ", "%c")),
        *(("40ms", x) for x in ("%Y-%m-%d %H:%M:%S.%f+01:00", "%H:%M:%S,%f", "%M:%S.%f")),
        *(("1MS", x) for x in ("%Y-%m", "%Y%m", "%Y-%m-%d", "%b %Y")),
        ("1min", "%H:%M"),
        ("1B", "%Y-%m-%d"),
    ],
)
def test_dates_and_times_in_their_usual_spellings(read, step, pattern, rows):
    start = "2023-12-02 23:59:58" if "%M:" in pattern[1:] else "2023-12-02 22:58:58"
    stamps = pd.date_range(start, periods=90, freq=step).strftime(pattern)
    check(read(table({"timestamp": stamps}, rows)), rows)


@pytest.mark.parametrize(
    "clocks",
    [
        {"step": np.abs(VALUES[:, 1])},
        {"t": FRAMES, "step": np.abs(VALUES[:, 1])},
        {"time": FRAMES / 10, "step": (VALUES[:, 1] > 0).astype(int)},
        {"time": FRAMES / 10, "T": 290 + VALUES[:, 1]},
        {"step": VALUES[:, 1].argsort()},
        {"T": 290 + VALUES[:, 1]},
        {"T (K)": 290 + VALUES[:, 1]},
    ],
)
def test_a_measurement_that_is_named_like_a_clock_stays_one(read, clocks):
    data, name = read(table(clocks)), list(clocks)[-1]
    assert data.layout.columns == (name, "a")
    np.testing.assert_array_equal(data.ys[0], np.column_stack([clocks[name], VALUES[:, 0]]))


def test_a_date_and_a_time_of_day_are_one_clock(read):
    stamps = pd.date_range("2024-05-20", periods=90, freq="8h")
    check(read(table({"Date": stamps.strftime("%d.%m.%Y"), "Time": stamps.time}, KEPT)), KEPT)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("time", VALUES[:, 1] + FRAMES * 1e-6),
        ("t", VALUES[:, 1] + FRAMES * 1e-6),
        ("T", 20 + FRAMES / 2),
    ],
)
def test_what_may_be_a_clock_or_a_measurement_is_asked_about(read, name, values):
    text = table({name: values})
    with pytest.raises(ValueError, match=rf"ambiguous.*--ignore {name}.*--measurements {name}"):
        read(text)
    np.testing.assert_array_equal(read(text, measurements=name).ys[0].T, [values, VALUES[:, 0]])


def test_a_model_that_took_a_clock_for_a_measurement_still_does(read):
    layout = Layout(columns=("Time (s)", "a"), min_confidence=0.5)
    data = read(table({"Time (s)": FRAMES / 4}, KEPT), layout=layout)
    np.testing.assert_array_equal(data.ys[0], np.column_stack([FRAMES / 4, VALUES[:, 0]])[KEPT])


def test_one_line_says_how_a_file_was_read(read, caplog):
    with caplog.at_level(logging.INFO, "compsmc"):
        read(table({"trial": FRAMES // 45, "Time (s)": FRAMES % 45 / 20}, KEPT))
    assert caplog.messages == [
        "2 episodes by 'trial', frames by 'Time (s)' at 20.0 Hz; 90 frames, 4 of them gaps; "
        "columns (1): a"
    ]
