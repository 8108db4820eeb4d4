"""The gate of a hidden Markov model."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array

from compsmc.modular.model.gates.base import Gate
from compsmc.modular.model.records import Params, PyTree


@dataclasses.dataclass(frozen=True)
class Markov(Gate):
    """The next module depends on the last one alone."""

    def init(self, key: Array, num_modules: int, input_size: int) -> Params:
        return {"first": jnp.zeros(num_modules), "later": jnp.zeros((num_modules, num_modules))}

    def step(self, params: Params, state: PyTree, x: Array, choice: Array) -> tuple[PyTree, Array]:
        return state, choice @ params["later"] + (1 - choice.sum()) * params["first"]

    def from_chain(self, seed: int, transitions: np.ndarray, input_size: int) -> Params:
        return {"first": np.log(transitions[-1]), "later": np.log(transitions[:-1])}
