"""Watches one demonstration, then carries out the task: on a point mass, an arm and a cart.

The arm is MuJoCo's Reacher, from the extra `robots`. The cart sees the landmarks in its own turning
frame. Jobs are timed while they run side by side. `runs.gif` shows some runs.

The attention policy gets as many optimiser steps as `fit`. Its settings are the best of four on the
point mass and of six on the arm, on another seed's training tasks.
"""

import dataclasses
import itertools
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import compsmc

from . import imitation_figures
from .baselines import imitators
from .baselines.tuning import tune
from .harness import Record, by_figure, by_seed, claim, worst_seeds
from .imitation_bodies import (
    BODIES,
    LANDMARKS,
    Body,
    Demonstrations,
    Policy,
    Trial,
    demonstrate,
    long_tasks,
    split_tasks,
    try_out,
)
from .scoring import best_matching
from .workers import side_by_side

Watch = Callable[[Demonstrations], Policy]

_BARS = {
    "frame_accuracy": (">=", 0.97),
    "held_out": (">=", 0.95),
    "long": (">=", 0.90),
    "pushed": (">=", 0.90),
    "new_tasks": (">=", 0.90),
    "old_tasks_fall": ("<=", 0.0199),
    "fit_seconds": ("<=", 180.0),
    "infer_task_ms": ("<=", 50.0),
    "step_ms": ("<=", 1.0),
}
# The attention policy's learning rate, noise and weight on jumps: the best tried on the seed 100.
_ATTENTION = {"point_mass": (1e-2, 0.0, 10.0), "arm": (1e-2, 0.0, 10.0)}

draw, table = imitation_figures.draw, by_figure


@dataclasses.dataclass(frozen=True)
class Config:
    """A seed draws the held-out tasks, the demonstrations, the worlds and the first weights."""

    seeds: tuple[int, ...] = (0, 1, 2)
    steps: int = 3000
    bodies: tuple[str, ...] = tuple(BODIES)
    demonstrations: int = 1000
    fewer: tuple[int, ...] = (50, 100, 200, 500)
    growing: int = 100
    runs: int = 200


def _fit(
    config: Config, seed: int, data: Demonstrations, number: int | None, **options: Any
) -> compsmc.FittedModel:
    options |= {"segment_length": 8, "num_steps": config.steps, "seed": seed}
    return compsmc.fit(
        data.actions,
        inputs=data.states,
        num_modules=number,
        demonstrations=True,
        progress=False,
        **options,
    )


def _inferred(
    model: compsmc.FittedModel, shown: Demonstrations, each: int = 1
) -> list[compsmc.Task]:
    groups = (slice(first, first + each) for first in range(0, len(shown.actions), each))
    return [compsmc.infer_task(model, shown.actions[x], inputs=shown.states[x]) for x in groups]


