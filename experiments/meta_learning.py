"""One-shot inference against learning a test task: Figure 3e and f of the task-inference paper.

Each seed has 110 training tasks, 10 validation tasks and 30 test tasks. A double-length task joins
two. All methods meet the same episodes, but annealing and inference stop after 14. The error on an
episode is taken before learning from it, and an error is reached when the next five episodes
average that or less. Episodes are medians over tasks, and seconds are those times the time of one.

Each method's rates, or its temperature, are tuned for each seed and length on 3 validation tasks,
by half-decades, for the least mean log error. Gradient methods take one Adam step an episode, at a
falling rate, from the mean training identity. The task embedding takes four.

MAML and MLDG go on for 300 steps from the pretrained GRU. Their inner rate, 0.03, beat or matched
0.1 (and, for MAML, 0.01) on another seed's validation tasks. Annealing makes 1,000 proposals an
episode, each of which gives up to five steps to one of our trained modules. More proposals would
trade seconds for episodes.

Under `recipe="paper"` pretraining has the paper's rate of 0.001, batches of 128 and 5,000 steps,
and the modular model its initial scale of 1.
"""

import dataclasses
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from compsmc import modular
from compsmc.data import rules
from compsmc.modular.model.records import Params

from . import models
from .baselines import gru
from .baselines.adaptation import Rates, adapt
from .baselines.annealing import anneal
from .baselines.meta import Maml, Mldg
from .baselines.tuning import tune
from .harness import Record, checkpoint_dir, claim, markdown
from .meta_learning_figures import GIVEN_ERROR, LENGTHS, METHODS, draw
from .workers import side_by_side

__all__ = ["Config", "draw", "run", "table"]

_HELD_FOR_VALIDATION = 10
_WINDOW = 5
_SEARCHED_EPISODES = 14
_PROPOSALS = 1000


@dataclasses.dataclass(frozen=True)
class Config:
    """A seed draws the split into training, validation and test tasks, and all that follows."""

    seeds: tuple[int, ...] = (0, 1, 2)
    recipe: str = "default"
    steps: int | None = None
    training_episodes: int = 110_000
    test_tasks: int = 10
    validation_tasks: int = 3
    episodes: int = 600


class _Method(NamedTuple):
    """`errors(stream, *settings)` gives each episode's error before learning from it."""

    errors: Callable[..., Any]
    settings: tuple[float, ...]
    episodes: int


def _tasks(config: Config, seed: int) -> tuple[np.ndarray, dict[str, list[list[gru.Examples]]]]:
    """Returns the training tasks, and for each length a stream of each validation and test task."""
    rng = np.random.default_rng(seed)
    training, test = rules.split_tasks(rng)
    validation, training = np.split(training, [_HELD_FOR_VALIDATION])

    def streams(tasks: np.ndarray, count: int, links: int) -> list[gru.Examples]:
        tasks = tasks[:count] if links == 1 else rules.chain_tasks(rng, tasks, count, links)
        return [gru.examples(rng, tasks, np.full(config.episodes, i)) for i in range(len(tasks))]

    sets = (validation, config.validation_tasks), (test, config.test_tasks)
    return training, {name: [streams(*s, links) for s in sets] for name, links in LENGTHS.items()}


def _objectives(config: Config) -> dict[str, gru.Pretraining]:
    objectives = {
        "pretrained": gru.Pretraining(),
        "maml": Maml(num_steps=300, batch_size=8, learning_rate=1e-3),
        "mldg": Mldg(num_steps=300, batch_size=2, episodes=32, learning_rate=1e-3),
    }
    if config.recipe == "paper":
        paper: Record = {"num_steps": 5000, "learning_rate": 1e-3, "decay": False}
        objectives = {
            "pretrained": gru.Pretraining(batch_size=128, **paper),
            "maml": Maml(batch_size=16, episodes=4, **paper),
            "mldg": Mldg(batch_size=2, episodes=32, **paper),
        }
    return {
        name: dataclasses.replace(objective, num_steps=config.steps or objective.num_steps)
        for name, objective in objectives.items()
    }


def _pretrain(config: Config, out: Path, name: str, seed: int, start: Params | None) -> Params:
    training, _ = _tasks(config, seed)
    if start is None:
        start = gru.init(jax.random.key(seed), models.SIZE, len(training))
    if name not in _objectives(config):
        return jax.device_get(start)
    data = gru.pool(np.random.default_rng([seed, 1]), training, config.training_episodes)
    checkpoints = checkpoint_dir(config, out) / f"{name}{seed}"
    return gru.pretrain(_objectives(config)[name], start, data, seed, checkpoints)


def _episodes_to_reach(curve: np.ndarray) -> float:
    """Returns how many episodes were learned from before the next few were good on average."""
    means = np.convolve(curve, np.ones(_WINDOW) / _WINDOW, "valid")
    return float(min(np.flatnonzero(means <= GIVEN_ERROR), default=np.inf))


def _curve(method: _Method, stream: gru.Examples, count: int, *settings: float) -> np.ndarray:
    part = jax.tree.map(lambda x: x[:count], stream)
    return np.asarray(method.errors(part, *settings)) / np.nanmean(np.square(stream.ys))


