"""Finds the few strings that episodes of symbols are made of.

Candidates are strings that many different symbols precede and follow (Harris 1955). A dictionary is
scored by its cheapest parse, in which a symbol may repeat, stray in or be replaced, and a motif may
break off. Greedy additions, removals and swaps then choose among the candidates.
"""

import functools
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.lib.stride_tricks import sliding_window_view

from compsmc.training.compiling import compiled

LONGEST = 12
MISSING, PADDING = -1, -2
_CANDIDATES = 96
_NONE = np.zeros((0, LONGEST), np.int32)
_SPARE = 2
_SWEEPS = 3
_ROOM = 4  # dictionaries are padded to a multiple of it, since each size compiles
_LETTER = 0.006  # nats a symbol of the data, for each symbol of the dictionary
_ALIKE = 0.04  # likewise, for a motif that begins as another does, which a listener must guess
# In nats.
_MOTIF, _REPEAT, _STRAY, _REPLACED, _BROKEN, _NEVER = 1.0, 0.5, 4.5, 4.25, 4.0, 1e4


def _rate_freedom(strings: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Returns the entropy of the `neighbours` [S] of each of the numbered `strings` [S]."""
    width = neighbours.max() - PADDING + 1
    pairs, counts = np.unique(strings * width + neighbours - PADDING, return_counts=True)
    shares = counts / np.bincount(strings)[pairs // width]
    return np.bincount(pairs // width, -shares * np.log(shares))


def _list_candidates(symbols: np.ndarray) -> np.ndarray:
    """Returns [_CANDIDATES, LONGEST] strings of `symbols` [B, T], with and without its repeats."""
    flat = np.pad(symbols, ((0, 0), (1, 1)), constant_values=PADDING).ravel()
    merits: dict[tuple[int, ...], float] = {}
    for text in flat, flat[np.diff(flat, prepend=PADDING - 1) != 0]:
        for length in range(1, min(LONGEST, len(text) - 2) + 1):
            windows = sliding_window_view(text, length + 2)
            if not len(windows := windows[windows[:, 1:-1].min(axis=1) >= 0]):
                break
            strings, places, counts = np.unique(windows[:, 1:-1], False, True, True, axis=0)
            freedom = np.minimum(*(_rate_freedom(places, windows[:, side]) for side in (0, -1)))
            for string, merit in zip(strings, counts * (freedom + 0.05) * length**0.5, strict=True):
                merits[tuple(string)] = max(merit, merits.get(tuple(string), 0))
    found = np.full((_CANDIDATES, LONGEST), -1, np.int32)
    for row, string in zip(found, sorted(merits, key=merits.__getitem__)[::-1], strict=False):
        row[: len(string)] = string
    return found


@compiled()
def _price_parse(motifs: Array, symbols: Array, tolls: Array | None = None) -> Array:
    """Returns [] the nats of the cheapest parse, with `tolls` [T, N, B] on each step's motif."""
    letters, real = motifs[..., None], (motifs >= 0)[..., None]
    leaving = jnp.where(jnp.arange(LONGEST)[:, None] == real.sum(1, keepdims=True) - 1, 0, _BROKEN)

    def step(costs: Array, now: tuple[Array, Array | None]) -> tuple[Array, None]:
        symbol, toll = now
        fits = (letters == symbol) | (symbol == MISSING)
        entry = jnp.broadcast_to((costs + leaving).min(axis=(0, 1)) + _MOTIF, costs[:, :1].shape)
        moved = jnp.concatenate([entry, costs[:, :-1]], axis=1) + jnp.where(fits, 0, _REPLACED)
        after = jnp.minimum(moved, costs + jnp.where(fits, _REPEAT, _STRAY))
        after = jnp.where(real, after if toll is None else after + toll[:, None], _NEVER)
        return jnp.where(symbol == PADDING, costs, after), None

    # An episode may begin within a motif.
    before = jnp.where(real, jnp.where(leaving == 0, 0, _BROKEN), _NEVER) + 0.0 * symbols[:, 0]
    return lax.scan(step, before, (symbols.T, tolls))[0].min(axis=(0, 1)).sum()


@compiled()
def parse_symbols(motifs: Array, symbols: Array) -> Array:
    """Returns [B, T] the motif of each of `symbols` [B, T]: where a toll would be paid."""
    tolls = 1e-3 * jnp.arange(len(motifs))[:, None] + jnp.zeros((symbols.shape[1], 1, len(symbols)))
    return jax.grad(_price_parse, 2)(motifs, symbols, tolls).argmax(axis=1).T


def find_commonest_strings(symbols: np.ndarray, labels: np.ndarray, number: int) -> np.ndarray:
    """Returns [number, LONGEST] the commonest string of `symbols` [S] under each label."""
    edges = np.flatnonzero(np.diff(labels, prepend=-2))
    strings = np.split(symbols, edges[1:])
    found = np.full((number, LONGEST), -1, np.int32)
    for label, row in enumerate(found):
        own = np.flatnonzero(labels[edges] == label)
        counts = Counter(tuple(strings[i][:LONGEST]) for i in own)
        string = counts.most_common(1)[0][0]
        row[: len(string)] = string
    return found


def find_motifs(symbols: np.ndarray, most: int, given: np.ndarray = _NONE) -> np.ndarray:
    """Returns [N, LONGEST] those `given`, and up to `most` motifs of `symbols` [B, T] that pay.

    -1 pads a motif.
    """
    pool = np.vstack([_list_candidates(symbols), np.full(LONGEST, -1)])
    count = np.sum(symbols != PADDING)

    @functools.cache
    def price(chosen: frozenset[int]) -> float:
        size = len(given) + len(chosen)
        motifs = np.vstack([given, pool[[*chosen] + [-1] * (-size % _ROOM)]])
        alike = size - len(set(motifs[:size, 0]))
        spelling = _LETTER * np.sum(motifs >= 0) + _ALIKE * alike
        return float(_price_parse(motifs, symbols)) / count + spelling

    def add_best(chosen: frozenset[int]) -> frozenset[int]:
        return min((chosen | {new} for new in range(_CANDIDATES)), key=price)

    def remove_worst(chosen: frozenset[int]) -> frozenset[int]:
        return min((chosen - {gone} for gone in chosen), key=price)

    chosen, fewest = add_best(frozenset()), int(not len(given))
    for _ in range(_SWEEPS):
        before = chosen
        while len(chosen) < most + _SPARE and (more := add_best(chosen)) != chosen:
            chosen = more
        while len(chosen) > most or (
            len(chosen) > fewest and price(remove_worst(chosen)) < price(chosen)
        ):
            chosen = remove_worst(chosen)
        for gone in sorted(chosen):
            chosen = add_best(chosen - {gone})
        if chosen == before:
            break
    return np.vstack([given, pool[sorted(chosen)]])
