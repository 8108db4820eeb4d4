"""The forms of EM that exist for speed give what the plain ones do."""

import numpy as np
import pytest
from scipy import stats

from compsmc.modular.model import markov
from compsmc.modular.model.emissions import EMISSIONS
from compsmc.modular.starts import chains
from compsmc.modular.starts.frames import Frames
from tests.modular.chains import TRANSITIONS, forward_backward, random_chain, simulate


@pytest.mark.parametrize("lengths", [[1], [64], [300, 1, 700]])
def test_the_padded_passes_equal_forward_backward_on_each_episode(lengths):
    rng = np.random.default_rng(0)
    episodes = [rng.normal(0, 8, (length, 3)) for length in lengths]
    first = np.concatenate([np.arange(length) == 0 for length in lengths])
    given = TRANSITIONS, first, np.vstack(episodes)
    found = markov.smooth(*given)
    totals, filtered, smoothed, paths = zip(*map(forward_backward, episodes), strict=True)
    assert found.increments.sum() == pytest.approx(sum(totals), rel=1e-5)
    np.testing.assert_allclose(found.filtered, np.vstack(filtered), atol=1e-4)
    np.testing.assert_allclose(found.posterior, np.vstack(smoothed), atol=1e-4)
    arrivals = (found.filtered[:-1] @ TRANSITIONS[:-1]) * found.ahead[1:]
    np.testing.assert_allclose(arrivals, np.vstack(smoothed)[1:] * ~first[1:, None], atol=1e-4)
    np.testing.assert_array_equal(markov.viterbi(*given), np.concatenate(paths))


def frames_of(ys):
    steps = np.arange(len(ys))
    given = np.float32(ys), np.zeros((len(ys), 0), np.float32)
    return Frames(*given, steps % 250 == 0, steps // 250, 0 * steps - 1, steps)


def test_least_squares_gives_each_modules_own_regression_and_its_density():
    ys, path = simulate(random_chain(), 1000)
    regression = chains.pose_regression(EMISSIONS["gaussian"](), frames_of(ys), 1)
    modules = regression.settle(np.eye(3)[path], 1e-3)
    chain, features = (
        regression.build_chain(modules, None),
        np.column_stack([np.roll(ys, 1, 0), np.ones(1000)]),
    )
    for module, (weights, covariance) in enumerate(zip(*chain[:2], strict=True)):
        own = (path == module) & regression.usable
        np.testing.assert_allclose(weights, np.linalg.lstsq(features[own], ys[own])[0], atol=1e-3)
        exact = stats.multivariate_normal(cov=covariance).logpdf((ys - features @ weights)[own])
        np.testing.assert_allclose(modules.log_densities[own, module], exact, atol=0.02)


@pytest.mark.parametrize("lags", [0, 1])
def test_gradient_steps_reach_the_rates_of_counts_with_gaps(lags):
    rng, path = np.random.default_rng(0), np.arange(1000) // 100 % 2
    ys = np.where(
        rng.random((1000, 2)) < 0.1, np.nan, rng.poisson(np.array([[1, 9], [5, 2]])[path])
    )
    regression = chains.pose_regression(EMISSIONS["poisson"](), frames_of(ys), lags)
    modules = regression.settle(np.eye(2)[path], 1e-3)
    rates = np.array([np.nanmean(ys[path == k], axis=0) for k in range(2)])
    exact = np.nansum(stats.poisson.logpmf(ys, rates[path]), axis=1)[regression.usable]
    found = modules.log_densities[np.arange(1000), path][regression.usable]
    assert found.sum() == pytest.approx(exact.sum() + 4 * lags, abs=0.5 + 6 * lags)
