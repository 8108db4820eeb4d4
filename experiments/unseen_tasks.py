"""Carries out tasks of Meta-World and BabyAI from one demonstration, each run from a new start.

Settings were chosen on training tasks alone: every fifth of ML45's, and BabyAI's pairs of colours
two apart, were held out for it. The filmstrip shows the first run of the first test task. It has
Meta-World only if MUJOCO_GL names a renderer, such as "egl" or "osmesa".
"""

import base64
import dataclasses
import io
import os
import sys
import time
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import image
from matplotlib.figure import Figure
from sklearn import neural_network, pipeline, preprocessing

import compsmc

from .harness import Record, by_figure, by_seed, worst_seeds
from .imitation_worlds import Actor, BabyAI, Benchmark, MetaWorld, Shown
from .workers import side_by_side

# Each benchmark's world, its training and test tasks, and its demonstrations of each of the former.
_BENCHMARKS: Record = {
    "ml45": (MetaWorld(), "train", "test", 8),
    "mt10": (MetaWorld(), "mt10", "mt10", 30),
    "babyai": (BabyAI(), "train", "test", 17),
}
_BARS = {
    "ml45.success": (">=", 0.80),
    "mt10.success": (">=", 0.97),
    "babyai.success": (">=", 0.90),
    "ml45.familiar_unexplained": ("<=", 0.07),
    "ml45.test_unexplained": (">=", 0.80),
}
_PICTURES = 6

table = by_figure


@dataclasses.dataclass(frozen=True)
class Config:
    """A seed draws the demonstrations, the worlds and the first weights.

    Rivals meet the first half of the `runs`.
    """

    seeds: tuple[int, ...] = (0, 1, 2)
    steps: int = 3000
    benchmarks: tuple[str, ...] = tuple(_BENCHMARKS)
    runs: int = 200


def _infer(model: compsmc.FittedModel, shown: Shown) -> compsmc.Task:
    return compsmc.infer_task(model, [shown.actions], inputs=[shown.states])


def ours(model: compsmc.FittedModel, shown: Shown) -> Actor:
    """Performs the task that was `shown`."""
    run = compsmc.perform(model, _infer(model, shown))

    def act(state: np.ndarray) -> np.ndarray | None:
        nonlocal run
        return None if (run := run.update(state)).done else run.output

    return act


def _nearest(shown: Shown) -> Actor:
    return lambda state: shown.actions[np.sum((shown.states - state) ** 2, axis=1).argmin()]


def _clone(world: Benchmark, training: list[Shown], seed: int) -> Callable[[Shown], Actor]:
    """One network for all training tasks, which never sees a demonstration."""
    actions, states = (np.vstack(x) for x in list(zip(*training, strict=True))[:2])
    discrete = "emission" in world.options
    kind = neural_network.MLPClassifier if discrete else neural_network.MLPRegressor
    network = kind(hidden_layer_sizes=(256, 256), max_iter=60, tol=0, random_state=seed)
    policy = pipeline.make_pipeline(preprocessing.StandardScaler(), network)
    policy.fit(np.float32(states), actions[:, 0] if discrete else actions.clip(-1, 1))
    return lambda shown: lambda state: np.ravel(policy.predict(state[None].astype("f4")))


def _film(world: Benchmark, task: Any, run: Shown) -> dict[int, str]:
    def encode(picture: np.ndarray) -> str:
        image.imsave(file := io.BytesIO(), np.ascontiguousarray(picture), format="png")
        return base64.b64encode(file.getvalue()).decode()

    return {step: encode(x) for step, x in world.film(task, run, _PICTURES).items()}


