"""Modules as templates: a mean, a variance and a chance of ending for each step since the switch.

This is a hidden semi-Markov model, written as a Markov chain over (module, age).
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from compsmc.modular.labelling.search import Solution, Steps, spare

_ITERATIONS = 20
_PSEUDO_STEPS = 0.1
_LEAST_VARIANCE = 1e-4
_MID_SEGMENT_START = 0.01
_REPEAT = 0.02  # the chance that a template follows itself
_LEAK = 1e-10  # to every state, so that no step is impossible and no message overflows
_REACHED = 0.6
_ALWAYS = 0.8
_SPARE_SEEDS = 3
_SEED_STEPS = 2
_SEED_VARIANCE = 0.05
_CANDIDATES = 2000
_NEIGHBOURS = 6


class _Shapes(NamedTuple):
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


class _State(NamedTuple):
    """The templates, and for each step [B, T] its module, its age and its log-density."""

    shapes: _Shapes
    labels: Array
    ages: Array
    fits: Array


def _expect(steps: Steps, shapes: _Shapes) -> tuple[Array, Array, Array, Array]:
    """Returns the log-likelihood [], log-densities and posterior [T, B, N, A], and ends [N, A]."""
    ys, known = steps.ys.swapaxes(0, 1), steps.known.T[..., None, None]
    seen, values, precisions = ~jnp.isnan(ys), jnp.nan_to_num(ys), 1 / shapes.variances
    statistics = jnp.concatenate([seen, values, values**2], axis=-1)
    constants = shapes.means**2 * precisions + jnp.log(shapes.variances)
    weights = jnp.concatenate([constants, -2 * shapes.means * precisions, precisions], axis=-1)
    log_densities = -0.5 * jnp.einsum("tbs,nas->tbna", statistics, weights)
    ruled_out = (known >= 0) & (known != jnp.arange(len(weights))[:, None])
    log_densities = jnp.where(ruled_out, -1e4, log_densities)
    peaks = log_densities.max(axis=(2, 3), keepdims=True)
    densities = jnp.exp(log_densities - peaks)
    hazards, entry = shapes.hazards, shapes.shares[:, None] * (jnp.arange(weights.shape[1]) == 0)
    others = shapes.shares * (1 - (same := jnp.eye(len(weights), dtype=hazards.dtype)))
    successors = (1 - _REPEAT) * others / (others.sum(axis=1, keepdims=True) + 1e-9) + _REPEAT * same

    def forward(predicted: Array, density: Array) -> tuple[Array, Any]:
        total = (predicted * density).sum(axis=(1, 2), keepdims=True)
        filtered = predicted * density / total
        going = filtered * (1 - hazards)
        begun = (filtered * hazards).sum(axis=-1) @ successors
        aged = jnp.concatenate([begun[..., None], going[..., :-1]], axis=-1)
        return aged.at[..., -1].add(going[..., -1]) + _LEAK, (filtered, total)

    def backward(message: Array, ratio: Array) -> tuple[Array, Any]:
        ahead = message * ratio
        ending = hazards * (ahead[..., 0] @ successors.T)[..., None]
        going = (1 - hazards) * jnp.concatenate([ahead[..., 1:], ahead[..., -1:]], axis=-1)
        return ending + going + _LEAK * ahead.sum(axis=(1, 2), keepdims=True), (message, ending)

    first = (1 - _MID_SEGMENT_START) * entry + _MID_SEGMENT_START / entry.size
    _, (filtered, totals) = lax.scan(forward, first + 0 * densities[0], densities)
    ones = jnp.ones_like(densities[0])
    _, (messages, endings) = lax.scan(backward, ones, densities / totals, reverse=True)
    real = (jnp.arange(len(ys))[:, None] < steps.lengths)[..., None, None]
    ends = (filtered[:-1] * endings[1:] * real[1:]).sum((0, 1))
    return (jnp.log(totals) + peaks).sum(), log_densities, filtered * messages * real, ends


def _maximise(steps: Steps, posterior: Array, ends: Array, leave: Array) -> _Shapes:
    """The M step. An age that no step visits becomes as broad as the data."""
    ys = steps.ys.swapaxes(0, 1)
    seen, values = ~jnp.isnan(ys), jnp.nan_to_num(ys)
    statistics = jnp.concatenate([seen, values, values**2], axis=-1)
    counts, sums, squares = jnp.split(jnp.einsum("tbna,tbs->nas", posterior, statistics), 3, -1)
    means = sums / (counts + _PSEUDO_STEPS)
    variances = (squares + _PSEUDO_STEPS) / (counts + _PSEUDO_STEPS) - means**2
    followed = jnp.arange(1, len(ys) + 1)[:, None] < steps.lengths
    visits = jnp.einsum("tbna,tb->na", posterior, followed.astype(posterior.dtype))
    starts = posterior[..., 0].sum((0, 1)) + 1
    hazards = jnp.clip((ends + leave) / (visits + 1), 1e-4, 1 - 1e-4)
    variances = jnp.maximum(variances, 0) + _LEAST_VARIANCE
    return _Shapes(means, variances, hazards, starts / starts.sum())


@jax.jit
def _without_tails(shapes: _Shapes, leave: Array) -> _Shapes:
    """Forgets the ages that most segments do not reach.

    They tend to hold a copy of whichever template came next before that had a module of its own.
    """
    reached = jnp.cumprod(1 - shapes.hazards, axis=1) / (1 - shapes.hazards) > _REACHED
    return shapes._replace(
        means=shapes.means * reached[..., None],
        variances=jnp.where(reached[..., None], shapes.variances, 1),
        hazards=jnp.where(reached, shapes.hazards, leave),
    )


@jax.jit
def _improve(steps: Steps, shapes: _Shapes, leave: Array) -> Solution:
    """Runs EM from `shapes`."""

    def iterate(index: Array, shapes: _Shapes) -> _Shapes:
        shapes = _maximise(steps, *_expect(steps, shapes)[2:], leave)
        return lax.cond(index == _ITERATIONS // 2, _without_tails, lambda x, _: x, shapes, leave)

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
        state=_State(shapes, *jnp.divmod(best, posterior.shape[-1]), fits),
    )


def _openings(rng: np.random.Generator, steps: Steps) -> tuple[np.ndarray, np.ndarray]:
    """Returns places [C, 2], and two sets of weights [2, C] for whether a template begins there.

    One favours the starts of episodes. Within a template the last steps settle the next one, so the
    other favours places where steps like the last two are followed by many different things.
    """
    seen = ~np.isnan(steps.ys).all(axis=-1)
    places = rng.permutation(np.argwhere(seen))[:_CANDIDATES]
    values, (episode, step) = np.nan_to_num(steps.ys), places.T
    earlier = episode[:, None], np.maximum(step[:, None] - [1, 2], 0)
    before = values[earlier].reshape(len(places), -1)
    follows = (step > 1) & seen[earlier].all(axis=1)
    distances = (before**2).sum(axis=1) - 2 * before @ before.T + np.where(follows, 0, np.inf)
    neighbours = np.argsort(distances, axis=1)[:, :_NEIGHBOURS]
    spread = values[episode, step][neighbours].var(axis=1).mean(axis=1)
    return places, np.array([step == 0, follows * np.minimum(3 * spread, 1) ** 2]) + 1e-6


class Templates:
    """The `Family` of templates, for `steps` whose segments last about `segment_length`."""

    def __init__(self, rng: np.random.Generator, steps: Steps, segment_length: float) -> None:
        self._steps, self._leave = steps, np.asarray(1 / max(segment_length, 2), steps.ys.dtype)
        self._ages = int(np.clip(math.ceil(2.5 * segment_length), 8, 64))
        self._places, self._signs = _openings(rng, steps)
        episode, step = self._places.T[..., None]
        self._windows = episode, np.minimum(step + np.arange(_SEED_STEPS), steps.ys.shape[1] - 1)
        self.num_steps = int((~np.isnan(steps.ys).all(axis=-1)).sum())
        self.kept = steps.kept

    def _drawn(self, rng: np.random.Generator, weights: np.ndarray) -> np.ndarray:
        """Returns the first steps [2, D] from one of the places, drawn by `weights`."""
        weights = weights.astype(np.float64) + 1e-12
        return self._steps.ys[self._windows][rng.choice(len(weights), p=weights / weights.sum())]

    def _known(self, module: int) -> np.ndarray:
        """Returns the first steps [2 or fewer, D] of a segment that is known to be `module`."""
        episode, step = np.argwhere(self._steps.known == module)[0]
        return self._steps.ys[episode, step : step + _SEED_STEPS]

    def _seeded(self, opening: np.ndarray) -> _Shapes:
        """Returns one template that knows only its `opening` steps."""
        means = np.pad(opening, ((0, self._ages - len(opening)), (0, 0)), constant_values=np.nan)
        variances = np.where(np.isnan(means), 1, _SEED_VARIANCE)
        hazards = np.full(self._ages, self._leave)
        return _Shapes(*(x[None] for x in (np.nan_to_num(means), variances, hazards, np.ones(()))))

    def _from(self, *parts: _Shapes) -> Solution:
        shapes = jax.tree.map(lambda *x: np.concatenate(x).astype(self._leave.dtype), *parts)
        shapes = shapes._replace(shares=np.full_like(shapes.shares, 1 / len(shapes.shares)))
        solution = jax.device_get(_improve(self._steps, shapes, self._leave))
        return solution._replace(merit=solution.merit * ~self._halves(solution).any(axis=0))

    def _halves(self, solution: Solution) -> np.ndarray:
        """Returns [N, N] whether two templates are one, since they always occur in a row."""
        _, labels, ages, _ = solution.state
        begins, pairs = (ages == 0) & self._steps.real, np.zeros((len(solution.merit),) * 2)
        np.add.at(pairs, (labels[:, :-1][begins[:, 1:]], labels[:, 1:][begins[:, 1:]]), 1)
        uses = np.bincount(labels[begins], minlength=len(pairs))
        pairs[: self.kept] = pairs[:, : self.kept] = pairs[np.diag_indices(len(pairs))] = 0
        return pairs > _ALWAYS * np.maximum(uses, uses[:, None])

    def fresh(self, rng: np.random.Generator, number: int) -> Solution:
        """Seeds too many, far apart as k-means++ does, and drops the least useful in turn."""
        openings, parts = self._steps.ys[self._windows], []
        distances, signs = np.full(len(openings), 1e6), rng.choice(self._signs)
        for module in range(number + _SPARE_SEEDS):
            given = module < self.kept
            parts.append(
                self._seeded(self._known(module) if given else self._drawn(rng, signs * distances))
            )
            squares = (openings - parts[-1].means[0, :_SEED_STEPS]) ** 2
            distances = np.minimum(distances, np.nansum(squares, axis=(1, 2)))
        solution = self._from(*parts)
        for _ in range(_SPARE_SEEDS):
            solution = self.without(solution, spare(self, solution))
        return solution

    def without(self, solution: Solution, module: int) -> Solution:
        """If `module` is the second half of another, that one takes over its steps."""
        shapes = jax.tree.map(np.array, _without_tails(solution.state.shapes, self._leave))
        for first in np.flatnonzero(self._halves(solution)[:, module]):
            length = 1 + int(np.argmax(shapes.hazards[first]))
            shapes.hazards[first, length - 1] = self._leave
            for part in shapes[:3]:
                part[first, length:] = part[module, : self._ages - length]
        return self._from(jax.tree.map(lambda x: np.delete(x, module, 0), shapes))

    def renewed(
        self, rng: np.random.Generator, solution: Solution, module: int, attempt: int
    ) -> Solution:
        """Seeds by turns where the fit is worst, and where no template begins yet."""
        shapes, _, ages, fits = solution.state
        shapes = jax.device_get(_without_tails(shapes, self._leave))
        if attempt % 2:
            weights = 1.0 * (ages[tuple(self._places.T)] > 0)
        else:
            misfits = -fits[self._windows].sum(axis=1)
            weights = (misfits - misfits.min()).astype(np.float64) ** 4
        before = jax.tree.map(lambda x: x[:module], shapes)
        after = jax.tree.map(lambda x: x[module + 1 :], shapes)
        return self._from(
            before, self._seeded(self._drawn(rng, weights * rng.choice(self._signs))), after
        )

    def labelled(self, solution: Solution) -> Steps:
        """Returns the steps with their modules, less a segment under way at the start."""
        (ys, inputs, _, lengths), (_, labels, ages, _) = self._steps, solution.state
        skipped = np.argmax((ages == 0) & self._steps.real, axis=1).astype(lengths.dtype)
        places = np.arange(ages.shape[1]) + skipped[:, None]
        rows = np.arange(len(ages))[:, None], np.minimum(places, ages.shape[1] - 1)
        ys = np.where((places < lengths[:, None])[..., None], ys[rows], np.nan)
        return Steps(ys, inputs[rows], labels[rows].astype(np.int32), lengths - skipped)
