"""Runs a command, and turns its failures into messages. JAX loads only when it is needed."""

import argparse
import gc
import importlib
import os
import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path

import platformdirs
from absl import flags

from compsmc.cli import launching
from compsmc.cli.options import EXPERIMENTS, parser

# JAX goes through the whole cache whenever it adds to it, so a larger one slows every new fit.
_CACHE_BYTES = 2**26


def _experiment(arguments: argparse.Namespace) -> None:
    began = time.monotonic()
    from compsmc.cli.outputs import check_results

    options = {
        name: value
        for name in ("seeds", "recipe", "steps", "quick")
        if (value := getattr(arguments, name)) is not None
    }
    out = arguments.out or Path("results", arguments.name)
    check_results(arguments, out)
    harness = importlib.import_module("compsmc.experiments.harness")
    experiment = importlib.import_module(f"compsmc.experiments.{EXPERIMENTS[arguments.name]}")
    if not arguments.redraw:
        harness.run(experiment, options, out, began)
    print(harness.report(experiment, out))


def _keep_compiled_code(arguments: argparse.Namespace) -> None:
    """Turns JAX's persistent cache on, here and in workers, unless the user has settled it."""
    # Benchmarks time compilation too, and a program that has imported JAX has its own settings.
    if "jax" in sys.modules or getattr(arguments, "name", "").endswith(("benchmark", "check")):
        return
    if arguments.command == "launch":  # hosts need one cache between them, or none
        return
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:  # other programs' code may lie there too
        return
    folder = platformdirs.user_cache_path("compsmc") / "compiled"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # One entry without a time of last use, as an unbounded cache has, stops JAX's eviction.
        names = set(os.listdir(folder))
        for name in names:
            if name.endswith("-cache") and name.removesuffix("cache") + "atime" not in names:
                (folder / name).unlink(missing_ok=True)
    except OSError:
        return  # a read-only home only makes the start slower
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_CACHE_BYTES))


def _join(arguments: argparse.Namespace) -> None:
    if not (program := arguments.program):
        raise ValueError("Name a script or a command to launch.")
    # Any mistake shows before the wait for the other processes.
    if not program[0].endswith(".py"):
        parser().parse_args(program)
    elif not Path(program[0]).is_file():
        raise FileNotFoundError(f"{program[0]} does not exist.")
    launching.join(arguments)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"compsmc: warning: {message}", file=sys.stderr)


def _run_on_files(arguments: argparse.Namespace) -> None:
    from compsmc.cli.outputs import guard_outputs

    with warnings.catch_warnings(), guard_outputs(arguments):
        warnings.showwarning = _show_warning
        home = "analysis" if arguments.command in ("compare", "select") else "recordings"
        getattr(importlib.import_module(f"compsmc.cli.{home}"), arguments.command)(arguments)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    arguments = parser().parse_args(argv)
    flags.FLAGS.mark_as_parsed()
    _keep_compiled_code(arguments)
    if "jax" not in sys.modules:  # importing it and tracing make many objects, and little garbage
        gc.set_threshold(100_000)
    try:
        if arguments.command == "launch":
            _join(arguments)
        elif arguments.command == "experiment":
            _experiment(arguments)
        else:
            _run_on_files(arguments)
    except KeyboardInterrupt:
        print("\nInterrupted. The same command goes on from any checkpoint.", file=sys.stderr)
        return 130
    except (ValueError, OSError, FloatingPointError) as error:
        print(f"compsmc: {error}", file=sys.stderr)
        return 1
    return launching.run(arguments.program, main) if arguments.command == "launch" else 0
