"""Whether every test and interval of `compare` and `grammar` errs as often as it says, and power.

The sequences are semi-Markov, and harder than the usual: durations are far from geometric, and
every episode begins with a fresh segment of module 0.
"""

import dataclasses
import types
import warnings
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import compsmc
from compsmc.data.segments import cut_segments
from compsmc.modular import Config as Architecture
from compsmc.modular.analysis.contexts import find_contexts
from compsmc.modular.analysis.grammar import measure_memory

from .harness import Record, claim, markdown
from .workers import side_by_side

_MODULES, _DURATION, _SHAPE = 4, 15, 4
_MEANS = np.array([[0, 0], [3, 0], [0, 3], [3, 3]])


@dataclasses.dataclass(frozen=True)
class Config:
    """The first seed draws everything. The power is of a quarter of the `runs`."""

    seeds: tuple[int, ...] = (1,)
    runs: int = 1000
    permutations: int = 99


class Design(NamedTuple):
    """How two conditions were recorded. Each pair has one value for each.

    Attributes:
        units: how many animals, or else episodes.
        frames: of an episode.
        episodes: of each animal; none if there are no animals.
        gap: the frames that each episode loses in one stretch.
        dropouts: the share of frames that are lost one by one.
        ragged: whether episodes have from a quarter to all of the `frames`.
        paired: whether both conditions have the same animals.
        inferred: whether paths come from a fitted model, and not from the truth.
    """

    units: tuple[int, int] = (20, 20)
    frames: tuple[int, int] = (200, 200)
    episodes: tuple[int, int] | None = None
    gap: tuple[int, int] = (0, 0)
    dropouts: tuple[float, float] = (0, 0)
    ragged: bool = False
    paired: bool = False
    inferred: bool = False


DESIGNS = {
    "equal lengths": Design(),
    "100 frames against 400": Design(frames=(100, 400)),
    "long gaps on one side": Design(frames=(400, 400), gap=(0, 250)),
    "dropouts on one side": Design(dropouts=(0, 0.2)),
    "6 episodes against 40": Design(units=(6, 40)),
    "6 short episodes against 40 long": Design(units=(6, 40), frames=(100, 400)),
    "40 short episodes against 6 long": Design(units=(40, 6), frames=(100, 400)),
    "ragged, 200 frames against 400": Design(frames=(200, 400), ragged=True),
    "animals that differ": Design(units=(8, 8), episodes=(4, 4)),
    "5 animals of 1 episode against 12 of 6": Design(units=(5, 12), episodes=(1, 6)),
    "the same 10 animals, 100 frames against 400": Design(
        (10, 10), (100, 400), (3, 2), paired=True
    ),
    "inferred, 100 frames against 400": Design(frames=(100, 400), inferred=True),
    "inferred, long gaps on one side": Design(frames=(400, 400), gap=(0, 250), inferred=True),
    "inferred, dropouts on one side": Design(dropouts=(0, 0.2), inferred=True),
}
# The episodes, the pieces in each, and the share of frames that are lost in stretches of 60.
SONGS = {
    "100 episodes": (100, 30, 0.0),
    "6 episodes": (6, 500, 0.0),
    "1 episode": (1, 3000, 0.0),
    "10 short episodes": (10, 30, 0.0),
    "100 episodes with gaps": (100, 30, 0.2),
}


def draw_order(rng: np.random.Generator, episodes: int, pieces: int, planted: Any = None) -> Any:
    """Returns [episodes, pieces] modules, each followed by any other alike.

    Only if a chance is `planted` is the order no Markov chain: 2 follows 0 and 1 that often.
    """
    order, steps = np.zeros((pieces, episodes), int), rng.integers(1, _MODULES, (pieces, episodes))
    ruled = np.where(rng.random(steps.shape) < (planted or 0), 2, rng.choice([0, 3], steps.shape))
    if planted is None:
        return ((steps.cumsum(axis=0) - steps[0]) % _MODULES).T
    for k in range(1, pieces):
        after = (k > 1) & (order[k - 2] == 0) & (order[k - 1] == 1)
        order[k] = np.where(after, ruled[k], (order[k - 1] + steps[k]) % _MODULES)
    return order.T


def _draw_path(rng: np.random.Generator, order: np.ndarray, durations: np.ndarray) -> np.ndarray:
    return order.repeat(1 + rng.gamma(_SHAPE, durations[order] / _SHAPE).astype(int))


