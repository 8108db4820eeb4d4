"""What a modular model's file holds. docs/formats.md describes it."""

import contextlib
import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from compsmc.data.arguments import checked_tempering, positive
from compsmc.data.recordings import Layout
from compsmc.data.sentinels import Sentinels
from compsmc.modular.fitted import FittedModel, get_scalings
from compsmc.modular.model.cells import CELLS
from compsmc.modular.model.config import Config, outputs_of
from compsmc.modular.model.delay_line import DelayLine
from compsmc.modular.model.emissions import EMISSIONS
from compsmc.modular.model.gates import GATES
from compsmc.modular.model.network import init
from compsmc.modular.model.records import Chain, PyTree
from compsmc.modular.model.scene import check_scene
from compsmc.modular.model.servo import Servo
from compsmc.modular.scaling import Scaling
from compsmc.training.files import named_leaves, tree_like

# A file picks a part from these tables by name. It can never name code to import.
_TABLES: dict[str, dict[str, Any]] = {
    "module_cell": CELLS | {"delay_line": DelayLine},
    "gate_cell": CELLS,
    "emission": EMISSIONS,
    "gate": GATES,
}


class MissingPart(Exception):
    """A file's model has a part of the user's own, which was not handed in."""


def _freeze_lists(value: Any) -> Any:
    return tuple(map(_freeze_lists, value)) if isinstance(value, list) else value


def _list_settings(part: Any) -> dict[str, Any]:
    """Returns those fields of `part` that JSON can hold."""
    found = {}
    for name in {field.name for field in dataclasses.fields(part)} - {"parent", "name"}:
        value = getattr(part, name)
        with contextlib.suppress(TypeError):
            plain = value.item() if isinstance(value, np.generic) else value
            found[name] = _freeze_lists(json.loads(json.dumps(plain)))
    return found


def _describe(part: Any, table: dict[str, Any]) -> Any:
    if part is None or isinstance(part, tuple):
        return part and [_describe(one, table) for one in part]
    settings = _list_settings(part)
    for name, kind in table.items():
        if type(part) is kind and kind(**settings) == part:
            return {**settings, "type": name}
    return {"type": "own", "class": type(part).__name__, "settings": settings}


def _build(field: str, description: Any, own: Sequence[Any]) -> Any:
    if description is None or isinstance(description, list):
        return description and tuple(_build(field, one, own) for one in description)
    name, settings = description["type"], description.get("settings", description)
    settings = {x: _freeze_lists(y) for x, y in settings.items() if (x, y) != ("type", name)}
    if name != "own":
        if name not in _TABLES[field]:
            raise ValueError(f"it names the unknown {field.split('_')[-1]} {name!r}")
        return _TABLES[field][name](**settings)
    for part in own:
        if type(part).__name__ == description["class"]:
            return dataclasses.replace(part, **settings)
    raise MissingPart(f"{field}={description['class']}(...)")


def _list_contents(model: FittedModel) -> PyTree:
    outputs, inputs = get_scalings(model)
    rest: dict[str, Any] = {"outputs": outputs, "inputs": inputs, "reference": model.reference}
    rest |= {"sentinels": model.sentinels, "stillness": model.stillness, "servo": model.servo}
    rest |= {"baselines": model.baselines, "groups": list(model.groups.values())}
    return {"params": model.params, **rest}


def _blank_baselines(config: Config, arrays: dict[str, np.ndarray]) -> dict[str, Chain] | None:
    """Returns baselines of the shapes that `config` and their modules and lags call for."""
    size, found = outputs_of(config).size, {}
    for name in ("ar1", "ar_hmm"):
        if (stored := arrays.get(f"baselines/{name}/weights")) is not None:
            number, width, _ = (*stored.shape, 0, 0, 0)[:3]
            lags = max(width - config.input_size - 1, 0) // size
            weights = np.zeros((number, config.input_size + lags * size + 1, size))
            chain = Chain(weights, None, np.zeros((number + 1, number)), None)
            if f"baselines/{name}/covariance" in arrays:
                covariance = np.zeros((number, size, size))
                found[name] = chain._replace(covariance=covariance, before=np.eye(size))
            else:
                found[name] = chain._replace(own=outputs_of(config).init(number))
    return found or None


def pack(model: FittedModel) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Returns the arrays and the record of `model`."""
    arrays = {name: np.asarray(leaf) for name, leaf in named_leaves(_list_contents(model)).items()}
    config = {
        name: _describe(value, _TABLES[name]) if name in _TABLES else np.asarray(value).item()
        for name, value in vars(model.config).items()
    }
    record = {
        "config": config,
        "tempering": float(model.tempering),
        "layout": model.layout and dataclasses.asdict(model.layout),
        "module_names": model.module_names,
        "choices": model.choices,
        "segment_length": float(model.segment_length),
        "groups": list(model.groups),
        "scene": [x or None for x in dataclasses.astuple(model.scene)],
        "tolerance": float(model.tolerance),
    }
    return arrays, json.loads(json.dumps(record))


def own_parts(model: FittedModel) -> tuple[Any, ...]:
    """Returns all that `unpack` may need to be handed."""
    config = model.config
    return *config.emissions, config.gate, config.module_cell, config.gate_cell


def unpack(
    arrays: dict[str, np.ndarray], record: dict[str, Any], own: Sequence[Any] = ()
) -> FittedModel:
    """Undoes `pack`, given the user's `own` parts. What earlier formats lack has a default."""
    fields, names = record["config"], record.get("groups", [])
    config = Config(**fields | {x: _build(x, fields[x], own) for x in _TABLES if x in fields})
    objects, effector = record.get("scene", (None, None))
    scene = check_scene(objects, effector, config.input_size)
    size, width = config.output_size, 2 * len(scene.effector)
    servo = Servo(*map(np.zeros, ((width, size), (size,), (), ())))
    rows, sentinels = np.size(arrays.get("reference", ())) // 3, Sentinels(*np.zeros((3, size)))
    blank = FittedModel(
        config,
        jax.eval_shape(lambda: init(jax.random.key(0), config)),
        reference=np.zeros((max(rows, 1), 3)) if "reference" in arrays else None,
        sentinels=sentinels if "sentinels/low" in arrays else None,
        stillness=np.zeros(arrays["stillness"].size) if "stillness" in arrays else None,
        servo=servo if "servo/gains" in arrays else None,
        baselines=_blank_baselines(config, arrays),
        groups=dict.fromkeys(names, Scaling(*np.zeros((2, config.output_size)))),
    )
    tree, layout = tree_like(_list_contents(blank), arrays), record.get("layout")
    if layout is not None:
        layout = Layout(**{name: _freeze_lists(value) for name, value in dict(layout).items()})
        if (len(layout.columns), len(layout.inputs)) != (config.output_size, config.input_size):
            raise ValueError("its column names are not one for each column")
    choices = dict(record.get("choices", {}))
    lengths = (choices.get(x, 10) for x in ("segment_length", "mean_segment_found"))
    return FittedModel(
        *(config, tree["params"], tree["outputs"], tree["inputs"], tree["reference"]),
        tempering=checked_tempering(record.get("tempering", 1.0)),
        layout=layout,
        module_names=tuple(record.get("module_names", ())),
        choices=choices,
        segment_length=positive("segment_length", record.get("segment_length", max(lengths))),
        sentinels=tree["sentinels"],
        stillness=tree["stillness"],
        scene=scene,
        servo=tree["servo"],
        tolerance=positive("tolerance", record.get("tolerance", blank.tolerance)),
        baselines=tree["baselines"],
        groups=dict(zip(names, tree["groups"], strict=True)),
    )
