"""Whether the training tasks say anything about which module follows which in a new task."""

import collections
import itertools
import math

import numpy as np
import scipy

from compsmc.modular.starts.frames import Frames

_ORDERS = (1, 2, 3)
_CHANCE = 1e-4
_SWITCHES_AN_INPUT = 50


def _list_events(task: tuple[int, ...], order: int) -> list[tuple[tuple[int, ...], int]]:
    """Returns each module of `task` with the `order` before it."""
    return [(task[max(place - order, 0) : place], module) for place, module in enumerate(task)]


def _measure_gains(
    tasks: collections.Counter[tuple[int, ...]], number: int, order: int
) -> np.ndarray:
    """Returns the nats by which a Markov chain fitted to the other tasks beats chance on each.

    They are [order + 1] sums, by the length of the context, so that one loss hides no other gain.
    """
    counts: dict[tuple[int, ...], np.ndarray] = collections.defaultdict(lambda: np.zeros(number))
    for task, repeats in tasks.items():
        for context, module in _list_events(task, order):
            counts[context][module] += repeats
    smoothing, gains = tasks.total() / len(tasks), np.zeros(order + 1)
    for task, repeats in tasks.items():
        events = _list_events(task, order)
        own, own_contexts = collections.Counter(events), collections.Counter(c for c, _ in events)
        for context, module in events:
            choices = number - bool(context)
            hits = counts[context][module] - repeats * own[context, module]
            tries = counts[context].sum() - repeats * own_contexts[context]
            chance = (hits + smoothing) / (tries + choices * smoothing)
            gains[len(context)] += repeats * math.log(choices * chance)
    return gains


def _inputs_matter(frames: Frames, number: int) -> bool:
    """Tests whether the inputs, now, just before, at first or so far, predict a switch's target."""
    x, labels, ages = frames.inputs, frames.known, frames.ages
    switches, firsts = (np.diff(labels, prepend=-1) != 0) | frames.first, np.arange(len(x)) - ages
    if switches.sum() < _SWITCHES_AN_INPUT * x.shape[-1]:
        return True  # too few to rule it out
    so_far = ((sums := x.cumsum(axis=0, dtype=float)) - (sums - x)[firsts]) / (ages[:, None] + 1)
    views = np.hstack([x, np.roll(x, 1, axis=0), x[firsts], so_far])
    features = np.concatenate([views[switches], views[switches] ** 2], axis=-1).astype(np.float64)
    features -= features.mean(axis=0)
    targets = np.eye(number)[labels[switches]]
    targets = (targets - targets.mean(axis=0)) / np.sqrt(targets.mean(axis=0))
    weights, _, rank, _ = np.linalg.lstsq(features, targets)
    # Pillai's trace, which is chi-squared if the two are independent.
    trace = np.sum((features @ weights) ** 2)
    return bool(trace > scipy.stats.chi2.isf(_CHANCE, rank * (number - 1)))


def successors_matter(frames: Frames, number: int) -> bool:
    """Returns False if, by `frames.known`, any of `number` modules follows any other at random.

    A gate would then learn only which tasks happened to be in the training set, and so rule against
    every new one wherever feedback leaves a choice. Held-out episodes cannot show this, because
    they repeat the same tasks. So whole tasks are left out in turn.
    """
    tasks = collections.Counter(
        tuple(module for module, _ in itertools.groupby(row.tolist()))
        for row in np.split(frames.known, np.flatnonzero(frames.first)[1:])
    )
    pairs = {pair for task in tasks for pair in itertools.pairwise(task)}
    if number < 3 or len(pairs) < number * (number - 1):
        return True
    if frames.inputs.size and _inputs_matter(frames, number):
        return True
    return any(_measure_gains(tasks, number, order).max() > 1 for order in _ORDERS)
