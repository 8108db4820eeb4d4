"""Reads a grammar from simulated song, and what a lesion changed in a real one.

docs/results.md says where the song comes from.
"""

import dataclasses
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import compsmc

from . import songs
from .harness import Record, by_figure, by_seed, worst_seeds
from .tables import episodes_of
from .workers import side_by_side

_HALVINGS, _BOUTS = 200, 200
_BARS = {
    "planted song: its context tops the list": (">=", 1),
    "Markov song: contexts listed": ("<=", 0),
    "lesion: share of halvings that differ": ("<=", 0.09),
}
Job = tuple[Record, Record]
table = by_figure
_fit = partial(compsmc.fit, emission="categorical", progress=False)


@dataclasses.dataclass(frozen=True)
class Config:
    """A seed is that of every fit, and draws the simulated song and the halvings."""

    seeds: tuple[int, ...] = (0,)


def read_simulated(seed: int, planted: bool) -> Job:
    """Looks for the rule that was planted among known motifs, if any."""
    song = songs.simulate(np.random.default_rng(seed), _BOUTS, planted)
    model = _fit(song.bouts, num_modules=songs.MOTIFS, seed=seed)
    contexts = compsmc.grammar(model, song.bouts).contexts
    if not planted:
        return {"Markov song: contexts listed": len(contexts)}, {}
    first = [(x.context, x.next) for x in contexts[:1].itertuples()]
    found = first == [(" > ".join(song.motifs[:2]), song.motifs[2])]
    return {"planted song: its context tops the list": int(found)}, {}


def compare_lesion(seed: int) -> Job:
    """Compares one bird's song before and after, and random halves of the song before."""
    bouts = [x for x in episodes_of("sequences/finch_lesion.csv.gz") if x.bird.iloc[0] == "bird4"]
    ys, conditions = ["".join(x.syllable) for x in bouts], [x.condition.iloc[0] for x in bouts]
    model, rng = _fit(ys, num_modules=8, seed=seed), np.random.default_rng(seed)
    results = compsmc.infer(model, ys)
    found = compsmc.compare(model, ys, conditions, results=results, seed=seed)
    before = [i for i, condition in enumerate(conditions) if condition == "pre"]
    songs, own = [ys[i] for i in before], [results[i] for i in before]
    halve = partial(compsmc.compare, model, songs, results=own, permutations=199)
    halvings = (halve(rng.permutation(len(before)) % 2, seed=i) for i in range(_HALVINGS))
    return {
        "lesion: figures": len(found.table),
        "lesion: significant": len(found.significant),
        "lesion: share of halvings that differ": np.mean(
            [len(x.significant) > 0 for x in halvings]
        ),
    }, {"lesion": found.table.to_dict("list")}


def _run_quietly(job: Callable[[int], Job], seed: int) -> Job:
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return job(seed)
    except OSError as error:  # the song has no licence, and has to be brought
        print(f"Skipped. {error}", flush=True)
        return {}, {}


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Runs each job for each seed."""
    tries: list = [compare_lesion, *(partial(read_simulated, planted=x) for x in (True, False))]
    jobs = [partial(_run_quietly, job, seed) for job in tries for seed in config.seeds]
    rows, pictures = by_seed(config.seeds, side_by_side(jobs))
    return {"seeds": rows, "claims": worst_seeds(rows, _BARS)}, pictures


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """The transitions that the lesion changed."""
    if "lesion" not in data:
        return {}
    figure = Figure(figsize=(6, 3), layout="constrained")
    changed = pd.DataFrame(data["lesion"]).query("measure == 'transition' and p_corrected <= 0.05")
    axes, changed = figure.subplots(), changed[9::-1]
    axes.hlines(changed.of, changed.pre, changed.post, "silver")
    for condition, name in (("pre", "before"), ("post", "after")):
        axes.plot(changed[condition], changed.of, "o", label=name)
    axes.set(xlabel="probability", title="Transitions between motifs that a lesion changed")
    axes.legend(frameon=False)
    return {"grammar": figure}
