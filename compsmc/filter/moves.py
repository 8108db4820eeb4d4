"""One step's new particles and their weights, for each kind of proposal."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from compsmc.filter import checks, keys
from compsmc.filter.evidence import Evidence, any_in_batch, select, shield
from compsmc.filter.model import PyTree, require
from compsmc.filter.settings import Settings
from compsmc.filter.weights import gradient_only, normalise, take


class Moved(NamedTuple):
    """Candidates, with siblings side by side, and the factors of their weights.

    Attributes:
        particles: [M, ...]
        log_prior: [M] what the move adds to the parent's log-weight, observed or not.
        log_evidence: [M] what the observation adds.
        nan_count: [] how many candidates the move itself dropped for a weight of NaN or +inf.
    """

    particles: PyTree
    log_prior: Array
    log_evidence: Array
    nan_count: Array | int = 0


def score(
    name: str, settings: Settings, params: PyTree, particles: PyTree, evidence: Evidence
) -> Array:
    """Returns the model's `log_obs` or `look_ahead` for each particle [M], or 0 if unobserved."""
    function = require(settings.model, name, "Weighing")
    (y, u), observed = evidence.scored(), evidence.observed
    params, particles = shield(observed, params), shield(observed, particles, math.inf)
    found = jax.vmap(lambda x: checks.log_density(name, function(params, x, y, u)))(particles)
    return jnp.where(observed, found, 0)


