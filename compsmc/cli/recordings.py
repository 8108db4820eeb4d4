"""The commands `fit`, `infer`, `score`, `sample` and `report`: files in, the library, files out."""

import dataclasses
from argparse import Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import compsmc
from compsmc.cli.files import load_model, read_files, say, to_fit
from compsmc.cli.outputs import list_outputs
from compsmc.data.recordings import Layout, Recordings
from compsmc.data.segments import cut_segments, find_observed
from compsmc.data.writing import write_table
from compsmc.modular.fitted import FittedModel
from compsmc.modular.posterior.inference import Inference
from compsmc.modular.posterior.sampling import check_steps
from compsmc.training.files import atomically, write_json

_FRAMES_DRAWN = 500
_SEGMENT_FORMATS = {
    "start": "%r",
    "end": "%r",
    "frames": "%d",
    "module": "%d",
    "name": "%s",
    "probability": "%.6f",
    "tempering": "%r",
}


def _write(
    arguments: Namespace,
    path: Path,
    formats: Iterable[tuple[str, str]],
    episodes: Iterable[tuple[str, Sequence[np.ndarray]]],
) -> None:
    header, patterns = zip(*formats, strict=True)
    with atomically(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        write_table(file, header, patterns, episodes)
    say(arguments, f"Wrote {path}")


def _columns(model: FittedModel) -> Sequence[str]:
    return model.layout.columns if model.layout else list(map(str, range(model.config.output_size)))


def _formats(model: FittedModel) -> list[tuple[str, str]]:
    """Returns how to write each column of y: as a symbol, or with all its digits."""
    symbols = dict(model.layout.symbols if model.layout else ())
    return [(name, "%s" if name in symbols else "%r") for name in _columns(model)]


def _spell(model: FittedModel, ys: np.ndarray) -> list[np.ndarray]:
    """Returns the columns of `ys` [T, D], with text for the codes of symbols."""
    symbols, columns = dict(model.layout.symbols if model.layout else ()), list(ys.T)
    for place, name in enumerate(_columns(model)):
        if name in symbols:
            codes = np.nan_to_num(columns[place], nan=-1).round().astype(int)
            columns[place] = np.array([*symbols[name], ""], object)[codes]
    return columns


def fit(arguments: Namespace) -> None:
    """Writes a model file, or prints the plan."""
    if not arguments.out and not arguments.plan:
        raise ValueError("Name the model file with --out, or ask for the --plan.")
    data, options = to_fit(arguments, arguments.anchors)
    options |= {"num_modules": arguments.modules, "anchors": data.labels}
    if arguments.plan:
        print(compsmc.plan(data, **options))
        return
    model = compsmc.fit(data, checkpoint_dir=arguments.checkpoints, **options)
    compsmc.save(model, arguments.out)
    say(arguments, f"Wrote {arguments.out}")


def _list_segments(
    model: FittedModel, times: np.ndarray, observed: np.ndarray, result: Inference
) -> list[np.ndarray]:
    """Returns the columns of `_SEGMENT_FORMATS`, for the frames that were `observed` [T]."""
    _, first, after, frames, modules, _ = cut_segments([result.path], [observed])
    names = np.array([*model.module_names, *[""] * model.config.num_modules])
    chances = result.smoothed[np.arange(len(times)), result.path].astype(float)
    confidence = np.add.reduceat(chances * observed, first) / frames
    extent, factor = (times[first], times[after - 1], frames), 0 * first + result.tempering
    return [*extent, modules, names[modules], confidence, factor]


def infer(arguments: Namespace) -> None:
    """Writes the labels, the segments, and the data with its gaps filled."""
    out, segments, filled = list_outputs(arguments)
    model = load_model(arguments.model)
    data = read_files(arguments, arguments.files, layout=model.layout)
    results = compsmc.infer(
        model,
        data,
        seed=arguments.seed,
        tempering=arguments.tempering,
        progress=not arguments.quiet,
    )
    rows = list(zip(data.names, data.times, map(find_observed, data.ys), results, strict=True))
    chances = [(f"p{module}", "%.6f") for module in range(model.config.num_modules)]
    labels = ((name, [t, r.path, *r.smoothed.T, seen]) for name, t, seen, r in rows)
    _write(arguments, out, [("t", "%r"), ("module", "%d"), *chances, ("observed", "%d")], labels)
    runs = ((name, _list_segments(model, t, seen, r)) for name, t, seen, r in rows)
    _write(arguments, segments, _SEGMENT_FORMATS.items(), runs)
    # An earlier run's file would otherwise stay beside labels that it does not belong to.
    if arguments.filled or filled.exists() or any(np.isnan(y).any() for y in data.ys):
        both = _formats(model) + [(f"{name}.sd", "%.9g") for name in _columns(model)]
        values = ((name, [t, *_spell(model, r.filled), *r.filled_sd.T]) for name, t, _, r in rows)
        _write(arguments, filled, [("t", "%r"), *both], values)
    say(arguments, f"The labels were found with tempering {results[0].tempering:g}.")


def score(arguments: Namespace) -> None:
    """Prints the figures."""
    model = load_model(arguments.model)
    data = read_files(arguments, arguments.files, layout=model.layout, labels=arguments.labels)
    found = compsmc.score(model, data, seed=arguments.seed, progress=not arguments.quiet)
    print(f"log-likelihood a frame, over {found.frames:,} frames (higher is better)")
    print(f"  model   {found.log_likelihood:10.4f}  (Monte Carlo error {found.standard_error:.2g})")
    for name, value in (("AR-HMM", found.ar_hmm), ("AR(1)", found.ar1)):
        print(f"  {name:7}", "not in the model file" if value is None else f"{value:10.4f}")
    if found.accuracy is not None:
        print(f"accuracy  {found.accuracy:10.4f}  (labels with tempering {model.tempering:g})")
    if arguments.out:
        write_json(arguments.out, dataclasses.asdict(found))


def _drives(arguments: Namespace, model: FittedModel) -> list[np.ndarray] | None:
    """Returns the inputs of the frames to draw."""
    if bool(arguments.drive) != bool(model.config.input_size):
        raise ValueError(
            "This model takes no inputs, so leave out --drive."
            if arguments.drive
            else "This model takes inputs. Name a file that has them with --drive."
        )
    if not arguments.drive:
        return None
    names = model.layout.inputs if model.layout else tuple(arguments.inputs)
    if not names:
        raise ValueError("This model has no column names. Name its inputs with --inputs.")
    kept = ("time", "episode", "rate", "clock_rate", "groups") if model.layout else ()
    layout = Layout(columns=names, inputs=names, **{x: getattr(model.layout, x) for x in kept})
    data = read_files(arguments, arguments.drive, layout=layout, inputs=())
    if arguments.frames and min(map(len, data.ys)) < arguments.frames:
        raise ValueError(f"An episode of --drive has fewer than {arguments.frames} frames.")
    return [x[: arguments.frames] for x in data.ys]


def _pick_episodes(start: Recordings, sources: np.ndarray) -> Recordings:
    """Returns the episodes `sources`, which share their arrays with `start`."""
    fields = {
        name: getattr(start, name)
        for name in ("names", "times", "ys", "inputs", "groups", "animals")
    }
    picked: Any = {name: items and [items[i] for i in sources] for name, items in fields.items()}
    return dataclasses.replace(start, labels=None, **picked)


def sample(arguments: Namespace) -> None:
    """Writes new episodes, or forecasts."""
    model = load_model(arguments.model)
    drives, each = _drives(arguments, model), arguments.episodes
    frames = arguments.frames or _FRAMES_DRAWN
    start = read_files(arguments, arguments.start, layout=model.layout) if arguments.start else None
    count = len(start.ys) if start else len(drives) if drives else 1
    if drives and len(drives) != count:
        raise ValueError(f"--start has {count} episodes, but --drive has {len(drives)}.")
    check_steps(model, each * (sum(map(len, drives)) if drives else count * frames))
    sources = np.repeat(np.arange(count), each)
    say(arguments, f"Drawing {len(sources):,} episodes")
    drawn = compsmc.sample(
        model,
        inputs=drives and [drives[i] for i in sources],
        lengths=None if drives else [frames] * len(sources),
        start=start and _pick_episodes(start, sources),
        seed=arguments.seed,
    )

    def rows(number: int, source: int) -> tuple[str, list[np.ndarray]]:
        name, times = str(number), np.arange(len(drawn[number].path))
        if start:
            before = start.times[source]
            gaps = np.diff(before)  # of a rounded clock, no single one is the step
            step = 1 if not len(gaps) else gaps.mean() if np.ptp(gaps) else gaps[0]
            name, times = f"{start.names[source]}/{number % each}", before[-1] + step * (times + 1)
        inputs = drives[source].T if drives else ()
        return name, [times, *_spell(model, drawn[number].ys), *inputs, drawn[number].path]

    inputs = (model.layout.inputs if model.layout else arguments.inputs) if drives else ()
    formats = [("t", "%r"), *_formats(model), *((name, "%r") for name in inputs), ("module", "%d")]
    _write(arguments, arguments.out, formats, (rows(*pair) for pair in enumerate(sources.tolist())))


def report(arguments: Namespace) -> None:
    """Writes the page."""
    model = load_model(arguments.model)
    data = read_files(arguments, arguments.files, layout=model.layout, labels=arguments.labels)
    options = {"tables": arguments.tables, "seed": arguments.seed, "progress": not arguments.quiet}
    compsmc.report(model, data, arguments.out, **options)
    say(arguments, f"Wrote {arguments.out}")
