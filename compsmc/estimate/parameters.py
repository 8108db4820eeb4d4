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
    "simplex": (0.0, 1.0),
    "fixed": None,
}


@dataclasses.dataclass(frozen=True)
class Space:
    """The N free entries of a pytree, and their P coordinates. Hashable.

    A coordinate is the entry itself, the log of its distance from one bound, or its logit between
    two. A simplex has one coordinate fewer than shares: each is the logit of the part that a share
    takes of what the earlier ones left.

    Attributes:
        structure: the pytree's.
        rules: for each leaf, its constraint.
        free: for each leaf, the flat places of its free entries.
        bounds: [N] (low, high) of those entries, leaf after leaf.
        names: [N] such as "beta", "rates[2]" or "noise.scale".
        simplexes: for each, the numbers of its entries.
        lead: the place, in every simplex, of the share that takes its part first.
    """

    structure: Any
    rules: tuple[Any, ...]
    free: tuple[tuple[int, ...], ...]
    bounds: tuple[tuple[float, float], ...]
    names: tuple[str, ...]
    simplexes: tuple[tuple[int, ...], ...]
    lead: int = 0

    @property
    def moving(self) -> np.ndarray:
        """[P] the entries that have a coordinate: all but the last of each simplex."""
        return np.delete(np.arange(len(self.names)), [own[-1] for own in self.simplexes])

    @property
    def shares(self) -> np.ndarray:
        """[N] whether an entry is in a simplex."""
        return np.isin(np.arange(len(self.names)), sum(self.simplexes, ()))

    def name_coordinates(self, chosen: np.ndarray) -> str:
        """Returns the names of the first dozen `chosen` [P] coordinates."""
        return ", ".join(np.array(self.names)[self.moving][chosen][:12])

    def pick(self, tree: PyTree) -> np.ndarray:
        """Returns [N] the free entries of `tree`."""
        pairs = zip(self.structure.flatten_up_to(tree), self.free, strict=True)
        return np.concatenate([np.ravel(leaf)[list(free)] for leaf, free in pairs if free])

    def place(self, values: Array, base: PyTree) -> PyTree:
        """Returns `base` with its free entries set to `values` [..., N], and [...] in front."""
        leaves, begin, front = [], 0, values.shape[:-1]
        for leaf, free in zip(self.structure.flatten_up_to(base), self.free, strict=True):
            own, begin = values[..., begin : begin + len(free)], begin + len(free)
            whole = jnp.broadcast_to(leaf, front + leaf.shape) if front and is_array(leaf) else leaf
            if free and len(free) < leaf.size:
                own = (
                    jnp.reshape(whole, (*front, -1))
                    .at[..., np.array(free)]
                    .set(own.astype(leaf.dtype))
                )
            leaves.append(own.reshape(whole.shape).astype(leaf.dtype) if free else whole)
        return self.structure.unflatten(leaves)

    def unconstrain(self, tree: PyTree) -> np.ndarray:
        """Returns [P] the vector that stands for `tree`, or says which entry is out of bounds."""
        values = self.pick(tree).astype(float)
        vector = np.array([self.unconstrain_entry(x, index) for index, x in enumerate(values)])
        for own in self.simplexes:
            shares = np.roll(values[list(own)], -self.lead)
            if abs(shares.sum() - 1) > 0.01:
                names = ", ".join(self.names[index] for index in own)
                raise ValueError(f"The shares {names} must add up to 1, not {shares.sum():g}.")
            vector[list(own[:-1])] = np.log(shares[:-1] / np.cumsum(shares[::-1])[-2::-1])
        return vector[self.moving]

    def unconstrain_entry(self, value: float, index: int) -> float:
        """Returns `value` of the entry `index` as itself, a logarithm or a logit."""
        low, high = self.bounds[index]
        if not low < value < high:
            raise ValueError(
                f"The parameter {self.names[index]} is {value:g}, but it must lie strictly "
                f"between {low:g} and {high:g}, or be fixed."
            )
        above = math.log(value - low) if low > -math.inf else 0
        below = math.log(high - value) if high < math.inf else 0
        return above - below if low > -math.inf or high < math.inf else value

    def bend(self, entries: Array) -> Array:
        """Returns [..., N] values within their bounds: the inverse of `unconstrain_entry`."""
        low, high = np.array(self.bounds).T
        above, below = np.isfinite(low), np.isfinite(high)
        low, high, values = np.where(above, low, 0), np.where(below, high, 0), entries
        for chosen, function in (
            (above & ~below, lambda x: low + jnp.exp(x)),
            (below & ~above, lambda x: high - jnp.exp(-x)),
            (above & below, lambda x: low + (high - low) * jax.nn.sigmoid(x)),
        ):
            if chosen.any():
                values = jnp.where(chosen, function(jnp.where(chosen, entries, 0)), values)
        return values

    def straighten(self, vector: Array) -> Array:
        """Returns [..., N] the coordinates `vector` [..., P], with each share's own logit."""
        if not self.simplexes:
            return vector
        entries = jnp.zeros((*vector.shape[:-1], len(self.names)), vector.dtype)
        entries = entries.at[..., self.moving].set(vector)
        for own in map(np.array, self.simplexes):
            parts, none = entries[..., own[:-1]], jnp.zeros_like(entries[..., :1])
            left = jnp.concatenate([none, jax.nn.log_sigmoid(-parts).cumsum(-1)], -1)
            logs = left + jnp.concatenate([jax.nn.log_sigmoid(parts), none], -1)
            others = jnp.where(np.eye(own.size, dtype=bool), -jnp.inf, logs[..., None, :])
            entries = entries.at[..., np.roll(own, -self.lead)].set(
                logs - jax.nn.logsumexp(others, -1)
            )
        return entries

    def constrain(self, vector: Any) -> Array:
        """Returns [..., N] the values of the free entries, from the coordinates [..., P]."""
        return self.bend(self.straighten(jnp.asarray(vector)))

    def slopes(self, entries: Array) -> Array:
        """Returns [N] the derivative of `bend`."""
        return jax.jvp(self.bend, (entries,), (jnp.ones_like(entries),))[1]

    def log_jacobian(self, vector: Array) -> Array:
        """Returns [] the log-determinant of `constrain`, less each simplex's last share."""
        entries = self.straighten(vector)
        return jnp.log(jnp.where(self.shares, self.bend(entries), self.slopes(entries))).sum()


