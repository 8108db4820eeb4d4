"""Solves new episodes by inference alone."""

import dataclasses
import functools
import warnings
from typing import Any

import jax
import numpy as np

from compsmc.data.arguments import checked_seed, checked_tempering, one_of
from compsmc.data.episodes import episode_name
from compsmc.data.recordings import Recordings
from compsmc.modular.fitted import FittedModel, take
from compsmc.modular.posterior import filling
from compsmc.modular.posterior.decoders import DECODERS, Decoder
from compsmc.modular.posterior.decoders.exact import Exact
from compsmc.modular.posterior.novelty import NOVEL, get_yardstick, rate_stillness

_NOVELTY_OF_DOUBT = 10  # so a tenth of doubt about a new group's offset gets the warning
OVERFLOW = "its numbers overflowed. Check that it is in the units of the training data."


@dataclasses.dataclass(frozen=True, eq=False)
class Inference:
    """What one episode of T steps reveals about the N modules behind it.

    Attributes:
        path: [T] the sequence of highest joint probability that the search finds.
        filtered: [T, N] p(z_t | y up to t).
        smoothed: [T, N] p(z_t | later y too): all of it under the method "merge", else 32 steps.
        prediction: [T, D] the outputs along `path`, in the data's units; one step ahead if the
            modules see y.
        log_likelihood: log p(ys | inputs), in the data's units, and never tempered.
        novelty: the share of familiar episodes, of like length and feedback, that the model
            explains better. It is roughly uniform from 0 to 1 on familiar episodes.
            It is also near 1 if the episode is far stiller than they are, and so fits too well.
            NaN if nothing was observed, or the model was never calibrated.
        filled: [T, D] y, with each missing cell's mean given `path`.
        filled_sd: [T, D] that cell's error, doubt about the path included; 0 where y was observed.
        tempering: the factor on the log-density of y behind `path`, `filtered` and `smoothed`.
    """

    path: np.ndarray
    filtered: np.ndarray
    smoothed: np.ndarray
    prediction: np.ndarray
    log_likelihood: float
    novelty: float
    filled: np.ndarray
    filled_sd: np.ndarray
    tempering: float

    @property
    def segments(self) -> np.ndarray:
        """[segments, 3] each run of `path`: its first step, the step after its last, its module."""
        starts = np.flatnonzero(np.diff(self.path, prepend=-1))
        return np.column_stack([starts, np.append(starts[1:], len(self.path)), self.path[starts]])


def _warn(ys: Any, flags: list[Any], text: str) -> None:
    if indices := np.flatnonzero(flags).tolist():
        which = f"{len(indices)} of {len(flags)} episodes, first {episode_name(ys, indices[0])}"
        warnings.warn(text.format(which), RuntimeWarning, stacklevel=3)


def infer(
    model: FittedModel,
    ys: Any,
    *,
    inputs: Any = None,
    lengths: Any = None,
    groups: Any = None,
    seed: int = 0,
    num_particles: int | None = None,
    method: str | Decoder | None = None,
    tempering: float | None = None,
    progress: bool = False,
) -> list[Inference]:
    """Finds the modules behind each episode, with no update of any parameter.

    Args:
        model: from `fit` or `load`.
        ys: `Recordings`, a list of [T, D] arrays, or one [B, T, D] array; NaN where unobserved.
        inputs: laid out as `ys`, if the model was fitted with inputs.
        lengths: [B] the number of real steps of each episode, if they are padded.
        groups: [B] each episode's group, if the model was fitted with groups. One that the model
            does not know gets an offset and a scale from its episodes here.
        seed: an episode's result depends on it, but not on episodes of other groups.
        num_particles: how many hypotheses to keep. By default 16 if those leave no doubt about an
            episode without gaps, else 256, and then 1,024 and 4,096 if a gap's hypotheses did not
            fit. A warning names any episode that even the widest search does not explain. "merge"
            rounds it up to a multiple of N, and takes up to 1,024. By default it keeps N if
            modules have their own noise, or else 64.
        method: "expand" keeps distinct hypotheses, and finds the path by beam search.
            "merge" keeps as many for each module, on episodes of any length.
            "bootstrap" is the paper's filter, with the most probable of its last particles' paths.
            None is "merge" if modules have their own noise, or forward-backward where that is
            exact; and else "expand". Or a `Decoder`.
        tempering: in place of `model.tempering`. 1 gives the model's own posterior.
        progress: whether to show a progress bar, under "merge".

    Returns:
        One result an episode.
    """
    given, episodes, scalings, _, doubts = take(model, ys, inputs, lengths, groups)
    config, key = model.config, jax.random.key(checked_seed(seed))
    measure = get_yardstick(config)
    tempering = checked_tempering(model.tempering if tempering is None else tempering)
    if not isinstance(method, Decoder):
        one_of("method", method, (*DECODERS, None))
        usual = method is None and num_particles is None and config.module_noise
        method = Exact() if usual else DECODERS[method or measure.method](num_particles)
    decode = functools.partial(method.decode, key, config, model.params, tempering=tempering)
    found = decode(episodes, label="infer" if progress else None)
    for index, one in enumerate(found):
        if (failures := np.flatnonzero(~np.isfinite(one.increments))).size:
            place = f"step {failures[0]} of {episode_name(ys, index)}"
            raise ValueError(f"The model finds {place} impossible: {OVERFLOW}")

    again, results = functools.partial(decode, label=None), []
    fills = filling.fill_gaps(config, model.params, episodes, found, again)
    each = list(zip(found, np.split(given.ys, given.starts[1:]), scalings, strict=True))
    for index, (one, y, scaling) in enumerate(each):
        missing, (means, variances) = np.isnan(y), fills.get(index, (y, np.float32(0)))
        rank, seen = measure.novelty(model.reference, one.increments, y), scaling.apply(y)
        rank = float(np.maximum(rank, rate_stillness(model.stillness, seen)))
        if (chances := doubts[index]) is not None:
            rest = np.float32(chances * (chances < chances.max()))
            share = float(rest.sum())
            filtered, smoothed = ((1 - share) * x + rest for x in (one.filtered, one.smoothed))
            one = one._replace(filtered=filtered, smoothed=smoothed)
            rank = max(rank, min(_NOVELTY_OF_DOUBT * share, 1))
        results.append(
            Inference(
                path=one.path,
                filtered=one.filtered,
                smoothed=one.smoothed,
                prediction=scaling.undo(one.means),
                log_likelihood=float(one.increments.sum(dtype=np.float64) - scaling.stretch(y)),
                novelty=rank,
                filled=np.where(missing, scaling.undo(means), y) if index in fills else y,
                filled_sd=np.where(missing, np.sqrt(variances.clip(0)), 0)
                * np.float32(scaling.scale),
                tempering=tempering,
            )
        )
    _warn(
        ys,
        [np.isnan(y).all() for _, y, _ in each],
        "No cell was observed in {}, so those labels are only the model's prior guess.",
    )
    _warn(
        ys,
        [one.lost for one in found],
        "After a gap, the model could not explain {}. Either the gap needs a larger "
        "`num_particles`, or the episode is unlike the training data.",
    )
    _warn(
        ys,
        [(measure.warns or isinstance(ys, Recordings)) and x.novelty > NOVEL for x in results],
        f"The model finds {{}}, unlike its training data: the novelty is above {NOVEL}. Check "
        "the units and the tracking, and take those labels with care.",
    )
    return results
