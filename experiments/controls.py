"""The control models: Figure 3a to d of the task-inference paper.

The GRUs have 224 units, and train for 2,500 steps of 64 episodes by Adam, with a warm-up and cosine
decay. Their rate, 0.005, beat 0.0025, 0.01 and Muon on fresh episodes of another seed's training
tasks. A test task gets the mean of the training tasks' identity weights. The model without a gate
gets the same search as the full one, up to 4,096 hypotheses.
"""

import dataclasses
from functools import partial
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure, FigureBase

from compsmc.data import rules

from . import figures, models, scoring
from .baselines import gru
from .harness import Record, checkpoint_dir, claim, markdown
from .workers import side_by_side

_SOLVED = 0.05
_CASES = {"training": "training\ntasks", "test": "test\ntasks", "sparse": "test tasks,\nsparse"}
_MODELS = {
    "gru": "GRU",
    "gru_with_identity": "GRU with task identity",
    "uniform": "Uniform transitions",
    "full": "Full model",
}
# What each control is expected to solve. The full model should solve everything.
_EXPECTED = {"gru": (), "gru_with_identity": ("training",), "uniform": ("training", "test")}


@dataclasses.dataclass(frozen=True)
class Config:
    """A seed draws the split of the tasks, the episodes and the initial weights."""

    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)
    recipe: str = "default"
    steps: int | None = None
    training_episodes: int = 120_000
    test_episodes: int = 120


def _gru_recipe(config: Config) -> gru.Pretraining:
    recipe = gru.Pretraining()
    if config.recipe == "paper":
        shared = ("num_steps", "batch_size", "learning_rate")
        recipe = gru.Pretraining(
            **{name: getattr(models.PAPER, name) for name in shared}, decay=False
        )
    return dataclasses.replace(recipe, num_steps=config.steps or recipe.num_steps)


def _one_model(config: Config, out: Path, name: str, seed: int) -> Record:
    """Trains one model, and returns its error in each case. All models meet the same episodes."""
    rng, checkpoints = np.random.default_rng(seed), checkpoint_dir(config, out)
    tasks = rules.split_tasks(rng)
    familiar, new = (rules.episodes(rng, models.in_turn(x, config.test_episodes)) for x in tasks)
    cases = {
        "training": (familiar,) * 2,
        "test": (new,) * 2,
        "sparse": (new, rules.sparsify(rng, new)),
    }
    errors: Record = {}

    if name.startswith("gru"):
        data, told = gru.pool(rng, tasks[0], config.training_episodes), name != "gru"
        gain = 0.01 if config.recipe == "paper" else 1
        params = gru.init(jax.random.key(seed), models.SIZE, len(tasks[0]), gain)
        data = data._replace(tasks=data.tasks * told)
        params = gru.pretrain(
            _gru_recipe(config), params, data, seed, checkpoints / f"{name}{seed}"
        )
        for case, (truth, _) in cases.items():
            identities = models.in_turn(params["tasks"][: None if told else 1], len(truth.ys))
            if case != "training":  # a new task has no weights yet, so it gets the mean
                identities = np.broadcast_to(identities.mean(axis=0), identities.shape)
            outputs = jax.vmap(gru.outputs, (None, 0, 0))(params, truth.inputs, identities)
            cut = [y[:steps] for y, steps in zip(np.asarray(outputs), truth.lengths, strict=True)]
            errors[case] = scoring.normalised_error(cut, truth.ys)
    else:
        plan = models.rule_plan(config.recipe, config.steps)
        plan = plan.changed(transitions="uniform" if name == "uniform" else "learned")
        episodes = rules.episodes(rng, rng.choice(tasks[0], config.training_episodes))
        model, _ = models.learn(
            plan, seed, episodes, out / f"{name}{seed}.safetensors", checkpoints
        )
        for case, (truth, shown) in cases.items():
            errors[case] = models.error(
                models.solve(model, shown, seed=seed, **plan.inference), truth
            )
    return {"model": name, "seed": seed, **errors}


def _errors(rows: list[Record], name: str, case: str) -> list[float]:
    return [row[case] for row in rows if row["model"] == name]


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Trains and tests the four models on each seed."""
    names = ("uniform", "gru_with_identity", "gru", "full")
    rows = side_by_side(
        [partial(_one_model, config, out, x, s) for x in names for s in config.seeds]
    )
    claims = []
    for name in _MODELS:
        for case in _CASES:
            errors = _errors(rows, name, case)
            if case in _EXPECTED.get(name, _CASES):
                claims.append(
                    claim(f"{name} solves {case}, worst seed", max(errors), "<=", _SOLVED)
                )
            else:
                claims.append(claim(f"{name} fails {case}, best seed", min(errors), ">=", _SOLVED))
    settings = models.rule_plan(config.recipe, config.steps).record()
    settings["gru"] = dataclasses.asdict(_gru_recipe(config))
    return {"config": settings, "seeds": rows, "claims": claims}, {}


def table(metrics: Record) -> str:
    """The MSE over the mean of y**2, averaged over the seeds."""
    return markdown(
        [
            {"model": name}
            | {case: np.mean(_errors(metrics["seeds"], name, case)) for case in _CASES}
            for name in _MODELS
        ]
    )


def _panel(rows: list[Record], name: str, panel: FigureBase) -> None:
    axes = panel.subplots()
    figures.dots(axes, {label: _errors(rows, name, case) for case, label in _CASES.items()})
    axes.axhline(_SOLVED, color="0.6", linestyle=":")
    everything = [row[case] for row in rows for case in _CASES]
    axes.set(yscale="log", ylim=(min(everything) / 2, 2 * max(everything)))
    axes.set_ylabel("MSE / mean of y² (dotted: solved)")


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """One panel a model, and one dot a seed."""
    fill = partial(partial, _panel, metrics["seeds"])
    panels = [figures.Panel(title, 2.75, fill(name)) for name, title in _MODELS.items()]
    return figures.compose("figure3", (2.9, *panels))
