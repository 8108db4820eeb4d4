"""Random keys for steps and particles.

On a CPU, JAX runs Threefry's rounds as a loop over whole arrays, which costs more than the rest of
a typical filter. The keys made here give the same bits from straight-line code, which XLA fuses
with the draw that uses them.
"""

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from compsmc.filter.model import PyTree

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PLAIN = "threefry2x32"
_PARITY = np.uint32(0x1BD11BDA)


def compute_once(value: Array) -> Array:
    """Returns `value`, and keeps XLA from copying the work behind it into each loop that reads it.

    XLA copies whatever it takes to be cheap, which a whole hash is. It never copies a division,
    and cannot tell that this one is by 1.
    """
    if jnp.issubdtype(value.dtype, jnp.integer):
        return lax.div(value, (value | 1) & 1)
    return value / jnp.where(jnp.isnan(value), 2, jnp.ones_like(value))


@jax.jit
def _threefry(words: Array, left: Array, right: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds (Salmon et al. 2011), of a counter under the key `words` [2]."""
    schedule = (words[0], words[1], words[0] ^ words[1] ^ _PARITY)
    left, right = left + schedule[0], right + schedule[1]
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            left = left + right
            right = left ^ ((right << np.uint32(bits)) | (right >> np.uint32(32 - bits)))
        left = left + schedule[group % 3]
        right = right + (schedule[(group + 1) % 3] + np.uint32(group))
    return left, right


def _hash_counters(words: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    counters = lax.iota(np.uint32, math.prod(shape)).reshape(shape)
    return _threefry(words, jnp.zeros_like(counters), counters)


def _random_bits(words: Array, width: int, shape: tuple[int, ...]) -> Array:
    left, right = _hash_counters(words, shape)
    if width == 64:
        return (left.astype(np.uint64) << np.uint64(32)) | right.astype(np.uint64)
    return compute_once(left ^ right).astype(f"uint{width}")


def _fold_in(words: Array, data: Any) -> Array:
    return jnp.stack(_threefry(words, np.uint32(0), jnp.asarray(data, np.uint32)))


@functools.cache
def _find_generator() -> Any:
    """Returns ours on a CPU, if `jax.extend`, which is unstable, can build it. Else JAX's own."""
    if jax.default_backend() != "cpu":
        return _PLAIN
    try:
        extension = importlib.import_module("jax.extend.random")
        return extension.define_prng_impl(
            key_shape=(2,),
            seed=extension.threefry_prng_impl.seed,
            split=lambda words, shape: jnp.stack(_hash_counters(words, shape), axis=-1),
            random_bits=_random_bits,
            fold_in=_fold_in,
            name="compsmc_threefry",
            tag="smc",
        )
    except (ImportError, AttributeError, TypeError):
        return _PLAIN


def seed_words(key: Array) -> Array:
    """Returns [2] uint32, the root of all that is drawn, from a key of any style or generator."""
    return jax.random.bits(key, (2,), np.uint32)


def stream(words: Array, t: Array | int, purpose: int) -> Array:
    """Returns [2] uint32 for one `purpose` at step `t`, whatever the length of the series."""
    return jnp.stack(_threefry(words, np.uint32(purpose), jnp.asarray(t, np.uint32)))


def with_key(function: Callable[..., PyTree], words: Array, *args: PyTree) -> PyTree:
    """Calls `function(key, *args)` with the key that `words` [2] stand for."""
    try:
        return function(jax.random.wrap_key_data(words, impl=_find_generator()), *args)
    except NotImplementedError:
        # jax.random.poisson accepts only JAX's own Threefry.
        return function(jax.random.wrap_key_data(words, impl=_PLAIN), *args)


def for_each(function: Callable[..., PyTree], words: Array, number: int, *args: PyTree) -> PyTree:
    """Maps `function(key, *args)` over `number` particles, each with a key of its own."""

    def one(index: Array, *arguments: PyTree) -> PyTree:
        # Threefry is a block cipher, so consecutive keys give independent streams. That saves
        # the hash a particle that splitting would cost.
        return with_key(function, jnp.stack([words[0], words[1] + index]), *arguments)

    return jax.vmap(one)(lax.iota(np.uint32, number), *args)
