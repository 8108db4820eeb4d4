"""The filter's speed beside four other libraries, each in an environment of its own."""

import dataclasses
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from tqdm.auto import tqdm

from .. import peers
from ..harness import Record, claim, markdown
from . import contenders, volatility
from .stopwatch import Entrant, time_in_turn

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
_SIZES = {f"K=1e{power}, alone": _Work(10**power) for power in range(3, 7)} | {
    "T=5000, K=1e3, alone": _Work(1000, 5000)
}
_TENFOLD = [("K=1e3", "T=5000, K=1e3"), ("K=1e3", "K=1e4"), ("K=1e4", "K=1e5"), ("K=1e5", "K=1e6")]
_PLAIN_KEYS = "compsmc, JAX's keys"


@dataclasses.dataclass(frozen=True)
class Config:
    """The first seed draws the series. Each measurement repeats for at least `seconds`."""

    seeds: tuple[int, ...] = (0,)
    seconds: float = 5.0
    environments: str = ".venv-peers"


def _within_error(samples: np.ndarray, exact: np.ndarray | float, slack: float) -> bool:
    errors = samples.std(axis=0, ddof=1) / np.sqrt(len(samples))
    return bool(np.all(np.abs(samples.mean(axis=0) - exact) <= 4 * errors + slack))


def _measure(config: Config, entries: list[tuple[str, str, str, _Work]]) -> list[Record]:
    """Times each (title, library, interpreter, work) in turn with the others."""
    entrants = {}
    for title, name, python, work in entries:
        job = work._asdict() | {"name": name, "params": volatility.PARAMS.tolist()}
        job["ys"] = volatility.simulate(config.seeds[0], work.num_steps).tolist()
        entrants[f"{title}: {name}"] = Entrant(python, contenders.prepare, job)
    found = time_in_turn(entrants, config.seconds).values()
    return [
        {"work": title, **_check(config, name, work, own)}
        for (title, name, _, work), own in zip(entries, found, strict=True)
    ]


def _check(config: Config, name: str, work: _Work, found: Record) -> Record:
    """Sums up one library's calls, and checks its answers against quadrature."""
    ys, params = volatility.simulate(config.seeds[0], work.num_steps), volatility.PARAMS
    seconds = float(np.median(found["seconds"]))
    values, gradients = (
        np.ravel([x[0] for x in found["values"]]),
        np.array([x[1] for x in found["values"]]),
    )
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
        exact = volatility.gradient(params, ys)
        row["gradient"], row["exact_gradient"] = gradients.mean(axis=0).tolist(), exact.tolist()
        row["gradient_right"] = _within_error(gradients, exact, 0.05 * float(np.linalg.norm(exact)))
    return row


def _claims(rows: list[Record]) -> list[Record]:
    """A figure that was not measured is NaN, and an answer that was not checked is wrong."""

    def find(work: str, library: str, column: str = "ms") -> Any:
        own = [x.get(column) for x in rows if (x["work"], x["library"]) == (work, library)]
        return np.nan if not own or own[0] is None else own[0]

    claims, wrong = [], 0
    for title, (work, bar) in _CONTESTS.items():
        peers_here = [name for name in _PEERS if not (work.gradient and name == "particles")]
        rivals = [x for x in peers_here if find(title, x, "gradient_right") is not False]
        best, ours = np.min([find(title, x) for x in rivals] or np.nan), find(title, "compsmc")
        claims.append(claim(f"{title}: speed over best peer", float(best / ours), ">=", bar))
        claims.append(
            claim(f"{title}: time over the floor", ours / find(title, "floor"), "<=", 2.2)
        )
        wrong += sum(
            find(title, x, "likelihood_right") is not True for x in ("compsmc", *peers_here)
        )
    wrong += sum(find(title, "compsmc", "likelihood_right") is not True for title in _SIZES)
    for small, large in _TENFOLD:
        for cost, word in (("ms", "time"), ("megabytes", "memory")):
            before, after = (find(f"{x}, alone", "compsmc", cost) for x in (small, large))
            claims.append(claim(f"{word}, from {small} to {large}", after / before, "<=", 12))
    claims.append(claim("wrong or unchecked likelihoods, in any library", wrong, "<=", 0))
    wrong = sum(
        find(x, "compsmc", "gradient_right") is not True
        for x in _CONTESTS
        if _CONTESTS[x][0].gradient
    )
    return [*claims, claim("wrong or unchecked gradients, in ours", wrong, "<=", 0)]


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """The two sides of each ratio take turns, so that none competes for a core."""
    pythons = dict.fromkeys(("compsmc", _PLAIN_KEYS, *_FLOORS), sys.executable)
    pythons |= peers.install(Path(config.environments), _PEERS)
    groups = [
        [
            (title, name, python, work)
            for name, python in pythons.items()
            if not (work.gradient and name in ("particles", *_FLOORS[1:]))
        ]
        for title, (work, _) in _CONTESTS.items()
    ]
    groups.append([(title, "compsmc", sys.executable, work) for title, work in _SIZES.items()])
    rows = [row for group in tqdm(groups, desc="timing") for row in _measure(config, group)]
    return {"measurements": rows, "claims": _claims(rows)}, {}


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
