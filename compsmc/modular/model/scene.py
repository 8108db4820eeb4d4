"""Which inputs describe objects, and what a skill sees of the one that it acts on."""

import dataclasses
from typing import Any

import numpy as np

from compsmc.data.arguments import whole_number
from compsmc.data.recordings import places


@dataclasses.dataclass(frozen=True)
class Scene:
    """With K objects, the module `skill * K + object` is that skill at work on that object.

    Attributes:
        objects: K groups of input columns. Each describes one thing, in the same way.
        effector: the E columns of the place that actions move. An object's first E are its place.
    """

    objects: tuple[tuple[int, ...], ...] = ()
    effector: tuple[int, ...] = ()

    @property
    def count(self) -> int:
        """K, or 1 without objects."""
        return len(self.objects) or 1

    def list_alike(self) -> list[list[int]]:
        """Returns the sets of columns that must share their units, for weights to be shared."""
        sets = enumerate(zip(*self.objects, strict=True))
        return [[*columns, *self.effector[place : place + 1]] for place, columns in sets]

    def make_views(self, input_size: int) -> np.ndarray:
        """Returns [K, U, W] the maps from an input to what a skill sees of it.

        That is the columns of no object, and its own object's, whose place is less the effector's.
        """
        unit = np.eye(input_size, dtype=np.float32)
        rest = np.setdiff1d(range(input_size), self.objects)
        views = np.stack([unit[:, [*rest, *own]] for own in self.objects or [()]])
        for place, column in enumerate(self.effector if self.objects else ()):
            views[:, column, len(rest) + place] = -1
        return views

    def locate(self, inputs: Any) -> tuple[Any, Any]:
        """Returns the places of the effector [..., E] and the objects [..., K, E] in `inputs`."""
        hand = inputs[..., np.array(self.effector, int)]
        if not self.objects:
            return hand, 0 * hand[..., None, :]
        return hand, inputs[..., np.array(self.objects)[:, : len(self.effector)]]


def check_scene(objects: Any, effector: Any, size: int, names: tuple[str, ...] = ()) -> Scene:
    """Returns the scene of those arguments of `fit`, for `size` inputs, perhaps with `names`."""

    def listed(argument: str, value: Any) -> list[Any]:
        if isinstance(value, str) or not np.iterable(value) or not (items := list(value)):
            raise ValueError(f"`{argument}` must be a list that is not empty, not {value!r}.")
        return items

    def number(argument: str, columns: Any) -> tuple[int, ...]:
        return tuple(
            places((x,), names, "`inputs`")[0]
            if names and isinstance(x, str)
            else whole_number(f"{argument}[{place}]", x, 0, size - 1)
            for place, x in enumerate(listed(argument, columns))
        )

    given = [] if objects is None else listed("objects", objects)
    groups = tuple(number(f"objects[{place}]", x) for place, x in enumerate(given))
    hand = () if effector is None else number("effector", effector)
    if len(sizes := {len(x) for x in groups}) > 1:
        raise ValueError(f"`objects` must be alike, but they have {sorted(sizes)} columns.")
    if groups and len(groups[0]) < len(hand):
        raise ValueError(f"Each of `objects` must begin with a place of {len(hand)} columns.")
    if (counts := np.bincount([*sum(groups, hand), size])).max() > 1:
        raise ValueError(f"`objects` and `effector` name input column {counts.argmax()} twice.")
    return Scene(groups, hand)
