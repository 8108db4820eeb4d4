"""Model files. docs/formats.md describes them."""

import os
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from compsmc.modular.cells import Elman
from compsmc.modular.fitted import FittedModel, Scaling, scalings
from compsmc.modular.network import Config, PyTree, init
from compsmc.training.files import read_arrays, write_arrays

FORMAT_VERSION = 2
_KIND = "modular"

# A file picks a cell from this table by name. It can never name code to import.
_CELLS: dict[str, tuple[type[nn.RNNCellBase], tuple[str, ...]]] = {
    "elman": (Elman, ("features", "activation", "init_scale")),
    "gru": (nn.GRUCell, ("features",)),
    "lstm": (nn.LSTMCell, ("features",)),
}
_CELL_FIELDS = ("module_cell", "gate_cell")


def _describe_cell(cell: nn.RNNCellBase) -> dict[str, Any]:
    for name, (kind, fields) in _CELLS.items():
        if type(cell) is kind:
            settings = {field: np.asarray(getattr(cell, field)).item() for field in fields}
            if kind(**settings) == cell:
                return {"type": name, **settings}
    raise ValueError(
        f"A model file cannot describe this {type(cell).__name__}: it holds Elman cells, and "
        "Flax's GRUCell and LSTMCell with default settings. Store `model.params` yourself."
    )


def _build_cell(description: dict[str, Any]) -> nn.RNNCellBase:
    if description["type"] not in _CELLS:
        raise ValueError(f"it names the unknown cell {description['type']!r}")
    kind, fields = _CELLS[description["type"]]
    return kind(**{field: description[field] for field in fields})


def _contents(model: FittedModel) -> PyTree:
    outputs, inputs = scalings(model)
    rest = {"outputs": outputs, "inputs": inputs, "reference": model.reference}
    return {"params": model.params, **rest}


def _named(tree: PyTree) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _assemble(config: Config, arrays: dict[str, np.ndarray]) -> FittedModel:
    """Returns the model of `arrays`, if they are what `config` calls for."""
    shapes = jax.eval_shape(lambda: init(jax.random.key(0), config))
    reference = None
    if "reference" in arrays:
        reference = np.zeros((max(arrays["reference"].size // 3, 1), 3))
    template = _contents(FittedModel(config, shapes, reference=reference))
    wanted = _named(template)
    if odd := sorted(wanted.keys() ^ arrays.keys()):
        raise ValueError(f"the arrays {odd} are missing or unexpected")
    for name, array in arrays.items():
        if array.shape != wanted[name].shape:
            raise ValueError(f"{name} has shape {array.shape}, not {wanted[name].shape}")
        if array.dtype.kind != "f" or not np.isfinite(array).all():
            raise ValueError(f"{name} does not hold finite floating-point numbers")
    tree = jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in wanted])
    units = Scaling(*tree["outputs"]), Scaling(*tree["inputs"])
    return FittedModel(config, tree["params"], *units, tree["reference"])


def save(model: FittedModel, path: str | os.PathLike[str]) -> None:
    """Writes `model` to one file, atomically."""
    arrays = {name: np.asarray(leaf) for name, leaf in _named(_contents(model)).items()}
    try:
        _assemble(model.config, arrays)
    except ValueError as error:
        raise ValueError(
            f"This model would not load again, so it was not saved: {error}."
        ) from None
    config = {
        name: _describe_cell(value) if name in _CELL_FIELDS else np.asarray(value).item()
        for name, value in vars(model.config).items()
    }
    record = {"format_version": FORMAT_VERSION, "kind": _KIND, "config": config}
    write_arrays(Path(path), arrays, record)


def load(path: str | os.PathLike[str]) -> FittedModel:
    """Reads a model that `save` wrote. It imports and runs nothing that the file names."""
    arrays, record = read_arrays(Path(path))
    # Version 1 lacks only what has a default.
    if (version := record.get("format_version")) not in (1, FORMAT_VERSION):
        raise ValueError(
            f"{path} has format version {version!r}, and this compsmc reads versions up to "
            f"{FORMAT_VERSION}. Upgrade compsmc."
        )
    try:
        if record["kind"] != _KIND:
            raise ValueError(f"it holds a model of the kind {record['kind']!r}")
        cells = {name: _build_cell(record["config"][name]) for name in _CELL_FIELDS}
        return _assemble(Config(**record["config"] | cells), arrays)
    except (KeyError, TypeError, ValueError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a valid model file: {reason}.") from error
