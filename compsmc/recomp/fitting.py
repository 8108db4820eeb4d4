"""Trains the paper's generator, or the improved one."""

import dataclasses
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from compsmc.data.arguments import checked_seed, positive, whole_number
from compsmc.recomp.generator import Generator, Params, initial_params
from compsmc.recomp.ink import fit_prior
from compsmc.recomp.learning import guesses
from compsmc.recomp.losses import encode, misfit
from compsmc.recomp.model import Model
from compsmc.recomp.targets import Targets, gather, labels_of
from compsmc.training.loop import TrainingDiverged, train

_LONGEST_SPAN = 128
_CODE_NOISE = 0.03
_SHORTENED = 0.25


def _varied(key: Array, target: Targets) -> Targets:
    """Turns, mirrors and stretches a drawing, and sometimes stops it early."""
    turn_key, stretch_key = jax.random.split(key)
    angle, mirror, shorten, part = jax.random.uniform(turn_key, (4,))
    cos, sin = jnp.cos(2 * jnp.pi * angle), jnp.sin(2 * jnp.pi * angle)
    stretch = jnp.exp(0.2 * jax.random.normal(stretch_key, (2,)) + 0.1)
    matrix = jnp.array([[cos, sin], [-sin, cos]]) * stretch.at[0].mul(jnp.sign(mirror - 0.5))
    steps = target.steps.at[:, :2].set(jnp.matmul(target.steps[:, :2], matrix, precision="highest"))
    length = target.lengths - (shorten < _SHORTENED) * (part * target.lengths / 2).astype(jnp.int32)
    return Targets(jnp.where(jnp.arange(len(steps))[:, None] < length, steps, jnp.nan), length)


@dataclasses.dataclass(frozen=True)
class Drawing:
    """A training objective: draw a drawing from its character's code, or from its own."""

    cell: Generator
    num_steps: int
    learning_rate: float
    augment: bool
    batch_size: int = 32

    def optimizer(self) -> optax.GradientTransformation:
        rate: Any = self.learning_rate
        if self.cell.pen:
            steps = self.num_steps + 1
            rate = optax.warmup_cosine_decay_schedule(0, rate, steps // 20, steps, rate / 100)
        return optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate))

    def loss(self, params: Params, key: Array, step: Array, data: tuple[Targets, Array]) -> Array:
        pick_key, vary_key, noise_key = jax.random.split(key, 3)
        index = jax.random.randint(pick_key, (), 0, len(data[1]))
        target, concept = jax.tree.map(lambda x: x[index], data)
        if self.augment:
            target = _varied(vary_key, target)
        if self.cell.pen:
            code = encode(params["encoder"], target)
            code += _CODE_NOISE * jax.random.normal(noise_key, code.shape, code.dtype)
        else:
            code = params["concepts"]["kernel"][concept]
        return misfit(self.cell, params, code, target)


def _finished(model: Model, params: Params, targets: Targets, concepts: np.ndarray) -> Model:
    """Gives an improved model, for each character, the code of its most typical drawing."""
    params = dict(jax.device_get(params))
    if (encoder := params.pop("encoder", None)) is None:
        return dataclasses.replace(model, params=params)
    every = guesses(encoder, targets)
    typical = []
    for concept in range(len(model.names)):
        own = every[concepts == concept]
        typical.append(own[np.linalg.norm(own - np.median(own, axis=0), axis=1).argmin()])
    # What all codes share moves into the bias. Noise on the input would otherwise scale it.
    centre, layer = every.mean(axis=0), params["input"]
    params["input"] = {**layer, "bias": layer["bias"] + centre @ layer["kernel"]}
    return dataclasses.replace(
        model,
        params=params | {"concepts": {"kernel": np.array(typical) - centre}},
        encoder=np.vstack([encoder[:-1], encoder[-1] - centre]),
        prior=fit_prior(targets, concepts),
    )


def fit(
    drawings: Any,
    labels: Sequence[str] | None = None,
    *,
    improved: bool = True,
    num_steps: int = 4000,
    learning_rate: float | None = None,
    augment: bool | None = None,
    init_scale: float = 1.0,
    seed: int = 0,
    checkpoint_dir: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Model:
    """Trains a generator on drawings of some characters.

    The paper's model learns the steps' squared error. The paper gives no optimiser, batch size or
    initial weights, so here it has Adam, batches of 32 and weights uniform within 0.1 of zero.

    The improved model takes each drawing's code from a linear encoder that is trained with the
    LSTM, with noise of 0.03 on the code. Its loss adds the position's error and the two signals'
    cross-entropy, and its rate warms up and decays. It draws a known character as its most typical
    drawing. Its codes are centred after training, because noise on the one-hot would otherwise
    scale what they all share.

    Args:
        drawings: `Drawings`, or B arrays of steps: [T, 2], or [T, 3] with the pen's lifts.
        labels: [B] each drawing's character, if `drawings` are arrays.
        improved: False gives the paper's model, which learns one code for each character, and so
            its average. The improved one learns to draw each drawing from a code of its own, with
            pen lifts and an end signal.
        num_steps: optimiser steps, on 32 drawings each. 0 gives an untrained control.
        learning_rate: Adam's. By default 0.001, or for the improved model a peak of 0.005.
        augment: whether drawings are turned, mirrored, stretched and cut short at random. By
            default only the improved model's are.
        init_scale: the width of the initial weights, as a multiple of the usual.
        seed: the same seed and data give the same model.
        checkpoint_dir: a folder from which an interrupted call goes on.
        progress: whether to show a progress bar.

    Raises:
        TrainingDiverged: if the loss stops being finite. Its `last_good` is a usable model.
    """
    num_steps = whole_number("num_steps", num_steps, least=0)
    usual_rate = 5e-3 if improved else 1e-3
    rate = positive("learning_rate", usual_rate if learning_rate is None else learning_rate)
    targets = gather(drawings, gaps_allowed=False)
    names, concepts = np.unique(
        labels_of(drawings, labels, len(targets.lengths)), return_inverse=True
    )
    scale = math.sqrt(np.nanmean(np.square(targets.steps[..., :2], dtype=np.float64)))
    if not scale:
        raise ValueError("`drawings` never move: every step is zero.")
    targets = targets.over(scale)

    cell = Generator(pen=bool(improved), init_scale=positive("init_scale", init_scale))
    init_key, encoder_key, train_key = jax.random.split(jax.random.key(checked_seed(seed)), 3)
    params = initial_params(cell, len(names), init_key)
    if improved:
        inputs = 4 * min(int(targets.lengths.max()), _LONGEST_SPAN) + 1
        noise = jax.random.normal(encoder_key, (inputs, cell.code_size), jnp.float32)
        params = {**params, "encoder": 0.3 * noise / inputs**0.5}
        del params["concepts"]
    lengths = np.bincount(concepts, targets.lengths) / np.bincount(concepts)
    model = Model(cell, params, tuple(names.tolist()), lengths.round().astype(np.int32), scale)
    try:
        if num_steps:
            params, _ = train(
                train_key,
                Drawing(cell, num_steps, rate, bool(improved if augment is None else augment)),
                params,
                (targets, concepts.astype(np.int32)),
                checkpoint_dir=None if checkpoint_dir is None else Path(checkpoint_dir),
                label="fit" if progress else None,
            )
    except TrainingDiverged as error:
        error.last_good = _finished(model, error.last_good, targets, concepts)
        raise
    return _finished(model, params, targets, concepts)