def _measure(config: Config, out: Path, name: str, seed: int) -> tuple[Record, Record]:
    (world, *parts, count), rng = _BENCHMARKS[name], np.random.default_rng(seed)
    known, unseen = (world.list_tasks()[part] for part in parts)
    training = [next(world.demonstrate(task, rng)) for task in known for _ in range(count)]
    (actions, states, *_), began = zip(*training, strict=True), time.monotonic()
    options = world.options | {"num_steps": config.steps, "seed": seed, "progress": False}
    model = compsmc.fit(actions, inputs=states, demonstrations=True, **options)
    row: Record = {"fit_seconds": time.monotonic() - began}
    row["skills"] = model.config.num_modules // len(options["objects"])
    compsmc.save(model, out / f"{name}{seed}.safetensors")

    def draw_trials(tasks: list[Any]) -> list[tuple[Any, Shown, int]]:
        chosen = (tasks[x % len(tasks)] for x in range(config.runs))
        return [(x, next(world.demonstrate(x, rng)), int(rng.integers(2**30))) for x in chosen]

    trials = draw_trials(unseen)
    runs = [world.play(task, start, ours(model, shown)) for task, shown, start in trials]
    row["success"] = float(np.mean([x.succeeded for x in runs]))
    for place, task in enumerate(unseen if name == "ml45" else ()):
        row[task] = float(np.mean([x.succeeded for x in runs[place :: len(unseen)]]))
    plans = [_infer(model, shown) for _, shown, _ in trials]
    row["steps_by_skills"] = float(np.mean([x is None for plan in plans for x in plan.tracks]))
    row["test_unexplained"] = float(np.mean([bool(x.unexplained) for x in plans]))
    familiar = (_infer(model, shown) for _, shown, _ in draw_trials(known))
    row["familiar_unexplained"] = float(np.mean([bool(x.unexplained) for x in familiar]))
    step = partial(compsmc.perform(model, plans[0]).update, states[0][0])
    row["step_ms"] = 1000 * float(np.median(timeit.repeat(step, number=1, repeat=200)))

    rivals = {"cloning": _clone(world, training, seed), "nearest_state": _nearest}
    if model.servo is not None:
        # Under so low a tempering no skill is trusted, and without a servo every one is.
        rivals["tracking_alone"] = partial(ours, dataclasses.replace(model, tempering=1e-6))
        rivals["skills_alone"] = partial(ours, dataclasses.replace(model, servo=None))
    half = trials[: max(config.runs // 2, 1)]
    row["success_on_their_runs"] = float(np.mean([x.succeeded for x in runs[: len(half)]]))
    for rival, watch in rivals.items():
        won = [world.play(task, start, watch(shown)).succeeded for task, shown, start in half]
        row[rival] = float(np.mean(won))
    print(f"{name}, seed {seed}: {row}", file=sys.stderr)

    strips, (task, shown, _) = {}, trials[0]
    if known != unseen and (name == "babyai" or os.environ.get("MUJOCO_GL")):
        outcome = "succeeds" if runs[0].succeeded else "fails"
        strips[f"{name}, {task}: the demonstration"] = _film(world, task, shown)
        strips[f"a run from a new start, which {outcome} ({name})"] = _film(world, task, runs[0])
    return {f"{name}.{figure}": value for figure, value in row.items()}, strips


def _job(*arguments: Any) -> tuple[Record, Record]:
    with warnings.catch_warnings():  # what ours tell of is counted
        warnings.simplefilter("ignore")
        return _measure(*arguments)


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Fits on each benchmark's training tasks, and runs its test tasks beside the rivals."""
    jobs = [partial(_job, config, out, x, seed) for x in config.benchmarks for seed in config.seeds]
    seeds, strips = by_seed(config.seeds, side_by_side(jobs))
    bars = {x: bar for x, bar in _BARS.items() if x.split(".")[0] in config.benchmarks}
    return {"seeds": seeds, "claims": worst_seeds(seeds, bars)}, {"strips": list(strips.items())}


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """Each demonstration above its run."""
    if not (strips := data["strips"]):
        return {}
    figure = Figure(figsize=(1.25 * _PICTURES, 1.6 * len(strips)), layout="constrained")
    panels: Any = figure.subfigures(len(strips))
    for panel, (title, pictures) in zip(panels, strips, strict=True):
        panel.suptitle(title, x=0.01, ha="left", fontsize=9, fontweight="bold")
        places = panel.subplots(1, _PICTURES, subplot_kw={"xticks": [], "yticks": []})
        for axes, step in zip(places, sorted(pictures, key=int), strict=False):
            axes.imshow(image.imread(io.BytesIO(base64.b64decode(pictures[step]))))
            axes.set_xlabel(f"step {step}", fontsize=8, labelpad=1)
        for axes in places:
            axes.set_frame_on(False)
    return {"filmstrip": figure}
