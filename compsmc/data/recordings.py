"""Episodes with names: what `read` returns, and how their columns were laid out."""

import dataclasses
import operator

import numpy as np

from compsmc.data.rates import Rate, settle_rate


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """Which columns of a file a model takes, and what was done to them.

    Attributes:
        columns: the names of the D columns of y.
        inputs: the names of the U input columns.
        ignored: the columns that were left out.
        min_confidence, centre, heading, time, episode, groups: as given to `read`.
        rate: frames a second, as given to `read` or as the files tell it.
        clock_rate: in its place, frames a unit of a clock that names no unit.
        centred_axes: "xyz" if `centre` moved the points in depth too.
        symbols: each column of symbols, with its vocabulary. A symbol's code is its place there.
    """

    columns: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    min_confidence: float | None = None
    centre: str | None = None
    heading: tuple[str, ...] | None = None
    centred_axes: str = "xy"
    time: str | None = None
    episode: tuple[str, ...] | None = None
    rate: float | None = None
    clock_rate: float | None = None
    groups: str | None = None
    symbols: tuple[tuple[str, tuple[str, ...]], ...] = ()

    def __post_init__(self) -> None:
        # JSON brings tuples back as lists.
        symbols = tuple((name, tuple(vocabulary)) for name, vocabulary in self.symbols)
        object.__setattr__(self, "symbols", symbols)

    def rates(self, source: str, error: float = 0) -> list[Rate]:
        """Returns its rate in a list, which is empty if that is not known."""
        value = self.rate or self.clock_rate
        return [Rate(source, value, bool(self.rate), error)] if value else []


def name_key(name: str) -> str:
    """Returns what must agree for two names to be the same: not case, nor the kind of space."""
    return " ".join(name.replace("_", " ").split()).casefold()


def places(
    wanted: tuple[str, ...], found: tuple[str, ...], source: str, kind: str = "column"
) -> list[int]:
    """Returns where each of the names `wanted` stands among those `found` in `source`."""
    exact = {name: place for place, name in enumerate(found)}
    loose: dict[str, list[int]] = {}
    for place, name in enumerate(found):
        loose.setdefault(name_key(name), []).append(place)
    result = []
    for name in wanted:
        matches = [exact[name]] if name in exact else loose.get(name_key(name), [])
        if len(matches) != 1:
            listed = ", ".join(map(repr, found[:30])) + (", ..." if len(found) > 30 else "")
            fault = f"more than one {kind} like" if matches else f"no {kind}"
            raise ValueError(f"{source} has {fault} {name!r}. Its {kind}s are {listed}.")
        result += matches
    return result


@dataclasses.dataclass(frozen=True, eq=False)
class Recordings:
    """B episodes from files. It stands for `ys` and `inputs` wherever those are asked for.

    Attributes:
        names: [B]
        times: B arrays [T], each frame's `t`. Frames that a file leaves out are here, as gaps.
        ys: B arrays [T, D], NaN where missing. A symbol is its code in `layout.symbols`.
        inputs: B arrays [T, U], or None.
        labels: B arrays [T] of text, empty where a frame has no label; or None.
        layout: the columns' names.
        groups: [B] each episode's animal or session, or None.
        rate: frames a second, if that was given, or the files tell it.
        animals: [B] each episode's, from a column such as `animal` or `subject`; or None.
    """

    names: list[str]
    times: list[np.ndarray] = dataclasses.field(repr=False)
    ys: list[np.ndarray] = dataclasses.field(repr=False)
    inputs: list[np.ndarray] | None = dataclasses.field(repr=False)
    labels: list[np.ndarray] | None = dataclasses.field(repr=False)
    layout: Layout
    groups: list[str] | None = dataclasses.field(default=None, repr=False)
    rate: float | None = None
    animals: list[str] | None = dataclasses.field(default=None, repr=False)

    def laid_out(self, layout: Layout) -> "Recordings":
        """Returns the columns that `layout` names, in its order, and symbols by its codes."""
        if layout == self.layout:
            return self
        error = 1 / np.sqrt(sum(map(len, self.ys)))  # of a clock that is rounded, or that jitters
        settle_rate(layout.rates("the model") + self.layout.rates("The data", error))
        pose = operator.attrgetter("centre", "heading", "centred_axes")
        if pose(layout) != pose(self.layout):
            raise ValueError(
                "These recordings were not centred and turned as the model's were. "
                "Read them with `layout=model.layout`."
            )
        if layout.inputs and not self.inputs:
            raise ValueError("The model takes inputs. Read the files with `layout=model.layout`.")
        outputs = places(layout.columns, self.layout.columns, "The data")
        inputs = places(layout.inputs, self.layout.inputs, "The data's inputs")
        ys, had, wanted = [y[:, outputs] for y in self.ys], self.layout.symbols, layout.symbols
        for place, (name, source) in enumerate(zip(layout.columns, outputs, strict=True)):
            old, new = dict(had).get(self.layout.columns[source]), dict(wanted).get(name)
            if (old is None) != (new is None):
                raise ValueError(
                    f"The column {name!r} must hold {'numbers' if new is None else 'symbols'}, as "
                    "the model's did. Read the files with `layout=model.layout`."
                )
            if old is not None and new is not None:
                self._recode([y[:, place] for y in ys], name, old, new)
        drives = [x[:, inputs] for x in self.inputs or ()] if inputs else None
        return dataclasses.replace(self, ys=ys, inputs=drives, layout=layout)

    def _recode(
        self, columns: list[np.ndarray], name: str, old: tuple[str, ...], new: tuple[str, ...]
    ) -> None:
        """Changes each episode's column [T], in place, from one vocabulary to another."""
        known = {symbol: code for code, symbol in enumerate(new)}
        codes = np.array([known.get(symbol, -1) for symbol in old])
        for episode, column in zip(self.names, columns, strict=True):
            frames = np.flatnonzero(~np.isnan(column))
            found = column[frames].astype(int)
            for place in np.flatnonzero(codes[found] < 0)[:1]:
                raise ValueError(
                    f"Episode {episode!r}, frame {frames[place]}, column {name!r}: the model has "
                    f"no symbol {old[found[place]]!r}."
                )
            column[frames] = codes[found]
