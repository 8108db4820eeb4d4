"""Maximum likelihood in one call: search from several starts, then measure the best summit."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from compsmc import filter as smc
from compsmc.estimate import surface
from compsmc.estimate.ascent import GradientAscent
from compsmc.estimate.iterated import IteratedFiltering
from compsmc.estimate.likelihood import Likelihood
from compsmc.estimate.parameters import PyTree
from compsmc.estimate.problem import Problem, pose
from compsmc.estimate.reporting import table
from compsmc.estimate.searches import Search, Searched, check_between, check_count

_SEARCHES: dict[str, Search] = {"gradient": GradientAscent(), "if2": IteratedFiltering()}
_PARTICLES = (1000, 4000, 16_000)
_WANTED_VARIANCE = 0.6
_LATER_SHARE = 0.25
_MOST_ROUNDS = 3


@dataclasses.dataclass(frozen=True, repr=False)
class Fit:
    """What `maximum_likelihood` found. `print(fit)` gives a table.

    Attributes:
        params: like the start.
        standard_errors: like `params`: 0 where fixed, inf where the likelihood is flat, and NaN
            if they were not measured.
        log_likelihood: at `params`, from fresh runs of the filter.
        log_likelihood_error: its Monte Carlo standard error.
        converged: whether `params` was shown to be at a local maximum, to within 0.1 nats and 0.02
            more for each parameter.
        message: why, or why not.
        names: [P] of the free parameters.
        covariance: [P, P] of their estimates.
        trace: [S, I, P] their values in each search, at each iteration.
        trace_log_likelihoods: [S, I] one noisy estimate each; under IF2, of the perturbed model.
        search_log_likelihoods: [S] at the end of each search.
        num_particles: behind `log_likelihood` and the standard errors.
    """

    params: PyTree
    standard_errors: PyTree
    log_likelihood: float
    log_likelihood_error: float
    converged: bool
    message: str
    names: tuple[str, ...]
    covariance: np.ndarray
    trace: np.ndarray
    trace_log_likelihoods: np.ndarray
    search_log_likelihoods: np.ndarray
    num_particles: int
    _problem: Problem
    _searches: tuple[Search, ...]
    _scales: np.ndarray
    _summit: surface.Summit

    def intervals(self, level: float = 0.95) -> tuple[PyTree, PyTree]:
        """Returns the low and high ends, like `params`, of Wald intervals that keep in bounds."""
        check_between("level", level, 0, 1)
        reach = special.ndtri((1 + level) / 2) * _errors(self._summit)
        return tuple(self._problem.params(self._summit.vector + x) for x in (-reach, reach))

    def __repr__(self) -> str:
        trees = self.params, self.standard_errors, *self.intervals()
        titles = "estimate", "s.e.", "95% from", "to"
        columns = dict(zip(titles, map(self._problem.space.pick, trees), strict=True))
        heading = f"log-likelihood {self.log_likelihood:.2f} ± {self.log_likelihood_error:.2f}"
        return f"{heading}\n{self.message}\n{table(self.names, columns)}"


def _errors(summit: surface.Summit) -> np.ndarray:
    return np.where(summit.flat, np.inf, np.sqrt(np.diag(summit.covariance)))


def _searches(method: Any) -> tuple[Search, ...]:
    listed = method if isinstance(method, list | tuple) else [method]
    found = tuple(_SEARCHES.get(x) if isinstance(x, str) else x for x in listed)
    if not found or any(isinstance(x, type) or not hasattr(x, "search") for x in found):
        raise ValueError(
            "`method` must be 'gradient', 'if2', a GradientAscent(), an IteratedFiltering(), or a "
            f"list of those to take in turn, not {method!r}."
        )
    return found  # type: ignore[return-value]


def _starts(likelihood: Likelihood, starts: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns the vectors [S, P] to search from, and the scales [P]."""
    space, base = likelihood.problem.space, likelihood.problem.base
    first = space.unconstrain(base)
    if not isinstance(starts, list | tuple):
        check_count("starts", starts)
        return likelihood.scattered(first, starts)
    for place, start in enumerate(starts):
        if jax.tree.map(np.shape, start) != jax.tree.map(np.shape, base):
            raise ValueError(f"`starts[{place}]` must have the structure and shapes of `params`.")
    return np.stack([first, *map(space.unconstrain, starts)]), likelihood.scales(first)


