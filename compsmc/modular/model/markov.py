"""Exact inference in a hidden Markov chain, given each state's log-densities."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from compsmc.training.compiling import compiled
from compsmc.training.devices import on_host

RULED_OUT = -1e9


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


@compiled()
def _smooth(transitions: Array, first: Array, log_densities: Array) -> Passes:
    moves, initial = transitions[:-1], transitions[-1]
    if log_densities.ndim == 3:  # The leak keeps any step possible, however sure the last was.
        given = jnp.diag(initial), first, log_densities
        return forward_backward(lambda p: (p.sum(0) + 1e-20 * p.sum())[:, None] * moves, *given)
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
    count, number, *_ = log_densities.shape
    unit = max(2 ** (count.bit_length() - 4), 256)
    steps, states = count + -count % unit, number + -number % 4
    moves = np.zeros((states + 1, states), np.float32)
    moves[:, :number], moves[:number, :number] = transitions[-1], transitions[:-1]
    densities = np.full((steps, *[states] * (log_densities.ndim - 1)), RULED_OUT, np.float32)
    densities[tuple(map(slice, log_densities.shape))] = log_densities
    return moves.clip(1e-30), np.append(first, np.ones(steps - count, bool)), densities


@on_host()
def smooth(transitions: np.ndarray, first: np.ndarray, log_densities: np.ndarray) -> Passes:
    """Runs both passes over `log_densities` [T, N], with episodes beginning at `first` [T].

    The last row of `transitions` [N + 1, N] is for an episode's first step. Log-densities
    [T, N, N] also depend on the last state, which comes first; the results are then for such pairs.
    """
    found, own = _smooth(*_pad(transitions, first, log_densities)), log_densities.shape
    return Passes(*(np.asarray(x)[tuple(map(slice, own[: x.ndim]))] for x in found))


@on_host()
def viterbi(transitions: np.ndarray, first: np.ndarray, log_densities: np.ndarray) -> np.ndarray:
    """Returns [T] the most probable path. Arguments are as for `smooth`, but not for pairs."""
    return np.asarray(_viterbi(*_pad(transitions, first, log_densities)))[: len(first)]
