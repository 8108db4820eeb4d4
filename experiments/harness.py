"""What all experiments share: metrics.json, claims, tables and figure files.

An experiment is a module with:

- `Config`, a frozen dataclass whose fields the command line may set;
- `run(config, out) -> (metrics, figure_data)`, both fit for JSON, with `claims` in `metrics`;
- `table(metrics) -> str` and `draw(metrics, figure_data) -> {name: Figure or Animation}`.
"""

import dataclasses
import importlib.metadata
import json
import operator
import platform
import shutil
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import jax
import matplotlib
import numpy as np
from matplotlib.animation import Animation

from compsmc.training.checkpoints import described, fingerprint
from compsmc.training.devices import cores, leads
from compsmc.training.files import as_written, atomically, write_json

Record: TypeAlias = dict[str, Any]

_RELATIONS = {">=": operator.ge, "<=": operator.le}
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,
}


def claim(name: str, value: float | None, relation: str, target: float) -> Record:
    """Returns the record of whether `value` stands in `relation` to `target`. None does not."""
    holds = value is not None and bool(_RELATIONS[relation](value, target))
    return {"name": name, "value": value, "relation": relation, "target": target, "holds": holds}


def worst_seeds(seeds: Sequence[Record], bars: Mapping[str, tuple[str, float]]) -> list[Record]:
    """Returns a claim for each of `bars`, `{figure: (relation, target)}`, on its worst seed."""

    def worst(name: str, sign: str) -> float | None:
        values: list[Any] = [row.get(name) for row in seeds]
        return None if None in values else float({">=": np.min, "<=": np.max}[sign](values))

    return [claim(f"{x}, worst seed", worst(x, sign), sign, bar) for x, (sign, bar) in bars.items()]


def by_seed(
    seeds: tuple[int, ...], results: list[tuple[Record, Record]]
) -> tuple[list[Record], Record]:
    """Merges each job's figures and pictures, seeds varying fastest. Pictures are the first's."""
    rows: list[Record] = [{"seed": seed} for seed in seeds]
    for place, (figures, _) in enumerate(results):
        rows[place % len(seeds)] |= figures
    return rows, {name: x for _, some in results[:: len(seeds)] for name, x in some.items()}


def markdown(rows: Sequence[Mapping[str, Any]]) -> str:
    """Returns `rows` as a table, with the first row's keys for its columns."""

    def text(value: Any) -> str:
        return f"{value:.4g}" if isinstance(value, float) else "-" if value is None else str(value)

    cells = [list(rows[0]), *([text(row.get(name)) for name in rows[0]] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)


def by_figure(metrics: Record) -> str:
    """Returns a table with a row for each figure, and a column for each seed."""
    rows = metrics["seeds"]
    names = [name for name in rows[0] if name != "seed"]
    return markdown(
        [{"figure": x} | {f"seed {row['seed']}": row.get(x) for row in rows} for x in names]
    )


def checkpoint_dir(config: Any, out: Path) -> Path:
    """Returns a folder for this config alone, so that ending one run deletes no other's."""
    return out / f"checkpoints-{fingerprint(described(config), ())[:8]}"


def _device() -> Record:
    device = jax.devices()[0]
    return {"kind": device.device_kind, "count": jax.device_count(), "cpu_cores": len(cores())}


def _peak_memory() -> Record:
    if sys.platform == "win32":  # which has no `resource`
        return {}
    import resource

    peak = max(
        resource.getrusage(x).ru_maxrss for x in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    return {"peak_gigabytes": peak * (1 if sys.platform == "darwin" else 1024) / 1e9}


def run(experiment: ModuleType, options: Record, out: Path, began: float) -> None:
    """Runs `experiment` and writes its results. `began` is when the command started."""
    fields = {field.name for field in dataclasses.fields(experiment.Config)}
    if unknown := sorted(options.keys() - fields):
        raise ValueError(f"This experiment takes no --{unknown[0]}.")
    config = experiment.Config(**options)
    if leads():
        out.mkdir(parents=True, exist_ok=True)
    checkpoints = checkpoint_dir(config, out)
    resumed = checkpoints.exists()
    metrics, figure_data = experiment.run(config, out)

    costs = {"wall_seconds": time.monotonic() - began} | _peak_memory()
    packages = ("compsmc", "jax", "jaxlib", "flax", "optax", "numpy")
    versions = {name: importlib.metadata.version(name) for name in packages}
    about = {
        "experiment": experiment.__name__,
        "config": dataclasses.asdict(config) | metrics.pop("config", {}),
        "versions": {"python": platform.python_version(), **versions},
        "device": _device(),
        "resumed": resumed,
    }
    write_json(out / "figure_data.json", figure_data)
    write_json(out / "metrics.json", about | costs | metrics)
    if leads() and checkpoints.exists():
        shutil.rmtree(checkpoints)


def report(experiment: ModuleType, out: Path) -> str:
    """Draws the figures of the run stored in `out`, and returns what to print."""
    records = []
    for path in (out / "metrics.json", out / "figure_data.json"):
        try:
            records.append(json.loads(as_written(path).read_text(encoding="utf-8")))
        except (FileNotFoundError, ValueError) as error:
            raise ValueError(f"{path} is missing or damaged: run the experiment again.") from error
    metrics, figure_data = records
    if metrics.get("experiment") != experiment.__name__:
        raise ValueError(f"{out} holds the results of another experiment.")

    with matplotlib.rc_context(_STYLE):
        figures = experiment.draw(metrics, figure_data)
        for name, figure in figures.items():
            if isinstance(figure, Animation):
                with atomically(out / f"{name}.gif") as temporary:
                    figure.save(temporary, writer="pillow", dpi=90)
                continue
            for suffix in ("png", "pdf"):
                with atomically(out / f"{name}.{suffix}") as temporary:
                    figure.savefig(temporary, dpi=150, bbox_inches="tight")
                figure.set_layout_engine("none")  # it has been laid out
    claims = [
        {
            "claim": record["name"],
            "value": record["value"],
            "target": f"{record['relation']} {record['target']:g}",
            "holds": "yes" if record["holds"] else "NO",
        }
        for record in metrics["claims"]
    ]
    tables = f"{markdown(claims)}\n\n{experiment.table(metrics)}\n"
    with atomically(out / "table.md") as temporary:
        temporary.write_text(tables, encoding="utf-8")
    return f"\n{tables}\nIn {out}: {', '.join(['metrics.json', *figures])}"
