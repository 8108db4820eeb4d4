"""`jax.jit`, for any pytree of parameters and for loops over small arrays."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.extend.core
import numpy as np

_LEAST_SPLIT = 2**15  # entries of a loop's array, from which threads gain more than they cost
_ONE_THREAD = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Static:
    value: Any


def _freeze(leaf: Any) -> Any:
    if isinstance(leaf, bool):
        return _Static(np.bool_(leaf))
    return (
        leaf
        if isinstance(leaf, jax.Array | np.ndarray | np.generic | float | int)
        else _Static(leaf)
    )


def scan_carries(equation: Any) -> slice:
    """Returns the places of a scan's carries among its operands. JAX's versions name them apart."""
    body = equation.params["jaxpr"]
    outer, inner = (equation.invars, equation.outvars), (body.in_avals, body.out_avals)
    xs, ys = (
        sum(x.aval.ndim > row.ndim for x, row in zip(*pair, strict=True))
        for pair in zip(outer, inner, strict=True)
    )
    end = len(equation.invars) - xs
    return slice(end - (len(equation.outvars) - ys), end)


def inner_jaxprs(equation: Any) -> list[Any]:
    """Returns the programs that `equation` calls."""
    values = [*equation.params.values(), *equation.params.get("branches", ())]
    return [getattr(x, "jaxpr", x) for x in values if hasattr(x, "eqns")]


@functools.lru_cache(maxsize=64)
def _largest_carry(jaxpr: Any) -> int:
    scans = [x for x in jaxpr.eqns if x.primitive.name == "scan"]
    own = [x.aval.size for scan in scans for x in scan.invars[scan_carries(scan)]]
    return max([0, *own, *(_largest_carry(x) for eq in jaxpr.eqns for x in inner_jaxprs(eq))])


def _is_transformed() -> bool:
    core: Any = jax.extend.core if hasattr(jax.extend.core, "find_top_trace") else jax.core
    return type(core.find_top_trace(())).__name__ != "EvalTrace"


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles `function` as `run` is compiled. Use it for a function of yours that filters.

    Keyword arguments are static, and so is any leaf that is no number, such as a network's
    activation. On a CPU, loops over small arrays stay on one thread, which can halve their time.
    Only the outermost transformation can ask for that.
    """

    def thawed(args: Any, static: _Static) -> Any:
        args = jax.tree.map(
            lambda x: x.value if isinstance(x, _Static) else x,
            args,
            is_leaf=lambda x: isinstance(x, _Static),
        )
        return function(*args, **dict(static.value))

    thawed.__name__ = getattr(function, "__name__", "filter")
    plain, serial = jax.jit(thawed), jax.jit(thawed, compiler_options=_ONE_THREAD)

    @functools.wraps(function)
    def call(*args: Any, **static: Any) -> Any:
        given = jax.tree.map(_freeze, args), _Static(tuple(static.items()))
        if (
            _is_transformed()
            or jax.default_backend() != "cpu"
            or jax.config.values["jax_disable_jit"]
        ):
            return plain(*given)
        small = _largest_carry(plain.trace(*given).jaxpr.jaxpr) < _LEAST_SPLIT
        return (serial if small else plain)(*given)

    return call
