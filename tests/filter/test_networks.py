"""Models with networks in them: their parameters, their padding and their memory."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from compsmc import estimate
from compsmc import filter as smc
from compsmc.experiments.benchmarks import vrnn_model as vrnn
from tests.filter.models import KEY


def driven(apply):
    def step(key, net, x, u):
        return apply(net, jnp.stack([x, u]))[0] + jax.random.normal(key)

    return smc.Model(
        init=lambda key, net, u: step(key, net, 0.0, u),
        step=step,
        log_obs=lambda net, x, y, u: smc.gaussian_log_density(
            y, apply(net, jnp.stack([x, u]))[0], 1
        ),
        sample_obs=lambda key, net, x, u: x,
    )


YS, US = np.float32([0.5, -1.0, 2.0]), np.float32([1.0, 0.3, -0.7])


def test_an_equinox_network_serves_as_its_arrays_do():
    eqx = pytest.importorskip("equinox")
    net, model = eqx.nn.MLP(2, 1, 3, 1, key=KEY), driven(lambda net, x: net(x))
    arrays, rest = eqx.partition(net, eqx.is_array)
    by_hand = driven(lambda arrays, x: eqx.combine(arrays, rest)(x))

    def value(params, model):
        return smc.run(KEY, model, params, YS, 20, inputs=US).log_likelihood

    found = eqx.filter_value_and_grad(value)(net, model)
    chex.assert_trees_all_close(found, jax.value_and_grad(value)(arrays, by_hand), rtol=1e-5)
    state, _ = smc.update(smc.start(KEY, model, net, YS[0], 20, u=US[0])[0], net, YS[1], u=US[1])
    assert np.isfinite(smc.forecast(KEY, model, net, state, 3, inputs=US).states).all()
    assert np.isfinite(smc.simulate(KEY, model, net, 3, inputs=US)).all()


@pytest.mark.slow
def test_an_equinox_network_can_be_fitted():
    eqx = pytest.importorskip("equinox")
    net, model = eqx.nn.MLP(2, 1, 2, 1, key=KEY), driven(lambda net, x: net(x))
    options = {"method": estimate.IteratedFiltering(10, 200), "starts": 1, "num_particles": 128}
    fit = estimate.maximum_likelihood(KEY, model, net, YS + 3, US, standard_errors=False, **options)
    assert fit.params.activation is net.activation
    assert "layers[1].bias[0]" in str(fit)
    assert fit.log_likelihood > fit.trace_log_likelihoods[0, 0]


@pytest.mark.parametrize("closes", [False, True])
@jax.default_matmul_precision("highest")
def test_padding_with_nan_inputs_leaves_the_gradient_alone(closes):
    def total(weights, ys, us):
        model = driven(lambda own, x: jnp.tanh((weights if closes else own) @ x))
        params = None if closes else weights
        return smc.run(KEY, model, params, ys, 20, inputs=us).log_likelihood

    weights, slope = jnp.full((200, 2), 0.4), jax.value_and_grad(total)
    ys, us = (np.stack([np.append(x, [np.nan] * 2), np.full(5, np.nan)]) for x in (YS, US))
    values, slopes = jax.jit(jax.vmap(slope, (None, 0, 0)))(weights, ys, us)
    chex.assert_trees_all_close((values[0], slopes[0]), jax.jit(slope)(weights, YS, US), rtol=1e-4)
    assert values[1] == 0
    assert closes or not slopes[1].any()


def test_padding_reaches_a_model_as_it_is_and_fails_no_filter():
    model = smc.Model(
        expand_init=lambda p, u: (jnp.zeros(1), jnp.zeros(1)),
        expand=lambda p, x, u: (x[None] + jnp.isnan(u[0]), 0 * u[1:]),
        log_obs=lambda p, x, y, u: -1.0,
    )
    inputs = [[1, 1], [np.nan, 1], [np.nan, np.nan]]
    out = smc.run(KEY, model, None, [0, np.nan, np.nan], 1, inputs=inputs, method="expand")
    assert (out.log_likelihood, out.failed_at) == (-1, -1)
    np.testing.assert_array_equal(out.mean, [0, 1, np.nan])


def test_an_infinite_derivative_at_an_unobserved_step_reaches_nothing():
    model = smc.Model(
        init=lambda key, rate, u: 0 * rate,
        step=lambda key, rate, x, u: x + rate,
        log_obs=lambda rate, x, y, u: y * jnp.log(rate * x),
    )
    slope = jax.grad(lambda rate: smc.run(KEY, model, rate, [np.nan, 3.0], 2).log_likelihood)(2.0)
    assert slope == pytest.approx(3)


@pytest.mark.slow
def test_a_gradient_stores_the_particles_and_not_the_network():
    """By what a scan keeps for its way back, which needs no compiling."""
    params, ys = jax.eval_shape(lambda: vrnn.init_params(KEY, 256)), np.zeros((101, 32), np.float32)

    def residuals(params, ys):
        return jax.vjp(lambda params: vrnn.bound_by_filter(params, KEY, ys, 4), params)[1]

    stored = [
        x.size
        for x in jax.tree.leaves(jax.eval_shape(residuals, params, ys))
        if x.shape[:1] == (100,)
    ]
    history = 100 * 4 * (vrnn.MEMORY + vrnn.LATENT)
    assert history <= sum(stored) < 2 * history
