"""Episodes with names: what `read` returns, and how their columns were laid out."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """Which columns of a file a model takes, and what was done to them.

    Attributes:
        columns: the names of the D columns of y.
        inputs: the names of the U input columns.
        ignored: the columns that were left out.
        min_confidence, centre, heading: as given to `read`.
    """

    columns: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    min_confidence: float | None = None
    centre: str | None = None
    heading: tuple[str, ...] | None = None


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
        ys: B arrays [T, D], NaN where missing.
        inputs: B arrays [T, U], or None.
        labels: B arrays [T] of text, empty where a frame has no label; or None.
        layout: the columns' names.
    """

    names: list[str]
    times: list[np.ndarray] = dataclasses.field(repr=False)
    ys: list[np.ndarray] = dataclasses.field(repr=False)
    inputs: list[np.ndarray] | None = dataclasses.field(repr=False)
    labels: list[np.ndarray] | None = dataclasses.field(repr=False)
    layout: Layout

    def laid_out(self, layout: Layout) -> "Recordings":
        """Returns the columns that `layout` names, in its order."""
        if layout == self.layout:
            return self
        if (layout.centre, layout.heading) != (self.layout.centre, self.layout.heading):
            raise ValueError(
                "These recordings were not centred and turned as the model's were. "
                "Read them with `layout=model.layout`."
            )
        if layout.inputs and not self.inputs:
            raise ValueError("The model takes inputs. Read the files with `layout=model.layout`.")
        outputs = places(layout.columns, self.layout.columns, "The data")
        inputs = places(layout.inputs, self.layout.inputs, "The data's inputs")
        return dataclasses.replace(
            self,
            ys=[y[:, outputs] for y in self.ys],
            inputs=[x[:, inputs] for x in self.inputs or ()] if inputs else None,
            layout=layout,
        )
