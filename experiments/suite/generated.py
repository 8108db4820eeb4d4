"""Fits and scores data with a known answer. Functions are as in `real`.

A member is a kind of data and a number, which with the seed draws the data.
"""

from typing import NamedTuple

import numpy as np
from scipy import signal
from scipy.interpolate import make_interp_spline
from scipy.stats import ortho_group

import compsmc
from compsmc.data import motor, rules, switching
from compsmc.data.annotations import matched_accuracy

from .. import hidden_markov, scoring, songs
from ..harness import Record
from .real import fit, infer_path

_TRAINING_EPISODES, _TEST_EPISODES = 2000, 256


class Operations(NamedTuple):
    """Tasks of y = f(the last y) + x, whose N `modules` each last `shortest` to `longest` steps."""

    modules: int
    columns: int
    shortest: int
    longest: int
    noise: float


OPERATIONS = {
    "rotations": Operations(3, 2, 4, 9, 0.1),
    "wide rotations": Operations(8, 12, 2, 6, 0.2),
    "contractions": Operations(5, 4, 6, 12, 0.1),
    "2 tanh(Qy)": Operations(6, 6, 3, 5, 0.05),
    "abs(Qy) - 1": Operations(4, 4, 3, 6, 0.05),
}
_LEVELS = {"brief": (3, 120, 6, 20), "many": (12, 150, 10, 30)}  # how many; segments; their lengths
_SQUASHES = {"2 tanh(Qy)": lambda v: 2 * np.tanh(v), "abs(Qy) - 1": lambda v: np.abs(v) - 1}


def _draw_task(kind: str, rng: np.random.Generator) -> tuple[rules.Labelled, ...]:
    """Returns episodes of training tasks, and of held-out ones."""
    own = OPERATIONS.get(kind, Operations(6, 6, 3, 5, 0))
    tasks = rules.split_tasks(rng, own.modules)
    chosen = map(rng.choice, tasks, (_TRAINING_EPISODES, _TEST_EPISODES))
    if kind == "rule":
        return tuple(rules.episodes(rng, x) for x in chosen)
    if kind == "motor":
        skills = motor.random_skills(rng)
        return tuple(motor.episodes(rng, x, skills) for x in chosen)
    matrices = ortho_group.rvs(own.columns, size=own.modules, random_state=rng)
    if kind == "contractions":
        matrices = rng.standard_normal(matrices.shape)
        matrices *= 0.95 / np.linalg.norm(matrices, 2, axis=(1, 2), keepdims=True)
    durations = rng.integers(own.shortest, own.longest + 1, own.modules)
    clean = [rules.episodes(rng, x, matrices, durations, _SQUASHES.get(kind)) for x in chosen]
    return tuple(x._replace(ys=x.ys + own.noise * rng.standard_normal(x.ys.shape)) for x in clean)


def _unlabelled(data: rules.Labelled) -> Record:
    return {"ys": data.ys, "inputs": data.inputs, "lengths": data.lengths}


def solve_tasks(member: tuple[str, int], seed: int) -> Record:
    """Path accuracy on held-out tasks: the mean of that under dense and under sparse feedback."""
    rng = np.random.default_rng([member[1], seed])
    training, test = _draw_task(member[0], rng)
    number = int(training.paths.max()) + 1
    model = fit(**_unlabelled(training), num_modules=number, seed=seed)
    dense, sparse = (
        [result.path for result in compsmc.infer(model, **_unlabelled(x))]
        for x in (test, rules.sparsify(rng, test))
    )
    matching = scoring.matching_by_paths(dense, test.paths, number)
    both = [scoring.path_accuracy(paths, test.paths, matching) for paths in (dense, sparse)]
    return {"score": np.mean(both), "dense": both[0], "sparse": both[1]}


def recover_states(member: tuple[str, int], seed: int) -> Record:
    """Accuracy on 5,000 steps of 3 hidden states. The rival is the model that made them."""
    data = hidden_markov.simulate(np.random.default_rng([member[1], seed]), member[0], 5000)
    inputs = [data.inputs] if data.inputs.size else None
    emission = None if member[0] in ("gaussian", "student_t") else member[0]
    model = fit([data.ys], inputs=inputs, num_modules=3, emission=emission, seed=seed)
    best = hidden_markov.forward_backward(data.log_densities.sum(axis=-1), data.transitions)[3]
    ours = matched_accuracy(infer_path(model, [data.ys], inputs=inputs), data.path)
    return {"score": ours, "rival": np.mean(best == data.path)}


