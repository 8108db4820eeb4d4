"""What one run says about its own soundness: collapsed weights, and the likelihood's error."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from compsmc import filter as smc
from compsmc.experiments.benchmarks import nile
from tests.filter.models import FULL_NILE, HMM, HMM_PARAMS, HMM_YS, KEY, LORENZ, WALK, over_keys


@pytest.mark.parametrize("noise", [0.05, 1.0])
def test_collapsed_weights_are_reported_and_not_passed_on(noise):
    _, ys = smc.simulate(KEY, LORENZ, noise, 30)
    with pytest.warns(smc.ModelWarning, match="collapsed onto a few particles"):
        out = smc.run(KEY, LORENZ, noise, ys, 500, history=True)
    assert 0 < out.collapsed_at < 25
    assert (np.median(out.ess) > 10) == (noise < 1)  # so the ESS alone would not show it
    with pytest.warns(smc.ModelWarning, match="its forecast is NaN"):
        assert np.isnan(smc.forecast(KEY, LORENZ, noise, out, 2, num_paths=4).states).all()
    with pytest.warns(smc.ModelWarning, match="smoothed means"):
        assert np.isnan(smc.genealogy(out).mean).all()
        unknown = np.isnan(smc.fixed_lag(out, 1).mean[:, 0])
    np.testing.assert_array_equal(unknown, np.arange(30) + 1 >= out.collapsed_at)
    assert np.isnan(smc.log_likelihood_error(out))


@pytest.mark.filterwarnings("error::compsmc.filter.ModelWarning")
def test_one_outlier_or_a_certain_hypothesis_is_no_collapse():
    out = smc.run(KEY, WALK, 1.0, jnp.zeros(30).at[10].set(40.0), 200)
    assert out.ess[10] < 1.5
    assert out.collapsed_at == -1
    assert smc.run(KEY, HMM, HMM_PARAMS, np.full(30, 9.0), 3, method="merge").collapsed_at == -1


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"resample": "multinomial", "ess_threshold": 1}, marks=pytest.mark.long),
        pytest.param({"method": "auxiliary", "ess_threshold": 1}, marks=pytest.mark.long),
    ],
    ids=str,
)
@pytest.mark.optimised
def test_one_runs_error_is_the_spread_over_keys(options):
    def run(key):
        given = FULL_NILE, nile.OFF_PEAK, nile.volumes(), 400
        out = smc.run(key, *given, history=lambda state: None, **options)
        return out.log_likelihood, smc.log_likelihood_error(out)

    values, errors = over_keys(run, 400)
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(values.std(), rel=0.12)
    assert np.mean(np.abs(np.log(errors / values.std())) < np.log(1.5)) > 0.8


def test_the_error_needs_a_family_tree():
    with pytest.raises(ValueError, match="history=True"):
        smc.log_likelihood_error(jax.eval_shape(lambda: smc.run(KEY, WALK, 1.0, HMM_YS, 4)))
