"""Compares conditions by permutation tests, corrected by Westfall and Young's (1993) maximum."""

import dataclasses
import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from compsmc.data.arguments import checked_seed, whole_number
from compsmc.data.segments import cut_segments
from compsmc.modular.analysis.contexts import Memories
from compsmc.modular.analysis.parsing import Parse, parse_episodes
from compsmc.modular.fitted import FittedModel, check_groups, match_episodes
from compsmc.modular.posterior.inference import Inference

_LONGEST_MEMORY, _MOST_PERMUTATIONS, _LEVEL = 4, 100_000, 0.05
_FEWEST = 10  # pieces or switches behind a figure that is tested


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    """What `compare` finds. Print it for the differences that are significant.

    Attributes:
        table: a row for each `measure` `of` a module, a switch or a memory, with its value under
            each condition, `p`, and `p_corrected` for all rows together; least `p_corrected` first.
        resampled: "animals" or "episodes".
        tested: the share of the observed steps that are behind the p-values.
    """

    table: pd.DataFrame
    resampled: str
    tested: float = 1.0

    @property
    def significant(self) -> pd.DataFrame:
        """The rows whose `p_corrected` is at most 0.05."""
        return self.table[self.table.p_corrected <= _LEVEL]

    def __str__(self) -> str:
        head = f"{len(found := self.significant)} of {len(self.table)} figures differ at a "
        head += f"corrected {_LEVEL}, by {self.resampled}, on {self.tested:.0%} of observed steps."
        return head + f"\n{found.round(3).to_string(index=False)}" * bool(len(found))


def _measure(found: Parse, draws: list, rows: Any = None) -> tuple[Any, Any]:
    """Returns the figures [draws, F + memories, C] under each draw of conditions [B], and `rows`.

    Those [F] pick among N usages, N durations and N * N transitions; by default, the common ones.
    """
    pieces, number = cut_segments(*found[:3], dropout=0), len(found.names)
    owners, _, _, lengths, modules, places = pieces

    def add(values: np.ndarray, columns: np.ndarray = modules, width: int = number) -> Any:
        return sparse.csr_array((values * 1.0, (columns, owners)), (width, len(found.paths)))

    # A piece that a gap or the episode's end cuts is censored, unless it has spelled its motif.
    left, motifs = np.roll(places, -1) > 0, np.array(list(map(len, found.motifs)))[modules]
    ended, every = left | (lengths >= motifs) & (motifs > 1), np.arange(number)
    switches = add(left, modules * number + np.roll(modules, -1), number**2)
    counts = sparse.vstack([add(lengths > 0), add(ended), switches]).sum(axis=1)
    rows = np.flatnonzero(counts >= _FEWEST) if rows is None else rows
    above = sparse.vstack([add(lengths), add(lengths - ~ended), switches])[rows]
    sums = add(lengths, 0 * modules)[0 * every], add(ended), add(left)[every.repeat(number)]
    below, memories, ratios = sparse.vstack(sums)[rows], Memories(pieces, _LONGEST_MEMORY), []
    able = places >= np.arange(1, _LONGEST_MEMORY + 1)[:, None]
    for given in draws:
        members, gains = np.eye(given.max() + 1)[given], memories.log_probabilities(given[owners])
        parts = (above, np.diff(gains, axis=0) * able), (below, able)
        ratios.append([np.vstack([x @ members, y @ members[owners]]) for x, y in parts])
    return np.ma.divide(*np.swapaxes(ratios, 0, 1)), rows


def _observe_alike(observed: list, conditions: np.ndarray, units: np.ndarray) -> list[np.ndarray]:
    """Returns those of each episode's `observed` steps [T] that its counterparts have too.

    Every figure depends on how much was seen, and when. Only if that is alike under all conditions
    can they be exchanged. Units are paired by their rank in size, and so are their first episodes.
    """
    sizes, kept = np.array(list(map(np.sum, observed))), [x.copy() for x in observed]
    cells = pd.Series(sizes).groupby([conditions, units]).indices
    ranked = sorted(cells, key=lambda cell: (cell[0], sizes[cells[cell]].sum()))
    sides = [[cells[x] for x in own] for _, own in itertools.groupby(ranked, lambda x: x[0])]
    for ours, theirs in itertools.permutations(sides, 2):
        for rank, own in enumerate(ours):
            other = theirs[int((rank + 0.5) * len(theirs) / len(ours))][: len(own)]
            pairs = (x[np.argsort(sizes[x], kind="stable")] for x in (own[: len(other)], other))
            seen = {i: observed[j] for i, j in zip(*pairs, strict=True)}
            for i in own:
                kept[i] &= np.append(seen.get(i, []), 0 * kept[i])[: len(kept[i])] > 0
    return kept


def _parse_alike(model: FittedModel, episodes: Any, alike: list, **options: Any) -> Parse:
    """Infers the paths from just the steps `alike`, since more context makes for other paths."""
    ends = [np.flatnonzero(x).max(initial=0) + 1 for x in alike]
    spans = [slice(start, start + end) for start, end in zip(episodes.starts, ends, strict=True)]
    seen = np.where(np.concatenate(alike)[:, None], episodes.ys, np.nan)
    inputs = [episodes.inputs[x] for x in spans] if episodes.inputs.size else None
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # given once already
        return parse_episodes(model, [seen[x] for x in spans], None, inputs, None, **options)


