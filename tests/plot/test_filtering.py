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
