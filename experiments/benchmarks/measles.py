"""Measles in London: the likelihood, and the speed of a model of counts beside pypomp's."""

import dataclasses
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

from compsmc import filter as smc

from ..harness import Record, claim, markdown
from . import beside_pypomp, measles_model


@dataclasses.dataclass(frozen=True)
class Config:
    """The first seed draws everything. Each library is timed for `seconds` in each process."""

    seeds: tuple[int, ...] = (0,)
    num_particles: int = 1000
    runs: int = 20
    processes: int = 2
    seconds: float = 5.0
    environments: str = ".venv-peers"


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Also sets the error that one run reports against the spread of all of them."""
    (params, cases, grid), model, values, errors = measles_model.load(), measles_model.MODEL, [], []
    for key in jax.random.split(jax.random.key(config.seeds[0]), config.runs):
        found = smc.run(key, model, params, cases, config.num_particles, inputs=grid, history=True)
        values.append(float(found.log_likelihood))
        errors.append(float(smc.log_likelihood_error(found)))
    published = {
        "mean": np.mean(values),
        "sd": np.std(values, ddof=1),
        "reported_sd": np.median(errors),
    }
    python = beside_pypomp.install_peer(config.environments)
    job = {"study": "measles", "num_particles": config.num_particles, "params": params}
    job["free"] = {
        name: x for name, x in params.items() if measles_model.CONSTRAINTS[name] != "fixed"
    }
    speeds = beside_pypomp.measure_speeds(python, job, config.processes, config.seconds)
    gap = abs(float(published["mean"]) - measles_model.PUBLISHED_LOG_LIKELIHOOD)
    claims = [claim("nats from the published likelihood", gap, "<=", 3)]
    claims += beside_pypomp.claim_speeds(speeds, 1)
    return {
        "published": published,
        "peers": beside_pypomp.PEER,
        "speeds": speeds,
        "claims": claims,
    }, {}


def table(metrics: Record) -> str:
    """The likelihood at the published parameters, and the timings. pypomp leaves one week out."""
    tables = [metrics["published"]], metrics["speeds"]
    return "\n\n".join(markdown([*map(beside_pypomp.round_likelihoods, x)]) for x in tables if x)


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """The timings."""
    if not metrics["speeds"]:
        return {}
    figure = Figure(figsize=(5, 2.4), layout="constrained")
    beside_pypomp.draw_speeds(figure.subplots(), metrics["speeds"])
    return {"measles": figure}
