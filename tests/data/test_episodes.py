import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compsmc.data.episodes import cut, gather, padded

ONES = np.ones((3, 2))


def with_cell(value):
    table = ONES.copy()
    table[2, 1] = value
    return table


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([],), "`ys` is empty"),
        ((np.ones((0, 3, 2)),), "`ys` is empty"),
        (([ONES, np.ones((0, 2))],), r"`ys\[1\]` is empty"),
        ((ONES,), r"shape \(3, 2\). For a single episode, pass \[ys\]"),
        (([np.ones((3, 2, 2))],), r"`ys\[0\]` must have shape \[T, D\]"),
        (("data.csv",), "not str"),
        (([[["a", "b"]]],), r"`ys\[0\]` is not a table of real numbers"),
        (([ONES * 1j],), "complex"),
        (([ONES, np.ones((3, 4))],), r"`ys\[1\]` has 4 columns, but `ys\[0\]` has 2"),
        (([ONES, with_cell(-np.inf)],), r"`ys\[1\]` is -inf at step 2, column 1"),
        (([ONES], [with_cell(np.nan)]), r"`inputs\[0\]` is nan at step 2, column 1"),
        (([ONES], [ONES, ONES]), "`ys` has 1 episodes, but `inputs` has 2"),
        (([ONES], [ONES[:2]]), r"`ys\[0\]` has 3 steps, but `inputs\[0\]` has 2"),
        ((ONES[None], None, [4]), r"`lengths\[0\]` is 4"),
        ((ONES[None], None, [1, 1]), "`lengths` must be 1 integers"),
        (([np.ones((2, 5000))],), "5,000 columns"),
        (([np.broadcast_to(0.0, (10**9, 2))],), "2,000,000,000 values"),
    ],
)
def test_bad_episodes_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gather(*arguments)


def test_masked_cells_are_missing():
    masked = np.ma.masked_equal(with_cell(-999), -999)
    for ys in ([masked], masked[None]):
        np.testing.assert_array_equal(gather(ys).ys, with_cell(np.nan))


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.integers(1, 12))
def test_cutting_and_padding_lose_no_step(lengths, longest):
    steps = np.arange(sum(lengths), dtype=float)[:, None]
    whole = gather(np.split(steps, np.cumsum(lengths)[:-1]))
    pieces = cut(whole, longest)
    ys, _ = padded(pieces, np.arange(len(pieces.lengths)), longest)
    np.testing.assert_array_equal(ys[~np.isnan(ys)], steps[:, 0])
    assert set(whole.starts) <= set(pieces.starts)


@pytest.mark.parametrize("ys", [np.arange(3.0), [0.0, 1.0, 2.0], [np.arange(3.0)], (0, 1, 2)])
def test_a_plain_vector_is_one_episode_of_one_column(ys):
    episodes = gather(ys, inputs=np.ones(3))
    assert (episodes.ys.tolist(), episodes.inputs.shape) == ([[0], [1], [2]], (3, 1))
