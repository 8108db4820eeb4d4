"""Numbers that are large for float32: populations, map coordinates and Unix times."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from compsmc import filter as smc
from tests.filter.models import KEY, WALK

WEEKS = smc.time_grid(np.arange(1.0, 5), start=0.0, dt=0.5)


def country(people):
    def substep(key, rate, x, u):
        (infected,) = smc.euler_multinomial(key, x["S"], jnp.array([rate]), u.dt)
        return {"S": x["S"] - infected, "I": x["I"] + infected}

    return smc.euler_model(
        init=lambda key, rate, u: {"S": people, "I": 0 * people},
        substep=substep,
        log_obs=lambda rate, x, y, u: smc.poisson_log_density(y, x["I"] + 1),
        sample_obs=lambda key, rate, x, u: x["I"],
    )


def test_a_countrys_susceptibles_fall_one_by_one_as_integers():
    out = smc.run(KEY, country(330_000_000), 1e-8, np.full(4, np.nan), 4000, inputs=WEEKS)
    assert (out.state.particles["S"] + out.state.particles["I"] == 330_000_000).all()
    np.testing.assert_allclose(out.mean["I"], 3.3 * np.arange(1, 5), rtol=0.03)


def test_a_count_that_float32_cannot_hold_is_refused():
    model, ys = country(3.3e8), np.ones(4)
    with pytest.raises(ValueError, match=r"float32.*Hold counts as int32"):
        smc.simulate(KEY, model, 1e-8, 4, inputs=WEEKS)
    with pytest.raises(ValueError, match=r"float32.*Hold counts as int32"):
        smc.run(KEY, model, 1e-8, ys, 8, inputs=WEEKS)
    out = jax.jit(lambda ys: smc.run(KEY, model, 1e-8, ys, 8, inputs=WEEKS))(ys)
    assert np.isnan([out.log_likelihood, *out.mean["S"]]).all()


SHIFTED = dataclasses.replace(
    WALK,
    init=lambda key, p, u: p["offset"] + p["sd"] * jax.random.normal(key),
    step=lambda key, p, x, u: x + p["sd"] * jax.random.normal(key),
    log_obs=lambda p, x, y, u: smc.gaussian_log_density(y, x, p["sd"] ** 2),
)
TRACK = np.random.default_rng(0).normal(size=20).cumsum()


def shifted(offset, sd, ys=None):
    ys = offset + sd * TRACK if ys is None else ys
    return smc.run(KEY, SHIFTED, {"offset": offset, "sd": sd}, ys, 4000).log_likelihood


def test_an_offset_changes_no_likelihood_or_is_refused():
    for offset, sd in (1e3, 1.0), (5.4e6, 100.0), (1e12, 1e9):
        assert shifted(offset, sd) == pytest.approx(float(shifted(0.0, sd)), abs=0.2)
    for offset, sd in (5.4e6, 1.0), (5.4e6, 5.0), (48.85, 1e-5):
        with pytest.raises(ValueError, match=r"float32 is too coarse.*Subtract a common offset"):
            shifted(offset, sd)
    with pytest.raises(ValueError, match=r"`ys` is near 5\.4e\+06\. float32"):
        jax.eval_shape(lambda: shifted(5.4e6, 1.0))
    assert np.isnan(jax.jit(shifted)(5.4e6, 1.0, 5.4e6 + TRACK))


def test_float64_takes_any_offset(float64):
    assert shifted(5.4e6, 1.0) == pytest.approx(float(shifted(0.0, 1.0)), abs=1e-6)


@pytest.mark.parametrize("start", [0.0, 1_700_000_037.25])
def test_unix_times_give_what_times_from_zero_do(start):
    def substep(key, params, x, u):
        rates = jnp.array([u.t - start, u.t >= start + 45, (u.t - start) % 20, u.covariates])
        return x + rates * u.dt

    model = smc.euler_model(init=lambda *_: jnp.zeros(4), substep=substep, log_obs=lambda *_: 0.0)
    ramp = {"covariates": [0.0, 60.0], "covariate_times": [start, start + 60]}
    grid = smc.time_grid(start + np.array([30.0, 60.0]), start=start, dt=0.5, **ramp)
    out = smc.run(KEY, model, None, np.zeros(2), 1, inputs=grid)
    np.testing.assert_allclose(out.mean[-1], [1785, 15, 585, 1785], rtol=1e-5)


@pytest.mark.parametrize(
    "use", [lambda t: 2 * np.pi * t, lambda t: t - jnp.float32(1), jnp.asarray]
)
def test_a_use_that_would_round_a_unix_time_is_refused(use):
    time = smc.time_grid([1.7e9 + 1], start=1.7e9, dt=0.5).end.t
    assert time % 86400 == (1.7e9 + 1) % 86400
    with pytest.raises(TypeError, match="float32 cannot tell these times apart"):
        use(time)
