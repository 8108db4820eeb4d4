"""Exact inference in a hidden Markov chain, given each state's log-densities."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from compsmc.training.compiling import compiled
from compsmc.training.devices import on_accelerator

RULED_OUT = -1e9
_MOST_AT_ONCE = 2**27  # entries of the parallel scan's matrices


class Passes(NamedTuple):
    """What a Markov chain's states make of T steps.

    Attributes:
        increments: [T] log p(y_t | earlier y).
        filtered, posterior: [T, ...]
        ahead: [T, ...] a move from state i to j at step t has the posterior probability
            filtered[t - 1, i] * p(j | i) * ahead[t, j].
    """

    increments: Any
    filtered: Any
    posterior: Any
    ahead: Any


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
    peaks = log_densities.max(axis=tuple(range(1, log_densities.ndim)), keepdims=True)
    densities, back = jnp.exp(log_densities - peaks), jax.linear_transpose(move, initial)

    def forward(before: Array, now: Any) -> Any:
        joint = jnp.where(now[1], initial, move(before)) * now[0]
        return joint / joint.sum(), (joint / joint.sum(), joint.sum())

    def backward(message: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.where(now[1], 1, back(message * now[0])[0]), message

    filtered, totals = lax.scan(forward, initial, (densities, first))[1]
    ratios = densities / totals.reshape(peaks.shape)
    _, messages = lax.scan(backward, jnp.ones_like(initial), (ratios, first), reverse=True)
    ahead = messages * ratios * ~first.reshape(peaks.shape)
    return Passes(jnp.log(totals) + peaks.ravel(), filtered, filtered * messages, ahead)


def _running_products(matrices: Array) -> Array:
    """Returns [T, N, N] the products of `matrices` up to each step, each scaled to a peak of 1."""
    steps = jnp.arange(len(matrices))[:, None, None]

    def double(level: Array, products: Array) -> Array:
        longer = jnp.roll(products, 2**level, axis=0) @ products
        longer = jnp.where(steps >= 2**level, longer, products)
        return longer / longer.max(axis=(1, 2), keepdims=True)

    return lax.fori_loop(0, len(matrices).bit_length(), double, matrices)


def parallel_passes(moves: Array, initial: Array, first: Array, log_densities: Array) -> Passes:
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
    return Passes((jnp.log(totals) + peaks)[:, 0], filtered, filtered * messages, ahead)


@compiled("parallel")
@jax.default_matmul_precision("highest")
def run_passes(parallel: bool, transitions: Array, first: Array, log_densities: Array) -> Passes:
    """`smooth`, for arrays of any shape. The `parallel` form suits an accelerator."""
    moves, initial = transitions[:-1], transitions[-1]
    if parallel:
        return parallel_passes(moves, initial, first, log_densities)
    # Not `p @ moves`: XLA's CPU back end would not make one kernel of the loop around that.
    return forward_backward(lambda p: (p[:, None] * moves).sum(0), initial, first, log_densities)


@compiled()
def _viterbi(transitions: Array, first: Array, log_densities: Array) -> Array:
    logs = jnp.log(transitions)

    def forward(best: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        paths = (best - best.max())[:, None] + jnp.where(now[0], logs[-1], logs[:-1])
        return paths.max(axis=0) + now[1], best

    def backward(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        return (now[1] + jnp.where(now[0], 0, logs[:-1, later])).argmax(), later

    last, before = lax.scan(forward, 0 * transitions[0], (first, log_densities))
    return lax.scan(backward, last.argmax(), (first, before), reverse=True)[1]


def _pad(transitions: np.ndarray, first: np.ndarray, log_densities: np.ndarray) -> Any:
    """Adds steps and impossible states, so that few shapes are ever compiled."""
    count, number = log_densities.shape
    unit = max(2 ** (count.bit_length() - 4), 256)
    steps, states = count + -count % unit, number + -number % 4
    moves, densities = (np.zeros((rows, states), np.float32) for rows in (states + 1, steps))
    moves[:, :number], moves[:number, :number] = transitions[-1], transitions[:-1]
    densities[:count, :number], densities[:, number:] = log_densities, RULED_OUT
    return moves.clip(1e-30), np.append(first, np.ones(steps - count, bool)), densities


def smooth(transitions: np.ndarray, first: np.ndarray, log_densities: np.ndarray) -> Passes:
    """Runs both passes over `log_densities` [T, N], with episodes beginning at `first` [T].

    The last row of `transitions` [N + 1, N] is for an episode's first step.
    """
    (count, number), given = log_densities.shape, _pad(transitions, first, log_densities)
    found = run_passes(on_accelerator() and count * number**2 <= _MOST_AT_ONCE, *given)
    increments, *rest = (np.asarray(x)[:count] for x in found)
    return Passes(increments, *(x[:, :number] for x in rest))


def viterbi(transitions: np.ndarray, first: np.ndarray, log_densities: np.ndarray) -> np.ndarray:
    """Returns [T] the most probable path. The arguments are as for `smooth`."""
    return np.asarray(_viterbi(*_pad(transitions, first, log_densities)))[: len(first)]
