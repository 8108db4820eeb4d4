"""Writes an AR-HMM into the recurrent model, exactly. The recurrent readouts start at zero."""

import jax
import numpy as np

from compsmc.modular.cells import Elman
from compsmc.modular.network import Config, Params, init
from compsmc.modular.switching.em import Chain

_MEMORY_UNITS = 16
_COPY_GAIN = 2.0
_NEVER = 1e-12


def architecture(number: int, size: int, inputs: int, full: bool, transitions: str) -> Config:
    """Returns a model with room for an AR-HMM of `number` modules on `size` columns."""
    return Config(
        num_modules=number,
        output_size=size,
        input_size=inputs,
        module_cell=Elman(16 * min(-(-size // 16), 3), "hard_tanh", init_scale=0.3),
        gate_cell=Elman(number + _MEMORY_UNITS, "tanh", init_scale=0.3),
        feedback=True,
        own_readouts=True,
        transitions=transitions,
        noise="module_full" if full else "module_diagonal",
    )


def with_spares(chain: Chain, number: int) -> Chain:
    """Adds copies of the first module, which are never entered, until there are `number`."""
    used = len(chain.weights)
    source = np.where(np.arange(number) < used, np.arange(number), 0)
    transitions = chain.transitions[np.append(source, -1)]
    transitions = np.pad(transitions, ((0, 0), (0, number - used)), constant_values=_NEVER)
    return Chain(chain.weights[source], chain.covariance[source], transitions, chain.before)


def markov_gate(seed: int, config: Config, transitions: np.ndarray) -> Params:
    """Returns a gate that is the Markov chain `transitions` [N + 1, N].

    Its first N units copy the last choice, and alone feed the readout. The others are leaky traces
    of the choices, and features of the input, from which training can learn more.
    """
    rng, number, inputs = np.random.default_rng(seed), config.num_modules, config.input_size
    units = config.gate_cell.features
    drive, leak = np.zeros((inputs + number, units)), np.zeros(units)
    drive[inputs:, :number] = _COPY_GAIN * np.eye(number)
    leak[number:] = 1 - np.geomspace(1, 0.01, units - number)
    drive[:, number:] = rng.standard_normal(drive[:, number:].shape) * (1 - leak[number:])
    drive[:inputs] /= np.sqrt(max(inputs, 1))
    logits = np.log(transitions)
    if config.transitions == "durations":
        stay = np.clip(np.diag(transitions), _NEVER, 1 - 1e-6)
        logits = np.vstack([np.diag(np.log(stay / (1 - stay) * max(number - 1, 1))), 0 * stay])
    kernel = np.zeros((units, number))
    kernel[:number] = (logits[:-1] - logits[-1]) / np.tanh(_COPY_GAIN)
    return {
        "cell": {"input": drive, "recurrent": np.diag(leak), "bias": np.zeros(units)},
        "readout": {"kernel": kernel, "bias": logits[-1]},
        "start": np.zeros(units),
    }


def noise_params(config: Config, covariance: np.ndarray, before: np.ndarray) -> Params:
    """Returns the parameters of `covariance` [N, D, D], and of `before` [D, D]."""
    factor = np.linalg.cholesky(covariance)
    scale = np.diagonal(factor, axis1=1, axis2=2)
    params = {"log_scale": np.log(scale), "before": np.linalg.cholesky(before)}
    if config.noise == "module_full":
        params["lower"] = np.tril(factor / scale[..., None], -1)
    return params


def embed(seed: int, config: Config, chain: Chain) -> Params:
    """Returns parameters under which the model is `chain`.

    All modules get the same recurrent cell, driven by the last error, so that the state they share
    means the same to each.
    """
    chain, size = with_spares(chain, config.num_modules), config.output_size
    shapes = jax.eval_shape(lambda: init(jax.random.key(0), config))
    params = jax.tree.map(lambda leaf: np.zeros(leaf.shape), shapes)
    rng, cell = np.random.default_rng(seed), params["modules"]["cell"]
    units = len(params["modules"]["start"])
    frame = np.linalg.qr(rng.standard_normal((max(units, size),) * 2))[0]
    whitening = np.linalg.inv(np.linalg.cholesky(chain.covariance.mean(axis=0))).T
    cell["input"][:, -size:] = 0.5 * whitening @ frame[:size, :units]
    cell["recurrent"][:] = 0.3 * np.linalg.qr(rng.standard_normal((units, units)))[0]
    params["modules"]["direct"] = {"kernel": chain.weights[:, :-1], "bias": chain.weights[:, -1]}
    params["gate"] = markov_gate(seed, config, chain.transitions)
    params["noise"] = noise_params(config, chain.covariance, chain.before)
    return jax.tree.map(lambda value, leaf: np.asarray(value, leaf.dtype), params, shapes)
