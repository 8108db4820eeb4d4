import pytest

from compsmc.experiments import gumbel


@pytest.mark.long
@pytest.mark.optimised
def test_gumbel_softmax_recovers_three_shifts(run):
    (row,) = run(gumbel, sizes=(3,))["seeds"]
    assert row["modules"] > 0.99
