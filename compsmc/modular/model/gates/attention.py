"""A gate that attends to the segments so far, as the paper's discussion proposes."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from compsmc.modular.model.cells import read_out
from compsmc.modular.model.gates.segments import BySegment, init_dense
from compsmc.modular.model.records import Params

_HEADS = 4


@dataclasses.dataclass(frozen=True)
class Attention(BySegment):
    """The newest segment asks, and each of four heads weighs the last `window` segments.

    A segment's value depends on how far back it lies. Head h begins by looking h segments back.
    """

    units: int = 32
    window: int = 16

    def init_memory(self, key: Array) -> Params:
        keys, back = jax.random.split(key, 3), jnp.arange(self.window)
        return {
            "query": init_dense(keys[0], self.units, _HEADS * self.units),
            "place": 1 + 0.3 * jax.random.normal(keys[1], (self.window, self.units)),
            "bias": -2.0 * jnp.abs(back - jnp.arange(1, _HEADS + 1)[:, None]).clip(max=2),
            "mix": init_dense(keys[2], _HEADS * self.units, self.units),
        }

    def blank(self, like: Array) -> Array:
        return jnp.tile(like, (self.window, 1))

    def remember(self, params: Params, memory: Array, segment: Array) -> tuple[Array, Array]:
        memory = jnp.vstack([segment, memory[:-1]])
        values, queries = memory * params["place"], read_out(params["query"], segment)
        scores = queries.reshape(_HEADS, -1) @ values.T / self.units**0.5 + params["bias"]
        return memory, read_out(params["mix"], (jax.nn.softmax(scores) @ values).ravel())
