"""Compiled optimiser steps, with the batch spread over all devices."""

import functools
import math
from typing import Any, NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec

PyTree: TypeAlias = Any

# An accelerator could take more, but this keeps the paper's 250 particles within 2 GB on a CPU.
_EPISODES_AT_ONCE = 64


class Objective(Protocol):
    """What to minimise, and how. Hashable, with a `repr` that tells it from any other."""

    @property
    def num_steps(self) -> int: ...

    @property
    def batch_size(self) -> int: ...

    def optimizer(self) -> optax.GradientTransformation: ...

    def loss(self, params: PyTree, key: Array, step: Array, data: PyTree) -> Array:
        """Returns [] the loss of one episode, which it picks from `data` by `key`."""


class Progress(NamedTuple):
    """All that a run needs to go on.

    Attributes:
        step: [] the number of updates made.
        params: the current parameters.
        last_good: the latest parameters whose loss and gradient were seen to be finite.
        optimizer_state: optax's state.
        loss_total: [] the sum of the losses since the last log entry.
    """

    step: Array
    params: PyTree
    last_good: PyTree
    optimizer_state: PyTree
    loss_total: Array


def loss_and_gradient(
    objective: Objective, params: PyTree, key: Array, step: Array, data: PyTree
) -> tuple[Array, PyTree]:
    """Returns the batch's mean loss [] and its gradient, whatever the number of devices."""
    mesh = Mesh(np.array(jax.devices()), ("episodes",))
    size = objective.batch_size
    rounds = math.ceil(size / (mesh.size * _EPISODES_AT_ONCE))
    width = math.ceil(size / (mesh.size * rounds))

    def on_device(indices: Array, params: PyTree, key: Array, step: Array, data: PyTree) -> PyTree:
        def share(params: PyTree, indices: Array) -> Array:
            # Spare places repeat an episode, and count for nothing.
            keys = jax.vmap(jax.random.fold_in, (None, 0))(key, indices % size)
            losses = jax.vmap(objective.loss, (None, 0, None, None))(params, keys, step, data)
            return jnp.where(indices < size, losses, 0).sum() / size

        parts = lax.map(functools.partial(jax.value_and_grad(share), params), indices)
        return lax.psum(jax.tree.map(lambda x: x.sum(axis=0), parts), "episodes")

    everywhere = PartitionSpec()
    return jax.shard_map(
        on_device,
        mesh=mesh,
        in_specs=(PartitionSpec("episodes"), *[everywhere] * 4),
        out_specs=everywhere,
        check_vma=False,
    )(jnp.arange(mesh.size * rounds * width).reshape(-1, width), params, key, step, data)


@functools.partial(jax.jit, static_argnames="objective")
def advance(
    objective: Objective, progress: Progress, key: Array, data: PyTree, until: Array
) -> Progress:
    """Makes updates until there have been `until`, or a loss or gradient is not finite."""
    optimizer = objective.optimizer()

    def one_step(carry: tuple[Progress, Array]) -> tuple[Progress, Array]:
        now, _ = carry
        step_key = jax.random.fold_in(key, now.step)
        loss, gradient = loss_and_gradient(objective, now.params, step_key, now.step, data)
        updates, optimizer_state = optimizer.update(gradient, now.optimizer_state, now.params)
        params = optax.apply_updates(now.params, updates)
        finite = jnp.isfinite(loss) & jnp.isfinite(optax.tree.norm(gradient))
        after = Progress(now.step + 1, params, now.params, optimizer_state, now.loss_total + loss)
        return jax.tree.map(functools.partial(jnp.where, finite), after, now), finite

    return lax.while_loop(
        lambda carry: carry[1] & (carry[0].step < until), one_step, (progress, jnp.array(True))
    )[0]
