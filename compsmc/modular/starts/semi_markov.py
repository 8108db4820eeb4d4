"""EM for templates: a mean, a variance and a chance of ending for each step since the switch.

This is a hidden semi-Markov model, written as a Markov chain over (module, age).
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from compsmc.modular.model.markov import forward_backward
from compsmc.training.compiling import compiled

_ITERATIONS = 20
_PSEUDO_STEPS = 0.1
_RARE_STEPS = 3
_LEAST_VARIANCE = 4e-5
_MID_SEGMENT_START = 0.01
_REPEAT = 0.02  # the chance that a template follows itself
_LEAK = 1e-10  # to every state, so that no step is impossible and no message overflows
_REACHED = 0.6


class Shapes(NamedTuple):
    """N templates of up to A steps. The last age lasts for as long as it takes.

    Attributes:
        means, variances: [N, A, D]
        hazards: [N, A] the probability of ending at an age.
        shares: [N] how often each is used, and so how likely it is to follow any other.
    """

    means: Any
    variances: Any
    hazards: Any
    shares: Any


class Steps(NamedTuple):
    """B episodes: `ys` [B, T, D] padded with NaN, anchors `known` [B, T], and `lengths` [B].

    The variance `rounding` [D] counts as noise on every step, as it does in the AR-HMM.
    """

    ys: np.ndarray
    known: np.ndarray
    lengths: np.ndarray
    rounding: Any = 0.0

    @property
    def real(self) -> np.ndarray:
        """[B, T] false in the padding."""
        return np.arange(self.ys.shape[1]) < self.lengths[:, None]


class Solution(NamedTuple):
    """Where EM ended.

    Attributes:
        score: [] the log-likelihood a step.
        size: [] the number of parameters in use.
        merit: [N] how much each module would be missed.
        shapes: the templates.
        labels, ages, fits: [B, T] each step's module, age and log-density.
    """

    score: Any
    size: Any
    merit: Any
    shapes: Shapes
    labels: Any
    ages: Any
    fits: Any


def _list_statistics(steps: Steps) -> Array:
    """Returns [T, B, 3 D] whether each cell is seen, its value, and its expected square."""
    seen, values = ~jnp.isnan(steps.ys), jnp.nan_to_num(steps.ys)
    return jnp.dstack([seen, values, values**2 + seen * steps.rounding]).swapaxes(0, 1)


def _expect(steps: Steps, shapes: Shapes) -> tuple[Array, Array, Array, Array]:
    """Returns the log-likelihood [], log-densities and posterior [T, B, N, A], and ends [N, A]."""
    known, precisions = steps.known.T[..., None, None], 1 / shapes.variances
    constants = shapes.means**2 * precisions + jnp.log(shapes.variances)
    weights = jnp.concatenate([constants, -2 * shapes.means * precisions, precisions], axis=-1)
    log_densities = -0.5 * jnp.einsum("tbs,nas->tbna", _list_statistics(steps), weights)
    ruled_out = (known >= 0) & (known != jnp.arange(len(weights))[:, None])
    log_densities = jnp.where(ruled_out, -1e4, log_densities)
    hazards, entry = shapes.hazards, shapes.shares[:, None] * (jnp.arange(weights.shape[1]) == 0)
    same = jnp.eye(len(weights), dtype=hazards.dtype)
    others = shapes.shares * (1 - same) / (1 - shapes.shares[:, None] + 1e-6)
    successors = (1 - _REPEAT) * others + _REPEAT * same

    def move(filtered: Array) -> Array:
        going = filtered * (1 - hazards)
        begun = (filtered * hazards).sum(axis=-1) @ successors
        aged = jnp.column_stack([begun, going[:, :-2], going[:, -2] + going[:, -1]])
        return aged + _LEAK * filtered.sum()

    first = (1 - _MID_SEGMENT_START) * entry + _MID_SEGMENT_START / entry.size
    passes = functools.partial(forward_backward, move, first, jnp.arange(len(known)) == 0)
    increments, filtered, posterior, ahead = jax.vmap(passes, 1, 1)(log_densities)
    real = (jnp.arange(len(known))[:, None] < steps.lengths)[..., None, None]
    endings = hazards * (ahead[..., 0] @ successors.T)[..., None] * real
    ends = (filtered[:-1] * endings[1:]).sum((0, 1))
    return increments.sum(), log_densities, posterior * real, ends


def _maximise(steps: Steps, posterior: Array, ends: Array, leave: Array, late: Array) -> Shapes:
    """The M step. Pseudo-steps make an age that no step visits as broad as the data.

    At first they blur every age, which lets templates move. `late` [] confines them to rare ages,
    since blurred steps of different skills would be cheaper as one.
    """
    statistics = _list_statistics(steps)
    counts, sums, squares = jnp.split(jnp.einsum("tbna,tbs->nas", posterior, statistics), 3, -1)
    pseudo = _PSEUDO_STEPS * jnp.exp(-counts * late / _RARE_STEPS)
    means = sums / (counts + pseudo)
    variances = (squares + pseudo) / (counts + pseudo) - means**2
    followed = jnp.arange(1, len(statistics) + 1)[:, None] < steps.lengths
    visits = jnp.einsum("tbna,tb->na", posterior, followed.astype(posterior.dtype))
    starts = posterior[..., 0].sum((0, 1)) + 1
    hazards = jnp.clip((ends + leave) / (visits + 1), 1e-4, 1 - 1e-4)
    variances = jnp.maximum(variances, 0) + _LEAST_VARIANCE
    return Shapes(means, variances, hazards, starts / starts.sum())


@compiled()
def drop_tails(shapes: Shapes, leave: Array) -> Shapes:
    """Forgets the ages that most segments do not reach.

    They tend to hold a copy of whichever template came next before that had a module of its own.
    """
    reached = jnp.cumprod(1 - shapes.hazards, axis=1) / (1 - shapes.hazards) > _REACHED
    return shapes._replace(
        means=shapes.means * reached[..., None],
        variances=jnp.where(reached[..., None], shapes.variances, 1),
        hazards=jnp.where(reached, shapes.hazards, leave),
    )


@compiled()
def improve(steps: Steps, shapes: Shapes, leave: Array) -> Solution:
    """Runs EM from `shapes`."""

    def iterate(index: Array, shapes: Shapes) -> Shapes:
        shapes = _maximise(steps, *_expect(steps, shapes)[2:], leave, index >= 3 * _ITERATIONS // 4)
        return lax.cond(index == _ITERATIONS // 2, drop_tails, lambda x, _: x, shapes, leave)

    with jax.default_matmul_precision("highest"):
        shapes = lax.fori_loop(0, _ITERATIONS, iterate, shapes)
        total, log_densities, posterior, _ = _expect(steps, shapes)
    best = posterior.reshape(*posterior.shape[:2], -1).argmax(axis=-1).T
    fits = (posterior * log_densities).sum((2, 3)).T
    # What a module's steps would lose if each went to the best state of another module.
    rivals = log_densities.max(axis=-1)
    wins = jnp.arange(rivals.shape[-1]) == rivals.argmax(axis=-1, keepdims=True)
    margins = rivals - jnp.where(wins, -1e4, rivals).max(axis=-1, keepdims=True)
    return Solution(
        score=total / jnp.maximum((~jnp.isnan(steps.ys).all(axis=-1)).sum(), 1),
        size=(posterior.sum((0, 1)) > 0.5).sum() * (2 * steps.ys.shape[-1] + 1),
        merit=(posterior.sum(axis=-1) * jnp.clip(margins, 0, 10)).sum((0, 1)),
        shapes=shapes,
        labels=best // posterior.shape[-1],
        ages=best % posterior.shape[-1],
        fits=fits,
    )