def search_in_turn(
    key: Array, problem: Problem, searches: Sequence[Search], starts: np.ndarray, scales: np.ndarray
) -> Searched:
    """Begins each of `searches` where the last one ended, and joins their traces."""
    stages = []
    for number, search in enumerate(searches):
        own = scales * (_LATER_SHARE if number else 1)  # or it would undo the last one's work
        stages.append(search.search(jax.random.fold_in(key, number), problem, starts, own))
        starts = stages[-1].ends.astype(float)
    return _joined(stages)


def _joined(stages: Sequence[Searched]) -> Searched:
    ends, paths, values = zip(*stages, strict=True)
    traces = np.concatenate(paths, axis=1), np.concatenate(values, axis=1)
    return Searched(ends[-1].astype(float), *traces)


def _search(
    key: Array, likelihood: Likelihood, searches: Sequence[Search], starts: Any
) -> tuple[Searched, np.ndarray, np.ndarray, np.ndarray]:
    """Returns the searches, their last log-likelihoods [S] with errors [S], and the scales [P].

    They go on, from their ends, if those lie where the start's scales no longer hold.
    """
    (vectors, scales), rounds = _starts(likelihood, starts), []
    for own_key in jax.random.split(key, _MOST_ROUNDS):
        rounds.append(search_in_turn(own_key, likelihood.problem, searches, vectors, scales))
        ends = rounds[-1].ends
        reached, errors = likelihood.averaged(ends, 4)
        best = reached.argmax()
        travelled = np.abs(ends[best] - vectors[best])
        if not (travelled > scales).any():
            break
        before, scales, vectors = scales, likelihood.scales(ends[best]), ends
        small, large = np.minimum(before, scales), np.maximum(before, scales)
        if not ((large > 3 * small) & (travelled > 3 * small) | (travelled > 8 * before)).any():
            break
    return _joined(rounds), reached, errors, scales


def _verdict(summit: surface.Summit, names: Sequence[str]) -> str | None:
    """Returns what keeps `summit` from being a maximum, if anything."""
    if summit.flat.any():
        return (
            f"the likelihood is flat, or too noisy to show its curvature, in "
            f"{', '.join(np.array(names)[summit.flat][:12])}. The maximum may lie on a bound, or "
            "the data may not tell those apart: fix one, or look at a profile."
        )
    if summit.shortfall > 0.1 + 0.02 * len(names):
        return (
            f"the maximum may be {summit.shortfall:.2g} nats higher, or more. Start again from "
            "these parameters, with more particles."
        )
    return None


def _measure(
    likelihood: Likelihood, best: np.ndarray, scales: np.ndarray, wanted: bool
) -> tuple[surface.Summit, tuple[float, float], str | None]:
    """Returns the summit near `best` [P], its log-likelihood with an error, and any doubt."""
    size, count = best.size, 16 if wanted else 8
    unmeasured = surface.Summit(best, np.full((size, size), np.nan), np.zeros(size, bool), 0, 0)
    (before,), (error,) = likelihood.averaged(best[None], count)
    impossible = (
        "at some step every particle was impossible, or NaN. Check the start and `constraints`; "
        "`smc.run(...).failed_at` gives the step."
    )
    if before == -np.inf:
        return unmeasured, (before, error), impossible
    if not wanted or likelihood.problem.blocks.shape[1] > surface.MOST_PARAMETERS:
        why = f"over {surface.MOST_PARAMETERS} parameters" if wanted else "standard_errors=False"
        return unmeasured, (before, error), f"that was not checked ({why}). Look at the traces."
    summit = surface.climb(likelihood, best, scales)
    if summit is None:
        return unmeasured, (before, error), f"close by, {impossible}"
    (after,), (new_error,) = likelihood.averaged(summit.vector[None], count)
    if not after > before - 1 - 4 * math.hypot(error, new_error):
        return unmeasured, (before, error), "the likelihood is too rough here for a quadratic."
    return summit, (after, new_error), _verdict(summit, likelihood.problem.space.names)


