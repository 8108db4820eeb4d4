"""The estimation experiment's models, and their exact answers."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize

from compsmc import filter as smc

AUTOREGRESSION = smc.Model(
    init=lambda key, p, u: jnp.sqrt(p["q"] / (1 - p["phi"] ** 2)) * jax.random.normal(key),
    step=lambda key, p, x, u: p["phi"] * x + jnp.sqrt(p["q"]) * jax.random.normal(key),
    log_obs=lambda p, x, y, u: smc.gaussian_log_density(y, x, p["r"]),
    sample_obs=lambda key, p, x, u: x + jnp.sqrt(p["r"]) * jax.random.normal(key),
)
AUTOREGRESSION_CONSTRAINTS = {"phi": (-1, 1), "q": "positive", "r": "positive"}

_POPULATION, _FIRST_CASES, _REPORTED = 1000.0, 10.0, 0.5


def _spread(key: jax.Array, p: dict, x: dict, u: None) -> dict:
    infection_key, recovery_key = jax.random.split(key)
    risk = -jnp.expm1(-p["beta"] * x["I"] / _POPULATION)
    infected = smc.binomial(infection_key, x["S"], risk)
    recovered = smc.binomial(recovery_key, x["I"], -jnp.expm1(-p["gamma"]))
    return {"S": x["S"] - infected, "I": x["I"] + infected - recovered}


# A chain-binomial epidemic that can only be simulated. Half of the ill are counted, on average.
EPIDEMIC = smc.Model(
    init=lambda key, p, u: {"S": _POPULATION - _FIRST_CASES, "I": _FIRST_CASES},
    step=_spread,
    log_obs=lambda p, x, y, u: smc.poisson_log_density(y, _REPORTED * x["I"] + 0.1),
    sample_obs=lambda key, p, x, u: smc.poisson(key, _REPORTED * x["I"] + 0.1),
)


def kalman(ys: np.ndarray, phi: Any, q: Any, r: Any, mean: Any, variance: Any) -> Any:
    """Returns the log-likelihood of an AR(1) plus noise, for parameters that broadcast."""
    total = 0.0
    for y in np.asarray(ys, float):
        spread, error = variance + r, y - mean
        total = total - (np.log(2 * np.pi * spread) + error**2 / spread) / 2
        mean, variance = (
            phi * (mean + variance / spread * error),
            phi**2 * variance * r / spread + q,
        )
    return total


def nile_log_likelihood(ys: np.ndarray, vectors: Any) -> Any:
    """Returns [...] the exact value at `vectors` [2, ...] of log r and log q."""
    r, q = np.exp(np.asarray(vectors, float))
    return kalman(ys, 1.0, q, r, 1000.0, 1e5)


def autoregression_log_likelihood(ys: np.ndarray, vectors: Any) -> Any:
    """Returns [...] the exact value at `vectors` [3, ...] of 2 artanh(phi), log q and log r."""
    phi, (q, r) = np.tanh(vectors[0] / 2), np.exp(vectors[1:])
    return kalman(ys, phi, q, r, 0.0, q / (1 - phi**2))


def exact_fit(function: Callable[[Any], Any], start: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns the maximum [P] of `function` of vectors [P, ...], and its standard errors [P]."""
    best = optimize.minimize(lambda x: -function(x), np.asarray(start, float), method="BFGS").x
    steps = 1e-2 * np.eye(best.size)
    hessian = sum(
        a * b * function(best[:, None, None] + a * steps[:, :, None] + b * steps[:, None]) / 4e-4
        for a in (1, -1)
        for b in (1, -1)
    )
    variances = np.diag(np.linalg.inv(-hessian))
    return best, np.sqrt(np.where(variances > 0, variances, np.inf))


def nile_log_prior(vectors: Any) -> Any:
    """Returns [...] the log-density, less a constant, of N(8, 9) for log r and for log q."""
    return -((vectors - 8) ** 2).sum(axis=0) / 18


def nile_posterior(ys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the grids [2, G] of log r and log q, and the posterior's masses [2, G] on them."""
    grids = np.linspace([7.0, 0.0], [12.0, 12.0], 301).T
    vectors = np.stack(np.meshgrid(*grids, indexing="ij"))
    heights = nile_log_likelihood(ys, vectors) + nile_log_prior(vectors)
    masses = np.exp(heights - heights.max())
    return grids, np.stack([masses.sum(axis=1), masses.sum(axis=0)]) / masses.sum()