def is_array(leaf: Any) -> bool:
    """Whether `leaf` is an array, and not a network's activation or the like."""
    return isinstance(leaf, Array | np.ndarray)


def step_name(step: Any) -> Any:
    """Returns the key, index or attribute of one step of a pytree's path."""
    return next(getattr(step, name) for name in ("key", "idx", "name") if hasattr(step, name))


def leaf_name(path: Sequence[Any]) -> str:
    """Returns a short name for the leaf at `path`."""
    steps = [step_name(step) for step in path]
    text = "".join(f".{step}" if isinstance(step, str) else f"[{step}]" for step in steps)
    return text[1:] if text.startswith(".") else f"params{text}"


def _is_one(rule: Any) -> bool:
    pair = isinstance(rule, tuple | list) and len(rule) == 2
    return isinstance(rule, str | None) or (pair and all(isinstance(x, numbers.Real) for x in rule))


def list_rules(params: PyTree, constraints: Any, path: tuple = ()) -> list[Any]:
    """Returns the constraint on each leaf of `params`. One on a branch holds for all its leaves."""
    parts, _ = jax.tree.flatten_with_path(params, is_leaf=lambda x: x is not params)
    if _is_one(constraints) or not parts or not parts[0][0]:
        return [constraints] * len(jax.tree.leaves(params))
    known = [step_name(step) for (step,), _ in parts]
    if not isinstance(constraints, Mapping):
        if not isinstance(constraints, Sequence) or len(constraints) != len(known):
            raise ValueError(f"`constraints` is not laid out as {leaf_name(path)} is.")
        constraints = dict(zip(getattr(constraints, "_fields", known), constraints, strict=True))
    if unknown := [name for name in constraints if name not in known]:
        raise ValueError(
            f"`constraints` names {unknown[0]!r}, but {leaf_name(path)} has only {known}."
        )
    return [
        rule
        for name, (step, part) in zip(known, parts, strict=True)
        for rule in list_rules(part, constraints.get(name), path + step)
    ]


def _check_rule(rule: Any, name: str) -> Any:
    if _is_one(rule) and isinstance(rule, tuple | list) and rule[0] < rule[1]:
        return float(rule[0]), float(rule[1])
    if isinstance(rule, str | None) and rule in _NAMED:
        return rule
    raise ValueError(
        f"The constraint on {name} must be 'positive', 'simplex', 'fixed', (low, high) or None, "
        f"not {rule!r}."
    )


def describe(params: PyTree, rules: Sequence[Any]) -> tuple[Space, PyTree]:
    """Returns the space of `params` under the `rules` of its leaves, and `params` as arrays."""
    pairs, structure = jax.tree.flatten_with_path(params)
    leaves, checked, free, bounds, names = [], [], [], [], list[str]()
    simplexes: dict[tuple, list[int]] = {}
    for (path, leaf), rule in zip(pairs, rules, strict=True):
        name, several = leaf_name(path), isinstance(rule, list | tuple) and not _is_one(rule)
        rule = tuple(_check_rule(x, name) for x in rule) if several else _check_rule(rule, name)
        each: list[Any] = []
        if not (callable(leaf) or isinstance(leaf, str | bool)):
            leaf = jnp.asarray(smc.as_arrays(leaf, name))
            if several and leaf.shape[-1:] != (len(rule),):
                raise ValueError(f"{name} has shape {leaf.shape}, but {len(rule)} constraints.")
            each = list(rule) * (leaf.size // len(rule)) if several else [rule] * leaf.size
            if set(each) - {"fixed"} and not jnp.issubdtype(leaf.dtype, jnp.floating):
                if rule is None:
                    raise TypeError(
                        f"The parameter {name} is {leaf.dtype}. Write it as a float, or mark it as "
                        "'fixed' in `constraints`."
                    )
                leaf = leaf.astype(float)
            leaf = leaf.astype(leaf.dtype)  # not weakly typed, or code would compile twice
        leaves.append(leaf)
        checked.append(rule)
        free.append(tuple(place for place, own in enumerate(each) if own != "fixed"))
        for place in free[-1]:
            index = [*map(int, np.unravel_index(place, leaf.shape))]
            if each[place] == "simplex":  # the entries of one row, or numbers side by side
                simplexes.setdefault((*path, *index)[:-1], []).append(len(names))
            bounds.append(_NAMED.get(each[place], each[place]))
            names.append(name + (str(index) if index else ""))
    if not names:
        raise ValueError("`params` has nothing to estimate: it is empty, or all of it is fixed.")
    if lone := [own[0] for own in simplexes.values() if len(own) < 2]:
        raise ValueError(f"A simplex needs two shares or more, but {names[lone[0]]} is alone.")
    fields: Any = [
        tuple(x) for x in (checked, free, bounds, names, [*map(tuple, simplexes.values())])
    ]
    return Space(structure, *fields), jax.tree.unflatten(structure, leaves)
