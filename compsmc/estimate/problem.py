"""A model, its data and its free parameters. One series is a panel of one."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from compsmc import filter as smc
from compsmc.estimate.panels import Panel, stack_series
from compsmc.estimate.parameters import (
    PyTree,
    Space,
    describe,
    is_array,
    leaf_name,
    list_rules,
    step_name,
)
from compsmc.training.devices import on_accelerator, spread

_STATIC = {"static": True}
_OPTIONS = ("method", "resample", "ess_threshold", "checkpoint", "partial_gradient")
_ROWS_ON_ACCELERATOR = 64


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problem:
    """The data are leaves, so that new data of the same shapes compile nothing.

    Attributes:
        base: the parameters as given, which supply the fixed ones.
        ys, inputs: [U, T, ...]
        live: [U, T] false for padding.
        blocks: [U, p] the coordinates, among all P, on which each series depends.
        space: of all P coordinates.
        local: of the p that one series sees.
        own: for each leaf of `base`, whether it has a row for each series.
        options: for `smc.run`.
    """

    base: PyTree
    ys: PyTree
    inputs: PyTree
    live: Array
    blocks: Array
    model: smc.Model = dataclasses.field(metadata=_STATIC)
    space: Space = dataclasses.field(metadata=_STATIC)
    local: Space = dataclasses.field(metadata=_STATIC)
    own: tuple[bool, ...] = dataclasses.field(metadata=_STATIC)
    options: tuple[tuple[str, Any], ...] = dataclasses.field(metadata=_STATIC)

    def params(self, vectors: Any) -> PyTree:
        """Returns the parameters [..., *] that `vectors` [..., P] stand for."""
        return self.space.place(self.space.constrain(vectors), self.base)

    def unit_params(self, unit: Array | int, vector: Array) -> PyTree:
        """Returns what the model sees in series `unit`, for its coordinates `vector` [p]."""
        return self.local.place(self.local.constrain(vector), _take_row(self.base, self.own, unit))

    @property
    def steps(self) -> np.ndarray:
        """[P] how many steps, of all the series, depend on each coordinate."""
        steps = np.zeros(self.space.moving.size)
        np.add.at(steps, np.asarray(self.blocks), np.asarray(self.live).sum(axis=1, keepdims=True))
        return steps

    def series(self, unit: Array | int) -> tuple[PyTree, PyTree, Array]:
        """Returns the ys, inputs and live flags [T, ...] of series `unit`."""
        return jax.tree.map(lambda x: x[unit], (self.ys, self.inputs, self.live))

    def run(self, key: Array, unit: Array, vector: Array, number: int, **more: Any) -> smc.Result:
        """Filters series `unit` with `number` particles, at its coordinates `vector` [p]."""
        ys, inputs, live = self.series(unit)
        options: Any = dict(self.options, inputs=inputs, observed=live, mean=False, **more)
        return smc.run(key, self.model, self.unit_params(unit, vector), ys, number, **options)

    def over_units(self, function: Callable[..., PyTree], key: Array, vectors: Array) -> PyTree:
        """Returns [B, U, ...] `function(key, unit, vector [p])` for each of `vectors` [B, P]."""
        count, (units, size) = len(vectors), self.blocks.shape
        found = over_rows(
            lambda row, vector: function(jax.random.fold_in(key, row), row % units, vector),
            jnp.arange(count * units),
            vectors[:, self.blocks].reshape(-1, size),
        )
        return jax.tree.map(lambda x: x.reshape(count, units, *x.shape[1:]), found)


def over_rows(function: Callable[..., PyTree], *rows: PyTree) -> PyTree:
    """Maps `function` over `rows` [B, ...], which the devices share out."""

    def share(*own: PyTree) -> PyTree:
        # On a CPU one filter at a time is faster: it stays in the cache, and can skip resampling.
        size = min(len(jax.tree.leaves(own)[0]), _ROWS_ON_ACCELERATOR) if on_accelerator() else None
        return lax.map(lambda row: function(*row), own, batch_size=size)

    return spread(share)(*rows)


def _take_row(params: PyTree, own: tuple[bool, ...], unit: Array | int) -> PyTree:
    leaves, structure = jax.tree.flatten(params)
    return jax.tree.unflatten(
        structure, [x[unit] if mine else x for x, mine in zip(leaves, own, strict=True)]
    )


def _find_own_leaves(params: PyTree, panel: Panel) -> tuple[bool, ...]:
    names = [panel.own] if isinstance(panel.own, str) else list(panel.own)
    pairs = jax.tree.leaves_with_path(params)
    tops = [step_name(path[0]) if path else None for path, _ in pairs]
    if unknown := [name for name in names if name not in tops]:
        raise ValueError(f"The panel's `own` names {unknown[0]!r}, which `params` lacks.")
    for top, (path, leaf) in zip(tops, pairs, strict=True):
        if top in names and np.shape(leaf)[:1] != (len(panel.ys),):
            raise ValueError(
                f"{leaf_name(path)} needs a row for each of the {len(panel.ys)} series, but it "
                f"has shape {np.shape(leaf)}."
            )
    return tuple(top in names for top in tops)


def pose(
    model: smc.Model,
    params: PyTree,
    ys: PyTree,
    inputs: PyTree,
    constraints: Any,
    options: Mapping[str, Any] | None,
) -> Problem:
    """Checks the user's arguments, and gathers them. `constraints` may be a `Space`."""
    if not isinstance(model, smc.Model):
        raise TypeError(f"`model` must be a compsmc.filter.Model, not {type(model).__name__}.")
    if unknown := sorted(set(options or ()) - set(_OPTIONS)):
        raise ValueError(f"`filter_options` takes {list(_OPTIONS)}, not {unknown[0]!r}.")
    if isinstance(ys, Panel) and inputs is not None:
        raise ValueError("A panel holds its own inputs: write Panel(ys, inputs).")
    panel = ys if isinstance(ys, Panel) else Panel([ys], [inputs])
    ys, inputs, lengths = stack_series(panel)
    live = np.arange(lengths.max()) < lengths[:, None]
    if all(np.isnan(leaf).all() for leaf in jax.tree.leaves(ys)):
        raise ValueError("`ys` has no observed value.")
    rules = constraints.rules if isinstance(constraints, Space) else list_rules(params, constraints)
    space, base = describe(params, rules)
    own = _find_own_leaves(base, panel)
    local, _ = describe(_take_row(base, own, 0), rules)
    floats = jax.tree.map(lambda x: jnp.zeros(x.shape) if is_array(x) else x, base)
    places = space.place(jnp.arange(len(space.names), dtype=float), floats)
    entries = [local.pick(_take_row(places, own, unit))[local.moving] for unit in range(len(live))]
    arrays = jax.tree.map(jnp.asarray, (ys, inputs, live, space.moving.searchsorted(entries)))
    # A model that can list its choices does so by default.
    settings = {"method": "expand" if model.expand else "bootstrap", **(options or {})}
    return Problem(base, *arrays, model, space, local, own, tuple(sorted(settings.items())))  # type: ignore[call-arg]
