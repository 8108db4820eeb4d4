"""The two papers head to head: inference over modules against recomp's gradient descent.

On the motor task every model trains on the same 2,000 episodes, and only the paper's generator is
told which of them show the same task. pieces.py has the modular model of handwriting.
"""

import dataclasses
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import compsmc
from compsmc import recomp
from compsmc.data import motor, rules

from . import handwriting, models, pieces
from .comparison_figures import CASES, METHODS, draw
from .handwriting import NEW, listed, numbered, spread
from .harness import Record, by_seed, checkpoint_dir, markdown, worst_seeds
from .workers import side_by_side

__all__ = ["Config", "draw", "run", "table"]

_BARS = {
    "sparse error, infer over the best recomp": ("<=", 1.0),
    "long sparse error, infer over the best recomp": ("<=", 1.0),
    "motor speed-up, dense": (">=", 100.0),
    "motor speed-up, sparse": (">=", 100.0),
    "pieces nDTW": ("<=", 0.08),
    "pieces segments": ("<=", 8.0),
    "handwriting speed-up": (">=", 20.0),
}
_FEW_STEPS = 30
_PIECES_STEPS = 1500


@dataclasses.dataclass(frozen=True)
class Config:
    """A seed draws the tasks, the episodes, the test writers and the initial weights."""

    seeds: tuple[int, ...] = (0, 1, 2)
    recipe: str = "default"
    steps: int | None = None
    recomp_steps: int = 1000
    training_episodes: int = 2000
    test_episodes: int = 128
    test_writers: int = 10


def _timed(job: Callable[[], Any], warm_up: Callable[[], Any] | None = None) -> tuple[Any, float]:
    """Returns a result, and its seconds for each item, once the code has been compiled."""
    (warm_up or job)()
    began = time.perf_counter()
    found = job()
    return found, (time.perf_counter() - began) / len(found)


def _by_recomp(model: recomp.Model, shown: Any, num_steps: int) -> tuple[list[np.ndarray], float]:
    def job(num_steps: int) -> list[np.ndarray]:
        names = numbered(len(shown))
        return handwriting.unended(recomp.learn(model, shown, names, num_steps=num_steps), names)

    return _timed(partial(job, num_steps), warm_up=partial(job, 1))


def _by_infer(model: compsmc.FittedModel, shown: rules.Labelled) -> list[np.ndarray]:
    return [result.prediction for result in models.solve(model, shown)]


def _trimmed(data: rules.Labelled) -> list[np.ndarray]:
    return [ys[:length] for ys, length in zip(data.ys, data.lengths, strict=True)]


def _motor(config: Config, out: Path, seed: int) -> tuple[Record, Record]:
    rng, skills, store = (
        np.random.default_rng(seed),
        motor.standard_skills(),
        checkpoint_dir(config, out),
    )
    training, test = rules.split_tasks(rng)
    tasks = rng.choice(training, config.training_episodes)
    data = motor.episodes(rng, tasks, skills)
    model = models.fit(
        seed, data, out / f"motor{seed}.safetensors", store, config.steps, num_modules=6
    )
    # Unlike the modular model, the generators are told which episodes show the same task.
    paper, improved = (
        handwriting.train(
            *(_trimmed(data), list(map(str, tasks)), config),
            *(out / f"motor-{kind}{seed}.safetensors", store),
            improved=kind == "improved",
            epochs=10,
            augment=False,
            seed=seed,
        )
        for kind in ("paper", "improved")
    )
    row: Record = {}
    pictures: Record = {}
    for case in CASES:
        count = config.test_episodes // (4 if "long" in case else 1)
        asked = rules.chain_tasks(rng, test, count, 4 if "long" in case else 1)
        shown, fresh = (motor.episodes(rng, asked, skills) for _ in range(2))
        shown = rules.sparsify(rng, shown) if "sparse" in case else shown
        scored = np.isnan(shown.ys) if "sparse" in case else np.ones(shown.ys.shape, bool)
        truth = np.where(scored, fresh.ys, np.nan)

        found = [_timed(partial(_by_infer, model, shown))]
        budgets = (
            (paper, config.recomp_steps),
            (improved, config.recomp_steps),
            (improved, _FEW_STEPS),
        )
        found += [_by_recomp(rival, _trimmed(shown), steps) for rival, steps in budgets]
        pictures[case] = {"truth": listed(_trimmed(fresh)[:1])[0]}
        pictures[case]["seen"] = (~np.isnan(_trimmed(shown)[0][:, 0])).tolist()
        for method, (moves, seconds) in zip(METHODS, found, strict=True):
            squares = [(x[:, :2] - y[: len(x)]) ** 2 for x, y in zip(moves, truth, strict=True)]
            error = np.nanmean(np.concatenate(squares)) / np.nanmean(truth**2)
            row |= {f"{case}, {method}, error": float(error), f"{case}, {method}, seconds": seconds}
            pictures[case][method] = listed(moves[:1])[0]
    for case in ("sparse", "long sparse"):
        ours, *rivals = (row[f"{case}, {method}, error"] for method in METHODS)
        row[f"{case} error, infer over the best recomp"] = ours / min(rivals)
    for kind in ("dense", "sparse"):
        row[f"motor speed-up, {kind}"] = min(
            row[f"{case}, recomp, seconds"] / row[f"{case}, compsmc.infer, seconds"]
            for case in (kind, f"long {kind}")
        )
    return row, pictures


