"""Paths as sequences of pieces: a segment each, or one for each copy of a motif in a segment."""

import collections
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from compsmc.data.segments import Segments, cut_segments, find_observed
from compsmc.modular.fitted import FittedModel, match_episodes
from compsmc.modular.model.emissions.categorical import Categorical
from compsmc.modular.posterior.inference import infer

_ALIKE, UNSEEN = 2 / 3, "·"
Text = tuple[str, ...]


class Parse(NamedTuple):
    """B episodes under a model of N modules.

    Attributes:
        paths, observed: B arrays [T], each step's module and whether it has any cell.
        restarts: B arrays, the steps at which a motif begins again; or None.
        names: [N] each module's name, or else its motif, or else its number.
        texts: [B] the symbols of the first categorical column; none if there is no such column.
        motifs: [N] the string that each module plays most, or () if it has none.
    """

    paths: list[np.ndarray]
    observed: list[np.ndarray]
    restarts: list[np.ndarray] | None
    names: list[str]
    texts: list[Text]
    motifs: list[Text]


def join_symbols(text: Sequence[str]) -> str:
    """Writes symbols side by side if each is one letter, and else with spaces."""
    return ("" if all(len(symbol) == 1 for symbol in text) else " ").join(text)


def spell_episodes(model: FittedModel, episodes: Sequence[np.ndarray]) -> list[Text]:
    """Returns the first categorical column of `episodes` [T, D] as text, or else nothing."""
    for place, emission in enumerate(model.config.emissions):
        if isinstance(emission, Categorical):
            known = model.layout and dict(model.layout.symbols).get(model.layout.columns[place])
            symbols = list(map(str, emission.symbols or known or emission.categories))
            names = dict(zip([*emission.values.tolist(), *symbols], symbols * 2, strict=True))
            return [tuple(names.get(x, UNSEEN) for x in y[:, place].tolist()) for y in episodes]
    return []


def _find_root(text: Text) -> Text:
    """Returns the shortest string of which `text` is a number of copies."""
    sizes = range(1, len(text) + 1)
    return next(text[:size] for size in sizes if text[:size] * (len(text) // size) == text)


def _find_motif(played: collections.Counter[Text]) -> Text:
    """Returns the usual string, or else the usual one if repeats are left out, or else ()."""
    for spelling in (tuple, lambda text: tuple(x for x, _ in itertools.groupby(text))):
        roots: collections.Counter[Text] = collections.Counter()
        for text, count in played.items():
            roots[_find_root(spelling(text))] += count
        # A state that draws its symbols at random has none.
        if (usual := roots.most_common(1)[0])[1] > max(roots.total() / 5, 1):
            return usual[0]
    return ()


def find_restarts(path: np.ndarray, text: Text, motifs: Sequence[Text]) -> np.ndarray:
    """Returns the steps at which a segment of `path` [T] plays its motif once more."""
    found, segments = [], cut_segments([path])
    for place, end, module in zip(segments.first, segments.after, segments.modules, strict=True):
        starts, size = [], len(motif := motifs[module])
        while size > 1 and place + size <= end:
            alike = sum(map(operator.eq, text[place : place + size], motif)) >= _ALIKE * size
            starts += [place] * alike
            place += size if alike else 1
        found += starts[1:]
    return np.array(found, int)


def count_strings(pieces: Segments, texts: list[Text], module: int) -> collections.Counter[Text]:
    """Counts the strings that `module` plays."""
    own = (part[pieces.modules == module].tolist() for part in pieces[:3])
    return collections.Counter(texts[i][a:b] for i, a, b in zip(*own, strict=True))


def parse_episodes(
    model: FittedModel, ys: Any, results: Any, inputs: Any, lengths: Any, **options: Any
) -> Parse:
    """Parses `ys` along the paths of `results`, or else of `infer` with its `options`."""
    results = results or infer(model, ys, inputs=inputs, lengths=lengths, **options)
    episodes, paths = match_episodes(model, ys, inputs, lengths)[1], [x.path for x in results]
    if list(map(len, paths)) != episodes.lengths.tolist():
        raise ValueError("`results` must be those that `infer` gives for these episodes.")
    if np.isnan(episodes.ys).all():
        raise ValueError("`ys` is empty of observations: every value is NaN.")
    texts = spell_episodes(model, each := np.split(episodes.ys, episodes.starts[1:]))
    segments = cut_segments(paths, observed := list(map(find_observed, each)))
    motifs: list[Text] = [()] * model.config.num_modules
    for module in np.unique(segments.modules) if texts else ():
        motifs[module] = _find_motif(count_strings(segments, texts, module))
    names = [*model.module_names, *map(join_symbols, motifs[len(model.module_names) :])]
    names = [f"{k}:{x}" if x and names.count(x) > 1 else x or str(k) for k, x in enumerate(names)]
    restarts = [find_restarts(*pair, motifs) for pair in zip(paths, texts, strict=False)]
    return Parse(paths, observed, restarts or None, names, texts, motifs)
