"""Trains from a `Beginning`, in the stages that it calls for, and calibrates novelty."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from compsmc.data.episodes import Episodes, cut, with_spare_rows
from compsmc.modular.em.steps import Steps
from compsmc.modular.fitted import FittedModel
from compsmc.modular.fitting import cloning, contest, refining
from compsmc.modular.fitting.memory import released, remembering
from compsmc.modular.fitting.pieces import Pieces, as_episodes, as_steps
from compsmc.modular.fitting.recipes import Imitation, MarginalLikelihood, Recipe
from compsmc.modular.fitting.resuming import Beginning
from compsmc.modular.model.gates import Gate, Markov
from compsmc.modular.model.records import Params, PyTree
from compsmc.modular.posterior.calibration import LONGEST_PIECE, with_reference
from compsmc.training.checkpoints import Log
from compsmc.training.files import named_leaves, tree_like
from compsmc.training.loop import TrainingDiverged, train
from compsmc.training.steps import Objective

_STEPS_A_BATCH = 512
_FRAMES_CHECKED = 4096
_PATIENCE = 8  # log entries, of 50


class Run(NamedTuple):
    """What all stages share.

    Attributes:
        episodes: in the model's units.
        known: [rows] each step's module if that is given, else -1.
        pieces: `episodes`, cut.
        seed, num_steps, checkpoint_dir, method: as for `fit`.
        label: names the progress bars, if there are any.
        frozen: how many modules, from the first, stay as they are.
        gates: those that may take the place of a Markov chain, once the modules are trained.
    """

    episodes: Episodes
    known: np.ndarray
    pieces: Pieces
    seed: int
    num_steps: int
    checkpoint_dir: str | os.PathLike[str] | None
    label: str | None
    method: str = "expand"
    frozen: int = 0
    gates: tuple[Gate, ...] = ()


def _stage(
    model: FittedModel,
    run: Run,
    name: str,
    key: Array,
    objective: Objective,
    first: PyTree,
    data: PyTree,
    params_at: Callable[[PyTree], Params] = lambda params: params,
    **options: Any,
) -> tuple[FittedModel, Log]:
    """Trains from `first`, which `params_at` turns into the model's parameters."""
    folder = None if run.checkpoint_dir is None else Path(run.checkpoint_dir, name)
    options |= {"checkpoint_dir": folder, "label": run.label and f"{run.label} ({name})"}
    try:
        last, log = train(key, objective, first, data, small=True, **options)
    except TrainingDiverged as error:
        error.last_good = dataclasses.replace(model, params=params_at(error.last_good))
        raise
    return dataclasses.replace(model, params=jax.device_get(params_at(last))), log


def _from_scratch(model: FittedModel, found: dict[str, Any], run: Run) -> FittedModel:
    """All steps go through the filter, with a sticky prior and a curriculum at first."""
    episodes, config = run.pieces.training, model.config
    recipe = Recipe(
        num_steps=run.num_steps, num_particles=max(config.num_modules, 4), method=run.method
    )
    length, segment_length = int(episodes.lengths.max()), model.choices["segment_length"]
    objective, key = (
        MarginalLikelihood(config, recipe, length, segment_length),
        jax.random.key(run.seed),
    )
    model, _ = _stage(model, run, "filter", key, objective, model.params, with_spare_rows(episodes))
    return with_reference(model, run.pieces.held_out, run.seed)


