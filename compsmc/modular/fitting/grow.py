"""Adds modules for what a model cannot explain, with no labels and none of its old data.

The model's own samples stand in for the old data. They show the start what the old modules do, and
keep the gate from forgetting the old tasks.
"""

import functools
import os
import warnings
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import scipy

from compsmc.data.episodes import Episodes, cut, padded
from compsmc.modular.fitted import FittedModel, take
from compsmc.modular.fitting.checkpoints import remember_beginning
from compsmc.modular.fitting.cloning import can_clone
from compsmc.modular.fitting.options import Options, check_options
from compsmc.modular.fitting.plan import Beginning, Plan, join_replay, train_model
from compsmc.modular.fitting.preparation import Data
from compsmc.modular.fitting.regressions import Design, Labelled
from compsmc.modular.fitting.rules import RULES
from compsmc.modular.fitting.schedules import choose_stages
from compsmc.modular.fitting.task_order import successors_matter
from compsmc.modular.model.cells import Elman
from compsmc.modular.model.embedding import embed, rearrange_modules
from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.model.network import draw_params
from compsmc.modular.posterior.calibration import rate_novelty
from compsmc.modular.posterior.novelty import NOVEL
from compsmc.modular.posterior.sampling import draw
from compsmc.modular.posterior.unexplained import find_stretches, survey_episodes
from compsmc.modular.starts import FromChain, FromEffects, FromLikelihood, FromMotifs, FromTemplates
from compsmc.modular.starts.base import Brief, Start
from compsmc.modular.starts.effects import drop_discrete, group_segments, suits_effects
from compsmc.modular.starts.frames import scatter_labels, select_frames
from compsmc.modular.starts.motifs import spells_motifs
from compsmc.modular.starts.surprises import find_cuts
from compsmc.training.devices import hold_blas_to_one_thread, on_host

_LEVELS = np.array([NOVEL, 0.999])
_MOST_SCORED, _FEWEST_REPLAYED, _PIECE = 512, 64, 64
_FEWEST_STEPS, _FEWEST_SEGMENTS = 10, 5
_FARTHEST = 100  # standard deviations
_PARTS = "emission", "feedback", "module_cell", "own_cells", "noise", "reset", "gate", "transitions"


def _sample_pieces(episodes: Episodes, seed: int, count: int) -> tuple[Any, Any, Any]:
    """Returns the ys, inputs and lengths of `count` random pieces, which may repeat."""
    pieces = cut(episodes, _PIECE)
    chosen = np.resize(np.random.default_rng(seed).permutation(len(pieces.lengths)), count)
    return *padded(pieces, chosen, int(pieces.lengths.max())), pieces.lengths[chosen]


def _is_novel(model: FittedModel, episodes: Episodes, seed: int) -> bool:
    """Whether more pieces of `episodes` are novel than chance allows."""
    count = min(len(cut(episodes, _PIECE).lengths), _MOST_SCORED)
    scores = rate_novelty(model, *_sample_pieces(episodes, seed, count), seed)
    # Twice the nominal rate, because the reference is itself a small sample.
    by_chance = scipy.stats.binom.ppf(0.99, count, 2 * (1 - _LEVELS))
    return bool(np.any(np.sum(scores[:, None] > _LEVELS, axis=0) > by_chance))


