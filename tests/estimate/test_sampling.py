import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from compsmc import estimate, plot
from compsmc.estimate.conditional import renew_path
from tests.estimate.models import KEY, LAYERS, POSITIVE, START, YS, exact
from tests.filter.models import HMM, HMM_PARAMS, HMM_YS, assert_mean, over_keys

pytestmark = [pytest.mark.slow, pytest.mark.optimised, pytest.mark.xdist_group("sampling")]


def log_prior(p):
    return -(p["mean"] ** 2) / 2 - p["variance"] / 2


def drawn(ys=YS, **options):
    return estimate.posterior(
        KEY, LAYERS, START, ys, log_prior=log_prior, constraints=POSITIVE, **options
    )


@pytest.mark.parametrize("method", ["pmmh", "gibbs"])
@pytest.mark.long
def test_the_posterior_is_quadratures(method):
    grid = dict(
        zip(START, np.meshgrid(np.linspace(-1, 5, 200), np.linspace(0.02, 16, 400)), strict=True)
    )
    masses = special.softmax(exact(**grid) + log_prior(grid))
    draws = drawn(method=method)
    assert draws.converged, draws.message
    for name, values in grid.items():
        mean = (masses * values).sum()
        spread = np.sqrt((masses * (values - mean) ** 2).sum())
        assert draws.params[name].shape == (4, 1500)
        assert abs(draws.params[name].mean() - mean) < 0.1 * spread
        assert draws.params[name].std() == pytest.approx(spread, rel=0.1)
    np.testing.assert_array_equal(
        plot.traces(draws).axes[0].lines[3].get_ydata(), draws.values[3, :, 0]
    )
    assert f"{draws.r_hat[1]:.4g}" in str(draws).splitlines()[-1]
    arviz = pytest.importorskip("arviz")
    record = draws.to_arviz()
    np.testing.assert_allclose([arviz.rhat(record)[x] for x in START], draws.r_hat, atol=2e-3)
    np.testing.assert_allclose(
        [arviz.ess(record)[x] for x in START], draws.effective_draws, rtol=0.05
    )


@pytest.mark.long
def test_chains_that_are_short_or_impossible_have_not_converged():
    options = {"method": estimate.MarginalMetropolis(256, 100), "max_thinning": 1, "num_draws": 20}
    assert "have not mixed in mean, variance" in drawn(**options).message
    failed = drawn(np.where(np.arange(31) == 9, np.inf, YS), **options)
    assert not failed.converged
    assert "every particle was impossible" in failed.message


@pytest.mark.parametrize("number", [2, pytest.param(70, marks=pytest.mark.long)])
def test_the_conditional_filter_keeps_the_law_of_paths(number):
    paths = np.array(list(itertools.product(range(3), repeat=5)))
    first, moves = (special.log_softmax(HMM_PARAMS[name], axis=-1) for name in ("first", "next"))
    fits = np.nansum(stats.norm.logpdf(HMM_YS, HMM_PARAMS["means"][paths]), axis=1)
    masses = special.softmax(
        first[paths[:, 0]] + moves[paths[:, :-1], paths[:, 1:]].sum(axis=1) + fits
    )
    params, series = jax.tree.map(jnp.asarray, (HMM_PARAMS, (HMM_YS, None, np.ones(5, bool))))

    def last(key):
        def sweep(path, key):
            return renew_path(key, HMM, params, series, path, number), None

        return jax.lax.scan(sweep, jnp.zeros(5, int), jax.random.split(key, 40))[0]

    def pairs(paths):
        return (3 * paths[:, :-1] + paths[:, 1:])[..., None] == np.arange(9)

    assert_mean(pairs(over_keys(last, 4000)), np.tensordot(masses, pairs(paths), 1), slack=0.002)
