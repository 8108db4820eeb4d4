"""Turns what a start found into the model that training begins with, and into its baselines."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from compsmc.data.episodes import cut
from compsmc.modular.em.chains import Chains
from compsmc.modular.em.frames import Frames, count_segments
from compsmc.modular.em.search import Rng
from compsmc.modular.fitted import FittedModel
from compsmc.modular.fitting import refining
from compsmc.modular.fitting.parts import MOST_COLUMNS
from compsmc.modular.fitting.pieces import as_steps
from compsmc.modular.fitting.resuming import Beginning
from compsmc.modular.fitting.starts.base import Brief, FittedChain, Found
from compsmc.modular.fitting.starts.chain import regression_for
from compsmc.modular.model.records import Chain, Params

_WINDOW = (64, 128)
_SAFE_PASSES = 3
_ENOUGH_PASSES, _QUICKEST = 24, 3


def completed(rng: Rng, brief: Brief, found: Found, own: bool) -> Found:
    """Adds the labels of an AR-HMM, or the AR-HMM of labels unless there are too many columns."""
    if found.chain and not own:
        family, best, _ = found.chain
        pieces = cut(family.frames.episodes, int(np.clip(4 * brief.segment_length, 64, 512)))
        return found._replace(labelled=as_steps(pieces, family.path(best)))
    if (
        not (steps := found.labelled)
        or found.chain
        or (steps.ys.shape[-1] > MOST_COLUMNS and not own)
    ):
        return found
    labels, (owner, step) = steps.known[steps.real], np.nonzero(steps.real)
    frames = Frames(
        steps.ys[steps.real], steps.inputs[steps.real], step == 0, owner, 0 * labels - 1
    )
    regression = regression_for(
        brief._replace(num_modules=labels.max() + 1), found.feedback if own else 1
    )
    family = Chains(frames, regression, brief.segment_length)
    family.tempering = brief.tempering or 1.0
    best = family.refilled(rng.spawn(1)[0], family.run(np.eye(labels.max() + 1)[labels]), 3)
    return found._replace(chain=FittedChain(family, best))


def _baselines(brief: Brief, fitted: FittedChain) -> dict[str, Chain]:
    """Returns the single AR(1) and the AR-HMM that `score` shows."""
    family, best, _ = fitted
    single = Chains(family.frames, family.regression, 1)
    single.pose(family.regression.with_lags(1), family.filled)
    return {"ar1": single.chain(None), "ar_hmm": family.chain(best)}


def beginning(
    rng: Rng,
    model: FittedModel,
    brief: Brief,
    found: Found,
    embed: Callable[[Chain], Params],
    num_steps: int,
) -> Beginning:
    """Returns `model` with its baselines, and what its stages of training need.

    Modules with their own noise start as the AR-HMM, by `embed`. A rehearsal gets one that has not
    seen some of the windows. Other models keep their parameters, and imitate the labels if any.
    """
    if found.path is not None:
        return Beginning(model, {"path": found.path})
    if found.chain is None:
        return Beginning(model, {"labelled": found.labelled._asdict()} if found.labelled else {})
    model = dataclasses.replace(model, baselines=_baselines(brief, found.chain))
    if found.labelled and not model.config.module_noise:
        return Beginning(model, {"labelled": found.labelled._asdict()})
    family, best, rows = found.chain
    pieces = cut(brief.episodes, window := int(np.clip(3 * brief.segment_length, *_WINDOW)))
    order = rng.permutation(len(pieces.lengths)).astype(np.int32)
    per_frame = count_segments(family.path(best), family.frames.first) / len(best.posterior)
    arrays: dict[str, Any] = {
        "window": np.int32(window),
        "length": np.int32(min(window, 16 * math.ceil(pieces.lengths.max() / 16))),
        "order": order,
        "features": np.float32(family.posed.features),
        "tempering": np.float32(family.tempering),
        "segments": np.int32(per_frame * len(brief.known)),
    }
    if found.known is not None:
        arrays["known"] = found.known
    objective = refining.objective(model.config, pieces, num_steps, arrays)
    passes = objective.num_steps * objective.batch_size / len(order)
    # A batch is a large share of a small set, so fewer and longer steps do as well.
    arrays["pace"] = np.int32(np.clip(passes // _ENOUGH_PASSES, 1, _QUICKEST))
    if passes > _SAFE_PASSES:
        shown = np.ones(len(best.posterior), bool)
        if rows is not None:
            piece = np.searchsorted(pieces.starts, rows, side="right") - 1
            shown = np.isin(piece, order[: max(refining.rehearsed(len(order)), 1)])
        arrays["rehearsal"] = embed(family.chain(family.run(best.posterior * shown[:, None], 1)))
    return Beginning(dataclasses.replace(model, params=embed(family.chain(best))), arrays)
