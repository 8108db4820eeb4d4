"""Runs the suite, and sums it up in one row a family."""

import dataclasses
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from compsmc.modular.starts.frames import match_labels
from compsmc.plot.segments import colours

from .. import peers
from ..harness import Record, claim, markdown
from ..workers import side_by_side
from .families import FAMILIES
from .real import PEERS

_PARTS = "develop", "held out"
_DRAWN = "TSSB", "SKAB", "cmu86", "motion"


@dataclasses.dataclass(frozen=True)
class Config:
    """A seed is that of every fit, and draws the generated data."""

    seeds: tuple[int, ...] = (0,)
    quick: bool = False
    environments: str = ".venv-peers"


def _measure(config: Config, name: str, part: str, member: object, seed: int) -> Record:
    """A set that is absent gets no score, so that its family's claims fail."""
    family, began = FAMILIES[name], time.monotonic()
    row: Record = {"family": name, "part": part, "member": str(member), "seed": seed}
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            figures = family.measure(member, seed) | {"seconds": time.monotonic() - began}
    except OSError as error:
        print(f"Skipped. {error}", flush=True)
        return row
    if family.ask_rival and not config.quick:
        figures["rival"] = family.ask_rival(member, seed, Path(config.environments))
    picture = figures.pop("picture", None)
    print(row := row | {x: round(float(value), 4) for x, value in figures.items()}, flush=True)
    return row | {"picture": picture}


def _average(rows: list[Record], name: str, figure: str) -> float | None:
    """Returns a family's mean of a `figure` such as "AMI" or "held out: score", if all have it."""
    part, _, figure = figure.rpartition(": ")
    values = [x.get(figure) for x in rows if x["family"] == name and part in ("", x["part"])]
    return float(np.mean(values)) if values and None not in values else None  # type: ignore[arg-type]


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """The quick run takes some members to develop on, and the full one all members."""
    members = [
        (name, part, member)
        for name, x in FAMILIES.items()
        for part, some in zip(_PARTS, (x.develop, x.held_out), strict=True)
        if part == "develop" or not config.quick
        for member in some[:: x.quick if config.quick else 1]
    ]
    if not config.quick:
        peers.install(Path(config.environments), PEERS)
    rows = side_by_side([partial(_measure, config, *x, s) for x in members for s in config.seeds])
    pictures = [(row["family"], row["part"], row.pop("picture", None)) for row in rows]
    part = _PARTS[not config.quick]
    drawn = {x: next((p for *key, p in pictures if key == [x, part]), None) for x in _DRAWN}
    claims = [claim("sets that lack their data", sum("score" not in x for x in rows), "<=", 0)]
    claims += [
        claim(f"{name}, {figure}", _average(rows, name, figure), ">=", bar)
        for name, family in FAMILIES.items()
        for figure, bar in family.bars.items()
        if not config.quick
    ]
    return {"seeds": rows, "families": _summarise(rows), "claims": claims}, drawn


def _summarise(rows: list[Record]) -> list[Record]:
    summary = [
        {"family": name}
        | {part: _average(rows, name, f"{part}: score") for part in _PARTS}
        | {"all": _average(rows, name, "score")}
        | {"rival": family.published or _average(rows, name, "rival"), "which": family.rival}
        | {"seconds": float(np.median([x.get("seconds", 0) for x in rows if x["family"] == name]))}
        for name, family in FAMILIES.items()
    ]
    means = pd.DataFrame(summary)[[*_PARTS, "all"]].astype(float).mean(skipna=False).dropna()
    return [*summary, {"family": "mean", **means.to_dict()}]


def table(metrics: Record) -> str:
    """One row a family. Seconds are the median for a member, scoring and quick rivals included."""
    return markdown(metrics["families"])


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """The first member of four families: held out, unless the run was quick."""
    if not (drawn := {name: x for name, x in data.items() if x}):
        return {}
    figure = Figure(figsize=(10, 1.4 * len(drawn)), layout="constrained")
    rows = figure.subplots(len(drawn), squeeze=False)[:, 0]
    for axes, (name, picture) in zip(rows, drawn.items(), strict=True):
        ys, truth, path = map(np.array, picture)
        truth = np.unique(truth, return_inverse=True)[1]
        number = max(truth.max(), path.max()) + 1
        strips = colours(number)[[truth, match_labels(path, truth, number)]]
        axes.imshow(strips, aspect="auto", interpolation="nearest", extent=(0, len(path), -2, 0))
        axes.axhline(-1, color="white")
        heights = (ys - ys.min(axis=0)) / (np.ptp(ys, axis=0) + 1e-9) + np.arange(ys.shape[1])
        axes.plot(0.1 + 3 * heights / ys.shape[1], color="dimgrey", linewidth=0.5)
        axes.set(xticks=[], ylim=(-2, 3.2))
        axes.set_yticks([1.6, -0.5, -1.5], [name, "labels", "compsmc"])
        axes.spines[:].set_visible(False)
    return {"suite": figure}
