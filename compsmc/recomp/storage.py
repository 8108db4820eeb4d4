"""What a recomp model's file holds. docs/formats.md describes it."""

from typing import Any

import jax
import numpy as np

from compsmc.data.arguments import positive, whole_number
from compsmc.data.handwriting.drawings import MAX_STEPS
from compsmc.recomp import ink
from compsmc.recomp.generator import Generator, initial_params
from compsmc.recomp.model import Model, Prior
from compsmc.training.files import named_leaves, tree_like

_FIELDS = ("code_size", "features", "pen", "init_scale")


def pack(model: Model) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Returns the arrays and the record of `model`."""
    if type(model.cell) is not Generator:
        raise ValueError("A model file holds only a `Generator`. Store `model.params` yourself.")
    tree = {"params": model.params, "encoder": model.encoder, "prior": model.prior}
    return {name: np.asarray(leaf) for name, leaf in named_leaves(tree).items()}, {
        "cell": {name: np.asarray(getattr(model.cell, name)).item() for name in _FIELDS},
        "names": list(model.names),
        "lengths": np.asarray(model.lengths).tolist(),
        "scale": float(model.scale),
    }


def unpack(arrays: dict[str, np.ndarray], record: dict[str, Any]) -> Model:
    """Undoes `pack`."""
    cell, names = Generator(**{name: record["cell"][name] for name in _FIELDS}), record["names"]
    lengths = [whole_number("lengths", length, most=MAX_STEPS) for length in record["lengths"]]
    if not len(names) == len(lengths) == len({name for name in names if isinstance(name, str)}):
        raise ValueError("its concepts do not each have a length, and a name of their own")
    width = whole_number("code_size", cell.code_size)
    whole_number("features", cell.features)

    def blank(*shape: int) -> Any:
        return jax.ShapeDtypeStruct(shape, np.float32)

    template = {
        "params": jax.eval_shape(lambda: initial_params(cell, len(names), jax.random.key(0)))
    }
    if "encoder" in arrays:
        template["encoder"] = blank(max(arrays["encoder"].size // width // 4, 1) * 4 + 1, width)
    if "prior/centre" in arrays:
        template["prior"] = Prior(blank(ink.SIZE), blank(ink.SIZE, ink.SIZE))
    return Model(
        cell=cell,
        names=tuple(names),
        lengths=np.array(lengths, np.int32),
        scale=positive("scale", record["scale"]),
        **tree_like(template, arrays),
    )
