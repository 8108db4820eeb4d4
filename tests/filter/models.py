"""Small models whose exact answers are known, and a way to compare an estimate with one."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from statsmodels.tsa.statespace.mlemodel import MLEModel

from compsmc import filter as smc
from compsmc.experiments.benchmarks import nile

KEY = jax.random.key(0)
NILE_PARAMS = np.log([15099.0, 1469.1])
NILE_LOG_LIKELIHOOD = -639.3007238142


def over_keys(function, count):
    return jax.device_get(jax.jit(jax.vmap(function))(jax.random.split(KEY, count)))


def assert_mean(samples, exact, slack=0.0):
    """The mean of `samples` is `exact`, within 4 standard errors and `slack`."""
    samples = np.asarray(samples, float)
    error = np.abs(samples.mean(axis=0) - exact)
    allowed = 4 * samples.std(axis=0, ddof=1) / np.sqrt(len(samples)) + slack
    assert np.all(error <= allowed), f"off by {error}, with {allowed} allowed"


def assert_unbiased(log_estimates, exact, precision=0.1):
    """exp(estimate) averages to exp(exact), and is tight enough for that to mean something."""
    ratios = np.exp(np.asarray(log_estimates, float) - exact)
    assert ratios.std() / np.sqrt(len(ratios)) < precision
    assert_mean(ratios, 1.0, slack=1e-3)


def kalman(ys, r=15099.0, q=1469.1):
    """statsmodels' filter and smoother for the Nile model."""
    model = MLEModel(ys, k_states=1)
    for name in ("design", "transition", "selection"):
        model[name] = [[1.0]]
    model["obs_cov"], model["state_cov"] = [[r]], [[q]]
    model.ssm.initialize_known(np.array([1000.0]), np.array([[1e5]]))
    return model.ssm.smooth()


def _optimal_draw(key, prior_mean, prior_variance, y, r):
    variance = 1 / (1 / prior_variance + 1 / r)
    mean = variance * (prior_mean / prior_variance + y / r)
    x = mean + jnp.sqrt(variance) * jax.random.normal(key)
    return x, smc.gaussian_log_density(x, mean, variance)


PATHWISE_NILE = dataclasses.replace(nile.MODEL, log_init=None, log_step=None)
FULL_NILE = dataclasses.replace(
    nile.MODEL,
    propose_init=lambda key, p, y, u: _optimal_draw(key, 1000.0, 1e5, y, jnp.exp(p[0])),
    propose=lambda key, p, x, y, u: _optimal_draw(key, x, jnp.exp(p[1]), y, jnp.exp(p[0])),
    look_ahead=lambda p, x, y, u: smc.gaussian_log_density(y, x, jnp.exp(p).sum()),
)

WALK = smc.Model(
    init=lambda key, scale, u: jax.random.normal(key),
    step=lambda key, scale, x, u: x + scale * jax.random.normal(key),
    log_obs=lambda scale, x, y, u: smc.gaussian_log_density(y, x, 1.0),
    sample_obs=lambda key, scale, x, u: x + jax.random.normal(key),
)

HMM_PARAMS = {
    "first": np.array([0.3, -0.2, 0.0], np.float32),
    "next": np.array([[1.0, 0.0, -1.0], [-0.5, 1.0, 0.3], [0.2, -0.7, 0.6]], np.float32),
    "means": np.array([-1.0, 0.5, 2.0], np.float32),
}
HMM_YS = np.array([-0.8, 0.9, np.nan, 2.2, 0.1], np.float32)
HMM = smc.Model(
    init=lambda key, p, u: jax.random.categorical(key, p["first"]),
    step=lambda key, p, z, u: jax.random.categorical(key, p["next"][z]),
    log_init=lambda p, z, u: jax.nn.log_softmax(p["first"])[z],
    log_step=lambda p, old, z, u: jax.nn.log_softmax(p["next"][old])[z],
    expand_init=lambda p, u: (jnp.arange(3), jax.nn.log_softmax(p["first"])),
    expand=lambda p, z, u: (jnp.arange(3), jax.nn.log_softmax(p["next"][z])),
    log_obs=lambda p, z, y, u: smc.gaussian_log_density(y, p["means"][z], 1.0),
)


@jax.jit
def forward_algorithm(params):
    """The HMM's exact log-likelihood of HMM_YS."""
    mass = jax.nn.softmax(params["first"])
    for y in HMM_YS:
        if not np.isnan(y):
            mass = mass * jax.scipy.stats.norm.pdf(y, params["means"])
        mass = mass @ jax.nn.softmax(params["next"])
    return jnp.log(mass.sum())


def _lorenz_step(key, noise, x, u):
    for _ in range(5):
        x += 0.01 * ((jnp.roll(x, -1) - jnp.roll(x, 2)) * jnp.roll(x, 1) - x + 8)
    return x + noise * jax.random.normal(key, x.shape)


LORENZ = smc.Model(
    init=lambda key, noise, u: 2 + jax.random.normal(key, (40,)),
    step=_lorenz_step,
    log_obs=lambda noise, x, y, u: smc.gaussian_log_density(y, x, 1.0),
    sample_obs=lambda key, noise, x, u: x + jax.random.normal(key, x.shape),
)