class _Mover:
    """The model's functions for one step. At the first step there are no `parents`."""

    def __init__(
        self, settings: Settings, params: PyTree, parents: PyTree, evidence: Evidence, words: Array
    ) -> None:
        self.settings, self.params, self.evidence, self.words = settings, params, evidence, words
        self.parents = () if parents is None else (parents,)

    def find(self, first: str, later: str) -> tuple[str, Callable[..., PyTree] | None]:
        name = later if self.parents else first
        return name, getattr(self.settings.model, name)

    def for_each(self, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        return keys.for_each(function, self.words, self.settings.num_particles, *args)

    def checked(self, name: str, state: PyTree, *parent: PyTree) -> PyTree:
        if not jax.tree.leaves(state):
            raise ValueError(f"`{name}` must return a state with at least one array, not {state}.")
        state = jax.tree.map(jnp.asarray, state)
        return checks.same_state(name, parent[0], state) if parent else state

    def log_density(self, params: PyTree, parents: PyTree, particles: PyTree, u: PyTree) -> Array:
        name, function = self.find("log_init", "log_step")
        assert function is not None
        return jax.vmap(lambda *states: checks.log_density(name, function(params, *states, u)))(
            *parents, particles
        )

    def log_obs(self, particles: PyTree) -> Array:
        return score("log_obs", self.settings, self.params, particles, self.evidence)

    def from_prior(self) -> tuple[PyTree, Array]:
        """Returns draws [K, ...] from `init` or `step`, and zeros [K] that carry their score."""
        name, _ = self.find("init", "step")
        draw, u = require(self.settings.model, name, "Drawing particles"), self.evidence.u
        scored = self.settings.uses_densities and self.find("log_init", "log_step")[1]
        expand_name, expand = self.find("expand_init", "expand")
        if self.settings.uses_densities and expand and not scored:
            children, log_prior = self.list_children(expand_name, expand)
            chosen = self.choose(log_prior)
            return take(children, chosen), gradient_only(take(log_prior, chosen))
        particles = self.for_each(
            lambda key, *parent: self.checked(name, draw(key, self.params, *parent, u), *parent),
            *self.parents,
        )
        if scored:
            held = lax.stop_gradient(particles)
            return held, gradient_only(self.log_density(self.params, self.parents, held, u))
        return particles, jnp.zeros(self.settings.num_particles, jnp.float32)

    def bootstrap(self) -> Moved:
        particles, log_prior = self.from_prior()
        return Moved(particles, log_prior, self.log_obs(particles))

    def guided(self, name: str, propose: Callable[..., PyTree]) -> Moved:
        """Weighs by transition * likelihood / proposal. An unobserved step uses the prior."""
        (y, u), observed = self.evidence.scored(), self.evidence.observed
        params, parents = shield(observed, self.params), shield(observed, self.parents, math.inf)

        def one(key: Array, *parent: PyTree) -> tuple[PyTree, Array]:
            drawn = propose(key, params, *parent, y, u)
            state, log_proposal = checks.pair(name, drawn, "(state, log_density)")
            return self.checked(name, state, *parent), checks.log_density(name, log_proposal)

        drawn = self.for_each(one, *parents)
        particles, log_proposal = (
            lax.stop_gradient(drawn) if self.settings.uses_densities else drawn
        )
        proposed = particles, self.log_density(params, parents, particles, u) - log_proposal

        def unguided() -> tuple[PyTree, Array]:
            particles, log_prior = self.from_prior()
            checks.same_state(name, *jax.tree.map(lambda x: x[0], (particles, proposed[0])))
            return select(observed, proposed, (particles, log_prior.astype(proposed[1].dtype)))

        particles, log_prior = lax.cond(any_in_batch(~observed), unguided, lambda: proposed)
        return Moved(particles, log_prior, self.log_obs(particles))

    def list_children(self, name: str, expand: Callable[..., PyTree]) -> tuple[PyTree, Array]:
        """Returns K * N children, or the N first states, and their log-probabilities."""

        def one(*parent: PyTree) -> tuple[PyTree, Array]:
            return checks.children(name, expand(self.params, *parent, self.evidence.u), *parent)

        if not self.parents:
            return one()
        return jax.tree.map(lambda x: lax.collapse(x, 0, 2), jax.vmap(one)(*self.parents))

    def by_family(self, values: Array) -> Array:
        """Returns [K, N] the `values` of `list_children`, with a row for each particle."""
        number = self.settings.num_particles
        return values.reshape(number, -1) if self.parents else jnp.tile(values, (number, 1))

    def choose(self, logits: Array) -> Array:
        """Returns [K] the place of one child for each particle, drawn by `logits`."""
        rows = self.by_family(logits)
        first = jnp.arange(len(rows)) * rows.shape[1] if self.parents else 0
        return first + self.for_each(jax.random.categorical, rows)

    def best_guided(self, name: str, expand: Callable[..., PyTree]) -> Moved:
        """Draws one child a parent from its posterior: the locally optimal proposal."""
        children, log_prior = self.list_children(name, expand)
        joint = log_prior + self.log_obs(children)
        nan_count = jnp.sum(~(joint < jnp.inf), dtype=jnp.int32)
        joint = jnp.where(joint < jnp.inf, joint, -jnp.inf)
        chosen, log_total = self.choose(joint), normalise(self.by_family(joint))[1]
        if self.settings.uses_densities:
            log_total = lax.stop_gradient(log_total) + gradient_only(joint[chosen])
        return Moved(take(children, chosen), jnp.zeros_like(log_total), log_total, nan_count)


def move(
    settings: Settings, params: PyTree, parents: PyTree, evidence: Evidence, words: Array
) -> Moved:
    """Proposes and scores the successors of `parents` [K, ...], which are None at the start."""
    mover = _Mover(settings, params, parents, evidence, words)
    expand_name, expand = mover.find("expand_init", "expand")
    propose_name, propose = mover.find("propose_init", "propose")
    if settings.prune and expand:
        children, log_prior = mover.list_children(expand_name, expand)
        return Moved(children, log_prior, mover.log_obs(children))
    if settings.method in ("guided", "auxiliary") and propose:
        return mover.guided(propose_name, propose)
    if settings.method == "guided" and expand:
        return mover.best_guided(expand_name, expand)
    return mover.bootstrap()
