"""The files of DigiLeTs and of Omniglot, and the choice of a reader by a file's content."""

import os
import re
import string
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import numpy as np

from compsmc.data.handwriting.drawings import Drawings, joined
from compsmc.data.handwriting.tables import read_table

MAX_BYTES = 2**28
_SYMBOLS = string.digits + string.ascii_letters
_OMNIGLOT_NAME = re.compile(r"\d+_(\d+)\.txt", re.IGNORECASE)


def _lines(source: str, content: bytes) -> list[tuple[str, str]]:
    """Returns each line that is not blank, after its place."""
    rows = enumerate(content.decode("utf-8-sig", "replace").splitlines(), start=1)
    return [(f"{source}, line {number}", line.strip()) for number, line in rows if line.strip()]


def _numbers(place: str, cells: list[str]) -> np.ndarray:
    try:
        values = np.array(cells, float)
    except ValueError as error:
        raise ValueError(f"{place}: {error}.") from None
    if not np.isfinite(values).all():
        raise ValueError(f"{place}: a number is not finite.")
    return values


def _digilets(path: Path) -> Drawings:
    """Each drawing is a line of `x y pressure pen_down t` repeated, and a line with a one-hot."""
    lines, strokes, labels = _lines(str(path), path.read_bytes()), [], []
    if len(lines) % 2:
        raise ValueError(f"{lines[-1][0]}: a drawing lacks its symbol. The file may be cut short.")
    for (place, line), (below, symbol) in zip(lines[::2], lines[1::2], strict=True):
        values, one_hot = _numbers(place, line.split()), _numbers(below, symbol.split())
        if len(values) % 5:
            raise ValueError(f"{place}: {len(values)} numbers do not make points of 5 each.")
        if sorted(one_hot) != [0] * (len(_SYMBOLS) - 1) + [1]:
            raise ValueError(f"{below}: this is not a one-hot row of {len(_SYMBOLS)} symbols.")
        points = values.reshape(-1, 5)
        # `pen_down` marks only the first point of a stroke.
        strokes.append(np.split(points[:, :2], np.flatnonzero(points[1:, 3]) + 1))
        labels.append(_SYMBOLS[one_hot.argmax()])
    writer = re.split("[-_]", path.name)[0]
    return Drawings(strokes, np.array(labels), np.full(len(labels), writer))


def _omniglot_strokes(source: str, content: bytes) -> list[np.ndarray]:
    """A drawing is `START`, lines of `x,y,t`, and `BREAK` after each stroke."""
    lines, strokes, begun = _lines(source, content), [], 1
    if len(lines) < 3 or (lines[0][1], lines[-1][1]) != ("START", "BREAK"):
        raise ValueError(f"{source} does not run from START to BREAK. It may be cut short.")
    for end in (index for index, (_, line) in enumerate(lines) if line == "BREAK"):
        for place, line in lines[begun:end]:
            if line.count(",") != 2:
                raise ValueError(f"{place}: {line[:40]!r} is not x,y,t.")
        if cells := [cell for _, line in lines[begun:end] for cell in line.split(",")[:2]]:
            strokes.append(_numbers(f"{lines[begun][0]} or later", cells).reshape(-1, 2))
        begun = end + 1
    if not strokes:
        raise ValueError(f"{source} has no points.")
    return strokes


def read_omniglot(path: Path, alphabets: Iterable[str] | None = None) -> Drawings:
    """Reads an archive of `alphabet/character/number_writer.txt`: all of it, or some alphabets."""
    strokes, labels, writers = [], [], []
    wanted = None if alphabets is None else set(alphabets)
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"{path} unpacks to more than 256 MiB, which is the limit.")
            for member in sorted(archive.namelist()):
                *folders, name = PurePosixPath(member).parts
                drawing = _OMNIGLOT_NAME.fullmatch(name)
                if not drawing or len(folders) < 2 or "__MACOSX" in folders:
                    continue
                if wanted is None or folders[-2] in wanted:
                    strokes.append(_omniglot_strokes(f"{path}, {member}", archive.read(member)))
                    labels.append("/".join(folders[-2:]))
                    writers.append(f"{folders[-2]}/{drawing[1]}")  # each alphabet had its own
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"{path} is a damaged zip archive: {error}.") from error
    if wanted is None and not strokes:
        raise ValueError(f"{path} holds no Omniglot strokes. Its images_*.zip are only pictures.")
    return Drawings(strokes, np.array(labels), np.array(writers))


def _read(path: Path) -> Drawings:
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist, or is not a regular file.")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than 256 MiB, which is the limit. Split it.")
    with path.open("rb") as file:
        start = file.read(2**16)
    if start.startswith(b"PK\x03\x04"):
        return read_omniglot(path)
    first = [line.split() for _, line in _lines("", start)[:2]]
    if len(first) == 2 and len(first[1]) == len(_SYMBOLS) and set(first[1]) == {"0.0", "1.0"}:
        return _digilets(path)
    return read_table(path)


def read_strokes(files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> Drawings:
    """Reads your own CSV files, DigiLeTs files and Omniglot archives, each known by its content.

    A CSV file has a row for each point, in the order drawn, and the columns `x` and `y`. It may
    have `drawing`, `stroke`, `label` and `writer`.

    Without `label`, a drawing is named by `drawing`, or else by its file. Other columns are passed
    over, but one such as `pen_down` or `letter`, which may stand for an absent column, is an error.
    A DigiLeTs writer is the number that starts the file's name. In an Omniglot archive a label is
    `alphabet/character`, and a writer `alphabet/writer`.
    """
    paths = [Path(x) for x in ([files] if isinstance(files, str | os.PathLike) else files)]
    if not paths:
        raise ValueError("`files` is empty.")
    return joined([_read(path) for path in paths])
