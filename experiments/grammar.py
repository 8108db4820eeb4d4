"""Learns the order of song, choices and gestures, beside n-grams, GLM-HMMs and a recurrent network.

Every model trains on the rows marked `train`. docs/results.md says where the data come from.

Every fifth episode is `test`. The mice's origin states no licence, so they are never downloaded.
The HMM that the manual quotes as told the gestures' order has 8 phases a gesture, and was scored on
the unlabelled training rounds.
"""

import dataclasses
import time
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
from compsmc.modular import EMISSIONS

from . import songs
from .baselines import ngrams
from .harness import Record, by_figure, by_seed, claim, worst_seeds
from .tables import episodes_of, halves, values_of
from .workers import side_by_side

_BIRDS = (
    "bu86bu48",
    "gr54bu78",
    "gr57bu40",
    "gr58bu60",
    "rd49rd79",
    "rd82wh13",
    "wh08pk40",
    "wh09pk88",
)
_TIMINGS = {"duration and gap": ["duration_ms", "gap_ms"], "duration": ["duration_ms"]}
_RECORDINGS = {"mocap6": (12, 50, 0.850), "bees": (3, 30, 0.897), "peeling": (5, 30, 0.713)}
_SONG = {"num_modules": 8, "segment_length": 5}
_LABELLED_ROUNDS, _HALVINGS, _BOUTS = 3, 200, 200
_BARS = {
    "finches: nats": ("<=", 0.360),
    "finches: least lead over the 5-gram": (">=", 0.0),
    "finches: seconds of the slowest fit": ("<=", 60),
    "Bird0 from duration and gap: accuracy": (">=", 0.96),
    "Bird9 from duration and gap: accuracy": (">=", 0.985),
    "Bird0 from duration: accuracy": (">=", 0.93),
    "Bird9 from duration: accuracy": (">=", 0.975),
    "Bird0 from duration: errors over the Markov gate's": ("<=", 0.6),
    "Bird9 from duration: errors over the Markov gate's": ("<=", 0.6),
    "mice: bits": (">=", 0.43),
    "mice: seconds": ("<=", 180),
    "gestures, 3 rounds labelled: accuracy": (">=", 0.90),
    "gestures, 0 rounds labelled: accuracy": (">=", 0.65),
    "planted song: accuracy": (">=", 0.95),
    "planted song: its context tops the list": (">=", 1),
    "Markov song: contexts listed": ("<=", 0),
    "halvings: share significant": (">=", 0.02),
    "halvings: share significant, again": ("<=", 0.09),
    **{f"{name}: accuracy": (">=", set_[2] - 5e-4) for name, set_ in _RECORDINGS.items()},
}
Job = tuple[Record, Record]
table = by_figure


@dataclasses.dataclass(frozen=True)
class Config:
    """A seed is that of every fit, and draws the simulated song and the halvings."""

    seeds: tuple[int, ...] = (0,)
    steps: int = 3000


def _fit(config: Config, seed: int, ys: Any, **options: Any) -> tuple[compsmc.FittedModel, Record]:
    """Returns the model, and its gate, what each gate gained, and the seconds."""
    began = time.monotonic()
    model = compsmc.fit(ys, seed=seed, num_steps=config.steps, progress=False, **options)
    gains = {f"{name} gate's gain": x for name, x in model.choices.get("gate_gains", {}).items()}
    return model, {"gate": model.choices["gate"], **gains, "seconds": time.monotonic() - began}


def _path(model: compsmc.FittedModel, ys: Any) -> np.ndarray:
    return np.concatenate([result.path for result in compsmc.infer(model, ys)])


def finch(config: Config, seed: int, bird: str) -> Job:
    """One module alone is a recurrent network, with the same budget and the same training."""
    bouts = [x for x in episodes_of("sequences/finch.csv.gz") if x.bird.iloc[0] == bird]
    alphabet = sorted(set(pd.concat(bouts).syllable))
    training, test = (
        [np.searchsorted(alphabet, x.syllable) for x in part] for part in halves(bouts)
    )
    size, emission = len(alphabet), EMISSIONS["categorical"](tuple(alphabet))  # type: ignore[call-arg]
    model, about = _fit(config, seed, training, emission=emission, **_SONG)
    network = _fit(config, seed, training, emission=emission, **_SONG | {"num_modules": 1})[0]
    rival = partial(ngrams.nats, training, test, size)
    figures = {
        "nats": -compsmc.score(model, test, seed=seed).log_likelihood,
        "Markov": rival(2),
        "5-gram": rival(5),
        "tuned n-gram": rival(*ngrams.tuned(training, size)),
        "GRU": -compsmc.score(network, test, seed=seed).log_likelihood,
    }
    return {bird: figures | about}, {}


