"""Particle-marginal Metropolis-Hastings (Andrieu, Doucet and Holenstein 2010).

Steps are of two kinds: a random walk, and a jump drawn from a mixture of Student-t laws that was
fitted to the warm-up. A jump crosses the posterior at once, and the walk serves where that fails.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from compsmc import filter as smc
from compsmc.estimate.chains import (
    BLOCK,
    Block,
    Target,
    learn_factor,
    multiply,
    rule_out_nan,
    step_metropolis,
)
from compsmc.estimate.likelihood import COLLAPSED, Likelihood
from compsmc.estimate.problem import over_rows
from compsmc.estimate.searches import check_between, check_count

_DEGREES, _CLUSTERS = 8, 7
_FIRST_PARTICLES, _FEWEST_PARTICLES, _MOST_PARTICLES = 256, 64, 16_384
_MOST_CLIMBING_BLOCKS = 30
_STEPS = np.arange(BLOCK)


class _Proposal(NamedTuple):
    """The mixture's `means` [M, P] and the roots `factors` [M, P, P] of its covariances.

    Its parts weigh the same, and the first spans the whole posterior. The walk's steps are `length`
    [] times that one's root. The steps marked in `jumps` [BLOCK] draw from the mixture, and those
    in `renews` [BLOCK] only estimate the likelihood again.
    """

    means: np.ndarray
    factors: np.ndarray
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
        given = key, target, self.vectors, self.log_densities, self.proposal
        block = jax.device_get(_advance(*given, number=self.num_particles))
        ends = block.vectors[:, -1], block.log_densities[:, -1]
        return _Chains(*ends, self.proposal, self.num_particles), block

    def propose(self, **changes: np.ndarray) -> "_Chains":
        return dataclasses.replace(self, proposal=self.proposal._replace(**changes))

    def adapt(self, block: Block, draws: np.ndarray) -> "_Chains":
        """Fits the proposal to `draws` [N, P], and the walk's length to the last `block`."""
        proposal, mean = self.proposal, draws.mean(axis=0)
        rate = block.acceptance[:, ~proposal.jumps & ~proposal.renews].mean()
        # Noise in the likelihood lowers the best rate from a quarter (Sherlock et al. 2015).
        length = np.clip(proposal.length * np.clip(rate / 0.12, 0.3, 2), 0.05, 1.0)
        whole = learn_factor(draws - mean, proposal.factors[0])
        parts = [(mean, whole)]
        # Overlapping slices across the longest axis of the correlations follow a bent ridge.
        scaled = (draws - mean) / np.linalg.norm(whole, axis=1)
        order = np.argsort(scaled @ np.linalg.eigh(scaled.T @ scaled)[1][:, -1])
        edges = np.linspace(-0.5, _CLUSTERS + 0.5, _CLUSTERS + 2).clip(0, _CLUSTERS) / _CLUSTERS
        for low, high in zip(edges, edges[2:], strict=False):
            own = draws[order[int(low * len(draws)) : math.ceil(high * len(draws))]]
            parts.append((own.mean(axis=0), learn_factor(own - own.mean(axis=0), 2 * whole)))
        means, factors = map(np.stack, zip(*parts, strict=True))
        return self.propose(means=means, factors=factors, length=np.array(length))


