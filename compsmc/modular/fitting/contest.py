"""Teaches gates the order of a trained model's modules, and picks the one that predicts it best.

The paths are drawn from the model's posterior. If its Markov chain is right they are Markov too,
and no gate can win. A gate's gain on them is a lower bound on its gain in the likelihood of y, as
in EM.
"""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from compsmc.data.episodes import Episodes, cut, joined
from compsmc.modular.em.frames import count_segments
from compsmc.modular.fitted import FittedModel
from compsmc.modular.fitting.averaging import Stretches, Trial, stretches, tried
from compsmc.modular.fitting.parts import name_of
from compsmc.modular.model.config import Config, outputs_of
from compsmc.modular.model.gates import GATES, Gate
from compsmc.modular.model.records import FARTHEST, Params, PyTree
from compsmc.modular.posterior.decoders.merging import Merging
from compsmc.training.devices import in_threads

FEWEST_SEGMENTS, FEWEST_WITH_INPUTS = 100, 20
_MOST_FRAMES, _LONGEST = 100_000, 1024
_SEGMENTS_A_STRETCH = 48
_PSEUDO_SWITCHES = 0.1
_LEAST_GAIN = 0.02  # nats a segment
_ROUNDS = 2
_FEWEST_TO_LEAD = 20


@dataclasses.dataclass(frozen=True)
class _Misfit:
    """Each step's negative log-probability, on a path of at most `segments` runs."""

    gate: Gate
    number: int
    segments: int

    @jax.default_matmul_precision("highest")
    def __call__(self, params: Params, key: Array, stretch: PyTree) -> Array:
        xs, past, path, counted = stretch
        choices = jax.nn.one_hot(jnp.append(-1, path[:-1]), self.number, dtype=xs.dtype)
        logits = self.gate.along(params, self.gate.view(xs, past), choices, self.segments)
        nats = optax.softmax_cross_entropy_with_integer_labels(logits, path)
        return jnp.where(counted, nats, 0)


