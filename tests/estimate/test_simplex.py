"""Shares that add up to 1, against the multinomial's exact answers."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

from compsmc import estimate
from compsmc import filter as smc
from compsmc.estimate.parameters import describe, list_rules
from tests.estimate.models import KEY

COUNTS = np.array([12, 6, 22])
YS = np.repeat(np.arange(3), COUNTS)
START = {"a": 0.2, "b": 0.5, "c": 0.3}
CHOICES = smc.Model(
    init=lambda key, p, u: 0.0,
    step=lambda key, p, x, u: x,
    log_obs=lambda p, x, y, u: jnp.log(jnp.array([p["a"], p["b"], p["c"]]))[y],
)


@pytest.mark.parametrize("lead", [0, 2])
def test_rows_and_neighbouring_numbers_are_simplexes(lead):
    params = {"E": 5e-5, "R": 0.97, "S": 0.02995, "moves": np.array([[0.1, 7, 0.9], [0.6, 8, 0.4]])}
    rules = dict.fromkeys("ERS", "simplex") | {"moves": ["simplex", "positive", "simplex"]}
    space = dataclasses.replace(describe(params, list_rules(params, rules))[0], lead=lead)
    vector = jnp.asarray(space.unconstrain(params))
    assert vector.shape == (6,)
    np.testing.assert_allclose(space.constrain(vector), space.pick(params), rtol=1e-5)
    slopes = jax.jit(jax.jacfwd(space.constrain))(vector + 1)
    np.testing.assert_allclose(slopes[:3].sum(axis=0), 0, atol=1e-6)
    exact = np.linalg.slogdet(np.float64(slopes[space.moving]))[1]
    assert float(space.log_jacobian(vector + 1)) == pytest.approx(exact, abs=0.01)


@pytest.mark.long
def test_shares_have_the_multinomials_errors_and_profiles():
    options = {"constraints": "simplex", "num_particles": 2}
    fit, best = estimate.maximum_likelihood(KEY, CHOICES, START, YS, **options), COUNTS / 40
    assert fit.converged, fit.message
    np.testing.assert_allclose(list(fit.params.values()), best, atol=0.003)
    np.testing.assert_allclose(
        fit.covariance, (np.diag(best) - np.outer(best, best)) / 40, rtol=0.05
    )
    reach = 1.96 / np.sqrt(40 * best * (1 - best))
    ends = [special.expit(special.logit(best) + x) for x in (-reach, reach)]
    np.testing.assert_allclose([list(x.values()) for x in fit.intervals()], ends, atol=0.01)

    def fall(share):
        return np.diff(stats.binom.logpmf(22, 40, [share, best[2]])).item() - 1.92

    ends = optimize.brentq(fall, 0.1, best[2]), optimize.brentq(fall, best[2], 0.9)
    np.testing.assert_allclose(estimate.profile(KEY, fit, "c").interval, ends, atol=0.005)


@pytest.mark.long
def test_the_posterior_of_shares_is_dirichlets():
    draws = estimate.posterior(
        KEY, CHOICES, START, YS, log_prior=lambda p: 0.0, constraints="simplex"
    )
    law = stats.dirichlet(COUNTS + 1)
    assert draws.converged, draws.message
    np.testing.assert_allclose(draws.values.mean(axis=(0, 1)), law.mean(), atol=0.004)
    np.testing.assert_allclose(draws.values.var(axis=(0, 1)), law.var(), rtol=0.1)