def _imitating(model: FittedModel, found: dict[str, Any], run: Run) -> FittedModel:
    """Two thirds of the steps imitate the labels, and the rest go through the filter."""
    config, labelled, (episodes, held_out, whole) = (
        model.config,
        Steps(**found["labelled"]),
        run.pieces,
    )
    length = max(labelled.ys.shape[1], int(episodes.lengths.max()))
    if config.reset and not whole:
        # Cut pieces begin in mid-segment, which such modules cannot do. The labelled ones do not.
        episodes = held_out = as_episodes(labelled)
    imitating = Recipe(
        num_steps=2 * run.num_steps // 3,
        batch_size=int(np.clip(_STEPS_A_BATCH // length, 4, 32)),
        num_particles=int(np.clip(config.num_modules, 4, 8)),
        method=run.method,
        learning_rate=5e-3,
        sticky=0.0,
        curriculum=0.0,
        first_switch_cost=0.0 if config.reset else Recipe.first_switch_cost,
        hidden_share=0.25 * bool(config.feedback),
    )
    filtering = dataclasses.replace(
        imitating, num_steps=run.num_steps - imitating.num_steps, learning_rate=2e-3
    )
    if run.method == "guided":
        # Where two modules begin alike, every particle may draw the wrong one. The low rate keeps
        # Adam's first steps from spoiling the fit so much that it looks like that.
        lost_nats = 10.0 + 3 * config.output_size
        filtering = dataclasses.replace(filtering, learning_rate=2e-4, lost_nats=lost_nats)
    stages = (
        ("start", Imitation(config, imitating, length, frozen=run.frozen), labelled),
        (
            "filter",
            MarginalLikelihood(config, filtering, length, frozen=run.frozen),
            with_spare_rows(episodes),
        ),
    )
    for number, (name, objective, data) in enumerate(stages, start=1):
        key = jax.random.fold_in(jax.random.key(run.seed), number)
        model, _ = _stage(model, run, name, key, objective, model.params, data)
    return with_reference(model, held_out, run.seed)


def _cloning(model: FittedModel, found: dict[str, Any], run: Run) -> FittedModel:
    """Modules without memory learn labelled steps one by one. Others imitate whole episodes."""
    if not cloning.suits(model.config):
        labelled = as_steps(run.pieces.training, found["path"])
        return _imitating(model, {"labelled": labelled._asdict()}, run)
    return cloning.learn(model, found["path"], run, functools.partial(_stage, model, run))


def _best_entry(log: Log) -> int:
    return int(np.nanargmin([entry["held_out"] for entry in log] + [math.inf]))


def _refining(model: FittedModel, found: dict[str, Any], run: Run) -> FittedModel:
    """A rehearsal holds out some windows. The real run stops where those were explained best."""
    config, order, pieces = model.config, found["order"], cut(run.episodes, int(found["window"]))
    objective = refining.objective(config, pieces, run.num_steps, found, run.method)
    free, steps = np.float32(np.arange(config.num_modules) >= run.frozen), objective.num_steps

    def stage(name: str, params: Params, count: int, **options: Any) -> tuple[FittedModel, Log]:
        origin = refining.Origin(params, found["features"], free)
        data = refining.windows(origin, pieces, run.known, order, count, found["tempering"])
        options["known_by"], data = data.identity, data.roomy
        if checked := len(held_out := order[count:][: _FRAMES_CHECKED // objective.length]):
            given = objective, np.resize(held_out, checked + -checked % 4), data
            options["monitor"] = lambda change: {
                "held_out": float(np.asarray(refining.losses(*given, change))[:checked].mean())
            }
        start = jax.random.key(run.seed), objective, refining.no_change(params), data
        params_at = functools.partial(refining.changed, config, origin)
        return _stage(model, run, name, *start, params_at, **options)

    if "rehearsal" in found and (kept := refining.rehearsed(len(order))):
        params = tree_like(model.params, named_leaves(found["rehearsal"]))
        _, log = stage(
            "rehearsal", params, kept, stop=lambda log: len(log) - 1 - _best_entry(log) >= _PATIENCE
        )
        steps = int(log[min(_best_entry(log), len(log) - 1)]["step"])
    model, _ = stage("filter", model.params, len(order), stop=lambda log: log[-1]["step"] >= steps)
    return dataclasses.replace(model, choices=model.choices | {"steps": steps})


def _from_chain(model: FittedModel, found: dict[str, Any], run: Run) -> FittedModel:
    """Trains the modules, and then the gates, which need longer stretches."""
    guessed = "known" in found and not run.frozen
    run = run._replace(known=found.get("known", run.known))
    data, steps = (run.episodes, run.known), max(run.num_steps // 5, 1)
    if model.config.own_cells or run.frozen:
        model = _refining(model, found, run)
    else:
        label = run.label and f"{run.label} (memory)"
        model = remembering(model, *data, run.seed, run.num_steps, label)
    own = () if model.config.gate in (None, Markov()) else (model.config.gate,)
    gates = own or run.gates * (model.config.gate is not None)
    several = model.config.num_modules > 1
    fewest = contest.FEWEST_WITH_INPUTS if model.config.input_size else contest.FEWEST_SEGMENTS
    enough = several and found.get("segments", 0) >= fewest
    if len(gates) == 1 or (gates and enough):
        model = contest.with_best_gate(model, *data, gates, run.seed, steps, run.label)
    if guessed and several and not model.config.own_cells:
        label = run.label and f"{run.label} (filter)"
        model = released(model, run.episodes, run.seed, max(run.num_steps // 20, 1), label)
    return with_reference(model, cut(run.episodes, LONGEST_PIECE), run.seed)


def learn(begun: Beginning, run: Run) -> FittedModel:
    """Returns the trained and calibrated model."""
    if "path" in begun.found:
        return _cloning(*begun, run)
    schedule = (
        _imitating if "labelled" in begun.found else _from_chain if begun.found else _from_scratch
    )
    return schedule(*begun, run)
