"""Finds the stretches of a demonstration that no module explains."""

import numpy as np
import scipy
from jax import Array

from compsmc.data.episodes import Episodes, episode_rows, with_spare_rows
from compsmc.modular.fitted import FittedModel
from compsmc.modular.model.config import Config
from compsmc.modular.model.cues import make_cues, prepare_cues
from compsmc.modular.model.paths import follow
from compsmc.modular.model.records import Params
from compsmc.modular.posterior.decoders.merging import Merging
from compsmc.training.compiling import compiled

_FREEDOM, _MOST_A_STEP = 4, 3.0  # the latter in nats
_FEWEST_MISSES, _FALSE_ALARMS = 0.02, 0.04


@compiled("config")
def _predict(config: Config, params: Params, ys: Array, inputs: Array, path: Array) -> tuple:
    setup, cues, _ = prepare_cues(config, params, make_cues(config, ys, inputs, len(ys)))
    return follow(config, setup, path, cues)[1][:2]


def find_errors(model: FittedModel, episodes: Episodes, path: np.ndarray) -> tuple:
    """Returns the errors [S, D] of modules without memory along `path` [S], and their variances."""
    ys, inputs, *_ = with_spare_rows(episodes)
    found = _predict(model.config, model.params, ys, inputs, np.resize(np.int32(path), len(ys)))
    means, variances = (np.asarray(x)[: len(path)] for x in found)
    return episodes.ys - means, variances


def rate_surprise(config: Config, errors: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Returns [T] the nats by which a module that the model lacks would explain a step better.

    That one would miss by about the data's spread. The model's own has heavy tails about its
    `variances` [T, D], so that no single step counts for much.
    """
    errors, variances = errors.astype(float), variances.astype(float) + 1e-12
    other = scipy.stats.t.logpdf(errors, _FREEDOM, scale=np.sqrt(variances + 1))
    own = scipy.stats.t.logpdf(errors, _FREEDOM, scale=np.sqrt(variances))
    # For a whole number, the variance bounds the chance of a miss. The other would miss half.
    misses = variances.clip(_FEWEST_MISSES, 0.5)
    discrete = -np.log(2 * np.where(np.abs(errors) > 0.5, misses, 1 - misses))
    gains = np.where(config.real, other - own, discrete)
    return np.where(np.isnan(errors), 0, gains).sum(axis=1).clip(-_MOST_A_STEP, _MOST_A_STEP)


def find_stretches(surprise: np.ndarray, tolerance: float) -> list[tuple[int, int, float]]:
    """Returns the first step, the stop and the nats of each run of `surprise` [T] above that.

    Or above half of all that the episode could have, since long ones may have set the `tolerance`.
    """
    tolerance = min(tolerance, max(_MOST_A_STEP * len(surprise) / 2, FittedModel.tolerance))
    found, first, total, peak, stop = [], 0, 0.0, 0.0, 0
    for step, gain in enumerate([*surprise.tolist(), -np.inf], start=1):  # Page's cumulative sums
        if (total := total + gain) > peak:
            peak, stop = total, step
        if total <= max(peak - FittedModel.tolerance, 0):
            found += [(first, stop, peak)] * (peak > tolerance)
            first, total, peak = step, 0.0, 0.0
    return found


def survey_episodes(model: FittedModel, episodes: Episodes) -> tuple[np.ndarray, list[np.ndarray]]:
    """Returns the best paths end to end, and each episode's surprise [T] along its own."""
    path = Merging().find_path(model.config, model.params, episodes, model.tempering)
    rows = episode_rows(episodes)
    own = episodes._replace(ys=episodes.ys[rows], inputs=episodes.inputs[rows])
    surprise = rate_surprise(model.config, *find_errors(model, own, path))
    return path, np.split(surprise, episodes.lengths.cumsum()[:-1])


def calibrate_tolerance(model: FittedModel, episodes: Episodes) -> float:
    """Returns the tolerance that few demonstrations like these familiar `episodes` would pass."""
    stretches = (find_stretches(x, 0) for x in survey_episodes(model, episodes)[1])
    peaks = [max((x[2] for x in own), default=0) for own in stretches]
    usual = np.quantile(peaks, 1 - _FALSE_ALARMS, method="weibull")
    return max(float(usual), FittedModel.tolerance)
