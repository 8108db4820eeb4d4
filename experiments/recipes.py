"""What each ingredient of the default recipe is worth, and how far the paper's gets in the time."""

import dataclasses
import math
import time
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure, FigureBase

import compsmc
from compsmc import modular
from compsmc.data import rules
from compsmc.training.devices import leaders_record

from . import figures, models
from .harness import Record, checkpoint_dir, claim, markdown
from .workers import side_by_side

_WITHOUT: dict[str, Record] = {
    "no expand filter": {"method": "bootstrap", "temperature": 1.0},
    "no curriculum": {"curriculum": 0.0},
    "no sticky prior": {"sticky": 0.0},
    "no first-switch cost": {"first_switch_cost": 0.0},
    "no falling rate": {"decay": False},
    "no linear modules": {"module_cell": modular.Elman(activation="relu")},
}
_FIGURES = {"path": "path accuracy", "modules": "module accuracy", "gating": "gating accuracy"}
_RECOVERED = {"path": 0.995, "modules": 0.99, "gating": 0.98}
_PAPERS_SHARE = 10
_TIMED_STEPS = 3


@dataclasses.dataclass(frozen=True)
class Config:
    """A seed draws the tasks, the episodes and the initial weights, the same for every recipe."""

    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)
    recipe: str = "default"
    steps: int | None = None
    training_episodes: int = 50_000
    test_episodes: int = 30


class _Stopwatch:
    """A monitor that scores held-out `truth`, and times the training between its calls."""

    def __init__(self, truth: rules.Labelled) -> None:
        self._truth, self._since = truth, time.monotonic()

    def __call__(self, model: compsmc.FittedModel) -> dict[str, float]:
        seconds = time.monotonic() - self._since
        found, results = models.recovery(model), models.solve(model, self._truth, num_particles=16)
        path = models.accuracy(results, self._truth, found.matching)
        scores = {"path": path, "modules": float(found.agreement.mean()), "gating": found.gating}
        self._since = time.monotonic()
        return {"seconds": seconds, **scores}


def _one_run(config: Config, out: Path, name: str, plan: models.Plan, seed: int) -> Record:
    rng = np.random.default_rng(seed)
    training, test = rules.split_tasks(rng)
    data = rules.episodes(rng, rng.choice(training, config.training_episodes))
    monitor = _Stopwatch(rules.episodes(rng, models.in_turn(test, config.test_episodes)))
    path = out / f"{name.replace(' ', '-')}{seed}.safetensors"
    # Writing checkpoints would count as training, so only the run of many hours keeps them.
    long = name == "paper" and config.recipe == "paper"
    _, log = models.learn(
        plan, seed, data, path, checkpoint_dir(config, out) if long else None, monitor
    )
    curve = {key: [entry[key] for entry in log] for key in log[0]}
    # The first stretch may have included compilation, so it counts as long as the second.
    curve["seconds"][0] = min(curve["seconds"][:2])
    curve["seconds"] = np.cumsum(curve["seconds"]).tolist()
    last = {key: curve[key][-1] for key in ("step", "seconds", *_FIGURES)}
    recovered = all(last[key] >= bar for key, bar in _RECOVERED.items())
    return {"recipe": name, "seed": seed, **last, "recovered": recovered, "curve": curve}


def _of(rows: list[Record], name: str, figure: str) -> list:
    return [row[figure] for row in rows if row["recipe"] == name]


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Times the default and a few of the paper's steps, and then runs the paper's and the rest.

    The paper's recipe gets ten times the default's time, or with `recipe="paper"` all its steps.
    """
    default, paper = (models.rule_plan(name, config.steps) for name in ("default", "paper"))
    job, seeds = partial(partial, _one_run, config, out), config.seeds
    timing = job("timing", paper.changed(num_steps=_TIMED_STEPS), seeds[0])
    timed, *rows = side_by_side([timing, *(job("default", default, seed) for seed in seeds)])
    (out / f"timing{seeds[0]}.safetensors").unlink(missing_ok=True)
    allowed = _PAPERS_SHARE * float(np.median(_of(rows, "default", "seconds")))
    if config.recipe != "paper":
        paper = paper.changed(
            num_steps=leaders_record(max(math.ceil(allowed / timed["seconds"] * _TIMED_STEPS), 2))
        )
    plans = {"paper": paper} | {
        name: default.changed(**change) for name, change in _WITHOUT.items()
    }
    rows += side_by_side([job(name, plan, seed) for name, plan in plans.items() for seed in seeds])

    step = float(np.median(_of(rows, "paper", "seconds"))) / paper.recipe.num_steps
    cost = {"paper_step_seconds": step, "paper_full_hours": step * models.PAPER.num_steps / 3600}
    share = float(np.mean(_of(rows, "default", "recovered")))
    claims = [claim("the default recovers the model, share of seeds", share, ">=", 1)]
    curves = [row.pop("curve") for row in rows]
    return {"config": default.record(), "seeds": rows, **cost, "claims": claims}, {"curves": curves}


def table(metrics: Record) -> str:
    """Means over the seeds, and the cost of the paper's recipe."""
    rows = metrics["seeds"]
    lines = [
        {"recipe": name, "seeds recovered": sum(_of(rows, name, "recovered"))}
        | {x: np.mean(_of(rows, name, x)) for x in (*_FIGURES, "step", "seconds")}
        for name in ("default", *_WITHOUT, "paper")
    ]
    return (
        f"{markdown(lines)}\n\nA step of the paper's recipe takes "
        f"{metrics['paper_step_seconds']:.3g} s, so all its steps would take "
        f"{metrics['paper_full_hours']:.3g} hours."
    )


def _against_time(rows: list[Record], figure: str, panel: FigureBase) -> None:
    axes = panel.subplots()
    for place, name in enumerate(("default", *_WITHOUT, "paper")):
        curves = _of(rows, name, "curve")
        seconds, values = (np.mean([c[x] for c in curves], axis=0) for x in ("seconds", figure))
        style: Record = {"color": "black", "lw": 2.2, "zorder": 3} if not place else {"lw": 1.1}
        axes.plot(seconds, values, label=name, **style)
    axes.set(xscale="log", xlabel="seconds of training", ylabel="mean over the seeds")
    if figure == "gating":
        axes.legend(frameon=False, fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5))


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """Each accuracy against wall time."""
    rows = [row | {"curve": x} for row, x in zip(metrics["seeds"], data["curves"], strict=True)]
    panels = [
        figures.Panel(
            title.capitalize(), 4.6 if x == "gating" else 3.2, partial(_against_time, rows, x)
        )
        for x, title in _FIGURES.items()
    ]
    return figures.compose("recipes", (3.2, *panels))
