"""Many series that share a model."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from compsmc import filter as smc
from compsmc.estimate.parameters import PyTree

_GRIDS = " If the inputs come from `time_grid`, give it the same `max_substeps` for each."


@dataclasses.dataclass(frozen=True)
class Panel:
    """Independent series of any lengths, to pass as `ys`. The devices share them out.

    Series are padded to the longest. Devices share out the series and starts for gradients and
    likelihoods, the starts for IF2, and the chains for posteriors.

    Attributes:
        ys: U series, each [T_i, ...].
        inputs: their inputs, each [T_i, ...], or None.
        own: the keys of `params` that each series has for itself. Those are [U, ...], and the
            model sees one row. The other parameters are shared.
    """

    ys: Sequence[PyTree]
    inputs: Sequence[PyTree] | None = None
    own: Sequence[str] = ()


def _find_length(**series: PyTree) -> int:
    """Returns the number of steps, on which the named arguments must agree."""
    shapes = {name: [x.shape for x in jax.tree.leaves(tree)] for name, tree in series.items()}
    lengths = {shape[0] if shape else 0 for some in shapes.values() for shape in some}
    if len(lengths) != 1 or 0 in lengths or not next(iter(shapes.values())):
        found = ", ".join(f"`{name}` has shapes {some}" for name, some in shapes.items())
        raise ValueError(f"A series needs one length, of at least 1, but {found}.")
    return lengths.pop()


def stack_series(panel: Panel) -> tuple[PyTree, PyTree, np.ndarray]:
    """Returns ys and inputs [U, T, ...], padded with their last rows, and the lengths [U]."""
    count = len(panel.ys)
    inputs = [None] * count if panel.inputs is None else panel.inputs
    if not count or len(inputs) != count:
        raise ValueError(f"The panel has {count} series, and inputs for {len(inputs)}.")
    rows, lengths = [], []
    for unit, pair in enumerate(zip(panel.ys, inputs, strict=True)):
        names = [name + (f"[{unit}]" if count > 1 else "") for name in ("ys", "inputs")]
        rows.append(tuple(map(smc.as_arrays, pair, names)))
        lengths.append(_find_length(**dict(zip(names, rows[-1], strict=True))))
    longest = max(lengths)
    rows = [
        jax.tree.map(lambda x, n=n: np.asarray(x)[np.minimum(np.arange(longest), n - 1)], row)
        for row, n in zip(rows, lengths, strict=True)
    ]
    if len({jax.tree.structure(row) for row in rows}) > 1:
        raise ValueError(f"The panel's series, and their inputs, must have one structure.{_GRIDS}")

    def stack(*leaves: np.ndarray) -> np.ndarray:
        if len(shapes := {leaf.shape[1:] for leaf in leaves}) > 1:
            raise ValueError(
                f"The panel's steps must have one shape, not {sorted(shapes)}.{_GRIDS}"
            )
        return np.stack(leaves)

    ys, inputs = jax.tree.map(stack, *rows)
    return ys, inputs, np.array(lengths)
