"""The two integer operations under every resampler.

XLA's cumulative sum is a parallel algorithm that suits accelerators. A CPU does better with one
sequential pass. The arithmetic is exact, so both give the same numbers.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

_UNROLL = 4


@jax.custom_batching.custom_vmap
def sequential_running_total(values: Array) -> Array:
    """The CPU path of `running_total`, along the last axis of `values` [..., K]."""
    flat = values.reshape(-1)
    # XLA compiles a loop with so small a body into one native function.
    _, totals = lax.scan(
        lambda total, value: (total + value,) * 2,
        jnp.zeros((), values.dtype),
        jnp.pad(flat, (0, -flat.size % _UNROLL)),
        unroll=_UNROLL,
    )
    totals = totals[: flat.size].reshape(values.shape)
    if values.ndim == 1:
        return totals
    # Integers wrap around, so taking off the earlier rows is exact even after an overflow.
    return totals - (totals[..., :1] - values[..., :1])


@sequential_running_total.def_vmap
def _run_rows_end_to_end(size: int, batched: list[bool], values: Array) -> tuple[Array, bool]:
    # A batched loop body would be too large to become native code.
    return sequential_running_total(values), batched[0]


def running_total(values: Array) -> Array:
    """Returns the cumulative sum of `values` [K], int32, modulo 2**32."""
    return lax.platform_dependent(values, cpu=sequential_running_total, default=lax.cumsum)


def owners(ends: Array) -> Array:
    """Returns [K], the owner of each slot, if i owns the slots from `ends[i - 1]` to `ends[i]`."""
    return running_total(jnp.zeros_like(ends).at[ends].add(1, mode="drop"))
