"""Fits the model to a user's episodes: guess the labels, imitate them, then train by the filter."""

import dataclasses
import math
import numbers
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from compsmc.data.episodes import Episodes, cut, gather, padded
from compsmc.modular.arguments import checked_seed, whole_number
from compsmc.modular.cells import Elman
from compsmc.modular.fitted import FittedModel, in_model_units, standardising
from compsmc.modular.likelihood import make_cues
from compsmc.modular.network import Config, Params, init
from compsmc.modular.paths import log_joint
from compsmc.modular.recipes import MarginalLikelihood, Recipe, hide_steps
from compsmc.modular.switching import guess_labels
from compsmc.training.loop import TrainingDiverged, train

_STEPS_A_BATCH = 512
_STEPS_TO_LABEL = 40_000


@dataclasses.dataclass(frozen=True)
class _Imitation(MarginalLikelihood):
    """The joint likelihood of an episode and its guessed labels. It needs no filter."""

    def loss(self, params: Params, key: Array, step: Array, data: Any) -> Array:
        all_ys, all_inputs, all_labels, lengths = data
        pick_key, hide_key = jax.random.split(key)
        index = jax.random.randint(pick_key, (), 0, len(lengths))
        ys, labels = (
            hide_steps(hide_key, all_ys[index], self.recipe.hidden_share),
            all_labels[index],
        )
        cues = make_cues(self.config, ys, all_inputs[index])
        return -log_joint(self.config, params, labels, ys, cues) / lengths.mean()


def _architecture(num_modules: int, outputs: int, inputs: int) -> Config:
    return Config(
        num_modules=num_modules,
        output_size=outputs,
        input_size=inputs,
        module_cell=Elman(max(48, 4 * outputs), "half_tanh", init_scale=0.3),
        gate_cell=Elman(32, "tanh", init_scale=0.3),
        feedback=True,
        noise="diagonal",
        init_scale=0.3,
    )


def _label_a_sample(
    seed: int, episodes: Episodes, length: int, num_modules: int, segment_length: float
) -> tuple[np.ndarray, ...]:
    """Returns ys, inputs, guessed labels and lengths, for a bounded number of padded episodes."""
    rng = np.random.default_rng(seed)
    chosen = rng.permutation(len(episodes.lengths))[: _STEPS_TO_LABEL // length]
    ys, inputs = padded(episodes, chosen, length)
    lengths = episodes.lengths[chosen]
    real = np.arange(length) < lengths[:, None]
    return ys, inputs, guess_labels(rng, ys, inputs, real, num_modules, segment_length), lengths


def fit(
    ys: Any,
    *,
    inputs: Any = None,
    lengths: Any = None,
    num_modules: int,
    segment_length: float = 10,
    seed: int = 0,
    num_steps: int = 3000,
    checkpoint_dir: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> FittedModel:
    """Learns modules, and the gate that joins them, from unlabelled episodes.

    Args:
        ys: a list of [T, D] arrays, or one [B, T, D] array; NaN where unobserved.
        inputs: laid out as `ys`, with no NaN inside an episode; or None.
        lengths: [B] the number of real steps of each episode, if they are padded.
        num_modules: how many modules to learn.
        segment_length: a rough idea of how many steps a module lasts.
        seed: the same seed and data give the same model.
        num_steps: the number of optimiser steps, of which the last third go through the filter.
        checkpoint_dir: a folder for checkpoints. After an interruption the same call goes on from
            there, and ends with the same model.
        progress: whether to show progress bars.

    Raises:
        TrainingDiverged: if the loss stops being finite. Its `last_good` is a usable model.
    """
    seed, num_steps = checked_seed(seed), whole_number("num_steps", num_steps, least=2)
    if not isinstance(segment_length, numbers.Real) or not 1 <= float(segment_length) < math.inf:
        raise ValueError(f"`segment_length` must be at least 1 step, not {segment_length!r}.")
    segment_length = float(segment_length)
    episodes = gather(ys, inputs, lengths)
    if np.isnan(episodes.ys).all():
        raise ValueError("`ys` is empty of observations: every value is NaN.")

    config = _architecture(num_modules, episodes.ys.shape[1], episodes.inputs.shape[1])
    init_key, *phase_keys = jax.random.split(jax.random.key(seed), 3)
    model = FittedModel(
        config, init(init_key, config), standardising(episodes.ys), standardising(episodes.inputs)
    )
    episodes = cut(in_model_units(model, episodes), int(np.clip(4 * segment_length, 64, 512)))
    length = int(episodes.lengths.max())

    imitating = Recipe(
        num_steps=2 * num_steps // 3,
        batch_size=int(np.clip(_STEPS_A_BATCH // length, 4, 32)),
        num_particles=int(np.clip(config.num_modules, 4, 8)),
        learning_rate=5e-3,
        sticky=0.0,
        curriculum=0.0,
        hidden_share=0.25,
    )
    filtering = dataclasses.replace(
        imitating, num_steps=num_steps - imitating.num_steps, learning_rate=2e-3
    )
    labelled = _label_a_sample(seed, episodes, length, config.num_modules, segment_length)
    phases = {
        "start": (_Imitation(config, imitating, length, segment_length), labelled),
        "filter": (MarginalLikelihood(config, filtering, length, segment_length), episodes),
    }
    for key, (name, (objective, data)) in zip(phase_keys, phases.items(), strict=True):
        folder = None if checkpoint_dir is None else Path(checkpoint_dir, name)
        label = f"fit ({name})" if progress else None
        try:
            params, _ = train(
                key, objective, model.params, data, checkpoint_dir=folder, label=label
            )
        except TrainingDiverged as error:
            error.last_good = dataclasses.replace(model, params=error.last_good)
            raise
        model = dataclasses.replace(model, params=params)
    return model
