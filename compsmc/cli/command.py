"""Runs a command, and turns its failures into messages. JAX loads only when it is needed."""

import argparse
import importlib
import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from compsmc.cli.options import EXPERIMENTS, parser


def _experiment(arguments: argparse.Namespace) -> None:
    began = time.monotonic()
    options = {
        name: value
        for name in ("seeds", "recipe", "steps")
        if (value := getattr(arguments, name)) is not None
    }
    out = arguments.out or Path("results", arguments.name)
    harness = importlib.import_module("compsmc.experiments.harness")
    experiment = importlib.import_module(f"compsmc.experiments.{EXPERIMENTS[arguments.name]}")
    if not arguments.redraw:
        harness.run(experiment, options, out, began)
    print(harness.report(experiment, out))


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"compsmc: warning: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    arguments = parser().parse_args(argv)
    flags.FLAGS.mark_as_parsed()
    try:
        if arguments.command == "experiment":
            _experiment(arguments)
        else:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                commands = importlib.import_module("compsmc.cli.recordings")
                getattr(commands, arguments.command)(arguments)
    except KeyboardInterrupt:
        print("\nInterrupted. The same command goes on from any checkpoint.", file=sys.stderr)
        return 130
    except (ValueError, OSError, FloatingPointError) as error:
        print(f"compsmc: {error}", file=sys.stderr)
        return 1
    return 0
