"""On how small a rule task does the paper's Gumbel-softmax recipe recover the modules?

A task has the N shifts of N entries. The test is on fresh episodes of the training tasks.
"""

import dataclasses
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import compsmc
from compsmc import modular
from compsmc.data import rules
from compsmc.modular.fitting.recipes import PAPER

from . import models
from .harness import Record, checkpoint_dir, claim, markdown
from .workers import side_by_side

_BUDGET = {"batch_size": 32, "num_particles": 16, "learning_rate": 0.003}
_TRAINING_EPISODES = 20_000
_TEST_EPISODES = 256


@dataclasses.dataclass(frozen=True)
class Config:
    """A task of size N has the N shifts of a vector of N entries. The paper's has size 6."""

    seeds: tuple[int, ...] = (0, 1, 2)
    steps: int = 2000
    sizes: tuple[int, ...] = (2, 3, 4, 6)


def _one_run(config: Config, out: Path, size: int, seed: int) -> Record:
    """Tests on fresh episodes of the training tasks, since size 2 has only two tasks."""
    rng, shifts = np.random.default_rng(seed), rules.shifts(size)
    tasks = np.concatenate(rules.split_tasks(rng, size))
    data, test = (
        rules.episodes(rng, rng.choice(tasks, count), shifts, rules.DURATIONS[:size])
        for count in (_TRAINING_EPISODES, _TEST_EPISODES)
    )
    architecture = modular.Config(num_modules=size, output_size=size, input_size=size)
    plan = models.Plan(architecture, PAPER, {}).changed(num_steps=config.steps, **_BUDGET)

    def matched(model: compsmc.FittedModel) -> tuple[np.ndarray, np.ndarray]:
        return models.matched(models.probe(model)[0][:, :-1, 1], shifts)

    model, log = models.learn(
        *(plan, seed, data, out / f"size{size}-{seed}.safetensors", checkpoint_dir(config, out)),
        lambda model: {"modules": float(matched(model)[1].mean())},
    )
    path = models.accuracy(models.solve(model, test, num_particles=16), test, matched(model)[0])
    curve = [(entry["step"], entry["modules"]) for entry in log]
    return {"size": size, "seed": seed, "modules": curve[-1][1], "path": path, "curve": curve}


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Trains as the paper does, with fewer particles, episodes and steps, at ten times its rate."""
    job = partial(partial, _one_run, config, out)
    rows = side_by_side([job(size, seed) for size in config.sizes for seed in config.seeds])
    curves = [row.pop("curve") for row in rows]
    smallest = [row for row in rows if row["size"] == min(config.sizes)]
    claims = [
        claim(f"the smallest task: {x}, worst seed", min(row[x] for row in smallest), ">=", 0.99)
        for x in ("modules", "path")
    ]
    return {"seeds": rows, "claims": claims}, {"curves": curves}


def table(metrics: Record) -> str:
    """One row for each size and seed."""
    return markdown(metrics["seeds"])


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """Module accuracy as training goes on."""
    figure, lines = Figure(figsize=(5.5, 3), layout="constrained"), {}
    axes = figure.subplots()
    for row, curve in zip(metrics["seeds"], data["curves"], strict=True):
        (line,) = axes.plot(*np.transpose(curve), color=f"C{row['size']}", linewidth=1)
        lines[f"{row['size']} shifts"] = line
    axes.set(xlabel="training steps", ylabel="module accuracy")
    axes.legend(lines.values(), lines, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return {"gumbel": figure}
