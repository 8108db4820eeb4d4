"""The samplers' laws. An even comb of bits stands in for the generator, and adds no noise."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from compsmc import filter as smc
from tests.filter.models import KEY, over_keys

POINTS = 50_001
MEANS = [1e-6, 1e-3, 0.3, 1, 2.5, 5, 8, 11, 12, 14, 20, 45, 150, 1e3, 1e5, 1e7, 1e9]


@pytest.fixture
def invert(monkeypatch):
    """Returns a function that makes a sampler draw from the given bits."""

    def make(sampler):
        def draw(bits, *arguments):
            monkeypatch.setattr(jax.random, "bits", lambda key, shape, dtype: bits)
            with jax.disable_jit():  # or a trace with other bits would be reused
                return sampler(KEY, *(jnp.broadcast_to(x, bits.shape) for x in arguments))

        return jax.jit(draw)

    return make


def comb(top=1.0):
    return ((np.arange(POINTS) + 0.5) / POINTS * top * 2**32).astype(np.uint32)


def distance(draws, law):
    """The largest gap between the distribution functions, just below and at some of the draws."""
    draws = np.sort(np.asarray(draws, float))
    at = np.unique(draws[::50])
    at = np.concatenate([at, at - 1]) if hasattr(law.dist, "pmf") else at
    return np.abs(np.searchsorted(draws, at, "right") / draws.size - law.cdf(at)).max()


def test_the_binomial_law_from_one_trial_to_two_billion(invert):
    draw = invert(smc.binomial)
    for trials in (1, 2, 5, 12, 13, 25, 30, 60, 1000, 10**6, 6 * 10**7 + 1, 1_999_999_999):
        chances = [x / trials for x in MEANS if x < trials] + [0.1, 0.37, 0.5, 0.63, 0.999]
        for chance in np.float32(chances):
            found = draw(comb(), trials, chance)
            assert found.dtype == np.int32
            assert distance(found, stats.binom(trials, float(chance))) < 5e-4, (trials, chance)
    for trials, chance in (7.0, 0.8), (3.3e8, 2e-8), (2e9, 0.25):
        assert distance(draw(comb(), trials, chance), stats.binom(int(trials), chance)) < 1e-3


def test_the_poisson_law(invert):
    draw = invert(smc.poisson)
    for mean in MEANS:
        assert distance(draw(comb(), float(mean)), stats.poisson(mean)) < 1e-3, mean


@pytest.mark.parametrize("trials", [None, 3, 2 * 10**9])
def test_rare_events_and_extinction_have_their_exact_chances(invert, trials):
    draw = invert(smc.binomial if trials else smc.poisson)
    for mean in (1e-6, 1e-4, 0.01, 1.0):
        law = stats.binom(trials, mean / trials) if trials else stats.poisson(mean)
        for count in (0, 1) if mean > 1e-3 else (0,):
            top = min(2 * law.sf(count), 1)
            found = draw(comb(top), *law.args)
            assert top * np.mean(found > count) == pytest.approx(law.sf(count), rel=1e-3)
        assert draw(comb(0), *law.args).max() <= law.isf(1e-12)
    law = stats.binom(trials, 0.96 if trials == 3 else 9 / trials) if trials else stats.poisson(9.0)
    none = 1e-3 * np.mean(draw(comb(1e-3) if trials == 3 else ~comb(1e-3), *law.args) == 0)
    assert none == pytest.approx(law.pmf(0), rel=3e-3)


def test_the_gamma_law_and_its_derivative():
    draw = jax.jit(lambda shape: smc.gamma(KEY, jnp.full(1_000_000, shape)))
    for shape in (0.1, 0.35, 1.0, 3.0, 30.0, 1e6):
        assert distance(draw(shape), stats.gamma(shape)) < 2e-3, shape
    assert jax.grad(lambda shape: draw(shape).mean())(0.35) == pytest.approx(1, abs=0.01)
    assert np.mean(draw(1e-6) > 1e-30) == pytest.approx(stats.gamma(1e-6).sf(1e-30), rel=0.4)


def test_edges_and_arguments_out_of_range():
    trials, chances = (
        np.array([0.0, 5, 5, 2e6, -1, 5, 5]),
        np.array([0.3, 0, 1, 1, 0.5, 1.1, np.nan]),
    )
    np.testing.assert_array_equal(smc.binomial(KEY, trials, chances), [0, 0, 5, 2e6, *[np.nan] * 3])
    assert smc.binomial(KEY, trials.astype(int), chances).tolist() == [0, 0, 5, 2e6, -1, -1, -1]
    assert 10**9 - 50 < smc.binomial(KEY, 1e9, 1 - 2e-8) < 10**9
    for sampler in smc.poisson, smc.gamma:
        np.testing.assert_array_equal(sampler(KEY, np.array([0, -1, np.nan])), [0, np.nan, np.nan])
    assert np.isnan(smc.euler_multinomial(KEY, 9.0, [-1.0, 2.0], 0.1)).all()
    assert smc.euler_multinomial(KEY, 9, [1e9, 1e9], 1.0).sum() == 9


@pytest.mark.parametrize("size", [6e7, 3.3e8, 1_400_000_001])
def test_euler_multinomial_is_right_for_any_country(size):
    rates = np.array([2e-8, 0.01])
    draws = over_keys(lambda key: smc.euler_multinomial(key, size, rates, 0.5), 100_000)
    for column, chance in zip(
        draws.T, rates / rates.sum() * -np.expm1(-rates.sum() / 2), strict=True
    ):
        assert distance(column, stats.binom(int(size), chance)) < 6e-3
