"""What the device check runs. A job yields rows, each with a name, its times and its claims."""

import importlib.util
import os
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import logsumexp

import compsmc
from compsmc import filter as smc
from compsmc import modular, recomp
from compsmc.data import motor, rules, switching
from compsmc.data.annotations import matched_accuracy, numbered
from compsmc.filter.counting import owners
from compsmc.training.devices import on_accelerator
from compsmc.training.steps import ACCELERATOR_EPISODES_AT_ONCE, advance, begin

from .. import gumbel, handwriting, models, rule
from ..harness import Record, claim
from . import contenders, nile, volatility
from .compile_times import time_once, time_repeats

_MILLION = 1_000_000
_FILTER_STEPS = 100
_PEERS = ("smcx", "cuthbert")
_MODULES, _SEGMENT_LENGTH = 12, 50
_TESTING_SECONDS = 45  # kept back from the paper's training, to compile, watch and test it


class Setting(NamedTuple):
    """What every job is given.

    Attributes:
        seed: of the data and the keys.
        full: whether to run at an accelerator's sizes.
        out: the folder for models.
        deadline: the `time.time()` at which the check must end.
    """

    seed: int
    full: bool
    out: Path
    deadline: float


def _row(name: str, times: Record, error: Any, limit: float) -> Record:
    claims = [claim(f"{name}: error", float(error), "<=", limit)]
    return {"job": name, **times, "error": float(error), "claims": claims}


def check_nile(setting: Setting) -> Iterator[Record]:
    """The mean of 64 filters against Kalman's values. A limit is about 4 standard errors."""
    ys, keys = nile.volumes(), jax.random.split(jax.random.key(setting.seed), 64)

    def estimate(params: Array, key: Array) -> Array:
        return smc.run(key, nile.MODEL, params, ys, 5000).log_likelihood

    for name, function, exact, limit in (
        ("likelihood", estimate, nile.OFF_PEAK_LOG_LIKELIHOOD, 0.1),
        ("gradient", jax.grad(estimate), nile.OFF_PEAK_GRADIENT, 0.4),
    ):
        batched = jax.jit(jax.vmap(function, (None, 0)))
        found, times = time_repeats(partial(batched, nile.OFF_PEAK, keys))
        yield _row(f"Nile's {name}", times, np.abs(np.mean(found, axis=0) - exact).max(), limit)


def miscount(ancestors: np.ndarray, weights: np.ndarray) -> float:
    """Returns how far the running count of offspring strays from its expectation, in float64.

    It is infinite if a particle of no weight was drawn.
    """
    counts, weights = np.bincount(ancestors, minlength=len(weights)), weights.astype(float)
    strays = np.cumsum(counts - len(weights) * weights / weights.sum())
    return np.inf if counts[weights == 0].any() else np.abs(strays).max()


def check_resamplers(setting: Setting) -> Iterator[Record]:
    """Strata stray by under 1, plus rounding; independent draws, by Kolmogorov's law."""
    rng = np.random.default_rng(setting.seed)
    weights = rng.lognormal(0, 2, _MILLION) * (rng.random(_MILLION) < 0.9)
    weights = (weights / weights.sum()).astype(np.float32)
    given = jax.random.key(setting.seed), jnp.asarray(weights)
    limits = {"systematic": 1.1, "stratified": 1.1, "multinomial": 2500, "residual": 2500}
    for name, limit in limits.items():
        found, times = time_repeats(partial(jax.jit(getattr(smc, name)), *given))
        yield _row(f"{name} resampling", times, miscount(np.asarray(found), weights), limit)


def _shapes(setting: Setting) -> dict[str, tuple[int, int]]:
    """Returns the numbers of series and of particles for the races."""
    shapes = ((1, _MILLION), (4096, 256)) if setting.full else ((1, 100_000), (256, 256))
    return {f"{series:,} x {number:,}": (series, number) for series, number in shapes}


def _search_owners(method: str, ends: Array) -> Array:
    return jnp.searchsorted(ends, jnp.arange(ends.size), side="right", method=method)


_OWNERS: dict[str, Callable[[Array], Array]] = {
    "counting": owners,
    "sorting": partial(_search_owners, "sort"),
    "binary search": partial(_search_owners, "scan_unrolled"),
}