def _draw_replay(model: FittedModel, episodes: Episodes, seed: int) -> tuple[Episodes, np.ndarray]:
    """Returns R rows of samples, with inputs and lengths from `episodes`; and their modules [R]."""
    count = int(np.clip(len(episodes.lengths) // 2, _FEWEST_REPLAYED, _MOST_SCORED))
    _, inputs, lengths = _sample_pieces(episodes, seed, count)
    keys = jax.random.split(jax.random.key(seed), count)
    ys, paths = jax.device_get(draw(model.config, model.params, keys, inputs))
    real = np.arange(ys.shape[1]) < lengths[:, None]
    # A model that feeds its noise back may run away.
    ys = np.where((np.abs(ys) > _FARTHEST) & model.config.real, np.nan, ys)
    replay = Episodes(ys[real], inputs[real], np.int32(lengths.cumsum() - lengths), lengths)
    return replay, paths[real]


def _overlay(fresh: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Returns `fresh` with each value of the smaller `old` in its place."""
    fresh = np.array(fresh)
    fresh[tuple(map(slice, np.shape(old)))] = old
    return fresh


def _widen(model: FittedModel, number: int, seed: int) -> FittedModel:
    """Returns `model` with `number` modules, of which the new ones have random weights."""
    old = model.config
    config = replace(old, num_modules=number)
    if old.module_noise and isinstance(old.gate_cell, Elman):  # a unit a module holds the chain
        units = old.gate_cell.features + number - old.num_modules
        config = replace(config, gate_cell=old.gate_cell.clone(features=units))
    params = jax.tree.map(_overlay, draw_params(seed, config), model.params)
    return replace(model, config=config, params=params, reference=None, baselines=None)


def _add_modules(plan: Plan, data: Data, label: str | None) -> Beginning:
    """Lets the start add modules for the steps that are not the model's own samples."""
    model, old, kept = data.blank, data.blank.config, data.blank.params
    replay, paths = _draw_replay(model, data.episodes, plan.seed)
    # The start would fill an idle module, which could then not be trained.
    counts = np.bincount(paths, minlength=old.num_modules)
    used = np.flatnonzero(counts >= min(_FEWEST_STEPS, counts.max()))
    anchors = np.where(np.isin(paths, used), np.searchsorted(used, paths), -1)
    both = join_replay(data, replay, anchors)
    found = plan.search(both, label, len(used))
    numbers = np.append(used, old.num_modules + np.arange(found.number - len(used)))
    if old.context and found.number > len(used):  # it would vote against all new modules
        kept = kept | {"modules": {x: y for x, y in kept["modules"].items() if x != "context"}}
        model = replace(model, config=replace(old, context=False), params=kept)
    wider = _widen(model, old.num_modules + found.number - len(used), plan.seed)
    labels, config = np.append(numbers, -1)[found.path].astype(np.int32), wider.config
    labels[len(data.known) :] = paths
    new = select_frames(data.episodes, labels[: len(data.known)])
    if old.transitions == "durations" and successors_matter(new, config.num_modules):
        wider = replace(wider, config=replace(config, transitions="learned"))
    labelled = Labelled(both.episodes, found, old.emission, plan.project(both))
    lags = int(old.feedback) if old.module_noise else found.feedback
    design = Design(old.emission, lags, old.module_cell, old.noise == "module_full")
    wider = replace(wider, baselines=labelled.fit_baselines(design))
    if old.module_noise:
        cell = jax.tree.map(lambda x: x[used[:1] * old.own_cells], model.params["modules"]["cell"])
        chain = labelled.fit_chain(design, jax.tree.map(lambda x: x[0], cell))
        sources = np.full(config.num_modules, -1)
        sources[numbers] = np.arange(len(numbers))
        params = embed(plan.seed, wider.config, rearrange_modules(chain, sources))
        # The new modules must write the shared state as the old ones read it.
        modules = params["modules"]
        modules["cell"] = jax.tree.map(lambda a, b: 0 * a + b, modules["cell"], cell)
        params |= {x: jax.tree.map(_overlay, params[x], kept[x]) for x in ("modules", "noise")}
        wider = replace(wider, params=params)
    if "motifs" in (notes := found.notes or {}):
        motifs = [*model.choices.get("motifs", ()), *notes["motifs"][len(used) :]]
        wider = replace(wider, choices=model.choices | {"motifs": motifs})
    return Beginning(wider, labels, found.probabilities is None, old.module_noise, replay)


def _add_skills(plan: Plan, data: Data) -> Beginning:
    """Adds modules for the stretches of demonstrations that are left unexplained, if any.

    Such modules share nothing, so the old ones need no replay.
    """
    model, episodes, rng = data.blank, data.episodes, np.random.default_rng(plan.seed)
    (path, surprises), number = survey_episodes(model, episodes), model.config.num_modules
    novel, labels = np.zeros(len(path), bool), None
    for start, surprise in zip(episodes.starts, surprises, strict=True):
        for first, stop, _ in find_stretches(surprise, model.tolerance):
            novel[start + first : start + stop] = True
    if isinstance(plan.start, FromEffects):  # the familiar segments show it what is not a goal
        real = drop_discrete(episodes, model.config.emissions)
        starts = find_cuts(rng, real, model.segment_length)
        sizes = np.diff(starts, append=len(path))
        new = np.add.reduceat(novel, starts, dtype=int) > sizes / 2
        if (count := new.sum()) >= _FEWEST_SEGMENTS:
            labels = group_segments(rng, real, starts, new, None).repeat(sizes)
    elif (count := np.sum(np.diff(novel, prepend=False) & novel)) >= _FEWEST_SEGMENTS:
        frames = select_frames(episodes, data.known, np.flatnonzero(novel))
        found = plan.search(data._replace(episodes=frames.episodes, known=frames.known))
        labels = scatter_labels(found.path, frames.rows, len(path))
    if labels is not None:
        added = (labels.max() // model.scene.count + 1) * model.scene.count
        model = _widen(model, number + int(added), plan.seed)
        path = np.where(labels < 0, path, number + labels)
    elif novel.any():
        text = f"No skill was added: {max(count, 1)} segments are unexplained, and a new skill "
        text += f"takes {_FEWEST_SEGMENTS}. Give more demonstrations of it."
        warnings.warn(text, RuntimeWarning, stacklevel=5)
    return Beginning(model, path.astype(np.int32), True, False)


def _choose_start(data: Data) -> Start:
    model, config = data.blank, data.blank.config
    if can_clone(config):
        return FromEffects() if suits_effects(model.scene, config.emissions) else FromLikelihood()
    if config.reset and not config.module_noise:
        return FromTemplates()
    if spells_motifs(Brief(data.episodes, data.known, config.emission)):
        return FromMotifs()
    lags = min(int(config.feedback), 2) if config.module_noise else None  # a network has its state
    # The replay's episodes lack the new modules, which a charge would hold against those.
    return FromChain(feedback=lags, tempering=model.tempering, charge=0.0)


@on_host()
@hold_blas_to_one_thread()
def plan_growth(
    data: Data, options: Options, label: str | None, plan: Plan | None = None
) -> tuple[Plan, Beginning]:
    """Returns the `plan`, or a new one; and its beginning. If nothing is novel it has no stages."""
    model, config = data.blank, data.blank.config
    parts: dict = {name: getattr(config, name) for name in _PARTS} | {"tempering": model.tempering}
    parts["noise"] = config.noise if config.module_noise else "diagonal"
    wide = config.output_size > RULES.components and isinstance(config.emission, Gaussian)
    parts["components"] = RULES.components if wide and not can_clone(config) else None
    parts |= {"segment_length": max(model.segment_length, 1), "seed": options.seed}
    usual = Plan(start=_choose_start(data), **parts)
    reason = "It suits the model's modules, which keep their weights."
    chosen = plan or usual.choose(reason, start=usual.start)
    if replace(chosen, start=usual.start, stages=(), held_out=0.0, seed=usual.seed) != usual:
        raise ValueError(
            "A plan to grow has the model's parts. Edit only its start and its stages."
        )
    begun = Beginning(model, data.known, True, False)
    if can_clone(config):
        begun = _add_skills(chosen, data)
    elif _is_novel(model, data.episodes, chosen.seed):
        begun = _add_modules(chosen, data, label)
    if begun.model is model:
        return chosen.choose("Nothing is novel, so the model stays as it is.", stages=()), begun
    added = begun.model.config.num_modules - config.num_modules
    chosen = chosen.choose(f"The start adds {added}.", num_modules=None)
    return plan or choose_stages(chosen, data, begun, options), begun


def take_new_data(model: FittedModel, ys: Any, inputs: Any, lengths: Any, groups: Any) -> Data:
    """Checks the arguments of `grow`. The result's `blank` is the model itself."""
    taken, config = take(model, ys, inputs, lengths, groups), model.config
    if config.cumulative or (config.module_noise and not config.own_readouts):
        raise ValueError(
            "A model cannot be grown if it has `cumulative=True`, "
            "or noise for each module but one readout for all."
        )
    if model.reference is None:
        raise ValueError(
            "`model` cannot tell what is novel, because it was never calibrated. "
            "Call `compsmc.calibrate` with familiar episodes first."
        )
    unknown = np.full(len(taken.episodes.ys), -1, np.int32)
    return Data(replace(model, groups=taken.groups), taken.given, taken.episodes, unknown)


def grow(
    model: FittedModel,
    ys: Any,
    *,
    inputs: Any = None,
    lengths: Any = None,
    groups: Any = None,
    seed: int = 0,
    num_steps: int | None = None,
    plan: Plan | None = None,
    checkpoint_dir: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> FittedModel:
    """Returns a model that also explains these episodes, with as many new modules as that takes.

    The old modules keep their weights and their numbers, and new ones follow them. The gate and the
    noise are trained further. If only the order of the modules is new, none is added. If no more of
    the episodes are novel than chance allows, `model` itself is returned. A model of
    demonstrations learns just the stretches that its modules leave unexplained, if there are five
    or more, and keeps its gate for the old skills.

    Args:
        model: from `fit`, `grow`, `calibrate` or `load`.
        ys, inputs, lengths, groups: as for `fit`. Familiar episodes may be among the new.
        plan: from `plan(..., grow=model)`. Its start and its stages may be edited.
        seed, num_steps, checkpoint_dir, progress: as for `fit`.

    Raises:
        TrainingDiverged: if the loss stops being finite. Its `last_good` is a usable model.
    """
    options = check_options(Options(seed=seed, num_steps=num_steps))
    label = "grow" if progress else None
    options = options if plan is None else plan.replace_options(options)
    data = take_new_data(model, ys, inputs, lengths, groups)
    search = functools.partial(plan_growth, data, options, label, plan)
    chosen, begun = remember_beginning(search, checkpoint_dir, data, options, plan, model)
    if begun.replay is None and begun.model.config == model.config:
        return model
    return train_model(chosen, data, begun, checkpoint_dir, label, model.config.num_modules)
