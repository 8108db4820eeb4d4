import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from compsmc import filter as smc
from tests.filter.models import KEY, assert_mean, over_keys

SIZES = (0, 1, 7, 40, 10**6)
CASES = {
    "poisson": (
        smc.poisson_log_density,
        stats.poisson.logpmf,
        [(y, rate) for rate in (0.0, 0.3, 9.0, 1e6) for y in (-1, 0, 2.5, 9, 1_001_000)],
    ),
    "binomial": (
        smc.binomial_log_density,
        stats.binom.logpmf,
        [(y, n, p) for n in SIZES for p in (0, 0.25, 1) for y in (-1, 0, n // 4, n, n + 1)],
    ),
    "negative binomial": (
        smc.negative_binomial_log_density,
        lambda y, mean, size: stats.nbinom.logpmf(y, size, size / (size + mean)),
        list(itertools.product((-1, 0, 3, 1000), (0.0, 2.5, 900.0), (0.3, 20.0, 1e5))),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_densities_are_scipys_and_their_gradients_are_finite_at_the_edges(name):
    ours, theirs, cases = CASES[name]
    columns = np.array(cases, np.float32).T
    places = tuple(range(1, len(columns)))
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(ours, places)))(*columns)
    np.testing.assert_allclose(values, theirs(*columns.astype(float)), rtol=1e-4, atol=2e-4)
    assert np.isfinite(slopes).all()
    assert ours(np.nan, *columns[1:, -1]) == 0
    assert np.isnan(ours(1.0, *columns[1:-1, -1], -0.5))


@pytest.mark.long
def test_the_gradient_through_an_epidemic_that_dies_out_is_the_enumerations():
    def risk(rate, ill):
        return -jnp.expm1(-rate * ill)

    model = smc.Model(  # each generation infects some of 3 contacts, and recovers
        init=lambda key, rate, u: 1.0,
        step=lambda key, rate, x, u: jax.random.binomial(key, 3.0, risk(rate, x)),
        log_step=lambda rate, old, x, u: smc.binomial_log_density(x, 3.0, risk(rate, old)),
        log_obs=lambda rate, x, y, u: smc.binomial_log_density(y, x, 0.5),
    )
    ys, counts = np.array([1.0, 1.0, 0.0, 0.0, 0.0]), np.arange(4)

    def exact(rate):
        moves, mass = stats.binom.pmf(counts, 3, -np.expm1(-rate * counts[:, None])), counts == 1
        for y in ys:
            mass = mass * stats.binom.pmf(y, counts, 0.5) @ moves
        return np.log(mass.sum())

    def slope(key):
        return jax.grad(lambda rate: smc.run(key, model, rate, ys, 500).log_likelihood)(0.5)

    found = over_keys(slope, 30)
    assert found.std() < 0.4
    assert_mean(found, (exact(0.5001) - exact(0.4999)) / 2e-4)


def test_euler_multinomial_draws_and_scores_competing_flows():
    rates, dt = np.array([1.0, 0.0, 3.0]), 0.2
    chances = np.append(rates / 4 * -np.expm1(-4 * dt), np.exp(-4 * dt))
    draws = over_keys(lambda key: smc.euler_multinomial(key, 3, rates, dt), 20_000)
    outcomes = np.array([(a, 0, b) for a in range(4) for b in range(4 - a)])
    exact = [stats.multinomial.pmf([*x, 3 - x.sum()], 3, chances) for x in outcomes]
    matches = (draws[:, None] == outcomes).all(axis=2)
    assert matches.any(axis=1).all()
    assert_mean(matches, exact)
    scores = jax.vmap(lambda y: smc.euler_multinomial_log_density(y, 3, rates, dt))(outcomes)
    np.testing.assert_allclose(np.exp(scores), exact, rtol=1e-4)
    nothing = np.zeros(3)
    assert not smc.euler_multinomial(KEY, 5, nothing, dt).any()
    slopes = jax.grad(lambda rates: smc.euler_multinomial_log_density(nothing, 5, rates, dt))(
        nothing
    )
    np.testing.assert_allclose(slopes, -5 * dt, rtol=1e-4)
