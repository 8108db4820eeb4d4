"""`jax.jit` for programs of many small operations, which take longer to compile than to run."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from compsmc.training.devices import on_accelerator

_OLDER_EMITTERS: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False}
# Each holds memory maps, and past Linux's 65,530 of those the compiler crashes the process.
_MOST_KEPT = 128


@functools.cache
def _has_older_emitters() -> bool:
    try:
        jax.jit(lambda: None).lower().compile(_OLDER_EMITTERS)
    except jax.errors.JaxRuntimeError:  # newer versions have dropped them
        return False
    return True


def _options(level: int) -> dict[str, Any] | None:
    """On a CPU, XLA's older emitters at level 1 compile in a third of the time.

    Small operations run as fast, and batches of dense layers up to 40% slower.
    """
    if on_accelerator():
        return None
    settled = jax.config.values.get("jax_disable_most_optimizations")
    options: dict[str, Any] = {} if settled else {"xla_backend_optimization_level": level}
    return options | _OLDER_EMITTERS if _has_older_emitters() else options


@functools.lru_cache(maxsize=_MOST_KEPT)
def _jit_apart(owner: "Compiled", key: Any) -> Callable[..., Any]:
    """Returns a jitted function of its own for each `key`. Its code is freed when it drops out."""
    copy = functools.wraps(owner.function)(functools.partial(owner.function))
    return jax.jit(copy, compiler_options=_options(owner.level), **owner.options)


class Compiled:
    """A function from `compiled`. `plain` is the same under `jax.jit`, with no compiler options."""

    def __init__(self, function: Callable[..., Any], level: int, **options: Any) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.level, self.options = function, level, options
        self.plain = jax.jit(function, **options)

    def __call__(self, *args: Any, **named: Any) -> Any:
        leaves = jax.tree.leaves((args, named))
        if any(isinstance(x, jax.core.Tracer) for x in leaves):
            return self.plain(*args, **named)
        key = tuple(getattr(x, "shape", None if isinstance(x, int | float) else x) for x in leaves)
        return _jit_apart(self, (on_accelerator(), *key))(*args, **named)


def compiled(*static: str, brief: bool = False, **options: Any) -> Callable[..., Compiled]:
    """Returns a decorator like `jax.jit`, whose arguments `static` are named.

    Code that is `brief`, and runs only a few times, is not optimised at all. Inside another
    transformation, where JAX allows no compiler options, some argument must be traced.
    """
    return functools.partial(Compiled, level=1 - brief, static_argnames=static, **options)
