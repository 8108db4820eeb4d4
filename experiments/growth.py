"""A model that grows, and one that finds its own size. The paper leaves both as future work.

New tasks are held out, and use a shift that the first model lacks. Old tasks are held out too, and
are scored by the first model's module numbers. `recipe="paper"` applies to the first model.
"""

import dataclasses
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure, FigureBase

import compsmc
from compsmc.data import motor, rules

from . import figures, models
from .harness import Record, by_seed, checkpoint_dir, claim, markdown, worst_seeds
from .workers import side_by_side

_OLD = 4
_FEEDBACK = ("dense", "sparse")


@dataclasses.dataclass(frozen=True)
class Config:
    """A seed draws the four first operations, the tasks, the episodes and the random skills."""

    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)
    recipe: str = "default"
    steps: int | None = None
    training_episodes: int = 2000
    test_episodes: int = 256


def _first_model(config: Config, out: Path, seed: int, data: rules.Labelled) -> compsmc.FittedModel:
    path, checkpoints = out / f"before{seed}.safetensors", checkpoint_dir(config, out)
    if config.recipe == "default":
        return models.fit(seed, data, path, checkpoints, config.steps, num_modules=_OLD)
    plan, spared = models.rule_plan("paper", config.steps), len(data.ys) // 10
    parts = (rules.Labelled(*(x[i] for x in data)) for i in (np.s_[spared:], np.s_[:spared]))
    model, _ = models.learn(plan.changed(num_modules=_OLD), seed, next(parts), path, checkpoints)
    return compsmc.calibrate(model, **models.unlabelled(next(parts)), seed=seed)


def _grow(config: Config, out: Path, seed: int) -> tuple[Record, Record]:
    rng, count = np.random.default_rng(seed), config.training_episodes
    old = rng.permutation(models.SIZE)[:_OLD]
    old_training, old_test = (old[tasks] for tasks in rules.split_tasks(rng, _OLD))
    training, test = rules.split_tasks(rng)
    training = training[~(training[:, None] == old_test).all(axis=-1).any(axis=-1)]
    new_test = test[~np.isin(test, old).all(axis=1)]

    before = _first_model(config, out, seed, rules.episodes(rng, rng.choice(old_training, count)))
    after = compsmc.grow(
        before,
        **models.unlabelled(rules.episodes(rng, rng.choice(training, count))),
        seed=seed,
        checkpoint_dir=checkpoint_dir(config, out) / f"after{seed}",
        **models.budgeted(config.steps),
    )
    compsmc.save(after, out / f"after{seed}.safetensors")

    # Old tasks are scored by the first model's matching, so old modules must keep their numbers.
    first, second = models.recovery(before), models.recovery(after)
    row: Record = {"added": after.config.num_modules - _OLD}
    drawing: Record = {"before": first.patterns.tolist(), "after": second.patterns.tolist()}
    for name, tasks in {"old": old_test, "new": new_test}.items():
        truth = rules.episodes(rng, models.in_turn(tasks, config.test_episodes))
        for feedback, shown in zip(_FEEDBACK, (truth, rules.sparsify(rng, truth)), strict=True):
            results = models.solve(after, shown, seed=seed)
            if name == "new":
                row[f"new_{feedback}"] = models.accuracy(results, truth, second.matching)
            else:
                row[f"old_{feedback}"] = models.accuracy(results, truth, first.matching)
                earlier = models.accuracy(models.solve(before, shown), truth, first.matching)
                row[f"old_{feedback}_fall"] = earlier - row[f"old_{feedback}"]
        for when, model in {"before": before, "after": after}.items():
            drawing[f"{name} tasks,\n{when}"] = [r.novelty for r in models.solve(model, truth)]
    return row, drawing


