"""Trains a network from many short stretches, for as long as held-out ones gain.

The rate stays constant and the result is a running average of the weights (Polyak and Juditsky
1992). Any step is then as good a place to stop as the end of a schedule would be.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Collection
from operator import add, itemgetter, sub
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array

from compsmc.data.episodes import Episodes, cut
from compsmc.modular.model.records import Params, PyTree
from compsmc.training.compiling import compiled
from compsmc.training.loop import train

_RATE, _AVERAGING = 1e-2, 0.015
_WEIGHT_DECAY, _LITTLE_DATA = 0.6, 20_000  # frames. With more, a prior counts for less.
_FRAMES_A_BATCH = 1024
_MOST_FRAMES, _FRAMES_CHECKED = 2**18, 8192
_HELD_OUT_ONE_IN, _ENOUGH_HELD_OUT, _PARTS = 6, 16, 8
_WARM_UP = 6
_CHECK_EVERY, _PATIENCE = 2, 4  # log entries, of 50; and checks
_LAST_SHARE = 0.3


class Stretches(NamedTuple):
    """B stretches of up to T frames, in random order.

    Attributes:
        rows: [B, T] their frames; the last is repeated as padding.
        real: [B, T] false in the padding.
        counted: [B, T] also false just after a cut, where a network has yet to find its place.
        kept: how many, from the first, are not held out.
    """

    rows: np.ndarray
    real: np.ndarray
    counted: np.ndarray
    kept: int

    @property
    def frames(self) -> np.float32:
        """How many a stretch counts, on average."""
        return np.float32(self.counted.sum(axis=1).mean())


def stretches(rng: np.random.Generator, episodes: Episodes, longest: int) -> Stretches:
    """Cuts `episodes` into stretches of at most `longest` frames, and holds some out."""
    usual = min(np.quantile(episodes.lengths, 0.8), longest, episodes.lengths.sum() / 6)
    length = 16 * math.ceil(usual / 16)
    pieces, steps = cut(episodes, length), np.arange(length)
    order = rng.permutation(len(pieces.lengths))[: _MOST_FRAMES // length]
    starts, lengths = pieces.starts[order, None], pieces.lengths[order, None]
    counted = np.isin(starts, episodes.starts) | (steps >= np.minimum(_WARM_UP, lengths // 4))
    spared = min(len(order) // _HELD_OUT_ONE_IN, max(_FRAMES_CHECKED // length, 8))
    rows, real = starts + np.minimum(steps, lengths - 1), steps < lengths
    return Stretches(rows, real, real & counted, len(order) - spared)


@dataclasses.dataclass(frozen=True)
class _Averaged:
    """A training objective. Its parameters are a change from an origin, and its average."""

    misfit: Callable[[Params, Array, PyTree], Array]
    num_steps: int
    batch_size: int
    rate: float
    weight_decay: float

    def optimizer(self) -> optax.GradientTransformation:
        adam = optax.adamw(self.rate, b2=0.99, weight_decay=self.weight_decay)
        inner = optax.chain(optax.clip_by_global_norm(1.0), adam)

        def update(gradient: Any, state: Any, both: Any = None) -> Any:
            change, state = inner.update(gradient[0], state, both[0])
            return (change, jax.tree.map(lambda new, old: _AVERAGING * (new - old), *both)), state

        return optax.GradientTransformation(lambda both: inner.init(both[0]), update)

    def loss(self, params: Any, key: Array, step: Array, data: Any) -> Array:
        (origin, each, count, frames), (pick_key, own_key) = data, jax.random.split(key)
        stretch = jax.tree.map(itemgetter(jax.random.randint(pick_key, (), 0, count)), each)
        return self.misfit(jax.tree.map(add, origin, params[0]), own_key, stretch).sum() / frames


def _objective(misfit: Callable[..., Array], cuts: Stretches, steps: int, rate: float) -> _Averaged:
    halvings = np.clip(round(2 * math.log2(cuts.real.sum() / _LITTLE_DATA)), 0, 4)
    size = int(np.clip(_FRAMES_A_BATCH // cuts.rows.shape[1], 2, 32))
    return _Averaged(misfit, steps, size, rate, _WEIGHT_DECAY / 2 ** int(halvings))


def _origin(params: Params, fitted: Collection[str]) -> Params:
    """Returns what weights decay towards: zero, except under the names `fitted`."""
    return jax.tree.map_with_path(
        lambda path, x: x * any(getattr(name, "key", None) in fitted for name in path), params
    )


def _changed(
    seed: int, objective: _Averaged, origin: Params, start: Params, *data: Any, **options: Any
) -> Params:
    """Trains from `start` on `data`: the stretches, how many to use, and their mean length."""
    change, key = (
        jax.tree.map(sub, start, origin),
        jax.random.fold_in(jax.random.key(seed), data[1]),
    )
    both = train(key, objective, (change, change), (origin, *data), small=True, **options)[0]
    return jax.tree.map(add, origin, both[1])


def continued(
    seed: int,
    misfit: Callable[..., Array],
    params: Params,
    each: PyTree,
    cuts: Stretches,
    num_steps: int,
    label: str | None,
    fitted: Collection[str],
) -> Params:
    """As `tried`, for trained `params`: gentler steps, and no stretch held out."""
    objective, count = _objective(misfit, cuts, num_steps, _RATE / 2), np.int32(len(cuts.rows))
    origin = _origin(params, fitted)
    return _changed(seed, objective, origin, params, each, count, cuts.frames, label=label)


@compiled("misfit")
def _misfits(misfit: Callable[..., Array], params: Params, each: PyTree) -> Array:
    return jax.vmap(functools.partial(misfit, params, jax.random.key(0)))(each)


class Trial(NamedTuple):
    """The best that training on the kept stretches gave.

    Attributes:
        gains: the nats by which each held-out stretch is then better explained than at first; or
            each part of one, if they are few.
        finish: goes on from there on all stretches, or on new data for them. Returns the weights.
    """

    gains: np.ndarray
    finish: Callable[..., Params]

    @property
    def clear(self) -> bool:
        """Whether the gain is above two standard errors."""
        return len(self.gains) > 1 and self.gains.mean() > 2 * self.gains.std(ddof=1) / math.sqrt(
            len(self.gains)
        )


def tried(
    seed: int,
    misfit: Callable[[Params, Array, PyTree], Array],
    params: Params,
    each: PyTree,
    cuts: Stretches,
    num_steps: int,
    label: str | None,
    fitted: Collection[str],
    rate: float = _RATE,
) -> Trial:
    """Minimises the hashable `misfit`, the nats [T] of one of `each` [B, T, ...], from `params`."""
    count, params = len(cuts.rows), jax.device_get(jax.device_put(params))
    origin, objective = _origin(params, fitted), _objective(misfit, cuts, num_steps, rate)
    held_out = jax.tree.map(lambda x: x[cuts.kept :], each)
    first, calls = np.asarray(_misfits(misfit, params, held_out)), itertools.count(1)
    best: dict[str, Any] = {"gains": 0 * first, "params": params, "calls": 0}

    def monitor(both: Any) -> dict[str, Any]:
        if (call := next(calls)) % _CHECK_EVERY == 0:
            now = jax.tree.map(add, origin, both[1])
            gains = first - np.asarray(_misfits(misfit, now, held_out))
            if gains.sum() > best["gains"].sum():
                best.update(gains=gains, params=now, calls=call)
        return {}

    def run(start: Params, each: PyTree, count: int, **options: Any) -> Params:
        data = each, np.int32(count), cuts.frames
        return _changed(seed, objective, origin, start, *data, label=label, **options)

    def finish(new: PyTree = None, start: Params | None = None) -> Params:
        entries = max(_LAST_SHARE * best["calls"], _CHECK_EVERY)
        given = best["params"] if start is None else start, each if new is None else new
        return run(*given, count, stop=lambda log: len(log) >= entries)

    patience = _PATIENCE * _CHECK_EVERY
    run(
        params,
        each,
        cuts.kept,
        monitor=monitor,
        stop=lambda log: len(log) >= best["calls"] + patience,
    )
    parts = _PARTS if len(first) < _ENOUGH_HELD_OUT else 1
    gains, counted = (
        x.reshape(len(first) * parts, cuts.rows.shape[1] // parts).sum(axis=1)
        for x in (best["gains"], cuts.counted[cuts.kept :])
    )
    return Trial(gains[counted > 0], finish)
