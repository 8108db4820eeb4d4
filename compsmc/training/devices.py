"""Spreads work over cores, devices and processes. With one of each, it does nothing."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, PartitionSpec
from threadpoolctl import threadpool_limits

Result = TypeVar("Result")

AXIS = "episodes"
_MOST_THREADS = 8
_CONFIG: Any = jax.config


def _list_devices() -> list[Any]:
    """Returns all devices of all processes, unless `jax.default_device` has chosen one."""
    if isinstance(chosen := _CONFIG.jax_default_device, str):
        return jax.local_devices(backend=chosen)[:1]
    return [chosen] if chosen else jax.devices()


def mesh() -> Mesh:
    """Returns the devices along the one axis `AXIS`."""
    return Mesh(np.array(_list_devices()), (AXIS,))


def on_accelerator() -> bool:
    """Whether batches should be large."""
    return _list_devices()[0].platform != "cpu"


@contextlib.contextmanager
def on_host(wanted: bool = True) -> Iterator[None]:
    """Runs JAX on the CPU, for long chains of tiny steps. An accelerator takes longer to launch
    each than a CPU to do it, and longer to compile them."""
    with contextlib.ExitStack() as stack:
        if wanted and on_accelerator() and "cpu" in (_CONFIG.jax_platforms or "cpu"):
            stack.enter_context(jax.default_device(jax.local_devices(backend="cpu")[0]))
        yield


def cores() -> list[int]:
    """Returns the numbers of the cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def spread(function: Callable[..., Result]) -> Callable[..., Result]:
    """Returns `function` of pytrees [B, ...], with the rows shared out among the devices.

    Call it under `jit`. Rows must not depend on each other. Every process gets the whole result.
    """
    if (devices := mesh().size) == 1:
        return function

    def whole(*batch: Any) -> Result:
        count = len(jax.tree.leaves(batch)[0])
        rows = np.arange(count + -count % devices) % count
        found = jax.shard_map(
            lambda *own: lax.all_gather(function(*own), AXIS, tiled=True),
            mesh=mesh(),
            in_specs=PartitionSpec(AXIS),
            out_specs=PartitionSpec(),
            check_vma=False,
        )(*jax.tree.map(lambda x: jnp.asarray(x)[rows], batch))
        return jax.tree.map(lambda x: x[:count], found)

    return whole


def in_threads(jobs: Sequence[Callable[[], Result]], spanning: bool = False) -> list[Result]:
    """Runs independent `jobs` side by side. Compiled code does not hold Python's lock.

    Jobs `spanning` several devices take turns, since all must start them in the same order.
    A job must not batch `jnp.linalg` calls. On a CPU, jaxlib 0.10 shares a large batch out among
    XLA's threads and waits for them, so two such calls at once can hang. Use `lax.map`.
    """
    number = min(len(jobs), len(cores()), _MOST_THREADS)
    if number < 2 or (spanning and mesh().size > 1):
        return [job() for job in jobs]
    pool, device = ThreadPoolExecutor(number), _CONFIG.jax_default_device

    def run(job: Callable[[], Result]) -> Result:
        with jax.default_device(device):  # which is a thread's own
            return job()

    try:
        return list(pool.map(run, jobs))
    finally:
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def hold_blas_to_one_thread() -> Iterator[None]:
    """For many small products. BLAS's threads gain little on those, and spin while they wait, so
    that fits in several processes would each take two or three times as long."""
    with threadpool_limits(1):
        yield


def leads() -> bool:
    """Whether this is the process that writes the files."""
    return jax.process_index() == 0


def leaders_arrays(tree: Any) -> Any:
    """Returns the first process's `tree`. All must call this, with arrays of the same shapes."""
    return tree if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(tree)


def leaders_bytes(content: bytes) -> bytes:
    """Returns the first process's `content`. All must call this."""
    if jax.process_count() == 1:
        return content
    size = int(leaders_arrays(np.int32(len(content))))
    words = np.frombuffer(content[:size].ljust(size + 4 - size % 4), np.int32)
    return leaders_arrays(words).tobytes()[:size]


def leaders_record(record: Any) -> Any:
    """Returns the first process's `record`, which is fit for JSON. All must call this."""
    if jax.process_count() == 1:
        return record
    return json.loads(leaders_bytes(json.dumps(record).encode()))
