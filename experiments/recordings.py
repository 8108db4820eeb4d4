"""Segments three labelled sets of real recordings, beside hmmlearn and dynamax.

The labels are read for scoring alone. docs/results.md says where the sets come from.

The peers have full covariances, and take the best of 16 starts by likelihood, after 40 steps of EM.
Their stickiness is the one of 1e2, 1e4, 1e7 and 1e12 whose mean segment is nearest the length that
`fit` is given. On mocap6 none makes it long enough. The regularised AR-HMM shrinks each state
towards the pooled fit by 3 to 100 pseudo-frames, whichever best predicts each episode's last fifth.
It varies much with the seed.
"""

import dataclasses
import os
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from matplotlib.figure import Figure

import compsmc
from compsmc.data.annotations import matched_accuracy, numbered
from compsmc.modular.model.embedding import embed
from compsmc.plot.segments import colours

from . import peers
from .baselines import hmms
from .harness import Record, claim, markdown
from .scoring import best_matching
from .workers import side_by_side


class _Set(NamedTuple):
    modules: int
    segment_length: int
    held_out: tuple[str, ...]
    accuracy_bar: float


SETS = {
    "mocap6": _Set(12, 50, ("13_30", "14_14"), 0.80),
    "bees": _Set(3, 30, ("seq6",), 0.87),
    "peeling": _Set(5, 30, ("demo4",), 0.62),
}
PEERS = {"hmmlearn": "0.3.3", "dynamax": "1.0.3"}
_REMOVED = 0.2
_OURS, _HOLES, _START = "compsmc", "compsmc, 20% removed", "its start"


@dataclasses.dataclass(frozen=True)
class Config:
    """A seed is that of every fit, and picks the cells to remove."""

    seeds: tuple[int, ...] = (0, 1, 2)
    steps: int = 3000
    environments: str = ".venv-peers"


def read_set(name: str) -> compsmc.Recordings:
    """Returns one of `SETS`, with its labels."""
    path = Path(os.environ.get("COMPSMC_DATA", ""), "recordings", f"{name}.csv")
    if not path.is_file():
        raise FileNotFoundError(
            f"This experiment needs recordings/{name}.csv in the folder that COMPSMC_DATA names. "
            "docs/results.md says where it comes from."
        )
    return compsmc.read(path, labels="label")


