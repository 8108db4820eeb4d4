"""Rule learning and one-shot inference: Figure 2 of the task-inference paper."""

import dataclasses
import functools
import itertools
from pathlib import Path

import numpy as np

import compsmc
from compsmc.data import rules
from compsmc.training.checkpoints import Log
from compsmc.training.devices import on_accelerator

from . import models
from .harness import Record, checkpoint_dir, markdown, worst_seeds
from .rule_figures import draw
from .workers import side_by_side

__all__ = ["Config", "draw", "run", "table"]

_BARS = {
    "module_accuracy": (">=", 0.99),
    "gating_accuracy": (">=", 0.98),
    "dense_accuracy": (">=", 0.995),
    "sparse_accuracy": (">=", 0.98),
    "long_sparse_accuracy": (">=", 0.95),
    "dense_nmse": ("<=", 0.001),
}


@dataclasses.dataclass(frozen=True)
class Config:
    """A seed draws the split of the tasks, the episodes, the initial weights and the batches."""

    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)
    recipe: str = "default"
    steps: int | None = None
    test_episodes: int = 256


def _recovered(found: models.Recovery) -> dict[str, float]:
    return {"module_accuracy": float(found.agreement.mean()), "gating_accuracy": found.gating}


def _monitor(data: rules.Labelled, model: compsmc.FittedModel) -> dict[str, float]:
    error = models.error(models.solve(model, data, num_particles=16), data)
    return {"nmse": error, **_recovered(models.recovery(model))}


def _tested(
    config: Config, plan: models.Plan, seed: int, model: compsmc.FittedModel, log: Log
) -> tuple[Record, Record]:
    """Returns the figures on held-out tasks, and what to draw."""
    rng, count = np.random.default_rng(seed), config.test_episodes
    tasks = rules.split_tasks(rng)[1]
    found = models.recovery(model)
    matching, figures = found.matching, {"seed": seed, **_recovered(found)}
    pictures: Record = {
        "curves": log,
        "operations": found.patterns[matching].tolist(),
        "transitions": found.transitions[:, matching][..., matching].tolist(),
    }
    dense = rules.episodes(rng, models.in_turn(tasks, count))
    long = rules.episodes(rng, rules.chain_tasks(rng, tasks, count, links=4))
    cases = {
        "dense": (dense, dense),
        "sparse": (dense, rules.sparsify(rng, dense)),
        "long_sparse": (long, rules.sparsify(rng, long)),
    }
    for name, (truth, shown) in cases.items():
        results = models.solve(model, shown, seed=seed, **plan.inference)
        figures[f"{name}_accuracy"] = models.accuracy(results, truth, matching)
        figures[f"{name}_nmse"] = models.error(results, truth)
        target = truth.ys[0, : truth.lengths[0]].tolist()
        pictures[name] = {"target": target, **models.example(results[0], shown, matching)}
    return figures, pictures


def _together(
    config: Config, plan: models.Plan, out: Path, seeds: tuple[int, ...]
) -> list[tuple[Record, Record]]:
    tasks = np.array([rules.split_tasks(np.random.default_rng(seed))[0] for seed in seeds])
    watched = (rules.episodes(np.random.default_rng(0), own[:32]) for own in tasks)
    trained = models.learn_together(
        *(plan, seeds, tasks, [out / f"seed{seed}.safetensors" for seed in seeds]),
        checkpoint_dir(config, out),
        [functools.partial(_monitor, data) for data in watched],
    )
    return [_tested(config, plan, seed, *run) for seed, run in zip(seeds, trained, strict=True)]


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Trains and tests each seed."""
    plan = models.rule_plan(config.recipe, config.steps)
    # All seeds share one compiled call. On a CPU the paper's large steps do better with a process
    # for each, and a run that began that way goes on so.
    apart = (
        config.recipe == "paper"
        or (checkpoint_dir(config, out) / f"seed{config.seeds[0]}").exists()
    )
    groups = (
        [(seed,) for seed in config.seeds] if apart and not on_accelerator() else [config.seeds]
    )
    jobs = [functools.partial(_together, config, plan, out, group) for group in groups]
    seeds, drawings = zip(*itertools.chain(*side_by_side(jobs)), strict=True)
    metrics = {"config": plan.record(), "seeds": seeds, "claims": worst_seeds(seeds, _BARS)}
    return metrics, {"seeds": drawings}


def table(metrics: Record) -> str:
    """One row a seed."""
    return markdown([{name: row[name] for name in ("seed", *_BARS)} for row in metrics["seeds"]])
