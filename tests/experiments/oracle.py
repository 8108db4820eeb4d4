"""The rule task's true process as a model, with weights set by hand."""

import dataclasses

import jax
import numpy as np

import compsmc
from compsmc import modular
from compsmc.data import rules

# The gate is a delay line of the last five choices, so a count of repeats is a linear readout.
CONFIG = modular.Config(
    num_modules=6,
    output_size=6,
    input_size=6,
    module_cell=modular.Elman(6, "identity"),
    gate_cell=modular.Elman(30, "identity"),
    transitions="durations",
)


def oracle(shifts=range(6), transitions="durations"):
    """Module i does `shifts[i]`."""
    shifts, number = list(shifts), len(shifts)
    config = dataclasses.replace(CONFIG, num_modules=number, transitions=transitions)
    shapes = jax.eval_shape(lambda: modular.init(jax.random.key(0), config))
    params = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    gate, modules = params["gate"], params["modules"]
    modules["cell"]["input"][:] = modules["readout"]["kernel"][:] = np.eye(6)
    modules["cell"]["recurrent"][:] = rules.shifts()[shifts]
    gate["cell"]["recurrent"][:] = np.eye(30, k=6)
    for module, shift in enumerate(shifts):
        duration = rules.DURATIONS[shift]
        gate["cell"]["input"][6 + module, shift] = 1
        gate["readout"]["kernel"][shift : 6 * duration : 6, module] = -40
        gate["readout"]["bias"][module] = 40 * (duration - 0.5)
    params["noise"]["log_scale"] = np.float32(-3)
    return compsmc.FittedModel(config, params)
