"""pypomp's side of the Dhaka benchmark: a script for its own environment, which has no compsmc.

It uses the model that pypomp ships, and the search that its authors advise: IF2, then Adam on the
discounted gradient.
"""

import importlib.metadata
import json
import sys
import time
from collections.abc import Callable
from typing import Any

_ROUND = 5  # iterations between two looks at the clock
_IF2_SHARE = 0.5
_PREFIXES = {"log_beta": "bs", "log_omega": "omegas"}


def timed(call: Callable[[int], Any], repeats: int) -> dict[str, list[float]]:
    """Returns the wall and CPU seconds of `call(i)`, and its values, after one call to compile."""
    call(0)
    found: dict[str, list[float]] = {"seconds": [], "cpu_seconds": [], "values": []}
    for number in range(1, repeats + 1):
        wall, cpu = time.perf_counter(), time.process_time()
        found["values"].append(float(call(number)))
        found["seconds"].append(time.perf_counter() - wall)
        found["cpu_seconds"].append(time.process_time() - cpu)
    return found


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


def answer(job: dict[str, Any]) -> dict[str, Any]:
    """Times the filter and IF2, or searches from `starts` until `seconds` have passed."""
    began = time.monotonic()
    import jax
    import pypomp

    model, number = pypomp.models.dhaka(), job["num_particles"]
    free = _theirs(job["free"])

    def each(size: float) -> dict[str, float]:
        return {name: size * (name in free) for name in model.theta[0]}

    if "starts" not in job:
        published = pypomp.PompParameters(model.theta[0])

        def filtered(seed: int) -> float:
            model.pfilter(J=number, key=jax.random.key(seed), theta=published)
            return model.theta.logLik[0]

        def iterated(seed: int) -> float:
            walk = pypomp.RWSigma(each(0.02))
            model.mif(J=number, M=1, rw_sd=walk, key=jax.random.key(seed), theta=published)
            return model.theta.logLik[0]

        found = {"filter": timed(filtered, job["repeats"]), "if2": timed(iterated, job["repeats"])}
        return found | {"version": importlib.metadata.version("pypomp")}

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
    print(json.dumps(answer(json.load(sys.stdin))))
