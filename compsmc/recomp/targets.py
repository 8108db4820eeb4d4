"""Drawings as the networks take them: checked, padded and batched."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm.auto import tqdm

from compsmc.data.episodes import MAX_CELLS, tables
from compsmc.data.handwriting.drawings import MAX_STEPS, Drawings
from compsmc.training.devices import mesh, on_accelerator

_STEPS_AT_ONCE = 2**11
_ACCELERATOR_STEPS_AT_ONCE = 2**16


class Targets(NamedTuple):
    """B drawings, padded to T steps.

    Attributes:
        steps: [B, T, 3] dx, dy and the lift; NaN where unobserved, and in the padding.
        lengths: [B]
    """

    steps: Any
    lengths: Any

    def over(self, scale: float) -> "Targets":
        """Returns the drawings in units of `scale`."""
        return self._replace(steps=self.steps / np.array([scale, scale, 1], np.float32))


def padded_length(length: int) -> int:
    """Rounds up to a multiple of 16, and past 64 to a power of 2, so that few shapes compile."""
    return -(-length // 16) * 16 if length <= 64 else 2 ** (length - 1).bit_length()


def gather(drawings: Any, name: str = "drawings", gaps_allowed: bool = True) -> Targets:
    """Checks the argument `name`: `Drawings`, or B arrays [T, 2] or [T, 3] of steps."""
    given = drawings.steps() if isinstance(drawings, Drawings) else drawings
    parts = tables(name, given, None, gaps_allowed=True)
    lengths = np.array([len(part) for part in parts], np.int32)
    if parts[0].shape[1] not in (2, 3):
        raise ValueError(
            f"`{name}` has {parts[0].shape[1]} columns. It takes dx and dy, and may have a third "
            "that is 1 where the pen is lifted."
        )
    if lengths.max() > MAX_STEPS or 3 * len(parts) * int(lengths.max()) > MAX_CELLS:
        raise ValueError(
            f"`{name}[{lengths.argmax()}]` has {lengths.max():,} steps. The limits are "
            f"{MAX_STEPS:,} a drawing, and {MAX_CELLS // 3:,} for all when padded to the longest."
        )
    steps = np.full((len(parts), padded_length(int(lengths.max())), 3), np.nan, np.float32)
    for index, part in enumerate(parts):
        missing = np.isnan(part[:, :2])
        if missing.all() or (missing.any() and not gaps_allowed):
            step = np.argwhere(missing)[0, 0]
            need = "some observed step" if gaps_allowed else "every step"
            raise ValueError(f"`{name}[{index}]` is NaN at step {step}, and this needs {need}.")
        if np.any((part[:, 2:] < 0) | (part[:, 2:] > 1)):
            raise ValueError(f"The third column of `{name}[{index}]`, the lift, must be 0 or 1.")
        steps[index, : len(part), 2] = 0
        steps[index, : len(part), : part.shape[1]] = part
    return Targets(steps, lengths)


def labels_of(drawings: Any, labels: Sequence[str] | None, count: int) -> list[str]:
    """Returns the argument `labels`, or else those that `drawings` come with."""
    if labels is None and not isinstance(drawings, Drawings):
        raise ValueError("Arrays of steps need `labels`: a name for each drawing.")
    names = [str(label) for label in (drawings.labels if labels is None else labels)]
    if len(names) != count:
        raise ValueError(f"There are {count} drawings, but {len(names)} labels.")
    return names


def in_batches(job: Callable[..., Any], rows: Any, length: int, label: str | None = None) -> Any:
    """Returns `job` of the pytree `rows` [B, ...], of `length` steps each, a batch at a time.

    Batch sizes are powers of 2, so that any B compiles a bounded number of times.
    """
    count = len(jax.tree.leaves(rows)[0])
    room = mesh().size * (_ACCELERATOR_STEPS_AT_ONCE if on_accelerator() else _STEPS_AT_ONCE)
    most, parts, first = 2 ** max((room // length).bit_length() - 1, 0), [], 0
    with tqdm(total=count, desc=label, unit="drawing", disable=label is None) as bar:
        while first < count:
            size = min(most, 2 ** (count - first - 1).bit_length())
            chosen = np.minimum(np.arange(first, first + size), count - 1)
            parts.append(jax.device_get(job(jax.tree.map(lambda x, at=chosen: x[at], rows))))
            bar.update(min(size, count - first))
            first += size
    return jax.tree.map(lambda *pieces: np.concatenate(pieces)[:count], *parts)
