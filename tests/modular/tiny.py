"""A model small enough to enumerate, and the paper's equations written out independently."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

import compsmc
from compsmc import modular

KEY = jax.random.key(0)
CONFIG = modular.Config(
    num_modules=3,
    output_size=2,
    input_size=1,
    module_cell=modular.Elman(4, "tanh"),
    gate_cell=modular.Elman(3, "tanh"),
)
YS = np.float32([[0.3, -1.0], [np.nan, np.nan], [1.2, np.nan], [-0.4, 0.8]])
INPUTS = np.float32([[0.5], [-1.0], [0.2], [1.5]])
PATHS = np.array(list(itertools.product(range(3), repeat=4)))


def random_params(config=CONFIG, scale=0.7):
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: modular.init(KEY, config))
    return jax.tree.map(lambda leaf: np.float32(rng.normal(0, scale, leaf.shape)), shapes)


def random_model(config=CONFIG):
    return compsmc.FittedModel(config, random_params(config))


@jax.default_matmul_precision("highest")
def _one_path(params, path, ys):
    gate, modules = params["gate"], params["modules"]
    g, m, choice = gate["start"], modules["start"], jnp.zeros(3)
    sigma = jnp.sqrt(jnp.exp(2 * params["noise"]["log_scale"]) + 1e-6)
    terms, means = [], []
    for z, x, y in zip(path, INPUTS, ys, strict=True):
        cell = gate["cell"]
        g = jnp.tanh(jnp.append(x, choice) @ cell["input"] + g @ cell["recurrent"] + cell["bias"])
        log_gate = jax.nn.log_softmax(g @ gate["readout"]["kernel"] + gate["readout"]["bias"])
        cell = {name: stack[z] for name, stack in modules["cell"].items()}
        m = jnp.tanh(x @ cell["input"] + m @ cell["recurrent"] + cell["bias"])
        mean = m @ modules["readout"]["kernel"] + modules["readout"]["bias"]
        densities = jax.scipy.stats.norm.logpdf(jnp.nan_to_num(y), mean, sigma)
        terms.append(log_gate[z] + jnp.sum(densities * ~jnp.isnan(y)))
        means.append(mean)
        choice = jax.nn.one_hot(z, 3)
    return jnp.cumsum(jnp.stack(terms)), jnp.stack(means)


@jax.jit
def enumerate_paths(params, ys=YS):
    """Returns log p(path and ys up to t) [81, 4], and each path's means [81, 4, 2]."""
    return jax.vmap(_one_path, (None, 0, None))(params, PATHS, ys)


def exact_log_likelihood(params):
    return jax.nn.logsumexp(enumerate_paths(params)[0][:, -1])
