import jax
import numpy as np
import pytest

from compsmc import filter as smc
from compsmc import plot
from tests.filter.models import KEY, WALK


def test_diagnostics_draws_the_run_and_marks_its_failure():
    out = smc.run(KEY, WALK, 1.0, [0.0, 1.0, np.inf, 0.5], 50)
    top, bottom = plot.diagnostics(out).axes
    np.testing.assert_array_equal(top.lines[0].get_ydata(), out.ess)
    assert bottom.lines[0].get_ydata()[1] == out.increments[1]
    assert [segment[0, 0] for segment in top.collections[0].get_segments()] == [2]
    with pytest.raises(ValueError, match="batch of runs"):
        plot.diagnostics(jax.tree.map(lambda x: x[None], out))


def test_a_fan_lays_predictions_end_to_end():
    draws = np.arange(3)[:, None] + np.linspace(0, 1, 201)
    (axes,) = plot.fan(draws, draws[:2] + 10, ys=[1, None, 2], times=np.arange(5) * 7).axes
    assert axes.lines[1].get_xydata().tolist() == [[21, 10.5], [28, 11.5]]
    band = axes.collections[0].get_paths()[0].vertices
    np.testing.assert_allclose(np.unique(band[band[:, 0] == 7, 1]), [1.025, 1.975])
    with pytest.raises(ValueError, match="Pick one entry"):
        plot.fan(draws[..., None])
    with pytest.raises(ValueError, match="`times` has 2 entries"):
        plot.fan(draws, times=[0, 1])
