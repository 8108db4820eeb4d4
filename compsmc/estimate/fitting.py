"""Maximum likelihood in one call: search from several starts, then measure the best summit."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from compsmc import filter as smc
from compsmc.estimate import surface
from compsmc.estimate.ascent import GradientAscent
from compsmc.estimate.fit import Fit, Progress
from compsmc.estimate.iterated import IteratedFiltering
from compsmc.estimate.likelihood import COLLAPSED, Likelihood
from compsmc.estimate.parameters import PyTree, Space
from compsmc.estimate.problem import Problem, pose
from compsmc.estimate.searches import Search, Searched, check_count

_SEARCHES: dict[str, Search] = {"gradient": GradientAscent(), "if2": IteratedFiltering()}
_PARTICLES = (1000, 4000, 16_000)
_WANTED_VARIANCE = 0.6
_LATER_SHARE = 0.25
_MOST_ROUNDS = 3


def list_searches(method: Any) -> tuple[Search, ...]:
    """Returns the searches that the argument `method` stands for."""
    listed = method if isinstance(method, list | tuple) else [method]
    found = tuple(_SEARCHES.get(x) if isinstance(x, str) else x for x in listed)
    if not found or any(isinstance(x, type) or not hasattr(x, "search") for x in found):
        raise ValueError(
            "`method` must be 'gradient', 'if2', a GradientAscent(), an IteratedFiltering(), or a "
            f"list of those to take in turn, not {method!r}."
        )
    return found  # type: ignore[return-value]


def _list_starts(likelihood: Likelihood, starts: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns the vectors [S, P] to search from, and the scales [P]."""
    space, base = likelihood.problem.space, likelihood.problem.base
    first = space.unconstrain(base)
    if not isinstance(starts, list | tuple):
        check_count("starts", starts)
        return likelihood.scatter_starts(first, starts)
    for place, start in enumerate(starts):
        if jax.tree.map(np.shape, start) != jax.tree.map(np.shape, base):
            raise ValueError(f"`starts[{place}]` must have the structure and shapes of `params`.")
    return np.stack([first, *map(space.unconstrain, starts)]), likelihood.find_scales(first)


def search_in_turn(
    key: Array, problem: Problem, searches: Sequence[Search], starts: np.ndarray, scales: np.ndarray
) -> Searched:
    """Begins each of `searches` where the last one ended, and joins their traces."""
    stages = []
    for number, search in enumerate(searches):
        own = scales * (_LATER_SHARE if number else 1)  # or it would undo the last one's work
        stages.append(search.search(jax.random.fold_in(key, number), problem, starts, own))
        starts = stages[-1].ends.astype(float)
    return _join(stages)


def _join(stages: Sequence[Searched]) -> Searched:
    ends, paths, values, states = zip(*stages, strict=True)
    traces = np.concatenate(paths, axis=1), np.concatenate(values, axis=1)
    return Searched(ends[-1].astype(float), *traces, states[-1])


def _search(
    key: Array, likelihood: Likelihood, searches: Sequence[Search], starts: Any
) -> tuple[Searched, Progress, np.ndarray]:
    """Returns the searches, their progress, and [2, S] their last log-likelihoods with errors.

    They go on, from their ends, if those lie where the start's scales no longer hold.
    """
    (vectors, scales), rounds = _list_starts(likelihood, starts), []
    for own_key in jax.random.split(key, _MOST_ROUNDS):
        rounds.append(search_in_turn(own_key, likelihood.problem, searches, vectors, scales))
        ends, last_scales = rounds[-1].ends, scales * (_LATER_SHARE if len(searches) > 1 else 1)
        reached, errors = likelihood.average(ends, 4)
        best = reached.argmax()
        travelled = np.abs(ends[best] - vectors[best])
        if not (travelled > scales).any():
            break
        before, scales, vectors = scales, likelihood.find_scales(ends[best]), ends
        small, large = np.minimum(before, scales), np.maximum(before, scales)
        if not ((large > 3 * small) & (travelled > 3 * small) | (travelled > 8 * before)).any():
            break
    progress = Progress(tuple(searches), scales, searches[-1], last_scales, rounds[-1].state)
    return _join(rounds), progress, np.stack([reached, errors])


