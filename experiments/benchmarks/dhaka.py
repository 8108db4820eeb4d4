"""Cholera in Dhaka: the likelihood, the speed and a timed search, each beside pypomp's."""

import dataclasses
import functools
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from scipy import special

from compsmc import estimate
from compsmc import filter as smc
from compsmc.estimate.problem import Problem, pose

from .. import peers
from ..harness import Record, claim, markdown
from . import beside_pypomp, dhaka_model, pypomp_peer
from .dhaka_model import CONSTRAINTS, MODEL, PUBLISHED_LOG_LIKELIHOOD

_JUDGING_PARTICLES = 5000
_POLISHING = estimate.GradientAscent(steps=60, num_particles=1000, learning_rate=0.05)
_MARGIN = 1.3  # a round starts only if this many times the last one's seconds are left


@dataclasses.dataclass(frozen=True)
class Config:
    """The first seed draws everything. Both libraries search at once, for at most `seconds`."""

    seeds: tuple[int, ...] = (0,)
    num_particles: int = 1000
    processes: int = 5
    timed_seconds: float = 3.0
    starts: int = 2
    nats_below: float = 100.0
    seconds: float = 1200.0
    environments: str = ".venv-peers"


def _run_filter(key: jax.Array, problem: Problem, params: Any, number: int) -> float:
    ys, inputs, _ = problem.series(0)
    params = {name: jnp.asarray(np.asarray(value, np.float32)) for name, value in params.items()}
    return float(smc.run(key, MODEL, params, ys, number, inputs=inputs, mean=False).log_likelihood)


def _judge(key: jax.Array, problem: Problem, params: Any, count: int = 6) -> Record:
    """Returns the log of the mean of `count` likelihoods at 5,000 particles, and their spread."""
    found = [
        _run_filter(x, problem, params, _JUDGING_PARTICLES) for x in jax.random.split(key, count)
    ]
    return {
        "log_likelihood": float(special.logsumexp(found) - np.log(count)),
        "mean": float(np.mean(found)),
        "sd": float(np.std(found, ddof=1)),
    }


def _as_lists(params: Any) -> Record:
    return {name: np.asarray(value).tolist() for name, value in params.items()}


def find_poor_starts(config: Config, problem: Problem) -> list[Any]:
    """Moves the published parameters in random directions, until `nats_below` are lost."""
    random, key = np.random.default_rng(config.seeds[0]), jax.random.key(config.seeds[0])
    centre, starts = problem.space.unconstrain(problem.base), []
    # The trend multiplies times of up to 25 years.
    units = np.where(np.array(problem.space.names) == "beta_trend", 0.01, 1)
    for _ in range(config.starts):
        direction, near, far = random.normal(size=centre.size) * units, 0.0, 1.0
        for _ in range(9):
            middle = (near + far) / 2
            start = problem.params(centre + middle * direction)
            lost = PUBLISHED_LOG_LIKELIHOOD - _run_filter(key, problem, start, config.num_particles)
            near, far = (middle, far) if lost < config.nats_below else (near, middle)
        starts.append(start)
    return starts


def _search(
    key: jax.Array, problem: Problem, starts: list[Any], seconds: float
) -> list[tuple[estimate.Fit, Record]]:
    """Makes one call with the defaults, and then small steps on from its end while time lasts."""
    (ys, inputs, _), wall, cpu = problem.series(0), time.monotonic(), time.process_time()
    options: Record = {"params": starts[0], "starts": starts[1:], "method": ["if2", "gradient"]}
    given: Record = {"ys": ys, "inputs": inputs, "constraints": CONSTRAINTS}
    rounds: list[tuple[estimate.Fit, Record]] = []
    used = last = 0.0
    while used + _MARGIN * last < seconds:
        fit = estimate.maximum_likelihood(key, MODEL, **given, **options, standard_errors=False)
        last, used = time.monotonic() - wall - used, time.monotonic() - wall
        rounds.append((fit, {"seconds": used, "cpu_seconds": time.process_time() - cpu}))
        key = jax.random.fold_in(key, len(rounds))
        options = {"params": fit.params, "starts": 1, "method": _POLISHING}
    return rounds


