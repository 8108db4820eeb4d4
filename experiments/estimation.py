"""Estimates, intervals and posteriors with the default settings, against exact answers.

The bars on the Dhaka model are in benchmarks/dhaka.py, which needs data and a peer.
"""

import dataclasses
import functools
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special
from tqdm.auto import tqdm

from compsmc import estimate
from compsmc import filter as smc

from . import estimation_models as models
from .benchmarks import nile
from .estimation_figures import draw
from .harness import Record, claim, markdown
from .workers import side_by_side

__all__ = ["Config", "draw", "run", "table"]

_POOR_STARTS = ((1e3, 1e5), (1e6, 10.0), (100.0, 100.0), (1e6, 1e6))  # of r and q
_TRUTH = {"phi": 0.8, "q": 0.5, "r": 1.0}
_EPIDEMIC_TRUTH = {"beta": 0.6, "gamma": 0.25}


@dataclasses.dataclass(frozen=True)
class Config:
    """The first seed draws everything. `series` of `length` steps measure the coverage."""

    seeds: tuple[int, ...] = (0,)
    series: int = 200
    length: int = 100
    epidemic_starts: int = 10
    grid: int = 21


def _key(config: Config, part: int, number: int = 0) -> jax.Array:
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(config.seeds[0]), part), number)


def nile_fits(config: Config) -> list[Record]:
    """Fits Nile from each poor start. The first fit compiles, unless JAX's cache has the code."""
    ys, rows = nile.volumes(), []
    exact = functools.partial(models.nile_log_likelihood, ys)
    best, errors = models.exact_fit(exact, nile.OFF_PEAK)
    for number, start in enumerate(_POOR_STARTS):
        wall, cpu = time.monotonic(), time.process_time()
        fit = estimate.maximum_likelihood(_key(config, 0, number), nile.MODEL, np.log(start), ys)
        rows.append(
            {
                "start": "r={:g}, q={:g}".format(*start),
                "nats_below": float(exact(best) - exact(fit.params)),
                "error_of_log_r": float(fit.standard_errors[0]),
                "error_of_log_q": float(fit.standard_errors[1]),
                "errors_off_by": float(np.abs(fit.standard_errors / errors - 1).max()),
                "converged": fit.converged,
                "seconds": time.monotonic() - wall,
                "cpu_seconds": time.process_time() - cpu,
            }
        )
    return rows


def intervals(config: Config, numbers: range) -> list[Record]:
    """Returns, for each series, whether each parameter's interval covers it, and its width."""

    def vector(params: Record) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.array([2 * np.arctanh(params["phi"]), *np.log([params["q"], params["r"]])])

    rows, truth, start = [], vector(_TRUTH), {"phi": 0.5, "q": 1.0, "r": 0.5}
    for number in tqdm(numbers, "coverage"):
        data_key, key = jax.random.split(_key(config, 1, number))
        _, ys = smc.simulate(data_key, models.AUTOREGRESSION, _TRUTH, config.length)
        exact = functools.partial(models.autoregression_log_likelihood, np.asarray(ys))
        best, errors = models.exact_fit(exact, truth)
        fit = estimate.maximum_likelihood(
            key, models.AUTOREGRESSION, start, ys, constraints=models.AUTOREGRESSION_CONSTRAINTS
        )
        low, high = map(vector, fit.intervals())
        rows.append(
            {
                "covered": ((low <= truth) & (truth <= high)).tolist(),
                "exactly_covered": (np.abs(best - truth) <= special.ndtri(0.975) * errors).tolist(),
                "errors": np.fmin((high - low) / (2 * special.ndtri(0.975)), 99).tolist(),
                "exact_errors": np.fmin(errors, 99).tolist(),
                "nats_below": float(exact(best) - exact(vector(fit.params))),
                "converged": fit.converged,
            }
        )
    return rows


def coverage(series: list[Record]) -> list[Record]:
    """Returns a row for each parameter."""
    found = {name: np.array([row[name] for row in series]) for name in series[0]}
    columns = {
        "coverage": found["covered"].mean(axis=0),
        "exact_coverage": found["exactly_covered"].mean(axis=0),
        "median_width_ratio": np.median(found["errors"] / found["exact_errors"], axis=0),
        "unbounded": (found["errors"] == 99).mean(axis=0),
    }
    return [
        {"parameter": name} | {title: float(x[place]) for title, x in columns.items()}
        for place, name in enumerate(_TRUTH)
    ]


