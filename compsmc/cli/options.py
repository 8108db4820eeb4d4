"""The command line's grammar."""

import argparse
from pathlib import Path
from typing import Any

from absl.flags import argparse_flags

_STUDIES = """rule controls meta-learning motor mismatch growth recipes suite grammar error-rates
recomp omniglot comparison estimation gumbel recomp-authors imitation unseen-tasks"""
_BENCHMARKS = "scale latency speed reading dhaka measles vrnn posterior"
EXPERIMENTS = {
    **{name: name.replace("-", "_") for name in _STUDIES.split()},
    **{f"{name}-benchmark": f"benchmarks.{name}" for name in _BENCHMARKS.split()},
    "gradient-benchmark": "benchmarks.gradients",
    "device-check": "benchmarks.device",
}


def _seeds(text: str) -> tuple[int, ...]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and int(part) < 2**32 for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of seeds such as 0,1,2")
    if len(set(map(int, parts))) < len(parts):
        raise argparse.ArgumentTypeError(f"{text!r} repeats a seed")
    return tuple(map(int, parts))


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _counts(text: str) -> list[int]:
    return [_count(part.strip()) for part in text.split(",")]


def _modules(text: str) -> int | None:
    if text.lower() != "auto" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is neither a whole number nor 'auto'")
    return None if text.lower() == "auto" else _count(text)


def _emission(text: str) -> str | dict[str, str]:
    pairs = [part.rpartition("=") for part in _names(text)]
    if len(pairs) != 1 and not all(sign for _, sign, _ in pairs):
        raise argparse.ArgumentTypeError(f"{text!r} is neither one KIND nor COL=KIND,COL=KIND")
    return {a.strip(): b.strip() for a, _, b in pairs} if "=" in text else text


_COLUMNS: dict[str, Any] = {"type": _names, "action": "extend", "default": [], "metavar": "COL,..."}


def _command(commands: Any, name: str, summary: str, example: str) -> Any:
    """Adds a command, and returns the function that adds its arguments."""
    return commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=f"example:\n  compsmc {name} {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        inherited_absl_flags=None,
    ).add_argument


def _model_command(commands: Any, name: str, summary: str, example: str) -> Any:
    """Likewise, with the arguments that all commands on models share."""
    add = _command(commands, name, summary, example)
    if name not in ("fit", "select"):
        add("model", type=Path, metavar="MODEL", help="a file from `compsmc fit`")
    if name != "sample":
        kinds = "CSV, xlsx, Parquet, npy, npz or mat; or from DeepLabCut, SLEAP, Anipose or NWB"
        add("files", type=Path, nargs="+", metavar="FILE", help=kinds)
    later = "" if name in ("fit", "select") else "; a model from `compsmc fit` knows its own"
    add("--ignore", **_COLUMNS, help=f"columns or body points to leave out{later}")
    add("--inputs", **_COLUMNS, help=f"columns that drive the gate and the modules{later}")
    found = "(default: found in the file, or as the model was fitted)"
    add("--time", metavar="COL", help=f"the clock, to sort rows by; or 'none' {found}")
    if name != "sample":  # where it is short for --episodes
        told = f"columns that tell episodes apart, 'none', or 'each' for arrays or lines {found}"
        add("--episode", type=_names, metavar="COL,...", help=told)
    add("--rate", type=float, metavar="HZ", help=f"frames a second {found}")
    doubted = "body points below it are missing (default: 0.5, or as the model was fitted)"
    add("--min-confidence", type=float, metavar="P", help=doubted)
    add("--seed", type=int, default=0, help="the same seed gives the same result (default: 0)")
    add("--quiet", action="store_true", help="show no progress")
    add("--force", action="store_true", help="replace files that compsmc did not write")
    return add


def _add_parts(add: Any) -> None:
    """Adds the options that `fit` and `select` share."""
    add("--centre", "--center", metavar="POINT", help="a body point for the origin, or 'mean'")
    add("--heading", type=_names, metavar="BACK,FRONT", help="turn these points to lie along x")
    add("--measurements", **_COLUMNS, help="model these, though they seem labels or clocks")
    chosen = "(default: chosen from the data)"
    add("--groups", metavar="COL", help="a column that names each episode's animal or session")
    laws = "of all or some columns: gaussian (default), student_t, categorical, bernoulli, poisson"
    add("--emission", type=_emission, metavar="[COL=]KIND,...", help=laws)
    add("--demonstrations", action="store_true", help="columns are actions, and --inputs states")
    thing = "the inputs that describe one object; give it once for each"
    add("--object", dest="objects", type=_names, action="append", metavar="COL,...", help=thing)
    add("--effector", type=_names, metavar="COL,...", help="the inputs that actions move")
    add("--gate", help=f"markov, segment, attention or rnn {chosen}")
    add("--cell", dest="module_cell", choices=["linear"], help="in place of recurrent modules")
    add("--feedback", type=int, metavar="N", help=f"past frames that modules see {chosen}")
    starts = "ar_hmm, levels, windows, templates, labels, motifs, effects, likelihood or scratch"
    add("--start", dest="start_from", metavar="NAME", help=f"{starts} {chosen}")
    add("--noise", choices=["module_full", "module_diagonal", "diagonal"], help=chosen)
    add("--tempering", type=float, help=f"from 0 to 1; lower gives longer segments {chosen}")
    add("--restarts", type=_count, help=f"searches for the modules {chosen}")
    add("--reset", action=argparse.BooleanOptionalAction, help=f"modules start afresh {chosen}")
    add("--transitions", choices=["learned", "durations"], help=chosen)
    add("--steps", type=_count, help="the budget of optimiser steps (default: 3000, if any pay)")
    add("--segment-length", type=float, metavar="L", help=f"roughly, in frames {chosen}")


