"""Adds modules for what a model cannot explain, with no labels and none of its old data.

The model's own samples stand in for the old data. They show EM what the old modules do, and keep
the gate from forgetting the old tasks.
"""

import dataclasses
import functools
import os
from typing import Any

import jax
import numpy as np
import scipy

from compsmc.data.arguments import checked_seed, whole_number
from compsmc.data.episodes import Episodes, padded
from compsmc.modular.em.steps import Steps
from compsmc.modular.fitted import FittedModel, take
from compsmc.modular.fitting import cloning, handover, pieces, stages
from compsmc.modular.fitting.fit import with_choices
from compsmc.modular.fitting.resuming import Beginning, remembered
from compsmc.modular.fitting.starts import STARTS
from compsmc.modular.fitting.starts.base import Brief, Found
from compsmc.modular.fitting.starts.effects import skills
from compsmc.modular.fitting.starts.surprises import segment_starts
from compsmc.modular.fitting.successors import successors_matter
from compsmc.modular.model.cells import Elman
from compsmc.modular.model.config import Config
from compsmc.modular.model.embedding import embed, rearranged
from compsmc.modular.model.network import seeded
from compsmc.modular.model.records import FLOOR, Chain, Params
from compsmc.modular.posterior.calibration import novelties
from compsmc.modular.posterior.decoders.merging import Merging
from compsmc.modular.posterior.novelty import NOVEL, unexplained
from compsmc.modular.posterior.sampling import draw
from compsmc.modular.storage import own_parts
from compsmc.training.checkpoints import described
from compsmc.training.compiling import make_room

_LEVELS = np.array([NOVEL, 0.999])
_MOST_SCORED = 1024
_USUAL_SEGMENT = 10
_FEWEST_REPLAYED = 64
_FEWEST_STEPS, _FEWEST_SEGMENTS = 10, 5
_FARTHEST = 100  # standard deviations


def _replay(model: FittedModel, seed: int, episodes: Episodes, count: int) -> Steps:
    """Returns `count` labelled samples, with the inputs and lengths of the first `episodes`."""
    places, length = np.arange(count) % len(episodes.lengths), int(episodes.lengths.max())
    inputs, lengths = padded(episodes, places, length)[1], episodes.lengths[places]
    keys = jax.random.split(jax.random.key(seed), count)
    ys, paths = jax.device_get(draw(model.config, model.params, keys, inputs))
    real = np.arange(length) < lengths[:, None]
    # A model that feeds its noise back may run away.
    bounded = [x.standardised for x in model.config.emissions]
    ys = np.where(
        real[..., None] & ((np.abs(ys) < _FARTHEST) | ~np.array(bounded)), ys, np.nan
    ).astype(episodes.ys.dtype)
    return Steps(ys, inputs, np.where(real, paths, -1).astype(np.int32), lengths)


def _used(replay: Steps, number: int) -> np.ndarray:
    """Returns the modules that EM sees. It would fill an idle one, which cannot be trained."""
    counts = np.bincount(replay.known[replay.real], minlength=number)
    return np.flatnonzero(counts >= min(_FEWEST_STEPS, counts.max()))


def _joined(first: Episodes, replay: Steps) -> Episodes:
    second = pieces.as_episodes(replay)
    second = second._replace(starts=second.starts + len(first.ys))
    return Episodes(*map(np.concatenate, zip(first, second, strict=True)))


