"""Finds a public data file: under COMPSMC_DATA, in the cache, or at its origin."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tqdm.auto import tqdm

_SECONDS_TO_WAIT = 30


class Remote(NamedTuple):
    """A file's `name` within the data folder, its address, and its SHA-256."""

    name: str
    url: str
    sha256: str


def own_folder() -> Path | None:
    """Returns the folder that COMPSMC_DATA names, if it is set."""
    name = os.environ.get("COMPSMC_DATA")
    return Path(name).expanduser() if name else None


def place(remote: Remote) -> Path:
    """Returns where `remote` lies, or would."""
    import pooch

    return (own_folder() or pooch.os_cache("compsmc")) / remote.name


def _download(remote: Remote, path: Path, bar: bool) -> None:
    import pooch
    import requests

    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=2**16, timeout=_SECONDS_TO_WAIT)
    try:
        pooch.retrieve(remote.url, remote.sha256, path.name, path.parent, downloader=downloader)
    except (requests.RequestException, ValueError) as error:
        reason = type(error).__name__
        if not isinstance(error, requests.RequestException):
            reason = "what came has the wrong checksum"
        raise OSError(
            f"Could not download {remote.url} ({reason}). Try again, or get it another way and "
            f"save it as {path}. Or set COMPSMC_DATA to a folder that holds {remote.name}."
        ) from error


def fetch(remotes: Sequence[Remote], progress: bool = True) -> list[Path]:
    """Returns the paths of `remotes`. The cache is checked, and filled; COMPSMC_DATA is neither."""
    import pooch

    paths, wanted = [place(remote) for remote in remotes], []
    for remote, path in zip(remotes, paths, strict=True):
        if own_folder() is None:
            if not path.is_file() or remote.sha256 != pooch.file_hash(str(path)):
                wanted.append((remote, path))
        elif not path.is_file():
            raise FileNotFoundError(
                f"COMPSMC_DATA is set, but {path} is not there. Save {remote.url} under that "
                "name, or unset COMPSMC_DATA to have it downloaded."
            )
    many = len(wanted) > 2
    for remote, path in tqdm(wanted, "download", unit="file", disable=not (progress and many)):
        _download(remote, path, bar=progress and not many)
    return paths
