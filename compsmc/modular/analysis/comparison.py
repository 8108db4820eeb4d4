"""Compares conditions by permutation tests, corrected by Westfall and Young's (1993) maximum."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from compsmc.data.arguments import checked_seed, whole_number
from compsmc.data.recordings import Recordings
from compsmc.modular.analysis.contexts import Memories
from compsmc.modular.analysis.parsing import Parsed, parsed
from compsmc.modular.fitted import FittedModel, matched
from compsmc.modular.posterior.inference import Inference

_LONGEST_MEMORY = 4
_FEWEST = 10  # pieces or switches behind a figure that is tested
_MOST_PERMUTATIONS = 100_000
_LEVEL = 0.05


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    """What `compare` finds. Print it for the differences that are significant.

    Attributes:
        table: a row for each `measure` `of` a module, a switch or a memory, with its value under
            each condition, `p`, and `p_corrected` for all rows together; least `p_corrected` first.
        resampled: "animals" or "episodes".
    """

    table: pd.DataFrame
    resampled: str

    @property
    def significant(self) -> pd.DataFrame:
        """The rows whose `p_corrected` is at most 0.05."""
        return self.table[self.table.p_corrected <= _LEVEL]

    def __str__(self) -> str:
        found = self.significant
        head = f"{len(found)} of {len(self.table)} figures differ at a corrected {_LEVEL}"
        head += f", when {self.resampled} are resampled."
        return head + f"\n{found.round(3).to_string(index=False)}" * bool(len(found))


def _ratios(found: Parsed) -> tuple[list[tuple[str, str]], Any, Any]:
    """Returns F measures, and each episode's part [B, F] of their numerators and denominators."""
    (owners, first, lengths, modules), names, number = found.pieces, found.names, len(found.names)

    def sums(columns: np.ndarray, values: np.ndarray, width: int) -> Any:
        return sparse.csc_array((values * 1.0, (owners, columns)), (owners[-1] + 1, width))

    steps, counts = sums(modules, lengths, number), sums(modules, lengths > 0, number)
    switches = sums(np.roll(modules, 1) * number + modules, first > 0, number**2)
    exits, frames = sums(np.roll(modules, 1), first > 0, number), sums(0 * modules, lengths, 1)
    used, made = (np.flatnonzero(x.sum(axis=0) >= _FEWEST) for x in (counts, switches))
    rows = [(measure, names[k]) for measure in ("usage", "duration") for k in used]
    rows += [("transition", f"{names[x // number]} > {names[x % number]}") for x in made]
    above = sparse.hstack([steps[:, used], steps[:, used], switches[:, made]])
    return (
        rows,
        above,
        sparse.hstack([frames[:, 0 * used], counts[:, used], exits[:, made // number]]),
    )


def _shuffled(rng: np.random.Generator, conditions: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Returns [B] conditions as they might have been, if they made no difference.

    A unit that was seen under one condition trades it with others like it. One that was seen under
    several has those exchanged, and its episodes of one condition stay together.
    """
    cells, places = np.unique(
        units * (count := conditions.max() + 1) + conditions, return_inverse=True
    )
    owner, given = np.divmod(cells, count)
    pools = np.where(np.bincount(owner)[owner] == 1, -1, owner)
    given[np.argsort(pools, kind="stable")] = given[np.lexsort((rng.random(len(cells)), pools))]
    return given[places]


def _named(name: str, values: Any, count: int) -> tuple[np.ndarray, list[str]]:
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

    Usage is a share of the steps, a duration is in steps a piece, and a transition is a share of a
    module's exits. A memory's figure is the held-out nats a piece that it gains over one that is
    shorter by one, within a condition. Fit the model to all conditions together.

    Args:
        model, ys, inputs, lengths, groups, seed: as for `infer`.
        conditions: [B] a name for each episode.
        animals: [B] likewise; by default the groups. Several are resampled whole.
        results: what `infer` gave for these episodes, to save it the work.
        permutations: how many to draw.
    """
    permutations = whole_number("permutations", permutations, least=19, most=_MOST_PERMUTATIONS)
    count, rng = (
        len(matched(model, ys, inputs, lengths)[1].lengths),
        np.random.default_rng(checked_seed(seed)),
    )
    conditions, names = _named("conditions", conditions, count)
    if len(names) < 2 or {*names} & {"measure", "of", "p", "p_corrected"}:
        raise ValueError(
            f"`conditions` needs two names or more, unlike the table's headings, not {names}."
        )
    animals = next(
        (
            x
            for x in (animals, groups, ys.groups if isinstance(ys, Recordings) else None)
            if x is not None
        ),
        [0] * count,
    )
    units = _named("animals", animals, count)[0]
    resampled, units = ("animals", units) if units.any() else ("episodes", np.arange(count))
    found = parsed(model, ys, results, inputs=inputs, lengths=lengths, groups=groups, seed=seed)
    (rows, above, below), memories = _ratios(found), Memories(found.pieces, _LONGEST_MEMORY)
    rows += [("memory", str(back)) for back in range(1, _LONGEST_MEMORY + 1)]
    able = found.pieces.places >= np.arange(1, _LONGEST_MEMORY + 1)[:, None]

    def figures(given: np.ndarray) -> np.ndarray:
        members, sets = 1.0 * (given[:, None] == np.arange(len(names))), given[found.pieces.owners]
        gains = np.diff(memories.log_probabilities(sets), axis=0)
        with np.errstate(invalid="ignore"):
            means = (
                np.bincount(sets, x * y) / np.bincount(sets, y)
                for x, y in zip(gains, able, strict=True)
            )
            return np.vstack([(above.T @ members) / (below.T @ members), *means])

    draws = [conditions, *(_shuffled(rng, conditions, units) for _ in range(permutations))]
    values = np.ma.masked_invalid(list(map(figures, draws)))  # [draws, F, conditions]
    sizes = np.sum(
        ((values - values.mean(axis=0)) / (values.std(axis=0) + 1e-9)).filled(0) ** 2, axis=2
    )
    observed = sizes[0] - 1e-6 * (1 + sizes[0])  # ties count against a difference
    # Two conditions that are wholly swapped differ as much as before.
    if len({pd.factorize(x)[0].tobytes() for x in draws}) < 1 / _LEVEL:
        advice = " Compare each animal's episodes on their own." * (resampled == "animals")
        warnings.warn(
            f"There are too few {resampled} for any p to reach {_LEVEL}.{advice}",
            RuntimeWarning,
            stacklevel=2,
        )
    table = pd.DataFrame(rows, columns=["measure", "of"])
    table[names], table["p"] = values[0].filled(np.nan), np.mean(sizes >= observed, axis=0)
    table["p_corrected"] = np.mean(sizes.max(axis=1, keepdims=True) >= observed, axis=0)
    return Comparison(
        table.iloc[np.argsort(-observed, kind="stable")].reset_index(drop=True), resampled
    )
