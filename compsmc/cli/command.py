"""Parses the command line. JAX loads only once there is work for it."""

import argparse
import importlib
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from absl import flags
from absl.flags import argparse_flags

_EXPERIMENTS = {
    "rule": "rule",
    "controls": "controls",
    "meta-learning": "meta_learning",
    "motor": "motor",
    "mismatch": "mismatch",
    "growth": "growth",
    "recipes": "recipes",
    "fit-benchmark": "benchmarks.fitting",
    "speed-benchmark": "benchmarks.speed",
    "gradient-benchmark": "benchmarks.gradients",
}


def _seeds(text: str) -> tuple[int, ...]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and int(part) < 2**32 for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of seeds such as 0,1,2")
    if len(set(map(int, parts))) < len(parts):
        raise argparse.ArgumentTypeError(f"{text!r} repeats a seed")
    return tuple(map(int, parts))


def _parser() -> argparse.ArgumentParser:
    parser = argparse_flags.ArgumentParser(
        prog="compsmc",
        description="Finds the reusable pieces in sequences.",
        inherited_absl_flags=None,
    )
    commands = parser.add_subparsers(dest="command", required=True)
    experiment = commands.add_parser(
        "experiment",
        help="reproduce a result, or run a benchmark",
        epilog="example: compsmc experiment rule --seeds 0,1,2",
        inherited_absl_flags=None,
    )
    experiment.add_argument("name", choices=_EXPERIMENTS)
    experiment.add_argument("--seeds", type=_seeds, help="for example 0,1,2")
    experiment.add_argument("--out", type=Path, help="where to write (default: results/NAME)")
    experiment.add_argument("--recipe", choices=["default", "paper"], help="how to train")
    experiment.add_argument("--steps", type=int, help="optimiser steps, in place of the recipe's")
    experiment.add_argument(
        "--redraw", action="store_true", help="only draw the figures of the run in --out again"
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    began = time.monotonic()
    arguments = _parser().parse_args(argv)
    flags.FLAGS.mark_as_parsed()
    options = {
        name: value
        for name in ("seeds", "recipe", "steps")
        if (value := getattr(arguments, name)) is not None
    }
    out = arguments.out or Path("results", arguments.name)
    try:
        harness = importlib.import_module("compsmc.experiments.harness")
        experiment = importlib.import_module(f"compsmc.experiments.{_EXPERIMENTS[arguments.name]}")
        if not arguments.redraw:
            harness.run(experiment, options, out, began)
        print(harness.report(experiment, out))
    except KeyboardInterrupt:
        print("\nInterrupted. The same command goes on from any checkpoint.", file=sys.stderr)
        return 130
    except (ValueError, OSError, FloatingPointError) as error:
        print(f"compsmc: {error}", file=sys.stderr)
        return 1
    return 0
