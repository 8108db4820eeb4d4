"""The summit and its curvature, from a polynomial fitted to many noisy log-likelihoods.

A Hessian through the filter is right on average, but so noisy that it is often not even definite.
Values about one standard error apart give the curvature to a few percent, and need no gradient.
This is Box and Wilson's (1951) response surface, with a design that follows the curvature found.
"""

import dataclasses
import itertools
import math
from typing import TypeAlias

import numpy as np

from compsmc.estimate.likelihood import Likelihood
from compsmc.estimate.problem import Problem

MOST_PARAMETERS = 30  # of one series; the terms grow as their square

_MOST_WITH_CUBICS = 5  # and quartics
_RADIUS = 1.9  # of the design, in standard errors
_CAUTION = 0.1  # 1 would be James and Stein's shrinkage, which leaves too much bias
_POWERS = (0.0, 0.35, 0.7)
_ROUNDS, _REPLICAS = 16, 64
_WANTED_PRECISION = 0.025
_LARGEST_CORRECTION = 1.5
_WIDEST = 2.0  # the design's sd, in scales

_Derivatives: TypeAlias = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Summit:
    """What the last surface says.

    Attributes:
        vector: [P] its maximum.
        covariance: [P, P] the inverse of its curvature; NaN in the rows and columns of `flat`.
        flat: [P] the coordinates along which no downward curvature could be told from noise.
        shortfall: the nats by which `vector` may lie below the maximum.
        precision: the largest relative Monte Carlo error of a standard error.
    """

    vector: np.ndarray
    covariance: np.ndarray
    flat: np.ndarray
    shortfall: float
    precision: float


