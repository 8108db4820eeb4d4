"""Trains the paper's own architecture from random weights, and looks into any trained model."""

import dataclasses
import functools
import operator
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import compsmc
from compsmc import modular
from compsmc.data import rules
from compsmc.data.episodes import with_spare_rows
from compsmc.modular.fitted import get_scalings, take
from compsmc.modular.model.paths import Followed, run_freely
from compsmc.modular.model.records import Params
from compsmc.training.checkpoints import Log
from compsmc.training.loop import train
from compsmc.training.steps import Objective, usually_at_once

from . import paper, scoring
from .harness import Record
from .quick_recipe import MarginalLikelihood, Recipe

SIZE = rules.NUM_OPERATIONS
SEGMENT_LENGTH = 4
PAPER = paper.Recipe()


class Plan(NamedTuple):
    """What to train, how, and the options of `infer` at test."""

    architecture: modular.Config
    recipe: Recipe | paper.Recipe
    inference: Record

    def changed(self, **fields: Any) -> "Plan":
        """Returns the plan with these `fields` of its architecture or recipe replaced."""

        def part(old: Any) -> Any:
            own = {name: fields[name] for name in vars(old) if fields.get(name) is not None}
            return dataclasses.replace(old, **own)

        return Plan(part(self.architecture), part(self.recipe), self.inference)

    def with_cells(self, **fields: Any) -> "Plan":
        """Returns the plan with these `fields` of the modules' and the gate's cells replaced."""
        names = "module_cell", "gate_cell"
        return self.changed(**{x: getattr(self.architecture, x).clone(**fields) for x in names})

    def with_activation(self, activation: str) -> "Plan":
        """Returns the plan with another activation in the modules."""
        return self.changed(module_cell=self.architecture.module_cell.clone(activation=activation))

    def scaled(self, init_scale: float) -> "Plan":
        """Returns the plan with another gain for all initial weights."""
        return self.with_cells(init_scale=init_scale).changed(init_scale=init_scale)

    def episodes_at_once(self) -> int:
        """Returns how many episodes a device should hold at a time."""
        if isinstance(self.recipe, paper.Recipe):
            return self.recipe.episodes_at_once()
        return usually_at_once() * max(PAPER.num_particles // self.recipe.num_particles, 1)

    def record(self) -> Record:
        """Returns the settings, for metrics.json."""
        return {"training": dataclasses.asdict(self.recipe), "inference": self.inference}


def rule_plan(recipe: str, steps: int | None, short: bool = False) -> Plan:
    """Returns the rule task's plan. `short` is the paper's for Figures 3e, f and A1a to d."""
    architecture = modular.Config(num_modules=SIZE, output_size=SIZE, input_size=SIZE)
    plan = Plan(architecture, Recipe(), {})
    if recipe == "paper":
        inference = {"method": "bootstrap", "num_particles": PAPER.num_particles}
        plan = Plan(architecture, PAPER, inference).with_cells(recurrent_bias=True)
        if short:
            plan = plan.scaled(1.0).changed(learning_rate=1e-3, batch_size=128, num_steps=5000)
    return plan.changed(num_steps=steps)


class Tasks(NamedTuple):
    """The rule tasks that fresh episodes are drawn from.

    Attributes:
        paths: [B, T] their operations, -1 in the padding. Only the generator of episodes sees them.
        lengths: [B]
    """

    paths: Any
    lengths: Any

    @classmethod
    def of(cls, tasks: np.ndarray) -> "Tasks":
        """Unrolls `tasks` [..., B, segments]."""
        paths = rules.unroll(tasks.reshape(-1, tasks.shape[-1]), rules.DURATIONS)[0]
        paths = paths.reshape(*tasks.shape[:-1], -1)
        return cls(paths, (paths >= 0).sum(axis=-1))


def _fresh_episode(key: Array, data: Tasks) -> tuple[Array, Array]:
    task_key, input_key = jax.random.split(key)
    return rules.drawn(input_key, jax.random.choice(task_key, data.paths))


def _stored_episode(key: Array, data: tuple[Array, Any]) -> tuple[Array, Any]:
    return jax.tree.map(operator.itemgetter(jax.random.randint(key, (), 0, len(data[0]))), data)


@dataclasses.dataclass(frozen=True)
class _OnFreshEpisodes(MarginalLikelihood):
    episode = staticmethod(_fresh_episode)


def on_fresh_episodes(plan: Plan, tasks: np.ndarray) -> tuple[Objective, Tasks]:
    """Returns an objective that makes each episode of `tasks` [..., B, 3] anew, and its data."""
    data = Tasks.of(tasks)
    if isinstance(plan.recipe, paper.Recipe):
        return paper.Objective(plan.architecture, plan.recipe, _fresh_episode), data
    sizes = data.paths.shape[-1], SEGMENT_LENGTH
    return _OnFreshEpisodes(plan.architecture, plan.recipe, *sizes), data


def _on_stored_episodes(plan: Plan, data: rules.Labelled) -> tuple[Objective, Any]:
    if isinstance(plan.recipe, paper.Recipe):
        objective = paper.Objective(plan.architecture, plan.recipe, _stored_episode)
        return objective, (data.ys, data.inputs)
    episodes = take(compsmc.FittedModel(plan.architecture, {}), **unlabelled(data)).episodes
    sizes = data.ys.shape[1], SEGMENT_LENGTH
    return MarginalLikelihood(plan.architecture, plan.recipe, *sizes), with_spare_rows(episodes)


def _train_and_save(
    plan: Plan,
    problem: tuple[Objective, Any],
    keys: Array,
    paths: list[Path],
    checkpoints: Path | None,
    monitor: Callable[[list[compsmc.FittedModel]], Record] | None,
) -> tuple[list[compsmc.FittedModel], Log]:
    """Trains a model for one of `keys`, or for each of S side by side, and saves to `paths`."""

    def apart(params: Params) -> list[compsmc.FittedModel]:
        places = np.ndindex(keys.shape)
        each = (jax.tree.map(operator.itemgetter(place), params) for place in places)
        return [compsmc.FittedModel(plan.architecture, own) for own in each]

    def saved(params: Params) -> list[compsmc.FittedModel]:
        for model, path in zip(models := apart(params), paths, strict=True):
            compsmc.save(model, path)
        return models

    def start(key: Array) -> tuple[Params, Array]:
        init_key, train_key = jax.random.split(key)
        return modular.init(init_key, plan.architecture), train_key

    params, train_keys = jax.vmap(start)(keys) if keys.ndim else start(keys)
    (objective, data), name = problem, "-".join(path.stem for path in paths)[:100]
    try:
        params, log = train(
            *(train_keys, objective, params, data),
            monitor=(lambda params: monitor(apart(params))) if monitor else None,
            checkpoint_dir=checkpoints and checkpoints / name,
            label=name,
            small=not isinstance(objective, paper.Objective),
            at_once=plan.episodes_at_once(),
        )
    except compsmc.TrainingDiverged as error:
        saved(error.last_good)
        raise compsmc.TrainingDiverged(f"{error} The model is in {paths[0]}.") from error
    return saved(params), log


def learn(
    plan: Plan,
    seed: int,
    data: rules.Labelled,
    path: Path,
    checkpoints: Path | None,
    monitor: Callable[[compsmc.FittedModel], dict[str, float]] | None = None,
) -> tuple[compsmc.FittedModel, Log]:
    """Trains by the likelihood alone, on `data` without its labels, and saves to `path`."""
    (model,), log = _train_and_save(
        plan,
        _on_stored_episodes(plan, data),
        *(jax.random.key(seed), [path], checkpoints),
        (lambda models: monitor(models[0])) if monitor else None,
    )
    return model, log


def learn_together(
    plan: Plan,
    seeds: Sequence[int],
    tasks: np.ndarray,
    paths: list[Path],
    checkpoints: Path | None,
    monitors: Sequence[Callable[[compsmc.FittedModel], dict[str, float]]],
) -> list[tuple[compsmc.FittedModel, Log]]:
    """Trains S seeds in one compiled call, each on fresh episodes of its `tasks` [S, B, 3]."""
    models, log = _train_and_save(
        plan,
        on_fresh_episodes(plan, tasks),
        *(jnp.stack([jax.random.key(seed) for seed in seeds]), paths, checkpoints),
        lambda models: {"seeds": list(map(operator.call, monitors, models))},
    )
    return [
        (model, [{"step": x["step"], "loss": x["loss"][place], **x["seeds"][place]} for x in log])
        for place, model in enumerate(models)
    ]


def unlabelled(data: rules.Labelled) -> Record:
    """Returns `data` as the arguments of `fit`, `grow`, `calibrate` and `infer`."""
    return {"ys": data.ys, "inputs": data.inputs, "lengths": data.lengths}


def budgeted(steps: int | None) -> Record:
    """Returns the argument that gives `fit` or `grow` this many steps, or leaves the default."""
    return {} if steps is None else {"num_steps": steps}


def fit(
    seed: int,
    data: rules.Labelled,
    path: Path,
    checkpoints: Path,
    steps: int | None,
    **options: Any,
) -> compsmc.FittedModel:
    """Calls `compsmc.fit` as a user would, and saves to `path`."""
    model = compsmc.fit(
        **unlabelled(data),
        segment_length=SEGMENT_LENGTH,
        seed=seed,
        checkpoint_dir=checkpoints / path.stem,
        **budgeted(steps),
        **options,
    )
    compsmc.save(model, path)
    return model


def solve(
    model: compsmc.FittedModel, data: rules.Labelled, **options: Any
) -> list[compsmc.Inference]:
    """Infers each episode, with no warning about those that go unexplained: scores count them."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "After a gap")
        return compsmc.infer(model, **unlabelled(data), **options)


@functools.partial(jax.jit, static_argnames="config")
def _repeat(config: modular.Config, params: Params, inputs: Array) -> Followed:
    def one(module: Array, inputs: Array) -> Followed:
        return run_freely(config, params, jnp.full(len(inputs), module), inputs)

    return jax.vmap(jax.vmap(one, (None, 0)), (0, None))(jnp.arange(config.num_modules), inputs)


def probe(model: compsmc.FittedModel) -> tuple[np.ndarray, np.ndarray]:
    """Runs each module alone for 6 steps, after a first input of each unit vector or of zero.

    Returns the outputs [N, U + 1, 6, D], and the transitions [5, N, N] under zero input.
    """
    (output_scaling, input_scaling), size = get_scalings(model), model.config.input_size
    inputs = np.zeros((size + 1, int(rules.DURATIONS.max()) + 1, size))
    inputs[:size, 0] = np.eye(size)
    seen = jax.device_get(_repeat(model.config, model.params, input_scaling.apply(inputs)))
    return output_scaling.undo(seen.means), np.exp(seen.log_gate[:, -1, 1:]).swapaxes(0, 1)


class Recovery(NamedTuple):
    """How a model's N modules line up with the true operations.

    Attributes:
        matching: [6] each operation's module; -1 if there are too few.
        agreement: [6] their correlations; NaN for an operation without a module.
        gating: the correlation of the matched modules' transitions with the true ones.
        patterns: [N, ...] what each module does.
        transitions: [5, N, N] after 1 to 5 repeats of a module.
    """

    matching: np.ndarray
    agreement: np.ndarray
    gating: float
    patterns: np.ndarray
    transitions: np.ndarray


def matched(patterns: np.ndarray, truths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns `Recovery.matching` and `agreement`, for `patterns` [N, ...] and the `truths`."""
    table = np.array([[scoring.correlation(found, true) for found in patterns] for true in truths])
    matching = scoring.best_matching(table)
    return matching, np.where(matching >= 0, table[np.arange(len(truths)), matching], np.nan)


def recovery(model: compsmc.FittedModel, skills: np.ndarray | None = None) -> Recovery:
    """Matches modules to the shifts, or to motor `skills` [6, 5, 2]."""
    outputs, transitions = probe(model)
    # The first input sets y_1 to a unit vector, so the second output is the operation's alone.
    patterns = outputs[:, :-1, 1] if skills is None else outputs[:, -1, :-1]
    matching, agreement = matched(patterns, rules.shifts() if skills is None else skills)
    found = np.flatnonzero(matching >= 0)
    gating = scoring.correlation(
        transitions[:, matching[found]][..., matching[found]],
        rules.transitions()[:, found][..., found],
    )
    return Recovery(matching, agreement, gating, patterns, transitions)


def accuracy(results: list[compsmc.Inference], truth: rules.Labelled, matching: Any) -> float:
    """Returns the share of steps, from the second, whose module is the true operation's."""
    return scoring.path_accuracy([result.path for result in results], truth.paths, matching)


def error(results: list[compsmc.Inference], truth: rules.Labelled) -> float:
    """Returns the predictions' MSE over the mean of y**2, from the second step."""
    return scoring.normalised_error([result.prediction for result in results], truth.ys)


def example(result: compsmc.Inference, shown: rules.Labelled, matching: np.ndarray) -> Record:
    """Returns what to draw of the first episode of `shown`, with modules in the true order."""
    steps = shown.lengths[0]
    return {
        "observed": (~np.isnan(shown.ys[0, :steps, 0])).tolist(),
        "true_path": shown.paths[0, :steps].tolist(),
        "prediction": result.prediction.tolist(),
        "filtered": result.filtered[:, matching].tolist(),
        "path": np.argsort(matching)[result.path].tolist(),
    }


def in_turn(tasks: np.ndarray, count: int) -> np.ndarray:
    """Returns `count` of `tasks`, each as often as any other."""
    return tasks[np.arange(count) % len(tasks)]
