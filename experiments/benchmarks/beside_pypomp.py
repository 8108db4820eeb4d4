"""The filter's and IF2's speed beside pypomp's, on either epidemic."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.axes import Axes

from compsmc import estimate
from compsmc import filter as smc
from compsmc.estimate.problem import pose

from .. import peers
from ..harness import Record, claim
from . import pypomp_peer
from .stopwatch import Entrant, time_in_turn

PEER = {"pypomp": "1.1.0"}
_WORKS = "filter", "if2"


def install_peer(folder: str) -> str | None:
    """Returns pypomp's interpreter, if it could be installed."""
    return peers.install(Path(folder), PEER).get("pypomp")


def prepare(job: Record) -> tuple[Callable[[int], float], Record]:
    """Our side of `pypomp_peer.prepare`."""
    study = importlib.import_module(f"{__package__}.{job['study']}_model")
    params, ys, inputs = jax.tree.map(jnp.asarray, study.load())
    problem = pose(study.MODEL, params, ys, inputs, study.CONSTRAINTS, None)
    start, number = problem.space.unconstrain(params)[None], job["num_particles"]
    search = estimate.IteratedFiltering(1, number, step_sd=job["step_sd"])

    def call(seed: int) -> float:
        key = jax.random.key(seed)
        if job["work"] == "if2":
            return search.search(key, problem, start, np.ones(start.size)).log_likelihoods.item()
        return float(smc.run(key, study.MODEL, params, ys, number, inputs=inputs).log_likelihood)

    return call, {}


def measure_speeds(python: str | None, job: Record, processes: int, seconds: float) -> list[Record]:
    """Returns a row for each work, in each of `processes` new pairs of processes."""
    rows = []
    for work in _WORKS * (processes if python else 0):
        own = job | {"work": work, "step_sd": 0.002}
        entrants = {
            "compsmc": Entrant(sys.executable, prepare, own),
            "pypomp": Entrant(str(python), pypomp_peer.prepare, own),
        }
        row: Record = {"work": work}
        for library, found in time_in_turn(entrants, seconds).items():
            row |= {
                f"{library}_{x}": float(np.median(found[x]))
                for x in ("seconds", "cpu_seconds", "values")
            }
        rows.append(row)
    return rows


def claim_speeds(rows: list[Record], bar: float) -> list[Record]:
    """Holds the slowest process against `bar`. With no row for a work, its claims fail."""

    def worst(work: str, cost: str) -> float:
        own = [x[f"pypomp_{cost}"] / x[f"compsmc_{cost}"] for x in rows if x["work"] == work]
        return min(own, default=np.nan)

    return [
        claim(f"{work}: least speed over pypomp, by {word} time", worst(work, cost), ">=", bar)
        for work in _WORKS
        for cost, word in (("seconds", "wall"), ("cpu_seconds", "CPU"))
    ]


def round_likelihoods(row: Record) -> Record:
    """Returns `row` with its log-likelihoods as text, to a tenth."""
    names = [name for name in row if name.endswith(("log_likelihood", "mean", "values"))]
    return row | {name: f"{row[name]:.1f}" for name in names}


def draw_speeds(axes: Axes, rows: list[Record]) -> None:
    """Draws each library's median seconds, with a dot for each process."""
    for work in _WORKS[::-1]:
        for library, colour in (("pypomp", "0.55"), ("compsmc", "tab:blue")):
            own: Any = [row[f"{library}_seconds"] for row in rows if row["work"] == work]
            axes.barh(name := f"{work}, {library}", np.median(own), color=colour)
            axes.plot(own, [name] * len(own), "k.", markersize=4)
    axes.set(xlabel="seconds a pass; a dot is one process")
