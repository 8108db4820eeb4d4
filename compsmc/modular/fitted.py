"""A trained model, with the scaling between the data's units and its own."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from compsmc.data.episodes import Episodes, gather
from compsmc.data.recordings import Layout, Recordings
from compsmc.modular.network import Config, Params
from compsmc.modular.switching.em import Chain


class Scaling(NamedTuple):
    """The model sees (value - offset) / scale.

    Attributes:
        offset: [columns] float64.
        scale: [columns] float64, positive.
    """

    offset: np.ndarray
    scale: np.ndarray

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Takes `values` [..., columns] from the data's units to the model's, as float32."""
        return np.divide(values - self.offset, self.scale, out=np.empty(values.shape, np.float32))

    def undo(self, values: np.ndarray) -> np.ndarray:
        """Takes `values` [..., columns] from the model's units to the data's."""
        return values * self.scale + self.offset


def standardising(values: np.ndarray) -> Scaling:
    """Returns the scaling that gives each column of `values` [S, columns] mean 0 and variance 1."""
    seen = np.ma.masked_invalid(values)
    offset, scale = np.ma.filled(seen.mean(axis=0), 0), np.ma.filled(seen.std(axis=0), 0)
    # The spread of a constant column is only rounding.
    return Scaling(offset, np.where(scale > 1e-12 * np.abs(offset), scale, 1))


@dataclasses.dataclass(frozen=True, eq=False)
class FittedModel:
    """What `fit` and `load` return. `FittedModel(config, params)` wraps parameters of your own.

    Attributes:
        config: the architecture.
        params: for the functions of `compsmc.modular`, which work in the model's units.
        output_scaling: of `ys`, or None for none.
        input_scaling: of `inputs`, or None for none.
        reference: [R, 3] how well familiar episodes are explained, from `calibrate`; or None.
        tempering: the factor on the log-density of y under which `infer` finds labels.
        layout: the names of the columns and how they were read, if they came from `read`.
        module_names: of the first modules, if anchors named them.
        choices: what `fit` picked and found.
        baselines: the "ar1" and "ar_hmm" that `score` shows beside the model, or None.
    """

    config: Config
    params: Params = dataclasses.field(repr=False)
    output_scaling: Scaling | None = dataclasses.field(default=None, repr=False)
    input_scaling: Scaling | None = dataclasses.field(default=None, repr=False)
    reference: np.ndarray | None = dataclasses.field(default=None, repr=False)
    _: dataclasses.KW_ONLY
    tempering: float = 1.0
    layout: Layout | None = None
    module_names: tuple[str, ...] = ()
    choices: dict[str, Any] = dataclasses.field(default_factory=dict)
    baselines: dict[str, Chain] | None = dataclasses.field(default=None, repr=False)


def with_choices(model: FittedModel) -> FittedModel:
    """Returns `model` with its architecture and tempering at the head of its `choices`."""
    names = ("num_modules", "noise", "reset", "transitions")
    head = {name: getattr(model.config, name) for name in names} | {"tempering": model.tempering}
    return dataclasses.replace(model, choices=head | model.choices | head)


def scalings(model: FittedModel) -> tuple[Scaling, Scaling]:
    """Returns the scalings of the outputs and the inputs."""
    if not isinstance(model, FittedModel):
        raise TypeError(f"`model` must come from `fit` or `load`, not be a {type(model).__name__}.")
    outputs, inputs = model.config.output_size, model.config.input_size
    return (
        model.output_scaling or Scaling(np.zeros(outputs), np.ones(outputs)),
        model.input_scaling or Scaling(np.zeros(inputs), np.ones(inputs)),
    )


def scaled(name: str, values: np.ndarray, scaling: Scaling) -> np.ndarray:
    """Returns the argument `name` [S, columns] in the model's units, if its columns are right."""
    found, wanted = values.shape[-1], len(scaling.scale)
    if found != wanted:
        raise ValueError(
            f"`{name}` has {found or 'no'} columns, but the model takes {wanted or 'none'}."
        )
    return scaling.apply(values)


def matched(model: FittedModel, ys: Any, inputs: Any, lengths: Any) -> Episodes:
    """Checks the user's episodes. The columns of `Recordings` are put in the model's order."""
    scalings(model)
    if isinstance(ys, Recordings) and model.layout is not None:
        ys = ys.laid_out(model.layout)
    return gather(ys, inputs, lengths)


def in_model_units(model: FittedModel, episodes: Episodes) -> Episodes:
    """Returns `episodes` as the model sees them."""
    output_scaling, input_scaling = scalings(model)
    return episodes._replace(
        ys=scaled("ys", episodes.ys, output_scaling),
        inputs=scaled("inputs", episodes.inputs, input_scaling),
    )
