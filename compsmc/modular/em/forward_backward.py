"""The E step of every EM here."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax


class Passes(NamedTuple):
    """What a Markov chain's states make of T steps.

    Attributes:
        log_likelihood: []
        filtered, posterior: [T, ...]
        ahead: [T, ...] a move from state i to j at step t has the posterior probability
            filtered[t - 1, i] * p(j | i) * ahead[t, j].
    """

    log_likelihood: Array
    filtered: Array
    posterior: Array
    ahead: Array


def forward_backward(
    move: Callable[[Array], Array], initial: Array, first: Array, log_densities: Array
) -> Passes:
    """Runs both passes of a chain whose states may have any shape.

    Args:
        move: the linear map from one step's probabilities to the next's. Its transpose runs back.
        initial: [...] the probabilities at a first step.
        first: [T] true where an episode begins.
        log_densities: [T, ...]
    """
    axes = tuple(range(1, log_densities.ndim))
    peaks = log_densities.max(axis=axes, keepdims=True)
    densities, back = jnp.exp(log_densities - peaks), jax.linear_transpose(move, initial)

    def forward(before: Array, now: Any) -> Any:
        joint = jnp.where(now[1], initial, move(before)) * now[0]
        return joint / joint.sum(), (joint / joint.sum(), joint.sum())

    def backward(message: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.where(now[1], 1, back(message * now[0])[0]), message

    filtered: Array
    totals: Array
    _, (filtered, totals) = lax.scan(forward, initial, (densities, first))
    ratios = densities / totals.reshape(peaks.shape)
    _, messages = lax.scan(backward, jnp.ones_like(initial), (ratios, first), reverse=True)
    ahead = messages * ratios * ~first.reshape(peaks.shape)
    return Passes(jnp.log(totals).sum() + peaks.sum(), filtered, filtered * messages, ahead)


def _running_products(matrices: Array) -> Array:
    """Returns [T, N, N] the products of `matrices` up to each step, each scaled to a peak of 1."""
    steps = jnp.arange(len(matrices))[:, None, None]

    def doubled(level: Array, products: Array) -> Array:
        longer = jnp.roll(products, 2**level, axis=0) @ products
        longer = jnp.where(steps >= 2**level, longer, products)
        return longer / longer.max(axis=(1, 2), keepdims=True)

    return lax.fori_loop(0, len(matrices).bit_length(), doubled, matrices)


def by_doubling(moves: Array, initial: Array, first: Array, log_densities: Array) -> Passes:
    """`forward_backward` for the transitions `moves` [N, N], in 2 log2(T) sequential steps.

    It is a parallel scan (Hillis and Steele 1986), and does N log2(T) times the work. No move may
    be impossible: the rows of a product then differ little in size, and one scale serves them all.
    """
    peaks = log_densities.max(axis=1, keepdims=True)
    densities = jnp.exp(log_densities - peaks)
    matrices = jnp.where(first[:, None, None], initial, moves) * densities[:, None]
    filtered = _running_products(matrices)[:, 0]
    filtered /= filtered.sum(axis=1, keepdims=True)
    totals = jnp.einsum("ti,tij->t", jnp.roll(filtered, 1, axis=0), matrices)[:, None]
    later = _running_products(matrices[::-1].mT)[::-1].sum(axis=1)
    messages = jnp.vstack([later[1:], jnp.ones_like(initial)])
    messages /= (filtered * messages).sum(axis=1, keepdims=True)
    ahead = messages * densities / totals * ~first[:, None]
    return Passes(jnp.log(totals).sum() + peaks.sum(), filtered, filtered * messages, ahead)


def side_by_side(move: Callable[[Array], Array], initial: Array, log_densities: Array) -> Passes:
    """`forward_backward` on B episodes [T, B, ...], whose log-likelihoods it sums."""
    first = jnp.arange(len(log_densities)) == 0
    each = jax.vmap(lambda x: forward_backward(move, initial, first, x), 1, Passes(0, 1, 1, 1))  # type: ignore[arg-type]
    found = each(log_densities)
    return found._replace(log_likelihood=found.log_likelihood.sum())