def nile_posterior(config: Config, method: str) -> tuple[Record, Record]:
    """Sets one sampler, from a poor start, against quadrature."""
    ys, cpu = nile.volumes(), time.process_time()
    start, prior = np.log(_POOR_STARTS[0]), models.nile_log_prior
    draws = estimate.posterior(
        _key(config, 2), nile.MODEL, start, ys, log_prior=prior, method=method
    )
    values, (grids, masses) = draws.values.reshape(-1, 2), models.nile_posterior(ys)
    means = (grids * masses).sum(axis=1)
    spreads = np.sqrt(((grids - means[:, None]) ** 2 * masses).sum(axis=1))
    row = {
        "sampler": method,
        "means_off_by_sds": float(np.abs((values.mean(axis=0) - means) / spreads).max()),
        "sds_off_by": float(np.abs(values.std(axis=0) / spreads - 1).max()),
        "r_hat": float(draws.r_hat.max()),
        "effective_draws": float(draws.effective_draws.min()),
        "particles": draws.num_particles,
        "thinning": draws.thinning,
        "cpu_seconds": time.process_time() - cpu,
    }
    return row, {"grids": grids.tolist(), "masses": masses.tolist(), "draws": values.T.tolist()}


def epidemic(config: Config) -> tuple[list[Record], Record]:
    """Runs one IF2 search from each start, with nothing to refine its end."""
    _, ys = smc.simulate(_key(config, 3), models.EPIDEMIC, _EPIDEMIC_TRUTH, 40)

    def height(vector: np.ndarray, count: int, seed: int) -> float:
        params = dict(zip(_EPIDEMIC_TRUTH, jnp.exp(vector), strict=True))
        runs = [
            smc.run(key, models.EPIDEMIC, params, ys, 2000, mean=False).log_likelihood
            for key in jax.random.split(_key(config, 4, seed), count)
        ]
        return float(special.logsumexp(runs) - np.log(count))

    centre = np.log(list(_EPIDEMIC_TRUTH.values()))
    axes = centre[:, None] + np.linspace(-0.2, 0.2, config.grid)
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)
    heights = np.array([height(point, 1, seed) for seed, point in enumerate(points)])
    # The highest of many noisy values is too high, so the leaders are measured again.
    best = max(height(point, 16, len(points)) for point in points[np.argsort(-heights)[:8]])
    random, rows = np.random.default_rng(config.seeds[0]), []
    for number in range(config.epidemic_starts):
        start = np.exp(centre + random.uniform(-1.2, 1.2, 2)).tolist()
        fit = estimate.maximum_likelihood(
            _key(config, 5, number),
            models.EPIDEMIC,
            dict(zip(_EPIDEMIC_TRUTH, start, strict=True)),
            ys,
            method="if2",
            constraints="positive",
            starts=1,
            standard_errors=False,
        )
        end = {name: float(value) for name, value in fit.params.items()}
        below = best - height(np.log(list(end.values())), 16, len(points) + 1 + number)
        rows.append({"first_beta": start[0], "first_gamma": start[1], **end, "nats_below": below})
    return rows, {
        "axes": np.exp(axes).tolist(),
        "heights": np.maximum(heights - best, -99).tolist(),
    }


def claims(metrics: Record) -> list[Record]:
    """Each bar is held against the worst start, parameter or entry."""

    def worst(part: str, figure: str) -> float:
        return float(np.max([row[figure] for row in metrics[part]]))

    gaps = [round(abs(x["coverage"] - x["exact_coverage"]), 9) for x in metrics["coverage"]]
    near = float(np.mean([row["nats_below"] <= 0.5 for row in metrics["epidemic"]]))
    found = [
        claim("Nile: nats below the maximum", worst("nile", "nats_below"), "<=", 0.05),
        claim("Nile: standard errors off by", worst("nile", "errors_off_by"), "<=", 0.15),
        claim("AR(1): coverage off the exact intervals' by", max(gaps), "<=", 0.03),
        claim("epidemic: share of starts within 0.5 nats", near, ">=", 0.9),
    ]
    bars = {"means_off_by_sds": 0.1, "sds_off_by": 0.1, "r_hat": 1.01}
    return found + [
        claim(f"{row['sampler']}: {name.replace('_', ' ')}", row[name], "<=", bar)
        for row in metrics["posterior"]
        for name, bar in bars.items()
    ]


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Times Nile alone, then shares the rest among the cores."""
    metrics: Record = {"nile": nile_fits(config)}
    jobs = [functools.partial(nile_posterior, config, method) for method in ("gibbs", "pmmh")]
    halves = [functools.partial(intervals, config, range(i, config.series, 2)) for i in range(2)]
    results: list = side_by_side([*jobs, functools.partial(epidemic, config), *halves])
    gibbs, marginal, (searches, surface), even, odd = results
    series = even + odd
    metrics |= {"posterior": [marginal[0], gibbs[0]], "epidemic": searches}
    metrics |= {"coverage": coverage(series), "series": series}
    pictures = {"posterior": {"pmmh": marginal[1], "gibbs": gibbs[1]}, "epidemic": surface}
    return metrics | {"claims": claims(metrics)}, pictures


def table(metrics: Record) -> str:
    """One table for each part."""
    return "\n\n".join(markdown(metrics[x]) for x in ("nile", "coverage", "posterior", "epidemic"))
