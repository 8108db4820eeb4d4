"""Reads a traced function, to find how each result depends on the arguments and the draws.

A source is an argument's number, or a tuple that names one place where random bits are drawn.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Literal

from compsmc.filter.compiling import inner_jaxprs, scan_carries

_ROUNDINGS = ("floor", "ceil", "round")
_CALLS = ("jit", "pjit", "closed_call", "checkpoint", "remat2", "scan", "cond", "while")


class Jump(NamedTuple):
    """A comparison, a rounding or another step function of some `sources`."""

    sources: frozenset
    rounds: bool


class Influence(NamedTuple):
    """The sources that move a value smoothly, and the jumps on the way to it."""

    smooth: frozenset = frozenset()
    jumps: frozenset[Jump] = frozenset()

    def hidden(self) -> list[Jump]:
        """Returns the jumps that surely break the value: those on a source that it does not follow.

        The others are taken for kinks, as in `where(x > 0, x, 0)`.
        """
        return [jump for jump in self.jumps if not jump.sources <= self.smooth]


def is_random(sources: frozenset) -> bool:
    """Whether one of `sources` is a draw."""
    return any(isinstance(source, tuple) for source in sources)


def _join(*influences: Influence) -> Influence:
    return Influence(*(frozenset().union(*own) for own in zip(*influences, strict=True)))


def follow(jaxpr: Any, operands: Sequence[Influence], place: tuple = ()) -> list[Influence]:
    """Returns the influences on the results of `jaxpr`, given those on its last `operands`."""
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars][::-1], operands[::-1], strict=False))

    def read(variables: Sequence[Any]) -> list[Influence]:
        return [
            Influence() if isinstance(x, Literal) else known.get(x, Influence()) for x in variables
        ]

    for number, equation in enumerate(jaxpr.eqns):
        rule = _follow_call if equation.primitive.name in _CALLS else _follow_operation
        found = rule(equation, read(equation.invars), (*place, number))
        known.update(zip(equation.outvars, found, strict=True))
    return read(jaxpr.outvars)


def _holds(variable: Any, kind: Any) -> bool:
    return hasattr(variable.aval, "dtype") and jax.dtypes.issubdtype(variable.aval.dtype, kind)


def _follow_operation(equation: Any, operands: list[Influence], place: tuple) -> list[Influence]:
    """A function with a derivative of its own, such as `jax.random.gamma`, is one operation."""
    name, joined = equation.primitive.name, _join(*operands)
    draws = any(_holds(x, jax.dtypes.prng_key) for x in equation.invars)
    reads_reals = any(_holds(x, jnp.inexact) for x in equation.invars)

    def influence_on(result: Any) -> Influence:
        if _holds(result, jax.dtypes.prng_key):
            return Influence()
        smooth = joined.smooth | {place} if draws else joined.smooth
        whole = name in (*_ROUNDINGS, "sign") or not _holds(result, jnp.inexact)
        if whole and smooth and (reads_reals or _holds(result, jnp.bool_)):
            return Influence(jumps=joined.jumps | {Jump(smooth, name in _ROUNDINGS)})
        return Influence(smooth, joined.jumps)

    return [influence_on(result) for result in equation.outvars]


def _follow_call(equation: Any, operands: list[Influence], place: tuple) -> list[Influence]:
    name, settings = equation.primitive.name, equation.params
    if name == "cond":
        branches = [follow(x, operands[1:], place) for x in inner_jaxprs(equation)]
        return [_join(operands[0], *results) for results in zip(*branches, strict=True)]
    if name == "while":
        body, tested = settings["body_jaxpr"].jaxpr, settings["cond_nconsts"]
        own, operands = operands[:tested], operands[tested:]
        carries = slice(settings["body_nconsts"], len(operands))
    else:
        (body,) = inner_jaxprs(equation)
        carries = scan_carries(equation) if name == "scan" else slice(0, 0)
    while True:  # until one more trip adds nothing
        before, results = operands[carries], follow(body, operands, place)
        if name == "while":
            (going,) = follow(settings["cond_jaxpr"].jaxpr, own + before, place)
            results = [_join(result, going) for result in results]
        operands[carries] = results[: len(before)] = list(map(_join, before, results))
        if operands[carries] == before:
            return results
