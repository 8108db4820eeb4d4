"""A mean seen through two layers of noise, so that y ~ N(mean, variance + 1) exactly."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

from compsmc import filter as smc

KEY = jax.random.key(0)
START, POSITIVE = {"mean": 0.0, "variance": 1.0}, {"variance": "positive"}


def draw(key, p):
    return p["mean"] + jnp.sqrt(p["variance"]) * jax.random.normal(key)


LAYERS = smc.Model(
    init=lambda key, p, u: draw(key, p),
    step=lambda key, p, x, u: draw(key, p),
    log_init=lambda p, x, u: smc.gaussian_log_density(x, p["mean"], p["variance"]),
    log_step=lambda p, old, x, u: smc.gaussian_log_density(x, p["mean"], p["variance"]),
    log_obs=lambda p, x, y, u: smc.gaussian_log_density(y, x, 1.0),
)
SEEN = 2 + 2 * stats.norm.ppf((np.random.default_rng(0).permutation(30) + 0.5) / 30)
YS = np.insert(SEEN, 4, np.nan)
BEST = {"mean": SEEN.mean(), "variance": SEEN.var() - 1}
ERRORS = {"mean": SEEN.std() / np.sqrt(30), "variance": SEEN.var() * np.sqrt(2 / 30)}


def exact(mean, variance):
    mean, spread = np.asarray(mean)[..., None], np.sqrt(np.asarray(variance) + 1)[..., None]
    return stats.norm.logpdf(SEEN, mean, spread).sum(axis=-1)
