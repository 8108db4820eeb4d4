"""The one training loop: progress bar, log, checkpoints, and a stop on a non-finite loss."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array
from tqdm.auto import tqdm

from compsmc.training.checkpoints import Checkpoints, Log, described, fingerprint
from compsmc.training.devices import leaders_arrays, leads
from compsmc.training.steps import Objective, PyTree, advance, advance_quickly, begin

_LOG_ENTRIES = 50
_SECONDS_A_CALL = 1.0
_SECONDS_BETWEEN_SAVES = 5.0


class TrainingDiverged(FloatingPointError):
    """Training met a non-finite loss or gradient.

    Attributes:
        last_good: the latest model (or bare parameters) whose loss was finite.
    """

    def __init__(self, message: str, last_good: Any = None) -> None:
        super().__init__(message)
        self.last_good = last_good


def train(
    key: Array,
    objective: Objective,
    params: PyTree,
    data: PyTree,
    *,
    monitor: Callable[[PyTree], dict[str, Any]] | None = None,
    stop: Callable[[Log], bool] | None = None,
    patience: int | None = None,
    checkpoint_dir: Path | None = None,
    label: str | None = None,
    small: bool = False,
    at_once: int | None = None,
) -> tuple[PyTree, Log]:
    """Minimises `objective`. A run that resumes from `checkpoint_dir` ends as an unbroken one does.

    Args:
        key: a typed key. A step's randomness depends on it and the step's number alone. With S
            keys, S runs go side by side: `params`, `data` and the logged losses lead with [S].
        objective: the loss, the optimiser and the budget.
        params: where to start.
        data: a pytree of arrays for the loss.
        monitor: figures to log about the parameters. They have no effect on training.
        stop: says, from a log of at least one entry, whether to end early.
        patience: for early stopping: it ends after this many log entries without a new low in the
            monitor's figure "held_out", and returns the parameters of that low.
        checkpoint_dir: where to keep the latest checkpoint, or None.
        label: the progress bar's text, or None for no bar.
        small: whether the loss is of many small operations, and so is to be `compiled`.
        at_once: as for `advance`.

    Returns:
        The parameters, and up to 50 log entries: `step`, the mean `loss` since the entry before,
        and the monitor's figures.

    Raises:
        TrainingDiverged: with the last good parameters.
    """

    def since_best(log: Log) -> int:
        return len(log) - 1 - int(np.nanargmin([entry["held_out"] for entry in log] + [math.inf]))

    def stops(log: Log) -> bool:
        return bool(log and ((stop and stop(log)) or (patience and since_best(log) >= patience)))

    progress = begin(objective, params, key)
    progress = progress._replace(best=progress.params if patience else None)
    log: Log = []
    store = None
    if checkpoint_dir is not None:
        # Not the parameters' values: a random start is rounded otherwise on another machine.
        shapes = [np.array(np.shape(leaf), np.int64) for leaf in jax.tree.leaves(params)]
        run = fingerprint(described(objective), (jax.random.key_data(key), shapes, data))
        store = Checkpoints(checkpoint_dir, run)
        progress, log = store.restore(progress)

    progress, data = leaders_arrays(progress), jax.device_put(data)
    total, step = objective.num_steps, int(progress.step)
    interval = math.ceil(total / _LOG_ENTRIES)
    stride, saved_at = 1, time.monotonic()
    move = advance_quickly if small else advance
    hidden = label is None or not leads()
    with tqdm(total=total, initial=step, desc=label, disable=hidden, mininterval=1) as bar:
        while True:
            next_entry = min((step // interval + 1) * interval, total)
            until = step if stops(log) else min(step + stride, next_entry)
            # Clocks differ, and every process must take the same steps.
            if (until := int(leaders_arrays(np.int32(until)))) == step:
                break
            began = time.monotonic()
            try:
                # Through the host, so that a fresh, a resumed and a running state compile alike.
                given = progress._replace(best=None), key, data, np.int32(until), at_once
                after = jax.device_get(move(objective, *given))._replace(best=progress.best)
                entries = []
                if after.step == next_entry:
                    loss = after.loss_total.astype(np.float64) / ((next_entry - 1) % interval + 1)
                    figures = monitor(after.params) if monitor else {}
                    entries = [{"step": next_entry, "loss": loss.tolist(), **figures}]
                    after = after._replace(loss_total=np.zeros_like(after.loss_total))
                    if patience and not since_best(log + entries):
                        after = after._replace(best=after.params)
                    bar.set_postfix(loss=f"{loss.mean():.3f}", refresh=False)
            except KeyboardInterrupt:
                if store:
                    store.save(progress, log)
                raise
            progress, log = after, log + entries
            now, diverged = time.monotonic(), progress.step < until
            ended = until == total or stops(log)
            if store and (diverged or ended or now - saved_at > _SECONDS_BETWEEN_SAVES):
                store.save(progress, log)
                saved_at = now
            if diverged:
                raise TrainingDiverged(
                    f"The loss or its gradient was not finite at step {progress.step + 1} of "
                    f"{total}, so training stopped, keeping the last good model. "
                    "Look for extreme values in the data, or lower the learning rate.",
                    progress.last_good,
                )
            bar.update(until - step)
            stride = max(1, int((until - step) * _SECONDS_A_CALL / max(now - began, 1e-3)))
            step = until
    return progress.best if patience else progress.params, log
