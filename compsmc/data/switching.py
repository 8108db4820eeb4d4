"""Synthetic recordings, whose modules are damped rotations with noise of their own."""

from typing import Any

import jax
import numpy as np
from jax import lax
from scipy.linalg import expm


def recording(
    rng: np.random.Generator, frames: int, columns: int, modules: int, segment_length: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns ys [frames, columns] and their modules [frames].

    A segment lasts from half to one and a half `segment_length`. Half of the noise is left over
    from the frame before, so that, as on real data, an AR-HMM is not the right model.
    """
    count = int(2 * frames / segment_length) + 2
    order = rng.integers(1, modules, count).cumsum() % modules
    durations = np.ceil(segment_length * rng.uniform(0.5, 1.5, count)).astype(int)
    path = order.repeat(durations)[:frames]
    turns, mixing = rng.standard_normal((2, modules, columns, columns)) / np.sqrt(columns)
    carries = jax.numpy.asarray(0.9 * expm(0.15 * (turns - turns.mT)))
    noise = rng.standard_normal((frames + 1, columns), np.float32)
    drive = noise[1:] + 0.5 * noise[:-1]
    for module, own in enumerate(0.5 * (np.eye(columns) + 0.3 * mixing)):
        drive[path == module] = drive[path == module] @ own + 0.1 * rng.standard_normal(columns)

    def step(y: jax.Array, now: Any) -> tuple[jax.Array, jax.Array]:
        return (y @ carries[now[0]] + now[1]).astype(y.dtype), y

    ys = lax.scan(step, drive[0], (np.roll(path, -1), np.roll(drive, -1, axis=0)))[1]
    return np.array(ys, float), path
