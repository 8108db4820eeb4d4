"""The parameters, and one step of the gate and the modules: equations 1 to 4 of the paper."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from compsmc.modular.model.cells import init_cells, read_out
from compsmc.modular.model.config import Config, gate_inputs, gate_of, outputs_of
from compsmc.modular.model.context import SPANS
from compsmc.modular.model.records import Cue, Hidden, Params, PyTree, Setup, Steering
from compsmc.training.compiling import compiled

_RULED_OUT = 1e3  # nats


def _for_each(number: int, tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (number, *leaf.shape[1:])), tree)


def mix(weights: Array, tree: PyTree) -> PyTree:
    """Returns the sums of leaves [N, ...] by `weights` [N]. A leaf [1, ...] is shared."""
    # Term by term, which fuses. Batched over particles, a matrix product this small is far slower.
    terms = functools.partial(map, jnp.multiply, jnp.unstack(weights))
    return jax.tree.map(lambda x: x[0] if len(x) == 1 else sum(terms(jnp.unstack(x))), tree)


@functools.partial(jax.jit, static_argnames="config")
def init(key: Array, config: Config) -> Params:
    """Returns initial parameters: a nested dictionary, whose modules are stacked on axis 0."""
    number, outputs = config.num_modules, outputs_of(config)
    (gate_key, module_key), blank = jax.random.split(key), outputs.blank(float)
    width = config.input_size + len(blank.past)
    sizes = width + len(blank.error), number if config.own_cells else 1, outputs.size
    modules = init_cells(module_key, config.module_cell, *sizes, config.init_scale)
    if outputs.own or not modules["readout"]["kernel"].size:
        kernel, bias = jnp.zeros((number, width, outputs.size)), jnp.zeros((number, outputs.size))
        modules["direct"] = {"kernel": kernel, "bias": bias}
    if config.own_readouts:
        draw = jax.vmap(lambda key: init_cells(key, config.module_cell, *sizes, config.init_scale))
        modules["readout"] = draw(jax.random.split(module_key, number))["readout"]
    if config.context:
        kernel = jnp.zeros((number, 2 * len(SPANS) * config.output_size))
        modules["context"] = {"kernel": kernel, "bias": jnp.zeros(number)}
    gate = gate_of(config).init(gate_key, number, gate_inputs(config))
    return {"gate": gate, "modules": modules, "noise": outputs.init(number)}


_init = compiled("config", brief=True)(init)


def draw_params(seed: int, config: Config) -> Params:
    """`init`, as NumPy arrays, and quick to compile."""
    return jax.device_get(_init(jax.random.key(seed), config))


def begin_hidden(config: Config, params: Params) -> Hidden:
    """Returns the learned initial states."""
    outputs, dtype = outputs_of(config), params["modules"]["readout"]["bias"].dtype
    states = gate_of(config).start(params["gate"]), params["modules"]["start"]
    choice, drive = jnp.zeros(config.num_modules, dtype), jnp.zeros(outputs.size, dtype)
    return Hidden(choice, *states, drive, outputs.blank(dtype))


def _steer_gate(log_gate: Array, previous: Array, steering: Steering | None) -> Array:
    if steering is None:
        return log_gate
    prior = jax.nn.log_softmax(steering.stay * previous)
    log_gate += steering.sticky * jax.lax.stop_gradient(prior - log_gate)
    return log_gate - steering.switch_cost * (1 - previous)


# A small standard deviation magnifies the rounding of an accelerator's default products.
@jax.default_matmul_precision("highest")
def list_children(
    config: Config, setup: Setup, hidden: Hidden, cue: Cue, draw: Callable | None = None
) -> tuple[Hidden, Array]:
    """Returns what each module would do next [N, ...], and the gate's log-probabilities [N].

    If `draw` turns those into weights [N], it returns their one mixture in place of the N.
    """
    number, params, modules = config.num_modules, setup.params, setup.params["modules"]
    # Even an empty past would make each particle multiply the input anew.
    linear = jnp.concatenate([cue.x, hidden.seen.past]) if config.feedback else cue.x
    x = jnp.concatenate([linear, hidden.seen.error]) if config.feedback else cue.x

    def run_module(weights: Params, stays: Array) -> PyTree:
        state = hidden.module
        if config.reset:
            state = jax.tree.map(lambda a, b: stays * a + (1 - stays) * b, state, modules["start"])
        return config.module_cell.apply({"params": weights}, state, x if x.size else x.sum()[None])

    gate, stays = gate_of(config), hidden.choice[: number if config.own_cells else 1]
    view = gate.view(cue.x, hidden.seen.past)
    gate_state, logits = gate.step(params["gate"], hidden.gate, view, hidden.choice)
    log_gate = _steer_gate(jax.nn.log_softmax(logits), hidden.choice, cue.steering)
    if cue.known is not None:
        log_gate -= _RULED_OUT * ((cue.known >= 0) & (cue.known != jnp.arange(number)))
    choices = draw(log_gate)[None] if draw else jnp.eye(number, dtype=hidden.drive.dtype)
    gather = functools.partial(mix, choices[0]) if draw else functools.partial(_for_each, number)

    states, features = jax.vmap(run_module)(modules["cell"], stays)
    module = gather(states)
    if config.own_readouts:
        drives = jax.vmap(read_out)(modules["readout"], _for_each(number, features))
    else:
        features = module if features is states else gather(features)  # mixing is costly
        drives = jnp.atleast_2d(read_out(modules["readout"], features))
    if config.cumulative:
        drives += hidden.drive
    if "direct" in modules:
        drives += read_out(modules["direct"], linear)
    gate_state, seen = jax.tree.map(lambda leaf: leaf[None], (gate_state, hidden.seen))
    if cue.y is not None:
        steady = jax.tree.map(lambda rows: rows[cue.step.clip(max=len(rows) - 1)], setup.spreads)
        spread = cue.spread or steady
        seen = outputs_of(config).observe(params, spread, drives, hidden.seen.past, cue.y)
    drives, seen = cue.ahead or (drives, seen)  # the compiler then drops the work above

    # Padding has one outcome and moves nothing, so it can neither branch nor overflow.
    moved = gather(Hidden(choices, gate_state, None, drives, seen))._replace(module=module)
    kept = jax.tree.map(lambda new, old: jnp.where(cue.live, new, old), moved, hidden)
    return kept, jnp.where(cue.live, log_gate, jnp.log(jnp.zeros_like(log_gate).at[0].set(1)))
