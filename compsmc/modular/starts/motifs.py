"""Starts from a dictionary of strings, for one column of symbols such as a song's syllables.

The likelihood alone would not find motifs: a module that sees past symbols can spell them all.
"""

import dataclasses

import numpy as np

from compsmc.data.episodes import Episodes, by_padded_length, cut, padded
from compsmc.modular.model.emissions.categorical import Categorical
from compsmc.modular.starts import dictionary
from compsmc.modular.starts.base import MOST_MODULES, Brief, Found, Start
from compsmc.modular.starts.frames import rank_by_use
from compsmc.modular.starts.search import Rng

_PIECES, _PIECE = 32, 96
_LONGEST_PARSED = 4096
_LONGEST_RUN = 3
_MIRRORED = 0.35


def _number_symbols(emission: Categorical, episodes: Episodes) -> Episodes:
    """Returns `episodes` with each symbol as its place among the categories."""
    codes = np.full(episodes.ys.shape, dictionary.MISSING)
    for place, value in enumerate(emission.values):
        codes[episodes.ys == value] = place
    return episodes._replace(ys=codes)


def _pad_rows(pieces: Episodes, chosen: np.ndarray, length: int) -> np.ndarray:
    rows = padded(pieces, chosen, length)[0][..., 0]
    return np.nan_to_num(rows, nan=dictionary.PADDING).astype(np.int32)


def spells_motifs(brief: Brief) -> bool:
    """Whether the symbols come in an order that is seldom met backwards.

    States that last and draw their symbols at random give each string as often as its mirror image.
    """
    if not isinstance(brief.emission, Categorical) or brief.episodes.ys.shape[1] > 1:
        return False
    codes = _number_symbols(brief.emission, brief.episodes).ys[:, 0]
    text = (seen := codes[codes >= 0])[np.diff(seen, prepend=-1) != 0]
    triples = np.column_stack([text[:-2], text[1:-1], text[2:]])[text[:-2] != text[2:]]
    forwards, backwards = (triples @ brief.emission.size ** np.arange(3)[::x] for x in (1, -1))
    ordered = np.sort(forwards)
    same, mirrored = (
        np.sum(np.searchsorted(ordered, x, "right") - np.searchsorted(ordered, x))
        for x in (forwards, backwards)
    )
    return _LONGEST_RUN * len(text) > len(seen) and mirrored < _MIRRORED * (same - len(triples))


@dataclasses.dataclass(frozen=True)
class FromMotifs(Start):
    """Each module takes one string, and the parse labels every step.

    Attributes:
        feedback: how many past symbols the modules see.
    """

    feedback: int = 3

    def find(self, rng: Rng, brief: Brief) -> Found:
        emission, columns, frozen = brief.emission, brief.episodes.ys.shape[1], brief.frozen
        if not isinstance(emission, Categorical) or columns > 1 or brief.known.max() >= frozen:
            raise ValueError("start='motifs' needs one categorical column, and takes no `anchors`.")
        episodes = _number_symbols(emission, brief.episodes)
        pieces = cut(episodes, _PIECE)
        sample = _pad_rows(pieces, np.resize(rng.permutation(len(pieces.lengths)), _PIECES), _PIECE)
        given = dictionary.find_commonest_strings(episodes.ys[:, 0], brief.known, frozen)
        motifs = dictionary.find_motifs(sample, brief.num_modules or MOST_MODULES, given)

        known, pieces = np.zeros(len(episodes.ys), np.int32), cut(episodes, _LONGEST_PARSED)
        for length, members in by_padded_length(pieces.lengths.clip(min=256)):
            rows = _pad_rows(pieces, members, length)
            places = pieces.starts[members, None] + np.arange(length)
            real = rows != dictionary.PADDING
            known[places[real]] = np.asarray(dictionary.parse_symbols(motifs, rows))[real]
        known = np.where(brief.known < 0, known, brief.known)
        uses = np.bincount(known)
        uses[:frozen] = len(known)  # so they keep their numbers
        order = np.argsort(-uses, kind="stable")[: np.count_nonzero(uses)]
        known = rank_by_use(uses)[known]

        names = [[emission.categories[x] for x in motif if x >= 0] for motif in motifs[order]]
        notes = {"motifs": [" ".join(map(str, name)) for name in names]}
        return Found(len(order), self.feedback, path=known, notes=notes)
