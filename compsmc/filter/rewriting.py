"""Rewrites a traced function so that XLA's CPU code for it is fast, however it was written.

XLA makes one loop for each output. It copies into every loop whatever it takes to be cheap, which
includes the hundred operations of a random draw. It calls the C library for each power, which keeps
a loop from being vectorised. So does a short vector for each particle, unless it is taken apart.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from compsmc.filter.model import PyTree

_FEW_TERMS = 16


def _computed_once(value: Array) -> Array:
    # XLA never copies a division, and cannot tell that this one is by 1.
    return value / jnp.where(jnp.isnan(value), 2, jnp.ones_like(value))


def _power(base: Array, exponent: Array) -> Array:
    size = jnp.exp(exponent * jnp.log(jnp.where(base == 0, 1, jnp.abs(base))))
    parity = exponent - 2 * jnp.floor(exponent / 2)
    sign = jnp.where((base > 0) | (parity == 0), 1, jnp.where(parity == 1, -1, jnp.nan))
    at_zero = jnp.where(exponent > 0, jnp.where(exponent == 1, base, 0), jnp.inf)
    return jnp.where(base == 0, jnp.where(exponent == 0, 1, at_zero), sign * size)


def _products(*factors: Array) -> list[Array]:
    return [functools.reduce(operator.mul, entries) for entries in zip(*factors, strict=True)]


_BY_ENTRY: dict[Any, Callable[..., Any]] = {
    lax.mul_p: lambda *factors: jnp.stack(_products(*factors)),
    lax.dot_general_p: lambda *factors: sum(_products(*factors)),
    lax.reduce_sum_p: sum,
}


def _short(x: Any, like: Any) -> bool:
    return x.ndim == 1 and 1 < x.size <= _FEW_TERMS and x.dtype == like.dtype


def _equation(function: Callable[..., Array], *operands: Any) -> Any:
    """Returns one equation that applies `function` to new variables shaped like `operands`."""
    shapes = [jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in operands]
    (equation,) = jax.make_jaxpr(lambda *xs: jax.jit(function)(*xs))(*shapes).eqns
    return equation


def _holds(variable: Any, kind: Any) -> bool:
    return hasattr(variable.aval, "dtype") and jax.dtypes.issubdtype(variable.aval.dtype, kind)


def _rewritten(equation: Any) -> list[Any]:
    operands, results = equation.invars, list(equation.outvars)
    if equation.primitive is lax.pow_p and all(_holds(x, jnp.floating) for x in operands):
        if isinstance(operands[1], core.Literal) and float(operands[1].val) % 0.5 == 0:
            return [equation]  # XLA has exact forms for the usual ones
        return [_equation(_power, *operands).replace(invars=operands, outvars=results)]
    if equation.primitive in _BY_ENTRY and all(_short(x.aval, results[0].aval) for x in operands):
        function = _BY_ENTRY[equation.primitive]
        if (new := _equation(function, *operands)).outvars[0].aval == results[0].aval:
            return [new.replace(invars=operands, outvars=results)]
    after = []
    if any(_holds(x, jax.dtypes.prng_key) for x in operands):
        for place, result in enumerate(results):
            if _holds(result, jnp.floating):
                once = _equation(_computed_once, result)
                results[place] = once.invars[0]
                after.append(once.replace(outvars=[result]))
    return [equation.replace(outvars=results), *after]


def taken_apart(tree: PyTree) -> Callable[[], PyTree]:
    """Returns a function that joins `tree` again, inside a loop, from its short vectors' entries.

    If each particle has its own, an entry is then one array [K] and not a column of another.
    """
    leaves, structure = jax.tree.flatten(tree)
    short = [isinstance(x, Array) and _short(x, x) for x in leaves]
    pairs = [(list(x) if apart else x, apart) for x, apart in zip(leaves, short, strict=True)]
    return lambda: jax.tree.unflatten(structure, [jnp.stack(x) if cut else x for x, cut in pairs])


def call_rewritten(function: Callable[..., PyTree], *args: PyTree) -> PyTree:
    """Returns `function(*args)`, with each draw made once, and powers right to about 1e-6."""
    closed, shapes = jax.make_jaxpr(lambda: function(*args), return_shape=True)()
    jaxpr = closed.jaxpr.replace(eqns=[new for old in closed.eqns for new in _rewritten(old)])
    leaves = core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, closed.consts))()
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)
