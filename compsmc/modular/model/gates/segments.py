"""Gates whose memory steps once a segment, so that its reach does not depend on the frame rate."""

import abc
import dataclasses
from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from compsmc.modular.model.cells import read_out, xavier
from compsmc.modular.model.gates.base import Gate
from compsmc.modular.model.records import Params, PyTree
from compsmc.training.compiling import compiled

# Repeats are counted one by one, and long durations to a quarter.
_KNOTS = np.append(np.arange(1, 12), 12 * 1.25 ** np.arange(22))
_LOUDEST = 5.0


class _State(NamedTuple):
    """The running segment's module [N] and steps [], and a memory with its summary [units]."""

    module: Array
    age: Array
    memory: PyTree
    summary: Array


def _ramp_ages(age: Array) -> Array:
    """Returns [..., 32] how far `age` [...] has come between each knot and the next."""
    return ((age[..., None] - _KNOTS[:-1]) / np.diff(_KNOTS)).clip(0, 1).astype(age.dtype)


def init_dense(key: Array, inputs: int, outputs: int, gain: float = 1.0) -> Params:
    """Returns the parameters of a linear layer."""
    return {"kernel": xavier(gain)(key, (inputs, outputs)), "bias": jnp.zeros(outputs)}


@compiled("gate", "num_modules", "input_size", brief=True)
def _init(gate: Gate, key: Array, num_modules: int, input_size: int) -> Params:
    return gate.init(key, num_modules, input_size)


@dataclasses.dataclass(frozen=True)
class BySegment(Gate):
    """A Markov chain, plus a correction from the segments so far and the running one's age.

    The chance of staying at each age is the law of a segment's duration. Besides the input, it
    sees the past outputs that the modules see, which may tell that a motif is over.
    """

    histories = 4
    units: int = 48

    @abc.abstractmethod
    def init_memory(self, key: Array) -> Params:
        """Returns the parameters for `remember`."""

    @abc.abstractmethod
    def blank(self, like: Array) -> PyTree:
        """Returns the memory of no segment, given zeros [units]."""

    @abc.abstractmethod
    def remember(self, params: Params, memory: PyTree, segment: Array) -> tuple[PyTree, Array]:
        """Adds a `segment` [units] that has just begun. Returns the memory, and [units] of it."""

    def view(self, x: Any, past: Any) -> Array:
        return jnp.concatenate([x, past.clip(-_LOUDEST, _LOUDEST)], axis=-1)

    def init(self, key: Array, num_modules: int, input_size: int) -> Params:
        keys, width = jax.random.split(key, 4), num_modules + len(_KNOTS) - 1 + input_size
        return {
            "chain": jnp.zeros((num_modules + 1, num_modules)),
            "segment": init_dense(keys[0], width, self.units),
            "memory": self.init_memory(keys[1]),
            "hidden": init_dense(keys[2], self.units + width, 2 * self.units),
            "readout": init_dense(keys[3], 2 * self.units, num_modules + 1, 0.0),
        }

    def from_chain(self, seed: int, transitions: np.ndarray, input_size: int) -> Params:
        params = _init(self, jax.random.key(seed), transitions.shape[1], input_size)
        return params | {"chain": np.log(transitions)}

    def list_undecayed(self, params: Params) -> Collection[str]:
        return ("chain",)

    def start(self, params: Params) -> _State:
        zeros = jnp.zeros_like(params["segment"]["bias"])
        return _State(jnp.zeros_like(params["chain"][0]), zeros[0], self.blank(zeros), zeros)

    def _begin_segment(self, params: Params, choice: Array, before: Array, x: Array) -> Array:
        """Returns [..., units] a segment of the module `choice`, after one of `before` steps."""
        features = jnp.concatenate([choice, _ramp_ages(before), x], axis=-1)
        return read_out(params["segment"], features)

    def _choose(self, params: Params, summary: Array, choice: Array, age: Array, x: Array) -> Array:
        features = jnp.concatenate([summary, choice, _ramp_ages(age), x], axis=-1)
        change = read_out(params["readout"], jax.nn.relu(read_out(params["hidden"], features)))
        row = jnp.concatenate([choice, 1 - choice.sum(axis=-1, keepdims=True)], axis=-1)
        return row @ params["chain"] + change[..., 1:] + choice * change[..., :1]

    def step(self, params: Params, state: _State, x: Array, choice: Array) -> tuple[_State, Array]:
        new = choice.sum() - choice @ state.module  # from 0 to 1, for a relaxed choice too
        segment = self._begin_segment(params, choice, state.age, x)
        memory, summary = jax.tree.map(
            lambda after, before: new * after + (1 - new) * before,
            self.remember(params["memory"], state.memory, segment),
            state[2:],
        )
        age = (1 - new) * state.age + choice.sum()
        return _State(choice, age, memory, summary), self._choose(params, summary, choice, age, x)

    def along(self, params: Params, xs: Array, choices: Array, segments: int) -> Array:
        steps, begin = jnp.arange(len(xs)), self.start(params)
        xs, choices = jnp.asarray(xs), jnp.asarray(choices)
        new = (choices != jnp.roll(choices, 1, axis=0)).any(axis=1) & (steps > 0)
        ages = ((steps + 1 - lax.cummax(steps * new)) * (steps > 0)).astype(xs.dtype)
        firsts = jnp.flatnonzero(new, size=segments)
        begun = self._begin_segment(params, choices[firsts], ages[firsts - 1], xs[firsts])
        _, summaries = lax.scan(lambda *now: self.remember(params["memory"], *now), begin[2], begun)
        summaries = jnp.vstack([begin.summary, summaries])[new.cumsum().clip(max=segments)]
        return self._choose(params, summaries, choices, ages, xs)


@dataclasses.dataclass(frozen=True)
class Segment(BySegment):
    """Its memory is a gated recurrent unit (Cho et al. 2014)."""

    def init_memory(self, key: Array) -> Params:
        keys = zip(("segment", "loop"), jax.random.split(key), strict=True)
        return {name: init_dense(x, self.units, 3 * self.units) for name, x in keys}

    def blank(self, like: Array) -> Array:
        return like

    def remember(self, params: Params, memory: Array, segment: Array) -> tuple[Array, Array]:
        new = read_out(params["segment"], segment).reshape(3, -1)
        old = read_out(params["loop"], memory).reshape(3, -1)
        reset, keep = jax.nn.sigmoid(new[:2] + old[:2])
        memory = keep * memory + (1 - keep) * jnp.tanh(new[2] + reset * old[2])
        return memory, memory
