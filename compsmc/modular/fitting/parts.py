"""Turns `fit`'s arguments into parts, and picks those that were left out."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np

from compsmc.data.recordings import places
from compsmc.data.symbols import Symbols
from compsmc.modular.em.search import MOST_MODULES
from compsmc.modular.fitting.segments import labelled_length
from compsmc.modular.fitting.starts import STARTS, Start
from compsmc.modular.fitting.starts.base import Brief, Found
from compsmc.modular.fitting.starts.chain import MOST_COVARIANCES
from compsmc.modular.fitting.starts.labels import templates_fit_better
from compsmc.modular.fitting.starts.motifs import spells_motifs
from compsmc.modular.fitting.successors import successors_matter
from compsmc.modular.model.cells import Elman
from compsmc.modular.model.config import Config
from compsmc.modular.model.emissions import EMISSIONS, Emission
from compsmc.modular.model.emissions.categorical import Categorical
from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.model.gates import Gate, Markov

MOST_COLUMNS = 128
MEMORY_UNITS = 16
_FEW_UNITS, _SHARED_UNITS = 16, 48
_LONG_EPISODE, _LONG_IF_LABELLED = 64, 24
_FEWEST_TO_COMPARE = 1000
_FEWEST_TO_SHARE = 2000
_LARGEST_COUNT = 256


class Options(NamedTuple):
    """The arguments of `fit` that settle its result, checked. None leaves the choice to it.

    `gates` are those to try: the one that was given, or several, or none for the paper's.
    """

    num_modules: int | None
    segment_length: float
    noise: str | None
    tempering: float | None
    restarts: int | None
    reset: bool | None
    transitions: str | None
    method: str
    seed: int
    num_steps: int
    feedback: int | None
    gate: Gate | None
    module_cell: nn.RNNCellBase | None
    start: Start | None
    gates: tuple[Gate, ...] = ()


def part(argument: str, value: Any, kind: type, table: Mapping[str, Any]) -> Any:
    """Returns the part that `value` is or names."""
    if value is None or isinstance(value, kind):
        return value
    if not isinstance(value, str) or value not in table:
        names = ", ".join(map(repr, table))
        raise ValueError(
            f"`{argument}` must be {names} or an instance of {kind.__name__}, not {value!r}."
        )
    return table[value]()


def name_of(value: Any, table: Mapping[str, Any]) -> str:
    """Returns the name under which `table` knows a part, or else that of its class."""
    return next((name for name, kind in table.items() if type(value) is kind), type(value).__name__)


def emissions_asked(emission: Any, count: int, names: tuple[str, ...] | None) -> list[Emission]:
    """Returns one for each of `count` columns, from one, a sequence, or a mapping by column."""
    if isinstance(emission, Mapping):
        given, emission = emission, [None] * count
        for column, value in given.items():
            if isinstance(column, str) and names:
                column = places((column,), names, "`ys`")[0]
            if column not in range(count):
                raise ValueError(
                    f"`emission` names {column!r}, but `ys` has the columns 0 to {count - 1}."
                )
            emission[column] = value
    each = emission if isinstance(emission, list | tuple) else [emission] * count
    if len(each) != count:
        raise ValueError(
            f"`emission` must hold one for each of the {count} columns, not {len(each)}."
        )
    return [part("emission", value, Emission, EMISSIONS) or Gaussian() for value in each]


def symbol_columns(emission: Any) -> bool | list[str]:
    """Returns `read`'s argument `symbols`, for `fit`'s argument `emission`."""
    if isinstance(emission, Mapping):
        return [name for name, x in emission.items() if isinstance(name, str) and symbol_columns(x)]
    return isinstance(emission, Categorical) or emission == "categorical"


def adapted(
    asked: list[Emission], ys: np.ndarray, symbols: Symbols
) -> Emission | tuple[Emission, ...]:
    """Returns `Config.emission` for `ys` [S, D]."""
    each = tuple(
        x.adapted(y[~np.isnan(y)], symbols.get(i, ()))
        for i, (x, y) in enumerate(zip(asked, ys.T, strict=True))
    )
    return each[0] if len(set(each)) == 1 else each


def suggest_emission(ys: np.ndarray, names: tuple[str, ...] | None) -> None:
    """Warns if a column of `ys` [S, D] holds only choices or counts."""
    for place, column in enumerate(ys.T):
        seen = column[~np.isnan(column)]
        if seen.size and 0 <= seen.min() < seen.max() <= _LARGEST_COUNT and np.all(seen % 1 == 0):
            kind, better = (
                ("0 and 1", "'bernoulli'")
                if seen.max() == 1
                else ("small whole numbers", "'poisson' or 'categorical'")
            )
            warnings.warn(
                f"Column {repr(names[place]) if names else place} holds only {kind}, which "
                f"a Gaussian describes badly. Pass emission={better}, or 'gaussian' to keep it.",
                RuntimeWarning,
                stacklevel=3,
            )
            return


def _like_recordings(brief: Brief) -> bool:
    """Whether most steps lie in long episodes. How many episodes there are plays no part."""
    lengths, labelled = brief.episodes.lengths, labelled_length(brief.known, brief.episodes)
    return (
        2 * lengths[lengths > (_LONG_IF_LABELLED if labelled else _LONG_EPISODE)].sum()
        > lengths.sum()
    )


def _discrete(brief: Brief) -> bool:
    return not any(emission.standardised for emission in brief.emissions)


def choose(rng: np.random.Generator, brief: Brief, options: Options) -> tuple[Brief, Start, bool]:
    """Returns the brief to go on with, the start, and whether modules get their own noise."""
    (count, size), real = brief.episodes.ys.shape, isinstance(brief.emission, Gaussian)
    if options.noise and not real:
        raise ValueError(
            "`noise` goes only with one Gaussian or Student-t emission for all columns."
        )
    recordings = not real or (size <= MOST_COLUMNS and _like_recordings(brief))
    # The regressions of this contest need many frames, and take a missing cell for a zero.
    fair = count >= _FEWEST_TO_COMPARE and np.isnan(brief.episodes.ys).mean() < 0.01
    if recordings and real and fair and brief.known.max() < 0 and templates_fit_better(rng, brief):
        brief = brief._replace(reset=True)
    recordings = not real or (recordings and not brief.reset)
    usual = "motifs" if brief.known.max() < 0 and spells_motifs(brief) else "ar_hmm"
    start = options.start or STARTS[usual if recordings else "labels"]()
    own = recordings if options.noise is None else options.noise != "diagonal"
    if (
        real
        and (own or isinstance(start, STARTS["ar_hmm"]))
        and size * (brief.feedback or 1) > MOST_COLUMNS
    ):
        raise ValueError(
            f"Noise for each module takes at most {MOST_COLUMNS} columns, times `feedback`, not "
            f"{size * (brief.feedback or 1)}. Reduce them first, for example to their "
            "principal components."
        )
    if brief.full and (brief.num_modules or MOST_MODULES) * size**2 > MOST_COVARIANCES:
        raise ValueError(
            f"With noise='module_full', modules times columns squared can be at most "
            f"{MOST_COVARIANCES:,}. Use 'module_diagonal'."
        )
    return brief, start, own


def architecture(brief: Brief, options: Options, found: Found, own: bool) -> Config:
    """Returns the model for what a start has `found`.

    Modules that start as an AR-HMM train under its chain, and `options.gates` learn from them.
    """
    size, transitions = brief.episodes.ys.shape[1], options.transitions
    # A gate that knows only durations could not keep a spare module out of use.
    number = (None if own and transitions == "durations" else brief.num_modules) or found.number
    if transitions is None and options.gate is None and found.labelled and not own:
        transitions = None if successors_matter(found.labelled, number) else "durations"
    fields: dict[str, Any]
    cell: nn.RNNCellBase
    if own:
        full = getattr(found.chain.family.regression, "full", False) if found.chain else brief.full
        cell = Elman(16 * min(-(-size // 16), 3), "hard_tanh", init_scale=0.3)
        fields = {"noise": "module_full" if full else "module_diagonal"}
        sees = found.feedback or brief.episodes.inputs.size
        # The likelihood of real values would let one memory blur modules that no label holds.
        held = _discrete(brief) or (brief.known.min() >= 0 and len(brief.known) >= _FEWEST_TO_SHARE)
        if found.chain and sees and held and not (found.reset or options.module_cell):
            small = _discrete(brief) and sum(emission.size for emission in brief.emissions) == 1
            cell, fields["own_cells"] = nn.GRUCell(_FEW_UNITS if small else _SHARED_UNITS), False
            if brief.feedback is None:  # the memory learns most from the modules' errors
                found = found._replace(feedback=max(found.feedback, 1))
    else:
        units, activation = (32, "tanh") if found.reset else (48, "half_tanh")
        cell = Elman(max(units, 4 * size), activation, init_scale=0.3)
        fields = {"noise": "diagonal", "init_scale": 0.3}
    return Config(
        num_modules=number,
        output_size=size,
        input_size=brief.episodes.inputs.shape[1],
        module_cell=options.module_cell or cell,
        gate_cell=Elman(number + MEMORY_UNITS if own else 32, "tanh", init_scale=0.3),
        feedback=found.feedback if found.feedback > 1 else bool(found.feedback),
        reset=found.reset,
        own_readouts=own or found.reset,
        transitions=transitions or "learned",
        emission=brief.emission,
        gate=Markov() if own and found.chain and options.gates else options.gate,
        **fields,
    )
