"""`jax.jit` for programs of many small operations, which take longer to compile than to run."""

import functools
from collections.abc import Callable
from typing import Any

import jax


@functools.cache
def _options(level: int) -> dict[str, Any] | None:
    """On a CPU, XLA's older emitters at level 1 compile in a third of the time, and run as fast."""
    if jax.default_backend() != "cpu":
        return None
    options = {"xla_backend_optimization_level": level}
    older = options | {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(lambda: None).lower().compile(older)
    except jax.errors.JaxRuntimeError:  # newer versions have dropped them
        return options
    return older


def compiled(*static: str, brief: bool = False, **options: Any) -> Callable[..., Any]:
    """Returns a decorator like `jax.jit`, whose arguments `static` are named.

    Code that is `brief`, and runs only a few times, is not optimised at all. Inside another
    transformation, where JAX allows no compiler options, some argument must be traced.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        jit = functools.partial(jax.jit, function, static_argnames=static, **options)
        inner, outer = jit(), functools.cache(lambda: jit(compiler_options=_options(1 - brief)))

        @functools.wraps(function)
        def call(*args: Any, **named: Any) -> Any:
            traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((args, named)))
            return (inner if traced else outer())(*args, **named)

        call.lower = inner.lower  # type: ignore[attr-defined]
        return call

    return decorate
