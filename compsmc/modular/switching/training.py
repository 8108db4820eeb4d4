"""Fits a model whose modules have their own noise: find the start, embed it, refine it."""

import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from compsmc.data.episodes import Episodes, cut, with_spare_rows
from compsmc.modular.calibration import with_reference
from compsmc.modular.fitted import FittedModel
from compsmc.modular.labelling.search import Steps
from compsmc.modular.network import Params
from compsmc.modular.switching import em, refining
from compsmc.modular.switching.em import Chain
from compsmc.modular.switching.search import Search
from compsmc.modular.switching.starting import MOST_COLUMNS, Start, affordable_noise
from compsmc.training.loop import TrainingDiverged

_WINDOW = (64, 128)
_HELD_OUT_ONE_IN = 5
_SAFE_PASSES = 3
_PIECE_CALIBRATED = 64


def chain_of(search: Search, solution: em.Solution) -> Chain:
    """Returns the AR-HMM of `solution`. A column that never varied gets unit noise.

    At the floor, any other value in a later file would drown the rest of the frame.
    """
    chain, blank = em.unwhitened(solution, search.basis), ~search.filled.any(axis=0)
    return chain._replace(covariance=chain.covariance + np.diag(blank))


def baselines(search: Search, solution: em.Solution) -> dict[str, Chain]:
    """Returns the single AR(1) and the AR-HMM that `score` shows."""
    pooled = solution._replace(
        posterior=np.ones((1, 1)),
        weights=0 * solution.weights[:1],
        covariance=np.eye(search.filled.shape[1])[None],
        transitions=np.ones((1, 1)),
    )
    return {"ar1": chain_of(search, pooled), "ar_hmm": chain_of(search, solution)}


def baselines_of_labels(
    rng: np.random.Generator, steps: Steps, segment_length: float
) -> dict[str, Chain] | None:
    """Returns `baselines` fitted from the labels of `steps`, unless there are too many columns."""
    real, size = steps.real, steps.ys.shape[-1]
    if size > MOST_COLUMNS:
        return None
    labels, (owner, step) = steps.known[real], np.nonzero(real)
    frames = em.Frames(steps.ys[real], steps.inputs[real], step == 0, owner, 0 * labels - 1)
    full = affordable_noise(None, int(labels.max()) + 1, size, needed=False) is None
    search = Search(rng.spawn(1)[0], frames, segment_length, full, 1.0)
    return baselines(search, search.refilled(search.run(np.eye(labels.max() + 1)[labels]), 3))


def learn(
    rng: np.random.Generator,
    model: FittedModel,
    embed: Callable[[Chain], Params],
    start: Start,
    episodes: Episodes,
    known: np.ndarray,
    *,
    seed: int,
    num_steps: int,
    frozen: int = 0,
    checkpoint_dir: str | os.PathLike[str] | None,
    label: str | None,
) -> FittedModel:
    """Trains through the filter on windows of `episodes`, and calibrates novelty.

    Args:
        rng: picks the windows that the rehearsal holds out.
        model: gives all but the parameters.
        embed: a function from a `Chain` to the parameters to start from.
        start: the AR-HMM.
        episodes: in the model's units.
        known: [rows] each frame's module if that is given, else -1.
        seed, checkpoint_dir: as for `fit`.
        num_steps: `fit`'s budget. The rehearsal and the real run each get up to a sixth.
        frozen: how many modules, from the first, stay as they are.
        label: names the progress bars, if there are any.
    """
    config, search = model.config, start.search
    anchored = np.column_stack([episodes.inputs, known]).astype(episodes.ys.dtype)
    pieces = cut(
        episodes._replace(inputs=anchored), int(np.clip(3 * search.segment_length, *_WINDOW))
    )
    order = rng.permutation(len(pieces.lengths)).astype(np.int32)
    length, complete = int(pieces.lengths.max()), not np.isnan(episodes.ys).any()
    objective = refining.Refinement(config, length, complete, max(num_steps // 6, 1))
    free = np.float32(np.arange(config.num_modules) >= frozen)

    def windows(solution: em.Solution, count: int) -> refining.Windows:
        begin = refining.Start(
            embed(chain_of(search, solution)), np.float32(search.basis.features), free
        )
        settings = np.int32(count), np.float32(search.tempering)
        return refining.Windows(begin, with_spare_rows(pieces), order, *settings)

    rehearsal, kept = None, len(order) - max(len(order) // _HELD_OUT_ONE_IN, 1)
    if objective.num_steps * objective.batch_size > _SAFE_PASSES * len(order):
        piece = np.searchsorted(pieces.starts, start.rows, side="right") - 1
        shown = np.isin(piece, order[: max(kept, 1)])
        solution = search.run(start.best.posterior * shown[:, None], 1)
        rehearsal = windows(solution, max(kept, 1)), order[kept:]
    folder = None if checkpoint_dir is None else Path(checkpoint_dir)
    run = functools.partial(refining.refine, jax.random.key(seed), objective)
    try:
        params, steps = run(windows(start.best, len(order)), rehearsal, folder, label)
    except TrainingDiverged as error:
        error.last_good = dataclasses.replace(model, params=error.last_good)
        raise
    model = dataclasses.replace(model, params=params, choices=model.choices | {"steps": steps})
    return with_reference(model, cut(episodes, _PIECE_CALIBRATED), seed)
