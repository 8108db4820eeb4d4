"""Checks `fit`'s arguments, and turns names into parts."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn

from compsmc.data.arguments import checked_seed, checked_tempering, one_of, whole_number
from compsmc.data.recordings import places
from compsmc.modular.model.cells import FeedForward, Linear
from compsmc.modular.model.config import MAX_FEEDBACK, MAX_MODULES
from compsmc.modular.model.emissions import EMISSIONS, Emission
from compsmc.modular.model.emissions.categorical import Categorical
from compsmc.modular.model.gates import GATES, Gate
from compsmc.modular.starts import STARTS, Start

PARTS: dict[str, tuple[type, Mapping[str, Any]]] = {
    "gate": (Gate, {"rnn": lambda: None} | GATES),
    "module_cell": (nn.RNNCellBase, {"linear": Linear, "feed_forward": FeedForward}),
    "start": (Start, STARTS),
    "emission": (Emission, EMISSIONS),
}


class Options(NamedTuple):
    """The arguments of `fit` that are not data. None leaves the choice to it."""

    num_modules: int | None = None
    segment_length: float | None = None
    demonstrations: bool = False
    objects: Any = None
    effector: Any = None
    emission: Any = None
    gate: Any = None
    module_cell: Any = None
    feedback: int | None = None
    start: Any = None
    noise: str | None = None
    tempering: float | None = None
    restarts: int | None = None
    reset: bool | None = None
    transitions: str | None = None
    method: str = "expand"
    seed: int = 0
    num_steps: int | None = None


def _freeze(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_freeze, value)) if isinstance(value, list | tuple | range) else value


def check_options(options: Options) -> Options:
    """Returns `options` with parts for names. The paper's gate is then None, with `transitions`."""
    length, feedback = options.segment_length, options.feedback
    if not (length is None or (isinstance(length, numbers.Real) and 1 <= float(length) < math.inf)):
        raise ValueError(f"`segment_length` must be at least 1 step, not {length!r}.")
    one_of("noise", options.noise, ("module_full", "module_diagonal", "diagonal", None))
    one_of("reset", options.reset, (True, False, None))
    one_of("transitions", options.transitions, ("learned", "durations", None))
    one_of("method", options.method, ("expand", "guided"))
    one_of("demonstrations", options.demonstrations, (True, False))
    checked = {x: to_part(x, getattr(options, x)) for x in ("gate", "module_cell", "start")}
    checked |= {x: _freeze(getattr(options, x)) for x in ("objects", "effector")}
    if checked["gate"] and options.transitions:
        raise ValueError("`transitions` goes only with gate='rnn'.")
    if options.gate == "rnn":
        checked["transitions"] = options.transitions or "learned"
    options = options._replace(feedback=+feedback if isinstance(feedback, bool) else feedback)
    ranges = {"num_modules": (1, MAX_MODULES), "feedback": (0, MAX_FEEDBACK), "restarts": (1, 1000)}
    for name, limits in (ranges | {"num_steps": (2,)}).items():
        if (value := getattr(options, name)) is not None:
            checked[name] = whole_number(name, value, *limits)
    if options.tempering is not None:
        checked["tempering"] = checked_tempering(options.tempering)
    checked |= {"seed": checked_seed(options.seed), "segment_length": length and float(length)}
    return options._replace(**checked)


def to_part(argument: str, value: Any) -> Any:
    """Returns the part that `value` is or names."""
    kind, table = PARTS[argument]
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


def list_emissions(
    emission: Any, count: int, names: tuple[str, ...] | None, usual: Emission
) -> list[Emission]:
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
    return [to_part("emission", value) or usual for value in each]


def symbol_columns(emission: Any) -> bool | list[str]:
    """Returns `read`'s argument `symbols`, for `fit`'s argument `emission`."""
    if isinstance(emission, Mapping):
        return [name for name, x in emission.items() if isinstance(name, str) and symbol_columns(x)]
    return isinstance(emission, Categorical) or emission == "categorical"
