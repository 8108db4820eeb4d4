"""Fits the model to a user's episodes: guess the labels, imitate them, then train by the filter."""

import math
import numbers
import os
from typing import Any

import jax
import numpy as np

from compsmc.data.episodes import gather
from compsmc.modular import phases
from compsmc.modular.arguments import checked_seed, one_of, whole_number
from compsmc.modular.cells import Elman
from compsmc.modular.fitted import FittedModel, standardising
from compsmc.modular.labelling.guessing import Guess, guess_labels
from compsmc.modular.labelling.successors import successors_matter
from compsmc.modular.network import MAX_MODULES, Config, init


def _architecture(guess: Guess, num_modules: int, transitions: str | None) -> Config:
    outputs = guess.steps.ys.shape[-1]
    if transitions is None:
        transitions = "learned" if successors_matter(guess.steps, num_modules) else "durations"
    cell = (32, "tanh") if guess.reset else (48, "half_tanh")
    return Config(
        num_modules=num_modules,
        output_size=outputs,
        input_size=guess.steps.inputs.shape[-1],
        module_cell=Elman(max(cell[0], 4 * outputs), cell[1], init_scale=0.3),
        gate_cell=Elman(32, "tanh", init_scale=0.3),
        feedback=not guess.reset,
        reset=guess.reset,
        own_readouts=guess.reset,
        transitions=transitions,
        noise="diagonal",
        init_scale=0.3,
    )


def fit(
    ys: Any,
    *,
    inputs: Any = None,
    lengths: Any = None,
    num_modules: int | None,
    segment_length: float = 10,
    reset: bool | None = None,
    transitions: str | None = None,
    method: str = "expand",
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
        num_modules: how many modules to learn, of which any that would be twins stay unused; or
            None to find out, up to 32.
        segment_length: a rough idea of how many steps a module lasts.
        reset: True for modules that start afresh at a switch and play out a sequence of their own,
            as motor skills do. False for modules that act on the previous y. None chooses, and
            the result's `config` shows the choice.
        transitions: "learned" or "durations", as in `modular.Config`. None chooses "durations" if
            nothing in the data predicts which module comes next in a new task.
        method: the filter in training: "expand", or the paper's "guided".
        seed: the same seed and data give the same model.
        num_steps: the number of optimiser steps, of which the last third go through the filter.
        checkpoint_dir: a folder for checkpoints. After an interruption the same call goes on from
            there, and ends with the same model.
        progress: whether to show progress bars.

    Raises:
        TrainingDiverged: if the loss stops being finite. Its `last_good` is a usable model.
    """
    seed, num_steps = checked_seed(seed), whole_number("num_steps", num_steps, least=2)
    if num_modules is not None:
        num_modules = whole_number("num_modules", num_modules, most=MAX_MODULES)
    if not isinstance(segment_length, numbers.Real) or not 1 <= float(segment_length) < math.inf:
        raise ValueError(f"`segment_length` must be at least 1 step, not {segment_length!r}.")
    one_of("reset", reset, (True, False, None))
    one_of("transitions", transitions, ("learned", "durations", None))
    one_of("method", method, ("expand", "guided"))
    episodes = gather(ys, inputs, lengths)
    if np.isnan(episodes.ys).all():
        raise ValueError("`ys` is empty of observations: every value is NaN.")

    rng, segment_length = np.random.default_rng(seed), float(segment_length)
    units = standardising(episodes.ys), standardising(episodes.inputs)
    episodes = episodes._replace(
        ys=units[0].apply(episodes.ys), inputs=units[1].apply(episodes.inputs)
    )
    pieces = phases.split(rng, episodes, segment_length)
    steps = phases.unlabelled(pieces.training)
    guess = guess_labels(rng, steps, segment_length, num_modules, reset)
    config = _architecture(guess, num_modules or guess.number, transitions)
    return phases.learn(
        FittedModel(config, init(jax.random.key(seed), config), *units),
        guess.steps,
        pieces,
        seed=seed,
        num_steps=num_steps,
        method=method,
        checkpoint_dir=checkpoint_dir,
        label="fit" if progress else None,
    )