def race_ancestors(setting: Setting) -> Iterator[Record]:
    """Three ways from counts of offspring to ancestors. The filter takes the first."""
    rng = np.random.default_rng(setting.seed)
    for shape, (series, number) in _shapes(setting).items():
        counts = rng.multinomial(number, rng.dirichlet(np.ones(number)), series)
        exact = [np.arange(number).repeat(row) for row in counts]
        ends, rows = jnp.asarray(counts.cumsum(axis=1), jnp.int32), []
        for name, function in _OWNERS.items():
            found, times = time_repeats(partial(jax.jit(jax.vmap(function)), ends))
            wrong = np.not_equal(found, exact).sum()
            rows.append(_row(f"ancestors by {name}, {shape}", times, wrong, 0))
        if on_accelerator():
            over = rows[0]["seconds"] / min(row["seconds"] for row in rows)
            rows[0]["claims"].append(claim(f"{shape}: counting over the quickest", over, "<=", 1.1))
        yield from rows


def race_filters(setting: Setting) -> Iterator[Record]:
    """The speed benchmark's filter against quadrature, its floor, and the peers that are there."""
    ys, params = volatility.simulate(setting.seed, _FILTER_STEPS), volatility.PARAMS
    exact = volatility.log_likelihood(params, ys)

    def measure(name: str, series: int, number: int) -> tuple[float, Record]:
        keys = jax.random.split(jax.random.key(setting.seed), series)
        run = jax.jit(jax.vmap(contenders.JAX_FILTERS[name](number), (0, None, None)))
        found, times = time_repeats(partial(run, keys, jnp.asarray(params), jnp.asarray(ys)))
        return abs(logsumexp(found[0]) - np.log(series) - exact), times

    for shape, sizes in _shapes(setting).items():
        error, times = measure("compsmc", *sizes)
        over = times["seconds"] / measure("floor", *sizes)[1]["seconds"]
        yield _row(f"filter, {shape}", times, error, 0.1) | {"over_floor": over}
        for peer in _PEERS:
            row: Record = {"job": f"{peer}, {shape}"}
            if importlib.util.find_spec(peer) is None:
                yield row | {"note": "not installed"}
                continue
            error, own = measure(peer, *sizes)
            lead = claim(f"{shape}: speed over {peer}", own["seconds"] / times["seconds"], ">=", 1)
            yield row | own | {"error": float(error), "claims": [lead]}


def check_recomp(setting: Setting) -> Iterator[Record]:
    """Steps on 128 drawings, for which motor skills in a row stand. A CPU gives the answer."""
    rng, names = np.random.default_rng(setting.seed), handwriting.numbered(128)
    tasks = rules.chain_tasks(rng, rules.split_tasks(rng)[0], len(names), links=4)
    steps = motor.episodes(rng, tasks, motor.standard_skills()).ys[:, :32]
    model = recomp.fit(
        steps[:1], ["known"], improved=False, num_steps=0, seed=setting.seed, progress=False
    )
    learn = partial(recomp.learn, model, steps, names, num_steps=30)
    codes, times = time_repeats(lambda: learn().params["concepts"]["kernel"])
    yield {"job": "30 steps of recomp", **times, "values": codes[1:9].ravel().tolist()}


def _fit_and_infer(name: str, seed: int, ys: list, truth: np.ndarray) -> Iterator[Record]:
    sizes: Record = {"num_modules": _MODULES, "segment_length": _SEGMENT_LENGTH}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        model, times = time_once(partial(compsmc.fit, ys, **sizes, seed=seed, progress=False))
    yield {"job": f"fit, {name}", **times, "races_cpu": True}
    paths, times = time_once(lambda: [x.path for x in compsmc.infer(model, ys, seed=seed)])
    error = 1 - matched_accuracy(np.concatenate(paths), truth)
    yield _row(f"infer, {name}", times, error, 0.2) | {"races_cpu": True}


def _fit_simulated(seed: int, frames: int) -> Iterator[Record]:
    sizes = frames, 12, _MODULES, _SEGMENT_LENGTH
    ys, truth = switching.recording(np.random.default_rng(seed), *sizes)
    return _fit_and_infer(f"{frames:,} simulated frames", seed, [ys], truth)


