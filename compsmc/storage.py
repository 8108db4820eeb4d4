"""Model files, of every kind. docs/formats.md describes them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compsmc.modular import storage as modular
from compsmc.modular.fitted import FittedModel
from compsmc.modular.posterior import task
from compsmc.recomp import storage as recomp
from compsmc.recomp.model import Model
from compsmc.training.files import read_arrays, write_arrays

if TYPE_CHECKING:
    from compsmc.estimate import Fit

FORMAT_VERSION = 6
_KINDS: dict[str, Any] = {"modular": modular, "recomp": recomp, "task": task}


def _unpack(kind: str, arrays: dict[str, Any], record: dict[str, Any], own: Sequence[Any]) -> Any:
    if kind not in _KINDS:
        raise ValueError(f"it holds a model of the kind {kind!r}")
    return _KINDS[kind].unpack(arrays, record, *[own] * (kind == "modular"))


def save(model: "FittedModel | Model | task.Task | Fit", path: str | os.PathLike[str]) -> None:
    """Writes a modular or a recomp `model`, a task or a `Fit` to one file, atomically."""
    if not isinstance(model, FittedModel | Model | task.Task):
        from compsmc.estimate import storage as estimate  # here, because it takes a second to load

        arrays, record = estimate.pack(model)
        return write_arrays(
            Path(path), arrays, {"format_version": FORMAT_VERSION, "kind": "fit", **record}
        )
    kind = "recomp" if isinstance(model, Model) else "modular"
    kind = "task" if isinstance(model, task.Task) else kind
    arrays, record = _KINDS[kind].pack(model)
    try:
        own = modular.own_parts(model) if isinstance(model, FittedModel) else ()
        _unpack(kind, arrays, record, own)
    except ValueError as error:
        raise ValueError(
            f"This model would not load again, so it was not saved: {error}."
        ) from None
    write_arrays(Path(path), arrays, {"format_version": FORMAT_VERSION, "kind": kind, **record})


def load(
    path: str | os.PathLike[str],
    *,
    emission: Any = None,
    gate: Any = None,
    module_cell: Any = None,
    gate_cell: Any = None,
    **fitted_with: Any,
) -> Any:
    """Returns the `FittedModel`, `recomp.Model`, `Task` or `estimate.Fit` that `save` wrote.

    It imports and runs nothing that the file names. So a part of your own has to be handed in, as
    it was to `fit`. Those of its fields that are numbers or text are set from the file.

    To resume or profile a `Fit`, hand in its `model`, `ys` and any `inputs`. Add the start `params`
    if they hold more than dicts, lists and tuples, and a `method` or `filter_options` of your own.
    """
    arrays, record = read_arrays(Path(path))
    if (version := record.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{path} has format version {version!r}, and this compsmc reads versions up to "
            f"{FORMAT_VERSION}. Upgrade compsmc."
        )
    if record.get("kind") == "fit":
        from compsmc.estimate import storage as estimate

        try:
            return estimate.unpack(arrays, record, **fitted_with)
        except estimate.MissingArgument as name:
            raise ValueError(f"Hand in `{name}` as it was when {path} was fitted.") from None
        except KeyError as error:
            raise ValueError(f"{path} is not a valid file of a fit: it lacks {error}.") from error
    if fitted_with:
        raise TypeError(f"{path} holds no `estimate.Fit`, so `load` takes no {[*fitted_with]}.")
    several = emission.values() if isinstance(emission, dict) else emission
    emissions = several if isinstance(emission, dict | list | tuple) else [emission]
    try:
        return _unpack(record["kind"], arrays, record, (*emissions, gate, module_cell, gate_cell))
    except modular.MissingPart as error:
        raise ValueError(
            f"{path} holds a model with a part of your own, and a file holds no code. "
            f"Hand it in: compsmc.load(path, {error})."
        ) from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a valid model file: {reason}.") from error
