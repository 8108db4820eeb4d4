import numpy as np
import pytest
from scipy.stats import kstest

import compsmc
from tests.modular.tiny import INPUTS, YS, random_model


def novelty(model, ys, inputs):
    return np.array([result.novelty for result in compsmc.infer(model, ys, inputs=inputs)])


@pytest.mark.slow
@pytest.mark.optimised
def test_novelty_is_uniform_on_familiar_episodes_and_high_on_others():
    rng, model = np.random.default_rng(0), random_model()
    inputs = rng.standard_normal((556, 12, 1))
    ys = np.stack([sample.ys for sample in compsmc.sample(model, inputs=inputs)])
    model = compsmc.calibrate(model, ys[300:], inputs=inputs[300:])
    ys, inputs = ys[:300], inputs[:300]
    sparse = np.where(rng.random((300, 12, 1)) < 0.4, ys, np.nan)
    for shown in (ys, ys[:, :3], sparse):
        scores = novelty(model, shown, inputs[:, : shown.shape[1]])
        np.testing.assert_array_equal(np.isnan(scores), np.isnan(shown).all(axis=(1, 2)))
        assert kstest(scores, "uniform", nan_policy="omit").statistic < 0.13
    assert np.mean(novelty(model, ys + 4, inputs) > 0.99) > 0.8


def test_a_model_that_was_never_calibrated_says_so():
    assert np.isnan(novelty(random_model(), [YS], [INPUTS])).all()
    with pytest.raises(ValueError, match="never calibrated"):
        compsmc.grow(random_model(), [YS], inputs=[INPUTS])
    with pytest.raises(ValueError, match="no observation"):
        compsmc.calibrate(random_model(), [YS * np.nan], inputs=[INPUTS])
