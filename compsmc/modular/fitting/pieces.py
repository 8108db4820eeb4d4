"""Cuts episodes to a length that trains well."""

from typing import NamedTuple

import numpy as np

from compsmc.data.episodes import Episodes, cut, padded
from compsmc.modular.em.steps import Steps
from compsmc.modular.posterior.calibration import MOST_EPISODES

_STEPS_TO_LABEL = 40_000
_FEWEST_TO_HOLD_OUT = 20


class Pieces(NamedTuple):
    """A user's episodes, cut.

    Attributes:
        training: in random order.
        held_out: to calibrate novelty on. With too few to spare a tenth, the same as `training`.
        whole: whether no episode was cut.
    """

    training: Episodes
    held_out: Episodes
    whole: bool


def split(
    rng: np.random.Generator,
    episodes: Episodes,
    segment_length: float,
    known: np.ndarray | None = None,
) -> Pieces:
    """Cuts and shuffles `episodes`, and holds some out. Those with a step `known` [rows] lead."""
    pieces = cut(episodes, int(np.clip(4 * segment_length, 64, 512)))
    order = rng.permutation(len(pieces.lengths))
    spared = min(len(order) // 10, MOST_EPISODES)
    spared *= spared >= _FEWEST_TO_HOLD_OUT
    order = np.roll(order, -spared)
    if known is not None:
        order = order[
            np.argsort(np.maximum.reduceat(known, pieces.starts)[order] < 0, kind="stable")
        ]
    training, held_out = (
        pieces._replace(starts=pieces.starts[part], lengths=pieces.lengths[part])
        for part in (order[: len(order) - spared], order[-spared:])
    )
    return Pieces(training, held_out, len(order) == len(episodes.lengths))


def as_steps(episodes: Episodes, known: np.ndarray | None = None) -> Steps:
    """Returns as many of `episodes` as are worth labelling, from the first, with `known` [rows]."""
    length = int(episodes.lengths.max())
    first = np.arange(min(len(episodes.lengths), _STEPS_TO_LABEL // length))
    labels = np.full((len(episodes.ys), 1), -1) if known is None else known[:, None]
    labels = np.nan_to_num(padded(episodes._replace(ys=labels), first, length)[0][..., 0], nan=-1)
    return Steps(*padded(episodes, first, length), labels.astype(np.int32), episodes.lengths[first])


def as_episodes(steps: Steps) -> Episodes:
    """Returns `steps` without their labels."""
    count, length = steps.known.shape
    ys, inputs = (x.reshape(count * length, x.shape[-1]) for x in (steps.ys, steps.inputs))
    return Episodes(ys, inputs, np.arange(count, dtype=np.int32) * length, steps.lengths)