def _split(name: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
    data = read_set(name)
    pairs = [(key in SETS[name].held_out, y) for key, y in zip(data.names, data.ys, strict=True)]
    return [y for out, y in pairs if not out], [y for out, y in pairs if out]


def _truth(name: str) -> list[np.ndarray]:
    data = read_set(name)
    lengths = np.array(list(map(len, data.ys)))
    return np.split(numbered("labels", data.labels, lengths)[0], lengths.cumsum()[:-1])


def _count(paths: list[np.ndarray]) -> int:
    return sum(int(np.count_nonzero(np.diff(path))) + 1 for path in paths)


def _judged(name: str, paths: list[np.ndarray]) -> Record:
    path = np.concatenate(paths)
    accuracy = matched_accuracy(path, np.concatenate(_truth(name)))
    return {"accuracy": accuracy, "segments": _count(paths), "path": path.tolist()}


def _variants(model: compsmc.FittedModel) -> dict[str, compsmc.FittedModel]:
    """The model, and the AR-HMM that it started as."""
    if model.baselines is None:
        raise ValueError("The model holds no AR-HMM to compare with.")
    start = embed(0, model.config, model.baselines["ar_hmm"])
    changes = {_OURS: model.params, _START: start}
    return {name: dataclasses.replace(model, params=params) for name, params in changes.items()}


def _ours(config: Config, out: Path, name: str, part: str) -> list[Record]:
    """Fits `part`: "all" the episodes, those with "holes", or the "training" ones."""
    rows, wanted = [], SETS[name]
    jax.clear_caches()  # so that the first fit pays for its compilation
    for seed in config.seeds:
        rng, (training, held_out) = np.random.default_rng(seed), _split(name)
        ys = training if part == "training" else read_set(name).ys
        if part == "holes":
            ys = [np.where(rng.random(y.shape) < _REMOVED, np.nan, y) for y in ys]
        began, key = time.monotonic(), {"set": name, "seed": seed}
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            model = compsmc.fit(
                ys,
                num_modules=wanted.modules,
                segment_length=wanted.segment_length,
                seed=seed,
                num_steps=config.steps,
                progress=False,
            )
            cost = {"seconds": time.monotonic() - began, "choices": model.choices}
            compsmc.save(model, out / f"{name}-{part}-{seed}.safetensors")
            for method, variant in (
                {_HOLES: model} if part == "holes" else _variants(model)
            ).items():
                if part == "training":
                    score = compsmc.score(variant, held_out, seed=seed)
                    figures = {"held_out": score.log_likelihood, "error": score.standard_error}
                else:
                    figures = _judged(name, [r.path for r in compsmc.infer(variant, ys, seed=seed)])
                rows.append(
                    key | {"method": method} | figures | (cost if method in (_OURS, _HOLES) else {})
                )
        if part == "training":
            rows.append(key | {"method": "AR(1)", "held_out": score.ar1})
        print(f"{name}, {part}, seed {seed}: fitted in {cost['seconds']:.0f} s", flush=True)
    return rows


def _theirs(config: Config, python: str, library: str, name: str, part: str) -> list[Record]:
    parts = _split(name) if part == "training" else (read_set(name).ys, [])
    job = SETS[name]._asdict() | {"library": library, "seeds": config.seeds}
    job["training"], job["held_out"] = ([y.tolist() for y in episodes] for episodes in parts)
    rows = []
    for found in peers.ask(python, hmms, job):
        method = f"{library}, {found['kind']}"
        figures = {"held_out": found["held_out"]} if parts[1] else _judged(name, found["paths"])
        rows.append(
            {
                "set": name,
                "seed": found["seed"],
                "method": method,
                "stickiness": found["stickiness"],
                **figures,
            }
        )
    return rows


def _medians(rows: list[Record]) -> list[Record]:
    """One row for each set and method."""
    groups: dict[tuple[str, str], list[Record]] = {}
    for row in sorted(rows, key=lambda row: list(SETS).index(row["set"])):
        groups.setdefault((row["set"], row["method"]), []).append(row)

    def median(group: list[Record], figure: str) -> float | None:
        values = [row[figure] for row in group if row.get(figure) is not None]
        return float(np.median(values)) if values else None

    return [
        {"set": name, "method": method}
        | {figure: median(group, figure) for figure in ("accuracy", "segments", "held_out")}
        for (name, method), group in groups.items()
    ]


def _claims(rows: list[Record]) -> list[Record]:
    claims = []
    for name, wanted in SETS.items():
        medians = {row["method"]: row for row in _medians(rows) if row["set"] == name}
        ours, ratio = medians[_OURS], medians[_OURS]["segments"] / _count(_truth(name))
        claims += [
            claim(f"{name}: accuracy", ours["accuracy"], ">=", wanted.accuracy_bar),
            claim(f"{name}: segments, factor from true count", max(ratio, 1 / ratio), "<=", 2),
            claim(
                f"{name}: fall with 20% removed",
                ours["accuracy"] - medians[_HOLES]["accuracy"],
                "<=",
                0.05,
            ),
        ]
        rivals = (row for method, row in medians.items() if method not in (_OURS, _START))
        best = max(row["held_out"] for row in rivals if row["held_out"] is not None)
        claims.append(
            claim(f"{name}: held-out nats over AR(1) and peers", ours["held_out"] - best, ">=", 0)
        )
    return [
        *claims,
        claim("slowest fit, in seconds", max(row.get("seconds", 0) for row in rows), "<=", 180),
    ]


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Fits each set whole, with cells removed, and without its held-out episodes."""
    truths = {name: _truth(name) for name in SETS}
    pythons = peers.install(Path(config.environments), PEERS)
    jobs: list[Callable[[], list[Record]]] = [
        partial(_ours, config, out, name, part)
        for part in ("holes", "all", "training")
        for name in SETS
    ]
    jobs += [
        partial(_theirs, config, python, library, name, part)
        for library, python in pythons.items()
        for name in SETS
        for part in ("all", "training")
    ]
    rows = [row for found in side_by_side(jobs) for row in found]
    drawn = {name: {"labels": np.concatenate(truth).tolist()} for name, truth in truths.items()}
    for row in sorted(rows, key=lambda row: row["method"]):
        path = row.pop("path", None)
        if (
            path
            and row["seed"] == config.seeds[0]
            and (row["method"] in (_OURS, _HOLES) or row.get("stickiness"))
        ):
            drawn[row["set"]][row["method"]] = path
    claims = [
        *_claims(rows),
        claim("peers that did not install", len(PEERS) - len(pythons), "<=", 0),
    ]
    edges = {name: np.cumsum(list(map(len, truth)))[:-1].tolist() for name, truth in truths.items()}
    metrics = {"config": {"peers": PEERS}, "seeds": rows, "claims": claims}
    return metrics, {"paths": drawn, "edges": edges}


def table(metrics: Record) -> str:
    """The medians over seeds."""
    return markdown(_medians(metrics["seeds"]))


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """The first seed's segments, each module in the colour of the label that it is matched with."""
    figure = Figure(figsize=(10, 5), layout="constrained")
    rows = figure.subplots(len(SETS), squeeze=False)[:, 0]
    for axes, (name, paths) in zip(rows, data["paths"].items(), strict=True):
        number, strips = SETS[name].modules, []
        for path in paths.values():
            agreement = np.zeros((number, number))
            np.add.at(agreement, (path, paths["labels"]), 1)
            strips.append(colours(number)[best_matching(agreement)[path]])
        axes.imshow(strips, aspect="auto", interpolation="nearest")
        axes.hlines(np.arange(len(paths) - 1) + 0.5, 0, len(strips[0]) - 1, "white")
        axes.vlines(data["edges"][name], -0.5, len(paths) - 0.5, "black")
        axes.set_yticks(range(len(paths)), list(paths))
        axes.set_title(name, loc="left")
    figure.supxlabel("frame (black lines part the episodes)", fontsize=9)
    return {"recordings": figure}
