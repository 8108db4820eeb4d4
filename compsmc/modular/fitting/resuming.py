"""What a search hands to training, kept with the checkpoints.

The search's result depends on rounding, and changes when the search improves. With it on disk, a
run goes on under another release or on another machine, and does not search again.
"""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from flax.traverse_util import unflatten_dict

from compsmc.modular import storage
from compsmc.modular.fitted import FittedModel
from compsmc.training.checkpoints import FORMAT_VERSION, check_run, described, fingerprint
from compsmc.training.files import from_leader, named_leaves, read_arrays, write_arrays

_FOUND = "found/"


class Beginning(NamedTuple):
    """Where training begins.

    Attributes:
        model: with the parameters to start from.
        found: nested dictionaries of whatever other arrays training needs from the search.
    """

    model: FittedModel
    found: dict[str, Any]


def _text(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(_text, value))
    return (
        type(value).__name__ + described(value) if dataclasses.is_dataclass(value) else str(value)
    )


def remembered(
    search: Callable[[], Beginning],
    folder: str | os.PathLike[str] | None,
    options: dict[str, Any],
    data: Any,
    parts: Sequence[Any] = (),
) -> Beginning:
    """Returns what `search` finds, or what it found before for the same `options` and `data`.

    Options that are None are passed over, so a later release can add one. `parts` holds any of
    the user's own that the model may have.
    """
    if folder is None:
        return search()
    given = (f"{name}={_text(x)}" for name, x in sorted(options.items()) if x is not None)
    path, run = Path(folder, "beginning.safetensors"), fingerprint(", ".join(given), data)
    if from_leader(path):
        arrays, record = read_arrays(path)
        check_run(path.parent, record, run)
        if "config" in record:
            names = [name for name in arrays if name.startswith(_FOUND)]
            found = {name.removeprefix(_FOUND): arrays.pop(name) for name in names}
            return Beginning(
                storage.unpacked(arrays, record, parts), unflatten_dict(found, sep="/")
            )

    beginning = search()
    arrays, record = storage.packed(beginning.model)
    arrays |= {_FOUND + name: x for name, x in named_leaves(beginning.found).items()}
    notes = {"format_version": FORMAT_VERSION, "kind": "beginning", "run": run}
    write_arrays(path, arrays, record | notes)
    return beginning