def timing(config: Config, seed: int, bird: str, given: str) -> Job:
    """Labels the test songs' syllables, from all training songs' labels."""
    training, test = halves(
        [x for x in episodes_of("sequences/song_timing.csv.gz") if x.bird.iloc[0] == bird]
    )
    ys, new = ([x[_TIMINGS[given]].to_numpy() for x in part] for part in (training, test))
    options = {
        "anchors": [x.label.to_numpy() for x in training],
        "num_modules": None,
        "emission": "student_t",
    }
    (model, about), (plain, _) = (
        _fit(config, seed, ys, gate=x, **options) for x in (None, "markov")
    )
    ours, markov = (float(np.mean(_path(x, new) == pd.concat(test).label)) for x in (model, plain))
    figures = {
        "accuracy": ours,
        "Markov gate": markov,
        "errors over the Markov gate's": (1 - ours) / (1 - markov),
    }
    return {f"{bird} from {given}": figures | about}, {}


def mice(config: Config, seed: int) -> Job:
    """Scores bits a test trial, over a coin with the training trials' bias."""
    parts, drives = (
        halves(episodes_of("sequences/mouse_choices.csv.gz")),
        ["stimulus", "last_choice", "win_stay"],
    )
    (ys, new), (xs, new_xs) = (
        [[x[c].to_numpy() for x in part] for part in parts] for c in (["choice"], drives)
    )
    bias, share = (np.nanmean(np.concatenate(x)) for x in (ys, new))
    coin = share * np.log(bias) + (1 - share) * np.log1p(-bias)

    def bits(**options: Any) -> tuple[float, Record]:
        model, about = _fit(
            config, seed, ys, inputs=xs, emission="bernoulli", segment_length=30, **options
        )
        return float(
            compsmc.score(model, new, inputs=new_xs, seed=seed).log_likelihood - coin
        ) / np.log(2), about

    (ours, about), plain = (
        bits(num_modules=3),
        {"gate": "markov", "module_cell": "linear", "feedback": 0},
    )
    rivals: dict[str, Record] = {
        "GLM": plain | {"num_modules": 1},
        "GLM-HMM": plain | {"num_modules": 4, "restarts": 3},
        "GRU": {"num_modules": 1},
    }
    return {"mice": {"bits": ours} | {name: bits(**x)[0] for name, x in rivals.items()} | about}, {}


def gestures(config: Config, seed: int, rounds: int) -> Job:
    """Labels the test rounds. With no labelled `rounds`, modules are matched with labels."""
    training, test = halves(episodes_of("sequences/gestures.csv.gz"))
    anchors = [x.label.to_numpy() if i < rounds else None for i, x in enumerate(training)]
    options = {"num_modules": 12, "segment_length": 22, "emission": "student_t"}
    model, about = _fit(
        config, seed, values_of(training), anchors=anchors if rounds else None, **options
    )
    path, truth = _path(model, values_of(test)), pd.concat(test).label.to_numpy()
    accuracy = float(np.mean(path == truth)) if rounds else matched_accuracy(path, truth)
    return {f"gestures, {rounds} rounds labelled": {"accuracy": accuracy} | about}, {}


def simulated(config: Config, seed: int, planted: bool) -> Job:
    """Looks for known motifs, and for the rule that was planted among them, if any."""
    song = songs.simulate(np.random.default_rng(seed), _BOUTS, planted)
    model, about = _fit(
        config, seed, song.bouts, emission="categorical", num_modules=songs.MOTIFS, segment_length=5
    )
    results = compsmc.infer(model, song.bouts)
    contexts = compsmc.grammar(model, song.bouts, results=results).contexts
    first = [(x.context, x.next) for x in contexts[:1].itertuples()]
    figures = {
        "accuracy": matched_accuracy(
            np.concatenate([x.path for x in results]), np.concatenate(song.paths)
        ),
        "contexts listed": len(contexts),
    }
    if planted:
        figures["its context tops the list"] = int(
            first == [(" > ".join(song.motifs[:2]), song.motifs[2])]
        )
    return {f"{'planted' if planted else 'Markov'} song": figures | about}, {}


