"""Which rows form an episode, and which columns are symbols or groups."""

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

VALUES = np.random.default_rng(0).normal(size=24).round(3)
ROWS = np.arange(24)
OUTER, INNER = np.array(["p", "q"])[ROWS // 12], ROWS // 4 % 3


def table(**columns):
    return pd.DataFrame(columns).assign(a=VALUES).to_csv(index=False)


@pytest.mark.parametrize("clock", [{}, {"t": ROWS % 4}, {"t": ROWS}], ids=["none", "own", "shared"])
@pytest.mark.parametrize("inner", ["trial", "session", "episode"])
@pytest.mark.parametrize("outer", ["subject", "Mouse ID", "cage"])
def test_an_ignored_column_still_keeps_episodes_apart(read, outer, inner, clock):
    data = read(table(**{outer: OUTER, inner: INNER}, **clock), ignore=outer)
    assert data.names == ["p/0", "p/1", "p/2", "q/0", "q/1", "q/2"]
    np.testing.assert_array_equal(data.ys, VALUES.reshape(6, 4, 1))


def test_an_ignored_label_splits_no_episode(read):
    assert read(table(trial=ROWS // 12, label=INNER), ignore="label").names == ["0", "1"]


def test_an_episode_that_comes_back_is_joined_only_if_asked(read):
    with pytest.raises(ValueError, match=r"row 14, column 'trial'.*--episode trial"):
        read(table(trial=INNER))
    assert list(map(len, read(table(trial=INNER), episode="trial").ys)) == [8, 8, 8]


def test_the_episodes_columns_can_be_named(read):
    text = table(cage=OUTER, bout=INNER)
    data = read(text, episode=["cage", "bout"])
    assert (len(data.ys), data.layout.columns) == (6, ("a",))
    assert read(text, layout=data.layout).names == data.names
    assert np.shape(read(table(trial=INNER), episode="none").ys) == (1, 24, 1)
    with pytest.raises(ValueError, match="no column 'bird'"):
        read(text, episode="bird")


def test_empty_lines_in_a_single_column_are_missing_values(read):
    with pytest.warns(
        RuntimeWarning, match="row 3: a row of empty cells is read as a missing frame"
    ):
        data = read("speed\n4\n\n2\n\n\n3\n")
    np.testing.assert_array_equal(data.ys[0][:, 0], [4, np.nan, 2, np.nan, np.nan, 3])
    assert len(read("speed\n4\n2\n\n").ys[0]) == 2
    assert read("speed\r\r\n4\r\r\n2\r\r\n3\r\r\n").ys[0][:, 0].tolist() == [4, 2, 3]


def test_an_index_that_starts_again_gets_a_warning(read):
    with pytest.warns(RuntimeWarning, match="the index skips or starts again"):
        assert read(pd.DataFrame({"a": VALUES}, ROWS % 12).to_csv()).layout.columns == ("a",)


@pytest.mark.parametrize(
    "units",
    ["s,mm,deg", "(s),(m/s),(°)", "[s],[N],[%]", ",px,px", "s,-,mV", "seconds,torr,furlongs"],
)
def test_a_row_of_units_is_no_frame(read, units):
    data = read(f"time,a,b\n{units}\n0,1,2\n1,3,4\n2,0,1\n")
    assert (data.layout.columns, data.ys[0].tolist()) == (("a", "b"), [[1, 2], [3, 4], [0, 1]])


def test_groups_name_each_episode_and_are_not_modelled(read):
    data = read(table(colony=OUTER, episode=ROWS // 4), groups="colony")
    assert (data.groups, data.layout.columns) == (list("pppqqq"), ("a",))
    assert read(table(colony=OUTER, episode=INNER), layout=data.layout).groups == list("pppqqq")
    assert read(table(episode=ROWS // 4), layout=data.layout).groups is None


def test_the_animals_are_known_even_where_their_column_is_left_out(read):
    text = table(animal=OUTER, episode=ROWS // 4)
    for options in ({}, {"ignore": "animal"}, {"episode": "episode"}):
        assert read(text, **options).animals == list("pppqqq")
    assert read(table(episode=ROWS // 4)).animals is None


@pytest.mark.parametrize(
    ("values", "seems"),
    [
        (ROWS // 12, "label"),
        (ROWS // 6 % 2 + 3, "label"),
        (ROWS + 100, "counter"),
        (ROWS % 16, "counter"),
        (np.abs(VALUES).cumsum(), "counter"),
    ],
)
def test_a_label_or_a_counter_is_modelled_only_if_the_user_says_so(read, values, seems):
    text = table(k=values)
    with pytest.raises(ValueError, match=rf"'k'.*{seems}.*--ignore k.*--measurements k.*--episode"):
        read(text)
    data = read(text, measurements="k")
    np.testing.assert_allclose(data.ys[0].T, [values, VALUES])
    assert read(text, layout=data.layout).layout.columns == ("k", "a")
    assert read(text, inputs="k").layout.columns == ("a",)


def test_sparse_counts_and_choices_are_no_labels(read):
    rng = np.random.default_rng(0)
    columns = {f"u{i}": rng.poisson(rate, 2000) for i, rate in enumerate((0.001, 0.05, 0.5, 9))}
    frame = pd.DataFrame(columns).assign(choice=rng.random(2000) < 0.9, still=7)
    assert read(frame.to_csv(index=False)).layout.columns == tuple(frame)


def test_symbols_are_coded_in_sorted_order_and_a_layout_codes_alike(read):
    first = read("t,call,a\n0,b,1\n1,10,2\n2,,0\n4,9,1\n", symbols="call")
    assert first.layout.symbols == (("call", ("9", "10", "b")),)
    np.testing.assert_array_equal(first.ys[0][:, 0], [2, 1, np.nan, np.nan, 0])
    later = "a,call\n1,b\n2,9\n"
    assert read(later, layout=first.layout).ys[0][:, 0].tolist() == [2, 0]
    assert read(later, symbols="call").laid_out(first.layout).ys[0][:, 0].tolist() == [2, 0]
    with pytest.raises(ValueError, match="row 3, column 'call': the model has no symbol 'z'"):
        read(later.replace("9", "z"), layout=first.layout)
    with pytest.raises(ValueError, match="frame 1, column 'call': the model has no symbol 'z'"):
        read(later.replace("9", "z"), symbols="call").laid_out(first.layout)


@pytest.mark.parametrize("symbols", ["call", True])
@pytest.mark.parametrize("text", ["call\nb\na\nc\na\n", "episode,call\n1,b\n1,a\n1,c\n1,a\n"])
def test_a_file_may_hold_nothing_but_symbols(read, text, symbols):
    data = read(text, symbols=symbols)
    assert (data.layout.columns, data.ys[0][:, 0].tolist()) == (("call",), [1, 0, 2, 0])


def test_a_first_symbol_that_recurs_is_no_header(read):
    assert read("a\nb\na\nb\n", symbols=True).ys[0][:, 0].tolist() == [0, 1, 0, 1]


def test_text_that_was_not_called_symbols_names_both_ways_out(read):
    with pytest.raises(ValueError, match=r"--ignore.*--emission call=categorical"):
        read("a,call\n1,b\n2,c\n")
