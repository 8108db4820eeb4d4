"""The filter, a training step of each recipe, and recomp, on whatever device is there."""

import dataclasses
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from tqdm.auto import tqdm

from compsmc import filter as smc
from compsmc import modular, recomp
from compsmc.data import motor, rules
from compsmc.modular.fitting.recipes import PAPER
from compsmc.training.devices import leaders_arrays
from compsmc.training.steps import ACCELERATOR_EPISODES_AT_ONCE, advance, begin

from .. import handwriting, models
from ..harness import Record, claim, markdown
from . import volatility

_SECONDS_A_MEASUREMENT = 3.0
_FILTER_STEPS = 500
_DRAWINGS = 128
_VOLATILITY = smc.Model(
    init=lambda key, p, u: p[0] + p[2] / jnp.sqrt(1 - p[1] ** 2) * jax.random.normal(key),
    step=lambda key, p, x, u: p[0] + p[1] * (x - p[0]) + p[2] * jax.random.normal(key),
    log_obs=lambda p, x, y, u: smc.gaussian_log_density(y, 0.0, jnp.exp(x)),
)

Job = Callable[[int], Any]


@dataclasses.dataclass(frozen=True)
class Config:
    """The first seed gives the data and the keys."""

    seeds: tuple[int, ...] = (0,)
    num_particles: tuple[int, ...] = (1000, 100_000)


def _seconds(job: Job) -> float:
    """Returns the time of one repeat, from `job(repeats)`, once it has compiled."""

    def timed(repeats: int) -> float:
        began = time.perf_counter()
        jax.block_until_ready(job(repeats))
        return (time.perf_counter() - began) / repeats

    timed(1)
    repeats = int(leaders_arrays(np.int32(min(_SECONDS_A_MEASUREMENT / timed(1), 1000))))
    return timed(max(repeats, 1))


def _filter(seed: int, number: int, gradient: bool) -> Job:
    ys, key = volatility.simulate(seed, _FILTER_STEPS), jax.random.key(seed)

    def likelihood(params: jax.Array) -> jax.Array:
        return smc.run(key, _VOLATILITY, params, ys, number, ess_threshold=1).log_likelihood

    compiled = jax.jit(jax.value_and_grad(likelihood) if gradient else likelihood)
    return lambda repeats: [compiled(volatility.PARAMS) for _ in range(repeats)]


def training_step(seed: int, recipe: str) -> tuple[Any, ...]:
    """Returns the first arguments of `advance`, for the rule experiment under `recipe`."""
    plan, key = models.rule_plan(recipe, None), jax.random.key(seed)
    data = models.Tasks.of(rules.split_tasks(np.random.default_rng(seed))[0])
    sizes = data.paths.shape[-1], models.SEGMENT_LENGTH
    objective = models.OnFreshEpisodes(plan.architecture, plan.recipe, *sizes)
    return objective, begin(objective, modular.init(key, plan.architecture), key), key, data


def _training(seed: int, recipe: str) -> Job:
    arguments = training_step(seed, recipe)
    return lambda repeats: advance(*arguments, np.int32(repeats))


def _recomp(seed: int) -> Job:
    """The time does not depend on what is drawn, so motor skills in a row stand for letters."""
    rng, names = np.random.default_rng(seed), handwriting.numbered(_DRAWINGS)
    tasks = rules.chain_tasks(rng, rules.split_tasks(rng)[0], _DRAWINGS, links=4)
    steps = motor.episodes(rng, tasks, motor.standard_skills()).ys[:, :32]
    model = recomp.fit(steps[:1], ["known"], improved=False, num_steps=0, seed=seed)
    return lambda repeats: recomp.learn(model, steps, names, num_steps=repeats).params


def papers_gigabytes(seed: int) -> float:
    """Returns the compiler's count for the paper's step, in an accelerator's rounds."""
    lowered = advance.lower(
        *training_step(seed, "paper"), np.int32(1), ACCELERATOR_EPISODES_AT_ONCE
    )
    memory: Any = lowered.compile().memory_analysis()
    parts = memory.temp_size_in_bytes, memory.argument_size_in_bytes, memory.output_size_in_bytes
    return sum(parts) / 1e9


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Times each job for about three seconds."""
    seed, few = config.seeds[0], config.num_particles[0]
    jobs = {
        f"filter, {number:,} particles": _filter(seed, number, False)
        for number in config.num_particles
    }
    jobs[f"filter and gradient, {few:,} particles"] = _filter(seed, few, True)
    jobs |= {
        f"training step, {name} recipe": _training(seed, name) for name in ("default", "paper")
    }
    jobs[f"recomp step, {_DRAWINGS} drawings"] = _recomp(seed)
    seconds = {name: _seconds(job) for name, job in tqdm(jobs.items(), desc="timing")}

    device, minutes = (
        jax.devices()[0],
        seconds["training step, paper recipe"] * PAPER.num_steps / 60,
    )
    name = f"the paper's step in GB, by the {device.platform} back end's memory analysis"
    claims = [claim(name, papers_gigabytes(seed), "<=", 16)]
    if "H100" in device.device_kind:
        claims.append(claim("the paper's 20,000 steps in minutes", minutes, "<=", 5))
    rows = [{"job": name, "ms": 1e3 * value} for name, value in seconds.items()]
    return {"measurements": rows, "paper_minutes": minutes, "claims": claims}, {}


def table(metrics: Record) -> str:
    """One row a job."""
    return (
        f"{markdown(metrics['measurements'])}\n\nOn {metrics['device']['count']} of "
        f"{metrics['device']['kind']}, the paper's {PAPER.num_steps:,} steps would take "
        f"{metrics['paper_minutes']:,.1f} minutes."
    )


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """The table says it all."""
    return {}
