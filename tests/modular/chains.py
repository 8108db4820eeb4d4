"""Small AR-HMMs written into the recurrent model, and exact answers for them."""

import numpy as np
from scipy.stats import multivariate_normal

import compsmc
from compsmc import modular
from compsmc.experiments import hidden_markov
from compsmc.modular.model.embedding import embed
from compsmc.modular.model.records import Chain

TRANSITIONS = np.array([[0.9, 0.07, 0.03], [0.02, 0.94, 0.04], [0.1, 0.05, 0.85], [0.5, 0.2, 0.3]])


def random_chain(memory=0.4, full=True):
    rng = np.random.default_rng(0)
    weights = np.hstack([memory * rng.standard_normal((3, 2, 2)), rng.standard_normal((3, 1, 2))])
    roots = 0.4 * rng.standard_normal((3, 2, 2))
    covariance = (roots @ roots.mT + 0.3 * np.eye(2)) * (1 if full else np.eye(2))
    return Chain(weights, covariance, TRANSITIONS, np.array([[1.0, 0.3], [0.3, 0.8]]))


def as_model(chain, full=True, **fields):
    config = modular.Config(
        num_modules=3,
        output_size=2,
        module_cell=modular.Elman(16, "hard_tanh"),
        gate_cell=modular.Elman(19, "tanh"),
        feedback=chain.weights.shape[1] // 2,
        own_readouts=True,
        noise="module_full" if full else "module_diagonal",
    )
    return compsmc.FittedModel(config, embed(0, config, chain), **fields)


def simulate(chain, length, seed=0):
    rng, module, y = np.random.default_rng(seed), -1, np.zeros(2)
    ys, path, roots = [], [], np.linalg.cholesky(chain.covariance)
    for _ in range(length):
        module = rng.choice(3, p=chain.transitions[module])
        y = np.append(y, 1) @ chain.weights[module] + roots[module] @ rng.standard_normal(2)
        ys.append(y), path.append(module)
    return np.array(ys), np.array(path)


def log_densities(chain, ys):
    """[T, N], for ys without gaps."""
    columns = []
    for weights, covariance in zip(chain.weights, chain.covariance, strict=True):
        carry, bias = weights[:-1], weights[-1]
        first = multivariate_normal(bias, carry.T @ chain.before @ carry + covariance).logpdf(ys[0])
        later = multivariate_normal(bias, covariance).logpdf(ys[1:] - ys[:-1] @ carry)
        columns.append(np.append(first, later))
    return np.transpose(columns)


def forward_backward(densities, transitions=TRANSITIONS):
    return hidden_markov.forward_backward(densities, transitions)


def joint_gaussian(chain, path):
    """Returns the mean [2T] and covariance [2T, 2T] of all ys along `path`."""
    size = 2 * len(path)
    mean, factor = np.zeros(2), np.hstack([np.linalg.cholesky(chain.before), np.zeros((2, size))])
    means, factors = [], []
    for t, module in enumerate(path):
        mean = np.append(mean, 1) @ chain.weights[module]
        factor = chain.weights[module, :-1].T @ factor
        factor[:, 2 * t + 2 : 2 * t + 4] = np.linalg.cholesky(chain.covariance[module])
        means.append(mean), factors.append(factor)
    return np.concatenate(means), np.vstack(factors) @ np.vstack(factors).T