def _add_fit(commands: Any) -> None:
    example = "day1.csv day2.csv --out mouse.safetensors"
    add = _model_command(commands, "fit", "find the modules in recordings", example)
    add("--modules", type=_modules, metavar="N", help="how many (default: 'auto', which finds out)")
    add("--out", type=Path, metavar="MODEL", help="the model file to write")
    add("--plan", action="store_true", help="print what the fit would do and why, and stop")
    named = "a column that names the module on some frames, or on whole episodes"
    add("--anchors", "--labels", metavar="COL", help=named)
    _add_parts(add)
    add("--checkpoints", type=Path, metavar="DIR", help="from which an interrupted fit goes on")


def _add_analyses(commands: Any) -> None:
    example = "bird.safetensors songs.csv --by condition --out differences.csv"
    add = _model_command(commands, "compare", "test whether conditions differ", example)
    add("--by", metavar="COL", help="each episode's condition (default: its file)")
    add("--animals", metavar="COL", help="resample these whole (default: a column like 'animal')")
    add("--permutations", type=_count, default=999, metavar="N", help="how many (default: 999)")
    add("--out", type=Path, metavar="CSV", help="also write all the figures here")

    example = "day1.csv day2.csv --modules 4,8,12 --out sizes.csv"
    add = _model_command(commands, "select", "find how many modules the data support", example)
    add("--modules", type=_counts, required=True, metavar="N,...", help="the numbers to try")
    parts = "of --groups, or else of episodes (default: 3)"
    add("--folds", type=_count, default=3, metavar="N", help=parts)
    written = "the table; also SIZES.modules.csv and SIZES.png"
    add("--out", type=Path, required=True, metavar="SIZES.csv", help=written)
    _add_parts(add)


def parser() -> argparse.ArgumentParser:
    """Returns the parser of the whole command."""
    top = argparse_flags.ArgumentParser(
        prog="compsmc",
        description="Finds the reusable pieces in sequences.",
        epilog="`compsmc COMMAND --help` lists a command's options, with an example.",
        inherited_absl_flags=None,
    )
    commands = top.add_subparsers(dest="command", required=True)
    _add_fit(commands)

    example = "mouse.safetensors day3.csv --out labels.csv"
    add = _model_command(commands, "infer", "label every frame", example)
    add("--out", type=Path, required=True, metavar="LABELS.csv", help="modules and probabilities")
    add("--segments", type=Path, metavar="CSV", help="default: LABELS.segments.csv")
    add("--filled", type=Path, metavar="CSV", help="default: LABELS.filled.csv, if there are gaps")
    add("--tempering", type=float, help="in place of the model's; 1 is none")

    example = "mouse.safetensors day3.csv --labels behaviour"
    summary = "compare the held-out likelihood with simpler models'"
    add = _model_command(commands, "score", summary, example)
    add("--labels", metavar="COL", help="a column of true labels, for the accuracy")
    add("--out", type=Path, metavar="JSON", help="also write the figures here")

    example = "mouse.safetensors --start day3.csv --frames 100 --episodes 20 --out forecasts.csv"
    add = _model_command(commands, "sample", "draw new episodes, or forecasts", example)
    add("--out", type=Path, required=True, metavar="CSV", help="the file to write")
    add("--frames", type=_count, help="of each episode (default: 500, or all of --drive)")
    add("--episodes", type=_count, default=1, help="for each start or drive (default: 1)")
    add("--start", type=Path, nargs="+", metavar="FILE", help="recordings to go on from")
    add("--drive", type=Path, nargs="+", metavar="FILE", help="the inputs of the frames to draw")

    example = "mouse.safetensors day1.csv day2.csv --out report.html"
    add = _model_command(commands, "report", "describe the modules in one page", example)
    add("--out", type=Path, required=True, metavar="HTML", help="the page to write")
    add("--labels", metavar="COL", help="a column of true labels, for a confusion matrix")
    add("--tables", type=Path, metavar="DIR", help="also write the page's tables here, as CSV")

    _add_analyses(commands)

    summary = "reproduce a result, or run a benchmark"
    add = _command(commands, "experiment", summary, "rule --seeds 0,1,2")
    add("name", choices=EXPERIMENTS)
    add("--seeds", type=_seeds, help="for example 0,1,2")
    add("--out", type=Path, help="where to write (default: results/NAME)")
    add("--recipe", choices=["default", "paper"], help="how to train")
    add("--steps", type=_count, help="optimiser steps, in place of the recipe's")
    add("--quick", action="store_const", const=True, help="run the suite on fixed subsets")
    add("--force", action="store_true", help="write into a folder that holds other files")
    add("--redraw", action="store_true", help="only draw the figures of the run in --out again")

    summary = "run a script or a command as one process of several"
    example = "--coordinator node0:7000 --processes 2 --rank 0 train.py"
    add = _command(commands, "launch", summary, example)
    found = "(default: found under Slurm or Open MPI, and on a TPU pod)"
    add("--coordinator", metavar="HOST:PORT", help=f"where process 0 listens {found}")
    add("--processes", type=_count, metavar="N", help="how many there are in all")
    add("--rank", type=int, metavar="I", help="which this is, from 0")
    add("program", nargs=argparse.REMAINDER, help="SCRIPT.py or a compsmc command, and its options")
    return top
