"""Keeps a command from replacing any file that compsmc did not write.

No header proves who wrote a table, or that nobody has corrected it since. So each command leaves a
receipt in the cache for the bytes that it writes, and replaces only those.
"""

import contextlib
import hashlib
import json
import os
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from compsmc.training.devices import leads
from compsmc.training.files import check_writable, read_arrays

_MOST_RECEIPTS = 20_000
_EXPERIMENTS_WRITE = (".json", ".md", ".png", ".pdf", ".gif", ".safetensors")
_ADVICE = "Choose another name, or pass --force to replace it."


def list_outputs(arguments: Namespace) -> list[Path]:
    """Returns every file that a command on models may write, `--out` first."""
    if (out := arguments.out) is None or getattr(arguments, "plan", False):
        return []
    if arguments.command == "infer":
        others = {"segments": arguments.segments, "filled": arguments.filled}
        return [out, *(x or out.parent / f"{out.stem}.{end}.csv" for end, x in others.items())]
    if arguments.command == "select":
        return [out, *(out.parent / f"{out.stem}.{end}" for end in ("modules.csv", "png"))]
    if getattr(arguments, "tables", None):
        from compsmc.plot.reporting import TABLES  # matplotlib is slow to import

        return [out, *(arguments.tables / f"{name}.csv" for name in TABLES)]
    return [out]


def _receipt(command: str, path: Path) -> Path:
    """Samples have receipts of their own, since other commands take them as recordings."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return (
        platformdirs.user_cache_path("compsmc")
        / "written"
        / (digest + "-sample" * (command == "sample"))
    )


def _is_model(path: Path) -> bool:
    """A model file carries its own checksum, so it needs no receipt."""
    try:
        read_arrays(path)
    except ValueError:
        return False
    return True


def may_replace(arguments: Namespace, path: Path) -> bool:
    """Whether writing to `path` loses nothing but an earlier output, as it was written."""
    if arguments.force or not path.exists():
        return True
    if not path.is_file() or not path.stat().st_size:
        return path.is_file()
    if arguments.command in ("fit", "experiment"):
        return _is_model(path)
    return any(_receipt(command, path).exists() for command in {arguments.command, "infer"})


def _check_paths(arguments: Namespace, outputs: list[Path]) -> None:
    lists = (getattr(arguments, name, None) or () for name in ("files", "start", "drive"))
    taken = {os.path.realpath(path) for paths in lists for path in paths}
    taken |= {os.path.realpath(arguments.model)} if "model" in arguments else set()
    folder = getattr(arguments, "checkpoints", None)
    for path in [*outputs, *filter(None, [folder])]:
        if os.path.realpath(path) in taken:
            raise ValueError(f"{path} is already one of this command's files. Choose another name.")
        taken.add(os.path.realpath(path))
    if folder:
        check_writable(folder / "checkpoint")
    for path in outputs:
        check_writable(path)
        if not may_replace(arguments, path):
            raise FileExistsError(
                f"{path} exists, and is no earlier output of this kind. {_ADVICE}"
            )


@contextlib.contextmanager
def guard_outputs(arguments: Namespace) -> Iterator[None]:
    """Checks every path before the work begins, and afterwards notes what was written."""
    _check_paths(arguments, paths := list_outputs(arguments) if leads() else [])
    paths = paths if arguments.command != "fit" else []
    before = {path: path.stat().st_ino for path in paths if path.exists()}
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # under a read-only home, a second run needs --force
            for path in (x for x in paths if x.exists() and x.stat().st_ino != before.get(x)):
                receipt = _receipt(arguments.command, path)
                receipt.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                receipt.touch()
                if len(kept := list(receipt.parent.iterdir())) > _MOST_RECEIPTS:
                    for old in sorted(kept, key=os.path.getmtime)[: _MOST_RECEIPTS // 10]:
                        old.unlink()


def check_results(arguments: Namespace, folder: Path) -> None:
    """An experiment names its files as it goes, so its `folder` must hold none like them."""
    if not leads():
        return
    check_writable(folder / "metrics.json")
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        if (
            "compsmc.experiments"
            in json.loads((folder / "metrics.json").read_bytes())["experiment"]
        ):
            return
    for path in sorted(folder.glob("*")):
        if path.suffix in _EXPERIMENTS_WRITE and not may_replace(arguments, path):
            raise FileExistsError(
                f"{folder} holds {path.name}, which is no experiment's and might be replaced. "
                "Choose another folder, or pass --force."
            )
