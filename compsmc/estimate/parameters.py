"""Parameters as one unconstrained vector, in which searches and samplers move freely."""

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from compsmc import filter as smc

PyTree: TypeAlias = Any
Bounds: TypeAlias = tuple[float, float] | None  # None is fixed

_NAMED: dict[str | None, Bounds] = {
    None: (-math.inf, math.inf),
    "positive": (0.0, math.inf),
    "fixed": None,
}


@dataclasses.dataclass(frozen=True)
class Space:
    """Which entries of a pytree are free, and within what bounds. Hashable.

    A free entry is itself, the log of its distance from one bound, or its logit between two.

    Attributes:
        structure: the pytree's.
        free: for each leaf, the flat places of its free entries.
        bounds: [P] (low, high) of those entries, leaf after leaf.
        names: [P] such as "beta", "rates[2]" or "noise.scale".
    """

    structure: Any
    free: tuple[tuple[int, ...], ...]
    bounds: tuple[tuple[float, float], ...]
    names: tuple[str, ...]

    def pick(self, tree: PyTree) -> np.ndarray:
        """Returns [P] the free entries of `tree`."""
        pairs = zip(self.structure.flatten_up_to(tree), self.free, strict=True)
        return np.concatenate([np.ravel(leaf)[list(free)] for leaf, free in pairs if free])

    def place(self, values: Array, base: PyTree) -> PyTree:
        """Returns `base` with its free entries set to `values` [P]."""
        leaves, begin = [], 0
        for leaf, free in zip(self.structure.flatten_up_to(base), self.free, strict=True):
            own, begin = values[begin : begin + len(free)], begin + len(free)
            if free and len(free) < leaf.size:
                own = jnp.ravel(leaf).at[np.array(free)].set(own.astype(leaf.dtype))
            leaves.append(own.reshape(leaf.shape).astype(leaf.dtype) if free else leaf)
        return self.structure.unflatten(leaves)

    def unconstrain(self, tree: PyTree) -> np.ndarray:
        """Returns [P] the vector that stands for `tree`, or says which entry is out of bounds."""
        values = zip(self.pick(tree).tolist(), range(len(self.names)), strict=True)
        return np.array([self.unconstrain_entry(*pair) for pair in values])

    def unconstrain_entry(self, value: float, index: int) -> float:
        """Returns the coordinate `index` that stands for `value`."""
        low, high = self.bounds[index]
        if not low < value < high:
            raise ValueError(
                f"The parameter {self.names[index]} is {value:g}, but it must lie strictly "
                f"between {low:g} and {high:g}, or be fixed."
            )
        above = math.log(value - low) if low > -math.inf else 0
        below = math.log(high - value) if high < math.inf else 0
        return above - below if low > -math.inf or high < math.inf else value

    def constrain(self, vector: Array) -> Array:
        """Returns [..., P] the values of the free entries. Each rises with its coordinate."""
        low, high = np.array(self.bounds).T
        above, below = np.isfinite(low), np.isfinite(high)
        low, high, values = np.where(above, low, 0), np.where(below, high, 0), vector
        for chosen, function in (
            (above & ~below, lambda x: low + jnp.exp(x)),
            (below & ~above, lambda x: high - jnp.exp(-x)),
            (above & below, lambda x: low + (high - low) * jax.nn.sigmoid(x)),
        ):
            if chosen.any():
                values = jnp.where(chosen, function(jnp.where(chosen, vector, 0)), values)
        return values

    def slopes(self, vector: Array) -> Array:
        """Returns [P] the derivative of each value in its coordinate."""
        return jax.jvp(self.constrain, (vector,), (jnp.ones_like(vector),))[1]


def step_name(step: Any) -> Any:
    """Returns the key, index or attribute of one step of a pytree's path."""
    return next(getattr(step, name) for name in ("key", "idx", "name") if hasattr(step, name))


