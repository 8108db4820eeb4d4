"""The filter, EM, a training step of each recipe, and recomp, on whatever device is there."""

import dataclasses
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from tqdm.auto import tqdm

from compsmc import filter as smc
from compsmc import modular, recomp
from compsmc.data import motor, rules, switching
from compsmc.modular.em import sticky
from compsmc.modular.em.chains import Chains
from compsmc.modular.em.frames import Frames
from compsmc.modular.em.least_squares import LeastSquares
from compsmc.modular.fitting.recipes import PAPER
from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.recomp import learning, targets
from compsmc.recomp.model import below_first_layer
from compsmc.training.devices import leaders_arrays
from compsmc.training.steps import ACCELERATOR_EPISODES_AT_ONCE, advance, begin

from .. import handwriting, models
from ..harness import Record, claim, markdown
from . import sequential, volatility

_SECONDS_A_MEASUREMENT = 3.0
_FILTER_STEPS = 500
_DRAWINGS = 128
_FRAMES, _COLUMNS, _MODULES, _SEGMENT_LENGTH = 2000, 12, 12, 50
_VOLATILITY = smc.Model(
    init=lambda key, p, u: p[0] + p[2] / jnp.sqrt(1 - p[1] ** 2) * jax.random.normal(key),
    step=lambda key, p, x, u: p[0] + p[1] * (x - p[0]) + p[2] * jax.random.normal(key),
    log_obs=lambda p, x, y, u: smc.gaussian_log_density(y, 0.0, jnp.exp(x)),
)


class Job(NamedTuple):
    """`run(repeats)` is timed. `once()` is one repeat as an accelerator takes it, to be traced."""

    run: Callable[[int], Any]
    once: Callable[[], Any]


@dataclasses.dataclass(frozen=True)
class Config:
    """The first seed gives the data and the keys."""

    seeds: tuple[int, ...] = (0,)
    num_particles: tuple[int, ...] = (1000, 100_000)


def _seconds(job: Job) -> float:
    """Returns the time of one repeat, once it has compiled."""

    def timed(repeats: int) -> float:
        began = time.perf_counter()
        jax.block_until_ready(job.run(repeats))
        return (time.perf_counter() - began) / repeats

    timed(1)
    repeats = int(leaders_arrays(np.int32(min(_SECONDS_A_MEASUREMENT / timed(1), 1000))))
    return timed(max(repeats, 1))


def _filter(seed: int, number: int, gradient: bool) -> Job:
    ys, key = volatility.simulate(seed, _FILTER_STEPS), jax.random.key(seed)

    def likelihood(params: jax.Array) -> jax.Array:
        return smc.run(key, _VOLATILITY, params, ys, number, ess_threshold=1).log_likelihood

    compiled = jax.jit(jax.value_and_grad(likelihood) if gradient else likelihood)
    once = partial(compiled, volatility.PARAMS)
    return Job(lambda repeats: [once() for _ in range(repeats)], once)


def _em(seed: int, parallel: bool) -> Job:
    """One iteration on a recording the size of mocap6. An accelerator takes the `parallel` form."""
    sizes = _FRAMES, _COLUMNS, _MODULES, _SEGMENT_LENGTH
    ys, path = switching.recording(np.random.default_rng(seed), *sizes)
    frames = Frames(ys, ys[:, :0], np.arange(_FRAMES) == 0, 0 * path, 0 * path - 1)
    family = Chains(frames, LeastSquares(Gaussian(), 1, True), _SEGMENT_LENGTH)
    start = jnp.eye(_MODULES)[path], np.int32(_MODULES)

    def run(repeats: int) -> sticky.Solution:
        given = family.problem, *start, jnp.asarray(repeats)
        return sticky.improve.plain(family.regression, parallel, *given)

    return Job(run, partial(run, 1))


def training_step(seed: int, recipe: str) -> tuple[Any, ...]:
    """Returns the first arguments of `advance`, for the rule experiment under `recipe`."""
    plan, key = models.rule_plan(recipe, None), jax.random.key(seed)
    data = models.Tasks.of(rules.split_tasks(np.random.default_rng(seed))[0])
    sizes = data.paths.shape[-1], models.SEGMENT_LENGTH
    objective = models.OnFreshEpisodes(plan.architecture, plan.recipe, *sizes)
    return objective, begin(objective, modular.init(key, plan.architecture), key), key, data


def _training(seed: int, recipe: str) -> Job:
    arguments = training_step(seed, recipe)
    once = partial(advance, *arguments, np.int32(1), ACCELERATOR_EPISODES_AT_ONCE)
    return Job(lambda repeats: advance(*arguments, np.int32(repeats)), once)


def _recomp(seed: int) -> Job:
    """The time does not depend on what is drawn, so motor skills in a row stand for letters."""
    rng, names = np.random.default_rng(seed), handwriting.numbered(_DRAWINGS)
    tasks = rules.chain_tasks(rng, rules.split_tasks(rng)[0], _DRAWINGS, links=4)
    steps = motor.episodes(rng, tasks, motor.standard_skills()).ys[:, :32]
    model = recomp.fit(steps[:1], ["known"], improved=False, num_steps=0, seed=seed)
    batch = np.zeros((_DRAWINGS, model.cell.code_size), np.float32), targets.gather(steps)
    given = model.cell, below_first_layer(model), None, np.int32(1), np.float32(1), batch
    return Job(
        lambda repeats: recomp.learn(model, steps, names, num_steps=repeats).params,
        partial(learning.descend, *given),
    )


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
    jobs |= {"EM iteration": _em(seed, False), "EM iteration, by parallel scan": _em(seed, True)}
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
    rows = [
        {"job": name, "ms": 1e3 * seconds[name], "sequential steps": sequential.steps(job.once)}
        for name, job in jobs.items()
    ]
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