def _shuffle(rng: np.random.Generator, conditions: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Returns [B] conditions as they might have been, if they made no difference.

    A unit that was seen under one condition trades it with others like it. One that was seen under
    several has those exchanged, and its episodes of one condition stay together.
    """
    count = conditions.max() + 1
    cells, places = np.unique(units * count + conditions, return_inverse=True)
    owner, given = np.divmod(cells, count)
    pools = np.where(np.bincount(owner)[owner] == 1, -1, owner)
    given[np.argsort(pools, kind="stable")] = given[np.lexsort((rng.random(len(cells)), pools))]
    return given[places]


def _number(name: str, values: Any, count: int) -> tuple[np.ndarray, list[str]]:
    if isinstance(values, str) or np.shape(values) != (count,):
        raise ValueError(f"`{name}` must hold a name for each of the {count} episodes.")
    numbers, names = pd.factorize(np.array(values, object))
    if numbers.min() < 0:
        raise ValueError(f"`{name}` has no name for episode {numbers.argmin()}.")
    return numbers, list(map(str, names))


def compare(
    model: FittedModel,
    ys: Any,
    conditions: Any,
    *,
    animals: Any = None,
    inputs: Any = None,
    lengths: Any = None,
    groups: Any = None,
    results: Sequence[Inference] | None = None,
    permutations: int = 999,
    seed: int = 0,
) -> Comparison:
    """Tests whether conditions differ in usage, durations, transitions and the length of memory.

    Usage is a share of the steps, a duration is in steps for each end seen, and a transition is a
    share of a module's exits. A memory's figure is the held-out nats a piece that it gains over one
    that is shorter by one, within a condition. Values are of all observed steps, and tests are of
    those that all conditions have alike. Fit the model to all conditions together.

    Args:
        model, ys, inputs, lengths, groups, seed: as for `infer`.
        conditions: [B] a name for each episode.
        animals: [B] likewise; by default those of `ys`, or the groups. Several are resampled whole.
        results: what `infer` gave for these episodes, to save it the work. Leave it out if many
            frames are missing under one condition, so that all paths are inferred alike.
        permutations: how many to draw.
    """
    permutations = whole_number("permutations", permutations, least=19, most=_MOST_PERMUTATIONS)
    data, episodes = match_episodes(model, ys, inputs, lengths)
    conditions, names = _number("conditions", conditions, count := len(episodes.lengths))
    if len(names) < 2 or {*names} & {"measure", "of", "p", "p_corrected"}:
        raise ValueError(f"`conditions` needs two names or more, unlike the headings, not {names}.")
    kinds = animals, getattr(data, "animals", None), groups, getattr(data, "groups", None)
    units = next((_number("animals", x, count)[0] for x in kinds if x is not None), 0 * conditions)
    resampled, units = ("animals", units) if units.any() else ("episodes", np.arange(count))
    found = parse_episodes(model, ys, results, inputs, lengths, groups=groups, seed=seed)
    if not (steps := sum(map(np.sum, alike := _observe_alike(found.observed, conditions, units)))):
        raise ValueError("The conditions have no observed step in common, so none can be compared.")
    rng = np.random.default_rng(checked_seed(seed))
    draws = [conditions, *(_shuffle(rng, conditions, units) for _ in range(permutations))]
    # Two conditions that are wholly swapped differ as much as before.
    if len({pd.factorize(x)[0].tobytes() for x in draws}) < 1 / _LEVEL:
        advice = " Compare each animal's episodes on their own." * (resampled == "animals")
        text = f"There are too few {resampled} for any p to reach {_LEVEL}.{advice}"
        warnings.warn(text, RuntimeWarning, stacklevel=2)
    tested, share = found._replace(observed=alike), steps / sum(map(np.sum, found.observed))
    if share < 1 and results is None and not found.texts:
        groups = check_groups(model, data, groups)
        tested = _parse_alike(model, episodes, alike, groups=groups, seed=seed)
    values, rows = _measure(tested, draws)
    scores = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-9)
    sizes = np.sum(scores.filled(0) ** 2, axis=2)
    least = sizes[0] - 1e-6 * (1 + sizes[0])  # ties count against a difference
    every = [*itertools.product(("usage", "duration"), found.names)]
    every += [("transition", " > ".join(x)) for x in itertools.product(found.names, repeat=2)]
    memories = [("memory", str(back + 1)) for back in range(_LONGEST_MEMORY)]
    table = pd.DataFrame([every[row] for row in rows] + memories, columns=["measure", "of"])
    table[names] = _measure(found, draws[:1], rows)[0][0].filled(np.nan)
    table["p"] = np.mean(sizes >= least, axis=0)
    table["p_corrected"] = np.mean(sizes.max(axis=1, keepdims=True) >= least, axis=0)
    table = table.iloc[np.argsort(-least, kind="stable")].reset_index(drop=True)
    return Comparison(table, resampled, share)
