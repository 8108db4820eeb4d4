"""hmmlearn's Gaussian HMM and dynamax's AR-HMM, plain and with their stickiness tuned.

This file runs as a script in each peer's own environment. It reads a job as JSON on standard input:
`library`, `modules`, `segment_length`, `seeds`, and the episodes `training` and `held_out`.
"""

import json
import logging
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import multivariate_normal

_STICKINESS = (0.0, 1e2, 1e4, 1e7, 1e12)
_RESTARTS = 3
_ITERATIONS = 40


class _Fit(NamedTuple):
    training: float
    held_out: float
    paths: list[list[int]]


_Fitter = Callable[[float, int], _Fit]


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
    def improve(params: Any, stickiness: Any) -> Any:
        model = LinearAutoregressiveHMM(number, size, transition_matrix_stickiness=stickiness)
        state = model.initialize_m_step_state(params, properties)

        def step(_: Any, params: Any) -> Any:
            statistics = jax.tree.map(lambda x: x[None], model.e_step(params, ys, before)[0])
            return model.m_step(params, properties, statistics, state)[0]

        params = jax.lax.fori_loop(0, _ITERATIONS, step, params)
        return params, model.most_likely_states(params, ys, before)

    def fit(stickiness: float, seed: int) -> _Fit:
        start = plain.initialize(jax.random.key(seed), method="kmeans", emissions=ys)[0]
        params, path = improve(start, stickiness)
        unseen = sum(log_likelihood(params, y[1:], y[:-1]) + opening.logpdf(y[0]) for y in held_out)
        paths = [[int(x[0]), *x.tolist()] for x in np.split(np.asarray(path), edges)]
        return _Fit(float(log_likelihood(params, ys, before)), float(unseen), paths)

    return fit


def measure(job: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns a plain and a sticky fit for each seed: the best of a few restarts, by likelihood."""
    training, held_out = ([np.array(y) for y in job[part]] for part in ("training", "held_out"))
    joined = np.concatenate(training)
    mean, scale = joined.mean(axis=0), joined.std(axis=0)
    scaled = ([(y - mean) / scale for y in part] for part in (training, held_out))
    fitter = {"hmmlearn": _hmmlearn, "dynamax": _dynamax}[job["library"]](job["modules"], *scaled)
    frames = sum(map(len, held_out))

    def fits(stickiness: float, seeds: range) -> list[_Fit]:
        found = []
        for seed in seeds:
            try:
                found.append(fitter(stickiness, seed % 2**32))
            except ValueError:  # a covariance collapsed
                continue
        return [fit for fit in found if np.isfinite(fit.training)]

    def miss(found: list[_Fit]) -> float:
        counts = [sum(np.count_nonzero(np.diff(x)) + 1 for x in fit.paths) for fit in found]
        return abs(np.log(len(joined) / counts[0] / job["segment_length"])) if found else np.inf

    rows = []
    for seed in job["seeds"]:
        seeds = range(_RESTARTS * seed, _RESTARTS * (seed + 1))
        ladder = {stickiness: fits(stickiness, seeds[:1]) for stickiness in _STICKINESS}
        tuned = min(_STICKINESS[1:], key=lambda stickiness: miss(ladder[stickiness]))
        for stickiness in (0.0, tuned):
            if found := ladder[stickiness] + fits(stickiness, seeds[1:]):
                best = max(found, key=lambda fit: fit.training)
                held = best.held_out / frames - np.log(scale).sum() if frames else None
                rows.append(
                    {"seed": seed, "stickiness": stickiness, "held_out": held, "paths": best.paths}
                )
    return rows


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    print(json.dumps(measure(json.load(sys.stdin))))