@dataclasses.dataclass(frozen=True)
class MarginalMetropolis:
    """The sampler "pmmh", which needs nothing of a model but its likelihood.

    Attributes:
        num_particles: by default, as many from 64 to 16,384 as bring the log-likelihood's
            variance to `variance`.
        warmup: the steps of each chain that tune the proposal, once the chains stop climbing.
        variance: near 1 is best for the time (Doucet, Pitt, Deligiannidis and Kohn 2015).
    """

    num_particles: int | None = None
    warmup: int = 800
    variance: float = 1.0

    def __post_init__(self) -> None:
        check_count("warmup", self.warmup)
        check_count("num_particles", 1 if self.num_particles is None else self.num_particles)
        check_between("variance", self.variance, 0, math.inf)

    def warm_up(
        self, key: Array, target: Target, starts: np.ndarray, scales: np.ndarray
    ) -> _Chains:
        """Brings chains from `starts` [C, P] into the posterior. `scales` [P] are rough widths."""
        climb_key, count_key, tune_key, last_key = jax.random.split(key, 4)
        chains = climb(climb_key, target, starts, scales, self.num_particles or _FIRST_PARTICLES)
        likelihood, seen = Likelihood(count_key, target.problem, chains.num_particles), []
        for number in range(blocks := math.ceil(self.warmup / BLOCK)):
            if number in (0, blocks // 2):  # again, once the chains have found the tails
                self._choose_particles(likelihood, chains.proposal.means)
                chains = dataclasses.replace(chains, num_particles=likelihood.num_particles)
            chains = chains.propose(jumps=(_STEPS % 4 > 0) & (number > 0), renews=_STEPS % 50 == 0)
            chains, block = chains.advance(jax.random.fold_in(tune_key, number), target)
            seen.append(block.vectors.reshape(-1, scales.size))
            chains = chains.adapt(block, np.concatenate(seen[number // 4 :]))
        chains, block = chains.propose(jumps=_STEPS % 2 == 1).advance(last_key, target)
        useful = block.acceptance[:, 1::2].mean() > 0.1
        return chains.propose(jumps=(_STEPS % 10 > 0) == useful, renews=_STEPS < 0)

    def _choose_particles(self, likelihood: Likelihood, points: np.ndarray) -> None:
        """Gives `likelihood` enough for `points` [M, P], or refuses if none would do."""
        for _ in range(3):
            tried, terms = likelihood.num_particles, likelihood.repeat_terms(points, 12).sum(axis=2)
            possible = np.isfinite(terms)
            variance = terms.var(axis=1, ddof=1).mean() if possible.all() else 4 * possible.any()
            excess = min(variance / self.variance, 16)
            if self.num_particles is None and not 0.7 < excess < 1.4:  # worth compiling again
                wanted = max(32 * math.ceil(excess * tried / 32), _FEWEST_PARTICLES)
                likelihood.num_particles = min(wanted, _MOST_PARTICLES)
            if excess < 4 or likelihood.num_particles == tried:  # below 4 it falls as 1 / K
                break
        if excess >= 4 and likelihood.collapsed.mean() > 0.5:
            raise ValueError(f"No posterior can be drawn: with {tried:,} particles, {COLLAPSED}")


def climb(
    key: Array,
    target: Target,
    starts: np.ndarray,
    scales: np.ndarray,
    number: int = _FIRST_PARTICLES,
) -> _Chains:
    """Walks from `starts` [C, P] with `number` particles, until the chains have stopped rising."""
    # A lucky estimate holds a chain for long, above all far from the posterior. Renewing it
    # spoils the chain's law a little, so that ends with the warm-up.
    parts = (np.stack([x] * (_CLUSTERS + 1)) for x in (starts[0], np.diag(scales / 4)))
    proposal = _Proposal(*parts, np.array(1.0), _STEPS < 0, _STEPS % 10 == 0)  # type: ignore[call-arg]
    chains, height = _Chains(starts, np.full(len(starts), -np.inf), proposal, number), -np.inf
    for count in range(_MOST_CLIMBING_BLOCKS):
        chains, block = chains.advance(jax.random.fold_in(key, count), target)
        # A chain far below the best is moved to it.
        heights = np.median(block.log_densities[:, BLOCK // 2 :], axis=1)
        behind = heights < heights.max() - 10 - scales.size
        followed = np.where(behind, heights.argmax(), np.arange(len(heights)))
        draws, ends = block.vectors[~behind], chains.vectors[followed]
        draws = draws - draws.mean(axis=1, keepdims=True) + ends.mean(axis=0)
        chains = dataclasses.replace(chains, vectors=ends).adapt(block, np.concatenate(draws))
        before, height = height, np.median(block.log_densities[followed])
        if count >= 2 and not height > before + 1:
            break
    return chains


@smc.jit
def _advance(
    key: Array, target: Target, vectors: Array, heights: Array, proposal: _Proposal, *, number: int
) -> Block:
    problem, size, factors = target.problem, vectors.shape[1], proposal.factors
    whiten = lax.map(
        lambda x: jax.scipy.linalg.solve_triangular(x, jnp.eye(size), lower=True), factors
    )
    log_heights = jnp.log(jnp.diagonal(whiten, axis1=1, axis2=2)).sum(axis=1)

    def log_posterior(key: Array, vector: Array) -> Array:
        def term(unit: Array) -> Array:
            own = vector[problem.blocks[unit]]
            return problem.run(jax.random.fold_in(key, unit), unit, own, number).log_likelihood

        prior = target.score_prior(vector)
        return lax.cond(
            prior > -jnp.inf,
            lambda: rule_out_nan(prior + lax.map(term, jnp.arange(len(problem.blocks))).sum()),
            lambda: prior,
        )

    def step(state: tuple[Array, Array], now: tuple) -> tuple[tuple[Array, Array], Block]:
        (vector, height), (filter_key, accept_key, noise, radius, part, jumps, renews) = state, now

        def log_proposal(vector: Array) -> Array:
            distances = jnp.sum(multiply(whiten, vector - proposal.means) ** 2, axis=1)
            each = log_heights - (_DEGREES + size) / 2 * jnp.log1p(distances / _DEGREES)
            return jnp.where(jumps, jax.nn.logsumexp(each), 0)

        walked = vector + multiply(factors[0], noise) * proposal.length * 2.4 / math.sqrt(size)
        jumped = proposal.means[part] + multiply(factors[part], noise) * radius
        vector, ratio, chance = step_metropolis(
            accept_key,
            lambda x: log_posterior(filter_key, x) - log_proposal(x),
            vector,
            jnp.where(renews, -jnp.inf, height - log_proposal(vector)),
            jnp.where(renews, vector, jnp.where(jumps, jumped, walked)),
        )
        height = ratio + log_proposal(vector)
        return (vector, height), Block(vector, height, chance)  # type: ignore[arg-type]

    def chain(index: Array, vector: Array, height: Array) -> Block:
        noise_key, part_key, step_key = jax.random.split(jax.random.fold_in(key, index), 3)
        noise = jax.random.normal(noise_key, (BLOCK, size + _DEGREES))
        radii = lax.rsqrt(jnp.mean(noise[:, size:] ** 2, axis=1))
        parts = jax.random.randint(part_key, (BLOCK,), 0, len(factors))
        drawn = *jax.random.split(step_key, (2, BLOCK)), noise[:, :size], radii, parts
        return lax.scan(step, (vector, height), (*drawn, proposal.jumps, proposal.renews))[1]

    return over_rows(chain, jnp.arange(len(vectors)), vectors, heights)
