"""`compsmc.fit`, with its defaults, on tasks that are not the paper's."""

import dataclasses
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from matplotlib.figure import Figure
from scipy.stats import ortho_group

import compsmc
from compsmc.data import rules

from .. import scoring
from ..harness import Record, claim, markdown
from ..workers import side_by_side


class _Family(NamedTuple):
    operations: str
    modules: int
    columns: int
    shortest: int
    longest: int
    noise: float


_FAMILIES = [
    _Family("rotation", 3, 2, 4, 9, 0.1),
    _Family("rotation", 8, 12, 2, 6, 0.2),
    _Family("contraction", 5, 4, 6, 12, 0.1),
    _Family("permutation", 7, 5, 3, 5, 0.1),
    _Family("2 tanh(Qy)", 6, 6, 3, 5, 0.05),
    _Family("abs(Qy) - 1", 4, 4, 3, 6, 0.05),
]
_SQUASHES = {"2 tanh(Qy)": lambda v: 2 * np.tanh(v), "abs(Qy) - 1": lambda v: np.abs(v) - 1}


@dataclasses.dataclass(frozen=True)
class Config:
    """A seed draws each family's operations, durations and episodes, and is `fit`'s seed."""

    seeds: tuple[int, ...] = (0,)
    training_episodes: int = 2000
    test_episodes: int = 256


def _operations(rng: np.random.Generator, family: _Family) -> np.ndarray:
    number, size = family.modules, family.columns
    if family.operations == "permutation":
        orders = np.unique(rng.permuted(np.tile(np.arange(size), (20 * number, 1)), axis=1), axis=0)
        return np.eye(size)[rng.choice(orders, number, replace=False)]
    if family.operations == "contraction":
        matrices = rng.standard_normal((number, size, size))
        return 0.95 * matrices / np.linalg.norm(matrices, 2, axis=(1, 2), keepdims=True)
    return ortho_group.rvs(size, size=number, random_state=rng)


def _measure(config: Config, family: _Family, seed: int) -> Record:
    rng = np.random.default_rng(seed)
    operations, squash = _operations(rng, family), _SQUASHES.get(family.operations)
    durations = rng.integers(family.shortest, family.longest + 1, family.modules)

    def observe(tasks: np.ndarray, count: int) -> rules.Labelled:
        data = rules.episodes(rng, rng.choice(tasks, count), operations, durations, squash)
        return data._replace(ys=data.ys + family.noise * rng.standard_normal(data.ys.shape))

    counts = config.training_episodes, config.test_episodes
    training, test = map(observe, rules.split_tasks(rng, family.modules), counts)
    jax.clear_caches()  # so that every fit pays for its compilation
    began = time.monotonic()
    model = compsmc.fit(
        training.ys,
        inputs=training.inputs,
        lengths=training.lengths,
        num_modules=family.modules,
        segment_length=round(durations.mean()),
        seed=seed,
    )
    seconds = time.monotonic() - began
    paths = [
        r.path for r in compsmc.infer(model, test.ys, inputs=test.inputs, lengths=test.lengths)
    ]
    matching = scoring.matching_by_paths(paths, test.paths, family.modules)
    accuracy = scoring.path_accuracy(paths, test.paths, matching)
    return {"seed": seed, **family._asdict(), "accuracy": accuracy, "seconds": seconds}


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Fits each family, and scores dense paths on held-out tasks."""
    rows = side_by_side([partial(_measure, config, x, s) for s in config.seeds for x in _FAMILIES])
    linear = [row["accuracy"] for row in rows if row["operations"] not in _SQUASHES]
    curved = [row["accuracy"] for row in rows if row["operations"] in _SQUASHES]
    claims = [
        claim("worst accuracy, linear", min(linear), ">=", 0.97),
        claim("worst accuracy, nonlinear", min(curved), ">=", 0.95),
        claim("slowest fit, in seconds", max(row["seconds"] for row in rows), "<=", 180),
    ]
    return {"seeds": rows, "claims": claims}, {}


def table(metrics: Record) -> str:
    """One row for each seed and family."""
    return markdown(metrics["seeds"])


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """One dot for each seed and family."""
    rows = metrics["seeds"][::-1]
    names = [f"{row['operations']}, N={row['modules']}, D={row['columns']}" for row in rows]
    figure = Figure(figsize=(8, 2.6), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2, sharey=True), ("accuracy", "seconds"), strict=True):
        axes.plot([row[name] for row in rows], names, "o", alpha=0.7)
        axes.set_xlabel(name)
    return {"fit": figure}