def _measure(config: Config, name: str, seed: int, method: _Method) -> list[Record]:
    """For each length, tunes on the validation tasks and then learns each test task."""
    rows, settings = [], method.settings
    for length, (validation, test) in _tasks(config, seed)[1].items():

        def cost(*settings: float, streams: list[gru.Examples] = validation) -> float:
            curves = [_curve(method, s, max(method.episodes // 2, 2), *settings) for s in streams]
            return float(np.log(np.mean(curves, axis=0)).mean())

        settings, curves, seconds = tune(cost, settings), [], []
        for stream in test:
            began = time.monotonic()
            curves.append(_curve(method, stream, method.episodes, *settings))
            seconds.append(time.monotonic() - began)
        # The quickest task did not pay for compilation. Inference works on one episode only.
        pace = min(seconds) / (1 if name == "inference" else method.episodes)
        episodes = float(np.median([_episodes_to_reach(curve) for curve in curves]))
        mean = np.mean(curves, axis=0)
        rows.append(
            {"method": name, "length": length, "seed": seed, "settings": settings}
            | {"episodes": episodes, "seconds": episodes * pace, "curve": mean.tolist()}
            | {"final_error": float(mean[-max(len(mean) // 10, 1) :].mean())}
        )
    return rows


def _gradient_method(
    config: Config, out: Path, name: str, seed: int, pretrained: Params
) -> list[Record]:
    params = pretrained
    if name in ("scratch", "maml", "mldg"):
        afresh = name == "scratch" or config.recipe == "paper"
        params = _pretrain(config, out, name, seed, None if afresh else pretrained)
    part = {"frozen": "inputs", "embedding": "embedding"}.get(name, "all")
    repeats = 4 if name == "embedding" else 1

    def errors(stream: gru.Examples, *rates: float) -> Any:
        return adapt(part, params, Rates(*rates), stream, repeats)

    start = {"scratch": (0.01, 0.01), "embedding": (0.003, 0.0)}.get(name, (0.01, 0.0003))
    return _measure(config, name, seed, _Method(errors, start, config.episodes))


def _modular_methods(config: Config, out: Path, seed: int) -> list[Record]:
    rng, plan = (
        np.random.default_rng([seed, 1]),
        models.rule_plan(config.recipe, config.steps, True),
    )
    data = rules.episodes(rng, rng.choice(_tasks(config, seed)[0], config.training_episodes))
    path, checkpoints = out / f"seed{seed}.safetensors", checkpoint_dir(config, out)
    model, _ = models.learn(plan, seed, data, path, checkpoints)

    @jax.jit
    def replayed(path: jax.Array, episode: gru.Examples) -> jax.Array:
        outputs = modular.generate(model.config, model.params, path, episode.inputs)
        return gru.squared_error(outputs, episode.ys)

    def inference(stream: gru.Examples) -> np.ndarray:
        """Infers a path from the first episode alone, and follows it in all the others."""
        ys, inputs = np.asarray(stream.ys[:1]), np.asarray(stream.inputs[:1])
        first = rules.Labelled(ys, inputs, np.empty(0), (~np.isnan(ys[..., 0])).sum(axis=1))
        (result,) = models.solve(model, first, seed=seed, **plan.inference)
        path = np.pad(result.path, (0, ys.shape[1] - len(result.path)))
        errors = np.array(jax.vmap(replayed, (None, 0))(path, stream))
        errors[0] = np.nanmean(ys**2)  # before any episode it predicts nothing
        return errors

    def annealing(stream: gru.Examples, temperature: float) -> Any:
        key = jax.random.key(seed)
        return anneal(key, model.config, model.params, temperature, stream, _PROPOSALS)

    count = min(_SEARCHED_EPISODES, config.episodes)
    methods = {
        "inference": _Method(inference, (), count),
        "annealing": _Method(annealing, (0.3,), count),
    }
    return [row for name, method in methods.items() for row in _measure(config, name, seed, method)]


def _summary(rows: list[Record], length: str, name: str, figure: str) -> float:
    """Returns the median over the seeds. Null, which JSON has for infinity, means never."""
    values = [row[figure] for row in rows if (row["length"], row["method"]) == (length, name)]
    return float(np.median([np.inf if value is None else value for value in values]))


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Pretrains on each seed, and then lets every method learn the same streams of episodes."""
    seeds = config.seeds
    first: list[Any] = side_by_side(
        [partial(_modular_methods, config, out, seed) for seed in seeds]
        + [partial(_pretrain, config, out, "pretrained", seed, None) for seed in seeds]
    )
    learners = ("maml", "mldg", "scratch", "pretrained", "embedding", "frozen")
    jobs = [
        partial(_gradient_method, config, out, name, seed, params)
        for name in learners
        for seed, params in zip(seeds, first[len(seeds) :], strict=True)
    ]
    rows = [row for done in first[: len(seeds)] + side_by_side(jobs) for row in done]
    curves = [row.pop("curve") for row in rows]

    claims, get = [], partial(_summary, rows)
    for length in LENGTHS:
        ours = [r["episodes"] for r in rows if (r["length"], r["method"]) == (length, "inference")]
        best = min(config.episodes, *(get(length, name, "episodes") for name in learners))
        claims.append(claim(f"{length}: episodes for inference, worst seed", max(ours), "<=", 1))
        claims.append(claim(f"{length}: episodes for the best gradient method", best, ">=", 10))
    for name, length, worse in (
        ("pretraining helps", "normal", "scratch"),
        ("frozen recurrent weights suffer", "double", "frozen"),
    ):
        ratio = get(length, worse, "final_error") / get(length, "pretrained", "final_error")
        claims.append(claim(f"{length}: {name}, ratio of final errors", ratio, ">=", 1.5))
    settings = models.rule_plan(config.recipe, config.steps, True).record()
    settings |= {name: dataclasses.asdict(x) for name, x in _objectives(config).items()}
    return {"config": settings, "seeds": rows, "claims": claims}, {"curves": curves}


def table(metrics: Record) -> str:
    """Episodes and seconds to reach the given error, and the last error: medians of the seeds."""
    return markdown(
        [
            {"length": length, "method": name}
            | {
                x: _summary(metrics["seeds"], length, name, x)
                for x in ("episodes", "seconds", "final_error")
            }
            for length in LENGTHS
            for name in METHODS
        ]
    )