def maximum_likelihood(
    key: Array,
    model: smc.Model,
    params: PyTree,
    ys: PyTree,
    inputs: PyTree = None,
    method: str | Search | Sequence[str | Search] = "gradient",
    *,
    constraints: Any = None,
    starts: int | Sequence[PyTree] = 4,
    num_particles: int | None = None,
    standard_errors: bool = True,
    filter_options: Mapping[str, Any] | None = None,
) -> Fit:
    """Fits a model's parameters. It adapts as it goes, so call it outside `jit`.

    A parameter without a constraint is free on the whole line. Of a list of methods, a later one
    takes smaller steps from where the one before ended. A likelihood that is reported as flat in
    some parameter often has its maximum on a bound.

    Args:
        key: a random key.
        model: the state-space model.
        params: the start, any pytree.
        ys: [T, ...] as for `smc.run`, or a `Panel`.
        inputs: [T, ...] as for `smc.run`.
        method: "gradient"; "if2", for a model that can only be simulated; a `GradientAscent` or
            `IteratedFiltering` with other settings; or a list of those, taken in turn.
        constraints: laid out as `params`, though a dict may leave keys out. Each is "positive",
            "fixed", `(low, high)` or None, or a list of those along an array's last axis.
        starts: how many searches to run, from `params` and points around it; or a list of further
            starts like `params`.
        num_particles: for the likelihood and the standard errors, and for a method that is given
            by name. By default the former take 1,000, or up to 16,000 if that is too noisy.
        standard_errors: whether to fit a surface around the best search's end. That refines the
            estimate and checks convergence too, for several hundred runs of the filter.
        filter_options: `method`, `resample`, `ess_threshold` or `checkpoint`, for `smc.run`.
    """
    problem = pose(model, params, ys, inputs, constraints, filter_options)
    searches = _searches(method)
    if num_particles is not None:
        check_count("num_particles", num_particles)
        searches = tuple(
            dataclasses.replace(x, num_particles=num_particles)  # type: ignore[type-var]
            if any(x is named for named in _SEARCHES.values())
            else x
            for x in searches
        )
    search_key, key = jax.random.split(key)
    likelihood = Likelihood(key, problem, num_particles or _PARTICLES[0])
    searched, reached, errors, scales = _search(search_key, likelihood, searches, starts)
    best = searched.ends[reached.argmax()]
    if num_particles is None and reached.max() > -np.inf:
        excess = likelihood.variance(best, 16).mean() / _WANTED_VARIANCE
        enough = [number for number in _PARTICLES if number >= excess * _PARTICLES[0]]
        likelihood.num_particles = min(enough, default=_PARTICLES[-1])
    summit, (value, error), doubt = _measure(likelihood, best, scales, standard_errors)

    agreeing = np.sum(reached + 3 * np.nan_to_num(errors) > reached.max() - 2)
    message = f"Not converged: {doubt}" if doubt else "Converged."
    if value > -np.inf:
        message += f" {agreeing} of {len(reached)} searches ended within 2 nats of the best."
    if summit.precision > 0.1:
        message += f" Monte Carlo error in the standard errors is up to {summit.precision:.0%}."
    slopes = np.asarray(problem.space.slopes(jnp.asarray(summit.vector)), float)
    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape), problem.base)
    scaled = np.where(summit.flat, 1, slopes) * _errors(summit)
    return Fit(
        params=problem.params(summit.vector),
        standard_errors=problem.space.place(jnp.asarray(scaled), zeros),
        log_likelihood=float(value),
        log_likelihood_error=float(error),
        converged=doubt is None,
        message=message,
        names=problem.space.names,
        covariance=summit.covariance * np.outer(slopes, slopes),
        trace=np.asarray(problem.space.constrain(jnp.asarray(searched.vectors))),
        trace_log_likelihoods=searched.log_likelihoods,
        search_log_likelihoods=reached,
        num_particles=likelihood.num_particles,
        _problem=problem,
        _searches=searches,
        _scales=scales,
        _summit=summit,
    )
