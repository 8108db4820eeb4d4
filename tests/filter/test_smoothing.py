import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from compsmc import filter as smc
from compsmc.experiments.benchmarks import nile
from tests.filter.models import KEY, NILE_PARAMS, WALK, kalman

YS = nile.volumes()[:25]


@pytest.fixture(scope="module")
def result():
    return smc.run(KEY, nile.MODEL, NILE_PARAMS, YS, 50_000, history=True)


def assert_moments(smoothed, mean, variance, tolerance):
    deviations = smoothed.particles - smoothed.mean[:, None]
    found = (np.exp(smoothed.log_weights) * deviations**2).sum(axis=1)
    assert np.abs((smoothed.mean - mean) / np.sqrt(variance)).max() < tolerance
    np.testing.assert_allclose(found, variance, rtol=1.5 * tolerance)


def test_genealogy_matches_kalman(result):
    exact = kalman(YS)
    assert_moments(
        smc.genealogy(result), exact.smoothed_state[0], exact.smoothed_state_cov[0, 0], 0.06
    )


@pytest.mark.parametrize("lag", [0, 2, 1000])
def test_fixed_lag_matches_kalman_on_the_series_so_far(result, lag):
    exact = [kalman(YS[: t + lag + 1]) for t in range(len(YS))]
    mean = np.array([e.smoothed_state[0, t] for t, e in enumerate(exact)])
    variance = np.array([e.smoothed_state_cov[0, 0, t] for t, e in enumerate(exact)])
    assert_moments(smc.fixed_lag(result, lag), mean, variance, 0.06)


@pytest.mark.slow
def test_backward_sampling_matches_kalman_with_inputs():
    # Known pushes only add their running sum to the level.
    pushes = np.random.default_rng(0).normal(0, 300, len(YS)) * (np.arange(len(YS)) > 0)
    model = dataclasses.replace(
        nile.MODEL,
        step=lambda key, p, x, u: nile.MODEL.step(key, p, x + u, None),
        log_step=lambda p, old, x, u: nile.MODEL.log_step(p, old + u, x, None),
    )
    out = smc.run(KEY, model, NILE_PARAMS, YS + pushes.cumsum(), 3000, inputs=pushes, history=True)
    paths = smc.backward_sample(KEY, model, NILE_PARAMS, out, 1000, inputs=pushes)
    exact = kalman(YS)
    mean = exact.smoothed_state[0] + pushes.cumsum()
    assert_moments(paths, mean, exact.smoothed_state_cov[0, 0], 0.15)
    neighbours = np.diag(np.cov(paths.particles), 1)
    np.testing.assert_allclose(neighbours, exact.smoothed_state_autocov[0, 0, :-1], rtol=0.25)


def test_smoothers_say_what_they_lack(result):
    with pytest.raises(ValueError, match="history=True"):
        smc.genealogy(dataclasses.replace(result, history=None))
    with pytest.raises(ValueError, match="`log_step`"):
        smc.backward_sample(KEY, WALK, 1.0, result, 10)
    with pytest.raises(ValueError, match="`lag`"):
        smc.fixed_lag(result, -1)


def drifting(step, log_step, structure=lambda x: x):
    """A state (position, speed), in which only the speed has noise."""
    return smc.Model(
        init=lambda key, p, u: structure(jax.random.normal(key, (2,))),
        step=lambda key, p, x, u: structure(step(x[0] + 0.1 * x[1], x[1], jax.random.normal(key))),
        log_step=lambda p, old, x, u: log_step(old, x),
        log_obs=lambda p, x, y, u: smc.gaussian_log_density(y, x[0], 1.0),
    )


def free_speed(position, speed, noise):
    return jnp.array([position, speed + noise])


def speed_density(old, x):
    return smc.gaussian_log_density(x[1], old[1], 1.0)


def worst_break(model):
    out = smc.run(KEY, model, None, np.linspace(0, 2, 12), 200, history=True)
    paths = smc.backward_sample(KEY, model, None, out, 20).particles
    position, speed = paths if isinstance(paths, tuple) else np.moveaxis(paths, -1, 0)
    return np.abs(np.diff(position, axis=0) - 0.1 * speed[:-1]).max()


@pytest.mark.parametrize(
    "model",
    [
        drifting(free_speed, speed_density),
        drifting(free_speed, speed_density, tuple),
        drifting(  # a spring, whose density reads the new position
            lambda position, speed, noise: jnp.array([position, speed - position + noise]),
            lambda old, x: smc.gaussian_log_density(x[1], old[1] - x[0], 1.0),
        ),
    ],
)
def test_backward_paths_keep_what_moves_without_noise(model):
    with pytest.warns(smc.ModelWarning, match=r"does not score state\[0\], so"):
        assert worst_break(model) < 1e-5


@pytest.mark.filterwarnings("error::compsmc.filter.ModelWarning")
def test_a_density_that_guards_the_identity_draws_no_warning():
    def guarded(old, x):
        fits = jnp.abs(x[0] - old[0] - 0.1 * old[1]) < 1e-6
        return jnp.where(fits, speed_density(old, x), -jnp.inf)

    assert worst_break(drifting(free_speed, guarded)) < 1e-5
