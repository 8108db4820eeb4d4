"""Records how well a model explains familiar episodes, which is the scale of the novelty score."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from compsmc.data.arguments import checked_seed
from compsmc.data.episodes import Episodes, cut, padded
from compsmc.modular.fitted import FittedModel, take
from compsmc.modular.model import likelihood
from compsmc.modular.model.config import Config
from compsmc.modular.model.cues import make_cues, prepared
from compsmc.modular.model.records import Params
from compsmc.modular.posterior.novelty import yardstick
from compsmc.training.compiling import compiled
from compsmc.training.devices import spread

MOST_EPISODES = 256
LONGEST_PIECE = 64
_MOST_STEPS = 16_384


@compiled("config")
def _increments(config: Config, key: Array, params: Params, ys: Array, inputs: Array) -> Array:
    """Returns log p(y_t | earlier y) [B, T] as `infer` estimates it, for `ys` [B, T, D]."""
    method, particles, *_ = yardstick(config)

    def one(episode: tuple[Array, Array]) -> Array:
        setup, cues, _ = prepared(config, params, make_cues(config, *episode))
        return likelihood.increments(
            key, config, setup, cues, particles or config.num_modules, method
        )

    return spread(functools.partial(lax.map, one))((ys, inputs))


def novelties(
    model: FittedModel, ys: np.ndarray, inputs: np.ndarray, lengths: np.ndarray, seed: int
) -> np.ndarray:
    """Returns [B] the novelty of `ys` [B, T, D] in the model's units, without seeking a path."""
    found = np.asarray(_increments(model.config, jax.random.key(seed), model.params, ys, inputs))
    novelty = functools.partial(yardstick(model.config).novelty, model.reference)
    return np.array([novelty(x[:n], y[:n]) for x, y, n in zip(found, ys, lengths, strict=True)])


def with_reference(model: FittedModel, episodes: Episodes, seed: int) -> FittedModel:
    """`calibrate`, for `episodes` in the model's units."""
    rng, length, measure = (
        np.random.default_rng(seed),
        int(episodes.lengths.max()),
        yardstick(model.config),
    )
    chosen = rng.permutation(len(episodes.lengths))[: min(MOST_EPISODES, _MOST_STEPS // length)]
    (dense, inputs), lengths, rows = padded(episodes, chosen, length), episodes.lengths[chosen], []
    for share in measure.shares:
        shown = rng.random(dense.shape if measure.by_cell else (*dense.shape[:2], 1)) < share
        ys = np.where(shown, dense, np.nan)
        found = np.asarray(
            _increments(model.config, jax.random.key(seed), model.params, ys, inputs)
        )
        for increments, y, whole in zip(found, ys, lengths, strict=True):
            prefixes = sorted({-(-whole // part) for part in measure.parts})
            rows += [measure.standing(increments[:steps], y[:steps]) for steps in prefixes]
    rows = [row for row in rows if np.isfinite(row).all()]
    return dataclasses.replace(model, reference=np.array(rows) if rows else None)


def calibrate(
    model: FittedModel,
    ys: Any,
    *,
    inputs: Any = None,
    lengths: Any = None,
    groups: Any = None,
    seed: int = 0,
) -> FittedModel:
    """Returns `model` with these episodes as what `Inference.novelty` counts as familiar.

    `fit` and `grow` do this themselves. Give a few hundred episodes that the model was not trained
    on, laid out as for `infer`. With n of them, scores are calibrated up to n / (n + 1). The result
    also knows any new groups among them.
    """
    taken = take(model, ys, inputs, lengths, groups)
    model = with_reference(model, cut(taken.episodes, LONGEST_PIECE), checked_seed(seed))
    if model.reference is None:
        raise ValueError("`ys` has no observation that the model can explain.")
    return dataclasses.replace(model, groups=taken.groups)
