import numpy as np
import pytest

from compsmc.experiments.baselines import ngrams


def test_kneser_ney_matches_a_count_by_hand_and_sums_to_one():
    # After 0 came 1 twice and 2 once. Of the five different pairs, one ends in 1.
    model = ngrams.kneser_ney([[0, 1, 0, 1, 0, 2, 2]], 3, 2, discount=0.5)
    alone = (1 - 0.5 + 0.5 * 3 / 3) / 5
    assert model((0,), 1) == pytest.approx((2 - 0.5 + 0.5 * 2 * alone) / 3)
    longer = ngrams.kneser_ney(np.random.default_rng(0).integers(3, size=(5, 20)).tolist(), 4, 4)
    for context in ((-1, -1, 0), (0, 1, 2), (3, 3, 3)):
        assert sum(longer(context, x) for x in range(4)) == pytest.approx(1)
