"""Atomic writing, and the container of model files: safetensors with one JSON record."""

import contextlib
import functools
import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from compsmc.training.devices import leaders_bytes, leads

MAX_BYTES = 2**30
_METADATA_KEY = "compsmc"


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="compsmc-")


def _private_copy(path: Path) -> Path:
    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    return Path(_scratch().name, name + path.suffix)


def as_written(path: Path) -> Path:
    """Returns where this process can read what `atomically` wrote, without waiting for another."""
    return path if leads() or not _private_copy(path).exists() else _private_copy(path)


def check_writable(path: Path) -> None:
    """Raises an `OSError` unless `atomically` could write `path`. It leaves nothing behind."""
    if not leads():
        return
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file to write.")
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise PermissionError(f"{path} cannot be written: it is read-only, or no regular file.")
    folder = next(x for x in Path(os.path.realpath(path)).parents if x.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()  # permissions alone do not tell
    except OSError as error:
        raise OSError(f"{path} cannot be written, in {folder}: {error.strerror}.") from None


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path` only if the block succeeds.

    A symbolic link stays, and its target is replaced. The file keeps its mode, and if the system
    allows it, its owner and group. Of several processes only the first writes `path`. The others
    keep a copy until they end.
    """
    check_writable(path)
    suffix, path = path.suffix, Path(os.path.realpath(path)) if leads() else _private_copy(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{suffix}")
    try:
        if path.exists():  # before any content, which others may not be meant to see
            temporary.touch(0o600)
            for owners in ((-1, path.stat().st_gid), (path.stat().st_uid, -1)):
                with contextlib.suppress(OSError, AttributeError):
                    os.chown(temporary, *owners)
            shutil.copymode(path, temporary)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def from_leader(path: Path) -> bool:
    """Whether the first process has `path`. The others then get a copy. All must call this.

    A file that is absent is about to be made, so its place is checked now, before the work.
    """
    if not path.exists():
        check_writable(path)
    content = leaders_bytes(path.read_bytes() if leads() and path.exists() else b"")
    if content and not leads():
        with atomically(path) as temporary:
            temporary.write_bytes(content)
    return bool(content)


def write_json(path: Path, record: Any) -> None:
    """Writes strict JSON, in which a number that is not finite becomes null."""
    finite = json.loads(json.dumps(record), parse_constant=lambda _: None)
    with atomically(path) as temporary:
        temporary.write_text(json.dumps(finite, indent=2) + "\n", encoding="utf-8")


def named_leaves(tree: Any) -> dict[str, Any]:
    """Returns the leaves of a pytree by their paths, such as "params/gate/start"."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def tree_like(template: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Undoes `named_leaves`, if `arrays` are finite and have the shapes of `template`."""
    wanted = named_leaves(template)
    if odd := sorted(wanted.keys() ^ arrays.keys()):
        raise ValueError(f"the arrays {odd} are missing or unexpected")
    for name, array in arrays.items():
        if array.shape != wanted[name].shape:
            raise ValueError(f"{name} has shape {array.shape}, not {wanted[name].shape}")
        if array.dtype.kind != "f" or not np.isfinite(array).all():
            raise ValueError(f"{name} does not hold finite floating-point numbers")
    return jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in wanted])


def _checksum(arrays: dict[str, np.ndarray], record: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {list(array.shape)}".encode() + array.tobytes())
    return digest.hexdigest()


def write_arrays(path: Path, arrays: dict[str, Any], record: dict[str, Any]) -> None:
    """Stores named arrays and a JSON `record`, with a checksum over both."""
    # safetensors takes an array's memory as it lies, which would scramble a transposed one.
    arrays = {name: np.array(array, order="C") for name, array in arrays.items()}
    text = json.dumps({**record, "sha256": _checksum(arrays, record)}, sort_keys=True)
    with atomically(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save(arrays, {_METADATA_KEY: text}))


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Returns what `write_arrays` stored. It runs nothing that the file holds."""
    if (path := as_written(path)).is_dir():
        raise IsADirectoryError(f"{path} is a folder, not a model file.")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than a model file can be (1 GiB).")
    try:
        with safetensors.safe_open(path, framework="numpy") as stored:
            text = (stored.metadata() or {}).get(_METADATA_KEY)
            if text is None:
                raise ValueError("it holds arrays, but no compsmc record")
            record = json.loads(text)
            arrays = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
        if not isinstance(record, dict) or record.pop("sha256", None) != _checksum(arrays, record):
            raise ValueError("its checksum does not match its contents")
    except (safetensors.SafetensorError, ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or is not a compsmc model file: {error}.") from error
    return arrays, record
