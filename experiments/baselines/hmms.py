"""hmmlearn's Gaussian HMM and dynamax's AR-HMM: plain, sticky, and the latter also regularised.

This file runs as a script in each peer's own environment. It reads a job as JSON on standard input:
`library`, `modules`, `segment_length`, `seeds`, and the episodes `training` and `held_out`. With
`restarts` too, it makes only a plain fit, from that many starts. A job that has a `file` instead
is for `time_decoding`.
"""

import json
import logging
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import multivariate_normal

_STICKINESS = (0.0, 1e2, 1e4, 1e7, 1e12)
_PSEUDO_FRAMES = (3.0, 10.0, 30.0, 100.0)
_RESTARTS = 16  # the most that `compsmc.fit` takes
_ITERATIONS = 40


class _Fit(NamedTuple):
    training: float
    held_out: float
    paths: list[list[int]]


_Fitter = Callable[..., _Fit]


def _hmmlearn(number: int, training: list[np.ndarray], held_out: list[np.ndarray]) -> _Fitter:
    from hmmlearn.hmm import GaussianHMM

    joined, lengths = np.concatenate(training), list(map(len, training))

    def fit(stickiness: float, seed: int) -> _Fit:
        prior = 1.1 + stickiness * np.eye(number)
        options = {"n_iter": _ITERATIONS, "startprob_prior": 1.1, "random_state": seed}
        model = GaussianHMM(number, "full", transmat_prior=prior, **options).fit(joined, lengths)
        paths = [model.predict(y).tolist() for y in training]
        return _Fit(model.score(joined, lengths), sum(map(model.score, held_out)), paths)

    return fit


def _dynamax(number: int, training: list[np.ndarray], held_out: list[np.ndarray]) -> _Fitter:
    import jax
    from dynamax.hidden_markov_model import LinearAutoregressiveHMM

    jax.config.update("jax_enable_x64", True)
    # dynamax takes no ragged episodes, so they are joined, each frame with its own predecessor.
    ys, before = (np.concatenate([y[part] for y in training]) for part in (np.s_[1:], np.s_[:-1]))
    size, edges = ys.shape[1], np.cumsum([len(y) - 1 for y in training])[:-1]
    # It has no model of a first frame, which therefore gets the data's Gaussian.
    opening = multivariate_normal(ys.mean(axis=0), np.cov(ys.T))
    plain = LinearAutoregressiveHMM(number, size)
    properties = plain.initialize(jax.random.key(0))[1]
    log_likelihood = jax.jit(plain.marginal_log_prob)

    @jax.jit
    def improve(params: Any, stickiness: Any, pseudo_frames: Any) -> Any:
        model = LinearAutoregressiveHMM(number, size, transition_matrix_stickiness=stickiness)
        state = model.initialize_m_step_state(params, properties)

        def step(_: Any, params: Any) -> Any:
            *chain, own = model.e_step(params, ys, before)[0]
            # A conjugate prior: each state also sees some frames that are like those of all states.
            own = jax.tree.map(lambda x: x + pseudo_frames * x.sum(axis=0) / len(ys), own)
            statistics = jax.tree.map(lambda x: x[None], (*chain, own))
            return model.m_step(params, properties, statistics, state)[0]

        params = jax.lax.fori_loop(0, _ITERATIONS, step, params)
        return params, model.most_likely_states(params, ys, before)

    def fit(stickiness: float, seed: int, pseudo_frames: float = 0.0) -> _Fit:
        start = plain.initialize(jax.random.key(seed), method="kmeans", emissions=ys)[0]
        params, path = improve(start, stickiness, pseudo_frames)
        unseen = sum(log_likelihood(params, y[1:], y[:-1]) + opening.logpdf(y[0]) for y in held_out)
        paths = [[int(x[0]), *x.tolist()] for x in np.split(np.asarray(path), edges)]
        return _Fit(float(log_likelihood(params, ys, before)), float(unseen), paths)

    return fit


def _best_prior(number: int, training: list[np.ndarray], seed: int) -> float:
    """Returns the pseudo-frames under which the episodes' last fifths are best predicted."""
    cuts = [np.split(y, [len(y) * 4 // 5]) for y in training]
    fit = _dynamax(number, *map(list, zip(*cuts, strict=True)))
    scores = [fit(_STICKINESS[1], seed, x).held_out for x in _PSEUDO_FRAMES]
    return _PSEUDO_FRAMES[int(np.nanargmax(scores))]


def measure(job: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns a fit of each kind for each seed: the best of the restarts, by likelihood."""
    training, held_out = ([np.array(y) for y in job[part]] for part in ("training", "held_out"))
    joined = np.concatenate(training)
    mean, scale = joined.mean(axis=0), joined.std(axis=0)
    training, held_out = ([(y - mean) / scale for y in part] for part in (training, held_out))
    library = {"hmmlearn": _hmmlearn, "dynamax": _dynamax}[job["library"]]
    fitter, frames = library(job["modules"], training, held_out), sum(map(len, held_out))

    def fits(stickiness: float, seeds: range, *prior: float) -> list[_Fit]:
        found = []
        for seed in seeds:
            try:
                found.append(fitter(stickiness, seed % 2**32, *prior))
            except ValueError:  # a covariance collapsed
                continue
        return [fit for fit in found if np.isfinite(fit.training)]

    def miss(found: list[_Fit]) -> float:
        counts = [sum(np.count_nonzero(np.diff(x)) + 1 for x in fit.paths) for fit in found]
        return abs(np.log(len(joined) / counts[0] / job["segment_length"])) if found else np.inf

    rows = []
    for seed in job["seeds"]:
        seeds = range(_RESTARTS * seed, _RESTARTS * seed + job.get("restarts", _RESTARTS))
        kinds: dict[str, tuple[float, ...]] = {"plain": (), "sticky": ()}
        if "restarts" in job:
            del kinds["sticky"]
        elif library is _dynamax:
            kinds["regularised"] = (_best_prior(job["modules"], training, seeds[0] % 2**32),)
        for kind, prior in kinds.items():
            tried = _STICKINESS[:1] if kind == "plain" else _STICKINESS[1:]
            ladder = {x: fits(x, seeds[:1], *prior) for x in tried}
            stickiness = min(tried, key=lambda x: miss(ladder[x]))
            if found := ladder[stickiness] + fits(stickiness, seeds[1:], *prior):
                best = max(found, key=lambda fit: fit.training)
                held = best.held_out / frames - np.log(scale).sum() if frames else None
                settings = {"seed": seed, "kind": kind, "stickiness": stickiness}
                rows.append(settings | {"held_out": held, "paths": best.paths})
    return rows


def time_decoding(job: dict[str, Any]) -> float:
    """Returns the seconds, with compilation, of dynamax's smoother and Viterbi on an npy `file`."""
    import jax
    from dynamax.hidden_markov_model import LinearAutoregressiveHMM

    ys = np.load(job["file"])
    model = LinearAutoregressiveHMM(job["modules"], ys.shape[1])
    params, began = model.initialize(jax.random.key(0))[0], time.monotonic()
    for method in (model.smoother, model.most_likely_states):
        jax.block_until_ready(jax.jit(method)(params, ys[1:], ys[:-1]))
    return time.monotonic() - began


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    asked = json.load(sys.stdin)
    print(json.dumps((time_decoding if "file" in asked else measure)(asked)))
