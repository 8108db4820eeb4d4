"""Compiled optimiser steps, with the batch spread over all devices."""

import functools
import inspect
import math
from typing import Any, NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.sharding import PartitionSpec

from compsmc.training import devices
from compsmc.training.compiling import compiled

PyTree: TypeAlias = Any

# On one device. With the paper's 250 particles, these stay within 2 GB and 16 GB.
CPU_EPISODES_AT_ONCE = 64
ACCELERATOR_EPISODES_AT_ONCE = 512


class Objective(Protocol):
    """What to minimise, and how. A frozen dataclass, whose fields tell it from any other."""

    @property
    def num_steps(self) -> int: ...

    @property
    def batch_size(self) -> int: ...

    def optimizer(self) -> optax.GradientTransformation: ...

    def loss(self, params: PyTree, key: Array, step: Array, data: PyTree) -> Array:
        """Returns [] the loss of one episode, which it picks from `data` by `key`."""


class Progress(NamedTuple):
    """All that a run needs to go on. With S runs side by side, all but `step` lead with [S].

    Attributes:
        step: [] the number of updates made.
        params: the current parameters.
        last_good: the latest parameters whose loss and gradient were seen to be finite.
        optimizer_state: optax's state.
        loss_total: [] the sum of the losses since the last log entry.
        best: under early stopping, the parameters of the least held-out loss so far.
    """

    step: Array
    params: PyTree
    last_good: PyTree
    optimizer_state: PyTree
    loss_total: Array
    best: PyTree = None


def usually_at_once() -> int:
    """Returns how many episodes a device of this kind holds at a time."""
    return ACCELERATOR_EPISODES_AT_ONCE if devices.on_accelerator() else CPU_EPISODES_AT_ONCE


def loss_and_gradient(
    objective: Objective, params: PyTree, key: Array, step: Array, data: PyTree, at_once: int
) -> tuple[Array, PyTree]:
    """Returns the batch's mean loss [] and its gradient, whatever the number of devices.

    A device takes its share in rounds of up to `at_once` episodes.
    """
    mesh, size = devices.mesh(), objective.batch_size
    rounds = math.ceil(size / (mesh.size * at_once))
    width = math.ceil(size / (mesh.size * rounds))

    def on_device(indices: Array, params: PyTree, key: Array, step: Array, data: PyTree) -> PyTree:
        def share(params: PyTree, indices: Array) -> Array:
            # Spare places repeat an episode, and count for nothing.
            keys = jax.vmap(jax.random.fold_in, (None, 0))(key, indices % size)
            losses = jax.vmap(objective.loss, (None, 0, None, None))(params, keys, step, data)
            return jnp.where(indices < size, losses, 0).sum() / size

        parts = lax.map(functools.partial(jax.value_and_grad(share), params), indices)
        return lax.psum(jax.tree.map(lambda x: x.sum(axis=0), parts), devices.AXIS)

    everywhere = PartitionSpec()
    return jax.shard_map(
        on_device,
        mesh=mesh,
        in_specs=(PartitionSpec(devices.AXIS), *[everywhere] * 4),
        out_specs=everywhere,
        check_vma=False,
    )(jnp.arange(mesh.size * rounds * width).reshape(-1, width), params, key, step, data)


@functools.partial(jax.jit, static_argnames=("objective", "at_once"), donate_argnames="progress")
def advance(
    objective: Objective,
    progress: Progress,
    key: Array,
    data: PyTree,
    until: Array,
    at_once: int | None = None,
) -> Progress:
    """Makes updates until there have been `until`, or a loss or gradient is not finite.

    S keys make it S runs side by side, and `data` then leads with [S] too. `at_once` is how many
    episodes a device holds at a time, if not the usual number for its kind.
    """
    optimizer = objective.optimizer()
    room = max((at_once or usually_at_once()) // key.size, 1)

    def update(now: Progress, key: Array, data: PyTree) -> tuple[Progress, Array]:
        step_key = jax.random.fold_in(key, now.step)
        loss, gradient = loss_and_gradient(objective, now.params, step_key, now.step, data, room)
        updates, optimizer_state = optimizer.update(gradient, now.optimizer_state, now.params)
        params = optax.apply_updates(now.params, updates)
        finite = jnp.isfinite(loss) & jnp.isfinite(optax.tree.norm(gradient))
        return Progress(
            now.step + 1, params, now.params, optimizer_state, now.loss_total + loss
        ), finite

    if key.ndim:
        axes = Progress._make([None, 0, 0, 0, 0, 0])
        update = jax.vmap(update, (axes, 0, 0), (axes, 0))

    def one_step(carry: tuple[Progress, Array]) -> tuple[Progress, Array]:
        after, finite = update(carry[0], key, data)
        return jax.tree.map(
            functools.partial(jnp.where, finite.all()), after, carry[0]
        ), finite.all()

    return lax.while_loop(
        lambda carry: carry[1] & (carry[0].step < until), one_step, (progress, jnp.array(True))
    )[0]


advance_quickly = compiled("objective", "at_once", donate_argnames="progress")(
    inspect.unwrap(advance)
)


@compiled("objective", brief=True)
def _begin(objective: Objective, params: PyTree, key: Array) -> Progress:
    start = objective.optimizer().init
    state = jax.vmap(start)(params) if key.ndim else start(params)
    return Progress(jnp.int32(0), params, params, state, jnp.zeros(key.shape))


def begin(objective: Objective, params: PyTree, key: Array) -> Progress:
    """Returns the progress before the first update, for one `key` or for S."""
    return jax.device_get(_begin(objective, params, key))
