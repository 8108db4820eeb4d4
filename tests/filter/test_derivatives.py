"""Second derivatives, the discounted gradient, a user's estimator, and refused gradients."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from compsmc import filter as smc
from compsmc.experiments.benchmarks import nile
from compsmc.experiments.estimation_models import EPIDEMIC
from tests.filter.models import (
    HMM,
    HMM_PARAMS,
    HMM_YS,
    KEY,
    assert_mean,
    forward_algorithm,
    over_keys,
)

YS = np.array([np.nan, 1.0, 2.0, 0.5], np.float32)
PATHWISE = smc.Model(
    init=lambda key, p, u: jnp.zeros(()),
    step=lambda key, p, x, u: x + jnp.exp(p / 2) * jax.random.normal(key),
    log_obs=lambda p, x, y, u: smc.gaussian_log_density(y, x, 1.0),
)


def propose(key, p, x, y, u):
    new = (x + y) / 2 + jax.random.normal(key)
    return new, smc.gaussian_log_density(new, (x + y) / 2, 1.0)


SCORED = dataclasses.replace(
    PATHWISE,
    log_step=lambda p, old, x, u: smc.gaussian_log_density(x, old, jnp.exp(p)),
    propose=propose,
    look_ahead=lambda p, x, y, u: smc.gaussian_log_density(y, x, 1 + jnp.exp(p)),
)
F, R, LONG = jax.jacfwd, jax.jacrev, pytest.mark.long


def exact(p):
    covariance = jnp.exp(p) * np.minimum.outer([1, 2, 3], [1, 2, 3]) + np.eye(3)
    return jax.scipy.stats.multivariate_normal.logpdf(YS[1:], np.zeros(3), covariance)


def walk(model, key, number=4000, **options):
    options = {"ess_threshold": 1.0} | options
    return lambda p: smc.run(key, model, p, YS, number, **options).log_likelihood


@pytest.mark.parametrize(
    ("model", "options", "outer", "inner"),
    [
        (PATHWISE, {}, F, R),
        pytest.param(SCORED, {}, F, R, marks=LONG),
        pytest.param(SCORED, {"method": "guided", "checkpoint": True}, R, F, marks=LONG),
        pytest.param(SCORED, {"method": "auxiliary"}, F, F, marks=LONG),
    ],
)
@pytest.mark.optimised
def test_second_derivatives_are_kalmans(model, options, outer, inner):
    curvature = jax.hessian(exact)(0.0)
    assert curvature == pytest.approx(-0.385, abs=1e-3)
    found = over_keys(lambda key: outer(inner(walk(model, key, **options)))(0.0), 40)
    assert found.std() < 0.15
    assert_mean(found, curvature, slack=0.003)


@LONG
@pytest.mark.parametrize("model", [PATHWISE, SCORED])
def test_every_order_of_modes_gives_one_second_derivative(model):
    found = [jax.jit(a(b(walk(model, KEY, 50))))(0.0) for a in (F, R) for b in (F, R)]
    np.testing.assert_allclose(found, found[0], rtol=1e-3)


@pytest.mark.parametrize(
    ("method", "number"),
    [("guided", 3000), ("merge", 150), ("expand", 40)],
)
@LONG
def test_second_derivatives_of_a_discrete_model_are_the_forward_algorithms(method, number):
    def at(shift):
        return HMM_PARAMS | {"next": HMM_PARAMS["next"] + shift * np.eye(3, dtype=np.float32)}

    def curvature(key):
        options = {"method": method, "ess_threshold": 1.0}
        return jax.hessian(
            lambda x: smc.run(key, HMM, at(x), HMM_YS, number, **options).log_likelihood
        )(0.0)

    found = over_keys(curvature, 40)
    assert found.std() < 0.1
    assert_mean(found, jax.hessian(lambda x: forward_algorithm(at(x)))(0.0), slack=0.003)


@LONG
def test_the_discount_changes_no_value_and_trades_spread_for_bias():
    ys, start = nile.volumes(), nile.OFF_PEAK

    def sampled(gradient):
        def value(key, params):
            return smc.run(key, nile.MODEL, params, ys, 200, gradient=gradient).log_likelihood

        return over_keys(lambda key: jax.value_and_grad(value, 1)(key, start), 60)

    usual, whole, part = map(sampled, ("stop_gradient", smc.Discounted(1.0), smc.Discounted(0.8)))
    np.testing.assert_allclose(part[0], usual[0], atol=1e-3)
    assert_mean(whole[1] - usual[1], 0.0)
    assert part[1][:, 1].std() < 0.7 * usual[1][:, 1].std()
    assert_mean(part[1], nile.OFF_PEAK_GRADIENT, slack=0.5)
    with pytest.raises(ValueError, match="`alpha` must be from 0 to 1"):
        smc.Discounted(1.5)


def test_the_discount_shrinks_the_weights_derivatives_and_nothing_else():
    ancestors = jnp.array([0, 0, 2])

    def weights(logits):
        drawn = smc.Discounted(0.5)(
            lambda _: ancestors, jnp.arange(3), jax.nn.log_softmax(logits), None
        )
        return drawn[1]

    values, slopes = jax.jvp(weights, (jnp.zeros(3),), (jnp.array([3.0, 7.0, 0.0]),))
    np.testing.assert_allclose(values, -np.log(3), rtol=1e-6)
    np.testing.assert_allclose(slopes, 0.5 * np.array([1, 1, -2]), rtol=1e-5)


def own_estimator(draw, particles, log_weights, tilt):
    ancestors = draw(jnp.exp(log_weights))
    chosen = log_weights[ancestors]
    correction = chosen - jax.lax.stop_gradient(chosen)
    return particles[ancestors], correction - jnp.log(ancestors.size), ancestors


def test_a_users_own_estimator_is_used_and_checked():
    own, usual = (
        jax.value_and_grad(walk(PATHWISE, KEY, 100, gradient=x))(0.0)
        for x in (own_estimator, "stop_gradient")
    )
    np.testing.assert_allclose(own, usual, atol=1e-4)
    with pytest.raises(TypeError, match=r"must return \(particles, log_weights, ancestors\)"):
        walk(PATHWISE, KEY, gradient=lambda draw, particles, *_: particles)(0.0)
    with pytest.raises(TypeError, match="hashable instance"):
        walk(PATHWISE, KEY, gradient=smc.Discounted)(0.0)


COUNTS = np.array([5.0, 7.0, 9.0])


def trace_gradient(model, params, **options):
    # The error comes while tracing, so nothing need be compiled.
    def value(params):
        return smc.run(KEY, model, params, COUNTS, **options).log_likelihood

    return jax.eval_shape(jax.grad(value), params)


def test_a_gradient_that_a_discrete_draw_hides_is_refused_by_name():
    model = dataclasses.replace(
        EPIDEMIC, log_obs=lambda p, x, y, u: smc.poisson_log_density(y, p["seen"] * x["I"])
    )
    params = {"beta": 0.6, "gamma": 0.2, "seen": 0.5, "unused": 1.0}
    with pytest.raises(ValueError, match=r"effect of params\['beta'\], params\['gamma'\]: "):
        trace_gradient(model, params)
    partly = dataclasses.replace(
        model,
        log_step=lambda p, old, x, u: smc.binomial_log_density(
            old["S"] - x["S"], old["S"], p["beta"]
        ),
    )
    with pytest.raises(ValueError, match=r"effect of params\['gamma'\]: "):
        trace_gradient(partly, params)

    def of_seen(seen):
        return smc.run(KEY, model, params | {"seen": seen}, COUNTS).log_likelihood

    assert jax.eval_shape(jax.grad(of_seen), 0.5).shape == ()


def drifting(noise):
    return dataclasses.replace(PATHWISE, step=lambda key, p, x, u: p * x + noise(key, p, x))


@pytest.mark.parametrize(
    "draw",
    [
        lambda key, p, x: smc.poisson(key, 4 * p),
        lambda key, p, x: jax.random.poisson(key, 4 * p),
        lambda key, p, x: smc.poisson(key, jnp.abs(x)),  # by way of the state
        lambda key, p, x: jax.random.binomial(key, 5.0, p),
        lambda key, p, x: jax.random.categorical(key, jnp.array([0, p])),
        lambda key, p, x: jnp.where(jax.random.bernoulli(key, p), p, x),
        lambda key, p, x: jax.lax.cond(jax.random.uniform(key) < p, lambda: x, lambda: p),
        lambda key, p, x: jnp.round(p * jax.random.normal(key)),
    ],
)
def test_a_parameter_with_a_smooth_effect_too_is_refused(draw):
    with pytest.raises(ValueError, match=r"miss an effect of params: .*`partial_gradient=True`"):
        trace_gradient(drifting(draw), 0.5)


@pytest.mark.parametrize(
    "draw",
    [
        lambda key, p, x: smc.poisson(key, 4.0) + jax.nn.leaky_relu(x) + x * (x > p),
        lambda key, p, x: smc.gamma(key, p) + jax.random.beta(key, p, p) + x % p,
        lambda key, p, x: smc.gumbel_softmax(key, jnp.array([0, p]), hard=True)[0],
    ],
)
def test_kinks_and_draws_that_hide_nothing_are_not_refused(draw):
    assert trace_gradient(drifting(draw), 0.5).shape == ()


def test_a_closure_an_input_or_an_unscored_part_is_refused_too():
    def value(rate, u):
        model = drifting(lambda key, p, x: smc.poisson(key, rate))
        model = dataclasses.replace(model, init=lambda key, p, u: smc.poisson(key, u))
        return smc.run(KEY, model, 0.5, COUNTS, inputs=u).log_likelihood

    for place, name in enumerate(["a value that the model closes over", "inputs"]):
        with pytest.raises(ValueError, match=f"effect of {name}: "):
            jax.eval_shape(jax.grad(value, place), 1.0, COUNTS)
    remembering = smc.Model(
        init=lambda key, p, u: (0.0, 0.0),
        step=lambda key, p, x, u: (p * x[0] + x[1], smc.poisson(key, p)),
        log_step=lambda p, old, x, u: smc.poisson_log_density(x[1], p),
        log_obs=lambda p, x, y, u: -((y - x[0]) ** 2),
    )
    with pytest.raises(ValueError, match="that `log_step` or `log_init` leaves out"):
        trace_gradient(remembering, 0.5)


def test_the_partial_gradient_holds_the_draws_fixed():
    model = dataclasses.replace(
        drifting(lambda key, p, x: smc.poisson(key, 4 * p)),
        init=lambda key, p, u: 3.0,
        log_obs=lambda p, x, y, u: x,
    )

    def value(p):
        return smc.run(KEY, model, p, [np.nan, 0.0], 1, partial_gradient=True).log_likelihood

    assert jax.grad(value)(0.5) == pytest.approx(3)
