"""What the commands on models share: reading their models and recordings."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import compsmc
from compsmc.data.frames import settled_columns
from compsmc.data.recordings import Recordings
from compsmc.modular.fitted import FittedModel
from compsmc.modular.fitting.options import symbol_columns

_PASSED = (
    *("segment_length", "noise", "tempering", "restarts", "reset", "transitions", "seed"),
    *("emission", "gate", "module_cell", "feedback", "demonstrations", "objects", "effector"),
)


def load_model(path: Path) -> FittedModel:
    """Returns the modular model at `path`."""
    if not isinstance(model := compsmc.load(path), FittedModel):
        raise ValueError(f"{path} holds a recomp model, and this command takes a modular one.")
    return model


def say(arguments: Namespace, text: str) -> None:
    """Tells the user, unless the command is to be quiet."""
    if not arguments.quiet:
        print(text, file=sys.stderr)


def read_files(arguments: Namespace, files: list[Path], **options: object) -> Recordings:
    """Reads `files` as the command's options say."""
    options = {"ignore": arguments.ignore, "inputs": arguments.inputs} | options
    options |= {
        x: getattr(arguments, x, None) for x in ("min_confidence", "time", "episode", "rate")
    }
    return compsmc.read(files, progress=not arguments.quiet, **options)  # type: ignore[arg-type]


def to_fit(arguments: Namespace, labels: str | None) -> tuple[Recordings, dict[str, Any]]:
    """Returns the data of `fit` or `select`, and the options that both hand to `compsmc.fit`."""
    pose = {"centre": arguments.centre, "heading": arguments.heading}
    kinds = {"symbols": symbol_columns(arguments.emission), "groups": arguments.groups}
    settled = settled_columns(arguments.emission)
    kinds["measurements"] = settled is True or [*(settled or ()), *arguments.measurements]
    options = {name: value for name, value in vars(arguments).items() if name in _PASSED}
    options |= {
        "num_steps": arguments.steps,
        "start": arguments.start_from,
        "progress": not arguments.quiet,
    }
    return read_files(arguments, arguments.files, labels=labels, **pose, **kinds), options
