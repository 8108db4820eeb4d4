"""What rounding and resampling leave in a recording is told from what happened in it."""

import numpy as np
import pytest

from compsmc.modular.starts.ties import find_copies, measure_rounding

NOISE = np.random.default_rng(0).standard_normal((3000, 3))


def test_rounding_hides_about_sheppards_variance_and_other_columns_none():
    ys = np.c_[1.5 * np.round(NOISE[:, 0] / 1.5), NOISE[:, 1], np.ones(3000), np.full(3000, np.nan)]
    found = measure_rounding(ys)
    assert found[0] == pytest.approx(1.5**2 / 12, rel=0.5)
    assert not found[1:].any()


def test_repeated_and_interpolated_frames_are_copies():
    steps = np.arange(3000)
    assert np.array_equal(find_copies(NOISE[steps // 2]), steps % 2 == 1)
    lines = np.transpose([np.interp(steps / 3, steps, x) for x in NOISE.T])
    assert np.array_equal(find_copies(lines)[1:], steps[1:] % 3 != 1)


@pytest.mark.parametrize(
    "ys",
    [
        NOISE,
        NOISE.round(),
        NOISE[:100].repeat(30, axis=0),
        NOISE * (np.arange(3000) % 10 < 5)[:, None],
        NOISE[np.arange(3000) // 5 % 3].cumsum(axis=0),
        np.full((20, 2), np.nan),
        NOISE[:1],
    ],
    ids=["noise", "chance", "rests", "pauses at zero", "ramps", "missing", "one frame"],
)
def test_other_frames_are_not(ys):
    assert not find_copies(ys).any()