def _overlaid(fresh: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Returns `fresh` with each value of the smaller `old` in its place."""
    fresh = np.array(fresh)
    fresh[tuple(map(slice, np.shape(old)))] = old
    return fresh


def _embedded(
    model: FittedModel, config: Config, seed: int, numbers: np.ndarray, chain: Chain
) -> Params:
    """Returns the old modules, and new ones from `chain`, whose modules get the `numbers`."""
    sources = np.full(config.num_modules, -1)
    sources[numbers] = np.arange(len(numbers))
    params, old = embed(seed, config, rearranged(chain, sources)), model.params
    # The new modules must write the shared state as the old ones read it.
    params["modules"]["cell"] = jax.tree.map(
        lambda x: x[0 * sources + numbers[0]] if config.own_cells else x, old["modules"]["cell"]
    )
    return params | {x: jax.tree.map(_overlaid, params[x], old[x]) for x in ("modules", "noise")}


def _search(
    rng: np.random.Generator,
    model: FittedModel,
    episodes: Episodes,
    shown: Steps,
    replay: Steps,
    run: stages.Run,
) -> Beginning:
    """Lets the model's start add modules for the steps that are not its own samples."""
    old, used = model.config, _used(replay, model.config.num_modules)
    own, kept = old.module_noise, np.isin(replay.known, used)
    anchors = np.where(kept, np.searchsorted(used, replay.known), -1).astype(np.int32)
    order = np.arange(len(shown.lengths) + len(replay.lengths))
    if not own:
        # EM may take only the first episodes, and must meet every old module among them.
        examples = len(shown.lengths) + (replay.known == used[:, None, None]).any(-1).argmax(-1)
        order = rng.permutation(order)
        order = order[np.argsort(~np.isin(order, examples), kind="stable")]
    both = zip(shown, replay._replace(known=anchors), strict=True)
    length = replay.lengths.sum() / np.sum((np.diff(replay.known, prepend=-1) != 0) & replay.real)
    brief = Brief(
        episodes=_joined(episodes, replay),
        known=np.append(run.known, anchors),
        steps=Steps(*(np.concatenate(pair)[order] for pair in both)),
        emission=old.emission,
        num_modules=None,
        segment_length=model.choices.get("segment_length", _USUAL_SEGMENT) if own else length,
        feedback=int(old.feedback),
        reset=old.reset,
        full=old.noise == "module_full" if own else None,
        # A model that does not record it was trained under at least its labels' tempering.
        tempering=model.choices.get("training_tempering", 1.0 if model.tempering == 1 else None),
        restarts=1 if own else None,
        label=run.label and f"{run.label} (start)",
        frozen=len(used),
    )
    start = "labels" if not own else "motifs" if "motifs" in model.choices else "ar_hmm"
    found: Found = STARTS[start]().find(rng, brief)
    added = found.number - len(used)
    numbers = np.append(used, old.num_modules + np.arange(added))
    config = dataclasses.replace(old, num_modules=old.num_modules + added)
    if own and isinstance(old.gate_cell, Elman):  # a unit for each module holds the Markov chain
        config = dataclasses.replace(
            config, gate_cell=old.gate_cell.clone(features=old.gate_cell.features + added)
        )
    if found.labelled:
        found = found._replace(
            labelled=(
                labelled := found.labelled._replace(
                    known=numbers[found.labelled.known].astype(np.int32)
                )
            )
        )
        new = Steps(
            *(part[order[: len(labelled.lengths)] < len(shown.lengths)] for part in labelled)
        )
        if old.transitions == "durations" and successors_matter(new, config.num_modules):
            config = dataclasses.replace(config, transitions="learned")
    if start == "motifs" and found.notes:
        motifs = [*model.choices["motifs"], *found.notes["motifs"][len(used) :]]
        model = dataclasses.replace(model, choices={**model.choices, "motifs": motifs})
    params = jax.tree.map(_overlaid, seeded(run.seed, config), model.params)
    wider = dataclasses.replace(model, config=config, params=params, reference=None, baselines=None)
    into = functools.partial(_embedded, model, config, run.seed, numbers)
    begun = handover.beginning(
        rng, wider, brief, handover.completed(rng, brief, found, own), into, run.num_steps
    )
    parsed = run.known if found.known is None else numbers[found.known[: len(run.known)]]
    known = np.append(parsed, np.where(kept, replay.known, -1)).astype(np.int32)
    return begun._replace(found=begun.found | {"replay": replay._asdict(), "known": known})


def _more_skills(
    rng: np.random.Generator, model: FittedModel, episodes: Episodes, seed: int
) -> Beginning:
    """Adds modules for the stretches of demonstrations that `model` leaves unexplained, if any."""
    old = model.config
    found = Merging().decode(jax.random.key(seed), old, model.params, episodes, 1.0, None)
    path = np.concatenate([x.path for x in found])
    variances = np.exp(2 * model.params["noise"]["log_scale"])
    novel = np.zeros(len(path), bool)
    for start, one in zip(episodes.starts, found, strict=True):
        errors = episodes.ys[start : start + len(one.path)] - one.means
        for first, stop in start + unexplained(old, errors, variances[one.path] + FLOOR**2):
            novel[first:stop] = True
    starts = segment_starts(rng, episodes, model.choices.get("segment_length", _USUAL_SEGMENT))
    sizes = np.diff(starts, append=len(path))
    new = np.add.reduceat(novel, starts, dtype=int) > sizes / 2
    if new.sum() < _FEWEST_SEGMENTS:
        return Beginning(model, {})
    labels = skills(rng, episodes, starts, new, None).repeat(sizes)
    config = dataclasses.replace(old, num_modules=old.num_modules + int(labels.max()) + 1)
    params = jax.tree.map(_overlaid, seeded(seed, config), model.params)
    wider = dataclasses.replace(model, config=config, params=params, reference=None, baselines=None)
    return Beginning(
        wider, {"path": np.int32(np.where(labels < 0, path, old.num_modules + labels))}
    )


def grow(
    model: FittedModel,
    ys: Any,
    *,
    inputs: Any = None,
    lengths: Any = None,
    groups: Any = None,
    seed: int = 0,
    num_steps: int = 3000,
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
        seed, num_steps, checkpoint_dir, progress: as for `fit`.

    Raises:
        TrainingDiverged: if the loss stops being finite. Its `last_good` is a usable model.
    """
    seed, num_steps = checked_seed(seed), whole_number("num_steps", num_steps, least=2)
    _, episodes, _, known_groups = take(model, ys, inputs, lengths, groups)
    make_room()
    old = model.config
    if old.cumulative or (old.module_noise and not old.own_readouts):
        raise ValueError(
            "A model cannot be grown if it has `cumulative=True`, "
            "or noise for each module but one readout for all."
        )
    if model.reference is None:
        raise ValueError(
            "`model` cannot tell what is novel, because it was never calibrated. "
            "Call `compsmc.calibrate` with familiar episodes first."
        )
    rng = np.random.default_rng(seed)
    cut = pieces.split(rng, episodes, _USUAL_SEGMENT)
    unknown, label = np.full(len(episodes.ys), -1, np.int32), "grow" if progress else None
    run = stages.Run(
        episodes, unknown, cut, seed, num_steps, checkpoint_dir, label, frozen=old.num_modules
    )
    options = {"grown": described(old), "seed": seed, "num_steps": num_steps}
    known_by = checkpoint_dir, options, (model.params, episodes), own_parts(model)
    grouped = dataclasses.replace(model, groups=known_groups)
    if cloning.suits(old):  # such modules share nothing, so the old ones need no replay
        begun = remembered(functools.partial(_more_skills, rng, grouped, episodes, seed), *known_by)
        return with_choices(stages.learn(begun, run)) if begun.found else model

    shown = Steps(*(part[:_MOST_SCORED] for part in pieces.as_steps(cut.training)))
    scores = novelties(model, shown.ys, shown.inputs, shown.lengths, seed)
    # Twice the nominal rate, because the reference is itself a small sample.
    by_chance = scipy.stats.binom.ppf(0.99, len(scores), 2 * (1 - _LEVELS))
    if np.all(np.sum(scores[:, None] > _LEVELS, axis=0) <= by_chance):
        return model

    def search() -> Beginning:
        replay = _replay(model, seed, cut.training, max(len(scores) // 2, _FEWEST_REPLAYED))
        return _search(rng, grouped, episodes, shown, replay, run)

    begun = remembered(search, *known_by)
    replay = Steps(**begun.found["replay"])
    cut = cut._replace(training=_joined(cut.training, replay))
    run = run._replace(
        episodes=_joined(episodes, replay), known=begun.found.get("known", unknown), pieces=cut
    )
    return with_choices(stages.learn(begun, run))
