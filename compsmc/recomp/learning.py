"""Recomp: gradient descent on what feeds the LSTM, while the LSTM stays as it is."""

import collections
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from compsmc.data.arguments import positive, whole_number
from compsmc.recomp.generator import Generator, Params
from compsmc.recomp.losses import encode, misfit
from compsmc.recomp.model import Model, below_first_layer, codes
from compsmc.recomp.targets import Targets, gather, in_batches, labels_of
from compsmc.training.devices import spread

encode_batch = jax.jit(jax.vmap(encode, (None, 0)))


def guesses(encoder: np.ndarray, targets: Targets) -> np.ndarray:
    """Returns [B, code_size] the `encoder`'s codes for `targets`, in the model's units."""
    return in_batches(functools.partial(encode_batch, encoder), targets, 1)


@functools.partial(jax.jit, static_argnames="cell")
def descend(
    cell: Generator,
    params: Params,
    basis: Array | None,
    num_steps: Array,
    rate: Array,
    batch: tuple[Array, Targets],
) -> Array:
    """Returns where `num_steps` of Adam lead, for each start and target in `batch`.

    A start is a code [code_size], or with a `basis` [C, code_size] the input [C] that mixes its
    rows into one. The improved generator's rate falls to zero.
    """
    adam = optax.scale_by_adam()

    def one(start: Array, target: Targets) -> Array:
        def loss(x: Array) -> Array:
            code = x if basis is None else jnp.matmul(x, basis, precision="highest")
            return misfit(cell, params, code, target)

        def step(number: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
            direction, state = adam.update(jax.grad(loss)(carry[0]), carry[1])
            fall = 1 - cell.pen * number.astype(rate.dtype) / num_steps.astype(rate.dtype)
            return carry[0] - rate * fall * direction, state

        return lax.fori_loop(0, num_steps, step, (start, adam.init(start)))[0]

    return spread(jax.vmap(one))(*batch)


def descend_all(
    model: Model,
    starts: np.ndarray,
    targets: Targets,
    *,
    basis: np.ndarray | None = None,
    num_steps: int,
    rate: float,
    label: str | None,
) -> np.ndarray:
    """Calls `descend` on batches of `starts` and of `targets`, in the model's units."""
    budget = np.int32(whole_number("num_steps", num_steps, least=0)), np.float32(rate)
    job = functools.partial(descend, model.cell, below_first_layer(model), basis, *budget)
    found = in_batches(job, (starts.astype(np.float32), targets), targets.steps.shape[1], label)
    if (lost := ~np.isfinite(found).all(axis=1)).any():
        raise FloatingPointError(
            f"Descent overflowed on `drawings[{lost.argmax()}]`. Check that it is in the units of "
            "the training drawings."
        )
    return found


def learn(
    model: Model,
    drawings: Any,
    labels: Sequence[str] | None = None,
    *,
    num_steps: int = 1000,
    learning_rate: float | None = None,
    progress: bool = False,
) -> Model:
    """Learns one new concept from each drawing. Only the first layer changes: it gains rows.

    The paper's model starts from a code of zero. The improved one starts from its encoder's guess,
    or from the encoder's bias if the drawing has a gap.

    Args:
        model: from `fit`, `learn` or `compsmc.load`.
        drawings: `Drawings`, or B arrays of steps: [T, 2] or [T, 3], NaN where unobserved.
        labels: [B] the new concepts' names, each different from all others. `Drawings` have theirs.
        num_steps: steps of Adam for each drawing.
        learning_rate: Adam's. By default 0.01, or for the improved model 0.1, falling to 0.
        progress: whether to show a progress bar.
    """
    known, targets = codes(model), gather(drawings).over(model.scale)
    names = (*model.names, *labels_of(drawings, labels, len(targets.lengths)))
    if (twice := collections.Counter(names).most_common(1)[0])[1] > 1:
        raise ValueError(
            f"The concept {twice[0]!r} would occur {twice[1]} times. Each drawing becomes a "
            "concept, so pass one drawing of each new character, or give other `labels`."
        )
    usual_rate = 0.1 if model.cell.pen else 0.01
    blank = np.zeros((len(targets.lengths), known.shape[1]))
    found = descend_all(
        model,
        blank if model.encoder is None else guesses(model.encoder, targets),
        targets,
        num_steps=num_steps,
        rate=positive("learning_rate", usual_rate if learning_rate is None else learning_rate),
        label="recomp" if progress else None,
    )
    return dataclasses.replace(
        model,
        params={**model.params, "concepts": {"kernel": np.concatenate([known, found])}},
        names=names,
        lengths=np.concatenate([model.lengths, targets.lengths]),
    )