def _sample(
    rng: np.random.Generator, episodes: Episodes, known: np.ndarray
) -> tuple[Episodes, np.ndarray]:
    """Returns whole episodes, or long pieces, of about `_MOST_FRAMES` frames; and their `known`."""
    pieces = cut(episodes, _MOST_FRAMES // 8)
    order = rng.permutation(len(pieces.lengths))
    order = order[: np.searchsorted(pieces.lengths[order].cumsum(), _MOST_FRAMES) + 1]
    rows = [
        slice(start, start + size)
        for start, size in zip(pieces.starts[order], pieces.lengths[order], strict=True)
    ]
    ys, inputs, labels = ([x[some] for some in rows] for x in (episodes.ys, episodes.inputs, known))
    return joined(ys, inputs), np.concatenate(labels)


def _paths(model: FittedModel, episodes: Episodes, known: np.ndarray, seed: int) -> np.ndarray:
    """Returns [S] a draw of the paths. An episode that is mostly labelled keeps its labels."""
    if known.min() >= 0:
        return known
    key, labelled = jax.random.key(seed), np.add.reduceat(known >= 0, episodes.starts, dtype=int)
    drawn = Merging().drawn(key, model.config, model.params, episodes, model.tempering)
    return np.where(
        (known >= 0) & np.repeat(2 * labelled > episodes.lengths, episodes.lengths), known, drawn
    )


def _pasts(config: Config, episodes: Episodes, cuts: Stretches) -> np.ndarray:
    """Returns [B, T, L F] about what modules see. The last seen value stands for a missing one."""
    values = np.asarray(jax.vmap(outputs_of(config).fed_back)(episodes.ys))
    latest = np.maximum.accumulate(~np.isnan(values) * np.arange(len(values))[:, None])
    values = np.nan_to_num(np.take_along_axis(values, latest, 0)).clip(-FARTHEST, FARTHEST)
    lags, (count, length) = np.arange(1, config.feedback + 1), cuts.rows.shape
    past = values[cuts.rows[..., None] - lags] * (np.arange(length)[:, None] >= lags)[..., None]
    return past.reshape(count, length, -1)


def _chain(paths: np.ndarray, real: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Returns [N + 1, N] the Markov chain of `paths` [B, T], among the modules `used` [N]."""
    number = len(used)
    before = np.column_stack([np.full(len(paths), number), paths[:, :-1]])
    counts = np.zeros((number + 1, number))
    np.add.at(counts, (before[real], paths[real]), 1)
    counts += _PSEUDO_SWITCHES * (used + 1e-9)  # a spare module stays out of use
    return counts / counts.sum(axis=1, keepdims=True)


def with_best_gate(
    model: FittedModel,
    episodes: Episodes,
    known: np.ndarray,
    gates: Sequence[Gate],
    seed: int,
    num_steps: int,
    label: str | None,
) -> FittedModel:
    """Returns `model` with the best of `gates`, or with its own if none of several beats a chain.

    Args:
        model: with trained modules, and the tempering of its training.
        episodes, known: as in `Run`.
        gates: a single one is taken whatever it gains.
        seed, num_steps, label: for each gate's training.
    """
    rng, number = np.random.default_rng(seed), model.config.num_modules
    episodes, known = _sample(rng, episodes, known)
    path = _paths(model, episodes, known, seed)
    length = len(path) / count_segments(path, episodes.first)
    cuts = stretches(rng, episodes, int(np.clip(_SEGMENTS_A_STRETCH * length, 128, _LONGEST)))
    seen, runs = (
        (episodes.inputs[cuts.rows], _pasts(model.config, episodes, cuts)),
        (np.diff(path[cuts.rows]) != 0).sum(axis=1),
    )
    segments = min(16 * (int(runs.max()) // 16 + 1), cuts.rows.shape[1])
    used = ~np.isin(range(number), model.choices.get("unused_modules", ()))
    chain = _chain(path[cuts.rows][: cuts.kept], cuts.counted[: cuts.kept], used)

    def trial(gate: Gate) -> Trial:
        params = gate.from_chain(seed, chain, len(gate.view(*(x[0, 0] for x in seen))))
        each, own = (
            (*seen, path[cuts.rows], cuts.counted),
            label and f"{label} ({name_of(gate, GATES)} gate)",
        )
        return tried(
            seed,
            _Misfit(gate, number, segments),
            params,
            each,
            cuts,
            num_steps,
            own,
            gate.undecayed(params),
        )

    trials = in_threads([functools.partial(trial, gate) for gate in gates], spanning=True)
    gains = [float(x.gains.sum() / max(np.sum(runs[cuts.kept :] + 1), 1)) for x in trials]
    found = {name_of(gate, GATES): round(gain, 3) for gate, gain in zip(gates, gains, strict=True)}
    model, best = (
        dataclasses.replace(model, choices=model.choices | {"gate_gains": found}),
        int(np.argmax(gains)),
    )
    if len(gates) > 1 and not (trials[best].clear and gains[best] > _LEAST_GAIN):
        return model

    def taught(path: np.ndarray, order: np.ndarray, start: Params | None) -> FittedModel:
        each = jax.tree.map(lambda x: x[order], (*seen, path[cuts.rows], cuts.counted))
        params = model.params | {"gate": trials[best].finish(each, start)}
        return dataclasses.replace(
            model, config=dataclasses.replace(model.config, gate=gates[best]), params=params
        )

    # Drawn paths have the chain's mistakes, so labelled stretches come first, and then make half.
    # Where the model is so wrong as to need tempering, the others would only teach its bias.
    every, sure = np.arange(len(cuts.rows)), np.flatnonzero(known[cuts.rows].min(axis=1) >= 0)
    led = runs[sure].sum() >= _FEWEST_TO_LEAD
    order = np.resize(sure, len(every)) if led else every
    model = taught(path, order, None)
    for turn in range(1, _ROUNDS + 1) if known.min() < 0 else ():
        if not led or model.tempering == 1:
            path = _paths(model, episodes, known, seed + turn)
            order = np.where(rng.random(len(every)) < 0.5 * led, np.resize(sure, len(every)), every)
        model = taught(path, order, model.params["gate"])
    return model
