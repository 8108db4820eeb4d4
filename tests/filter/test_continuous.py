from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from compsmc import filter as smc
from tests.filter.models import KEY, assert_mean, assert_unbiased, over_keys

TIMES = np.array([1.0, 1.25, 1.25, 3.0])
KNOTS, DRIFTS = np.array([0.0, 2.0, 4.0]), np.array([1.0, -1.0, 2.0])


def substep(key, scale, x, u):
    change = u.covariates * u.dt + scale * jnp.sqrt(u.dt) * jax.random.normal(key)
    return {"level": x["level"] + change, "gain": x["gain"] + change}


MODEL = smc.euler_model(
    init=lambda key, scale, u: {"level": u.t, "gain": 9.0},
    substep=substep,
    log_obs=lambda scale, x, y, u: smc.gaussian_log_density(y, x["level"], 0.5),
    sample_obs=lambda key, scale, x, u: u.t,
    accumulators=["gain"],
)


def grid(**changes):
    options = {"start": 0.5, "dt": 0.25, "covariates": DRIFTS, "covariate_times": KNOTS}
    return smc.time_grid(changes.pop("times", TIMES), **options | changes)


def levels():
    """The noiseless Euler path at TIMES."""
    moments = np.arange(0.5, 3, 0.25)
    return np.array([0.5 + np.interp(moments[moments < t], KNOTS, DRIFTS).sum() / 4 for t in TIMES])


@pytest.mark.parametrize("room", [None, 12])
def test_substeps_follow_the_covariates_and_accumulators_restart(room):
    states, times = smc.simulate(KEY, MODEL, 0.0, 4, inputs=grid(max_substeps=room))
    np.testing.assert_allclose(states["level"], levels(), atol=1e-6)
    np.testing.assert_allclose(states["gain"], np.diff(levels(), prepend=0.5), atol=1e-6)
    np.testing.assert_array_equal(times, TIMES)


def test_a_diffusions_likelihood_and_gradient_at_irregular_times_are_exact():
    ys = np.array([1.0, 0.2, 1.1, -1.0])

    def exact(scale):
        covariance = scale**2 * (np.minimum.outer(TIMES, TIMES) - 0.5) + 0.5 * np.eye(4)
        return stats.multivariate_normal.logpdf(ys, levels(), covariance)

    def value(scale, key):
        return smc.run(key, MODEL, scale, ys, 1000, inputs=grid()).log_likelihood

    values, slopes = over_keys(lambda key: jax.value_and_grad(value)(0.8, key), 100)
    assert_unbiased(values, exact(0.8), precision=0.01)
    assert_mean(slopes, (exact(0.8001) - exact(0.7999)) / 2e-4, slack=0.01)


def test_a_named_tuple_and_poisson_draws_serve():
    class Counts(NamedTuple):
        events: float

    model = smc.euler_model(
        init=lambda key, rate, u: Counts(0.0),
        substep=lambda key, rate, x, u: Counts(x.events + jax.random.poisson(key, rate * u.dt)),
        log_obs=lambda rate, x, y, u: 0.0,
        accumulators=["events"],
    )
    out = smc.run(KEY, model, 4.0, np.zeros(4), 20_000, inputs=grid())
    np.testing.assert_allclose(out.mean.events, 4 * np.diff(TIMES, prepend=0.5), atol=0.08)


def test_a_substep_runs_as_written():
    bases, powers = np.float32([[np.inf, 10, -2, 0, 0.7, 1], [0, 2, 3, 0, 0.9, np.inf]])
    model = smc.euler_model(
        init=lambda *_: bases, substep=lambda key, p, x, u: x**p, log_obs=lambda *_: 0.0
    )
    out = smc.run(KEY, model, powers, [0.0], 1, inputs=smc.time_grid([1], start=0, dt=1))
    np.testing.assert_array_equal(out.mean[0], jnp.power(bases, powers))
    assert out.mean[0, :2].tolist() == [1, 100]


def test_a_constant_covariate_keeps_its_value_until_its_next_time():
    table = {"open": [True, False, True], "heat": [0.0, 3.0, 9.0]}
    options = {"times": [0.3, 0.6], "start": 0, "dt": 0.1, "covariate_times": [0, 0.1 * 3, 0.6]}
    found = grid(covariates=table, constant=["open"], **options)
    assert found.substeps.covariates["open"].tolist() == [[True] * 3, [False] * 3]
    assert found.end.covariates["open"].tolist() == [False, True]
    np.testing.assert_allclose(found.substeps.covariates["heat"], [[0, 1, 2], [3, 5, 7]])
    assert grid(covariate_times=[0, 1, 2], constant=True).end.covariates.tolist() == [-1, -1, -1, 2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"times": [1.0, 3.0, 2.0]}, r"times\[2\] is 2.0, after 3.0"),
        ({"start": 2.0}, r"times\[0\] is 1.0, after 2.0"),
        ({"constant": ["term"]}, "`constant` names 'term'"),
        ({"dt": 0}, "`dt` must be positive"),
        ({"max_substeps": 2}, "`max_substeps`"),
        ({"covariate_times": None}, "Give both"),
        ({"covariate_times": KNOTS + 1}, "runs from 1.0 to 5.0, but the process runs from 0.5"),
        (
            {"covariates": {"rain": [1.0, np.nan, 2.0]}},
            r"covariates\['rain'\]` is missing .* row 1",
        ),
    ],
)
def test_a_bad_grid_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        grid(**changes)


def test_a_bad_call_is_named():
    with pytest.raises(TypeError, match="needs `inputs=time_grid"):
        smc.run(KEY, MODEL, 1.0, TIMES)
    wrong = smc.euler_model(
        init=lambda *_: {"level": 0.0},
        substep=substep,
        log_obs=MODEL.log_obs,
        accumulators=["gian"],
    )
    with pytest.raises(ValueError, match="`accumulators` names 'gian'"):
        smc.run(KEY, wrong, 1.0, TIMES, inputs=grid())
