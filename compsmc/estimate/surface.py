"""The summit and its curvature, from a polynomial fitted to many noisy log-likelihoods.

A Hessian through the filter is right on average, but so noisy that it is often not even definite.
Values about one standard error apart give the curvature to a few percent, and need no gradient.
This is Box and Wilson's (1951) response surface, with a design that follows the curvature found.
"""

import dataclasses
import itertools
import math

import numpy as np

from compsmc.estimate.likelihood import Likelihood

MOST_PARAMETERS = 30  # of one series; the terms grow as their square

_MOST_WITH_CUBICS = 5
_ROUNDS, _REPLICAS = 16, 64
_WANTED_PRECISION = 0.025
_LARGEST_CORRECTION = 1.5
_WIDEST = 2.0  # the design's sd, in scales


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


def _monomials(size: int) -> list[tuple[int, ...]]:
    degrees = range(4 if size <= _MOST_WITH_CUBICS else 3)
    return [x for d in degrees for x in itertools.combinations_with_replacement(range(size), d)]


def _derivatives(
    random: np.random.Generator, offsets: np.ndarray, terms: np.ndarray, blocks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns gradients [R, P] and Hessians [R, P, P] at 0, from `terms` [N, U] at `offsets` [N, P].

    Row 0 is the fit. The others refit it with the residuals' signs flipped, to show its error.
    """
    (count, total), size = offsets.shape, blocks.shape[1]
    monomials, (rows, columns) = _monomials(size), np.triu_indices(size)
    gradients, hessians = np.zeros((_REPLICAS, total)), np.zeros((_REPLICAS, total, total))
    for block, values in zip(blocks, (terms - terms.mean(axis=0)).T, strict=True):
        _, spreads, axes = np.linalg.svd(offsets[:, block], full_matrices=False)
        whiten = axes.T * math.sqrt(count) / spreads
        points = offsets[:, block] @ whiten
        design = np.stack([points[:, list(powers)].prod(axis=1) for powers in monomials], axis=1)
        solve = np.linalg.pinv(design.T @ design, hermitian=True) @ design.T
        # The log of an unbiased estimate is low by half its variance, which differs from place
        # to place and would pass for curvature.
        squares = (values - design @ (solve @ values)) ** 2 * count / (count - len(monomials))
        values = values + np.minimum(squares / 2, _LARGEST_CORRECTION)
        fitted = design @ (solve @ values)
        residuals = (values - fitted) * math.sqrt(count / (count - len(monomials)))
        signs = random.choice([-1.0, 1.0], (_REPLICAS, count))
        signs[0] = 0
        coefficients = (fitted + signs * residuals) @ solve.T
        upper = np.zeros((_REPLICAS, size, size))
        upper[:, rows, columns] = coefficients[:, 1 + size : 1 + size + rows.size]
        gradients[:, block] += coefficients[:, 1 : 1 + size] @ whiten.T
        hessians[:, block[:, None], block] += whiten @ (upper + upper.swapaxes(1, 2)) @ whiten.T
    return gradients, hessians


def _design(random: np.random.Generator, count: int, size: int) -> np.ndarray:
    """Returns [count, size] in opposite pairs: most near the unit sphere, some near its centre."""
    directions = random.normal(size=(count // 2, size))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    radii = np.where(np.arange(count // 2) % 4 == 0, 0.25, 1) * random.uniform(0.8, 1, count // 2)
    return np.concatenate([directions * radii[:, None], -directions * radii[:, None]])


def climb(likelihood: Likelihood, centre: np.ndarray, scales: np.ndarray) -> Summit | None:
    """Fits surfaces from `centre` [P] on, until one is precise. None if the filter always fails."""
    blocks, random = np.asarray(likelihood.problem.blocks), likelihood.random
    size, needed = centre.size, len(_monomials(blocks.shape[1]))
    radius = max(1.4, 0.8 * math.sqrt(size))
    steps = np.zeros(size)
    np.add.at(steps, blocks, np.asarray(likelihood.problem.live).sum(axis=1, keepdims=True))
    # The columns of `factor` are the present guess at one standard error along each axis.
    factor = np.diag(scales * np.minimum(2 / np.sqrt(steps), 0.5))
    points, terms = np.zeros((0, size)), np.zeros((0, len(blocks)))
    summit, settled = None, False
    for _ in range(_ROUNDS):
        count = 4 * math.ceil(max(96 if settled else 40, 2.5 * needed) / 4)
        new = centre + radius * _design(random, count, size) @ factor.T
        found = likelihood.terms(new)
        possible = np.isfinite(found).all(axis=1)
        points = np.concatenate([points, new[possible]])
        terms = np.concatenate([terms, found[possible]])
        near = np.linalg.norm(np.linalg.solve(factor, (points - centre).T), axis=0) < 1.2 * radius
        if possible.mean() < 0.75:
            if not possible.any():
                break
            factor /= 2
            continue

        gradients, hessians = _derivatives(random, points[near] - centre, terms[near], blocks)
        bends, axes = np.linalg.eigh(-factor.T @ hessians[0] @ factor)
        axes = factor @ axes
        slopes, curvatures = gradients @ axes, -axes.T @ hessians @ axes
        noise = np.diagonal(curvatures, axis1=1, axis2=2).std(axis=0)
        # Newton's step, within the region that was sampled.
        step = slopes[0] / np.maximum(bends, np.maximum(noise, 0.1))
        step *= min(1, 1.5 * radius / max(float(np.linalg.norm(step)), 1e-12))
        centre = centre + axes @ step

        summit = _summit(centre, axes, bends, noise, slopes, curvatures, step)
        left, widths, _ = np.linalg.svd(axes / np.sqrt(bends.clip(1 / 6, 25)) / scales[:, None])
        before, factor = factor, scales[:, None] * left * np.minimum(widths, _WIDEST)
        change = np.abs(np.log(np.linalg.svd(np.linalg.solve(before, factor))[1])).max()
        settled = change < 0.35 and np.linalg.norm(step) < 0.5 * radius
        if settled and summit.precision < _WANTED_PRECISION and summit.shortfall < 0.005 * size:
            break
    return summit


def _summit(
    vector: np.ndarray,
    axes: np.ndarray,
    bends: np.ndarray,
    noise: np.ndarray,
    slopes: np.ndarray,
    curvatures: np.ndarray,
    step: np.ndarray,
) -> Summit:
    """`slopes` [R, P], `curvatures` [R, P, P] and `step` [P] are along the columns of `axes`."""
    least = np.maximum(3 * noise, 1e-3)
    unclear, bends = bends < least, np.maximum(bends, least)
    shares = axes**2 / bends
    flat = shares[:, unclear].sum(axis=1) > 0.5 * shares.sum(axis=1)
    if unclear.any():
        flat[(shares[:, unclear].sum(axis=1) / shares.sum(axis=1)).argmax()] = True
    covariance = (axes / bends) @ axes.T
    # To first order, a change D in the curvature changes the covariance by -C D C.
    variances = np.einsum("ia,rab,ib->ri", axes / bends, curvatures, axes / bends, optimize=True)
    precision = (variances.std(axis=0) / (2 * np.diag(covariance)))[~flat].max(initial=0)
    # The last step counts in full: nothing was sampled around its end.
    shortfall = (slopes.var(axis=0) / bends / 2)[~unclear].sum() + abs(slopes[0] @ step) / 2
    covariance[flat] = covariance[:, flat] = np.nan
    return Summit(vector, covariance, flat, float(shortfall), float(precision))
