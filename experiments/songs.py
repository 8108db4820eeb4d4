"""Simulated song: six motifs that share syllables, in an order with or without a planted rule."""

from typing import NamedTuple

import numpy as np

MOTIFS = 6
_SYLLABLES = "abcdefghij"
_PIECES = 20
_PLANTED = 0.9
_MISHEARD = 0.01


class Song(NamedTuple):
    """The `bouts`, each syllable's motif in `paths`, and the `motifs`' strings."""

    bouts: list[str]
    paths: list[np.ndarray]
    motifs: list[str]


def simulate(rng: np.random.Generator, bouts: int, planted: bool) -> Song:
    """Draws a Markov chain of motifs. If `planted`, 0 and then 1 are mostly followed by 2."""
    motifs = [
        "".join(rng.choice(list(_SYLLABLES), rng.integers(3, 7), False)) for _ in range(MOTIFS)
    ]
    chain = rng.dirichlet(np.full(MOTIFS, 3.0), MOTIFS)
    song = Song([], [], motifs)
    for _ in range(bouts):
        order = [int(rng.integers(MOTIFS))]
        for _ in range(_PIECES - 1):
            ruled = planted and order[-2:] == [0, 1] and rng.random() < _PLANTED
            order.append(2 if ruled else rng.choice(MOTIFS, p=chain[order[-1]]))
        text = np.array(list("".join(motifs[k] for k in order)))
        misheard = rng.random(len(text)) < _MISHEARD
        song.bouts.append(
            "".join(np.where(misheard, rng.choice(list(_SYLLABLES), len(text)), text))
        )
        song.paths.append(np.repeat(order, [len(motifs[k]) for k in order]))
    return song
