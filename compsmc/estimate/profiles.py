"""Profile intervals, adjusted for Monte Carlo error (Ionides, Bretó, Park, Smith and King 2017)."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy import special

from compsmc.estimate.fitting import Fit, search_in_turn
from compsmc.estimate.likelihood import Likelihood
from compsmc.estimate.searches import check_between

_POINTS, _FURTHER_POINTS, _EXTENSIONS = 16, 4, 3
_FEWEST_POINTS, _GRID = 6, 401
_SPAN = 0.75


@dataclasses.dataclass(frozen=True, repr=False)
class Profile:
    """The likelihood along one parameter, with the others at their best.

    Attributes:
        name: the parameter's.
        interval: its low and high end. An end that the profile did not reach is the parameter's
            bound, which may be infinite.
        estimate: where the smoothed profile peaks.
        level: the interval's.
        cutoff: the nats below the peak at which the interval ends: 1.92 at 95%, and more the
            noisier the profile is.
        values: [N] at which the parameter was held.
        log_likelihoods: [N] the best that was found at each.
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
        low, high = self.interval
        return f"{self.name} = {self.estimate:.4g}, {self.level:.0%} from {low:.4g} to {high:.4g}"


def _parabola(xs: np.ndarray, ys: np.ndarray, at: float) -> tuple[np.ndarray, np.ndarray]:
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


def adjusted(xs: np.ndarray, ys: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Returns a grid [G], the smooth curve through `xs` and `ys` [N] there, and its cutoff."""
    grid = np.linspace(xs.min(), xs.max(), _GRID)
    smoothed = np.array([_parabola(xs, ys, at)[0][0] for at in grid])
    (_, slope, bend), covariance = _parabola(xs, ys, grid[smoothed.argmax()])
    share = 0.5
    if bend < 0:
        # The peak lies at -slope / (2 bend), whose variance comes by the delta method.
        derivative = np.array([0, -1, slope / bend]) / (2 * bend)
        share -= bend * (derivative @ covariance @ derivative)
    return grid, smoothed, float(special.chdtri(1, 1 - level) * share)


def _heights(
    key: Array, fit: Fit, likelihood: Likelihood, index: int, held: np.ndarray
) -> np.ndarray:
    """Returns [N] the best log-likelihoods with the coordinate `index` at each of `held` [N]."""
    centre, covariance = fit._summit.vector, fit._summit.covariance
    ridge = np.nan_to_num(covariance[index] / covariance[index, index])
    starts = centre + (held - centre[index])[:, None] * ridge
    starts[:, index] = held
    if centre.size > 1:
        scales = np.fmin(fit._scales, 4 * np.sqrt(np.diag(covariance)))
        scales[index], size, ends = 0, len(fit.trace), []  # as many as before, so nothing compiles
        for begin in range(0, len(held), size):
            rows = np.take(starts, range(begin, begin + size), axis=0, mode="clip")
            own_key = jax.random.fold_in(key, begin)
            ends.append(search_in_turn(own_key, fit._problem, fit._searches, rows, scales).ends)
        both = np.stack([starts, np.concatenate(ends)[: len(held)]])
        # A search has noise of its own, and may end below where it began.
        scores = np.stack([likelihood.averaged(vectors, 4)[0] for vectors in both])
        starts = both[scores.argmax(axis=0), np.arange(len(held))]
    return likelihood.averaged(starts, 8)[0]


def _usable(heights: np.ndarray) -> np.ndarray:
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
    space, index = fit._problem.space, fit.names.index(name)
    centre = fit._summit.vector[index]
    if values is None:
        error = np.fmin(np.sqrt(fit._summit.covariance[index, index]), fit._scales[index])
        held = centre + max(special.ndtri((1 + level) / 2) + 1, 2) * error * np.linspace(
            -1, 1, _POINTS
        )
    else:
        held = np.array([space.unconstrain_entry(x, index) for x in np.unique(np.asarray(values))])
        if held.size < _FEWEST_POINTS:
            raise ValueError(f"`values` needs {_FEWEST_POINTS} different values, not {held.size}.")
    first_key, likelihood_key, *later_keys = jax.random.split(key, 2 + _EXTENSIONS)
    likelihood = Likelihood(likelihood_key, fit._problem, fit.num_particles)
    heights = _heights(first_key, fit, likelihood, index, held)
    for own_key in later_keys if values is None else ():
        order, floor = held.argsort(), heights.max() - special.chdtri(1, 1 - level) / 2 - 1
        outward = np.linspace(0, np.ptp(held) / 2, _FURTHER_POINTS + 1)[1:]
        sides = [(order[0], -outward), (order[-1], outward)]
        if not (more := [held[end] + steps for end, steps in sides if heights[end] > floor]):
            break
        further = np.concatenate(more)
        heights = np.append(heights, _heights(own_key, fit, likelihood, index, further))
        held = np.append(held, further)
    if (usable := _usable(heights)).size < _FEWEST_POINTS:
        raise ValueError(
            f"The filter failed at all but {usable.size} values of {name}. Give `values` closer "
            "to the estimate, or fit with more particles."
        )

    def natural(coordinates: np.ndarray) -> np.ndarray:
        vectors = jnp.broadcast_to(coordinates[:, None], (coordinates.size, len(fit.names)))
        return np.asarray(space.constrain(vectors), float)[:, index]

    grid, smoothed, cutoff = adjusted(held[usable], heights[usable], level)
    inside, order = grid[smoothed >= smoothed.max() - cutoff], held.argsort()
    # Beyond the grid lie only values that were far worse, or none that were tried.
    below, above = held[held < grid[0]], held[held > grid[-1]]
    low = inside[0] if inside[0] > grid[0] else below.max(initial=-np.inf)
    high = inside[-1] if inside[-1] < grid[-1] else above.min(initial=np.inf)
    low, high, estimate = natural(np.array([low, high, grid[smoothed.argmax()]])).tolist()
    points = natural(held[order]), heights[order]
    return Profile(name, (low, high), estimate, level, cutoff, *points, natural(grid), smoothed)