def _letters(config: Config, out: Path, seed: int) -> tuple[Record, Record]:
    split, store = handwriting.letters(seed, config.test_writers), checkpoint_dir(config, out)
    shots, known = split.shots.steps(), split.training.steps()
    model = pieces.learn(seed, known, config.steps or _PIECES_STEPS, store / f"pieces{seed}")
    compsmc.save(model, out / f"pieces{seed}.safetensors")
    results, seconds = _timed(partial(pieces.explain, model, shots))
    paths = np.array([result.path for result in results])
    drawn = pieces.generate(model, paths)

    where = out / f"letters-paper{seed}.safetensors", store
    rival = handwriting.train(
        split.training, None, config, *where, improved=False, epochs=10, seed=seed
    )
    regenerated, rival_seconds = _by_recomp(rival, shots, config.recomp_steps)
    row = {
        "pieces nDTW": float(recomp.ndtw(drawn, shots).mean()),
        "pieces segments": float(np.mean([len(result.segments) for result in results])),
        "pieces seconds": seconds,
        "recomp nDTW": float(recomp.ndtw(regenerated, shots).mean()),
        "recomp seconds": rival_seconds,
        "handwriting speed-up": rival_seconds / seconds,
    }
    starts, ends, modules = np.concatenate([result.segments for result in results]).T
    alone = pieces.generate(model, np.arange(pieces.NUM_PIECES)[:, None].repeat(shots.shape[1], 1))
    usual = [(ends - starts)[modules == module] for module in range(len(alone))]
    shown = 3 * len(NEW)
    return row, {
        "pieces": listed(
            x[: round(np.median(y)) if len(y) else 4] for x, y in zip(alone, usual, strict=True)
        ),
        "paths": paths[:shown].tolist(),
        "drawn": listed(drawn[:shown]),
        "targets": listed(shots[:shown]),
    }


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Both kinds of model learn the same training set, and meet the same test episodes."""
    recomp.digilets()  # any download happens once, here
    jobs = [partial(job, config, out, seed) for job in (_motor, _letters) for seed in config.seeds]
    seeds, pictures = by_seed(config.seeds, side_by_side(jobs))
    return {"seeds": seeds, "claims": worst_seeds(seeds, _BARS)}, pictures


def table(metrics: Record) -> str:
    """Means over the seeds on the motor task, and with their range on the letters."""
    seeds = metrics["seeds"]
    tables = [
        [
            {figure: method}
            | {x: float(np.mean([row[f"{x}, {method}, {figure}"] for row in seeds])) for x in CASES}
            for method in METHODS
        ]
        for figure in ("error", "seconds")
    ]
    names = [name for name in seeds[0] if name.startswith(("pieces", "recomp"))]
    letters = [{"letters": name, "mean (range)": spread(seeds, name)} for name in names]
    return "\n\n".join(map(markdown, [*tables, letters]))
