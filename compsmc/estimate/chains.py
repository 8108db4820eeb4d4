"""What the samplers share: their target, their chains, and a Metropolis-Hastings step."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from compsmc.estimate.parameters import PyTree
from compsmc.estimate.problem import Problem

BLOCK = 100  # the steps that one compiled call takes


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Target:
    """A problem and the user's prior."""

    problem: Problem
    log_prior: Callable[[PyTree], ArrayLike] = dataclasses.field(metadata={"static": True})

    def score_prior(self, vector: Array) -> Array:
        """Returns [] the prior's log-density of the coordinates `vector` [P]; -inf for NaN."""
        jacobian = self.problem.space.log_jacobian(vector)
        return rule_out_nan(self.log_prior(self.problem.params(vector)) + jacobian)


class Block(NamedTuple):
    """What C chains did in `BLOCK` steps.

    Attributes:
        vectors: [C, BLOCK, P]
        log_densities: [C, BLOCK] of whatever the chains' steps leave invariant.
        acceptance: [C, BLOCK] the chance with which each step's proposals were accepted.
    """

    vectors: np.ndarray
    log_densities: np.ndarray
    acceptance: np.ndarray


class Chains(Protocol):
    """Tuned chains, as a value."""

    @property
    def num_particles(self) -> int:
        """That each of their filters uses."""

    def advance(self, key: Array, target: Target) -> tuple["Chains", Block]:
        """Takes `BLOCK` steps, and adapts nothing."""


class Sampler(Protocol):
    """A way to draw from a posterior."""

    def warm_up(self, key: Array, target: Target, starts: np.ndarray, scales: np.ndarray) -> Chains:
        """Brings chains from `starts` [C, P] into the posterior. `scales` [P] are rough widths."""


def rule_out_nan(log_density: ArrayLike) -> Array:
    """Returns `log_density`, with NaN and +inf counted as impossible."""
    return jnp.where(jnp.asarray(log_density) < jnp.inf, log_density, -jnp.inf)


def step_metropolis(
    key: Array, log_density: Callable[[Array], Array], vector: Array, current: Array, new: Array
) -> tuple[Array, Array, Array]:
    """Moves to `new` [P], or stays at `vector` [P], whose log-density was found to be `current`.

    Returns the vector, its log-density, and the chance of the move.
    """
    from blackjax.mcmc import random_walk  # here, because it takes seconds to load

    state, info = random_walk.build_rmh()(
        key,
        random_walk.RWState(vector, current),
        lambda vector: log_density(vector).astype(current.dtype),
        lambda *_: new,
    )
    return state.position, state.logdensity, info.acceptance_rate


def multiply(matrix: Array, vector: Array) -> Array:
    """Returns [..., P] `matrix` [..., P, P] times `vector` [..., P], unrounded on any device."""
    return (matrix * vector[..., None, :]).sum(axis=-1)


def learn_factor(deviations: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Returns [P, P] a root of the covariance of `deviations` [N, P], shrunk towards `before`'s."""
    covariance = deviations.T.astype(float) @ deviations / len(deviations)
    share = min(0.5, 10 * len(before) / len(deviations))
    covariance = (1 - share) * covariance + share * np.diag(np.diag(covariance))
    return np.linalg.cholesky(0.98 * covariance + 0.02 * before @ before.T)
