"""The commands `compare` and `select`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import compsmc
from compsmc.cli.files import load_model, read_files, say, to_fit
from compsmc.cli.outputs import list_outputs
from compsmc.data.recordings import Recordings
from compsmc.data.writing import csv_text, frame_rows
from compsmc.training.files import atomically


def _write(arguments: Namespace, path: Path, table: Any) -> None:
    with atomically(path) as temporary:
        temporary.write_text(csv_text(frame_rows(table)), encoding="utf-8")
    say(arguments, f"Wrote {path}")


def _conditions(data: Recordings, column: str) -> list[str]:
    found = [sorted(set(labels) - {""}) for labels in data.labels or ()]
    for episode, names in zip(data.names, found, strict=True):
        if len(names) != 1:
            raise ValueError(
                f"Episode {episode!r} must have one value in {column!r}, not {names}. If episodes "
                f"of different conditions share a name, add {column!r} to --episode."
            )
    return [str(names[0]) for names in found]


def compare(arguments: Namespace) -> None:
    """Prints the differences, and writes the whole table."""
    model, files = load_model(arguments.model), arguments.files
    options = {"layout": model.layout, "labels": arguments.by, "groups": arguments.animals}
    data = read_files(arguments, files, **options)
    if arguments.by:
        conditions = _conditions(data, arguments.by)
    elif len(files) > 1:
        names = [x.name for x in files] if len({x.name for x in files}) == len(files) else files
        counts = (len(read_files(arguments, [x], **options).ys) for x in files)
        conditions = [str(x) for x, count in zip(names, counts, strict=True) for _ in range(count)]
    else:
        raise ValueError("Name the column of conditions with --by, or give a file for each.")
    animals = data.groups if arguments.animals else None
    if model.groups and animals:  # the model's groups may be sessions
        data = read_files(arguments, files, layout=model.layout)
    found = compsmc.compare(
        model,
        data,
        conditions,
        animals=animals,
        permutations=arguments.permutations,
        seed=arguments.seed,
    )
    print(found)
    if arguments.out:
        _write(arguments, arguments.out, found.table)


def select(arguments: Namespace) -> None:
    """Prints the table, and writes it, each module's agreement and a plot."""
    out, modules, picture = list_outputs(arguments)
    data, options = to_fit(arguments, None)
    found = compsmc.select(data, num_modules=arguments.modules, folds=arguments.folds, **options)
    print(found)
    _write(arguments, out, found.table)
    _write(arguments, modules, found.modules)
    with atomically(picture) as temporary:
        compsmc.plot.selection(found).savefig(temporary, format="png", dpi=150)
    say(arguments, f"Wrote {picture}")
