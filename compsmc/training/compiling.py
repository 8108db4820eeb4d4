"""`jax.jit` for programs of many small operations, which take longer to compile than to run."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

_OLDER_EMITTERS: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False}
_MAPS, _MOST_MAPS = Path("/proc/self/maps"), 30_000


def make_room() -> None:
    """Drops all compiled code, if it holds nearly half the memory maps that Linux allows.

    That is 65,530 by default. A fit on data of a new shape takes about 4,000, and past the limit
    the compiler crashes the process.
    """
    if _MAPS.exists() and _MAPS.read_bytes().count(b"\n") > _MOST_MAPS:
        jax.clear_caches()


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
    if jax.default_backend() != "cpu":
        return None
    settled = jax.config.values.get("jax_disable_most_optimizations")
    options: dict[str, Any] = {} if settled else {"xla_backend_optimization_level": level}
    return options | _OLDER_EMITTERS if _has_older_emitters() else options


class Compiled:
    """A function from `compiled`. `plain` is the same under `jax.jit`, with no compiler options."""

    def __init__(self, function: Callable[..., Any], level: int, **options: Any) -> None:
        functools.update_wrapper(self, function, updated=())
        jit = functools.partial(jax.jit, function, **options)
        self.plain = jit()
        self._quick = functools.cache(lambda: jit(compiler_options=_options(level)))

    def __call__(self, *args: Any, **named: Any) -> Any:
        traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((args, named)))
        return (self.plain if traced else self._quick())(*args, **named)


def compiled(*static: str, brief: bool = False, **options: Any) -> Callable[..., Compiled]:
    """Returns a decorator like `jax.jit`, whose arguments `static` are named.

    Code that is `brief`, and runs only a few times, is not optimised at all. Inside another
    transformation, where JAX allows no compiler options, some argument must be traced.
    """
    return functools.partial(Compiled, level=1 - brief, static_argnames=static, **options)