def fit_recording(setting: Setting) -> Iterator[Record]:
    """mocap6, if COMPSMC_DATA holds it. The error is the share of frames with the wrong label."""
    path = Path(os.environ.get("COMPSMC_DATA", ""), "recordings", "mocap6.csv")
    if not path.is_file():
        return _fit_simulated(setting.seed, 5000)
    data = compsmc.read(path, labels="label")
    truth = numbered("labels", data.labels, np.array(list(map(len, data.ys))))[0]
    return _fit_and_infer("mocap6", setting.seed, data.ys, truth)


def fit_million_frames(setting: Setting) -> Iterator[Record]:
    """Only at full size."""
    return _fit_simulated(setting.seed, _MILLION) if setting.full else iter(())


def run_rule_experiment(setting: Setting) -> Iterator[Record]:
    """All five seeds at full size, and otherwise one."""
    seeds = tuple(range(setting.seed, setting.seed + (5 if setting.full else 1)))
    (metrics, _), times = time_once(partial(rule.run, rule.Config(seeds=seeds), setting.out))
    claims = [x | {"name": f"rule experiment: {x['name']}"} for x in metrics["claims"]]
    yield {"job": "rule experiment", **times, "claims": claims}


def training_step(seed: int, recipe: str) -> tuple[Any, ...]:
    """Returns the first arguments of `advance`, for the rule experiment under `recipe`."""
    plan, key = models.rule_plan(recipe, None), jax.random.key(seed)
    tasks = rules.split_tasks(np.random.default_rng(seed))[0]
    objective, data = models.on_fresh_episodes(plan, tasks)
    return objective, begin(objective, modular.init(key, plan.architecture), key), key, data


def _products_seconds() -> float:
    """Returns the time of the step's recurrent products alone: seven cells', forward and back."""
    recipe, at_once = models.PAPER, models.PAPER.episodes_at_once()
    rounds = 3 * int(rules.DURATIONS.max()) * recipe.batch_size // at_once

    def multiply(factors: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        states, weights = factors
        product = states @ weights
        return (product @ weights.T, states.T @ product), None

    zeros = jnp.zeros((at_once * recipe.num_particles, 32)), jnp.zeros((32, 7 * 32))
    with jax.default_matmul_precision("highest"):
        run = jax.jit(lambda factors: lax.scan(multiply, factors, length=rounds)[0])
        return time_repeats(partial(run, zeros))[1]["seconds"]


def _papers_step(seed: int) -> Record:
    arguments = *training_step(seed, "paper"), np.int32(1)
    _, times = time_repeats(partial(advance, *arguments, models.PAPER.episodes_at_once()))
    over = times["seconds"] / _products_seconds()
    memory: Any = (
        advance.lower(*arguments, ACCELERATOR_EPISODES_AT_ONCE).compile().memory_analysis()
    )
    name = f"the paper's step in GB, by the {jax.default_backend()} back end's memory analysis"
    claims = [claim(name, memory.temp_size_in_bytes / 1e9, "<=", 16)]
    if "H100" in jax.devices()[0].device_kind:
        minutes = times["seconds"] * models.PAPER.num_steps / 60
        claims.append(claim("the paper's 20,000 steps in minutes", minutes, "<=", 5))
    return {"job": "a step of the paper's recipe", **times, "over_floor": over, "claims": claims}


def train_as_the_paper(setting: Setting) -> Iterator[Record]:
    """Times a step. An accelerator then takes as many of the 20,000 as end by the deadline."""
    yield (step := _papers_step(setting.seed))
    spare = setting.deadline - time.time() - _TESTING_SECONDS
    steps = min(int(spare / step["seconds"]), models.PAPER.num_steps)
    if on_accelerator() and steps > 0:
        plan = models.rule_plan("paper", steps)
        given = plan, setting.seed, setting.out / "paper.safetensors", None
        found, times = time_once(partial(gumbel.train_and_test, *given))
        note = f"modules {found['modules']:.3f}, held-out paths {found['path']:.3f}"
        yield {"job": f"{steps:,} steps of the paper's recipe", **times, "note": note}


JOBS: tuple[Callable[[Setting], Iterator[Record]], ...] = (
    check_nile,
    check_resamplers,
    check_recomp,
    race_ancestors,
    race_filters,
    fit_recording,
    run_rule_experiment,
    fit_million_frames,
    train_as_the_paper,
)
