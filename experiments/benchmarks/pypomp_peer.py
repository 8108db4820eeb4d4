"""pypomp's side of the epidemics: a script for its own environment, which has no compsmc.

It uses the models that pypomp ships, and the search that its authors advise: IF2, then Adam on the
discounted gradient.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

_ROUND = 5  # iterations between two looks at the clock
_IF2_SHARE = 0.5
_PREFIXES = {"log_beta": "bs", "log_omega": "omegas"}


def _theirs(params: dict[str, Any]) -> dict[str, float]:
    flat = {name: value for name, value in params.items() if name not in _PREFIXES}
    for name, prefix in _PREFIXES.items():
        flat |= {f"{prefix}{i}": value for i, value in enumerate(params.get(name, ()), start=1)}
    return flat


def _ours(flat: dict[str, float]) -> dict[str, Any]:
    params: dict[str, Any] = {name: float(value) for name, value in flat.items()}
    for name, prefix in _PREFIXES.items():
        params[name] = [params.pop(f"{prefix}{i}") for i in range(1, 7)]
    return params


def prepare(job: dict[str, Any]) -> tuple[Callable[[int], float], dict[str, Any]]:
    """Returns one pass of the filter or of IF2 over a study's data, as a function of a seed."""
    import jax
    import pypomp

    if job["study"] == "dhaka":
        model = pypomp.models.dhaka()
    else:
        theta = pypomp.PompParameters(job["params"])
        model = pypomp.models.UKMeasles.pomp("London", theta, model="001", clean=True)
    published, free = pypomp.PompParameters(model.theta[0]), _theirs(job["free"])
    walk = pypomp.RWSigma({name: job["step_sd"] * (name in free) for name in model.theta[0]})

    def call(seed: int) -> float:
        given = {"J": job["num_particles"], "key": jax.random.key(seed), "theta": published}
        model.mif(M=1, rw_sd=walk, **given) if job["work"] == "if2" else model.pfilter(**given)
        return float(model.theta.logLik[0])

    return call, {}


def search(job: dict[str, Any]) -> dict[str, Any]:
    """Fits Dhaka from `starts`, until `seconds` have passed."""
    began = time.monotonic()
    import jax
    import pypomp

    model, number = pypomp.models.dhaka(), job["num_particles"]
    free = _theirs(job["free"])

    def each(size: float) -> dict[str, float]:
        return {name: size * (name in free) for name in model.theta[0]}

    model.theta = pypomp.PompParameters([_theirs(start) for start in job["starts"]])
    rounds: list[dict[str, Any]] = []
    while (used := (time.monotonic() - began) / job["seconds"]) < 1:
        key = jax.random.fold_in(jax.random.key(job["seed"]), len(rounds))
        if used < _IF2_SHARE:
            walk = pypomp.RWSigma(each(0.02 * 0.25 ** (used / _IF2_SHARE)))
            model.mif(J=number, M=_ROUND, rw_sd=walk, key=key)
        else:
            rates = pypomp.LearningRate(
                each(0.02 * 0.1 ** ((used - _IF2_SHARE) / (1 - _IF2_SHARE)))
            )
            model.train(J=number, M=_ROUND, eta=rates, key=key)
        ends = [_ours(model.theta[i]) for i in range(len(job["starts"]))]
        stage = "if2" if used < _IF2_SHARE else "gradient"
        rounds.append({"stage": stage, "seconds": time.monotonic() - began, "ends": ends})
    return {
        "rounds": rounds,
        "iterations": _ROUND * len(rounds),
        "cpu_seconds": time.process_time(),
    }


if __name__ == "__main__":
    print(json.dumps(search(json.load(sys.stdin))))