def map_covariance(slopes: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Returns [N, N] the covariance of `slopes` [N, P] times a vector, or NaN if unknown."""
    unknown = np.abs(slopes) @ np.isnan(np.diag(covariance)) > 1e-4
    return np.where(
        unknown | unknown[:, None], np.nan, slopes @ np.nan_to_num(covariance) @ slopes.T
    )


def _monomials(size: int, degree: int) -> list[tuple[int, ...]]:
    combinations = itertools.combinations_with_replacement
    return [powers for own in range(degree + 1) for powers in combinations(range(size), own)]


def _fit_derivatives(
    signs: np.ndarray, offsets: np.ndarray, terms: np.ndarray, blocks: np.ndarray, degree: int
) -> tuple[_Derivatives, float]:
    """Returns gradients [R, P] and Hessians [R, P, P] at 0, of `terms` [N, U] at `offsets` [N, P].

    Row 0 is the fit. To show its error, the others refit it with residuals times `signs` [R, N].
    The sum of squared residuals comes second.
    """
    (count, total), size = offsets.shape, blocks.shape[1]
    monomials, (rows, columns) = _monomials(size, degree), np.triu_indices(size)
    gradients, hessians = np.zeros((_REPLICAS, total)), np.zeros((_REPLICAS, total, total))
    misfit = 0.0
    for unit, (block, values) in enumerate(
        zip(blocks, (terms - terms.mean(axis=0)).T, strict=True)
    ):
        _, spreads, axes = np.linalg.svd(offsets[:, block], full_matrices=False)
        whiten = axes.T * math.sqrt(count) / spreads
        points = offsets[:, block] @ whiten
        products = {monomials[0]: np.ones(count)}
        for powers in monomials[1:]:
            products[powers] = products[powers[:-1]] * points[:, powers[-1]]
        design = np.array(list(products.values())).T
        solve = np.linalg.pinv(design.T @ design, hermitian=True) @ design.T
        # The log of an unbiased estimate is low by half its variance, which differs from place
        # to place and would pass for curvature.
        squares = (values - design @ (solve @ values)) ** 2 * count / (count - len(monomials))
        misfit += squares.sum()
        values = values + np.minimum(squares / 2, _LARGEST_CORRECTION)
        fitted = design @ (solve @ values)
        residuals = (values - fitted) * math.sqrt(count / (count - len(monomials)))
        # Rolled, so that the errors of different series are independent.
        coefficients = (fitted + np.roll(signs, unit, axis=1) * residuals) @ solve.T
        upper = np.zeros((_REPLICAS, size, size))
        upper[:, rows, columns] = coefficients[:, 1 + size : 1 + size + rows.size]
        gradients[:, block] += coefficients[:, 1 : 1 + size] @ whiten.T
        hessians[:, block[:, None], block] += whiten @ (upper + upper.swapaxes(1, 2)) @ whiten.T
    return (gradients, hessians), misfit


def _fit_warped(
    signs: np.ndarray, offsets: np.ndarray, terms: np.ndarray, problem: Problem, degree: int
) -> _Derivatives:
    """Returns the derivatives from a fit in that power of the positive parameters which fits best.

    Variances and rates often trade off along a straight line, which their logs would bend.
    """
    low, high = np.isfinite(problem.space.bounds)[problem.space.moving].T
    sides, blocks, fits = low.astype(float) - high, np.asarray(problem.blocks), []
    for power in _POWERS if sides.any() else _POWERS[:1]:
        rates = power * sides
        warped = np.where(rates, np.expm1(rates * offsets) / np.where(rates, rates, 1), offsets)
        (gradients, hessians), misfit = _fit_derivatives(signs, warped, terms, blocks, degree)
        fits.append(
            (misfit, gradients, hessians + (rates * gradients)[..., None] * np.eye(low.size))
        )
    return min(fits, key=lambda fit: fit[0])[1:]


def _design(random: np.random.Generator, count: int, size: int, degree: int) -> np.ndarray:
    """Returns [count, size] in opposite pairs, on shells within the unit sphere."""
    directions = random.normal(size=(count // 2, size))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    shells = np.resize([0.15, 0.65, 0.65, 1] if degree > 2 else [0.25, 1, 1, 1], count // 2)
    points = directions * (shells * random.uniform(0.85, 1, count // 2))[:, None]
    return np.concatenate([points, -points])


class _Shape:
    """A surface's gradients [R, P] and Hessians [R, P, P], along its own axes.

    Attributes:
        axes: [P, P] columns, each of about one standard error if `factor` [P, P] was right.
        bends: [P] the downward curvature along each, and `noise` [P] its error.
        step: [P] Newton's, along the axes, and at most `reach` long.
    """

    def __init__(
        self, gradients: np.ndarray, hessians: np.ndarray, factor: np.ndarray, reach: float
    ) -> None:
        self.bends, axes = np.linalg.eigh(-factor.T @ hessians[0] @ factor)
        self.axes = factor @ axes
        self.slopes, self.curvatures = gradients @ self.axes, -self.axes.T @ hessians @ self.axes
        self.noise = np.diagonal(self.curvatures, axis1=1, axis2=2).std(axis=0)
        self.least = np.maximum(3 * self.noise, 1e-3)  # the curvature that noise cannot explain
        step = self.slopes[0] / np.maximum(self.bends, np.maximum(self.noise, 0.1))
        self.step = step * min(1, reach / max(float(np.linalg.norm(step)), 1e-12))

    def summit(self, centre: np.ndarray) -> Summit:
        """Returns what the surface says, if it was fitted about `centre` [P]."""
        axes, unclear, bends = (
            self.axes,
            self.bends < self.least,
            np.maximum(self.bends, self.least),
        )
        shares = axes**2 / bends
        flat = shares[:, unclear].sum(axis=1) > 0.5 * shares.sum(axis=1)
        if unclear.any():
            flat[(shares[:, unclear].sum(axis=1) / shares.sum(axis=1)).argmax()] = True
        covariance = (axes / bends) @ axes.T
        # To first order, a change D in the curvature changes the covariance by -C D C.
        variances = ((axes / bends) @ self.curvatures * (axes / bends)).sum(axis=2)
        precision = (variances.std(axis=0) / (2 * np.diag(covariance)))[~flat].max(initial=0)
        # The last step counts in full: nothing was sampled around its end.
        shortfall = (self.slopes.var(axis=0) / bends / 2)[~unclear].sum()
        shortfall += abs(self.slopes[0] @ self.step) / 2
        covariance[flat] = covariance[:, flat] = np.nan
        vector = centre + axes @ self.step
        return Summit(vector, covariance, flat, float(shortfall), float(precision))


def _refine_shape(
    cubic: _Derivatives, quartic: _Derivatives, factor: np.ndarray, reach: float
) -> _Shape:
    """Moves from the `cubic` fit towards the `quartic`, as far as their difference is not noise.

    Along a curved ridge a cubic overstates the curvature. A quartic does not, but is noisier.
    """
    change = factor.T @ (quartic[1] - cubic[1]) @ factor
    share = max(1 - _CAUTION * change.var(axis=0).sum() / max(np.sum(change[0] ** 2), 1e-12), 0)
    for part in (1, 0.75, 0.5, 0.25, 0):
        mixed = (a + part * share * (b - a) for a, b in zip(cubic, quartic, strict=True))
        shape = _Shape(next(mixed), next(mixed), factor, reach)
        if (shape.bends > shape.least).all():
            break
    return shape


def climb(likelihood: Likelihood, centre: np.ndarray, scales: np.ndarray) -> Summit | None:
    """Fits surfaces from `centre` [P] on, until one is precise. None if the filter always fails."""
    blocks, random = np.asarray(likelihood.problem.blocks), likelihood.random
    size, degree = centre.size, 3 if blocks.shape[1] <= _MOST_WITH_CUBICS else 2
    needed, for_quartic = (len(_monomials(blocks.shape[1], x)) for x in (degree, degree + 1))
    radius = max(_RADIUS, 0.8 * math.sqrt(size))
    # The columns of `factor` are the present guess at one standard error along each axis.
    factor = np.diag(scales * np.minimum(2 / np.sqrt(likelihood.problem.steps), 0.5))
    points, terms = np.zeros((0, size)), np.zeros((0, len(blocks)))
    summit, settled = None, False
    for _ in range(_ROUNDS):
        count = 4 * math.ceil(max(96 if settled else 40, 2.5 * needed) / 4)
        new = centre + radius * _design(random, count, size, degree) @ factor.T
        found = likelihood.terms(new)
        possible = np.isfinite(found).all(axis=1)
        points = np.concatenate([points, new[possible]])
        terms = np.concatenate([terms, found[possible]])
        near = np.linalg.norm(np.linalg.solve(factor, (points - centre).T), axis=0) < 1.1 * radius
        if possible.mean() < 0.75:
            if not possible.any():
                break
            factor /= 2
            continue

        signs = random.choice([-1.0, 1.0], (_REPLICAS, near.sum()))
        signs[0] = 0
        data = signs, points[near] - centre, terms[near], likelihood.problem
        derivatives = _fit_warped(*data, degree)
        shape = best = _Shape(*derivatives, factor, radius)
        refines = degree > 2 and near.sum() > 4 * for_quartic
        if refines:
            best = _refine_shape(derivatives, _fit_warped(*data, 4), factor, radius / 2)
        summit = best.summit(centre)
        centre = summit.vector

        # The design follows the plainer fit, which is the steadier.
        widened = shape.axes / np.sqrt(shape.bends.clip(1 / 6, 25))
        left, widths, _ = np.linalg.svd(widened / scales[:, None])
        before, factor = factor, scales[:, None] * left * np.minimum(widths, _WIDEST)
        change = np.abs(np.log(np.linalg.svd(np.linalg.solve(before, factor))[1])).max()
        settled = bool(change < 0.35 and np.linalg.norm(best.step) < 0.4 * radius)
        precise = summit.precision < _WANTED_PRECISION and summit.shortfall < 0.005 * size
        if settled and precise and (refines or degree == 2):
            break
    return summit and _mark_bounded(summit, likelihood.problem)


def _mark_bounded(summit: Summit, problem: Problem) -> Summit:
    """Marks as flat what lies within half a standard error of a bound.

    In logs, a likelihood that rises all the way to a bound always looks a step short of a summit.
    """
    bounded = np.isfinite(problem.space.bounds)[problem.space.moving].any(axis=1)
    flat = summit.flat | (bounded & (np.diag(summit.covariance) > 2**2))
    covariance = np.where(flat | flat[:, None], np.nan, summit.covariance)
    return dataclasses.replace(summit, flat=flat, covariance=covariance)
