"""The bias and spread of each gradient estimator, on the Nile series."""

import dataclasses
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure
from tqdm.auto import tqdm

from compsmc import filter as smc

from ..harness import Record, claim, markdown
from . import nile

_PATHWISE = dataclasses.replace(nile.MODEL, log_init=None, log_step=None)
_ESTIMATORS = {
    "stop_gradient": (_PATHWISE, "stop_gradient"),
    "stop_gradient, with log_step": (nile.MODEL, "stop_gradient"),
    "soft": (_PATHWISE, "soft"),
    "naive": (_PATHWISE, "naive"),
    "optimal_transport": (_PATHWISE, "optimal_transport"),
}


@dataclasses.dataclass(frozen=True)
class Config:
    """The first seed gives the keys. Optimal transport, at O(K**2), runs only at the smaller K."""

    seeds: tuple[int, ...] = (0,)
    num_keys: int = 200
    num_particles: tuple[int, int] = (100, 2000)


def _measure(config: Config, name: str, number: int, threshold: float) -> Record:
    model, gradient = _ESTIMATORS[name]
    ys, options = nile.volumes(), dict[str, Any](gradient=gradient, ess_threshold=threshold)
    estimate = jax.jit(
        jax.grad(
            lambda params, key: smc.run(key, model, params, ys, number, **options).log_likelihood
        )
    )
    keys = list(jax.random.split(jax.random.key(config.seeds[0]), config.num_keys))
    estimate(nile.OFF_PEAK, keys[0]).block_until_ready()
    began = time.perf_counter()
    draws = np.array([estimate(nile.OFF_PEAK, key) for key in keys], float)
    bias, spread = draws.mean(axis=0) - nile.OFF_PEAK_GRADIENT, draws.std(axis=0, ddof=1)
    return {
        "estimator": name,
        "K": number,
        "ess_threshold": threshold,
        "bias_log_r": bias[0],
        "bias_log_q": bias[1],
        "sd_log_r": spread[0],
        "sd_log_q": spread[1],
        "ms": 1e3 * (time.perf_counter() - began) / len(keys),
    }


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Averages each estimator over the same keys."""
    few, many = config.num_particles
    jobs = [
        (name, number, threshold)
        for number, threshold in ((many, 0.5), (many, 1.0), (few, 0.5))
        for name in _ESTIMATORS
        if name != "optimal_transport" or number == few
    ]
    rows = [_measure(config, *job) for job in tqdm(jobs, desc="estimating")]
    claims = []
    for row in rows[:2]:
        bias = np.array([row["bias_log_r"], row["bias_log_q"]])
        errors = np.array([row["sd_log_r"], row["sd_log_q"]]) / np.sqrt(config.num_keys)
        relative = float(np.linalg.norm(bias) / np.linalg.norm(nile.OFF_PEAK_GRADIENT))
        claims += [
            claim(f"{row['estimator']}: error over norm", relative, "<=", 0.05),
            claim(f"{row['estimator']}: standard errors", np.abs(bias / errors).max(), "<=", 4),
        ]
    return {"measurements": rows, "claims": claims}, {}


def table(metrics: Record) -> str:
    """One row for each estimator and setting."""
    return markdown(metrics["measurements"])


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """Each estimator's bias, with one standard deviation of a single estimate."""
    rows = metrics["measurements"][::-1]
    names = [f"{r['estimator']} (K={r['K']}, ESS {r['ess_threshold']:g})" for r in rows]
    figure = Figure(figsize=(9, 4), layout="constrained")
    for axes, part in zip(figure.subplots(1, 2, sharey=True), "rq", strict=True):
        bias, spread = ([row[f"{kind}_log_{part}"] for row in rows] for kind in ("bias", "sd"))
        axes.axvline(0, color="0.7", linewidth=1)
        axes.errorbar(bias, names, xerr=spread, fmt="o", markersize=4)
        axes.set_xlabel(f"error in the derivative by log {part}")
    return {"gradients": figure}
