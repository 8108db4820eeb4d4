"""Rivals that imitate one demonstration without modules."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from compsmc.data.episodes import gather, padded
from compsmc.modular import scaling
from compsmc.modular.model.records import Params
from compsmc.training.loop import train

from ..imitation_bodies import Demonstrations, Policy

_UNITS = 64


def replay(shown: Demonstrations) -> Policy:
    """Repeats each demonstration's actions, and stops where it did."""
    episodes, clock = gather(shown.actions), iter(range(2**31))

    def policy(states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        step = next(clock)
        rows = episodes.starts + np.minimum(step, episodes.lengths - 1)
        return episodes.ys[rows], step >= episodes.lengths

    return policy


def clone(shown: Demonstrations, width: float, ridge: float) -> Policy:
    """Fits each demonstration's actions to its states and the time, by kernel ridge regression.

    Time is an input since a path may cross itself. The kernel's `width` is in standard deviations.
    """
    episodes, clock = gather(shown.actions, shown.states), iter(range(2**31))
    scale, length = scaling.fit_input_scaling(episodes.inputs), int(episodes.lengths.max())
    ys, xs = padded(episodes, np.arange(len(shown.actions)), length)
    real, steps = ~np.isnan(ys[..., 0]), np.arange(length)

    def kernel(states: np.ndarray, times: np.ndarray) -> np.ndarray:
        apart = np.mean((scale.apply(states)[:, :, None] - scale.apply(xs)[:, None]) ** 2, axis=-1)
        apart = apart + ((times[:, None] - steps) / steps.std()) ** 2
        return np.exp(-apart / (2 * width**2)) * real[:, None]

    gram = kernel(xs, steps) * real[..., None] + ridge * np.eye(length)
    weights = np.linalg.solve(gram, np.nan_to_num(ys))

    def policy(states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        step = next(clock)
        return (kernel(states[:, None], np.array([step])) @ weights)[:, 0], step >= episodes.lengths

    return policy


def _layers(x: Array, outputs: int) -> Array:
    return nn.Dense(outputs)(nn.silu(nn.Dense(_UNITS)(nn.silu(nn.Dense(_UNITS)(x)))))


class _Watcher(nn.Module):
    """Encodes a demonstration's steps [T, U + D], each with what came after it."""

    @nn.compact
    def __call__(self, steps: Array, length: Array) -> Array:
        each = _layers(steps, _UNITS)
        later = nn.RNN(nn.GRUCell(_UNITS // 2), reverse=True, keep_order=True)
        both = jnp.hstack([each, later(each[None], seq_lengths=length[None])[0]])
        return nn.Dense(2 * _UNITS)(both).reshape(len(steps), 2, _UNITS)


class _Actor(nn.Module):
    """A GRU that attends to the encoded demonstration, and gives an action and a logit to stop."""

    size: int

    @nn.compact
    def __call__(self, carry: Array, x: Array, memory: Array, length: Array) -> tuple[Array, Array]:
        logits = memory[:, 0] @ nn.Dense(_UNITS)(jnp.append(carry, x)) / _UNITS**0.5
        read = nn.softmax(logits, where=jnp.arange(len(memory)) < length) @ memory[:, 1]
        carry, _ = nn.GRUCell(_UNITS)(carry, nn.silu(nn.Dense(_UNITS)(jnp.append(read, x))))
        return carry, _layers(jnp.concatenate([carry, read, x]), self.size + 1)


@dataclasses.dataclass(frozen=True)
class Pairing:
    """A training objective: predict one demonstration after watching another of the same task.

    Its data are padded steps [B, T, U + D] in order of task, their lengths [B], and [B, 2] the
    range of those of the same task. The state after the last action is not recorded, so it learns
    to say which action is the last.

    Attributes:
        size: D.
        learning_rate: Adam's peak rate.
        noise: on the states, in standard deviations, against leaning on the speed.
        opening: the weight of the steps at which the action jumps, where the task shows.
    """

    size: int
    num_steps: int
    learning_rate: float
    noise: float
    opening: float
    batch_size: int = 16

    def optimizer(self) -> optax.GradientTransformation:
        warming = self.num_steps // 20
        rate = optax.warmup_cosine_decay_schedule(0, self.learning_rate, warming, self.num_steps)
        return optax.chain(optax.clip_by_global_norm(1), optax.adamw(rate, weight_decay=0.05))

    @jax.default_matmul_precision("highest")
    def loss(self, params: Params, key: Array, step: Array, data: tuple[Array, ...]) -> Array:
        (steps, lengths, peers), keys = data, jax.random.split(key, 3)
        own = jax.random.randint(keys[0], (), 0, len(lengths))
        other = jax.random.randint(keys[1], (), *peers[own])
        memory = _Watcher().apply(params["watcher"], steps[other], lengths[other])
        xs, ys = steps[own, :, : -self.size], steps[own, :, -self.size :]
        xs += self.noise * jax.random.normal(keys[2], xs.shape)

        def act(carry: Array, x: Array) -> Any:
            return _Actor(self.size).apply(params["actor"], carry, x, memory, lengths[other])

        out, left = jax.lax.scan(act, jnp.zeros(_UNITS), xs)[1], lengths[own] - jnp.arange(len(xs))
        jumps = jnp.tanh(jnp.sum(jnp.diff(ys, axis=0, prepend=0) ** 2, axis=1) / 4)
        misfit = (1 + self.opening * jumps) * jnp.abs(out[:, :-1] - ys).sum(axis=1)
        return jnp.mean(
            misfit + optax.sigmoid_binary_cross_entropy(out[:, -1], left == 1), where=left > 0
        )


def attention(
    data: Demonstrations, tasks: np.ndarray, objective: Pairing, seed: int, label: str | None
) -> Callable[[Demonstrations], Policy]:
    """Trains a policy that attends to a demonstration. It is told the training `tasks` [B, 3]."""
    episodes = gather(data.actions, data.states)
    actions, states = map(scaling.fit_input_scaling, episodes[:2])

    def table(some: Demonstrations) -> tuple[np.ndarray, np.ndarray]:
        given = gather(some.actions, some.states)
        ys, xs = padded(given, np.arange(len(given.lengths)), -(-given.lengths.max() // 8) * 8)
        return np.nan_to_num(np.dstack([states.apply(xs), actions.apply(ys)])), given.lengths

    codes = np.unique(tasks, axis=0, return_inverse=True)[1].ravel()
    order, (steps, lengths), key = np.argsort(codes), table(data), jax.random.key(seed)
    peers = np.column_stack(
        [np.searchsorted(codes[order], codes[order], x) for x in ("left", "right")]
    )
    blank = jnp.zeros(_UNITS), steps[0, 0, : -objective.size], jnp.zeros((1, 2, _UNITS)), 1
    params = {
        "watcher": _Watcher().init(key, steps[0], lengths[0]),
        "actor": _Actor(objective.size).init(key, *blank),
    }
    params = train(
        key, objective, params, (steps[order], lengths[order], np.int32(peers)), label=label
    )[0]

    encode = jax.jit(jax.vmap(functools.partial(_Watcher().apply, params["watcher"])))
    act = jax.jit(jax.vmap(functools.partial(_Actor(objective.size).apply, params["actor"])))

    def watch(shown: Demonstrations) -> Policy:
        (watched, sizes), count = table(shown), len(shown.actions)
        memory = encode(watched, sizes)
        carry, last = np.zeros((count, _UNITS), np.float32), np.zeros(count, bool)

        def policy(seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            nonlocal carry, last
            carry, out = jax.device_get(act(carry, states.apply(seen), memory, sizes))
            done, last = last, out[:, -1] > 0
            return actions.undo(out[:, :-1]), done

        return policy

    return watch