def _find_doubt(summit: surface.Summit, space: Space) -> str | None:
    """Returns what keeps `summit` from being a maximum, if anything."""
    if summit.flat.any():
        return (
            f"the likelihood is flat, or too noisy to show its curvature, in "
            f"{space.name_coordinates(summit.flat)}. The maximum may lie on a bound, or "
            "the data may not tell those apart: fix one, or look at a profile."
        )
    if summit.shortfall > 0.1 + 0.02 * summit.vector.size:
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
    (before,), (error,) = likelihood.average(best[None], count)
    impossible = (
        "at some step every particle was impossible, or NaN. Check the start and `constraints`; "
        "`smc.run(...).failed_at` gives the step."
    )
    if before == -np.inf:
        return unmeasured, (before, error), impossible
    if likelihood.collapsed.mean() > 0.5:
        return unmeasured, (before, math.nan), COLLAPSED
    if not wanted or likelihood.problem.blocks.shape[1] > surface.MOST_PARAMETERS:
        why = f"over {surface.MOST_PARAMETERS} parameters" if wanted else "standard_errors=False"
        return unmeasured, (before, error), f"that was not checked ({why}). Look at the traces."
    summit = surface.climb(likelihood, best, scales)
    if summit is None:
        return unmeasured, (before, error), f"close by, {impossible}"
    (after,), (new_error,) = likelihood.average(summit.vector[None], count)
    if not after > before - 1 - 4 * math.hypot(error, new_error):
        return unmeasured, (before, error), "the likelihood is too rough here for a quadratic."
    return summit, (after, new_error), _find_doubt(summit, likelihood.problem.space)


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
            "fixed", "simplex", `(low, high)` or None, or a list of those along an array's last
            axis. The "simplex" entries of one row, or the numbers of one dict, add up to 1.
        starts: how many searches to run, from `params` and points around it; or a list of further
            starts like `params`.
        num_particles: for the likelihood and the standard errors, and for a method that is given
            by name. By default the former take 1,000, or up to 16,000 if that is too noisy.
        standard_errors: whether to fit a surface around the best search's end. That refines the
            estimate and checks convergence too, for several hundred runs of the filter.
        filter_options: `method`, `resample`, `ess_threshold`, `checkpoint` or `partial_gradient`,
            for `smc.run`.
    """
    problem = pose(model, params, ys, inputs, constraints, filter_options)
    searches = list_searches(method)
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
    searched, progress, reached = _search(search_key, likelihood, searches, starts)
    if num_particles is None and reached[0].max() > -np.inf:
        variance = likelihood.find_variance(searched.ends[reached[0].argmax()], 16).mean()
        enough = [x for x in _PARTICLES if x >= variance / _WANTED_VARIANCE * _PARTICLES[0]]
        likelihood.num_particles = min(enough, default=_PARTICLES[-1])
    return _conclude(likelihood, searched, progress, reached, standard_errors)


def resume(
    key: Array, fit: Fit, iterations: int | None = None, *, standard_errors: bool = True
) -> Fit:
    """Takes each of a fit's searches further by its last method, and measures the best again.

    IF2 keeps its swarms, and goes on cooling from where it stopped. The traces are joined.

    Args:
        key: a random key.
        fit: from `maximum_likelihood`, `resume` or `compsmc.load`.
        iterations: how many more to take; by default as many as that method took last.
        standard_errors: as for `maximum_likelihood`.
    """
    check_count("iterations", 1 if iterations is None else iterations)
    problem, before, (search_key, key) = fit._get_problem(), fit._progress, jax.random.split(key)
    search = before.last.extend(iterations)
    searched = search.search(search_key, problem, before.ends, before.last_scales)
    likelihood = Likelihood(key, problem, fit.num_particles)
    progress = before._replace(last=search, ends=searched.state)
    reached = np.stack(likelihood.average(searched.ends, 4))
    more = _conclude(likelihood, _join([searched]), progress, reached, standard_errors)
    heights = np.hstack([fit.trace_log_likelihoods, more.trace_log_likelihoods])
    trace = np.hstack([fit.trace, more.trace])
    return dataclasses.replace(more, trace=trace, trace_log_likelihoods=heights)


def _conclude(
    likelihood: Likelihood, searched: Searched, progress: Progress, ends: np.ndarray, wanted: bool
) -> Fit:
    """Measures the best of the searches, whose `ends` [2, S] are log-likelihoods with errors."""
    problem, (reached, errors) = likelihood.problem, ends
    best = searched.ends[reached.argmax()]
    summit, (value, error), doubt = _measure(likelihood, best, progress.scales, wanted)
    agreeing = np.sum(reached + 3 * np.nan_to_num(errors) > reached.max() - 2)
    message = f"Not converged: {doubt}" if doubt else "Converged."
    if value > -np.inf:
        message += f" {agreeing} of {len(reached)} searches ended within 2 nats of the best."
    if summit.precision > 0.1:
        message += f" Monte Carlo error in the standard errors is up to {summit.precision:.0%}."
    return Fit(
        params=problem.params(summit.vector),
        log_likelihood=float(value),
        log_likelihood_error=float(error),
        converged=doubt is None,
        message=message,
        trace=np.asarray(problem.space.constrain(searched.vectors)),
        trace_log_likelihoods=searched.log_likelihoods,
        search_log_likelihoods=reached,
        num_particles=likelihood.num_particles,
        _problem=problem,
        _space=problem.space,
        _progress=progress,
        _summit=summit,
    )
