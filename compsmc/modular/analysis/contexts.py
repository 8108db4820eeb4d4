"""What the pieces before a piece say about it, from counts alone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import rel_entr
from scipy.stats import binom, binomtest, hypergeom

from compsmc.data.segments import Segments

_LONGEST_LISTED = 5
_FEWEST = 10
_LEVEL = 0.01  # of listing any context of a Markov chain
_LEAST_EXCESS = 0.05
_FEWEST_EPISODES, _BLOCKS = 5, 20
_STRENGTHS = 2.0 ** np.arange(-1, 13)


def _number(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def _number_contexts(pieces: Segments, longest: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields [K] a number for each piece's last 0, 1, ... modules, and whether it has that many."""
    context, number = 0 * pieces.modules, pieces.modules.max() + 2
    for back in range(longest + 1):
        yield context, pieces.places >= back
        earlier = np.where(pieces.places > back, np.roll(pieces.modules, back + 1), -1)
        context = _number(context * number + earlier + 1)


def _bound_share(count: int, total: int, least: Any, floor: float) -> tuple[float, float]:
    """Returns a 95% interval for a share above `floor`, given that `count` reached `least`."""
    shares = np.linspace(floor, count / total, 1001)
    given = binom.sf(count - 1, total, shares) > 0.025 * binom.sf(least - 1, total, shares)
    return shares[given.argmax()], binomtest(count, total).proportion_ci(method="wilson").high


def find_contexts(pieces: Segments, names: list[str]) -> pd.DataFrame:
    """Returns `Grammar.contexts`.

    A context is listed if some module follows it more often than it follows the context's shorter
    end otherwise, by Fisher's exact test with Bonferroni's correction over all that were tested.
    """
    levels, tests = list(_number_contexts(pieces, _LONGEST_LISTED)), 0
    found, rows = list[Any](), []

    def tally(back: int, chosen: np.ndarray, examples: np.ndarray) -> np.ndarray:
        table = np.zeros((levels[back][0].max() + 1, len(names)), int)
        np.add.at(table, (levels[back][0][chosen], pieces.modules[chosen]), 1)
        return table[levels[back][0][examples]]

    for back, (context, whole) in list(enumerate(levels))[2:]:
        examples = np.unique(context, return_index=True)[1][np.bincount(context, whole) >= _FEWEST]
        own, shorter = (tally(x, whole, examples) for x in (back, back - 1))
        tests += int(np.count_nonzero(shorter[shorter.sum(axis=1) > own.sum(axis=1)]))
        markov = tally(1, levels[1][1], examples)
        found += zip(examples - back, examples, own, shorter, markov, strict=True)
    for first, after, own, shorter, markov in found:
        total, among, markov = own.sum(), shorter.sum(), markov / markov.sum()
        excess = own / total - (usual := np.maximum(shorter / among, markov)) > _LEAST_EXCESS
        chances = np.where(excess, hypergeom.sf(own - 1, among, shorter, total) * tests, 1)
        if chances[k := chances.argmin()] < _LEVEL and total < among:
            fewer, rest = np.arange(own[k] + 1), shorter[k] - own[k]
            listed = hypergeom.sf(fewer - 1, among, rest + fewer, total) * tests < _LEVEL
            least = np.argmax(listed & (fewer / total - usual[k] > _LEAST_EXCESS))
            interval = _bound_share(own[k], total, least, rest / (among - total))
            modules = pieces.modules[first:after].tolist()
            nats = rel_entr(own, shorter * total / among)
            shown = " > ".join(names[x] for x in modules), names[k], own[k], total, own[k] / total
            rows.append((*shown, *interval, markov[k], nats.sum(), chances[k], tuple(modules), k))
    columns = "context next count out_of probability low high markov nats p modules next_module"
    table = pd.DataFrame(rows, columns=columns.split())
    return table.sort_values("nats", ascending=False, ignore_index=True)


class Memories:
    """Predicts each piece from the other episodes, with memories of 0 to `longest` pieces.

    Each memory's counts are smoothed towards the next shorter one's prediction (MacKay and Peto
    1995), as strongly as suits all pieces together.

    Attributes:
        blocks: [K] what is left out together: the episodes, or if those are few, parts of them.
    """

    def __init__(self, pieces: Segments, longest: int) -> None:
        count, self._kinds = len(pieces.modules), len(np.unique(pieces.modules))
        few = len(np.unique(pieces.owners)) < _FEWEST_EPISODES
        self.blocks = _number(pieces.owners * _BLOCKS + few * np.arange(count) * _BLOCKS // count)
        self._levels, chances = [], np.full(count, 1 / self._kinds)
        for context, _ in _number_contexts(pieces, longest):
            keys = np.stack([context, _number(context * self._kinds + _number(pieces.modules))])
            within = (_number(x * count + self.blocks) for x in keys)
            own = np.stack([np.bincount(x)[x] for x in within])
            tries = {x: self._smooth((keys, own, x), 0 * context, chances) for x in _STRENGTHS}
            strength = max(tries, key=lambda x: np.log(tries[x]).sum())
            self._levels.append((keys, own, strength))
            chances = tries[strength]

    def _smooth(self, level: tuple, sets: np.ndarray, shorter: np.ndarray) -> np.ndarray:
        """`level` has numbers [2, K] for contexts without and with the piece, and own counts."""
        keys, own, strength = level
        seen, hits = np.stack([np.bincount(x)[x] for x in keys * (sets.max() + 1) + sets]) - own
        return (hits + strength * shorter) / (seen + strength)

    def log_probabilities(self, sets: np.ndarray) -> np.ndarray:
        """Returns [longest + 1, K], from the other blocks of each piece's set in `sets` [K]."""
        chances = [np.full(len(sets), 1 / self._kinds)]
        for level in self._levels:
            chances.append(self._smooth(level, sets, chances[-1]))
        return np.log(chances[1:])
