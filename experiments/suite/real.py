"""Fits and scores the real sets. Labels reach `fit` only where a function says that they do.

Each function takes a member of its family and a seed. It returns the `score`, higher being better,
the `rival`'s where that is quick to compute, and any other figures.
"""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_mutual_info_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import compsmc
from compsmc.data.annotations import matched_accuracy
from compsmc.modular import EMISSIONS

from .. import peers
from ..baselines import hmms, ngrams
from ..harness import Record
from ..scoring import covering
from ..tables import episodes_of, halves, values_of

PEERS = {"hmmlearn": "0.3.3", "dynamax": "1.0.3"}
LENGTHS = {"mocap6": 50, "bees": 30, "peeling": 30, "grating": 100, "cmu86": 75}
Tables = list[pd.DataFrame]
fit = functools.partial(compsmc.fit, progress=False)


def infer_path(model: compsmc.FittedModel, ys: Any, **options: Any) -> np.ndarray:
    """Returns [S] the paths of all episodes, end to end."""
    return np.concatenate([result.path for result in compsmc.infer(model, ys, **options)])


def _thin(ys: list[np.ndarray], truth: np.ndarray, path: np.ndarray) -> list[Any]:
    """Returns up to 4,000 frames of four columns, of the labels and of the path, to draw."""
    step = -(-len(path) // 4000)
    return [x[::step].tolist() for x in (np.vstack(ys)[:, :4].round(3), truth, path)]


def read_recording(member: str) -> tuple[list[np.ndarray], np.ndarray]:
    """Returns the episodes and the labels [S] of a set, or of one trial such as "cmu86/3"."""
    name, _, trial = member.partition("/")
    tables = episodes_of(f"recordings/{name}.csv")
    tables = [tables[int(trial)]] if trial else tables
    return values_of(tables), pd.factorize(pd.concat(tables).label)[0]


def _split(tables: Tables, member: str) -> list[Tables]:
    """Returns episodes to train on and to score: the "test" ones, or half of the others."""
    training, test = halves(tables)
    middle = len(training) - min(len(test), len(training) // 2)
    return [training, test] if member == "test" else [training[:middle], training[middle:]]


def segment_recording(member: str, seed: int, length: bool = False) -> Record:
    """Frame accuracy after matching. `fit` gets the count, and a rough `length` if asked."""
    ys, truth = read_recording(member)
    given: Record = {"segment_length": LENGTHS[member.partition("/")[0]]} if length else {}
    path = infer_path(fit(ys, num_modules=truth.max() + 1, seed=seed, **given), ys)
    return {"score": matched_accuracy(path, truth), "picture": _thin(ys, truth, path)}


def segment_damaged(member: tuple[str, str], seed: int) -> Record:
    """The same with a fifth of the cells missing, or 2% of the frames 10 deviations off."""
    (ys, truth), rng = read_recording(member[0]), np.random.default_rng(seed)
    spread = np.concatenate(ys).std(axis=0)
    for y in ys:
        if member[1] == "gaps":
            y[rng.random(y.shape) < 0.2] = np.nan
        else:
            y += (rng.random((len(y), 1)) < 0.02) * rng.choice([-10, 10], y.shape) * spread
    model = fit(ys, num_modules=truth.max() + 1, segment_length=LENGTHS[member[0]], seed=seed)
    return {"score": matched_accuracy(infer_path(model, ys), truth)}


def predict_recording(member: str, seed: int) -> Record:
    """Nats a cell of the last third of the episodes, over those of the rival, a single AR(1)."""
    ys, truth = read_recording(member)
    training, test = ys[: -(len(ys) // 3)], ys[-(len(ys) // 3) :]
    model = fit(training, num_modules=truth.max() + 1, segment_length=LENGTHS[member], seed=seed)
    found = compsmc.score(model, test, seed=seed)
    return {"score": (found.log_likelihood - (found.ar1 or np.nan)) / ys[0].shape[1], "rival": 0}


@functools.cache
def ask_peers(member: str, seed: int, environments: Path) -> float:
    """Returns the best accuracy, judged with the labels, of the five fits in `baselines.hmms`."""
    ys, truth = read_recording(member)
    job = {"modules": int(truth.max() + 1), "segment_length": LENGTHS[member.partition("/")[0]]}
    given = job | {"seeds": [seed], "training": [y.tolist() for y in ys], "held_out": []}
    pythons = peers.install(environments, PEERS)
    found = [x for name in PEERS for x in peers.ask(pythons[name], hmms, given | {"library": name})]
    return max(matched_accuracy(np.concatenate(x["paths"]), truth) for x in found)


def detect_states(archive: str, member: int, seed: int) -> Record:
    """Covering of one series, fitted alone with no count and no length."""
    table = episodes_of(f"states/{archive}.csv.gz")[member]
    ys, truth = values_of([table]), table.label.to_numpy()
    path = infer_path(fit(ys, num_modules=None, seed=seed), ys)
    figures = {"score": covering(path, truth), "AMI": adjusted_mutual_info_score(truth, path)}
    return figures | {"picture": _thin(ys, truth, path)}


def _describe_windows(y: np.ndarray) -> np.ndarray:
    """Returns `y` [T, D] beside its centred means and deviations over three widths."""
    parts = [y]
    for width in (11, 41, 121):
        mean, square = (scipy.ndimage.uniform_filter1d(x, width, axis=0) for x in (y, y**2))
        parts += [mean, np.sqrt((square - mean**2).clip(0))]
    return np.hstack(parts)


def label_rats(member: str, seed: int) -> Record:
    """Accuracy on new videos, from fully labelled ones. The rival is a logistic regression."""
    training, test = _split(episodes_of("states/rats.csv.gz"), member)
    anchors, truth = [x.label.to_numpy(str) for x in training], pd.concat(test).label.to_numpy(str)
    model = fit(values_of(training), anchors=anchors, num_modules=None, seed=seed)
    found = np.array(model.module_names)[infer_path(model, values_of(test))]
    known, new = (np.vstack(list(map(_describe_windows, values_of(x)))) for x in (training, test))
    rival = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    rival.fit(known, np.concatenate(anchors))
    return {"score": np.mean(found == truth), "rival": rival.score(new, truth)}


def predict_spikes(member: str, seed: int) -> Record:
    """Held-out nats a bin, of 20 Poisson modules."""
    blocks = episodes_of("states/hippocampus.csv.gz")
    blocks = [x.assign(split="test" if x.episode.iloc[0] in (1, 4) else "train") for x in blocks]
    training, test = map(values_of, _split(blocks, member))
    model = fit(training, num_modules=20, emission="poisson", seed=seed)
    return {"score": compsmc.score(model, test, seed=seed).log_likelihood}


def predict_song(bird: str, seed: int) -> Record:
    """Held-out nats a syllable, of 8 motifs. The rival is a Kneser-Ney n-gram, tuned."""
    bouts = [x for x in episodes_of("sequences/finch.csv.gz") if x.bird.iloc[0] == bird]
    alphabet = sorted(set(pd.concat(bouts).syllable))
    training, test = ([np.searchsorted(alphabet, x.syllable) for x in y] for y in halves(bouts))
    emission = EMISSIONS["categorical"](tuple(alphabet))  # type: ignore[call-arg]
    model = fit(training, emission=emission, num_modules=8, seed=seed)
    rival = ngrams.nats(training, test, len(alphabet), *ngrams.tuned(training, len(alphabet)))
    return {"score": compsmc.score(model, test, seed=seed).log_likelihood, "rival": -rival}


def label_syllables(member: tuple[str, ...], seed: int) -> Record:
    """Accuracy on a bird's new songs, from the named columns of fully labelled ones.

    The rival is the same model with a Markov chain for its gate.
    """
    bird, *columns = member
    songs = [x for x in episodes_of("sequences/song_timing.csv.gz") if x.bird.iloc[0] == bird]
    training, test = halves(songs)
    ys, new = ([x[columns].to_numpy() for x in part] for part in (training, test))
    given: Record = {"anchors": [x.label.to_numpy() for x in training], "seed": seed}
    paths = (infer_path(fit(ys, gate=gate, **given), new) for gate in (None, "markov"))
    ours, rival = (np.mean(path == pd.concat(test).label) for path in paths)
    return {"score": ours, "rival": rival}


def predict_choices(half: int, seed: int) -> Record:
    """Bits a test trial over a biased coin, for half of the mice. The rival is a GLM-HMM."""
    sessions = episodes_of("sequences/mouse_choices.csv.gz")
    mice = sorted({x.mouse.iloc[0] for x in sessions})[half::2]
    parts = halves([x for x in sessions if x.mouse.iloc[0] in mice])
    (ys, new), (xs, new_xs) = (
        [[x[columns].to_numpy() for x in part] for part in parts]
        for columns in (["choice"], ["stimulus", "last_choice", "win_stay"])
    )
    bias, share = (np.nanmean(np.concatenate(x)) for x in (ys, new))
    coin = share * np.log(bias) + (1 - share) * np.log1p(-bias)

    def measure_bits(**options: Any) -> float:
        model = fit(ys, inputs=xs, emission="bernoulli", seed=seed, **options)
        return (compsmc.score(model, new, inputs=new_xs).log_likelihood - coin) / np.log(2)

    plain = {"gate": "markov", "module_cell": "linear", "feedback": 0}
    return {"score": measure_bits(num_modules=3), "rival": measure_bits(num_modules=4, **plain)}


def label_gestures(rounds: int, member: str, seed: int) -> Record:
    """Accuracy on new rounds, from that many labelled `rounds`; with none, after matching."""
    training, test = _split(episodes_of("sequences/gestures.csv.gz"), member)
    anchors = [x.label.to_numpy() if i < rounds else None for i, x in enumerate(training)]
    model = fit(values_of(training), anchors=anchors if rounds else None, num_modules=12, seed=seed)
    path, truth = infer_path(model, values_of(test)), pd.concat(test).label.to_numpy()
    return {"score": np.mean(path == truth) if rounds else matched_accuracy(path, truth)}
