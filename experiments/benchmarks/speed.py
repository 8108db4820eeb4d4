"""The filter's speed beside four other libraries, each in an environment of its own."""

import dataclasses
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from tqdm.auto import tqdm

from .. import peers
from ..harness import Record, claim, markdown
from . import contenders, volatility

# They cannot share one: particles needs NumPy below 2, and smcjax needs JAX below 0.7.
_PEERS = {"particles": "0.4", "cuthbert": "0.1.1", "smcx": "2.1.0", "smcjax": "1.1.0"}
_FLOORS = ("floor", "floor and weights", "floor and resampling")


class _Work(NamedTuple):
    num_particles: int
    num_steps: int = 500
    batch: int = 1
    gradient: bool = False


_CONTESTS = {
    "K=1e3": (_Work(1000), 2.0),
    "K=1e5": (_Work(100_000), 2.0),
    "256 series, K=256": (_Work(256, batch=256), 2.0),
    "gradient, K=1e3": (_Work(1000, gradient=True), 1.5),
}
_ALONE = {"T=5000, K=1e3": _Work(1000, 5000), "K=1e4": _Work(10_000), "K=1e6": _Work(1_000_000)}
_TENFOLD = [("K=1e3", "T=5000, K=1e3"), ("K=1e3", "K=1e4"), ("K=1e4", "K=1e5"), ("K=1e5", "K=1e6")]


@dataclasses.dataclass(frozen=True)
class Config:
    """The first seed draws the series. Each measurement repeats for at least `seconds`."""

    seeds: tuple[int, ...] = (0,)
    seconds: float = 5.0
    environments: str = ".venv-peers"


def _within_error(samples: np.ndarray, exact: np.ndarray | float, slack: float) -> bool:
    errors = samples.std(axis=0, ddof=1) / np.sqrt(len(samples))
    return bool(np.all(np.abs(samples.mean(axis=0) - exact) <= 4 * errors + slack))


def _measure(config: Config, python: str, name: str, work: _Work) -> Record:
    """Times one library on one piece of work, and checks its answers against quadrature."""
    ys, params = volatility.simulate(config.seeds[0], work.num_steps), volatility.PARAMS
    job = work._asdict() | {"name": name, "ys": ys.tolist(), "params": params.tolist()}
    job["seconds"] = config.seconds
    found = peers.ask(python, contenders, job)
    seconds, values = float(np.median(found["seconds"])), np.array(found["log_likelihoods"])
    row = {
        "library": name,
        "ms": 1e3 * seconds,
        "ns_per_particle_step": 1e9 * seconds / (work.num_particles * work.num_steps * work.batch),
        "megabytes": found["bytes"] and found["bytes"] / 1e6,
        "calls": len(found["seconds"]),
        "versions": found["versions"],
    }
    if name not in _FLOORS[:2]:
        # The logarithm of an unbiased estimate is low by about half its variance.
        errors = values + values.var(ddof=1) / 2 - volatility.log_likelihood(params, ys)
        row["likelihood_error"] = float(errors.mean())
        row["likelihood_right"] = _within_error(errors, 0.0, 0.05)
    if name not in _FLOORS and work.gradient:
        exact, gradients = volatility.gradient(params, ys), np.array(found["gradients"])
        row["gradient"], row["exact_gradient"] = gradients.mean(axis=0).tolist(), exact.tolist()
        row["gradient_right"] = _within_error(gradients, exact, 0.05 * float(np.linalg.norm(exact)))
    return row


def _claims(rows: list[Record]) -> list[Record]:
    ours = {row["work"]: row for row in rows if row["library"] == "compsmc"}
    claims = []
    for title, (_, bar) in _CONTESTS.items():
        rivals = [row for row in rows if row["work"] == title and row["library"] in _PEERS]
        best = min((r["ms"] for r in rivals if r.get("gradient_right", True)), default=np.nan)
        claims.append(claim(f"{title}: speed over best peer", best / ours[title]["ms"], ">=", bar))
    for row in (row for row in rows if row["library"] == "floor"):
        over = ours[row["work"]]["ms"] / row["ms"]
        claims.append(claim(f"{row['work']}: time over the floor", over, "<=", 2.2))
    for small, large in _TENFOLD:
        for cost, word in (("ms", "time"), ("megabytes", "memory")):
            growth = ours[large][cost] / ours[small][cost]
            claims.append(claim(f"{word}, from {small} to {large}", growth, "<=", 12))
    wrong = sum(not row.get("likelihood_right", True) for row in rows)
    claims.append(claim("wrong likelihoods, in any library", wrong, "<=", 0))
    wrong = sum(not row.get("gradient_right", True) for row in ours.values())
    return [*claims, claim("wrong gradients, in ours", wrong, "<=", 0)]


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Measures one library at a time, so that none competes for a core."""
    installed = peers.install(Path(config.environments), _PEERS)
    pythons = dict.fromkeys(("compsmc", *_FLOORS), sys.executable) | installed
    jobs = [("compsmc", title, work) for title, work in _ALONE.items()]
    jobs += [
        (name, title, work)
        for title, (work, _) in _CONTESTS.items()
        for name in pythons
        if not (work.gradient and name in ("particles", *_FLOORS[1:]))
    ]
    rows = [
        {"work": title, **_measure(config, pythons[name], name, work)}
        for name, title, work in tqdm(jobs, desc="timing")
    ]
    claims = [
        *_claims(rows),
        claim("peers that did not install", len(_PEERS) - len(installed), "<=", 0),
    ]
    return {"measurements": rows, "claims": claims}, {}


def table(metrics: Record) -> str:
    """One row for each library and piece of work."""
    columns = ("work", "library", "ms", "ns_per_particle_step", "megabytes", "likelihood_error")
    return markdown(
        [
            {name: row.get(name) for name in (*columns, "gradient_right")}
            for row in metrics["measurements"]
        ]
    )


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """One bar chart for each contest."""
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    colours = {"compsmc": "tab:blue"} | dict.fromkeys(_FLOORS, "0.85")
    for axes, title in zip(figure.subplots(2, 2).flat, _CONTESTS, strict=True):
        rows = [row for row in metrics["measurements"] if row["work"] == title]
        rows.sort(key=lambda row: -row["ms"])
        names = [
            row["library"] + ("" if row.get("gradient_right", True) else " (biased)")
            for row in rows
        ]
        costs = [row["ns_per_particle_step"] for row in rows]
        bars = axes.barh(names, costs, color=[colours.get(name, "0.55") for name in names])
        axes.bar_label(bars, fmt="%.0f", padding=2)
        axes.set(title=title, xlim=(0, 1.1 * max(costs)))
    figure.supxlabel("ns a particle and step (floor: draws and densities alone)", fontsize=9)
    return {"speed": figure}