def _count(config: Config, out: Path, task: str, seed: int) -> tuple[Record, Record]:
    rng = np.random.default_rng(seed)
    training, test = rules.split_tasks(rng)
    skills = motor.random_skills(rng) if task == "motor" else None
    make = rules.episodes if skills is None else partial(motor.episodes, skills=skills)
    data = make(rng, rng.choice(training, config.training_episodes))
    path, checkpoints = out / f"{task}{seed}.safetensors", checkpoint_dir(config, out)
    model = models.fit(seed, data, path, checkpoints, config.steps, num_modules=None)
    truth = make(rng, models.in_turn(test, config.test_episodes))
    matching = models.recovery(model, skills).matching
    accuracy = models.accuracy(models.solve(model, truth, seed=seed), truth, matching)
    return {f"{task}_modules": model.config.num_modules, f"{task}_accuracy": accuracy}, {}


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Grows a model of 4 operations on episodes of all 6, and fits with no number of modules."""
    kinds = [
        partial(_grow, config, out),
        *(partial(_count, config, out, x) for x in ("rule", "motor")),
    ]
    done = side_by_side([partial(kind, seed) for kind in kinds for seed in config.seeds])
    (seeds, pictures), number = by_seed(config.seeds, done), len(config.seeds)
    wanted = {"added": 2, "rule_modules": 6, "motor_modules": 6}
    claims = [
        claim(f"{name} = {n}, share of seeds", sum(s[name] == n for s in seeds) / number, ">=", 0.8)
        for name, n in wanted.items()
    ]
    bars = {f"new_{x}": (">=", 0.98) for x in _FEEDBACK}
    claims += worst_seeds(seeds, bars | {f"old_{x}_fall": ("<=", 0.01) for x in _FEEDBACK})
    return {"seeds": seeds, "claims": claims}, pictures


def table(metrics: Record) -> str:
    """One row a seed."""
    return markdown(metrics["seeds"])


def _modules(data: Record, panel: FigureBase) -> None:
    grid = panel.subplots(2, len(data["after"]), sharex=True, sharey=True)
    for row, when in zip(grid, ("before", "after"), strict=True):
        for number, axes in enumerate(row):
            matrix = data[when][number] if number < len(data[when]) else np.full((6, 6), np.nan)
            axes.imshow(matrix, **figures.PROBABILITY)
            axes.set(xticks=[], yticks=[], title=f"module {number}" if when == "before" else "")
            axes.spines[:].set_visible(True)
        row[0].set_ylabel(when)


def _novelty(data: Record, panel: FigureBase) -> None:
    axes = panel.subplots()
    groups = {name: np.array(values, float) for name, values in data.items() if "tasks" in name}
    axes.boxplot(list(groups.values()), tick_labels=list(groups), whis=(5, 95), showfliers=False)
    axes.set(ylabel="novelty (5%, quartiles, 95%)", ylim=(0, 1.05))


def _accuracy(seeds: list[Record], panel: FigureBase) -> None:
    axes = panel.subplots()
    names = [(age, feedback) for age in ("old", "new") for feedback in _FEEDBACK]
    figures.dots(axes, {f"{a} tasks,\n{f}": [row[f"{a}_{f}"] for row in seeds] for a, f in names})
    axes.set(ylabel="path accuracy after growth", ylim=(min(axes.get_ylim()[0], 0.95), 1.004))


def _counts(seeds: list[Record], panel: FigureBase) -> None:
    axes = panel.subplots()
    groups = {"grow, rule task": [_OLD + row["added"] for row in seeds]}
    groups |= {f"fit, {x} task": [row[f"{x}_modules"] for row in seeds] for x in ("rule", "motor")}
    figures.dots(axes, groups)
    axes.set(ylabel="modules (6 are true)", ylim=(0, 2 + max(map(max, groups.values()))))


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """The first seed's modules and novelty, and every seed's accuracy and counts."""
    panel, seeds = figures.Panel, metrics["seeds"]
    return figures.compose(
        "growth",
        (
            2.7,
            panel("What each module does", 5.5, partial(_modules, data)),
            panel("Novelty", 4.5, partial(_novelty, data)),
        ),
        (
            2.7,
            panel("Held-out tasks", 5.5, partial(_accuracy, seeds)),
            panel("The number of modules found", 4.5, partial(_counts, seeds)),
        ),
    )
