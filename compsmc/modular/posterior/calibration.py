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
from compsmc.modular.model.cues import make_cues, prepare_cues
from compsmc.modular.model.gates import Ending
from compsmc.modular.model.records import Params
from compsmc.modular.posterior.novelty import find_stillest, get_yardstick
from compsmc.modular.posterior.unexplained import calibrate_tolerance
from compsmc.training.compiling import compiled
from compsmc.training.devices import in_threads, mesh, on_host, spread

MOST_EPISODES = 256
_LONGEST_PIECE = 64
_BATCH, _PRODUCTS = 4, 2e9


@compiled("config", "complete")
def _score_steps(
    config: Config, complete: bool, key: Array, params: Params, ys: Array, inputs: Array
) -> Array:
    """Returns log p(y_t | earlier y) [B, T] as `infer` estimates it, for `ys` [B, T, D]."""
    method, particles, *_ = get_yardstick(config)

    def one(episode: tuple[Array, Array]) -> Array:
        setup, cues, _ = prepare_cues(config, params, make_cues(config, *episode), complete)
        number = particles or config.num_modules
        return likelihood.run_increments(key, config, setup, cues, number, method)

    return spread(functools.partial(lax.map, one))((ys, inputs))


def _score_pieces(
    model: FittedModel, seed: int, ys: np.ndarray, inputs: np.ndarray, complete: bool = False
) -> np.ndarray:
    """`_score_steps`, in batches of one size, so that other data need no compilation."""
    given = model.config, complete, jax.random.key(seed), model.params

    def score(rows: np.ndarray) -> np.ndarray:
        return np.asarray(_score_steps(*given, ys[rows], inputs[rows]))

    with on_host(model.config.module_noise):  # which has only a hypothesis for each module
        size = _BATCH * mesh().size
        first, *rest = np.resize(range(len(ys)), (-(-len(ys) // size), size))
        jobs = [functools.partial(score, x) for x in rest]
        found = score(first), *in_threads(jobs, spanning=True)
    return np.vstack(found)[: len(ys)]


def rate_novelty(
    model: FittedModel, ys: np.ndarray, inputs: np.ndarray, lengths: np.ndarray, seed: int
) -> np.ndarray:
    """Returns [B] the novelty of `ys` [B, T, D] in the model's units, without seeking a path."""
    novelty = functools.partial(get_yardstick(model.config).novelty, model.reference)
    each = zip(_score_pieces(model, seed, ys, inputs), ys, lengths, strict=True)
    return np.array([novelty(x[:n], y[:n]) for x, y, n in each])


def add_reference(model: FittedModel, episodes: Episodes, seed: int) -> FittedModel:
    """`calibrate`, for `episodes` in the model's units."""
    rng, config, pieces = np.random.default_rng(seed), model.config, cut(episodes, _LONGEST_PIECE)
    length, measure = int(pieces.lengths.max()), get_yardstick(config)
    length = _LONGEST_PIECE if length > _LONGEST_PIECE / 2 else length  # so that it compiles once
    chosen = rng.permutation(len(pieces.lengths))[:MOST_EPISODES]
    (dense, inputs), lengths, rows = padded(pieces, chosen, length), pieces.lengths[chosen], []
    # With gaps, a full covariance takes a Kalman filter for each module, so wide models get fewer.
    cost = config.num_modules * length * (config.output_size * max(config.feedback, 1)) ** 3
    affordable = int(_PRODUCTS // cost) if config.noise == "module_full" else len(chosen)
    for share in measure.shares:
        complete = bool(share == 1 and affordable < len(chosen) and pieces.complete[chosen].all())
        if not (count := len(chosen) if complete else max(affordable, _BATCH * (share == 1))):
            continue
        shown = rng.random(dense.shape if measure.by_cell else (*dense.shape[:2], 1)) < share
        ys = np.where(shown, dense, np.nan)[:count]
        found = _score_pieces(model, seed, ys, inputs[:count], complete)
        for increments, y, whole in zip(found, ys, lengths[:count], strict=True):
            prefixes = sorted({-(-whole // part) for part in measure.parts})
            rows += [measure.summarise_fit(increments[:steps], y[:steps]) for steps in prefixes]
    rows = [row for row in rows if np.isfinite(row).all()]
    reference = np.array(rows) if rows else None
    if isinstance(config.gate, Ending):
        few = episodes.select(rng.permutation(len(episodes.lengths))[:MOST_EPISODES])
        model = dataclasses.replace(model, tolerance=calibrate_tolerance(model, few))
    return dataclasses.replace(model, reference=reference, stillness=find_stillest(episodes))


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
    model = add_reference(model, taken.episodes, checked_seed(seed))
    if model.reference is None:
        raise ValueError("`ys` has no observation that the model can explain.")
    return dataclasses.replace(model, groups=taken.groups)