def _race(
    config: Config, problem: Problem, python: str, job: Record
) -> tuple[list[Record], Record]:
    """Ours stops in time, and pypomp may overrun by a round."""
    starts = find_poor_starts(config, problem)
    key, judge_key = jax.random.split(jax.random.key(config.seeds[0]))
    job = job | {
        "starts": [*map(_as_lists, starts)],
        "seconds": config.seconds,
        "seed": config.seeds[0],
    }
    jax.clear_caches()  # both sides compile on the clock
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(peers.ask, python, pypomp_peer, job)
        rounds = _search(key, problem, starts, config.seconds)
        theirs = asked.result()
    judged = functools.partial(_judge, judge_key, problem)
    rows = [{"who": "start", **judged(start, 2)} for start in starts]
    for stage, (fit, costs) in {"first call": rounds[0], "last call": rounds[-1]}.items():
        rows.append({"who": "compsmc", "stage": stage, **judged(fit.params), **costs})
    # pypomp is credited with the best of all its searches, at the end of either stage.
    for last in {one["stage"]: one for one in theirs["rounds"]}.values():
        about = {"who": "pypomp", "stage": last["stage"], "seconds": last["seconds"]}
        rows += [
            about | judged(end) | {"cpu_seconds": theirs["cpu_seconds"]} for end in last["ends"]
        ]
    pictures = {
        "traces": rounds[0][0].trace_log_likelihoods.tolist(),
        "later": [x for later, _ in rounds[1:] for x in later.trace_log_likelihoods[0].tolist()],
        "fitted": _as_lists(fit.params),
    }
    return rows, pictures | {"pypomp_iterations": theirs["iterations"]}


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Our filter judges both searches; the timed runs show that the two filters agree."""
    params, deaths, inputs = dhaka_model.load()
    problem = pose(MODEL, params, deaths, inputs, CONSTRAINTS, None)
    published = _judge(jax.random.key(config.seeds[0]), problem, params, 10)
    error = abs(published["mean"] - PUBLISHED_LOG_LIKELIHOOD)
    python = beside_pypomp.install_peer(config.environments)
    free = {name: value for name, value in params.items() if CONSTRAINTS.get(name) != "fixed"}
    job = {"study": "dhaka", "num_particles": config.num_particles, "free": _as_lists(free)}
    speeds = beside_pypomp.measure_speeds(python, job, config.processes, config.timed_seconds)
    claims = [claim("nats from the published likelihood, at 5,000 particles", error, "<=", 3)]
    claims += beside_pypomp.claim_speeds(speeds, 2)
    metrics = {
        "published": published,
        "peers": beside_pypomp.PEER,
        "speeds": speeds,
        "race": [],
        "claims": claims,
    }
    if python is None:
        return metrics, {}
    race, pictures = _race(config, problem, python, job)
    *_, ours = (row for row in race if row["who"] == "compsmc")
    best = max(row["log_likelihood"] for row in race if row["who"] == "pypomp")
    claims.append(claim("search: nats above pypomp", ours["log_likelihood"] - best, ">=", 0))
    claims.append(claim("search: seconds", ours["seconds"], "<=", config.seconds))
    return metrics | {"race": race}, pictures


def table(metrics: Record) -> str:
    """The likelihood at the published parameters, the timings, and where the searches ended."""
    columns = ("who", "stage", "log_likelihood", "sd", "seconds", "cpu_seconds")
    race = [{name: row.get(name) for name in columns} for row in metrics["race"]]
    tables = [[metrics["published"]], metrics["speeds"], race]
    return "\n\n".join(
        markdown([*map(beside_pypomp.round_likelihoods, rows)]) for rows in tables if rows
    )


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """The timings, and our searches against the level that pypomp reached."""
    if not data:
        return {}
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    beside_pypomp.draw_speeds(left, metrics["speeds"])
    right.plot(np.transpose(data["traces"]), linewidth=0.7, color="tab:blue", alpha=0.4)
    later = data.get("later", [])
    right.plot(len(data["traces"][0]) + np.arange(len(later)), later, linewidth=0.7, alpha=0.4)
    for who, colour in (("compsmc", "tab:blue"), ("pypomp", "0.3")):
        ends = [row["log_likelihood"] for row in metrics["race"] if row["who"] == who]
        best = ends[-1] if who == "compsmc" else max(ends)
        right.axhline(best, color=colour, linestyle="--", label=f"{who} ends at {best:.1f}")
    limits = PUBLISHED_LOG_LIKELIHOOD - 100, PUBLISHED_LOG_LIKELIHOOD + 20
    right.set(xlabel="our iterations: IF2, then gradient", ylabel="log-likelihood", ylim=limits)
    right.legend(loc="lower right")
    return {"dhaka": figure}
