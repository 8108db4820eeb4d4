"""Modules with any emission, fitted from nothing but its log-density.

The M step is a few steps of Rprop (Riedmiller and Braun 1993), which needs no learning rate. A
module is a change from the pooled fit, in units in which the prior is a multiple of the identity.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from compsmc.modular.model.outputs.columns import Columns
from compsmc.modular.model.records import Chain, Params, PyTree
from compsmc.modular.starts.regression import Modules, Regression
from compsmc.training.compiling import compiled

_STEPS_POOLED, _STEPS_FIRST, _STEPS_LATER = 100, 16, 2
_RPROP = optax.scale_by_rprop(0.1, eta_plus=1.3, min_step_size=2e-3, max_step_size=1.0)
_LARGEST_UNIT = 3.0
_MOST_DEVIATIONS = 64


class _Data(NamedTuple):
    """Features [S, P], ys [S, D], the pooled (weights, own), and the drives' units [F]."""

    features: Any
    ys: Any
    pooled: PyTree
    units: Any


def _add_change(data: _Data, change: Array) -> tuple[Array, Params]:
    weights, own = ravel_pytree(data.pooled)[1](change)
    return jax.tree.map(jnp.add, data.pooled, (weights * data.units, own))


_add_changes = compiled(brief=True)(jax.vmap(_add_change, (None, 0)))


def _score_cells(outputs: Columns, data: _Data, change: Array) -> Array:
    weights, own = _add_change(data, change)
    return jax.vmap(outputs.score_cells, (None, 0, 0))(own, data.features @ weights, data.ys)


@compiled("outputs")
@jax.default_matmul_precision("highest")
def _climb(
    outputs: Columns, data: _Data, prior: Array, state: PyTree, weights: Array, steps: Array
) -> tuple[PyTree, Array]:
    """Returns the changes [N, K] with Rprop's state, and log-densities in the shape of `weights`.

    That is [N, S, D] for cells, or [N, S, 1] for frames.
    """
    each = jax.vmap(functools.partial(_score_cells, outputs, data))

    def step(_: Array, now: PyTree) -> PyTree:
        gradient = jax.grad(lambda x: jnp.sum(weights * each(x)))(now[0])
        # optax's own updates lag a step behind those in its state.
        after = _RPROP.update(jnp.nan_to_num(gradient - prior * now[0]), now[1])[1]
        return now[0] + after.prev_updates, after

    state = lax.fori_loop(0, steps, step, state)
    return state, each(state[0]).reshape(*weights.shape, -1).sum(axis=-1)


@compiled("outputs", brief=True)
@jax.default_matmul_precision("highest")
def _differentiate(outputs: Columns, data: _Data, change: Array, signs: Array) -> PyTree:
    """Returns one module's parameters, and its log-densities' slopes [S, F] in the drive.

    Also [F] their mean curvature, by Hutchinson's estimate from the random `signs` [S, F].
    """
    weights, own = _add_change(data, change)

    def total(drives: Array) -> Array:
        return jax.vmap(outputs.score_cells, (None, 0, 0))(own, drives, data.ys).sum()

    scores, bends = jax.jvp(jax.grad(total), (data.features @ weights,), (signs,))
    return (weights, own), scores, jnp.abs(jnp.mean(signs * bends, axis=0))


class GradientSteps(Regression):
    """Takes an emission for each column. Missing cells are not scored.

    Without features, only a column's distinct values are scored, each weighted by all its cells.
    """

    iterations, rounds = 14, 20

    def __post_init__(self) -> None:
        super().__post_init__()
        self.outputs = outputs = Columns(self.emission, 0)
        features, ys = self.features, np.where(self.usable[:, None], self.frames.ys, np.nan)
        (count, size), self.cells = ys.shape, None
        blank = np.zeros((features.shape[1], outputs.size), np.float32)
        own = jax.tree.map(lambda x: np.asarray(x, np.float32)[0], outputs.init(1))
        whole = self.data = _Data(np.float32(features), np.float32(ys), (blank, own), blank[0] + 1)
        if features.shape[1] == 1:
            values, places = zip(*(np.unique(x, return_inverse=True) for x in ys.T), strict=True)
            table = np.full((-(-max(map(len, values)) // 16) * 16, size), np.nan, np.float32)
            for column, some in zip(table.T, values, strict=True):
                column[: len(some)] = some
            cells = np.ravel(size * np.array(places).T + range(size), "F")
            entries = np.ones(ys.size, np.float32), (np.tile(np.arange(count), size), cells)
            self.cells = scipy.sparse.csr_array(entries, (count, table.size))
            constant = np.full_like(table[:, :1], features.max())
            self.data = whole._replace(features=constant, ys=table)
        change = self._step(self.fitted[:, None], 0.1, None, _STEPS_POOLED)[0][0]
        signs = np.float32(np.random.default_rng(0).choice([-1, 1], self.filled.shape))
        pooled, scores, bends = jax.device_get(_differentiate(outputs, whole, change[0], signs))
        units = (bends + _LARGEST_UNIT**-2) ** -0.5
        self.data = jax.device_put(self.data._replace(pooled=pooled, units=units))
        self.scores = scores * units

    def _step(self, weights: np.ndarray, prior: float, state: PyTree, steps: int) -> Any:
        """Returns the next state, and the log-densities [S, N or more]."""
        # Spare modules, so that models of like size share compiled code.
        weights = np.pad(np.float32(weights.T), ((0, -weights.shape[1] % 4), (0, 0)))
        if state is None:
            size = sum(np.size(leaf) for leaf in jax.tree.leaves(self.data.pooled))
            zeros = np.zeros((len(weights), size), np.float32)
            state = zeros, jax.device_get(_RPROP.init(zeros))
        weights = weights if self.cells is None else weights @ self.cells
        weights = weights.reshape(len(weights), len(self.data.ys), -1)
        given = self.data, np.float32(prior), state, weights
        state, scores = jax.device_get(_climb(self.outputs, *given, np.int32(steps)))
        scores = scores.reshape(len(scores), -1).T
        return state, scores if self.cells is None else self.cells @ scores

    def fit(self, weights: np.ndarray, pseudo_frames: float, state: PyTree = None) -> Modules:
        steps, number = _STEPS_LATER if state else _STEPS_FIRST, weights.shape[1]
        state, log_densities = self._step(weights, pseudo_frames, state, steps)
        occam = state[0].shape[1] * np.log1p(weights.sum(axis=0) / pseudo_frames).sum() / 2
        log_prior = -pseudo_frames * np.sum(state[0] ** 2) / 2
        return Modules(log_densities[:, :number], state, log_prior, occam)

    def build_chain(self, modules: Modules, transitions: np.ndarray) -> Chain:
        changes = modules.state[0][: modules.log_densities.shape[1]]
        weights, own = jax.device_get(_add_changes(self.data, changes))
        return Chain(self.whitening @ weights, None, transitions, None, own)

    def list_deviations(self) -> list[np.ndarray]:
        inputs = self.frames.inputs
        some = self.scores[:, None, : _MOST_DEVIATIONS // max(inputs.shape[1], 1) + 1]
        return [self.scores, (inputs[..., None] * some).reshape(len(inputs), -1)]
