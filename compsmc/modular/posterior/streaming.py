"""A causal filter that takes one frame at a time, in constant memory."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from compsmc.data.arguments import checked_seed, checked_tempering
from compsmc.modular.fitted import FittedModel, check_groups, scaling_of, take
from compsmc.modular.posterior.chunks import Chunk, Memory, advance
from compsmc.modular.posterior.decoders.merging import Merging
from compsmc.modular.posterior.inference import OVERFLOW


def _wrap_frame(row: Any) -> Any:
    """Returns a frame as an episode of one, which `infer` would take too."""
    row = row._asdict() if hasattr(row, "_asdict") else row
    if isinstance(row, Mapping | pd.Series):
        # A row of a table has its whole numbers as floats.
        row = pd.DataFrame([dict(row)])
        row = row.astype(row.select_dtypes("floating").convert_dtypes().dtypes)
    row = [row] if isinstance(row, str) else row
    if np.shape(row)[:-1] != (1,) * isinstance(row, pd.DataFrame) or not np.ndim(row):
        raise ValueError("`update` takes one frame: `y` of shape [D], and `inputs` [U] or None.")
    return row if isinstance(row, pd.DataFrame) else [list(row)]


@dataclasses.dataclass(frozen=True, eq=False)
class Stream:
    """A filter between two frames, from `stream`. An update leaves it as it is.

    Attributes:
        probabilities: [N] p(module now | the frames so far), or None before the first.
        tempering: the factor on the log-density of y behind them.
    """

    probabilities: np.ndarray | None
    tempering: float
    _model: FittedModel = dataclasses.field(repr=False)
    _advance: Any = dataclasses.field(repr=False)
    _memory: Memory | None = dataclasses.field(repr=False)

    def update(self, y: Any, inputs: Any = None) -> "Stream":
        """Returns the filter after the frame `y` [D], NaN where missing, with `inputs` [U].

        Either may be a named row: a dictionary, a Series, a named tuple or a DataFrame of one row.
        """
        y, inputs = _wrap_frame(y), None if inputs is None else _wrap_frame(inputs)
        if inputs is not None and isinstance(y, list) != isinstance(inputs, list):
            y, inputs = (pd.DataFrame(x) for x in (y, inputs))
        frame = take(self._model, [y], None if inputs is None else [inputs]).episodes
        chunk = Chunk(frame.ys[None], frame.inputs[None], frame.lengths)
        memory, report = self._advance(self._memory, chunk)
        if not np.isfinite(report.increment).all():
            raise ValueError(f"The model finds this frame impossible: {OVERFLOW}")
        probabilities = np.asarray(report.children)[0, 0].sum(axis=0)
        return dataclasses.replace(self, probabilities=probabilities, _memory=memory)


def stream(
    model: FittedModel,
    *,
    seed: int = 0,
    num_particles: int | None = None,
    tempering: float | None = None,
    group: Any = None,
) -> Stream:
    """Returns a filter before an episode's first frame, whose `group` the model must know.

    The other options are those of `infer`, and so are the probabilities: the `filtered` of its
    method "merge". With a `feedback` above 1, a very long episode's first frames differ a little.
    """
    scaling = scaling_of(model, group)
    check_groups(model, None, group)
    tempering = checked_tempering(model.tempering if tempering is None else tempering)
    kind = Merging(num_particles).make_filter(model.config, None)
    key = jax.random.key(checked_seed(seed))
    given = kind, jax.device_put(model.params), np.float32(tempering), key
    model = dataclasses.replace(model, output_scaling=scaling, groups={})
    return Stream(None, tempering, model, functools.partial(advance, *given), None)
