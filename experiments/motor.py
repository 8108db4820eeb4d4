"""Motor skills: Figure 4 of the task-inference paper, for fixed and for random skills.

The model comes from `compsmc.fit(ys, num_modules=6, segment_length=4, method="guided")`, which
chose the reset, the readouts and `transitions="durations"` by itself on every measured seed. A
skill's correlation is between its translations and its module's when run alone. Exact inference
takes the most probable of all 150 tasks, and averages over ties. Sparse figures are from 1,500
held-out episodes.

In panel e the middle skill passes unobserved. Two skills last as long, so even exact inference
would take the wrong one half the time.
"""

import dataclasses
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import compsmc
from compsmc import filter as smc
from compsmc import modular
from compsmc.data import motor, rules
from compsmc.modular.fitted import get_scalings
from compsmc.modular.model.cues import make_cues
from compsmc.modular.model.likelihood import run_filter
from compsmc.modular.model.records import Params, Setup

from . import models
from .harness import Record, checkpoint_dir, markdown, worst_seeds
from .motor_figures import draw
from .workers import side_by_side

__all__ = ["Config", "draw", "run", "table"]

_BARS = {
    "skill_correlation": (">=", 0.99),
    "dense_accuracy": (">=", 0.99),
    "sparse_shortfall": ("<=", 0.02),
}
_KINDS = ("standard", "random")
_FAINTEST_HYPOTHESIS = 0.005


@dataclasses.dataclass(frozen=True)
class Config:
    """A seed draws the split of the tasks, the episodes and a set of random skills."""

    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)
    recipe: str = "default"
    steps: int | None = None
    training_episodes: int = 2000
    test_episodes: int = 1500


def _papers_plan(steps: int | None) -> models.Plan:
    return (
        models.rule_plan("paper", steps)
        .with_activation("tanh")
        .changed(output_size=2, input_size=0)
        .changed(reset=True, own_readouts=True, method="guided", learning_rate=1e-4)
        .scaled(0.001)
    )


def exact_accuracy(shown: rules.Labelled, skills: np.ndarray) -> float:
    """Returns the accuracy of the most probable of all 150 tasks, averaged over those that tie."""
    rng = np.random.default_rng(0)
    every = motor.episodes(rng, np.concatenate(rules.split_tasks(rng)), skills, noise=0)
    distances = np.nansum((shown.ys[:, None] - every.ys) ** 2, axis=(2, 3))
    distances[shown.lengths[:, None] != every.lengths] = np.inf
    best = distances == distances.min(axis=1, keepdims=True)
    hits = ((shown.paths[:, None] == every.paths) & (every.paths >= 0))[..., 1:].sum(axis=-1)
    return float(np.average(hits, axis=1, weights=best).sum() / (shown.lengths - 1).sum())


@partial(jax.jit, static_argnames="config")
def _before_feedback(config: modular.Config, params: Params, ys: Array, step: Array) -> tuple:
    """Returns the modules [T, K], outputs [T, K, D] and weights [K] of the paths up to `step`."""
    ys = jnp.where(jnp.arange(len(ys))[:, None] < step, ys, jnp.nan)
    out = run_filter(
        *(
            jax.random.key(0),
            config,
            Setup(params),
            make_cues(config, ys, None, step + 1),
            256,
            "beam",
        ),
        history=lambda hidden: (hidden.choice.argmax(), hidden.drive),
    )
    lines = smc.genealogy(out)
    return *lines.particles, jnp.exp(lines.log_weights[-1])


def _hypotheses(model: compsmc.FittedModel, shown: rules.Labelled, matching: np.ndarray) -> list:
    """Returns, for each step of the first episode, the paths that are alive before its feedback."""
    scaling, steps = get_scalings(model)[0], []
    for step in range(shown.lengths[0]):
        found = _before_feedback(model.config, model.params, scaling.apply(shown.ys[0]), step)
        modules, means, weights = jax.device_get(found)
        steps.append(
            [
                {
                    "weight": float(weights[k]),
                    "path": np.argsort(matching)[modules[: step + 1, k]].tolist(),
                    "moves": scaling.undo(means[: step + 1, k]).round(3).tolist(),
                }
                for k in np.flatnonzero(weights > _FAINTEST_HYPOTHESIS)
            ]
        )
    return steps


def _one_set(config: Config, out: Path, kind: str, seed: int) -> tuple[Record, Record]:
    rng = np.random.default_rng(seed)
    training, test = rules.split_tasks(rng)
    skills = motor.random_skills(rng) if kind == "random" else motor.standard_skills()
    data = motor.episodes(rng, rng.choice(training, config.training_episodes), skills)
    where = out / f"{kind}{seed}.safetensors", checkpoint_dir(config, out)
    options: Record = {"seed": seed}
    if config.recipe == "paper":
        plan = _papers_plan(config.steps)
        model, options = models.learn(plan, seed, data, *where)[0], options | plan.inference
    else:
        model = models.fit(seed, data, *where, config.steps, num_modules=6, method="guided")

    found = models.recovery(model, skills)
    matching = found.matching
    truth = motor.episodes(rng, models.in_turn(test, config.test_episodes), skills)
    cases = {"dense": rules.Labelled(truth.ys[:256], None, truth.paths[:256], truth.lengths[:256])}
    cases["sparse"] = rules.sparsify(rng, truth)
    row: Record = {"seed": seed, "skills": kind, "skill_correlation": float(found.agreement.min())}
    row |= {"gating_accuracy": found.gating}
    pictures = {
        "skills": skills.tolist(),
        "tasks": training[:6].tolist(),
        "learned": found.patterns[matching].tolist(),
        "transitions": found.transitions[:, matching][..., matching].tolist(),
    }
    for name, shown in cases.items():
        results = models.solve(model, shown, **options)
        row[f"{name}_accuracy"] = models.accuracy(results, shown, matching)
        pictures[name] = models.example(results[0], shown, matching)
        pictures[name]["target"] = truth.ys[0, : truth.lengths[0]].tolist()
        if seed == config.seeds[0] and kind == "standard":
            pictures[name]["hypotheses"] = _hypotheses(model, shown, matching)
    exact = exact_accuracy(cases["sparse"], skills)
    row |= {"exact_sparse_accuracy": exact, "sparse_shortfall": exact - row["sparse_accuracy"]}
    chosen = {name: getattr(model.config, name) for name in ("reset", "transitions")}
    return row | chosen, pictures


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Trains and tests each seed on the standard skills, and on skills of its own."""
    jobs = [partial(_one_set, config, out, kind, seed) for kind in _KINDS for seed in config.seeds]
    seeds, drawings = zip(*side_by_side(jobs), strict=True)
    return {"seeds": seeds, "claims": worst_seeds(seeds, _BARS)}, drawings[0]


def table(metrics: Record) -> str:
    """One row for each seed and set of skills."""
    return markdown(metrics["seeds"])
