"""The speed benchmark's stochastic-volatility series, and its exact likelihood."""

import numpy as np
from scipy.stats import norm

PARAMS = np.array([-1.02, 0.9702, 0.178])
"""The log-variance's mean, persistence and noise, as fitted to daily GBP/USD returns."""


def simulate(seed: int, num_steps: int) -> np.ndarray:
    """Returns observations [num_steps]. A longer series starts with the shorter one."""
    mu, rho, sigma = PARAMS
    moves, noise = np.random.default_rng(seed).standard_normal((num_steps, 2)).T
    deviations = np.empty(num_steps)
    deviations[0] = sigma / np.sqrt(1 - rho**2) * moves[0]
    for t in range(1, num_steps):
        deviations[t] = rho * deviations[t - 1] + sigma * moves[t]
    return np.exp((mu + deviations) / 2) * noise


def log_likelihood(params: np.ndarray, ys: np.ndarray) -> float:
    """Returns log p(ys) by quadrature over the log-variance."""
    mu, rho, sigma = params
    spread = sigma / np.sqrt(1 - rho**2)
    grid, width = np.linspace(mu - 9 * spread, mu + 9 * spread, 400, retstep=True)
    kernel = width * norm.pdf(grid, mu + rho * (grid[:, None] - mu), sigma)
    mass, total = width * norm.pdf(grid, mu, spread), 0.0
    for density in norm.pdf(ys[:, None], scale=np.exp(grid / 2)):
        evidence = mass @ density
        mass, total = (mass * density / evidence) @ kernel, total + np.log(evidence)
    return float(total)


def gradient(params: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """Returns [3] the gradient of `log_likelihood`, by central differences."""
    nudges = 1e-5 * np.eye(3)
    rises = [log_likelihood(params + h, ys) - log_likelihood(params - h, ys) for h in nudges]
    return np.array(rises) / 2e-5
