"""Tries the emissions, `feedback` and `groups`, on simulated data and on real recordings.

Labels are read for scoring alone.
"""

import dataclasses
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import compsmc
from compsmc.data.annotations import matched_accuracy

from . import hidden_markov
from .harness import Record, by_figure, by_seed, worst_seeds
from .tables import episodes_of, values_of
from .workers import side_by_side

_STEPS = 5000
_THROWN, _DISTANCE = 0.02, 10.0
_BARS = {
    **{f"{kind}: accuracy below the true model's": ("<=", 0.03) for kind in hidden_markov.KINDS},
    "bees with glitches: accuracy": (">=", 0.85),
    "peeling with groups: held-out nats over AR(1)": (">=", 0.0),
}
table = by_figure


@dataclasses.dataclass(frozen=True)
class Config:
    """A seed draws the simulated models and the glitches, and is that of every fit."""

    seeds: tuple[int, ...] = (0,)
    steps: int = 3000


def _fit(config: Config, seed: int, ys: Any, **options: Any) -> compsmc.FittedModel:
    return compsmc.fit(ys, seed=seed, num_steps=config.steps, progress=False, **options)


def _path(model: compsmc.FittedModel, ys: Any, **options: Any) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.concatenate([result.path for result in compsmc.infer(model, ys, **options)])


def simulated(config: Config, seed: int, kind: str) -> tuple[Record, Record]:
    """Fits three states of one kind, with nothing but their number and their emission given."""
    data = hidden_markov.simulate(np.random.default_rng(seed), kind, _STEPS)
    inputs = [data.inputs] if data.inputs.size else None
    model = _fit(config, seed, [data.ys], inputs=inputs, num_modules=3, emission=kind)
    ours = matched_accuracy(_path(model, [data.ys], inputs=inputs), data.path)
    best = hidden_markov.forward_backward(data.log_densities.sum(axis=-1), data.transitions)[3]
    return {
        f"{kind}: accuracy": ours,
        f"{kind}: accuracy below the true model's": float(np.mean(best == data.path)) - ours,
        f"{kind}: feedback": model.choices["feedback"],
    }, {}


def bees(config: Config, seed: int) -> tuple[Record, Record]:
    """Throws some frames far off, in every column."""
    rng, tables = np.random.default_rng(seed), episodes_of("recordings/bees.csv")
    ys = values_of(tables)
    spread = np.concatenate(ys).std(axis=0)
    for y in ys:
        y += (rng.random((len(y), 1)) < _THROWN) * rng.choice([-1, 1], y.shape) * _DISTANCE * spread
    model = _fit(config, seed, ys, num_modules=3, segment_length=30, emission="student_t")
    accuracy = matched_accuracy(_path(model, ys), pd.factorize(pd.concat(tables).label)[0])
    return {
        "bees with glitches: accuracy": accuracy,
        "bees: feedback": model.choices["feedback"],
    }, {}


def peeling(config: Config, seed: int) -> tuple[Record, Record]:
    """Fits one demonstration and scores the other, in which one channel is shifted."""
    held_out, training = values_of(episodes_of("recordings/peeling.csv"))
    model = _fit(config, seed, [training], num_modules=5, segment_length=30, groups=["training"])
    score = compsmc.score(model, [held_out], groups=["held out"], seed=seed)
    return {
        "peeling with groups: held-out nats": score.log_likelihood,
        "peeling with groups: held-out nats over AR(1)": score.log_likelihood
        - (score.ar1 or np.nan),
    }, {}


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Runs each job for each seed."""
    tries: list[Callable[..., tuple[Record, Record]]] = [peeling, bees]
    tries += [partial(simulated, kind=kind) for kind in hidden_markov.KINDS]
    jobs = [partial(job, config, seed) for job in tries for seed in config.seeds]
    rows, _ = by_seed(config.seeds, side_by_side(jobs))
    return {"seeds": rows, "claims": worst_seeds(rows, _BARS)}, {}


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """Nothing: the table says it all."""
    return {}
