import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from compsmc import filter as smc
from compsmc.experiments.benchmarks import nile
from tests.filter.models import KEY, NILE_PARAMS, WALK, kalman

YS, LEVELS = nile.volumes()[:20], (0.1, 0.5, 0.9)
YS[7] = np.nan
MODEL = dataclasses.replace(
    nile.MODEL, sample_obs=lambda key, p, x, u: x + jnp.exp(p[0] / 2) * jax.random.normal(key)
)
EXACT = kalman(np.append(YS, [np.nan] * 5))
MEANS, VARIANCES = EXACT.predicted_state[0, :-1], EXACT.predicted_state_cov[0, 0, :-1]


@pytest.fixture(scope="module")
def result():
    return smc.run(KEY, MODEL, NILE_PARAMS, YS, 60_000, history=True, summary=smc.Quantiles(LEVELS))


def assert_gaussian(quantiles, means, variances):
    scores = (quantiles - means[:, None]) / np.sqrt(variances)[:, None]
    assert np.abs(scores - stats.norm.ppf(LEVELS)).max() < 0.07


def test_filtered_quantiles_are_kalmans(result):
    assert_gaussian(
        result.summary, EXACT.filtered_state[0, :20], EXACT.filtered_state_cov[0, 0, :20]
    )


def test_quantiles_skip_particles_without_weight():
    particles = {"n": jnp.array([5, 1, 9, 3]), "x": jnp.array([[2.0], [-9.0], [jnp.nan], [4.0]])}
    found = smc.Quantiles([0, 0.5, 1])(particles, jnp.array([0.7, 0, 0, 0.3]))
    assert found["n"].tolist() == [3, 5, 5]
    assert found["x"].tolist() == [[2], [2], [4]]
    with pytest.raises(ValueError, match="from 0 to 1"):
        smc.Quantiles([5, 95])


@pytest.mark.parametrize("number", [20_000, 40_000])
def test_forecasts_are_kalmans_and_whole_paths(result, number):
    future = smc.forecast(KEY, MODEL, NILE_PARAMS, result, 5, num_paths=number)
    states, observations = future.quantiles(LEVELS)
    assert_gaussian(states, MEANS[20:], VARIANCES[20:])
    assert_gaussian(observations, MEANS[20:], VARIANCES[20:] + 15099)
    np.testing.assert_allclose(np.diff(future.states, axis=0).var(axis=1), 1469.1, rtol=0.05)


def test_one_step_predictions_and_residuals_are_kalmans(result):
    predicted = smc.predict(KEY, MODEL, NILE_PARAMS, result, num_draws=30_000)
    assert_gaussian(predicted.quantiles(LEVELS)[0], MEANS[:20], VARIANCES[:20])
    exact = stats.norm.cdf(YS, MEANS[:20], np.sqrt(VARIANCES[:20] + 15099))
    np.testing.assert_allclose(predicted.residuals(KEY, YS), exact, atol=0.015)
    with pytest.raises(ValueError, match=r"must have shape \(20,\)"):
        predicted.residuals(KEY, YS[1:])


def test_residuals_of_counts_are_uniform():
    random = np.random.default_rng(0)
    draws, ys = random.poisson(0.7, (4000, 50)), random.poisson(0.7, 4000)
    found = smc.Prediction(draws, draws, np.zeros(4000, bool)).residuals(KEY, ys)
    assert stats.kstest(found, "uniform").pvalue > 0.01


def test_inputs_reach_their_own_steps():
    model = smc.Model(
        init=lambda key, p, u: u,
        step=lambda key, p, x, u: x + u,
        log_obs=lambda p, x, y, u: 0.0,
        sample_obs=lambda key, p, x, u: x * u,
    )
    out = smc.run(KEY, model, None, np.zeros(3), 2, inputs=[1, 2, 4], history=True)
    seen = smc.predict(KEY, model, None, out, inputs=[1, 2, 4], num_draws=1)
    future = smc.forecast(KEY, model, None, out.state, 2, inputs=[10, 20], num_paths=1)
    assert seen.observations[:, 0].tolist() == [1, 6, 28]
    assert future.observations[:, 0].tolist() == [170, 740]
    with pytest.raises(ValueError, match="Give only the future's"):
        smc.forecast(KEY, model, None, out, 2, inputs=[1, 2, 4])


def test_nothing_is_predicted_from_a_failed_filter():
    out = smc.run(KEY, WALK, 1.0, [0.0, np.inf, 0.5], 50, history=True)
    medians = smc.predict(KEY, WALK, 1.0, out).quantiles([0.5])[1]
    assert np.isnan(medians[:, 0]).tolist() == [False, False, True]
    assert np.isnan(smc.forecast(KEY, WALK, 1.0, out, 2).observations).all()
    with pytest.raises(ValueError, match="history=True"):
        smc.predict(KEY, WALK, 1.0, dataclasses.replace(out, history=None))
