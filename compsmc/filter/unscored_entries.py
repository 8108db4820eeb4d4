"""Finds the entries of a state that `log_step` does not score, for backward sampling."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import partial_eval

from compsmc.filter.evidence import is_real
from compsmc.filter.model import Model, PyTree, require
from compsmc.filter.results import History
from compsmc.filter.weights import take

_PROBED_STEPS, _PROBED_PARTICLES = 16, 32


def name_entries(name: str, tree: PyTree) -> list[str]:
    """Returns how Python would spell each number in `tree`, in the order of its leaves."""
    return [
        name + jax.tree_util.keystr(path) + (str(list(index)) if index else "")
        for path, leaf in jax.tree.leaves_with_path(tree)
        for index in np.ndindex(leaf.shape)
    ]


def _find_read_leaves(function: Callable[[PyTree], PyTree], argument: PyTree) -> np.ndarray:
    """Returns, for each leaf of `argument`, whether the code of `function` needs it."""
    jaxpr = jax.make_jaxpr(function)(argument).jaxpr
    return np.array(partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1], bool)


def find_unscored_entries(model: Model, params: PyTree, history: History, inputs: PyTree) -> Array:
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

    def find_in_leaf(place: int, is_read: bool) -> Array:
        leaf = children[place]
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return jnp.full(sizes[place], not is_read)
        flat = leaf.reshape(*leaf.shape[:2], -1)
        others = jnp.roll(flat, 1, axis=1)
        varies = (flat != others).any(axis=(0, 1))
        if not is_read or sizes[place] <= 1:
            return varies & (not is_read)

        def score_spoilt(entry: Array) -> Array:
            wrong = jnp.nan if is_real(leaf) else others
            mixed = jnp.where(jnp.arange(sizes[place]) == entry, wrong, flat).reshape(leaf.shape)
            return densities([*children[:place], mixed, *children[place + 1 :]])

        # Entry -1 spoils nothing, and is rounded as the others are.
        found = lax.map(score_spoilt, jnp.arange(-1, sizes[place]))
        same = (found[1:] == found[0]) | (jnp.isnan(found[1:]) & jnp.isnan(found[0]))
        return varies & same.all(axis=(1, 2))

    read = _find_read_leaves(densities, children).tolist()
    found = jnp.concatenate([find_in_leaf(*x) for x in enumerate(read)])
    if model.step is None:
        return found
    strangers = [jnp.roll(leaf, slots.size // 2, axis=1) for leaf in children]
    allowed = densities(strangers) > densities(children) - 20
    moved = _find_noiseless(
        model.step, params, parents, us, jax.tree.unflatten(structure, strangers)
    )
    return found | (moved & allowed[..., None]).any(axis=(0, 1))


def _find_noiseless(
    step: Callable[..., PyTree], params: PyTree, parents: PyTree, us: PyTree, strangers: PyTree
) -> Array:
    """Returns [S, M, D] where `strangers` [S, M, ...] differ from what `parents` must lead to.

    Whole numbers and entries that stay put are left out: their noise may just be rare.
    """

    def flat(states: PyTree) -> Array:
        leaves = [x if is_real(x) else jnp.zeros(x.shape) for x in jax.tree.leaves(states)]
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
