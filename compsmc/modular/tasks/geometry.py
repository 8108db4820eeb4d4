"""Cuts a shown motion into legs, and finds the object in whose frame each is meant.

One demonstration cannot show which object a place depends on. So a leg ends where the effector
meets an object, and is taken to be about that one.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
import scipy

from compsmc.modular.fitted import FittedModel, get_scalings
from compsmc.modular.posterior.task import Track
from compsmc.modular.scaling import Scaling

_SMOOTHED = 5  # steps
_SLIP, _LEAST_CARRIED = 0.9, 1.0  # of the effector's own move; and usual steps
_NEAR = 0.25  # of how far it came, and of how far it goes on
_MOST_DRIFT = 0.1  # of the actions' spread, on average, where errors are mere noise
_BLENDED = 0.4, 0.9  # of a leg's way: with a free hand, and with an object in it
_ONWARD, _BEYOND = 0.5, 2.0  # of the last leg's steps; and usual steps


def _norm(values: np.ndarray) -> np.ndarray:
    return np.linalg.norm(values, axis=-1)


def _find_carried(hand: np.ndarray, objects: np.ndarray, step: float) -> np.ndarray:
    """Returns [T, K] whether each object moves along with the effector."""
    ours, theirs = (
        scipy.ndimage.uniform_filter1d(np.diff(x, axis=0, append=x[-1:]), _SMOOTHED, axis=0)
        for x in (hand[:, None], objects)
    )
    along = _norm(theirs - ours) < _SLIP * _norm(ours)
    for flags, moves in zip(along.T, theirs.swapaxes(0, 1), strict=True):
        for (run,) in scipy.ndimage.find_objects(scipy.ndimage.label(flags)[0]):
            flags[run] = _norm(moves[run].sum(axis=0)) > _LEAST_CARRIED * step
    return along


def _find_meetings(distances: np.ndarray, carried: np.ndarray) -> dict[int, int]:
    """Returns, by step, the object that is taken up or visited there. Both arrays are [T, K]."""
    found: dict[int, int] = {}
    for number, (away, along) in enumerate(zip(distances.T, carried.T, strict=True)):
        nearest, shape = scipy.signal.find_peaks(-away, prominence=0)
        visits = nearest[away[nearest] < _NEAR * (away[nearest] + shape["prominences"])]
        taken = np.flatnonzero(along)[:1]
        found |= dict.fromkeys([*visits[visits < min(taken, default=np.inf)], *taken], number)
    return dict(sorted(found.items()))


def _blend(hand: np.ndarray, share: float) -> np.ndarray:
    """Returns [R, E] from 0 to 1, over that `share` of the way of `hand` [R, E].

    Each axis goes over while the demonstration moves along it, so that a lift stays a lift.
    """
    moves = np.abs(np.diff(hand, axis=0, prepend=hand[:1]))
    way = (moves + _norm(moves)[:, None] / 10).cumsum(axis=0)
    done = (way / (share * way[-1] + 1e-30)).clip(max=1)
    return done**2 * (3 - 2 * done)


def _go_on(places: np.ndarray, count: int, step: float) -> np.ndarray:
    """Returns [count, E] more of `places` [R, E], in a line that stops about at their object."""
    heading = np.diff(places[-4:], axis=0).sum(axis=0) / 3
    speed = _norm(heading) + 1e-30
    farthest = max(-places[-1] @ heading / speed, 0) + _BEYOND * step
    return places[-1] + np.minimum(np.arange(1, count + 1), farthest / speed)[:, None] * heading


def _cut_legs(
    hand: np.ndarray, objects: np.ndarray, actions: np.ndarray, step: float, closes: bool
) -> list[tuple[slice, int, Track]]:
    """Returns each leg's steps, its object and its track.

    Args:
        hand, objects, actions: [T, E], [T, K, E] and [T, D].
        step: how far the effector usually moves in one.
        closes: whether the demonstration ends here. It then goes on a little, since a demonstration
            is often cut at the very edge of success.
    """
    distances, last = _norm(objects - hand[:, None]), len(hand) - 1
    carried = _find_carried(hand, objects, step)
    ends = _find_meetings(distances, carried) | {last: -1}
    legs, begin = [], 0
    for end, number in ends.items():
        rows = slice(begin, end + 1)
        in_hand: Any = carried[begin:end].any(axis=0)
        if end == begin and end < last:
            continue
        number = np.lexsort((distances[end], in_hand))[0] if number < 0 else number
        places = hand[rows] - objects[begin if in_hand[number] else rows, number]
        blend = _blend(hand[rows], _BLENDED[bool(in_hand.any())])
        more = int(_ONWARD * len(places)) * (closes and end == last) + (end == begin)
        places = np.vstack([places, _go_on(places, more, step)])
        padded = np.arange(len(places)).clip(max=end - begin)
        track = Track(places, actions[rows][padded], blend[padded], bool(in_hand[number]))
        legs.append((rows, int(number), track))
        begin = end
    return legs


class Parse(NamedTuple):
    """A demonstration of T steps in the model's units, its best `path`, and the `means` on it."""

    ys: np.ndarray
    inputs: np.ndarray
    path: np.ndarray
    means: np.ndarray


def list_steps(model: FittedModel, scaling: Scaling, shown: Parse) -> tuple[Any, ...]:
    """Returns the modules of a demonstration, and their tracks.

    A segment is left to its skill if that would act as was shown. The rest is cut into legs.
    """
    (ys, inputs, path, means), count = shown, model.scene.count
    hand, objects = model.scene.locate(inputs * get_scalings(model)[1].scale)
    actions, errors = scaling.undo(np.where(np.isnan(ys), means, ys)), np.nan_to_num(ys - means)
    errors *= model.config.real
    edges = np.flatnonzero(np.diff(path, prepend=-1, append=-1))
    # Errors that persist, as the tempering tells, will be other ones in another scene.
    most = _MOST_DRIFT * model.tempering**2
    steps: list[tuple[Any, Track | None]] = []

    def is_explained(rows: slice) -> bool:
        return np.abs(errors[rows].cumsum(axis=0)).max() / len(errors[rows]) < most

    segments = itertools.starmap(slice, itertools.pairwise(edges))
    for explained, group in itertools.groupby(segments, is_explained):
        run = list(group)
        if explained:
            steps += [(path[x.start], None) for x in run]
            continue
        rows = slice(run[0].start, run[-1].stop + 1)  # with the state in which it ends
        given = hand[rows], objects[rows], actions[rows], float(model.servo.step)  # type: ignore[union-attr]
        for leg, number, track in _cut_legs(*given, run[-1].stop == len(path)):
            steps.append((np.bincount(path[rows][leg] // count).argmax() * count + number, track))
    return tuple(zip(*steps, strict=True))
