"""Writes an AR-HMM into the model, exactly."""

import dataclasses

import jax
import numpy as np

from compsmc.modular.model.cells import Linear
from compsmc.modular.model.config import Config, gate_inputs, gate_of, outputs_of
from compsmc.modular.model.gates.markov import Markov
from compsmc.modular.model.network import draw_params
from compsmc.modular.model.records import Chain, Params

_NEVER = 1e-12


def rearrange_modules(chain: Chain, sources: np.ndarray) -> Chain:
    """Returns the modules `sources` [N] of `chain`. A -1 gives a spare that is never entered."""
    rows = sources.clip(0)
    weights, covariance, own = jax.tree.map(lambda x: x[rows], (*chain[:2], chain.own))
    transitions = np.where(sources < 0, _NEVER, chain.transitions[np.append(rows, -1)][:, rows])
    return Chain(weights, covariance, transitions, chain.before, own)


def embed(seed: int, config: Config, chain: Chain) -> Params:
    """Returns parameters under which the model is `chain`, with any further modules spare.

    All modules get the same cell, so that the state they share means the same to each. If `chain`
    has a row of weights for each of its units, before the last row, those are the readout.
    """
    outputs, places = outputs_of(config), np.arange(config.num_modules)
    chain = rearrange_modules(chain, np.where(places < len(chain.weights), places, -1))
    like = draw_params(seed, config)
    modules = jax.tree.map(np.zeros_like, like["modules"])
    linear, units = np.split(chain.weights[:, :-1], [modules["direct"]["kernel"].shape[1]], axis=1)
    modules["direct"]["kernel"][:, : linear.shape[1]] = linear
    modules["direct"]["bias"] = chain.weights[:, -1]
    if units.size:
        modules["readout"]["kernel"] = units
    modules["cell"] = jax.tree.map(lambda x: 0 * x + x[:1], like["modules"]["cell"])
    gate = gate_of(config).from_chain(seed, chain.transitions, gate_inputs(config))
    params = {"gate": gate, "modules": modules, "noise": outputs.from_chain(chain)}
    return jax.tree.map(lambda value, leaf: np.asarray(value, leaf.dtype), params, like)


def simplify_config(config: Config, chain: Chain) -> Config:
    """Returns the architecture that is just `chain`, for the columns and emissions of `config`."""
    number, width, size = chain.weights.shape
    full = chain.covariance is not None and np.any(chain.covariance * (1 - np.eye(size)))
    return dataclasses.replace(
        config,
        num_modules=number,
        module_cell=Linear(),
        gate=Markov(),
        feedback=(width - 1 - config.input_size) // size,
        noise="module_full" if full else "module_diagonal",
        cumulative=False,
        own_cells=True,
        context=False,
    )
