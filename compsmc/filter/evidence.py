"""One step's data, and how a missing value is kept out of gradients.

A branch around the model's functions would be simpler. But a gradient through a branch stores the
weights of a network at every step, and under `vmap` for every series too.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from compsmc.filter.model import PyTree

_MOST_SHIELDED = 256  # entries of a parameter


class Evidence(NamedTuple):
    """What is known at a step. Any leading axis is time.

    Attributes:
        y, u: the observation and the input, as given.
        observed: [] whether `y` counts.
        padding: [] whether neither this step nor a later one is observed; None if that is unknown.
        stand_in: a (y, u) without NaN, which is scored if the step is unobserved, for no weight.
    """

    y: PyTree
    u: PyTree
    observed: Array
    padding: Array | None = None
    stand_in: PyTree = None

    def scored(self) -> tuple[PyTree, PyTree]:
        """Returns the (y, u) for a function that reads the observation."""
        return select(self.observed, (self.y, self.u), self.stand_in)


def is_real(leaf: PyTree) -> bool:
    """Whether `leaf` is an array of floating-point numbers."""
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.inexact)


def select(flag: Array, chosen: PyTree, other: PyTree) -> PyTree:
    """Returns the pytree `chosen` if `flag` [], else `other`."""
    return jax.tree.map(functools.partial(lax.select, flag), chosen, other)


def _is_observed(y: PyTree, observed: Array | None) -> Array:
    seen = functools.reduce(jnp.logical_or, [~jnp.isnan(x).all() for x in jax.tree.leaves(y)])
    return seen if observed is None else seen & jnp.asarray(observed, bool)


def _fill_gaps(tree: PyTree) -> PyTree:
    """Puts 1/2 for NaN, a value at which most densities have a finite derivative."""
    return jax.tree.map(
        lambda x: jnp.where(jnp.isnan(x), 0.5, x) if is_real(x) else x, lax.stop_gradient(tree)
    )


def gather_step(y: PyTree, u: PyTree, observed: Array | None) -> Evidence:
    """Marks a step as unobserved if `observed` [] says so, or if `y` is all NaN."""
    return Evidence(y, u, _is_observed(y, observed), None, _fill_gaps((y, u)))


def gather_series(ys: PyTree, us: PyTree, observed: Array | None) -> tuple[Evidence, Evidence]:
    """Returns the steps [T], and the last observed one. All are to use that one's `stand_in`."""
    seen = jax.vmap(_is_observed)(ys, observed)
    times = jnp.arange(seen.size)
    last = jnp.where(seen, times, -1).max()
    y, u = jax.tree.map(lambda x: x[jnp.maximum(last, 0)], (ys, us))
    return Evidence(ys, us, seen, times > last), Evidence(y, u, last >= 0, None, _fill_gaps((y, u)))


def shield(observed: Array, tree: PyTree, most: float = _MOST_SHIELDED) -> PyTree:
    """Returns `tree`, which even an infinite derivative does not reach unless `observed` [].

    Leaves of over `most` entries rely on the stand-in alone: a batch would need a copy a series.
    """
    return jax.tree.map(
        lambda x: (
            lax.select(observed, x, lax.stop_gradient(x)) if is_real(x) and x.size <= most else x
        ),
        tree,
    )


def mend_padding(evidence: Evidence, differentiated: PyTree) -> Evidence:
    """Fills in a padded step's NaN inputs, but only while a derivative is taken.

    They cannot change the likelihood, yet would spoil its gradient, as 0 * NaN is NaN. Otherwise
    the model sees them, since it may know what NaN means.
    """
    if evidence.padding is None or not any(map(is_real, jax.tree.leaves(evidence.u))):
        return evidence
    mended = _only_in_derivatives(
        evidence.padding, [*filter(is_real, jax.tree.leaves(differentiated))]
    )
    u = jax.tree.map(
        lambda x, spare: lax.select(mended & jnp.isnan(x), spare, x) if is_real(x) else x,
        evidence.u,
        evidence.stand_in[1],
    )
    return evidence._replace(u=u)


@jax.custom_batching.custom_vmap
def any_in_batch(flags: Array) -> Array:
    """Returns [] whether one of `flags` is set, even among the rows of a `vmap`.

    A branch on it stays a branch, where `vmap` would take both sides.
    """
    return flags.any()


any_in_batch.def_vmap(lambda size, batched, flags: (any_in_batch(flags), False))


@jax.custom_jvp
def _only_in_derivatives(flag: Array, _: PyTree) -> PyTree:
    return flag & False  # not a constant, so that vmap batches it as it does the rule


_only_in_derivatives.defjvp(
    lambda values, _: (values[0], np.zeros((), jax.dtypes.float0)), symbolic_zeros=True
)
