import dataclasses

import chex
import jax
import numpy as np
import pytest

from compsmc import filter as smc
from compsmc.experiments.benchmarks import nile
from tests.filter.models import (
    FULL_NILE,
    HMM,
    HMM_PARAMS,
    HMM_YS,
    KEY,
    PATHWISE_NILE,
    WALK,
    assert_mean,
    forward_algorithm,
    kalman,
    over_keys,
)


def gradients(model, params, ys, number, count, **options):
    def estimate(params, key):
        return smc.run(key, model, params, ys, number, **options).log_likelihood

    return over_keys(lambda key: jax.grad(estimate)(params, key), count)


def kalman_gradient(ys):
    def at(params):
        return kalman(ys, *np.exp(params)).llf

    return (
        np.array([at(nile.OFF_PEAK + h) - at(nile.OFF_PEAK - h) for h in 1e-5 * np.eye(2)]) / 2e-5
    )


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (PATHWISE_NILE, "bootstrap"),
        pytest.param(nile.MODEL, "bootstrap", marks=pytest.mark.slow),
        pytest.param(FULL_NILE, "guided", marks=pytest.mark.slow),
        pytest.param(FULL_NILE, "auxiliary", marks=pytest.mark.slow),
    ],
)
@pytest.mark.optimised
def test_the_default_gradient_on_nile(model, method):
    draws = gradients(model, nile.OFF_PEAK, nile.volumes(), 2000, 200, method=method)
    np.testing.assert_allclose(kalman_gradient(nile.volumes()), nile.OFF_PEAK_GRADIENT, atol=1e-5)
    error = np.linalg.norm(draws.mean(axis=0) - nile.OFF_PEAK_GRADIENT)
    assert error < 0.05 * np.linalg.norm(nile.OFF_PEAK_GRADIENT)
    assert_mean(draws, nile.OFF_PEAK_GRADIENT)


@pytest.mark.slow
def test_the_naive_gradient_has_the_wrong_sign_on_nile():
    draws = gradients(
        nile.MODEL, nile.OFF_PEAK, nile.volumes(), 500, 50, gradient="naive", ess_threshold=1
    )
    assert draws.mean(axis=0)[1] < 0 < nile.OFF_PEAK_GRADIENT[1]


@pytest.mark.parametrize(
    ("model", "method"), [(PATHWISE_NILE, "bootstrap"), (FULL_NILE, "auxiliary")]
)
def test_the_gradient_is_right_across_gaps(model, method):
    ys = nile.volumes()[:12]
    ys[[0, 4, 5, 6, 11]] = np.nan
    draws = gradients(model, nile.OFF_PEAK, ys, 2000, 100, method=method, ess_threshold=1)
    assert_mean(draws, kalman_gradient(ys))


@pytest.mark.parametrize(
    ("method", "number"), [("bootstrap", 2000), ("guided", 1000), ("expand", 20)]
)
def test_a_discrete_hmms_gradient_is_the_forward_algorithms(method, number):
    draws = gradients(HMM, HMM_PARAMS, HMM_YS, number, 200, method=method, ess_threshold=1)
    for name, exact in jax.grad(forward_algorithm)(HMM_PARAMS).items():
        assert np.abs(exact).max() > 0.1
        assert_mean(draws[name], exact, slack=0.002)


@pytest.mark.slow
def test_without_a_density_a_draw_is_scored_by_its_list_of_children():
    model = dataclasses.replace(HMM, log_init=None, log_step=None)
    draws = gradients(model, HMM_PARAMS, HMM_YS, 2000, 100)
    for name, exact in jax.grad(forward_algorithm)(HMM_PARAMS).items():
        assert_mean(draws[name], exact, slack=0.002)


@pytest.mark.slow
def test_soft_resampling_passes_on_a_gradient_that_naive_drops():
    # The weights of step 1 alone depend on the parameter, and step 2's increment feels them.
    model = dataclasses.replace(
        WALK,
        step=lambda key, shift, x, u: x,
        log_obs=lambda shift, x, y, u: smc.gaussian_log_density(y, x + u * shift, 1.0),
    )

    def slope(gradient):
        options = {"inputs": [1.0, 0.0], "ess_threshold": 1, "gradient": gradient}
        return jax.grad(
            lambda shift: smc.run(KEY, model, shift, [0.0, 1.5], 20_000, **options).increments[1]
        )(0.0)

    assert slope("naive") == 0
    assert -0.45 < slope(smc.SoftResampling(alpha=0.5)) < -0.1
    assert slope("stop_gradient") == pytest.approx(-0.5, abs=0.03)


@pytest.mark.slow
def test_optimal_transport_is_smooth_and_near_kalman(float64):
    ys, transport = nile.volumes()[:10], smc.OptimalTransport()

    @jax.jit
    @jax.value_and_grad
    def estimate(params, key):
        options = {"gradient": transport, "ess_threshold": 1}
        return smc.run(key, nile.MODEL, params, ys, 100, **options).log_likelihood

    values, slopes = zip(
        *(estimate(nile.OFF_PEAK, k) for k in jax.random.split(KEY, 20)), strict=True
    )
    assert_mean(values, kalman(ys, 1e4, 3e3).llf, slack=0.2)
    assert_mean(slopes, kalman_gradient(ys), slack=0.3)
    up, down = (estimate(nile.OFF_PEAK + sign * 1e-5, KEY)[0] for sign in (1, -1))
    np.testing.assert_allclose(estimate(nile.OFF_PEAK, KEY)[1].sum(), (up - down) / 2e-5, rtol=1e-4)


def test_checkpointing_changes_only_the_memory():
    ys = np.sin(np.arange(1000, dtype=np.float32))

    def compiled(checkpoint):
        def estimate(scale):
            out = smc.run(KEY, WALK, scale, ys, 200, ess_threshold=0, checkpoint=checkpoint)
            return out.log_likelihood, out.increments

        return jax.jit(jax.value_and_grad(estimate, has_aux=True)).lower(0.1).compile()

    plain, lean = compiled(False), compiled(True)
    chex.assert_trees_all_close(lean(0.1), plain(0.1), rtol=1e-3, atol=1e-3)
    assert (
        lean.memory_analysis().temp_size_in_bytes < plain.memory_analysis().temp_size_in_bytes / 8
    )