def simulate(rng: np.random.Generator, design: Design, effect: float) -> pd.DataFrame:
    """Returns a row an episode. Module 1 lasts `effect` times as long in the second condition."""
    own = _DURATION * np.exp(0.15 * bool(design.episodes) * rng.normal(size=(100, _MODULES)))
    rows = []
    for side, count in enumerate(design.units):
        units = np.arange(count) + side * design.units[0] * (not design.paired)
        for unit in units.repeat(design.episodes[side] if design.episodes else 1):
            frames = int(design.frames[side] * (rng.uniform(0.25, 1) if design.ragged else 1))
            durations = own[unit] * np.where(np.arange(_MODULES) == 1, effect**side, 1)
            path = _draw_path(rng, draw_order(rng, 1, frames // 3)[0], durations)[:frames]
            ys = _MEANS[path] + rng.normal(size=(frames, 2))
            ys[rng.random(frames) < design.dropouts[side]] = np.nan
            ys[rng.integers(frames - design.gap[side]) :][: design.gap[side]] = np.nan
            rows.append((side, unit, path, ys))
    return pd.DataFrame(rows, columns=["condition", "animal", "path", "ys"])


def measure_compare(config: Config, name: str) -> Record:
    """Returns how often `compare` finds a difference where there is none, and where there is."""
    design, rng = DESIGNS[name], np.random.default_rng([config.seeds[0], *name.encode()])
    model = compsmc.FittedModel(Architecture(num_modules=_MODULES, output_size=2), {})
    if design.inferred:
        ys = list(simulate(rng, Design(), 1).ys)
        plain: Any = {"gate": "markov", "module_cell": "linear", "reset": False, "progress": False}
        model = compsmc.fit(ys, num_modules=_MODULES, segment_length=_DURATION, **plain)

    def test(effect: float, seed: int) -> pd.DataFrame:
        data = simulate(rng, design, effect)
        known: Any = None if design.inferred else [types.SimpleNamespace(path=x) for x in data.path]
        options = {"results": known, "permutations": config.permutations, "seed": seed}
        animals = data.animal if design.episodes else None
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*novelty")  # which 1 familiar episode in 20 gets
            ys = list(data.ys)
            return compsmc.compare(model, ys, data.condition, animals=animals, **options).table

    null, changed = (
        [test(x, i) for i in range(-(-config.runs // n))] for x, n in ((1, 1), (1.4, 4))
    )
    single = pd.concat(null).assign(alarm=lambda x: x.p <= 0.05).groupby("measure").alarm.mean()
    alarms, power = (np.mean([x.p_corrected.min() <= 0.05 for x in y]) for y in (null, changed))
    return {"design": name, "any difference": alarms, **single, "power": power}


def measure_grammar(config: Config, name: str) -> Record:
    """Returns the false alarms for a Markov chain, and the coverage and the power for a rule."""
    (episodes, length, lost), rng = (
        SONGS[name],
        np.random.default_rng([config.seeds[0], *name.encode()]),
    )

    def describe(planted: float | None) -> tuple[pd.DataFrame, pd.DataFrame, int]:
        orders = draw_order(rng, episodes, length, planted)
        paths = [_draw_path(rng, order, np.full(_MODULES, _DURATION)) for order in orders]
        seen = [(rng.random(len(x) // 60 + 1) >= lost).repeat(60)[: len(x)] for x in paths]
        pieces = cut_segments(paths, seen)
        return find_contexts(pieces, list("0123")), *measure_memory(pieces)

    contexts, _, reaches = zip(*(describe(None) for _ in range(config.runs)), strict=True)
    row = {"design": name, "a context": np.mean([len(x) > 0 for x in contexts])}
    row["a reach above 1"] = np.mean(np.array(reaches) > 1)
    for kind, planted in (("weak", 0.45), ("strong", 0.7)):
        contexts, memories, _ = zip(*(describe(planted) for _ in range(config.runs)), strict=True)
        rule = pd.concat(contexts).query("context == '0 > 1' and next == '2'")
        row[f"{kind} rule listed"] = len(rule) / config.runs
        row[f"{kind} rule covered"] = ((rule.low <= planted) & (planted <= rule.high)).mean()
    # The gain to cover is its mean over the runs, which is what so much data gain on average.
    gains, errors = (np.array([x[y] for x in memories])[:, 1:] for y in ("gain", "standard_error"))
    covered = np.abs(gains - gains.mean(axis=0)) <= 2 * errors
    return row | {"gains covered, worst memory": covered.mean(axis=0).min()}


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """A claim allows a rate what chance adds in so many runs: three standard errors."""
    jobs = [partial(measure_compare, config, name) for name in DESIGNS]
    found = side_by_side(jobs + [partial(measure_grammar, config, name) for name in SONGS])
    rows, songs, claims = found[: len(jobs)], found[len(jobs) :], []

    def check(row: Record, figure: str, rate: float, runs: float, relation: str = "<=") -> None:
        slack = 3 * np.sqrt(rate * (1 - rate) / runs) * (1 if relation == "<=" else -1)
        claims.append(claim(f"{row['design']}: {figure}", row[figure], relation, rate + slack))

    for row in rows:
        for figure in ("any difference", "usage", "duration", "transition", "memory"):
            check(row, figure, 0.05, config.runs)
    for row in songs:
        check(row, "a context", 0.01, config.runs)
        check(row, "a reach above 1", 0.05, config.runs)
        check(row, "gains covered, worst memory", 0.95, config.runs, ">=")
        for kind in (x for x in ("weak", "strong") if row[f"{x} rule listed"]):
            check(row, f"{kind} rule covered", 0.95, config.runs * row[f"{kind} rule listed"], ">=")
    return {"compare": rows, "grammar": songs, "claims": claims}, {}


def table(metrics: Record) -> str:
    """A row for each design."""
    return f"{markdown(metrics['compare'])}\n\n{markdown(metrics['grammar'])}"


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """Nothing: the tables say it all."""
    return {}
