"""Paths as sequences of pieces: a segment each, or one for each copy of a motif in a segment."""

import collections
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from compsmc.modular.fitted import FittedModel, matched
from compsmc.modular.model.emissions.categorical import Categorical
from compsmc.modular.posterior.inference import Inference, infer

_ALIKE = 2 / 3
Text = tuple[str, ...]


class Pieces(NamedTuple):
    """K pieces in order. Each has its episode, first step, steps and module, all [K]."""

    owners: np.ndarray
    first: np.ndarray
    lengths: np.ndarray
    modules: np.ndarray

    @property
    def places(self) -> np.ndarray:
        """[K] how many pieces come before each in its episode."""
        return np.arange(len(self.owners)) - np.searchsorted(self.owners, self.owners)


class Parsed(NamedTuple):
    """B episodes under a model of N modules.

    Attributes:
        pieces: of all episodes.
        names: [N] each module's name, or else its motif, or else its number.
        texts: [B] the symbols of the first categorical column; none if there is no such column.
        motifs: [N] the string that each module plays most, or () if it has none.
    """

    pieces: Pieces
    names: list[str]
    texts: list[Text]
    motifs: list[Text]


def joined(text: Sequence[str]) -> str:
    """Writes symbols side by side if each is one letter, and else with spaces."""
    return ("" if all(len(symbol) == 1 for symbol in text) else " ").join(text)


def texts_of(model: FittedModel, episodes: Sequence[np.ndarray]) -> list[Text]:
    """Returns the first categorical column of `episodes` [T, D] as text, or else nothing."""
    for place, emission in enumerate(model.config.emissions):
        if isinstance(emission, Categorical):
            name = model.layout and model.layout.columns[place]
            symbols = emission.symbols or dict(model.layout.symbols if model.layout else ()).get(
                name or ""
            )
            names = dict(zip(emission.values.tolist(), symbols or emission.categories, strict=True))
            # A sample holds the texts themselves.
            return [
                tuple(
                    x if isinstance(x, str) else str(names.get(x, "?"))
                    for x in y[:, place].tolist()
                )
                for y in episodes
            ]
    return []


def _root(text: Text) -> Text:
    """Returns the shortest string of which `text` is a number of copies."""
    sizes = range(1, len(text) + 1)
    return next(text[:size] for size in sizes if text[:size] * (len(text) // size) == text)


def _motif(played: collections.Counter[Text]) -> Text:
    """Returns the usual string, or else the usual one if repeats are left out, or else ()."""
    for spelling in (tuple, lambda text: tuple(x for x, _ in itertools.groupby(text))):
        roots: collections.Counter[Text] = collections.Counter()
        for text, count in played.items():
            roots[_root(spelling(text))] += count
        # A state that draws its symbols at random has none.
        if (usual := roots.most_common(1)[0])[1] > max(roots.total() / 5, 1):
            return usual[0]
    return ()


def _copies(text: Text, motif: Text) -> list[int]:
    """Returns where the copies of `motif` begin. The first begins at 0."""
    starts, place = [], 0
    while len(motif) > 1 and place <= len(text) - len(motif):
        if sum(
            a == b for a, b in zip(text[place:][: len(motif)], motif, strict=True)
        ) >= _ALIKE * len(motif):
            starts.append(place)
            place += len(motif) - 1
        place += 1
    return [0, *starts[1:]]


def pieces_of(
    paths: Sequence[np.ndarray], texts: Sequence[Text] = (), motifs: Sequence[Text] = ()
) -> Pieces:
    """Cuts `paths` [T] at each switch, and where a motif begins again in `texts`."""
    found = []
    for owner, path in enumerate(paths):
        first = np.flatnonzero(np.diff(path, prepend=-1))
        if texts:
            spans = zip(first.tolist(), [*first[1:].tolist(), len(path)], strict=True)
            first = np.array(
                [a + x for a, b in spans for x in _copies(texts[owner][a:b], motifs[path[a]])]
            )
        found.append([0 * first + owner, first, np.diff(first, append=len(path)), path[first]])
    return Pieces(*np.hstack(found))


def strings(pieces: Pieces, texts: Sequence[Text], module: int) -> collections.Counter[Text]:
    """Counts the strings that `module` plays."""
    own = (part[pieces.modules == module].tolist() for part in pieces[:3])
    return collections.Counter(texts[i][a : a + n] for i, a, n in zip(*own, strict=True))


def parsed(
    model: FittedModel, ys: Any, results: Sequence[Inference] | None, **options: Any
) -> Parsed:
    """Parses `ys` along the paths of `results`, or else of `infer` with its `options`."""
    episodes, number = (
        matched(model, ys, options["inputs"], options["lengths"])[1],
        model.config.num_modules,
    )
    paths = [x.path for x in (infer(model, ys, **options) if results is None else results)]
    if list(map(len, paths)) != episodes.lengths.tolist():
        raise ValueError("`results` must be those that `infer` gives for these episodes.")
    texts = texts_of(model, np.split(episodes.ys, episodes.starts[1:]))
    motifs: list[Text] = [()] * number
    segments = pieces_of(paths)
    for module in np.unique(segments.modules) if texts else ():
        motifs[module] = _motif(strings(segments, texts, module))
    names = [*model.module_names, *map(joined, motifs[len(model.module_names) :])]
    names = [
        x if x and names.count(x) == 1 else f"{k}:{x}".rstrip(":") for k, x in enumerate(names)
    ]
    return Parsed(pieces_of(paths, texts, motifs), names, texts, motifs)
