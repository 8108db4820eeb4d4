"""Checks of the user's arguments and of what the user's functions return, at trace time."""

import numbers
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from compsmc.filter.model import PyTree


def count(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    """Returns `value` as a Python integer, having checked its range."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(
            f"`{name}` must be an integer (and static under jit), not {value!r}."
        ) from None
    if number < least:
        raise ValueError(f"`{name}` must be at least {least}, not {number}.")
    if most is not None and number > most:
        raise ValueError(f"`{name}` can be at most {most:,}, not {number:,}.")
    return number


def as_arrays(tree: PyTree, name: str = "the data") -> PyTree:
    """Makes every leaf an array. A list of numbers is one array.

    A masked entry, pandas' NA, and None among numbers all become NaN.
    """

    def is_entry(node: Any) -> bool:
        return np.isscalar(node) or _is_missing(node) or is_numbers(node)

    def is_numbers(node: Any) -> bool:
        if not isinstance(node, list) or (node and all(x is None for x in node)):
            return False
        return all(map(is_entry, node))

    def convert(path: Any, leaf: Any) -> Any:
        if isinstance(leaf, Array):
            return leaf
        if isinstance(leaf, np.ma.MaskedArray):
            return np.ma.filled(leaf.astype(float), np.nan)
        array = np.asarray(leaf)
        if array.dtype.kind not in "OSUMm":
            return array
        entries = [np.nan if _is_missing(x) else x for x in array.flat]
        for entry in entries:
            if isinstance(entry, np.timedelta64) or not isinstance(entry, numbers.Real | np.bool_):
                place = name + jax.tree_util.keystr(path)
                raise TypeError(f"`{place}` must hold numbers, but it has {entry!r}.")
        return np.array(entries, float).reshape(array.shape)

    return jax.tree.map_with_path(convert, tree, is_leaf=is_numbers)


def _is_missing(entry: Any) -> bool:
    return entry is None or type(entry).__name__ == "NAType"  # without importing pandas


def common_length(**series: PyTree) -> int:
    """Returns the leading dimension that every array of the named arguments must share."""
    shapes = {
        name + jax.tree_util.keystr(path): leaf.shape
        for name, tree in series.items()
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
    lengths = {shape[0] if shape else 0 for shape in shapes.values()}
    if len(lengths) != 1 or 0 in lengths:
        found = ", ".join(f"`{name}` has shape {shape}" for name, shape in shapes.items())
        raise ValueError(
            "Every series needs the same length, of at least 1, on its first axis, but "
            f"{found or 'there is no array'}."
        )
    return lengths.pop()


def log_density(name: str, value: Any) -> Array:
    """Returns what the function `name` gave for one particle, as a floating-point scalar."""
    if not isinstance(value, Array | np.ndarray | np.number | float | int):
        raise TypeError(f"`{name}` must return a scalar log-density, not {type(value).__name__}.")
    if jnp.shape(value) != ():
        raise ValueError(
            f"`{name}` must return a log-density of shape (), not {jnp.shape(value)}. "
            "Sum over independent entries."
        )
    return jnp.asarray(value, jnp.promote_types(jnp.result_type(value), jnp.float32))


def same_state(name: str, before: PyTree, after: PyTree) -> PyTree:
    """Returns `after`, having checked that it is laid out as `before` is."""

    def layout(state: PyTree) -> PyTree:
        return jax.tree.map(lambda x: f"{jnp.asarray(x).dtype}{list(jnp.shape(x))}", state)

    if jax.tree.flatten(layout(before)) != jax.tree.flatten(layout(after)):
        raise ValueError(
            f"`{name}` must keep the state's structure, shapes and dtypes, but it turned "
            f"{layout(before)} into {layout(after)}."
        )
    return after


def pair(name: str, value: Any, wanted: str) -> tuple[PyTree, Any]:
    """Returns the two things that the function `name` must give."""
    if not isinstance(value, tuple) or len(value) != 2:
        raise TypeError(f"`{name}` must return the pair {wanted}.")
    return value


def children(name: str, value: Any, parent: PyTree = None) -> tuple[PyTree, Array]:
    """Returns one parent's children [N, ...] and their log-probabilities [N]."""
    states, log_probabilities = pair(name, value, "(children, log_probabilities)")
    states, log_probabilities = jax.tree.map(jnp.asarray, (states, log_probabilities))
    shapes = [leaf.shape for leaf in jax.tree.leaves(states)]
    if log_probabilities.ndim != 1 or any(s[:1] != log_probabilities.shape for s in shapes):
        raise ValueError(
            f"`{name}` must return children [N, ...] and log-probabilities [N], "
            f"not {shapes} and {log_probabilities.shape}."
        )
    if parent is not None:
        same_state(name, parent, jax.tree.map(lambda x: x[0], states))
    return states, log_probabilities


def resampled(value: Any, before: tuple[PyTree, Array, Array]) -> tuple[PyTree, Array, Array]:
    """Returns what a gradient estimator gave, having checked it against what it was given."""
    if not isinstance(value, tuple) or len(value) != 3:
        raise TypeError("`gradient` must return (particles, log_weights, ancestors).")
    return same_state("gradient", before, value)
