"""Profile intervals, adjusted for Monte Carlo error (Ionides, Bretó, Park, Smith and King 2017)."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy import special

from compsmc.estimate.fit import Fit
from compsmc.estimate.fitting import search_in_turn
from compsmc.estimate.likelihood import Likelihood
from compsmc.estimate.searches import check_between
from compsmc.estimate.surface import map_covariance

_POINTS, _FURTHER_POINTS, _EXTENSIONS = 16, 4, 3
_FEWEST_POINTS, _GRID = 6, 401
_SPAN = 0.75


@dataclasses.dataclass(frozen=True, repr=False)
class Profile:
    """The likelihood along one parameter, with the others at their best.

    Attributes:
        name: the parameter's.
        interval: its low and high end. One is NaN, for unknown, if the filter or the searches
            failed before the profile had fallen that far. It is open, at the parameter's bound, if
            the values ran out.
        estimate: where the smoothed profile peaks.
        level: the interval's.
        cutoff: the nats below the peak at which the interval ends: 1.92 at 95%, and more the
            noisier the profile is.
        values: [N] at which the parameter was held.
        log_likelihoods: [N] the best that was found at each; -inf where the filter failed.
        grid: [G] values.
        smoothed: [G] the profile at those.
    """

    name: str
    interval: tuple[float, float]
    estimate: float
    level: float
    cutoff: float
    values: np.ndarray
    log_likelihoods: np.ndarray
    grid: np.ndarray
    smoothed: np.ndarray

    def __repr__(self) -> str:
        low, high = (
            "unknown"
            if math.isnan(x)
            else f"{x:.4g}" + " (open)" * (not self.values[0] <= x <= self.values[-1])
            for x in self.interval
        )
        return f"{self.name} = {self.estimate:.4g}, {self.level:.0%} from {low} to {high}"


def _fit_parabola(xs: np.ndarray, ys: np.ndarray, at: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns [3] the coefficients of a tricube-weighted fit about `at`, and their covariance."""
    distances = np.abs(xs - at)
    reach = 1.05 * np.sort(distances)[max(math.ceil(_SPAN * xs.size), _FEWEST_POINTS) - 1]
    weights = np.maximum(1 - (distances / reach) ** 3, 0) ** 3
    design = np.vander((xs - at) / reach, 3, increasing=True)
    inverse = np.linalg.pinv(design.T * weights @ design)
    coefficients = inverse @ (design.T * weights) @ ys
    variance = weights @ (ys - design @ coefficients) ** 2 / max(np.count_nonzero(weights) - 3, 1)
    units = reach ** -np.arange(3.0)
    return coefficients * units, variance * inverse * np.outer(units, units)


