"""What `estimate.posterior` costs with its defaults, on four models of 3 parameters."""

import dataclasses
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from tqdm.auto import tqdm

from compsmc import estimate
from compsmc import filter as smc

from ..estimation_models import AUTOREGRESSION, AUTOREGRESSION_CONSTRAINTS
from ..harness import Record, claim, markdown


class _Study(NamedTuple):
    model: smc.Model
    constraints: Any
    truth: dict[str, float]
    start: dict[str, float]


_VOLATILITY = smc.Model(
    init=lambda key, p, u: p["mu"] + p["sd"] / jnp.sqrt(1 - p["rho"] ** 2) * jax.random.normal(key),
    step=lambda key, p, x, u: p["mu"] + p["rho"] * (x - p["mu"]) + p["sd"] * jax.random.normal(key),
    log_obs=lambda p, x, y, u: smc.gaussian_log_density(y, 0.0, jnp.exp(x)),
    sample_obs=lambda key, p, x, u: jnp.exp(x / 2) * jax.random.normal(key),
)
_RICKER = smc.Model(  # the log of a chaotic population, of which a Poisson count is seen
    init=lambda key, p, u: jnp.ones(()),
    step=lambda key, p, x, u: p["growth"] + x - jnp.exp(x) + p["sd"] * jax.random.normal(key),
    log_obs=lambda p, x, y, u: smc.poisson_log_density(y, p["seen"] * jnp.exp(x)),
    sample_obs=lambda key, p, x, u: smc.poisson(key, p["seen"] * jnp.exp(x)),
)
_AUTOREGRESSION = AUTOREGRESSION, AUTOREGRESSION_CONSTRAINTS
_START = {"phi": 0.5, "q": 1.0, "r": 0.5}
_STUDIES = {
    "stochastic volatility": _Study(
        _VOLATILITY,
        {"rho": (-1, 1), "sd": "positive"},
        {"mu": -1.0, "rho": 0.95, "sd": 0.25},
        {"mu": 0.0, "rho": 0.8, "sd": 0.5},
    ),
    "Ricker": _Study(
        _RICKER,
        "positive",
        {"growth": 3.8, "sd": 0.3, "seen": 10.0},
        {"growth": 3.0, "sd": 0.5, "seen": 8.0},
    ),
    "AR(1) plus noise": _Study(*_AUTOREGRESSION, {"phi": 0.8, "q": 0.5, "r": 1.0}, _START),
    "AR(1) plus little noise": _Study(*_AUTOREGRESSION, {"phi": 0.9, "q": 1.0, "r": 0.25}, _START),
}


@dataclasses.dataclass(frozen=True)
class Config:
    """Each seed draws a series of `length` steps from each model, and its chains."""

    seeds: tuple[int, ...] = (0, 1, 2)
    length: int = 250


def _log_prior(params: dict) -> Any:
    """Laplace laws, each of scale 5."""
    return -sum(map(jnp.abs, params.values())) / 5


def _measure(config: Config, name: str, seed: int) -> Record:
    (model, constraints, truth, start), keys = (
        _STUDIES[name],
        jax.random.split(jax.random.key(seed)),
    )
    _, ys = smc.simulate(keys[0], model, truth, config.length)
    jax.clear_caches()  # it compiles on the clock
    began = time.process_time()
    draws = estimate.posterior(
        keys[1], model, start, ys, log_prior=_log_prior, constraints=constraints
    )
    return {
        **{"model": name, "seed": seed, "cpu_seconds": time.process_time() - began},
        **{"r_hat": float(draws.r_hat.max()), "effective": float(draws.effective_draws.min())},
        **{"particles": draws.num_particles, "thinning": draws.thinning},
    }


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Each bar is held against a model's worst seed."""
    jobs = [(name, seed) for name in _STUDIES for seed in config.seeds]
    rows = [_measure(config, *job) for job in tqdm(jobs, desc="sampling")]
    bars: tuple = (
        ("cpu_seconds", np.max, "<=", 180),
        ("r_hat", np.max, "<=", 1.01),
        ("effective", np.min, ">=", 400),
    )
    claims = [
        claim(
            f"{name}: {figure}", float(worst([x[figure] for x in rows if x["model"] == name])), *bar
        )
        for name in _STUDIES
        for figure, worst, *bar in bars
    ]
    return {"measurements": rows, "claims": claims}, {}


def table(metrics: Record) -> str:
    """One row for each model and seed."""
    return markdown(metrics["measurements"])


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """The table says it all."""
    return {}
