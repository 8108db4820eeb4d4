"""Does training by Gumbel-softmax alone recover the six shifts of the rule task?

It is the paper's short setting (gain 1, rate 0.001, 5,000 steps of 128 episodes), with 32 particles
in training. The test is the paper's: hard choices and 250 particles, on held-out tasks.
"""

import dataclasses
import time
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import compsmc
from compsmc.data import rules

from . import models
from .harness import Record, checkpoint_dir, claim, markdown
from .workers import side_by_side

_TEST_EPISODES = 256
_RECOVERED = {"modules": 0.99, "path": 0.95}
_CURVES = {"modules": "module accuracy", "gating": "gating accuracy", "sigma": "learned sigma"}


@dataclasses.dataclass(frozen=True)
class Config:
    """Each seed trains modules with each of `activations`. The claim is about the first."""

    seeds: tuple[int, ...] = (0, 1, 2)
    steps: int | None = None
    num_particles: int = 32
    activations: tuple[str, ...] = ("identity", "tanh")


def _watch(model: compsmc.FittedModel) -> dict[str, float]:
    found, sigma = models.recovery(model), np.exp(model.params["noise"]["log_scale"])
    return {"modules": float(found.agreement.mean()), "gating": found.gating, "sigma": float(sigma)}


def train_and_test(plan: models.Plan, seed: int, path: Path, checkpoints: Path | None) -> Record:
    """Trains on fresh episodes of the seed's training tasks, and tests on the other tasks."""
    rng, began = np.random.default_rng(seed), time.process_time()
    training, test = rules.split_tasks(rng)
    ((model, log),) = models.learn_together(
        plan, [seed], training[None], [path], checkpoints, [_watch]
    )
    truth = rules.episodes(rng, models.in_turn(test, _TEST_EPISODES))
    results = models.solve(model, truth, seed=seed, **plan.inference)
    row = _watch(model) | {"path": models.accuracy(results, truth, models.recovery(model).matching)}
    recovered = all(row[name] >= bar for name, bar in _RECOVERED.items())
    return row | {"recovered": recovered, "cpu_seconds": time.process_time() - began, "log": log}


def _one_run(config: Config, out: Path, plan: models.Plan, activation: str, seed: int) -> Record:
    where = out / f"{activation}{seed}.safetensors", checkpoint_dir(config, out)
    found = train_and_test(plan.with_activation(activation), seed, *where)
    return {"activation": activation, "seed": seed, **found}


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Trains and tests each activation on each seed."""
    plan = models.rule_plan("paper", config.steps, short=True)
    plan = plan.changed(num_particles=config.num_particles)
    job = partial(partial, _one_run, config, out, plan)
    rows = side_by_side([job(name, seed) for name in config.activations for seed in config.seeds])
    logs = [row.pop("log") for row in rows]
    share = float(np.mean([row["recovered"] for row in rows[: len(config.seeds)]]))
    name = "six shifts: modules >= 0.99 and held-out paths >= 0.95, share of seeds"
    metrics = {"config": plan.record(), "seeds": rows, "claims": [claim(name, share, ">=", 2 / 3)]}
    return metrics, {"logs": logs}


def table(metrics: Record) -> str:
    """One row for each activation and seed."""
    return markdown(metrics["seeds"])


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """The modules, the gate and the noise as training goes on, with a line a seed."""
    figure, lines = Figure(figsize=(9, 2.6), layout="constrained"), {}
    for axes, (name, label) in zip(figure.subplots(1, 3), _CURVES.items(), strict=True):
        for row, log in zip(metrics["seeds"], data["logs"], strict=True):
            colour = f"C{metrics['config']['activations'].index(row['activation'])}"
            curve = np.transpose([(entry["step"], entry[name]) for entry in log])
            (lines[f"{row['activation']} modules"],) = axes.plot(*curve, color=colour, linewidth=1)
        axes.set(xlabel="training step", ylabel=label)
    axes.legend(lines.values(), lines, frameon=False)
    return {"gumbel": figure}
