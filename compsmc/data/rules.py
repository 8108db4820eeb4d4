"""The rule task: y_t = S(y_{t-1}) + x_t, where S shifts the entries of a vector (equation 9)."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

NUM_OPERATIONS = 6
DURATIONS = np.array([3, 3, 4, 4, 5, 5])


class Labelled(NamedTuple):
    """B episodes, padded to T steps.

    Attributes:
        ys: [B, T, D] outputs, NaN in the padding.
        inputs: [B, T, D] inputs, or None.
        paths: [B, T] the true operation of each step, -1 in the padding. For evaluation only.
        lengths: [B]
    """

    ys: np.ndarray
    inputs: Any
    paths: np.ndarray
    lengths: np.ndarray


def shifts(size: int = NUM_OPERATIONS) -> np.ndarray:
    """Returns [size, size, size]: row i of matrix s is what operation s makes of unit vector i."""
    return np.stack([np.roll(np.eye(size), s, axis=1) for s in range(size)])


def split_tasks(
    rng: np.random.Generator, num_operations: int = NUM_OPERATIONS
) -> tuple[np.ndarray, np.ndarray]:
    """Returns training tasks [120, 3] and test tasks [30, 3], if there are 6 operations.

    No operation follows itself, and a fifth of the tasks are held out.
    """
    triples = itertools.product(range(num_operations), repeat=3)
    tasks = rng.permutation([(a, b, c) for a, b, c in triples if a != b != c])
    held_out = len(tasks) // 5
    return tasks[held_out:], tasks[:held_out]


def chain_tasks(rng: np.random.Generator, tasks: np.ndarray, count: int, links: int) -> np.ndarray:
    """Returns [count, 3 * links]: `links` of `tasks` in a row, with no operation repeated."""
    chains = tasks[rng.integers(len(tasks), size=count)]
    for _ in range(links - 1):
        allowed = chains[:, -1:] != tasks[:, 0]
        chosen = np.argmax(rng.random(allowed.shape) * allowed, axis=1)
        chains = np.concatenate([chains, tasks[chosen]], axis=1)
    return chains


def episodes(
    rng: np.random.Generator,
    tasks: np.ndarray,
    operations: np.ndarray | None = None,
    durations: np.ndarray = DURATIONS,
    squash: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Labelled:
    """Returns one episode, with fresh inputs, of each of `tasks` [B, segments].

    The defaults give the paper's task. Otherwise y_t = squash(y_{t-1} @ operations[s]) + x_t, for
    `operations` [N, D, D] that last `durations` [N].
    """
    return along(rng, unroll(tasks, durations)[0], operations, squash)


def unroll(tasks: np.ndarray, durations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each step's operation [B, T], -1 in the padding, and the steps since it began."""
    ends = np.cumsum(durations[tasks], axis=1)
    steps = np.arange(durations.max() * tasks.shape[1])
    segment = (steps[:, None] >= ends[:, None, :-1]).sum(axis=-1)
    real = steps < ends[:, -1:]
    ages = steps - np.take_along_axis(ends - durations[tasks], segment, axis=1)
    return np.where(real, np.take_along_axis(tasks, segment, axis=1), -1), ages * real


def along(
    rng: np.random.Generator,
    paths: np.ndarray,
    operations: np.ndarray | None = None,
    squash: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Labelled:
    """Returns one episode for each of `paths` [B, T], which are -1 in the padding."""
    operations = shifts() if operations is None else operations
    inputs = rng.standard_normal((*paths.shape, operations.shape[-1]))
    ys = inputs.copy()
    for t in range(1, paths.shape[1]):
        moved = np.einsum("bi,bij->bj", ys[:, t - 1], operations[paths[:, t]])
        ys[:, t] += squash(moved) if squash else moved
    ys[paths < 0] = np.nan
    return Labelled(ys, inputs, paths, (paths >= 0).sum(axis=1))


def sparsify(rng: np.random.Generator, data: Labelled, probability: float = 0.25) -> Labelled:
    """Keeps each step's feedback with `probability`, and the last step's always."""
    seen = rng.random(data.paths.shape) < probability
    seen[np.arange(len(seen)), data.lengths - 1] = True
    return data._replace(ys=np.where(seen[..., None], data.ys, np.nan))


def transitions() -> np.ndarray:
    """Returns [5, 6, 6]: p(next operation | operation i has run k + 1 times) at [k, i].

    A row is NaN where the operation never runs that long.
    """
    repeats = np.arange(1, DURATIONS.max() + 1)[:, None, None]
    stay = np.eye(NUM_OPERATIONS)
    rows = np.where(repeats < DURATIONS[:, None], stay, (1 - stay) / (NUM_OPERATIONS - 1))
    return np.where(repeats > DURATIONS[:, None], np.nan, rows)


def drawn(key: Array, path: Array) -> tuple[Array, Array]:
    """Returns ys and inputs [T, 6] as `along` does, for one `path` [T], in compiled code."""
    inputs = jax.random.normal(key, (len(path), NUM_OPERATIONS))

    def step(y: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        y = jnp.roll(y, now[0]) + now[1]
        return y, y

    ys = lax.scan(step, jnp.zeros_like(inputs[0]), (path, inputs))[1]
    return jnp.where(path[:, None] < 0, jnp.nan, ys), inputs
