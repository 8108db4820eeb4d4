"""Gradient estimators: how a resampling step passes derivatives on."""

import dataclasses
import math
from collections.abc import Callable
from typing import ClassVar, Protocol, TypeAlias

import jax
import jax.flatten_util
import jax.numpy as jnp
from jax import Array, lax

from compsmc.filter import checks
from compsmc.filter.model import PyTree
from compsmc.filter.weights import gradient_only, normalise, take

Draw: TypeAlias = Callable[[Array], Array]
Resampled: TypeAlias = tuple[PyTree, Array, Array]


class GradientEstimator(Protocol):
    """What `gradient=` takes: any hashable function or object that does one resampling step.

    If it has the attribute `uses_densities = False`, gradients through the model's draws stay
    pathwise even where there is a `log_step`.
    """

    def __call__(
        self, draw: Draw, particles: PyTree, log_weights: Array, tilt: Array | None, /
    ) -> Resampled:
        """Returns new particles [K, ...], their log-weights [K] and their ancestors [K], int32.

        The new weights are not normalised again: their total goes into the next increment.

        Args:
            draw: `weights [K] -> ancestors [K]`, the run's resampler with this step's key.
            particles: [K, ...]
            log_weights: [K] normalised.
            tilt: [K] the auxiliary filter's look-ahead, or None.
        """


def _log_chances(log_weights: Array, tilt: Array | None) -> Array:
    tilted = log_weights if tilt is None else log_weights + tilt
    return tilted - normalise(tilted)[1]


def _importance_resample(
    draw: Draw, particles: PyTree, log_weights: Array, log_chances: Array
) -> Resampled:
    ancestors = draw(jnp.exp(log_chances))
    ratios = take(log_weights, ancestors) - take(log_chances, ancestors)
    return take(particles, ancestors), ratios - math.log(ancestors.size), ancestors


def _equal(log_weights: Array) -> Array:
    return jnp.full_like(log_weights, -math.log(log_weights.size))


@dataclasses.dataclass(frozen=True)
class StopGradient:
    """Leaves the filter's numbers alone, and is consistent (Ścibior and Wood 2021)."""

    uses_densities: ClassVar[bool] = True

    def __call__(
        self, draw: Draw, particles: PyTree, log_weights: Array, tilt: Array | None
    ) -> Resampled:
        if tilt is not None:
            log_chances = lax.stop_gradient(_log_chances(log_weights, tilt))
            return _importance_resample(draw, particles, log_weights, log_chances)
        ancestors = draw(jnp.exp(log_weights))
        correction = gradient_only(take(log_weights, ancestors))
        return take(particles, ancestors), _equal(log_weights) + correction, ancestors


@dataclasses.dataclass(frozen=True)
class Discounted:
    """Forgets old weights' derivatives, for long series: MOP-alpha (Tan, Hooker and Ionides 2024).

    It leaves the filter's numbers alone.

    Attributes:
        alpha: from 0 to 1, the share that each resampling keeps. 1 is consistent. Less has a
            smaller spread, and a bias if the state remembers more than 1 / (1 - alpha) of them.
    """

    alpha: float = 0.97
    uses_densities: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not 0 <= self.alpha <= 1:
            raise ValueError(f"`alpha` must be from 0 to 1, not {self.alpha}.")

    def __call__(
        self, draw: Draw, particles: PyTree, log_weights: Array, tilt: Array | None
    ) -> Resampled:
        particles, ratios, ancestors = StopGradient()(draw, particles, log_weights, tilt)
        kept = lax.stop_gradient(ratios) + self.alpha * gradient_only(ratios)
        return particles, kept - gradient_only(normalise(kept)[1]), ancestors


@dataclasses.dataclass(frozen=True)
class Naive:
    """Plain backpropagation, which ignores how the ancestors depend on the parameters."""

    uses_densities: ClassVar[bool] = False

    def __call__(
        self, draw: Draw, particles: PyTree, log_weights: Array, tilt: Array | None
    ) -> Resampled:
        if tilt is not None:
            return _importance_resample(
                draw, particles, log_weights, _log_chances(log_weights, tilt)
            )
        ancestors = draw(jnp.exp(log_weights))
        return take(particles, ancestors), _equal(log_weights), ancestors


