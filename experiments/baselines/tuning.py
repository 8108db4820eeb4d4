"""Tunes positive settings by a coordinate search, so that no optimum lies past a grid's edge."""

import functools
from collections.abc import Callable

_FACTOR = 10**0.5
_MOST_STEPS = 6


def tune(cost: Callable[..., float], start: tuple[float, ...]) -> tuple[float, ...]:
    """Moves each setting in turn, by half-decades, while `cost(*settings)` falls. Zeros stay."""
    cost, best = functools.cache(cost), start
    for index in range(len(start)):
        for factor in (_FACTOR, 1 / _FACTOR):
            origin = best
            for _ in range(_MOST_STEPS):
                tried = (*best[:index], best[index] * factor, *best[index + 1 :])
                if not cost(*tried) < cost(*best):
                    break
                best = tried
            if best != origin:
                break
    return best
