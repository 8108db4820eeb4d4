"""Checkpoints of a run in progress. Orbax makes each one appear whole or not at all."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any, TypeAlias

import jax
import numpy as np

from compsmc.training.devices import leaders_record, leads
from compsmc.training.steps import Progress, PyTree

Log: TypeAlias = list[dict[str, Any]]

FORMAT_VERSION = 1


def described(settings: Any) -> str:
    """Returns a text that tells `settings` from others, and that a later release gives too.

    It leaves out the names of classes and the fields that are at their defaults, so either can come
    and go. A default that changes needs a new format version.
    """
    if not dataclasses.is_dataclass(settings):
        if callable(settings):
            return getattr(settings, "__name__", type(settings).__name__)
        return repr(settings.item() if isinstance(settings, np.generic) else settings)
    fields = sorted(dataclasses.fields(settings), key=lambda field: field.name)
    values = ((field, getattr(settings, field.name)) for field in fields if field.name != "parent")
    changed = (f"{field.name}={described(x)}" for field, x in values if x != field.default)
    return f"({', '.join(changed)})"


def fingerprint(description: str, arrays: PyTree) -> str:
    """Returns a digest that tells one run's settings and data from another's."""
    digest = hashlib.sha256(description.encode())
    for leaf in jax.tree.leaves(arrays):
        digest.update(repr(np.shape(leaf)).encode() + np.asarray(leaf).tobytes())
    return digest.hexdigest()


def check_run(
    directory: Path, notes: dict[str, Any], run: str, version: int = FORMAT_VERSION
) -> None:
    """Checks that `notes`, from `directory`, belong to the run with the fingerprint `run`."""
    if notes.get("format_version") not in range(1, version + 1):
        raise ValueError(f"{directory} holds a checkpoint of a later release. Upgrade compsmc.")
    if notes.get("run") != run:
        raise ValueError(
            f"{directory} holds a checkpoint of another run: its data, seed or settings differ. "
            "Choose another folder, or delete that one to start afresh."
        )


class Checkpoints:
    """The latest checkpoint in `directory`, of the run with the fingerprint `run`.

    Of several processes only the first touches the folder, so they need not share a disk.
    """

    def __init__(self, directory: Path, run: str) -> None:
        import orbax.checkpoint  # slow to import, and many runs keep no checkpoint

        self._args, self._directory, self._run = orbax.checkpoint.args, directory, run
        if leads():
            directory.mkdir(parents=True, exist_ok=True)
            self._manager = orbax.checkpoint.CheckpointManager(
                directory.resolve(),
                options=orbax.checkpoint.CheckpointManagerOptions(
                    max_to_keep=1,
                    enable_async_checkpointing=False,
                    cleanup_tmp_directories=True,
                    create=False,
                    multiprocessing_options=orbax.checkpoint.options.MultiprocessingOptions(
                        active_processes={0}
                    ),
                ),
            )

    def save(self, progress: Progress, log: Log) -> None:
        """Stores `progress`, unless its step is stored already."""
        if not leads():
            return
        arrays = [np.asarray(leaf) for leaf in jax.tree.leaves(progress)]
        notes = {"format_version": FORMAT_VERSION, "run": self._run, "log": log}
        self._manager.save(
            int(progress.step),
            args=self._args.Composite(
                # Flat, with a spare entry each, because orbax refuses an array of no entries.
                arrays=self._args.StandardSave(
                    [np.append(x, np.zeros(1, x.dtype)) for x in arrays]
                ),
                notes=self._args.JsonSave(notes),
            ),
        )

    def restore(self, start: Progress) -> tuple[Progress, Log]:
        """Returns the stored progress and log, or `start` and an empty log.

        All processes get the log or the error, but only the first the progress.
        """
        progress, fault = start, None
        log: Log = []
        try:
            progress, log = self._restore(start) if leads() else (start, log)
        except ValueError as error:
            fault = str(error)
        log, fault = leaders_record([log, fault])
        if fault:
            raise ValueError(fault)
        return progress, log

    def _restore(self, start: Progress) -> tuple[Progress, Log]:
        step = self._manager.latest_step()
        if step is None:
            return start, []
        notes = self._read(step, notes=self._args.JsonRestore())["notes"]
        check_run(self._directory, notes, self._run)
        (leaves, structure), arrays = jax.tree.flatten(start), self.read_leaves()
        # An optimiser whose state is now laid out otherwise begins anew, with the stored weights.
        state = slice(len(jax.tree.leaves(start[:3])), -len(jax.tree.leaves(start[4:])))
        if [x.size for x in arrays[state]] != [x.size for x in leaves[state]]:
            arrays[state] = leaves[state]
        shaped = [
            np.asarray(x, y.dtype).reshape(y.shape) for x, y in zip(arrays, leaves, strict=True)
        ]
        return jax.tree.unflatten(structure, shaped), notes["log"]

    def read_leaves(self) -> list[np.ndarray]:
        """Returns the latest progress as flat leaves, whatever its run; none if there is none."""
        step = self._manager.latest_step() if leads() else None
        if step is None:
            return []
        return [x[:-1] for x in self._read(step, arrays=self._args.StandardRestore())["arrays"]]

    def _read(self, step: int, **items: PyTree) -> PyTree:
        try:
            return self._manager.restore(step, args=self._args.Composite(**items))
        except Exception as error:  # orbax raises a bare Exception for a damaged array
            raise ValueError(
                f"The checkpoint in {self._directory} is damaged ({error}). "
                "Delete that folder to start afresh."
            ) from error
