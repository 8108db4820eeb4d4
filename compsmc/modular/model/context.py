"""A classifier of the last frames, whose votes take the weight that tempering leaves.

A module that predicts a frame from the one before hardly sees how high or how lively the signal has
been of late, though people often label by just that. The votes are no density of y, so they steer
labels and never count in a likelihood.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from compsmc.modular.model.records import Params

SPANS = (1.1, 4.0, 16.0)  # in frames, of exponential windows
_WEIGHT, _DOUBT, _FARTHEST, _RIDGE = 1 / 6, 0.01, 5.0, 0.3


def describe_context(ys: Any, first: Any, sums: Array | None = None) -> tuple[Array, Array]:
    """Returns the last running sums, and [T, F] each column's recent means and deviations.

    `ys` [T, D] may have gaps. The windows begin anew at `first` [T], or else go on from `sums`.
    """
    kept = 1 - 1 / jnp.array(SPANS, ys.dtype)[:, None, None]

    def step(sums: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        seen, y = ~jnp.isnan(now[0]), jnp.nan_to_num(now[0]).clip(-_FARTHEST, _FARTHEST)
        sums = ~now[1] * kept * sums + jnp.stack([seen, y, y**2])
        mean, square = jnp.unstack(sums[:, 1:] / (sums[:, :1] + 1e-9), axis=1)
        return sums, jnp.append(mean, jnp.sqrt((square - mean**2).clip(1e-4)))

    blank = jnp.zeros((len(SPANS), 3, ys.shape[1]), ys.dtype)
    return lax.scan(step, blank if sums is None else sums, (ys, first))


def fit_context(features: np.ndarray, weights: np.ndarray) -> Params:
    """Returns Fisher's linear discriminant of `features` [S, F], for the labels `weights` [S, N].

    It is shrunk strongly, since every animal differs a little. On new ones, training on the labels'
    conditional likelihood did no better.
    """
    counts = weights.sum(axis=0, dtype=float) + 1e-9  # a fold may lack a label, or all
    centre = features.sum(axis=0, dtype=float) / counts.sum()
    means = weights.T @ (centred := features - centre) / counts[:, None]
    total = centred.T @ centred
    within = total - (means.T * counts) @ means + np.diag(_RIDGE * np.diag(total) + 1e-3)
    kernel = np.linalg.solve(within / counts.sum(), means.T).T
    bias = np.log(counts) - np.sum(kernel * (means / 2 + centre), axis=1)
    return {"kernel": np.float32(kernel), "bias": np.float32(bias)}


@jax.default_matmul_precision("highest")
def cast_votes(params: Params, features: Array, ys: Array) -> Array:
    """Returns [T, N] the nats for each module. A step of `ys` [T, D] that is unobserved has 0."""
    chances = jax.nn.softmax(features @ params["kernel"].T + params["bias"])
    return _WEIGHT * jnp.log(chances + _DOUBT) * ~jnp.isnan(ys).all(axis=1, keepdims=True)
