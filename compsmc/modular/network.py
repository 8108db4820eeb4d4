"""The model's parts (equations 1 to 4 of the paper): its configuration, parameters and one step."""

import dataclasses
import functools
from typing import Any, NamedTuple, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from compsmc.modular.arguments import one_of, whole_number
from compsmc.modular.cells import Elman, xavier

PyTree: TypeAlias = Any
Params: TypeAlias = dict[str, Any]

MAX_MODULES = 256
_NOISE_FLOOR = 1e-3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The architecture. Frozen and hashable, so it can be a static argument of `jax.jit`.

    Attributes:
        num_modules: N.
        output_size: D, the number of columns of `ys`.
        input_size: U, the number of columns of `inputs`; 0 if there are none.
        module_cell: any Flax recurrent cell. The N modules share its state, not its weights.
        gate_cell: any Flax recurrent cell. It sees the input and the previous choice.
        feedback: whether modules also see the previous y, or their own prediction where that is
            missing. In the paper they do not.
        reset: whether a module starts from the initial state whenever it is switched to, as in the
            paper's motor task.
        own_readouts: whether each module has a readout of its own.
        transitions: "learned" leaves the choice to the gate. With "durations" the gate says only
            when to switch, and all other modules are equally likely to follow. "uniform" is the
            paper's control without a gate.
        noise: "scalar" is the paper's one standard deviation. "diagonal" has one for each column,
            another for the first step, and a variance that grows with the steps since the last
            observation (unless modules reset and see no y, so that errors cannot build up).
            Neither falls below 0.001.
        init_scale: the gain of the readouts' initial weights.
    """

    num_modules: int
    output_size: int
    input_size: int = 0
    module_cell: nn.RNNCellBase = Elman(activation="identity")  # noqa: RUF009
    gate_cell: nn.RNNCellBase = Elman(activation="tanh")  # noqa: RUF009
    feedback: bool = False
    reset: bool = False
    own_readouts: bool = False
    transitions: str = "learned"
    noise: str = "scalar"
    init_scale: float = 0.01

    def __post_init__(self) -> None:
        whole_number("num_modules", self.num_modules, most=MAX_MODULES)
        whole_number("output_size", self.output_size)
        whole_number("input_size", self.input_size, least=0)
        one_of("transitions", self.transitions, ("learned", "durations", "uniform"))
        one_of("noise", self.noise, ("scalar", "diagonal"))


class Hidden(NamedTuple):
    """One hypothesis after a step.

    Attributes:
        choice: [N] the active module, one-hot or relaxed; zeros before the first step.
        gate: the gate's carry.
        module: the modules' shared carry.
        mean: [D] the predicted output.
    """

    choice: Array
    gate: PyTree
    module: PyTree
    mean: Array


class Steering(NamedTuple):
    """How training overrules the gate at a step.

    Attributes:
        sticky: [] whether a fixed prior chooses in the gate's place, while the gate only learns.
        stay: [] that prior's logit for keeping the module; the others have 0.
        switch_cost: [] nats taken from any path that switches here.
    """

    sticky: Array
    stay: Array
    switch_cost: Array


class Cue(NamedTuple):
    """What the model knows at a step, whatever the hypothesis. Any leading axis is time.

    Attributes:
        x: [U] the input.
        previous: [D] the previous y, NaN where missing.
        gap: [] the unobserved steps just before this one; -1 at the first step.
        live: [] false in the padding after an episode's end.
        steering: None, except in training.
    """

    x: Array
    previous: Array
    gap: Array
    live: Array
    steering: Steering | None = None


def _copies(tree: PyTree, number: int) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (number, *leaf.shape)), tree)


@functools.partial(jax.jit, static_argnames="config")
def init(key: Array, config: Config) -> Params:
    """Returns initial parameters: a nested dictionary, whose modules are stacked on axis 0."""
    number, size = config.num_modules, config.output_size

    def network(key: Array, cell: nn.RNNCellBase, width: int, copies: int, outputs: int) -> Params:
        cell_key, readout_key = jax.random.split(key)
        x = jnp.zeros(max(width, 1))
        carry = cell.initialize_carry(cell_key, x.shape)
        (_, features), variables = jax.vmap(lambda key: cell.init_with_output(key, carry, x))(
            jax.random.split(cell_key, copies)
        )
        kernel = xavier(config.init_scale)(readout_key, (features.shape[-1], outputs), x.dtype)
        readout = {"kernel": kernel, "bias": jnp.zeros(outputs)}
        tree = {"cell": variables["params"], "start": carry, "readout": readout}
        return jax.tree.map(lambda leaf: leaf.astype(x.dtype), tree)

    gate_key, module_key = jax.random.split(key)
    gate = network(gate_key, config.gate_cell, config.input_size + number, 1, number)
    gate["cell"] = jax.tree.map(lambda leaf: leaf[0], gate["cell"])
    width = config.input_size + config.feedback * size
    noise = {"log_scale": jnp.zeros(() if config.noise == "scalar" else size)}
    if config.noise == "diagonal":
        noise |= {"log_first": jnp.zeros(size), "log_growth": jnp.zeros(size)}
    modules = network(module_key, config.module_cell, width, number, size)
    if config.own_readouts:
        modules["readout"] = _copies(modules["readout"], number)
    return {"gate": gate, "modules": modules, "noise": noise}


def before_start(config: Config, params: Params) -> Hidden:
    """Returns the learned initial states."""
    gate, module = params["gate"]["start"], params["modules"]["start"]
    dtype = params["noise"]["log_scale"].dtype
    return Hidden(
        jnp.zeros(config.num_modules, dtype), gate, module, jnp.zeros(config.output_size, dtype)
    )


def _read_out(readout: Params, features: PyTree) -> Array:
    return features @ readout["kernel"] + readout["bias"]


def _log_transitions(config: Config, logits: Array, previous: Array) -> Array:
    """Returns [N] the next module's log-probabilities, after the choice `previous` [N]."""
    if config.transitions == "learned" or config.num_modules == 1:
        return jax.nn.log_softmax(logits)
    if config.transitions == "uniform":
        return jax.nn.log_softmax(jnp.zeros_like(logits))
    return jax.nn.log_softmax(previous * logits)


