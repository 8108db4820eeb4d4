"""The paper's control: one GRU for all tasks, which may be told which task an episode is from."""

import dataclasses
import functools
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.typing import ArrayLike

from compsmc.data import rules
from compsmc.modular.model.cells import xavier
from compsmc.modular.model.records import Params
from compsmc.training.loop import train

UNITS = 224


class Examples(NamedTuple):
    """Episodes with any leading axes.

    Attributes:
        ys: [..., T, D], NaN in the padding.
        inputs: [..., T, U]
        tasks: [...] each episode's row of the identity weights.
    """

    ys: Array
    inputs: Array
    tasks: Array


def examples(rng: np.random.Generator, tasks: np.ndarray, rows: np.ndarray) -> Examples:
    """Returns a fresh episode of the rule task `tasks[row]` for each of `rows` [...]."""
    data = rules.episodes(rng, tasks[rows.ravel()])
    ys, inputs = (jnp.asarray(x.reshape(*rows.shape, *x.shape[1:]), "float32") for x in data[:2])
    return Examples(ys, inputs, jnp.asarray(rows, "int32"))


@functools.partial(jax.jit, static_argnames=("size", "num_tasks", "gain", "units"))
def init(key: Array, size: int, num_tasks: int, gain: float = 1, units: int = UNITS) -> Params:
    """Returns parameters for `size` inputs and outputs. A task's identity is a row of `tasks`."""
    keys = jax.random.split(key, 5)
    loops = [jax.nn.initializers.orthogonal(gain)(key, (units, units)) for key in keys[:3]]
    return {
        "tasks": jnp.zeros((num_tasks, 3 * units)),
        "input": xavier(gain)(keys[3], (size, 3 * units), jnp.float32),
        "bias": jnp.zeros(3 * units),
        "recurrent": jnp.concatenate(loops, axis=1),
        "start": jnp.zeros(units),
        "readout": xavier(gain)(keys[4], (units, size), jnp.float32),
        "offset": jnp.zeros(size),
    }


@jax.default_matmul_precision("highest")
def unroll(
    params: Params, inputs: Array, identity: ArrayLike, nudges: Array | None = None
) -> tuple[Array, Array]:
    """Returns the outputs [T, D], and the states [T, units] before each step.

    This is Flax's `GRUCell` with its three recurrent products as one, and all that does not depend
    on the state moved out of the loop.

    Args:
        params: as from `init`.
        inputs: [T, U]
        identity: [3 * units] the task's part of the drive.
        nudges: [T, 3 * units] added to the recurrent products, to take the gradient by them.
    """

    def step(before: Array, now: tuple[Array, Array | None]) -> tuple[Array, tuple[Array, Array]]:
        drive, nudge = now
        product = before @ params["recurrent"] + (0 if nudge is None else nudge)
        given, fed_back = jnp.split(drive, 3), jnp.split(product, 3)
        reset, keep = (jax.nn.sigmoid(given[i] + fed_back[i]) for i in (0, 1))
        after = keep * before + (1 - keep) * jnp.tanh(given[2] + reset * fed_back[2])
        return after, (before, after)

    drives = inputs @ params["input"] + params["bias"] + identity
    befores, afters = lax.scan(step, params["start"], (drives, nudges))[1]
    return afters @ params["readout"] + params["offset"], befores


def outputs(params: Params, inputs: Array, identity: ArrayLike) -> Array:
    """Returns the outputs [T, D] of `unroll`."""
    return unroll(params, inputs, identity)[0]


def squared_error(predictions: Array, ys: Array) -> Array:
    """Returns [] the mean squared error over the entries of `ys` [T, D] that are not NaN."""
    seen = ~jnp.isnan(ys)
    return jnp.square(seen * (predictions - jnp.nan_to_num(ys))).sum() / seen.sum()


def error(params: Params, episode: Examples) -> Array:
    """Returns [] the mean squared error on one episode."""
    predictions = outputs(params, episode.inputs, params["tasks"][episode.tasks])
    return squared_error(predictions, episode.ys)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pretraining:
    """A training objective: the error on episodes of the training tasks.

    Its data are `Examples` [tasks, episodes, ...].

    Attributes:
        num_steps, batch_size: the budget.
        learning_rate: Adam's rate.
        decay: whether the rate warms up and then falls to zero.
    """

    num_steps: int = 2500
    batch_size: int = 64
    learning_rate: float = 5e-3
    decay: bool = True

    def optimizer(self) -> optax.GradientTransformation:
        rate = optax.constant_schedule(self.learning_rate)
        if self.decay:
            warming = self.num_steps // 20
            rate = optax.warmup_cosine_decay_schedule(0, rate(0), warming, self.num_steps)
        return optax.chain(optax.clip_by_global_norm(1), optax.adam(rate))

    def loss(self, params: Params, key: Array, step: Array, data: Examples) -> Array:
        task, episode = jax.random.randint(key, (2,), 0, jnp.array(data.tasks.shape))
        return error(params, jax.tree.map(lambda x: x[task, episode], data))


def pool(rng: np.random.Generator, tasks: np.ndarray, count: int) -> Examples:
    """Returns [tasks, episodes, ...]: about `count` episodes, shared evenly among `tasks`."""
    rows = np.arange(len(tasks))[:, None].repeat(-(-count // len(tasks)), axis=1)
    return examples(rng, tasks, rows)


def pretrain(
    objective: Pretraining, params: Params, data: Examples, seed: int, checkpoints: Path
) -> Params:
    """Trains on `data`, from `pool`. The name of the folder `checkpoints` labels the progress."""
    key, label = jax.random.key(seed), checkpoints.name
    return train(key, objective, params, data, checkpoint_dir=checkpoints, label=label)[0]
