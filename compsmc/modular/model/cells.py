"""The cells that modules and gates are made of."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from compsmc.modular.model.records import Params, PyTree


def _half_tanh(x: Array) -> Array:
    return jnp.where(jnp.arange(x.shape[-1]) % 2 == 0, x, jnp.tanh(x))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda x: x,
    "tanh": jnp.tanh,
    "hard_tanh": jax.nn.hard_tanh,
    "relu": jax.nn.relu,
    "half_tanh": _half_tanh,
}


def xavier(gain: float) -> nn.initializers.Initializer:
    """Returns the Xavier uniform initialiser with the given `gain`."""
    return nn.initializers.variance_scaling(gain**2, "fan_avg", "uniform")


class FlatCell(nn.RNNCellBase):
    """A cell whose input is a vector."""

    num_feature_axes = property(lambda _: 1)


class Elman(FlatCell):
    """h' = activation(x W + h V + b), initialised as in the paper's appendix A.1.

    Attributes:
        features: the number of units.
        activation: "tanh"; "hard_tanh", which only clips and is quicker; "relu"; "identity"; or
            "half_tanh", in which every other unit is linear, so that one cell can hold a linear
            map exactly and a curved one closely.
        init_scale: the gain of the initial weights: Xavier uniform for W, orthogonal for V.
        recurrent_bias: whether b is the sum of an input bias and a recurrent one, as in the paper.
            The cell can do no more with two, but Adam moves their sum twice as fast.
    """

    features: int = 32
    activation: str = "tanh"
    init_scale: float = 0.01
    recurrent_bias: bool = False

    @nn.compact
    def __call__(self, carry: Array, inputs: Array) -> tuple[Array, Array]:
        """Returns the new state [features] twice, as carry and as output, for `inputs` [U]."""
        if self.activation not in ACTIVATIONS:
            raise ValueError(
                f"`activation` must be one of {list(ACTIVATIONS)}, not {self.activation!r}."
            )
        size = self.features
        drive = self.param("input", xavier(self.init_scale), (inputs.shape[-1], size))
        loop = self.param("recurrent", nn.initializers.orthogonal(self.init_scale), (size, size))
        bias = self.param("bias", nn.initializers.zeros, (size,))
        if self.recurrent_bias:
            bias += self.param("recurrent_bias", nn.initializers.zeros, (size,))
        state = ACTIVATIONS[self.activation](inputs @ drive + bias + carry @ loop)
        return state, state

    @nn.nowrap
    def initialize_carry(self, rng: Array, input_shape: tuple[int, ...]) -> Array:
        """Returns zeros [..., features]."""
        return jnp.zeros((*input_shape[:-1], self.features))


class Linear(FlatCell):
    """No memory and no units. A module is then only a linear map of what it sees."""

    @nn.compact
    def __call__(self, carry: Array, inputs: Array) -> tuple[Array, Array]:
        """Returns the empty `carry` [0] twice."""
        return carry, carry

    @nn.nowrap
    def initialize_carry(self, rng: Array, input_shape: tuple[int, ...]) -> Array:
        """Returns [..., 0]."""
        return jnp.zeros((*input_shape[:-1], 0))


class FeedForward(Linear):
    """Two layers of `features` units, and no memory. A module then sees only the present."""

    features: int = 48

    @nn.compact
    def __call__(self, carry: Array, inputs: Array) -> tuple[Array, Array]:
        """Returns the empty `carry` [0], and the second layer [features] for `inputs` [U]."""
        first = nn.silu(nn.Dense(self.features, name="first")(inputs))
        return carry, nn.silu(nn.Dense(self.features, name="second")(first))


CELLS: dict[str, type[nn.RNNCellBase]] = {
    "elman": Elman,
    "gru": nn.GRUCell,
    "lstm": nn.LSTMCell,
    "linear": Linear,
    "feed_forward": FeedForward,
}


def init_cells(
    key: Array, cell: nn.RNNCellBase, width: int, copies: int, outputs: int, init_scale: float
) -> Params:
    """Returns `copies` of a cell's weights for `width` inputs, its first state, and a readout."""
    cell_key, readout_key = jax.random.split(key)
    x = jnp.zeros(max(width, 1))  # Flax cannot initialise weights for no input at all
    carry = cell.initialize_carry(cell_key, x.shape)
    init = jax.vmap(lambda key: cell.init_with_output(key, carry, x))
    (_, features), variables = init(jax.random.split(cell_key, copies))
    units = features.shape[-1]
    kernel = xavier(init_scale)(readout_key, (max(units, 1), outputs), x.dtype)[:units]
    readout = {"kernel": kernel, "bias": jnp.zeros(outputs)}
    tree = {"cell": variables.get("params", {}), "start": carry, "readout": readout}
    return jax.tree.map(lambda leaf: leaf.astype(x.dtype), tree)


def read_out(readout: Params, features: PyTree) -> Array:
    """Returns [..., K] the linear map `readout` of `features` [F]."""
    return features @ readout["kernel"] + readout["bias"]