def leaf_name(path: Sequence[Any]) -> str:
    """Returns a short name for the leaf at `path`."""
    steps = [step_name(step) for step in path]
    text = "".join(f".{step}" if isinstance(step, str) else f"[{step}]" for step in steps)
    return text[1:] if text.startswith(".") else f"params{text}"


def entry_names(path: Sequence[Any], shape: tuple[int, ...]) -> list[str]:
    """Returns a name for each entry of the leaf at `path`."""
    return [leaf_name(path) + (str(list(index)) if index else "") for index in np.ndindex(shape)]


def _is_one(rule: Any) -> bool:
    pair = isinstance(rule, tuple | list) and len(rule) == 2
    return (
        rule is None
        or isinstance(rule, str)
        or (pair and all(isinstance(x, numbers.Real) for x in rule))
    )


def _rule_for(path: Sequence[Any], constraints: Any, siblings: dict[tuple, set]) -> Any:
    """Follows `path` into `constraints`, as far as they go."""
    steps = tuple(map(step_name, path))
    for depth, step in enumerate(steps):
        if _is_one(constraints):
            break
        known = siblings[steps[:depth]]
        if not isinstance(constraints, Mapping):
            if not isinstance(constraints, Sequence) or len(constraints) != len(known):
                raise ValueError(f"`constraints` is not laid out as {leaf_name(path[:depth])} is.")
            named = getattr(constraints, "_fields", range(len(constraints)))
            constraints = dict(zip(named, constraints, strict=True))
        if unknown := [name for name in constraints if name not in known]:
            raise ValueError(
                f"`constraints` names {unknown[0]!r}, but {leaf_name(path[:depth])} has only "
                f"{sorted(known, key=str)}."
            )
        constraints = constraints.get(step)
    return constraints


def _bounds(rule: Any, name: str) -> Bounds:
    if _is_one(rule) and isinstance(rule, tuple | list) and rule[0] < rule[1]:
        return float(rule[0]), float(rule[1])
    if isinstance(rule, str | None) and rule in _NAMED:
        return _NAMED[rule]
    raise ValueError(
        f"The constraint on {name} must be 'positive', 'fixed', (low, high) or None, not {rule!r}."
    )


def describe(params: PyTree, constraints: Any) -> tuple[Space, PyTree]:
    """Returns the space of `params` under `constraints`, and `params` as arrays."""
    pairs, structure = jax.tree.flatten_with_path(params)
    siblings: dict[tuple, set] = {}
    for path, _ in pairs:
        for depth, step in enumerate(path):
            siblings.setdefault(tuple(map(step_name, path[:depth])), set()).add(step_name(step))

    leaves, free, bounds, names = [], [], [], []
    for path, value in pairs:
        name, rule = leaf_name(path), _rule_for(path, constraints, siblings)
        leaf = jnp.asarray(smc.as_arrays(value, name))
        if _is_one(rule) or not isinstance(rule, list | tuple):
            each = [_bounds(rule, name)] * leaf.size
        elif leaf.shape[-1:] == (len(rule),):
            each = [_bounds(one, name) for one in rule] * (leaf.size // len(rule))
        else:
            raise ValueError(f"{name} has shape {leaf.shape}, but {len(rule)} constraints.")
        if any(each) and not jnp.issubdtype(leaf.dtype, jnp.floating):
            if rule is None:
                raise TypeError(
                    f"The parameter {name} is {leaf.dtype}. Write it as a float, or mark it as "
                    "'fixed' in `constraints`."
                )
            leaf = leaf.astype(float)
        leaves.append(leaf.astype(leaf.dtype))  # not weakly typed, or code would compile twice
        free.append(tuple(place for place, own in enumerate(each) if own))
        bounds += [own for own in each if own]
        names += [x for x, own in zip(entry_names(path, leaf.shape), each, strict=True) if own]
    if not names:
        raise ValueError("`params` has nothing to estimate: it is empty, or all of it is fixed.")
    return Space(structure, tuple(free), tuple(bounds), tuple(names)), jax.tree.unflatten(
        structure, leaves
    )