@dataclasses.dataclass(frozen=True)
class SoftResampling:
    """Draws from `alpha * weights + (1 - alpha) / K`, and reweighs (Karkus, Hsu and Lee 2018).

    Attributes:
        alpha: strictly between 0 and 1. Near 1 it becomes the naive estimator.
    """

    alpha: float = 0.5
    uses_densities: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not 0 < self.alpha < 1:
            raise ValueError(f"`alpha` must be strictly between 0 and 1, not {self.alpha}.")

    def __call__(
        self, draw: Draw, particles: PyTree, log_weights: Array, tilt: Array | None
    ) -> Resampled:
        # The uniform part covers only possible particles, so that no other is ever drawn.
        possible = log_weights > -jnp.inf
        uniform = (1 - self.alpha) / possible.sum(dtype=log_weights.dtype)
        mixture = self.alpha * jnp.exp(_log_chances(log_weights, tilt)) + uniform
        log_chances = jnp.where(possible, jnp.log(mixture), -jnp.inf)
        particles, ratios, ancestors = _importance_resample(
            draw, particles, log_weights, log_chances
        )
        # The published gradient is that of renormalised weights. Their values stay as they are,
        # which keeps the likelihood unbiased.
        return particles, ratios - gradient_only(normalise(ratios)[1]), ancestors


@dataclasses.dataclass(frozen=True)
class OptimalTransport:
    """Moves the particles by an entropic transport plan (Corenflos et al. 2021).

    It costs O(K**2) a step, needs floating-point states, and biases the likelihood itself.

    Attributes:
        epsilon: the regularisation, for particles scaled to a mean squared norm of 1.
        iterations: the number of Sinkhorn iterations. Fewer than about 10 / epsilon leave the
            plan unconverged, which biases the likelihood upward.
    """

    epsilon: float = 0.25
    iterations: int = 50
    uses_densities: ClassVar[bool] = False

    def __post_init__(self) -> None:
        checks.count("iterations", self.iterations)
        if not self.epsilon > 0:
            raise ValueError(f"`epsilon` must be positive, not {self.epsilon}.")

    def __call__(
        self, draw: Draw, particles: PyTree, log_weights: Array, tilt: Array | None
    ) -> Resampled:
        for path, leaf in jax.tree.leaves_with_path(particles):
            if not jnp.issubdtype(leaf.dtype, jnp.floating):
                raise ValueError(
                    "Optimal transport averages particles, so it needs floating-point states, "
                    f"but state{jax.tree_util.keystr(path)} is {leaf.dtype}."
                )
        _, unflatten = jax.flatten_util.ravel_pytree(jax.tree.map(lambda x: x[0], particles))
        points = jax.vmap(lambda state: jax.flatten_util.ravel_pytree(state)[0])(particles)
        # Recomputed on the way back: storing it would take K**2 numbers an iteration and step.
        moved = jax.checkpoint(self._move)(points, normalise(log_weights)[0].astype(points.dtype))
        ancestors = jnp.arange(log_weights.size, dtype=jnp.int32)
        return jax.vmap(unflatten)(moved), _equal(log_weights), ancestors

    def _move(self, points: Array, weights: Array) -> Array:
        try:
            from ott.geometry import pointcloud
        except ImportError as error:
            raise ImportError(
                "Optimal transport needs ott-jax: install compsmc with its `transport` extra."
            ) from error

        points = jnp.where(weights[:, None] > 0, points, points[jnp.argmax(weights)])
        variance = points.var(axis=0) * points.shape[1]
        scaled = (points - points.mean(axis=0)) / jnp.sqrt(jnp.where(variance > 0, variance, 1))
        # A floor, because the derivative of the logarithm must stay finite.
        log_weights = jnp.log(jnp.maximum(weights, 1e-12))

        # The iterations are unrolled here. ott-jax 0.6's solver has a wrong gradient for a fixed
        # number of them, and its implicit gradient does not lower for accelerators.
        @jax.checkpoint
        def iterate(potentials: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
            f, g = potentials
            g = cloud.update_potential(f, g, _equal(log_weights), axis=0)
            return (cloud.update_potential(f, g, log_weights, axis=1), g), None

        with jax.default_matmul_precision("highest"):
            cloud = pointcloud.PointCloud(scaled, epsilon=self.epsilon)
            zeros = jnp.zeros_like(weights)
            potentials, _ = lax.scan(iterate, (zeros, zeros), length=self.iterations)
            plan = cloud.transport_from_potentials(*potentials)
            return (plan.T @ points) / plan.sum(axis=0)[:, None]


ESTIMATORS: dict[str, GradientEstimator] = {
    "stop_gradient": StopGradient(),
    "discounted": Discounted(),
    "naive": Naive(),
    "soft": SoftResampling(),
    "optimal_transport": OptimalTransport(),
}
