"""Sets the tempering of a trained model's labels, and warns if its segments are too short."""

import dataclasses
import functools
import warnings

import numpy as np

from compsmc.data.episodes import Episodes
from compsmc.modular.em.frames import count_segments, many_anchors, sample_frames, segment_numbers
from compsmc.modular.fitted import FittedModel
from compsmc.modular.fitting import tempering
from compsmc.modular.posterior.decoders.merging import Merging

_FRAMES = (4_000, 32_000)
_PRODUCTS_A_PATH = 2**26
_FEWEST_SEGMENTS = 30
_TOO_SHORT = 4  # times shorter than asked
_FEWEST_BLIPS, _SHARE_OF_BLIPS = 5, 0.75


def _warn(path: np.ndarray, numbers: np.ndarray, wanted: float, longest: float) -> None:
    lengths, modules = np.bincount(numbers), path[np.unique(numbers, return_index=True)[1]]
    blips, uses = np.bincount(modules, lengths == 1), np.bincount(modules)
    blipping = np.flatnonzero((blips >= _FEWEST_BLIPS) & (blips > _SHARE_OF_BLIPS * uses))
    if _TOO_SHORT * lengths.mean() < min(wanted, longest):
        fault = f"Segments last {lengths.mean():.1f} steps, where {wanted:g} were asked for"
    elif blipping.size and min(wanted, longest) >= _TOO_SHORT:
        fault = f"These modules mostly last a single step: {', '.join(map(str, blipping))}"
    else:
        return
    warnings.warn(
        f"{fault}. The modules may stand for glitches or single values, and not for behaviours. "
        "Try emission='student_t', another `feedback`, a lower `tempering`, or fewer modules.",
        RuntimeWarning,
        stacklevel=4,
    )


def labelled_length(known: np.ndarray, episodes: Episodes) -> float | None:
    """Returns the mean segment of the episodes that are `known` [rows] whole, if there are many."""
    whole = np.repeat(np.minimum.reduceat(known, episodes.starts) >= 0, episodes.lengths)
    first = episodes.first[whole]
    if not whole.any() or not many_anchors(known[whole], first):
        return None
    return float(whole.sum() / count_segments(known[whole], first))


def with_segments(model: FittedModel, path: np.ndarray, episodes: Episodes) -> FittedModel:
    """Returns `model` with the mean segment of `path` [rows] among its `choices`."""
    count = count_segments(path, episodes.first)
    found = {"mean_segment_found": round(len(path) / count, 1)}
    return dataclasses.replace(model, choices=model.choices | found)


def paced(
    model: FittedModel, episodes: Episodes, segment_length: float, fixed: bool, seed: int
) -> FittedModel:
    """Returns `model` with its labels' tempering, and their mean segment among its `choices`.

    The start cannot settle this, since training changes how readily the model switches.

    Args:
        model: with the tempering of its training, which is the most that labels get.
        episodes: in the model's units.
        segment_length: what the tempering aims at.
        fixed: whether the tempering stays as it is.
        seed: picks the sample, if `episodes` are long.
    """
    config, decoder = model.config, Merging()
    products = decoder.kind(config, None).num_particles * config.output_size**2
    most = np.clip(0 if fixed else _PRODUCTS_A_PATH / products, *_FRAMES)
    if len(episodes.ys) > (most := int(max(most, _FEWEST_SEGMENTS * segment_length))):
        rng, unknown = np.random.default_rng(seed), np.full(len(episodes.ys), -1)
        frames, rows = sample_frames(rng, episodes, unknown, most, segment_length)
        episodes = frames.episodes._replace(ys=episodes.ys[rows])
    first = episodes.first
    path_at = functools.cache(functools.partial(decoder.path, config, model.params, episodes))
    factor = model.tempering
    if not fixed:
        factor = tempering.for_labels(path_at, first, segment_length, factor)
    numbers = segment_numbers(path_at(factor), first)
    _warn(path_at(factor), numbers, segment_length, episodes.lengths.mean())
    return with_segments(dataclasses.replace(model, tempering=factor), path_at(factor), episodes)
