"""Finds what a model's densities and derivatives cannot see, so that the filter can say so."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.interpreters import partial_eval

from compsmc.filter.model import Model, ModelWarning, PyTree, require
from compsmc.filter.results import History
from compsmc.filter.settings import Settings
from compsmc.filter.weights import take

_PROBED_STEPS, _PROBED_PARTICLES = 16, 32


def entry_names(name: str, tree: PyTree) -> list[str]:
    """Returns how Python would spell each number in `tree`, in the order of its leaves."""
    return [
        name + jax.tree_util.keystr(path) + (str(list(index)) if index else "")
        for path, leaf in jax.tree.leaves_with_path(tree)
        for index in np.ndindex(leaf.shape)
    ]


def _read(function: Callable[[PyTree], PyTree], argument: PyTree) -> np.ndarray:
    """Returns, for each leaf of `argument`, whether the code of `function` needs it."""
    jaxpr = jax.make_jaxpr(function)(argument).jaxpr
    return np.array(partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1], bool)


def _is_real(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jnp.inexact)


@functools.lru_cache(maxsize=64)
def _without_gradient(model: Model, layout: Any, shapes: tuple[Any, ...]) -> np.ndarray:
    """Returns, for each real leaf of the parameters, whether it sways draws but no derivative."""
    blind = []

    def trace(key: Array, params: PyTree, u: PyTree) -> None:
        leaves, structure = jax.tree.flatten(params)
        real = [leaf for leaf in leaves if _is_real(leaf)]

        def of_real(function: Callable[..., PyTree], *before: Any, after: Any) -> Any:
            def call(values: list[Array]) -> PyTree:
                rest = iter(values)
                merged = jax.tree.unflatten(
                    structure, [next(rest) if _is_real(x) else x for x in leaves]
                )
                return function(*before, merged, *after, u)

            return call

        assert model.init is not None and model.step is not None
        state = jax.tree.map(jnp.asarray, model.init(key, params, u))
        for draw, density, parent in (
            (model.init, model.log_init, ()),
            (model.step, model.log_step, (state,)),
        ):
            drawn = of_real(draw, key, after=parent)
            smooth = of_real(density, after=(*parent, state)) if density else drawn
            blind.append(_read(drawn, real) & ~_read(jax.linearize(smooth, real)[1], real))

    # Under jit, so that no value is computed.
    jax.eval_shape(lambda *xs: trace(jax.random.key(0), *jax.tree.unflatten(layout, xs)), *shapes)
    return blind[0] | blind[1]


def watch_gradient(settings: Settings, params: PyTree, u: PyTree, time_axes: int = 0) -> PyTree:
    """Returns `params`, which warn if they are differentiated and a draw hides their effect.

    A model with `expand`, or an estimator that ignores densities, has chosen its gradient.
    """
    leaves, structure = jax.tree.flatten(params)
    traced = [i for i, x in enumerate(leaves) if isinstance(x, jax.core.Tracer) and _is_real(x)]
    if not traced or settings.model.expand or not settings.uses_densities:
        return params
    one_step = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[time_axes:], x.dtype), u)
    shapes, layout = jax.tree.flatten(jax.eval_shape(lambda *both: both, params, one_step))
    real = [i for i in range(len(leaves)) if _is_real(shapes[i])]
    paths = [path for path, _ in jax.tree.leaves_with_path(params)]

    def warn(values: tuple[Array, ...], slopes: tuple[Any, ...]) -> tuple[PyTree, PyTree]:
        blind = np.array(real)[_without_gradient(settings.model, layout, tuple(shapes))]
        names = [
            "params" + jax.tree_util.keystr(paths[i])
            for i, slope in zip(traced, slopes, strict=True)
            if i in blind and not isinstance(slope, SymbolicZero)
        ]
        if names:
            warnings.warn(
                f"The gradient misses how {', '.join(names)} move the state: they act through a "
                "discrete draw, or on a part that `log_step` or `log_init` leaves out. Give the "
                "model densities that cover them, or `expand`, or fit it by iterated filtering.",
                ModelWarning,
                stacklevel=2,
            )
        return values, slopes

    watched = jax.custom_jvp(lambda *values: values)
    watched.defjvp(warn, symbolic_zeros=True)
    for i, leaf in zip(traced, watched(*(leaves[i] for i in traced)), strict=True):
        leaves[i] = leaf
    return jax.tree.unflatten(structure, leaves)


def unscored_entries(model: Model, params: PyTree, history: History, inputs: PyTree) -> Array:
    """Returns [D] the entries of the state that differ among particles, unseen by `log_step`.

    Each entry of some real transitions is spoilt in turn, to see whether the density notices.
    An entry that it reads counts too, if that moves without noise and a wrong parent is allowed.
    """
    log_step = require(model, "log_step", "Backward sampling")
    history, params = lax.stop_gradient((history, params))
    length, number = history.log_weights.shape
    structure = jax.tree.structure(history.particles)
    sizes = [leaf[0, 0].size for leaf in jax.tree.leaves(history.particles)]
    if length < 2:
        return jnp.zeros(sum(sizes), bool)
    steps = np.unique(np.linspace(1, length - 1, _PROBED_STEPS).astype(int))[:, None]
    slots = np.unique(np.linspace(0, number - 1, _PROBED_PARTICLES).astype(int))[None, :]
    lines = slots if history.ancestors is None else history.ancestors[steps, slots]
    parents = jax.tree.map(lambda x: x[steps - 1, lines], history.particles)
    children = [x[steps, slots] for x in jax.tree.leaves(history.particles)]
    us = take(jax.tree.map(jnp.asarray, inputs), jnp.asarray(steps[:, 0]))

    def densities(leaves: list[Array]) -> Array:
        each = jax.vmap(jax.vmap(log_step, (None, 0, 0, None)), (None, 0, 0, 0))
        return each(params, parents, jax.tree.unflatten(structure, leaves), us)

    def unscored(place: int, is_read: bool) -> Array:
        leaf = children[place]
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return jnp.full(sizes[place], not is_read)
        flat = leaf.reshape(*leaf.shape[:2], -1)
        others = jnp.roll(flat, 1, axis=1)
        varies = (flat != others).any(axis=(0, 1))
        if not is_read or sizes[place] <= 1:
            return varies & (not is_read)

        def spoilt(entry: Array) -> Array:
            wrong = jnp.nan if _is_real(leaf) else others
            mixed = jnp.where(jnp.arange(sizes[place]) == entry, wrong, flat).reshape(leaf.shape)
            return densities([*children[:place], mixed, *children[place + 1 :]])

        # Entry -1 spoils nothing, and is rounded as the others are.
        found = lax.map(spoilt, jnp.arange(-1, sizes[place]))
        same = (found[1:] == found[0]) | (jnp.isnan(found[1:]) & jnp.isnan(found[0]))
        return varies & same.all(axis=(1, 2))

    read = _read(densities, children).tolist()
    found = jnp.concatenate([unscored(*x) for x in enumerate(read)])
    if model.step is None:
        return found
    strangers = [jnp.roll(leaf, slots.size // 2, axis=1) for leaf in children]
    allowed = densities(strangers) > densities(children) - 20
    moved = _noiseless(model.step, params, parents, us, jax.tree.unflatten(structure, strangers))
    return found | (moved & allowed[..., None]).any(axis=(0, 1))


def _noiseless(
    step: Callable[..., PyTree], params: PyTree, parents: PyTree, us: PyTree, strangers: PyTree
) -> Array:
    """Returns [S, M, D] where `strangers` [S, M, ...] differ from what `parents` must lead to.

    Whole numbers and entries that stay put are left out: their noise may just be rare.
    """

    def flat(states: PyTree) -> Array:
        leaves = [x if _is_real(x) else jnp.zeros(x.shape) for x in jax.tree.leaves(states)]
        return jnp.concatenate([x.reshape(*x.shape[:2], -1) for x in leaves], axis=-1)

    before = flat(parents)
    each = jax.vmap(jax.vmap(step, (0, None, 0, None)), (0, None, 0, 0))
    keys = jax.random.split(jax.random.key(0), (2, *before.shape[:2]))
    first, second = lax.map(lambda own: flat(each(own, params, parents, us)), keys)
    flowing = (first != before) & (first != jnp.round(first))
    fixed = (first == second).all(axis=(0, 1)) & (flowing.mean(axis=(0, 1)) > 0.5)
    return fixed & (
        jnp.abs(flat(strangers) - first) > 1e-3 * jnp.abs(first - before) + 1e-5 * jnp.abs(first)
    )
