"""Particle-marginal Metropolis-Hastings (Andrieu, Doucet and Holenstein 2010).

Steps are of two kinds: a random walk, and a draw from a Student-t law fitted to the warm-up. The
second crosses a nearly Gaussian posterior at once, and the first serves where that fails.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from compsmc.estimate.chains import (
    BLOCK,
    Block,
    Target,
    learned_factor,
    metropolis,
    possible,
    stragglers_replaced,
    times,
)
from compsmc.estimate.problem import over_rows
from compsmc.estimate.searches import check_count

_DEGREES = 5
_FIRST_PARTICLES, _FEWEST_PARTICLES, _MOST_PARTICLES = 256, 64, 16_384
_WANTED_VARIANCE = 1.0  # of the log-likelihood (Doucet, Pitt, Deligiannidis and Kohn 2015)
_MOST_CLIMBING_BLOCKS = 30
_STEPS = np.arange(BLOCK)


class _Proposal(NamedTuple):
    """The posterior's `mean` [P] and the root `factor` [P, P] of its covariance, as guessed.

    The walk's steps are `length` [] times `factor`, and those marked in `jumps` [BLOCK] ignore
    where the chain is. Those marked in `renews` [BLOCK] only estimate the likelihood again.
    """

    mean: np.ndarray
    factor: np.ndarray
    length: np.ndarray
    jumps: np.ndarray
    renews: np.ndarray


@dataclasses.dataclass(frozen=True)
class _Chains:
    vectors: np.ndarray
    log_densities: np.ndarray
    proposal: _Proposal
    num_particles: int

    def advance(self, key: Array, target: Target) -> tuple["_Chains", Block]:
        state = self.vectors, self.log_densities
        block = jax.device_get(_advance(key, target, *state, self.proposal, self.num_particles))
        ends = block.vectors[:, -1], block.log_densities[:, -1]
        return _Chains(*ends, self.proposal, self.num_particles), block

    def proposing(self, **changes: np.ndarray) -> "_Chains":
        return dataclasses.replace(self, proposal=self.proposal._replace(**changes))


@dataclasses.dataclass(frozen=True)
class MarginalMetropolis:
    """The sampler "pmmh", which needs nothing of a model but its likelihood.

    Attributes:
        num_particles: by default, the power of two from 64 to 16,384 that brings the variance of
            the log-likelihood just under 1.
        warmup: the steps of each chain that tune the proposal, once the chains stop climbing.
    """

    num_particles: int | None = None
    warmup: int = 800

    def __post_init__(self) -> None:
        check_count("warmup", self.warmup)
        if self.num_particles is not None:
            check_count("num_particles", self.num_particles)

    def warm_up(
        self, key: Array, target: Target, starts: np.ndarray, scales: np.ndarray
    ) -> _Chains:
        """Brings chains from `starts` [C, P] into the posterior. `scales` [P] are rough widths."""
        size, none = scales.size, np.zeros(BLOCK, bool)
        # A lucky estimate holds a chain for long, above all far from the posterior. Renewing it
        # spoils the chain's law a little, so that ends with the warm-up.
        proposal = _Proposal(starts[0], np.diag(scales / 4), np.array(1.0), none, _STEPS % 10 == 0)
        unknown = np.full(len(starts), -np.inf)
        chains = _Chains(starts, unknown, proposal, self.num_particles or _FIRST_PARTICLES)
        climb_key, count_key, tune_key, last_key = jax.random.split(key, 4)
        height = -np.inf
        for number in range(_MOST_CLIMBING_BLOCKS):
            chains, block = chains.advance(jax.random.fold_in(climb_key, number), target)
            followed = stragglers_replaced(block.log_densities[:, BLOCK // 2 :], 10 + size)
            chains = dataclasses.replace(chains, vectors=chains.vectors[followed])
            walk = _adapted(chains, block, block.vectors[np.unique(followed)], pooled=False)
            before, height, chains = height, np.median(block.log_densities[followed]), walk
            if number >= 2 and not height > before + 1:
                break
        if self.num_particles is None:
            chains = _with_enough_particles(count_key, target, chains)
        chains, seen = chains.proposing(renews=_STEPS == 0), []
        for number in range(math.ceil(self.warmup / BLOCK)):
            chains = chains.proposing(jumps=(_STEPS % 2 == 1) & (number >= 2))
            chains, block = chains.advance(jax.random.fold_in(tune_key, number), target)
            seen.append(block.vectors)
            chains = _adapted(chains, block, np.concatenate(seen[number // 4 :], axis=1), True)
        chains, block = chains.proposing(jumps=_STEPS % 2 == 1).advance(last_key, target)
        useful = block.acceptance[:, 1::2].mean() > 0.1
        return chains.proposing(jumps=(_STEPS % 5 > 0) == useful, renews=none)


def _adapted(chains: _Chains, block: Block, vectors: np.ndarray, pooled: bool) -> _Chains:
    """Fits the proposal to `vectors` [C, N, P], about the mean of all or else of each chain."""
    proposal, size = chains.proposal, vectors.shape[-1]
    mean = vectors.mean(axis=(0, 1))
    deviations = vectors - (mean if pooled else vectors.mean(axis=1, keepdims=True))
    rate = block.acceptance[:, ~proposal.jumps & ~proposal.renews].mean()
    # Noise in the likelihood lowers the best rate from the usual quarter (Sherlock et al. 2015).
    length = np.clip(proposal.length * np.clip(rate / 0.12, 0.3, 2), 0.05, 1.0)
    factor = learned_factor(deviations.reshape(-1, size), proposal.factor)
    return chains.proposing(mean=mean, factor=factor, length=np.array(length))


def _with_enough_particles(key: Array, target: Target, chains: _Chains) -> _Chains:
    for attempt in range(3):
        held = chains.proposing(renews=np.ones(BLOCK, bool))
        found = held.advance(jax.random.fold_in(key, attempt), target)[1].log_densities
        if not np.isfinite(found).any():
            break
        with np.errstate(invalid="ignore"):
            variances = np.where(np.isfinite(found).all(axis=1), found.var(axis=1), 4)
        excess = np.clip(np.mean(variances) / _WANTED_VARIANCE, 1e-3, 16)
        wanted = 2 ** math.ceil(math.log2(excess * chains.num_particles))
        number = min(max(wanted, _FEWEST_PARTICLES), _MOST_PARTICLES)
        chains = dataclasses.replace(chains, num_particles=number)
        if excess < 4 or number == _MOST_PARTICLES:  # only then does the variance fall as 1 / K
            break
    return chains


@functools.partial(jax.jit, static_argnames="number")
def _advance(
    key: Array, target: Target, vectors: Array, heights: Array, proposal: _Proposal, number: int
) -> Block:
    problem, size = target.problem, vectors.shape[1]
    factor = 1.1 * jnp.asarray(proposal.factor)
    whiten = jax.scipy.linalg.solve_triangular(factor, jnp.eye(size), lower=True)

    def log_posterior(key: Array, vector: Array) -> Array:
        def term(unit: Array) -> Array:
            own = vector[problem.blocks[unit]]
            return problem.run(jax.random.fold_in(key, unit), unit, own, number).log_likelihood

        prior = target.prior(vector)
        return lax.cond(
            prior > -jnp.inf,
            lambda: possible(prior + lax.map(term, jnp.arange(len(problem.blocks))).sum()),
            lambda: prior,
        )

    def step(state: tuple[Array, Array], now: tuple) -> tuple[tuple[Array, Array], Block]:
        (vector, height), (filter_key, accept_key, noise, radius, jumps, renews) = state, now

        def log_proposal(vector: Array) -> Array:
            distance = jnp.sum(times(whiten, vector - proposal.mean) ** 2)
            return jnp.where(jumps, -(_DEGREES + size) / 2 * jnp.log1p(distance / _DEGREES), 0)

        shift = times(factor, noise)
        walked = vector + shift * proposal.length * 2.2 / math.sqrt(size)
        new = jnp.where(renews, vector, jnp.where(jumps, proposal.mean + shift * radius, walked))
        vector, ratio, chance = metropolis(
            accept_key,
            lambda x: log_posterior(filter_key, x) - log_proposal(x),
            vector,
            jnp.where(renews, -jnp.inf, height - log_proposal(vector)),
            new,
        )
        height = ratio + log_proposal(vector)
        return (vector, height), Block(vector, height, chance)  # type: ignore[arg-type]

    def chain(index: Array, vector: Array, height: Array) -> Block:
        noise_key, step_key = jax.random.split(jax.random.fold_in(key, index))
        noise = jax.random.normal(noise_key, (BLOCK, size + _DEGREES))
        radii = lax.rsqrt(jnp.mean(noise[:, size:] ** 2, axis=1))
        drawn = *jax.random.split(step_key, (2, BLOCK)), noise[:, :size], radii
        return lax.scan(step, (vector, height), (*drawn, proposal.jumps, proposal.renews))[1]

    return over_rows(chain, jnp.arange(len(vectors)), vectors, heights)
