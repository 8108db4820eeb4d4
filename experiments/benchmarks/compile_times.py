"""Times a call, with its compilation apart."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


@functools.cache
def _compilations() -> list[tuple[float, float]]:
    """Returns a list that grows by the span of each tracing, lowering and compilation."""
    spans: list[tuple[float, float]] = []

    def note(event: str, start: float, end: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append((start, end))

    jax.monitoring.register_event_time_span_listener(note)  # type: ignore[arg-type]
    return spans


def covered(spans: list[tuple[float, float]]) -> float:
    """Returns the length of the union of `spans`. Traces nest, and threads compile side by side."""
    total, reached = 0.0, -np.inf
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def time_once(call: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    """Returns the result, the `compile_seconds` in which JAX compiled, and the other `seconds`."""
    spans, began = _compilations(), time.time()  # the clock of JAX's events
    spans.clear()
    result = jax.block_until_ready(call())
    compiling = covered(spans)
    return result, {"seconds": time.time() - began - compiling, "compile_seconds": compiling}


def time_repeats(call: Callable[[], Any], seconds: float = 0.5) -> tuple[Any, dict[str, float]]:
    """As `time_once`, but with the median of further calls that go on for at least `seconds`."""
    result, first = time_once(call)
    later: list[float] = []
    while sum(later) < seconds:
        later.append(time_once(call)[1]["seconds"])
    return result, first | {"seconds": float(np.median(later))}