def _score_uncounted(ys: list[np.ndarray], truth: np.ndarray, seed: int) -> Record:
    model = fit(ys, num_modules=None, seed=seed)
    accuracy = matched_accuracy(infer_path(model, ys), truth)
    return {"score": accuracy, "modules": model.config.num_modules}


def count_dynamics(member: tuple[int, int, int], seed: int) -> Record:
    """Accuracy on switching rotations of (modules, length, draw), with no count and no length."""
    rng = np.random.default_rng([member[2], seed])
    ys, truth = switching.recording(rng, 6000, 4, *member[:2])
    return _score_uncounted([ys], truth, seed)


def count_levels(member: tuple[str, int], seed: int) -> Record:
    """The same on levels in 8 columns, which are blurred, or recorded in some usual way."""
    rng = np.random.default_rng([member[1], seed])
    number, count, low, high = _LEVELS.get(member[0], (3, 20, 30, 110))
    order = rng.integers(1, number, count).cumsum() % number
    truth = order.repeat(rng.integers(low, high, count))
    levels = 1.5 * rng.standard_normal((number, 8))[truth]
    noise = rng.standard_normal(levels.shape)
    held = rng.standard_normal(noise.shape)[(steps := np.arange(len(truth))) // 15]
    drift = signal.lfilter([0.5], [1, -0.85], noise, axis=0)
    take = 5 * steps // len(steps)
    ys = {
        "smoothed": signal.filtfilt(*signal.butter(2, 0.25), levels + noise, axis=0),
        "drifting": levels + drift,
        "brief": levels + drift,
        "many": levels + drift,
        "held": levels + 0.7 * noise + held,
        "precise": levels + 0.01 * noise,
        "skewed": np.exp(levels + noise),
        "rounded": np.round((levels + noise) / 3),
        "repeated": (levels + noise)[np.maximum.accumulate(steps * (rng.random(len(steps)) < 0.7))],
        "upsampled": make_interp_spline(steps[::3], (levels + noise)[::3], k=1)(steps),
        "wandering": levels + noise + 0.2 * rng.standard_normal(noise.shape).cumsum(axis=0),
        "fading": levels + noise + rng.normal(10, 3, 8) * np.exp(-3 * steps / len(steps))[:, None],
        "shifted": levels + noise + rng.normal(0, 3, (5, 8))[take],
    }[member[0]]
    episodes = [ys[take == x] for x in range(5)] if member[0] == "shifted" else [ys]
    return _score_uncounted(episodes, truth, seed)


def draw_subjects(
    rng: np.random.Generator, lengths: list[int]
) -> tuple[list[np.ndarray], np.ndarray]:
    """Returns an episode [3 L, 1] for each length L of a segment, and the labels [S].

    Each shows three waveforms, at its subject's own speed, size, offset and skew.
    """
    ys, paths = [], [rng.permutation(3).repeat(x) for x in lengths]
    for path in paths:
        speed, size, offset, skew = rng.normal([1, 1, 0, 0], [0.08, 0.15, 0.2, 0.2])
        phase = 2 * np.pi * rng.normal(speed, 0.1, len(path)).cumsum() / 30
        wave = np.sin(phase) + 0.6 * np.sin(2 * (phase + path) + skew)
        ys.append(rng.normal(size * wave + offset, 0.1)[:, None])
    return ys, np.concatenate(paths)


def count_waves(member: tuple[int, int], seed: int) -> Record:
    """Accuracy on the waveforms of (subjects, draw), with no count and no length."""
    rng = np.random.default_rng([member[1], seed])
    return _score_uncounted(*draw_subjects(rng, [400] * member[0]), seed)


def recover_motifs(draw: int, seed: int) -> Record:
    """Accuracy on a song of 6 motifs."""
    song = songs.simulate(np.random.default_rng([draw, seed]), 200, True)
    model = fit(song.bouts, emission="categorical", num_modules=songs.MOTIFS, seed=seed)
    return {"score": matched_accuracy(infer_path(model, song.bouts), np.concatenate(song.paths))}
