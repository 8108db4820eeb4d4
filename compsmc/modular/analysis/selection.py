"""How many modules the data support, and which of them come out the same each time."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from tqdm.auto import tqdm

from compsmc.data.arguments import checked_seed, whole_number
from compsmc.data.episodes import cut
from compsmc.modular.fitting.fit import fit
from compsmc.modular.fitting.options import Options
from compsmc.modular.fitting.preparation import prepare_data
from compsmc.modular.model.config import MAX_MODULES
from compsmc.modular.posterior.inference import infer
from compsmc.modular.posterior.scoring import score

_LONGEST_PIECE = 128


@dataclasses.dataclass(frozen=True, eq=False)
class Selection:
    """What `select` finds. `compsmc.plot.selection` draws it.

    Attributes:
        table: for each number of `modules`, the held-out `log_likelihood` a frame, the
            `standard_error` over folds of its distance from the best, how many are `used`, and
            their `agreement`, weighted by usage.
        modules: for each number of `modules`, each `module` of its first fit, with its `usage` and
            its `agreement`: the overlap (Dice's) with its match in the other fits, from 0 to 1.
        best: the least number within a standard error of the highest likelihood.
    """

    table: pd.DataFrame
    modules: pd.DataFrame
    best: int

    def __str__(self) -> str:
        table = self.table.round(4).to_string(index=False)
        return f"{table}\nThe least number within a standard error of the best: {self.best}."


def rate_agreement(paths: Sequence[np.ndarray], number: int) -> np.ndarray:
    """Returns [number] how well each module of the first of `paths` [S] recurs in the others."""
    overlaps = []
    for other in paths[1:]:
        both = np.bincount(paths[0] * number + other, minlength=number**2).reshape(number, number)
        dice = 2 * both / np.maximum(both.sum(axis=0) + both.sum(axis=1, keepdims=True), 1)
        overlaps.append(dice[linear_sum_assignment(both, maximize=True)])
    return np.mean(overlaps, axis=0)


def select(
    ys: Any,
    *,
    num_modules: Sequence[int],
    folds: int = 3,
    inputs: Any = None,
    lengths: Any = None,
    groups: Any = None,
    emission: Any = None,
    seed: int = 0,
    progress: bool = True,
    **options: Any,
) -> Selection:
    """Fits each number of modules once for each fold, each time with another seed.

    Long episodes are cut, and each fold gets pieces of all. Whole ones might hold a behaviour that
    no other fold has, which would favour too few modules.

    Args:
        ys, inputs, lengths, groups, emission, seed, progress: as for `fit`.
        num_modules: the numbers to try.
        folds: at least 2.
        options: for `fit`, such as `segment_length`.
    """
    if np.ndim(num_modules) != 1 or not len(num_modules):
        raise ValueError(f"`num_modules` must list the numbers to try, not be {num_modules!r}.")
    if refused := sorted(options.keys() & {"anchors", "checkpoint_dir"}):
        raise ValueError(f"`select` takes no `{refused[0]}`.")
    numbers = sorted({whole_number("num_modules", x, most=MAX_MODULES) for x in num_modules})
    folds, rng = whole_number("folds", folds, least=2), np.random.default_rng(checked_seed(seed))
    data = prepare_data(ys, inputs, lengths, groups, None, Options(emission=emission))
    given = cut(data.given, max(min(len(data.known) // folds, _LONGEST_PIECE), 1))
    owners = np.searchsorted(data.given.starts, given.starts, "right") - 1
    if len(owners) < folds:
        raise ValueError("`ys` is too short to hold any of it out.")
    # An episode's pieces go to the folds in turn, so that each fold meets every behaviour.
    order = np.argsort(rng.permutation(len(data.given.lengths))[owners], kind="stable")
    fold_of, every = order.argsort() % folds, np.ones(len(owners), bool)
    law = None if emission is None else data.blank.config.emission

    def part(chosen: np.ndarray) -> dict[str, Any]:
        outputs, drives = (
            [x for x, kept in zip(np.split(whole, given.starts[1:]), chosen, strict=True) if kept]
            for whole in given[:2]
        )
        return {
            "ys": outputs,
            "inputs": drives if given.inputs.size else None,
            "groups": data.groups and np.array(data.groups)[owners[chosen]],
        }

    scores, frames, rows = np.zeros((len(numbers), folds)), np.zeros(folds), []
    for place, number in enumerate(tqdm(numbers, "select", unit=" sizes", disable=not progress)):
        paths = []
        for fold in range(folds):
            # Spare modules and odd held-out episodes are to be expected here.
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                own = {"num_modules": number, "emission": law, "seed": int(rng.integers(2**31))}
                model = fit(**part(fold_of != fold), **own, progress=False, **options)
                found = score(model, **part(fold_of == fold))
                paths.append(np.concatenate([x.path for x in infer(model, **part(every))]))
            scores[place, fold], frames[fold] = found.log_likelihood, found.frames
        usage = np.bincount(paths[0], minlength=number) / len(paths[0])
        stable = rate_agreement(paths, number)
        rows += [(number, k, usage[k], stable[k]) for k in np.flatnonzero(usage)]

    modules = pd.DataFrame(rows, columns=["modules", "module", "usage", "agreement"])
    means = scores @ frames / frames.sum()
    errors = (scores - scores[means.argmax()]).std(axis=1, ddof=1) / np.sqrt(folds)
    weighted = (modules.usage * modules.agreement).groupby(modules.modules)
    table = pd.DataFrame({"modules": numbers, "log_likelihood": means, "standard_error": errors})
    table["used"], table["agreement"] = weighted.size().to_numpy(), weighted.sum().to_numpy()
    return Selection(table, modules, numbers[int(np.argmax(means + errors >= means.max()))])
