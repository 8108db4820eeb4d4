"""Completes frames for EM: by straight lines at first, and later by draws from the AR-HMM."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from compsmc.modular.gaps import smooth
from compsmc.modular.noise import Dynamics
from compsmc.modular.switching.em import Chain, Frames

_BLOCK = 512


def interpolated(frames: Frames) -> np.ndarray:
    """Returns `frames.ys` [S, D] with each gap bridged. A stretch without a column has 0 there."""
    filled = np.nan_to_num(frames.ys)
    edges = np.append(np.flatnonzero(frames.first), len(filled))
    seen = ~np.isnan(frames.ys)
    counts = np.add.reduceat(seen, edges[:-1], dtype=int)
    for stretch, column in np.argwhere((counts > 0) & (counts < np.diff(edges)[:, None])):
        rows = np.arange(*edges[stretch : stretch + 2])
        held = rows[seen[rows, column]]
        filled[rows, column] = np.interp(rows, held, filled[held, column])
    return filled


@jax.jit
def _draw(linear: Dynamics, *blocks: Array) -> Array:
    return lax.map(lambda block: smooth(linear, *block)[0], blocks)


def drawn(rng: np.random.Generator, frames: Frames, chain: Chain, path: np.ndarray) -> np.ndarray:
    """Returns `frames.ys` [S, D] with its gaps drawn from their posterior, given `path` [S]."""
    (count, size), inputs = frames.ys.shape, frames.inputs.shape[1]
    offsets = chain.weights[path, -1]
    for module, weights in enumerate(chain.weights):
        offsets[path == module] += frames.inputs[path == module] @ weights[:inputs]
    parts = chain.weights[:, inputs:-1], chain.covariance, chain.before
    linear = Dynamics(*(jnp.asarray(part, jnp.float32) for part in parts))

    def blocks(values: np.ndarray, padding: float = 0) -> np.ndarray:
        spare = [(0, -count % _BLOCK)] + [(0, 0)] * (values.ndim - 1)
        return np.pad(values, spare, constant_values=padding).reshape(-1, _BLOCK, *values.shape[1:])

    first = blocks(frames.first, True) | (np.arange(_BLOCK) == 0)
    ys, offsets = blocks(frames.ys.astype(np.float32), np.nan), blocks(offsets.astype(np.float32))
    draws = rng.standard_normal(ys.shape, np.float32)
    found = np.asarray(_draw(linear, blocks(path), offsets, ys, first, draws))
    return np.nan_to_num(found.reshape(-1, size)[:count])
