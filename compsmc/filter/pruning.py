"""Ways to keep K distinct hypotheses out of M >= K.

Each returns their indices [K] and new log-weights [K]. Spare slots have a log-weight of -inf.
"""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from compsmc.filter.counting import running_total
from compsmc.filter.weights import gradient_only, normalise, take

Pruner: TypeAlias = Callable[[Array, Array, int], tuple[Array, Array]]

_BITS = 30
_FAR = 60.0  # nats


def fearnhead_clifford(key: Array, log_weights: Array, number: int) -> tuple[Array, Array]:
    """The optimal unbiased choice (Fearnhead and Clifford 2003).

    Hypotheses above a threshold keep their weights. The others are kept with probability
    weight / threshold, and then weigh the threshold. All of it is in log space, so that while the
    hypotheses fit even the faintest is kept exactly.
    """
    fixed = lax.stop_gradient(log_weights)
    if number == 1:
        # The same law, without the sorts.
        weights, log_total = normalise(fixed)
        totals = jnp.cumsum(weights)
        draw = jax.random.uniform(key, (), totals.dtype, maxval=1 - 1e-6)
        index = jnp.argmax(totals > draw * totals[-1]).astype(jnp.int32)[None]
        raised = log_total + gradient_only(take(log_weights, index))
        return index, jnp.where(log_total > -jnp.inf, raised, -jnp.inf)
    # Gathered anew: XLA's CPU back end turns a top_k whose values are sliced into a full sort.
    places = lax.top_k(fixed, number)[1]
    heaviest = take(fixed, places)
    _, rest = normalise(fixed.at[places].set(-jnp.inf))
    # sum(min(w / c, 1)) = K is solved by the least, over k, of (all but the k heaviest) / (K - k).
    # That is within a factor of M of the Kth heaviest, so far heavier ones can be clipped.
    unit = jnp.where(heaviest[-1] > -jnp.inf, heaviest[-1], 0)
    tails = lax.cumsum(jnp.exp(jnp.minimum(heaviest - unit, _FAR)), reverse=True)
    shares = (tails + jnp.exp(rest - unit)) / jnp.arange(number, 0, -1, dtype=fixed.dtype)
    threshold = unit + jnp.log(shares.min())

    # Systematic sampling: a hypothesis is kept where the running total passes a whole number.
    chance = jnp.where(fixed >= threshold, 1, jnp.exp(fixed - threshold))
    steps = jnp.round(chance * 2.0**_BITS).astype(jnp.int32)
    offset = (jax.random.bits(key, (), jnp.uint32) >> (32 - _BITS)).astype(jnp.int32)
    kept = ((running_total(steps) + offset) & (2**_BITS - 1)) < steps

    values, indices = lax.top_k(jnp.where(kept, fixed, -jnp.inf), number)
    raised = jnp.maximum(values, threshold) + gradient_only(take(log_weights, indices))
    return indices, jnp.where(values > -jnp.inf, raised, -jnp.inf)


def beam(key: Array, log_weights: Array, number: int) -> tuple[Array, Array]:
    """Keeps the heaviest as they are, so a weight stays proportional to its path's probability."""
    if number == 1:
        index = jnp.argmax(log_weights).astype(jnp.int32)[None]
        return index, take(log_weights, index)
    values, indices = lax.top_k(log_weights, number)
    return indices, values


def by_outcome(
    prune: Pruner, outcomes: int, key: Array, log_weights: Array, number: int
) -> tuple[Array, Array]:
    """Prunes each of the `outcomes` of a choice apart, and gives slot k to outcome k % `outcomes`.

    On a long series the heaviest hypotheses differ only in their distant past, and would crowd out
    every one that has just switched.
    """
    if number % outcomes:
        raise ValueError(
            f"This method shares the particles among the {outcomes} children of `expand`, so "
            f"`num_particles` must be a multiple of {outcomes}, not {number}."
        )
    if log_weights.size == number:
        return jnp.arange(number, dtype=jnp.int32), log_weights
    parents, kept = jax.vmap(lambda column: prune(key, column, number // outcomes), 1, 1)(
        log_weights.reshape(-1, outcomes)
    )
    return (parents * outcomes + jnp.arange(outcomes, dtype=jnp.int32)).ravel(), kept.ravel()