def ours(model: compsmc.FittedModel, shown: Demonstrations, each: int = 1) -> Policy:
    """Performs the task of `each` demonstrations in a row, for all those `shown` at once."""
    run = compsmc.perform(model, _inferred(model, shown, each))

    def policy(states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nonlocal run
        run = run.update(states)
        return run.output, run.done

    return policy


def _trial(
    seed: int,
    body: Body,
    tasks: np.ndarray,
    watch: Watch,
    pushed: bool = False,
    each: int = 1,
    hidden: bool = False,
) -> Trial:
    """Every method meets the same demonstrations and the same new worlds."""
    watching, hiding, running = np.random.default_rng([seed, 1]).spawn(3)
    shown = demonstrate(watching, body, tasks.repeat(each, axis=0))
    for actions in shown.actions if hidden else ():
        actions[hiding.permutation(len(actions))[: -(-len(actions) // 2)]] = np.nan
    return try_out(running, body, tasks, watch(shown), pushed)


def _success(*arguments: Any, **options: Any) -> float:
    return float(_trial(*arguments, **options).succeeded.mean())


def _accuracy(model: compsmc.FittedModel, shown: Demonstrations) -> float:
    found = [result.path for result in compsmc.infer(model, shown.actions, inputs=shown.states)]
    counts = np.zeros((LANDMARKS, LANDMARKS))
    np.add.at(counts, (np.concatenate(shown.paths), np.concatenate(found)), 1)
    return float(counts[range(LANDMARKS), best_matching(counts)].sum() / counts.sum())


def _milliseconds(job: Callable[[], object]) -> float:
    times = []
    for _ in range(50):
        began = time.perf_counter()
        job()
        times.append(time.perf_counter() - began)
    return 1000 * float(np.median(times))


def _setting(config: Config, name: str, seed: int) -> tuple[Demonstrations, np.ndarray, Record]:
    """Returns the training demonstrations, their tasks, and the arguments of each test."""
    rng = np.random.default_rng(seed)
    training, test = split_tasks(rng)
    tasks, test = rng.choice(training, config.demonstrations), np.resize(test, (config.runs, 3))
    tests = {
        "held_out": {"tasks": test},
        "long": {"tasks": long_tasks(rng, config.runs, 8)},
        "pushed": {"tasks": test, "pushed": True},
    }
    return demonstrate(rng, BODIES[name], tasks), tasks, tests


def _skills(config: Config, out: Path, name: str, seed: int) -> tuple[Record, Record]:
    (data, _, tests), body = _setting(config, name, seed), BODIES[name]
    began = time.monotonic()
    model = _fit(config, seed, data, LANDMARKS)
    row: Record = {"fit_seconds": time.monotonic() - began}
    compsmc.save(model, out / f"{name}{seed}.safetensors")
    trials = {x: _trial(seed, body, watch=partial(ours, model), **tests[x]) for x in tests}
    row |= {test: float(trial.succeeded.mean()) for test, trial in trials.items()}
    tasks = tests["held_out"]["tasks"]
    for each in (1, 3):
        watch = partial(ours, model, each=each)
        row[f"half_hidden_{each}"] = _success(seed, body, tasks, watch, each=each, hidden=True)
    shown = demonstrate(np.random.default_rng([seed, 2]), body, tasks)
    infer = partial(compsmc.infer_task, model, shown.actions[:1], inputs=shown.states[:1])
    row["frame_accuracy"], row["infer_task_ms"] = _accuracy(model, shown), _milliseconds(infer)
    row["step_ms"] = _milliseconds(
        partial(compsmc.perform(model, infer()).update, shown.states[0][0])
    )
    picture = {}
    for test, trial in trials.items():
        outlines = [body.outline(world)[0].tolist() for world in trial.worlds]
        picture[test] = {
            "outlines": outlines,
            "landmarks": trial.worlds[0].landmarks[0].tolist(),
            "task": tests[test]["tasks"][0].tolist(),
            "touch": body.touch,
        }
    return row, {name: picture}


def _curve(config: Config, out: Path, name: str, seed: int) -> tuple[Record, Record]:
    (data, _, tests), row = _setting(config, name, seed), {}
    size, tasks = data.states[0].shape[1], tests["held_out"]["tasks"]
    ways: Record = {"from": (LANDMARKS, None)}
    if size > 2 * LANDMARKS:  # the state ends with each landmark's two columns
        ways["objects_from"] = None, np.arange(size)[-2 * LANDMARKS :].reshape(-1, 2)
    for count, (way, (number, objects)) in itertools.product(config.fewer, ways.items()):
        some = Demonstrations(*(x[:count] for x in data))
        model = _fit(config, seed, some, number, objects=objects)
        row[f"{way}_{count}"] = _success(seed, BODIES[name], tasks, partial(ours, model))
    return row, {}


def _growth(config: Config, out: Path, name: str, seed: int) -> tuple[Record, Record]:
    rng, body, new = np.random.default_rng([seed, 3]), BODIES[name], LANDMARKS - 1
    (old_training, old_test), both = split_tasks(rng, new), split_tasks(rng)
    training, test = (tasks[(tasks == new).any(axis=1)] for tasks in both)
    old_test, test = (np.resize(tasks, (config.runs, 3)) for tasks in (old_test, test))
    before = _fit(
        config, seed, demonstrate(rng, body, rng.choice(old_training, config.demonstrations)), new
    )
    more = demonstrate(rng, body, rng.choice(training, config.growing))
    after = compsmc.grow(
        before, more.actions, inputs=more.states, seed=seed, num_steps=config.steps, progress=False
    )
    old = [_success(seed, body, old_test, partial(ours, model)) for model in (before, after)]
    novel, familiar = (demonstrate(rng, body, tasks) for tasks in (test, old_test))
    overlaps = []
    for task, path in zip(_inferred(before, novel), novel.paths, strict=True):
        flagged = np.isin(
            range(len(path)), [t for _, a, b in task.unexplained for t in range(a, b)]
        )
        overlaps.append(np.sum(flagged & (path == new)) / np.sum(flagged | (path == new)))
    return {
        "added": after.config.num_modules - new,
        "new_tasks": _success(seed, body, test, partial(ours, after)),
        "old_tasks_fall": old[0] - old[1],
        "novel_flagged": float(np.mean(np.array(overlaps) > 0)),
        "stretch_overlap": float(np.mean(overlaps)),
        "familiar_flagged": float(
            np.mean([bool(x.unexplained) for x in _inferred(before, familiar)])
        ),
    }, {}


def _rivals(config: Config, out: Path, name: str, seed: int) -> tuple[Record, Record]:
    """A rival need only touch the landmarks in order, wherever it then stops."""
    (data, tasks, tests), body = _setting(config, name, seed), BODIES[name]

    def cloning(width: float, ridge: float) -> Watch:
        return partial(imitators.clone, width=width, ridge=ridge)

    def misses(*settings: float) -> float:  # on training tasks, in worlds of their own
        return -float(_trial(seed + 1000, body, tasks[:100], cloning(*settings)).reached.mean())

    objective = imitators.Pairing(data.actions[0].shape[1], config.steps, *_ATTENTION[name])
    rivals = {
        "replay": imitators.replay,
        "clone": cloning(*tune(misses, (3.0, 0.01))),
        "attention": imitators.attention(data, tasks, objective, seed, None),
    }
    return {
        f"{rival}_{test}": float(np.mean(_trial(seed, body, watch=watch, **given).reached == 1))
        for rival, watch in rivals.items()
        for test, given in tests.items()
    }, {}


def _job(
    kind: Callable[..., tuple[Record, Record]], config: Config, out: Path, name: str, seed: int
) -> tuple[Record, Record]:
    with warnings.catch_warnings():  # what they tell of is counted
        warnings.filterwarnings(
            "ignore",
            "No module|Module .* did not|The model finds|The fit has no|The demonstrations seem",
        )
        row, pictures = kind(config, out, name, seed)
    print(f"{name}, seed {seed}: {row}", file=sys.stderr)
    return {f"{name}.{figure}": value for figure, value in row.items()}, pictures


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Fits, grows and tests on each body, beside three rivals on those that they were tuned for."""
    for name in config.bodies:  # so that a missing package is told of at once
        demonstrate(np.random.default_rng(0), BODIES[name], np.array([[0]]))
    jobs = [
        partial(_job, kind, config, out, name, seed)
        for kind in (_skills, _growth, _curve, _rivals)
        for name in config.bodies
        if name in _ATTENTION or kind in (_skills, _growth)
        for seed in config.seeds
    ]
    (seeds, pictures), claims = by_seed(config.seeds, side_by_side(jobs)), []
    for name in config.bodies:
        claims += worst_seeds(seeds, {f"{name}.{figure}": bar for figure, bar in _BARS.items()})
        one, three = (np.array([row[f"{name}.half_hidden_{x}"] for row in seeds]) for x in (1, 3))
        margin = float(np.min(three - np.minimum(0.95, (1 + one) / 2)))
        claims.append(
            claim(f"{name}.half_hidden_3 over 0.95 or half the failures", margin, ">=", 0)
        )
    if "arm" in config.bodies and 200 in config.fewer:
        claims += worst_seeds(seeds, {"arm.objects_from_200": (">=", 0.90)})
    return {"seeds": seeds, "claims": claims}, pictures
