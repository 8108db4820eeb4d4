"""What the pieces before a piece say about it, from counts alone."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import rel_entr
from scipy.stats import binomtest, hypergeom

from compsmc.modular.analysis.parsing import Pieces

_LONGEST_LISTED = 5
_FEWEST = 10
_LEVEL = 0.01  # of listing any context of a Markov chain
_LEAST_EXCESS = 0.05
_FEWEST_EPISODES, _BLOCKS = 5, 20
_STRENGTHS = 2.0 ** np.arange(-1, 13)


def _numbered(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def _contexts(pieces: Pieces, longest: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields [K] a number for each piece's last 0, 1, ... modules, and whether it has that many."""
    context, number = 0 * pieces.modules, pieces.modules.max() + 2
    place = pieces.places
    for back in range(longest + 1):
        yield context, place >= back
        earlier = np.where(place > back, np.roll(pieces.modules, back + 1), -1)
        context = _numbered(context * number + earlier + 1)


def surprising(pieces: Pieces, names: list[str]) -> pd.DataFrame:
    """Returns `Grammar.contexts`.

    A context is listed if some module follows it more often than it follows the context's shorter
    end otherwise, by Fisher's exact test with Bonferroni's correction over all that were tested.
    """
    levels, rows, tests = list(_contexts(pieces, _LONGEST_LISTED)), [], 0

    def counts(back: int, chosen: np.ndarray) -> np.ndarray:
        table = np.zeros((levels[back][0].max() + 1, len(names)), int)
        np.add.at(table, (levels[back][0][chosen], pieces.modules[chosen]), 1)
        return table

    markov = counts(1, levels[1][1])
    for back, (context, whole) in list(enumerate(levels))[2:]:
        own, shorter = counts(back, whole), counts(back - 1, whole)
        example = np.unique(context, return_index=True)[1][often := own.sum(axis=1) >= _FEWEST]
        own, shorter, usual = (
            own[often],
            shorter[levels[back - 1][0][example]],
            markov[levels[1][0][example]],
        )
        total, among = (x.sum(axis=1, keepdims=True) for x in (own, shorter))
        usual, tests = (
            usual / usual.sum(axis=1, keepdims=True),
            tests + np.sum((shorter > 0) & (among > total)),
        )
        excess = own / total - np.maximum(shorter / among, usual)
        chances = np.where(excess > _LEAST_EXCESS, hypergeom.sf(own - 1, among, shorter, total), 1)
        nats = total[:, 0] * rel_entr(own / total, shorter / among).sum(axis=1)
        for i in np.flatnonzero(chances.min(axis=1) < _LEVEL):
            k, modules = (
                chances[i].argmin(),
                pieces.modules[example[i] - back : example[i]].tolist(),
            )
            interval = binomtest(own[i, k], total[i, 0]).proportion_ci(method="wilson")
            shown = " > ".join(names[x] for x in modules), names[k], own[i, k], total[i, 0]
            rows.append(
                (
                    *shown,
                    own[i, k] / total[i, 0],
                    *interval,
                    usual[i, k],
                    nats[i],
                    chances[i, k],
                    tuple(modules),
                    k,
                )
            )
    columns = "context next count out_of probability low high markov nats p modules next_module"
    table = pd.DataFrame(rows, columns=columns.split())
    table["p"] *= tests
    return table[table.p < _LEVEL].sort_values("nats", ascending=False, ignore_index=True)


class _Level(NamedTuple):
    """Numbers [2, K] for a piece's context, without and with itself; and its block's counts."""

    keys: np.ndarray
    own: np.ndarray
    strength: float


class Memories:
    """Predicts each piece from the other episodes, with memories of 0 to `longest` pieces.

    Each memory's counts are smoothed towards the next shorter one's prediction (MacKay and Peto
    1995), as strongly as suits all pieces together.

    Attributes:
        blocks: [K] what is left out together: the episodes, or if those are few, parts of them.
    """

    def __init__(self, pieces: Pieces, longest: int) -> None:
        count, self._number = len(pieces.modules), len(np.unique(pieces.modules))
        few = pieces.owners[-1] + 1 < _FEWEST_EPISODES
        self.blocks = _numbered(pieces.owners * _BLOCKS + few * np.arange(count) * _BLOCKS // count)
        self._levels, chances = [], np.full(count, 1 / self._number)
        for context, _ in _contexts(pieces, longest):
            keys = np.stack(
                [context, _numbered(context * (pieces.modules.max() + 1) + pieces.modules)]
            )
            within = (_numbered(x * count + self.blocks) for x in keys)
            own = np.stack([np.bincount(x)[x] for x in within])
            tries = {
                x: self._smoothed(_Level(keys, own, x), 0 * context, chances) for x in _STRENGTHS
            }
            strength = max(tries, key=lambda x: np.log(tries[x]).sum())
            self._levels.append(_Level(keys, own, strength))
            chances = tries[strength]

    def _smoothed(self, level: _Level, sets: np.ndarray, shorter: np.ndarray) -> np.ndarray:
        seen, hits = (
            np.stack([np.bincount(x)[x] for x in level.keys * (sets.max() + 1) + sets]) - level.own
        )
        return (hits + level.strength * shorter) / (seen + level.strength)

    def log_probabilities(self, sets: np.ndarray) -> np.ndarray:
        """Returns [longest + 1, K], from the other blocks of each piece's set in `sets` [K]."""
        chances = [np.full(len(sets), 1 / self._number)]
        for level in self._levels:
            chances.append(self._smoothed(level, sets, chances[-1]))
        return np.log(chances[1:])