def smooth_profile(
    xs: np.ndarray, ys: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """Returns a grid [G], the smooth curve through `xs` and `ys` [N] there, and its cutoff."""
    grid = np.linspace(xs.min(), xs.max(), _GRID)
    smoothed = np.array([_fit_parabola(xs, ys, at)[0][0] for at in grid])
    (_, slope, bend), covariance = _fit_parabola(xs, ys, grid[smoothed.argmax()])
    share = 0.5
    if bend < 0:
        # The peak lies at -slope / (2 bend), whose variance comes by the delta method.
        derivative = np.array([0, -1, slope / bend]) / (2 * bend)
        share -= bend * (derivative @ covariance @ derivative)
    return grid, smoothed, float(special.chdtri(1, 1 - level) * share)


def _lead_with(fit: Fit, entry: int) -> tuple[Fit, int]:
    """Returns `fit` in coordinates of which one is the `entry` alone, and that one's number."""
    problem, space, summit = fit._get_problem(), fit._space, fit._summit
    for own in (x for x in space.simplexes if entry in x):
        space, local = (
            dataclasses.replace(x, lead=own.index(entry)) for x in (space, problem.local)
        )
        vector, entry = space.unconstrain(fit.params), own[0]
        slopes = np.linalg.pinv(jax.jacfwd(space.straighten)(jnp.asarray(vector)))
        summit = dataclasses.replace(
            summit, vector=vector, covariance=map_covariance(slopes, fit._straighten()[1])
        )
        problem = dataclasses.replace(problem, space=space, local=local)
    return dataclasses.replace(fit, _problem=problem, _summit=summit), space.moving.tolist().index(
        entry
    )


def _find_heights(
    key: Array, fit: Fit, likelihood: Likelihood, index: int, held: np.ndarray
) -> np.ndarray:
    """Returns [N] the best log-likelihoods with the coordinate `index` at each of `held` [N]."""
    centre, covariance, progress = fit._summit.vector, fit._summit.covariance, fit._progress
    ridge = np.nan_to_num(covariance[index] / covariance[index, index])
    starts = centre + (held - centre[index])[:, None] * ridge
    starts[:, index] = held
    if centre.size > 1:
        scales = np.fmin(progress.scales, 4 * np.sqrt(np.diag(covariance)))
        scales[index], size, ends = 0, len(fit.trace), []  # as many as before, so nothing compiles
        for begin in range(0, len(held), size):
            rows = np.take(starts, range(begin, begin + size), axis=0, mode="clip")
            given = likelihood.problem, progress.searches, rows, scales
            ends.append(search_in_turn(jax.random.fold_in(key, begin), *given).ends)
        both = np.stack([starts, np.concatenate(ends)[: len(held)]])
        # A search has noise of its own, and may end below where it began.
        scores = np.stack([likelihood.average(vectors, 4)[0] for vectors in both])
        starts = both[scores.argmax(axis=0), np.arange(len(held))]
    heights = likelihood.average(starts, 8)[0]
    return np.where(likelihood.collapsed.reshape(-1, 8).mean(axis=1) > 0.5, -np.inf, heights)


def _find_usable(heights: np.ndarray) -> np.ndarray:
    """Returns the places of the `heights` [N] near enough to the top to say something about it."""
    count = min(
        max(np.sum(heights > heights.max() - 15), _FEWEST_POINTS), np.isfinite(heights).sum()
    )
    return np.argsort(-heights)[:count]


def profile(
    key: Array, fit: Fit, name: str, values: ArrayLike | None = None, *, level: float = 0.95
) -> Profile:
    """Holds one parameter at a series of values, and fits the others again by the fit's method.

    Args:
        key: a random key.
        fit: from `maximum_likelihood`.
        name: one of `fit.names`.
        values: [N] six or more. By default 16 span three standard errors to each side, and more
            are added where the profile has not yet fallen.
        level: the interval's.
    """
    if name not in fit.names:
        raise ValueError(f"`name` must be one of {list(fit.names)}, not {name!r}.")
    check_between("level", level, 0, 1)
    space, entry = fit._space, fit.names.index(name)
    fit, index = _lead_with(fit, entry)
    centre = fit._summit.vector[index]
    if values is None:
        error = np.fmin(np.sqrt(fit._summit.covariance[index, index]), fit._progress.scales[index])
        held = centre + max(special.ndtri((1 + level) / 2) + 1, 2) * error * np.linspace(
            -1, 1, _POINTS
        )
    else:
        held = np.array([space.unconstrain_entry(x, entry) for x in np.unique(np.asarray(values))])
        if held.size < _FEWEST_POINTS:
            raise ValueError(f"`values` needs {_FEWEST_POINTS} different values, not {held.size}.")
    first_key, likelihood_key, *later_keys = jax.random.split(key, 2 + _EXTENSIONS)
    likelihood = Likelihood(likelihood_key, fit._get_problem(), fit.num_particles)
    heights = _find_heights(first_key, fit, likelihood, index, held)
    for own_key in later_keys if values is None else ():
        order, floor = held.argsort(), heights.max() - special.chdtri(1, 1 - level) / 2 - 1
        outward = np.linspace(0, np.ptp(held) / 2, _FURTHER_POINTS + 1)[1:]
        sides = [(order[0], -outward), (order[-1], outward)]
        if not (more := [held[end] + steps for end, steps in sides if heights[end] > floor]):
            break
        further = np.concatenate(more)
        heights = np.append(heights, _find_heights(own_key, fit, likelihood, index, further))
        held = np.append(held, further)
    if (usable := _find_usable(heights)).size < _FEWEST_POINTS:
        raise ValueError(
            f"The filter failed or collapsed at all but {usable.size} values of {name}. Give "
            "`values` closer to the estimate, or fit with more particles."
        )

    def natural(coordinates: np.ndarray) -> np.ndarray:
        vectors = jnp.broadcast_to(coordinates[:, None], (coordinates.size, len(fit.names)))
        return np.asarray(space.bend(vectors), float)[:, entry]

    grid, smoothed, cutoff = smooth_profile(held[usable], heights[usable], level)
    inside, order = grid[smoothed >= smoothed.max() - cutoff], held.argsort()
    # A profile that has not fallen by the grid's end is open, or else ends at a cliff. That may
    # be a failure of the filter or of a search, and so shows nothing about the interval.
    low = inside[0] if inside[0] > grid[0] else np.nan if held.min() < grid[0] else -np.inf
    high = inside[-1] if inside[-1] < grid[-1] else np.nan if held.max() > grid[-1] else np.inf
    low, high, estimate = natural(np.array([low, high, grid[smoothed.argmax()]])).tolist()
    points = natural(held[order]), heights[order]
    return Profile(name, (low, high), estimate, level, cutoff, *points, natural(grid), smoothed)
