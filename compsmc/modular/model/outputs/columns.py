"""Columns that are independent given the module, each with an emission of its own."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from compsmc.modular.model.emissions.base import Emission
from compsmc.modular.model.outputs.base import Outputs
from compsmc.modular.model.records import FARTHEST, Cue, Hidden, Params, PyTree, Seen


@dataclasses.dataclass(frozen=True)
class Columns(Outputs):
    """Columns with equal emissions run as one batch, whose parameters lead with [N, columns]."""

    @functools.cached_property
    def _batches(self) -> list[tuple[str, Emission, np.ndarray, np.ndarray]]:
        """Each batch's name, emission and columns [C], and their places in a drive [C, size]."""
        firsts, batches = np.cumsum([0, *(x.size for x in self.emissions)]), []
        for emission in dict.fromkeys(self.emissions):
            columns = np.flatnonzero([x == emission for x in self.emissions])
            places = firsts[columns, None] + np.arange(emission.size)
            batches.append((str(columns[0]), emission, columns, places))
        return batches

    def _map(self, method: str, wide: bool = False, **given: Any) -> Any:
        """Calls an emission's `method` for every column, and lays results out as [D], or [F]."""
        results, order = [], []
        for name, emission, columns, places in self._batches:
            index = {"params": name, "drive": places, "y": columns, "key": columns}
            arguments = [value[index[role]] for role, value in given.items()]
            results.append(jax.vmap(getattr(emission, method))(*arguments))
            order.append(places.ravel() if wide else columns)
        back = np.argsort(np.concatenate(order))
        return jax.tree.map(lambda *x: jnp.concatenate([y.ravel() for y in x])[back], *results)

    def init(self, number: int) -> Params:
        def copies(leaf: Any, count: int) -> Array:
            return jnp.broadcast_to(jnp.asarray(leaf, float), (number, count, *jnp.shape(leaf)))

        return {
            name: jax.tree.map(functools.partial(copies, count=len(columns)), emission.init())
            for name, emission, columns, _ in self._batches
        }

    def score_cells(self, own: Params, drive: Array, y: Array) -> Array:
        """Returns [D] the log-densities of `y` [D] under a module's parameters and `drive` [F]."""
        # NaN would reach the gradient. What stands in for it is the same for all modules, so that
        # terms in y alone, such as a factorial, are worked out once.
        blank = jnp.zeros(drive.shape, drive.dtype)
        usual = jax.lax.stop_gradient(self._map("moments", params=own, drive=blank)[0])
        cells = self._map("log_density", params=own, drive=drive, y=jnp.where(y == y, y, usual))
        return jnp.where(y == y, cells, 0)

    def fed_back(self, y: Array) -> Array:
        missing = jnp.repeat(jnp.isnan(y), np.array([x.size for x in self.emissions]))
        return jnp.where(missing, jnp.nan, self._map("fed_back", True, y=y))

    def _see(self, own: Params, drive: Array, past: Array, y: Array) -> Seen:
        expected, values = self._map("expected", True, params=own, drive=drive), self.fed_back(y)
        values = jnp.where(jnp.isnan(values), expected.clip(-FARTHEST, FARTHEST), values)
        error = (values - expected)[: len(past)].astype(drive.dtype)
        past = self.push_past(values, past).astype(drive.dtype)
        return Seen(past, error, self.score_cells(own, drive, y).sum())

    def _pick(self, params: Params, hidden: Hidden) -> Params:
        return jax.tree.map(lambda x: jnp.asarray(x)[hidden.choice.argmax()], params["noise"])

    def observe(self, params: Params, spread: PyTree, drives: Array, past: Array, y: Array) -> Seen:
        return jax.vmap(self._see, (0, 0, None, None))(params["noise"], drives, past, y)

    def moments(self, params: Params, hidden: Hidden, cue: Cue) -> tuple[Array, Array]:
        return self._map("moments", params=self._pick(params, hidden), drive=hidden.drive)

    def draw(self, key: Array, params: Params, hidden: Hidden, cue: Cue) -> tuple[Array, Seen]:
        own, keys = self._pick(params, hidden), jax.random.split(key, len(self.emissions))
        y = self._map("draw", key=keys, params=own, drive=hidden.drive).astype(hidden.drive.dtype)
        seen = self._see(own, hidden.drive, hidden.seen.past, y)
        return y, seen._replace(past=seen.past.clip(-FARTHEST, FARTHEST))