def lesion(config: Config, seed: int) -> Job:
    """Compares one bird's song before and after, and random halves of the song before."""
    bouts = [x for x in episodes_of("sequences/finch_lesion.csv.gz") if x.bird.iloc[0] == "bird4"]
    ys, conditions = ["".join(x.syllable) for x in bouts], [x.condition.iloc[0] for x in bouts]
    model, about = _fit(config, seed, ys, emission="categorical", **_SONG)
    results, rng = compsmc.infer(model, ys), np.random.default_rng(seed)
    found = compsmc.compare(model, ys, conditions, results=results, seed=seed)
    before = [i for i, condition in enumerate(conditions) if condition == "pre"]
    halved = partial(
        compsmc.compare,
        model,
        [ys[i] for i in before],
        results=[results[i] for i in before],
        permutations=199,
    )
    alarms = float(
        np.mean(
            [
                len(halved(rng.permutation(len(before)) % 2, seed=i).significant) > 0
                for i in range(_HALVINGS)
            ]
        )
    )
    figures = {"figures": len(found.table), "significant": len(found.significant)}
    halvings = {"share significant": alarms, "share significant, again": alarms}
    return {"lesion": figures | about, "halvings": halvings}, {
        "lesion": found.table.to_dict("list")
    }


def recording(config: Config, seed: int, name: str) -> Job:
    """Segments a set with too few segments for `fit` to try a gate, and then with each gate."""
    tables, (number, length, _) = episodes_of(f"recordings/{name}.csv"), _RECORDINGS[name]
    ys, truth = values_of(tables), pd.factorize(pd.concat(tables).label)[0]
    figures: Record = {}
    for gate in (None, "segment", "attention"):
        model, about = _fit(config, seed, ys, num_modules=number, segment_length=length, gate=gate)
        accuracy = matched_accuracy(_path(model, ys), truth)
        figures |= (
            about | {f"{gate} gate": accuracy} | figures if gate else {"accuracy": accuracy} | about
        )
    return {name: figures}, {}


def _quietly(job: Callable[[], Job]) -> Job:
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            found = job()
    except OSError as error:  # most sets have no licence, and have to be brought
        print(f"Skipped. {error}", flush=True)
        return {}, {}
    print(found[0], flush=True)
    return found


def _flat(row: Record) -> Record:
    """Returns one seed's figures by the names of the bars."""
    if len(birds := pd.DataFrame([row[bird] for bird in _BIRDS if bird in row])):
        row["finches"] = birds.mean(numeric_only=True).to_dict() | {
            "least lead over the 5-gram": float((birds["5-gram"] - birds.nats).min()),
            "seconds of the slowest fit": float(birds.seconds.max()),
        }
    return {
        f"{data}: {name}": x
        for data, some in row.items()
        if data != "seed"
        for name, x in some.items()
    }


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Runs each job for each seed."""
    tries: list[Callable[..., Job]] = [partial(gestures, rounds=x) for x in (_LABELLED_ROUNDS, 0)]
    tries += [partial(timing, bird=x, given=y) for x in ("Bird0", "Bird9") for y in _TIMINGS]
    tries += [mice, *(partial(finch, bird=x) for x in _BIRDS), lesion]
    tries += [partial(recording, name=x) for x in _RECORDINGS]
    tries += [partial(simulated, planted=x) for x in (True, False)]
    jobs = [partial(_quietly, partial(job, config, seed)) for job in tries for seed in config.seeds]
    rows, pictures = by_seed(config.seeds, side_by_side(jobs))
    flat = [{"seed": row["seed"]} | _flat(row) for row in rows]
    bars = {name: bar for name, bar in _BARS.items() if all(name in row for row in flat)}
    skipped = claim("figures that lack their data", len(_BARS) - len(bars), "<=", 0)
    return {"seeds": flat, "claims": [*worst_seeds(flat, bars), skipped]}, pictures


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """Each bird's held-out loss, and the transitions that the lesion changed."""
    figure, row = Figure(figsize=(10, 3.2), layout="constrained"), metrics["seeds"][0]
    if "lesion" not in data or "finches: nats" not in row:
        return {}
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    for name, mark in (("Markov", "x"), ("5-gram", "+"), ("GRU", "_"), ("nats", ".")):
        values = [row[f"{bird}: {name}"] for bird in _BIRDS]
        left.plot(_BIRDS, values, mark, markersize=10, label={"nats": "compsmc"}.get(name, name))
    left.set(ylabel="held-out nats a syllable (lower is better)", title="Eight finches", ylim=0)
    left.tick_params(axis="x", labelsize=7)
    left.legend(frameon=False, ncols=4, loc="lower left")
    changed = pd.DataFrame(data["lesion"]).query("measure == 'transition' and p_corrected <= 0.05")[
        9::-1
    ]
    right.hlines(changed.of, changed.pre, changed.post, "silver")
    for condition, name in (("pre", "before"), ("post", "after")):
        right.plot(changed[condition], changed.of, "o", label=name)
    right.set(xlabel="probability", title="Transitions between motifs that a lesion changed")
    right.legend(frameon=False)
    return {"grammar": figure}
