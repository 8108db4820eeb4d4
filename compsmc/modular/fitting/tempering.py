"""Chooses the factor on the emissions' log-density that gives segments the length asked for.

Residuals of real recordings are correlated in time, so frames are weaker evidence than a model
takes them for, and its best path switches too often.
"""

import copy
import math
from collections.abc import Callable

import numpy as np
import scipy

from compsmc.modular.em.chains import FIRST_PSEUDO_FRAMES, Chains
from compsmc.modular.em.frames import count_segments, many_anchors
from compsmc.modular.em.search import Rng, begin
from compsmc.modular.em.sticky import Solution

FEW_PSEUDO_FRAMES = 3.0
_LADDER = tuple(round(2 ** (-rung / 2), 4) for rung in range(15))
_LEAST_IN_SEARCH = 1 / 8
_FAR_TOO_MANY = 1.8
_PRICE = 0.1
_NEAR_TIE = 0.02
_LONGEST_MEMORY = 32


def redundancy(scores: np.ndarray | None, segment_length: float) -> float:
    """Returns how many frames are worth one independent frame; 1 unless that is clearly more.

    It is the integrated autocorrelation time of `scores` [S], by Bartlett's window.
    """
    if scores is None:
        return 1.0
    width = int(min(segment_length, _LONGEST_MEMORY))
    means = scipy.ndimage.uniform_filter1d(scores, width)
    time = width * np.sum(means**2) / (np.sum(scores**2) + 1e-9)
    return float(time) if time > 1 + 3 * math.sqrt(4 * width / (3 * len(scores))) else 1.0


def balanced(known: np.ndarray) -> float:
    """Returns the weight, under 1, at which the other frames weigh as the anchors `known` [S]."""
    return min(int(np.sum(known >= 0)) / max(int(np.sum(known < 0)), 1), 1 - 1e-6)


def for_search(rng: Rng, family: Chains, best: Solution, fixed: bool, number: int | None) -> None:
    """Sets the frames' redundancy, and tempers as far as that and the segments allow.

    More would merge modules, since the fewer there are, the fewer switches the path pays for. That
    risk is taken only if there are still far too many segments: they then get modules of their own.
    A `fixed` tempering stays. `number` is that of the modules, if the user gave it.
    """

    def finds(factor: float) -> float:
        family.tempering = factor
        return family.finds(family.frames.known)

    # Much shrinkage biases the modules, and a bias would pass for redundancy.
    family.pseudo_frames, length = FEW_PSEUDO_FRAMES, family.segment_length
    scores = family.regression.surprises(family.posed, family.run(best.posterior))
    family.redundancy = redundancy(scores, length)
    known, free = family.frames.known, not fixed and family.redundancy > 1
    if family.redundancy > 1 and family.kept == number and many_anchors(known, family.frames.first):
        # The model is wrong, so other frames would pull the modules from what the anchors mean.
        family.unanchored = balanced(known)
        family.pseudo_frames = FIRST_PSEUDO_FRAMES
        # Anchors resemble each other more than they do the rest, so near-ties go to more tempering.
        found = {factor: finds(factor) for factor in (_LADDER[:7] if free else [family.tempering])}
        family.tempering = min(x for x in found if found[x] >= max(found.values()) - _NEAR_TIE)
        return
    least, waived = max(0.3 / family.redundancy, _LEAST_IN_SEARCH), False
    for factor in _LADDER if free else ():
        family.tempering = factor
        if factor <= _LEAST_IN_SEARCH / 2:
            break
        # The last look has draws of its own, so that it changes nothing unless it is heeded.
        last = factor <= least and not waived
        fresh = begin(copy.deepcopy(rng) if last else rng, family, len(best.merit))
        paths = map(family.path, (family.run(best.posterior), fresh))
        excess = max(count_segments(x, family.frames.first) for x in paths) * length / len(known)
        if excess <= (_FAR_TOO_MANY if last else 1):
            break
        waived |= last
    family.pseudo_frames = FIRST_PSEUDO_FRAMES


def for_labels(
    path_at: Callable[[float], np.ndarray], first: np.ndarray, segment_length: float, top: float
) -> float:
    """Returns the factor, from `top` down, that best trades segments against tempering.

    The cost is log(segments found / wanted)**2 + 0.1 log(top / tempering). The second term leaves
    clear-cut segments alone when `segment_length` is only somewhat too long: much tempering would
    then remove few of them.
    """
    # The edge of a stretch cuts a segment in two.
    wanted = max(len(first) / segment_length + first.sum() / 2, first.sum())
    best, chosen = math.inf, top
    for tempering in (top, *(rung for rung in _LADDER if rung < top)):
        price = _PRICE * math.log(top / tempering)
        if price >= best:
            break
        cost = price + math.log(max(count_segments(path_at(tempering), first) / wanted, 1)) ** 2
        if cost < best:
            best, chosen = cost, tempering
    return chosen