def _steered(log_gate: Array, previous: Array, steering: Steering | None) -> Array:
    if steering is None:
        return log_gate
    prior = jax.nn.log_softmax(steering.stay * previous)
    log_gate += steering.sticky * jax.lax.stop_gradient(prior - log_gate)
    return log_gate - steering.switch_cost * (1 - previous)


def children(config: Config, params: Params, hidden: Hidden, cue: Cue) -> tuple[Hidden, Array]:
    """Returns what each module would do next [N, ...], and the gate's log-probabilities [N]."""
    number, gate, modules = config.num_modules, params["gate"], params["modules"]
    x = cue.x
    if config.feedback:
        x = jnp.concatenate([x, jnp.where(jnp.isnan(cue.previous), hidden.mean, cue.previous)])
    if x.size == 0:
        x = jnp.zeros(1, x.dtype)  # Flax cannot initialise weights for no input at all

    def run_module(weights: Params, stays: Array) -> PyTree:
        state = hidden.module
        if config.reset:
            state = jax.tree.map(lambda a, b: stays * a + (1 - stays) * b, state, modules["start"])
        return config.module_cell.apply({"params": weights}, state, x)

    # A small standard deviation magnifies the rounding of an accelerator's default products.
    with jax.default_matmul_precision("highest"):
        gate_state, features = config.gate_cell.apply(
            {"params": gate["cell"]}, hidden.gate, jnp.concatenate([cue.x, hidden.choice])
        )
        logits = _read_out(gate["readout"], features)
        module_states, features = jax.vmap(run_module)(modules["cell"], hidden.choice)
        read_out = jax.vmap(_read_out) if config.own_readouts else _read_out
        means = read_out(modules["readout"], features)

    # Padding has one outcome and moves nothing, so it can neither branch nor overflow.
    choices = jnp.eye(number, dtype=logits.dtype)
    moved = (_copies(gate_state, number), module_states, means)
    kept = jax.tree.map(lambda new, old: jnp.where(cue.live, new, old), moved, tuple(hidden[1:]))
    log_gate = _log_transitions(config, logits, hidden.choice)
    log_gate = _steered(log_gate, hidden.choice, cue.steering)
    return Hidden(choices, *kept), jnp.where(cue.live, log_gate, jnp.log(choices[0]))


def variance(config: Config, params: Params, cue: Cue) -> Array:
    """Returns [] or [D], the variance of y about the predicted mean."""
    parts = {name: jnp.exp(2 * value) for name, value in params["noise"].items()}
    total = parts["log_scale"]
    if config.noise == "diagonal":
        if config.feedback or not config.reset:
            total += cue.gap * parts["log_growth"]
        total = jnp.where(cue.gap < 0, parts["log_first"], total)
    return total + _NOISE_FLOOR**2
