"""One step's new particles and their weights, for each kind of proposal."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from compsmc.filter import checks, keys
from compsmc.filter.model import PyTree, require
from compsmc.filter.settings import Settings
from compsmc.filter.weights import gradient_only, normalise, take


class Evidence(NamedTuple):
    """One step's observation `y`, its input `u`, and whether it was `observed` []."""

    y: PyTree
    u: PyTree
    observed: Array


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

    @jax.jit  # traced once, for its shape and for the branch
    def observed() -> Array:
        return jax.vmap(
            lambda state: checks.log_density(name, function(params, state, evidence.y, evidence.u))
        )(particles)

    # A branch, not a mask: a mask lets NaN from the missing value into the gradient.
    shape = jax.eval_shape(observed)
    return lax.cond(evidence.observed, observed, lambda: jnp.zeros(shape.shape, shape.dtype))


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

    def log_density(self, particles: PyTree) -> Array | None:
        name, function = self.find("log_init", "log_step")
        if function is None:
            return None
        return jax.vmap(
            lambda *states: checks.log_density(
                name, function(self.params, *states, self.evidence.u)
            )
        )(*self.parents, particles)

    def log_obs(self, particles: PyTree) -> Array:
        return score("log_obs", self.settings, self.params, particles, self.evidence)

    def from_prior(self) -> tuple[PyTree, Array]:
        """Returns draws [K, ...] from `init` or `step`, and zeros [K] that carry their score."""
        name, _ = self.find("init", "step")
        draw = require(self.settings.model, name, "Drawing particles")
        particles = self.for_each(
            lambda key, *parent: self.checked(
                name, draw(key, self.params, *parent, self.evidence.u), *parent
            ),
            *self.parents,
        )
        if self.settings.uses_densities:
            held = lax.stop_gradient(particles)
            if (log_density := self.log_density(held)) is not None:
                return held, gradient_only(log_density)
        return particles, jnp.zeros(self.settings.num_particles, jnp.float32)

    def bootstrap(self) -> Moved:
        particles, log_prior = self.from_prior()
        return Moved(particles, log_prior, self.log_obs(particles))

    def guided(self, name: str, propose: Callable[..., PyTree]) -> Moved:
        """Weighs by transition * likelihood / proposal. An unobserved step uses the prior."""
        y, u, observed = self.evidence

        def one(key: Array, *parent: PyTree) -> tuple[PyTree, Array]:
            drawn = propose(key, self.params, *parent, y, u)
            state, log_proposal = checks.pair(name, drawn, "(state, log_density)")
            return self.checked(name, state, *parent), checks.log_density(name, log_proposal)

        @jax.jit  # traced once, for its shape and for the branch
        def proposed() -> tuple[PyTree, Array]:
            drawn = self.for_each(one, *self.parents)
            if self.settings.uses_densities:
                drawn = lax.stop_gradient(drawn)
            particles, log_proposal = drawn
            return particles, self.log_density(particles) - log_proposal

        shapes = jax.eval_shape(proposed)

        def unguided() -> tuple[PyTree, Array]:
            particles, log_prior = self.from_prior()
            like = jax.tree.map(lambda x: jnp.zeros(x.shape[1:], x.dtype), shapes[0])
            checks.same_state(name, jax.tree.map(lambda x: x[0], particles), like)
            return particles, log_prior.astype(shapes[1].dtype)

        particles, log_prior = lax.cond(observed, proposed, unguided)
        return Moved(particles, log_prior, self.log_obs(particles))

    def all_children(self, name: str, expand: Callable[..., PyTree]) -> Moved:
        """Returns K * N children, or the N first states."""

        def one(*parent: PyTree) -> tuple[PyTree, Array]:
            return checks.children(name, expand(self.params, *parent, self.evidence.u), *parent)

        if self.parents:
            families = jax.vmap(one)(*self.parents)
            children, log_prior = jax.tree.map(lambda x: lax.collapse(x, 0, 2), families)
        else:
            children, log_prior = one()
        return Moved(children, log_prior, self.log_obs(children))

    def best_guided(self, name: str, expand: Callable[..., PyTree]) -> Moved:
        """Draws one child a parent from its posterior: the locally optimal proposal."""
        number = self.settings.num_particles
        children, log_prior, log_evidence, _ = self.all_children(name, expand)
        joint = (log_prior + log_evidence).reshape(number if self.parents else 1, -1)
        nan_count = jnp.sum(~(joint < jnp.inf), dtype=jnp.int32)
        joint = jnp.where(joint < jnp.inf, joint, -jnp.inf)
        rows = jnp.arange(number) % joint.shape[0]
        chosen = rows * joint.shape[1] + self.for_each(jax.random.categorical, joint[rows])
        log_total = normalise(joint)[1][rows]
        if self.settings.uses_densities:
            log_total = lax.stop_gradient(log_total) + gradient_only(joint.reshape(-1)[chosen])
        return Moved(take(children, chosen), jnp.zeros_like(log_total), log_total, nan_count)


def move(
    settings: Settings, params: PyTree, parents: PyTree, evidence: Evidence, words: Array
) -> Moved:
    """Proposes and scores the successors of `parents` [K, ...], which are None at the start."""
    mover = _Mover(settings, params, parents, evidence, words)
    expand_name, expand = mover.find("expand_init", "expand")
    propose_name, propose = mover.find("propose_init", "propose")
    if settings.prune and expand:
        return mover.all_children(expand_name, expand)
    if settings.method in ("guided", "auxiliary") and propose:
        return mover.guided(propose_name, propose)
    if settings.method == "guided" and expand:
        return mover.best_guided(expand_name, expand)
    return mover.bootstrap()
