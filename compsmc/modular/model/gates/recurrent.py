"""The paper's gate (equations 1 and 2), and two that say less."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from compsmc.modular.model.cells import Elman, init_cells, read_out
from compsmc.modular.model.gates.base import Gate
from compsmc.modular.model.records import Params, PyTree

_COPY_GAIN = 2.0


@dataclasses.dataclass(frozen=True)
class Recurrent(Gate):
    """A cell that sees the input and the last choice at every step."""

    cell: nn.RNNCellBase
    init_scale: float

    def init(self, key: Array, num_modules: int, input_size: int) -> Params:
        gate = init_cells(key, self.cell, input_size + num_modules, 1, num_modules, self.init_scale)
        return gate | {"cell": jax.tree.map(lambda leaf: leaf[0], gate["cell"])}

    def start(self, params: Params) -> PyTree:
        return params["start"]

    def step(self, params: Params, state: PyTree, x: Array, choice: Array) -> tuple[PyTree, Array]:
        state, features = self.cell.apply({"params": params["cell"]}, state, jnp.append(x, choice))
        return state, self._choose(read_out(params["readout"], features), choice)

    def _choose(self, output: Array, choice: Array) -> Array:
        return output

    def _invert_chain(self, transitions: np.ndarray) -> np.ndarray:
        """Returns [N + 1, N] the readout's values that give `transitions`."""
        return np.log(transitions)

    def from_chain(self, seed: int, transitions: np.ndarray, input_size: int) -> Params:
        """Exact for a tanh cell, whose first N units copy the last choice and feed the readout.

        The others are leaky traces of the choices, and features of the input, to learn more from.
        """
        rng, number, cell = np.random.default_rng(seed), transitions.shape[1], self.cell
        plain = isinstance(cell, Elman) and cell.activation == "tanh" and not cell.recurrent_bias
        if not plain or cell.features < number:
            return super().from_chain(seed, transitions, input_size)
        units = cell.features
        drive, leak = np.zeros((input_size + number, units)), np.zeros(units)
        drive[input_size:, :number] = _COPY_GAIN * np.eye(number)
        leak[number:] = 1 - np.geomspace(1, 0.01, units - number)
        drive[:, number:] = rng.standard_normal(drive[:, number:].shape) * (1 - leak[number:])
        drive[:input_size] /= np.sqrt(max(input_size, 1))
        outputs, kernel = self._invert_chain(transitions), np.zeros((units, number))
        kernel[:number] = (outputs[:-1] - outputs[-1]) / np.tanh(_COPY_GAIN)
        return {
            "cell": {"input": drive, "recurrent": np.diag(leak), "bias": np.zeros(units)},
            "readout": {"kernel": kernel, "bias": outputs[-1]},
            "start": np.zeros(units),
        }


@dataclasses.dataclass(frozen=True)
class Durations(Recurrent):
    """It says only when to switch. All other modules are equally likely to follow."""

    def _choose(self, output: Array, choice: Array) -> Array:
        return choice * output

    def _invert_chain(self, transitions: np.ndarray) -> np.ndarray:
        stay = np.clip(np.diag(transitions), 1e-12, 1 - 1e-6)
        return np.vstack([np.diag(np.log(stay / (1 - stay) * max(len(stay) - 1, 1))), 0 * stay])


@dataclasses.dataclass(frozen=True)
class Uniform(Recurrent):
    """The paper's control without a gate."""

    def _choose(self, output: Array, choice: Array) -> Array:
        return jnp.zeros_like(output)


TRANSITIONS = {"learned": Recurrent, "durations": Durations, "uniform": Uniform}
