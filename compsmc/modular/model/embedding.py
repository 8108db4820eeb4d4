"""Writes an AR-HMM into the model, exactly. The recurrent readouts start at zero."""

import dataclasses

import jax
import numpy as np

from compsmc.modular.model.cells import Elman, Linear
from compsmc.modular.model.config import Config, gate_inputs, gate_of, outputs_of
from compsmc.modular.model.gates.markov import Markov
from compsmc.modular.model.network import seeded
from compsmc.modular.model.records import Chain, Params
from compsmc.training.compiling import compiled

_NEVER = 1e-12


def rearranged(chain: Chain, sources: np.ndarray) -> Chain:
    """Returns the modules `sources` [N] of `chain`. A -1 gives a spare that is never entered."""
    rows = sources.clip(0)
    weights, covariance, own = jax.tree.map(lambda x: x[rows], (*chain[:2], chain.own))
    transitions = np.where(sources < 0, _NEVER, chain.transitions[np.append(rows, -1)][:, rows])
    return Chain(weights, covariance, transitions, chain.before, own)


@compiled("config", brief=True)
@jax.default_matmul_precision("highest")
def _whitening(config: Config, params: Params) -> jax.Array:
    return outputs_of(config).units(params)[0]


def embed(seed: int, config: Config, chain: Chain) -> Params:
    """Returns parameters under which the model is `chain`, with any further modules spare.

    All modules get the same cell, so that the state they share means the same to each. An Elman
    cell is driven by the last error.
    """
    outputs, modules = outputs_of(config), np.arange(config.num_modules)
    chain = rearranged(chain, np.where(modules < len(chain.weights), modules, -1))
    like, rng, size = (
        seeded(seed, config),
        np.random.default_rng(seed),
        outputs.size,
    )
    params = jax.tree.map(np.zeros_like, like)
    direct = params["modules"]["direct"]  # which may see more past outputs than the chain
    direct["kernel"][:, : chain.weights.shape[1] - 1] = chain.weights[:, :-1]
    direct["bias"] = chain.weights[:, -1]
    params["gate"] = gate_of(config).from_chain(seed, chain.transitions, gate_inputs(config))
    params["noise"], cell = outputs.from_chain(chain), params["modules"]["cell"]
    if isinstance(config.module_cell, Elman):
        units = config.module_cell.features
        frame = np.linalg.qr(rng.standard_normal((max(units, size),) * 2))[0]
        if config.feedback:
            cell["input"][:, -size:] = (
                0.5 * np.asarray(_whitening(config, params)) @ frame[:size, :units]
            )
        else:
            cell["input"][:], cell["bias"][:] = (
                like["modules"]["cell"]["input"][0],
                frame[0, :units],
            )
        cell["recurrent"][:] = 0.3 * np.linalg.qr(rng.standard_normal((units, units)))[0]
    else:
        params["modules"]["cell"] = jax.tree.map(lambda x: 0 * x + x[:1], like["modules"]["cell"])
    return jax.tree.map(lambda value, leaf: np.asarray(value, leaf.dtype), params, like)


def plain(config: Config, chain: Chain) -> Config:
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
    )
