"""Model files. docs/formats.md describes them."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from compsmc.data.recordings import Layout
from compsmc.modular.arguments import checked_tempering
from compsmc.modular.cells import Elman
from compsmc.modular.fitted import FittedModel, Scaling, scalings
from compsmc.modular.network import Config, PyTree, init
from compsmc.modular.switching.em import Chain
from compsmc.training.files import read_arrays, write_arrays

FORMAT_VERSION = 3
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
    return {"params": model.params, "baselines": model.baselines, **rest}


def _blank_baselines(config: Config, arrays: dict[str, np.ndarray]) -> dict[str, Chain] | None:
    """Returns baselines of the shapes that `config` and the stored numbers of modules call for."""
    size, found = config.output_size, {}
    for name in ("ar1", "ar_hmm"):
        if (stored := arrays.get(f"baselines/{name}/transitions")) is not None:
            number = stored.shape[-1] if stored.ndim else 0
            weights = number, config.input_size + size + 1, size
            shapes = weights, (number, size, size), (number + 1, number), (size, size)
            found[name] = Chain(*(jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes))
    return found or None


def _notes(model: FittedModel) -> dict[str, Any]:
    return {
        "tempering": float(model.tempering),
        "layout": model.layout and dataclasses.asdict(model.layout),
        "module_names": list(model.module_names),
        "choices": model.choices,
    }


def _with_notes(model: FittedModel, record: dict[str, Any]) -> FittedModel:
    layout, config = record.get("layout"), model.config
    if layout is not None:
        fields: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in dict(layout).items()}
        layout = Layout(**fields)
        if (len(layout.columns), len(layout.inputs)) != (config.output_size, config.input_size):
            raise ValueError("its column names are not one for each column")
    return dataclasses.replace(
        model,
        tempering=checked_tempering(record.get("tempering", 1.0)),
        layout=layout,
        module_names=tuple(record.get("module_names", ())),
        choices=dict(record.get("choices", {})),
    )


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
    baselines = _blank_baselines(config, arrays)
    template = _contents(FittedModel(config, shapes, reference=reference, baselines=baselines))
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
    return FittedModel(
        config, tree["params"], *units, tree["reference"], baselines=tree["baselines"]
    )


def save(model: FittedModel, path: str | os.PathLike[str]) -> None:
    """Writes `model` to one file, atomically."""
    arrays = {name: np.asarray(leaf) for name, leaf in _named(_contents(model)).items()}
    try:
        _with_notes(_assemble(model.config, arrays), _notes(model))
    except ValueError as error:
        raise ValueError(
            f"This model would not load again, so it was not saved: {error}."
        ) from None
    config = {
        name: _describe_cell(value) if name in _CELL_FIELDS else np.asarray(value).item()
        for name, value in vars(model.config).items()
    }
    record = {"format_version": FORMAT_VERSION, "kind": _KIND, "config": config, **_notes(model)}
    write_arrays(Path(path), arrays, record)


def load(path: str | os.PathLike[str]) -> FittedModel:
    """Reads a model that `save` wrote. It imports and runs nothing that the file names."""
    arrays, record = read_arrays(Path(path))
    # Earlier versions lack only what has a default.
    if (version := record.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{path} has format version {version!r}, and this compsmc reads versions up to "
            f"{FORMAT_VERSION}. Upgrade compsmc."
        )
    try:
        if record["kind"] != _KIND:
            raise ValueError(f"it holds a model of the kind {record['kind']!r}")
        cells = {name: _build_cell(record["config"][name]) for name in _CELL_FIELDS}
        return _with_notes(_assemble(Config(**record["config"] | cells), arrays), record)
    except (KeyError, TypeError, ValueError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a valid model file: {reason}.") from error
