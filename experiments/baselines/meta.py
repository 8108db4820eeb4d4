"""Pretraining for adaptation: MAML (Finn et al. 2017) and MLDG (Li et al. 2018).

Both differentiate through their inner step, second derivatives included. One call of `loss` is a
whole inner problem, so `batch_size` counts those.
"""

import dataclasses

import jax
import optax
from jax import Array

from compsmc.modular.model.records import Params

from .gru import Examples, Pretraining, error


def _mean_error(params: Params, data: Examples, tasks: Array, key: Array) -> Array:
    """Returns [] the mean error on one episode of each of `tasks` [B]."""
    episodes = jax.random.randint(key, tasks.shape, 0, data.tasks.shape[1])
    batch = jax.tree.map(lambda x: x[tasks, episodes], data)
    return jax.vmap(error, (None, 0))(params, batch).mean()


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Inner(Pretraining):
    """Has an inner step of plain gradient descent at `inner_rate`, on `episodes` episodes."""

    inner_rate: float = 0.03
    episodes: int = 8

    def stepped(self, params: Params, gradient: Params) -> Params:
        return optax.tree.add_scale(params, -self.inner_rate, gradient)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Maml(_Inner):
    """The error on a task, after one step on other episodes of the same task."""

    def loss(self, params: Params, key: Array, step: Array, data: Examples) -> Array:
        task_key, support_key, query_key = jax.random.split(key, 3)
        tasks = jax.random.randint(task_key, (1,), 0, len(data.tasks)).repeat(self.episodes)
        gradient = jax.grad(_mean_error)(params, data, tasks, support_key)
        return _mean_error(self.stepped(params, gradient), data, tasks, query_key)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mldg(_Inner):
    """The error on some tasks, plus the error on others after one step on the first."""

    def loss(self, params: Params, key: Array, step: Array, data: Examples) -> Array:
        task_key, seen_key, unseen_key = jax.random.split(key, 3)
        seen, unseen = jax.random.choice(task_key, len(data.tasks), (2, self.episodes), False)
        before, gradient = jax.value_and_grad(_mean_error)(params, data, seen, seen_key)
        return (before + _mean_error(self.stepped(params, gradient), data, unseen, unseen_key)) / 2
