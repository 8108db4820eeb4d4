"""Hidden Markov models of each kind of output, and their exact answers by SciPy and NumPy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.special import expit, logsumexp, softmax

_Law = Callable[[np.ndarray], Any]
# The columns, the numbers that drive one, the inputs, the gain of the weights, and the law.
KINDS: dict[str, tuple[int, int, int, float, _Law]] = {
    "gaussian": (2, 1, 0, 1.0, lambda drive: stats.norm(drive[..., 0])),
    "student_t": (1, 1, 1, 2.0, lambda drive: stats.t(5, drive[..., 0])),
    "categorical": (1, 6, 0, 1.5, lambda drive: _Categories(softmax(drive, axis=-1))),
    "bernoulli": (1, 1, 2, 3.0, lambda drive: stats.bernoulli(expit(drive[..., 0]))),
    "poisson": (4, 1, 0, 0.7, lambda drive: stats.poisson(np.exp(drive[..., 0]))),
}


class _Categories(NamedTuple):
    chances: np.ndarray

    def rvs(self, random_state: np.random.Generator) -> np.ndarray:
        return random_state.multinomial(1, self.chances).argmax(axis=-1)

    def logpmf(self, ys: np.ndarray) -> np.ndarray:
        return np.log(np.sum(self.chances * (ys[..., None] == np.arange(6)), axis=-1) + 1e-300)


class Simulated(NamedTuple):
    """T steps of a model with 3 states.

    Attributes:
        ys: [T, D]
        inputs: [T, U]
        path: [T]
        weights: [3, U + 1, F] from the inputs and a one to the drives.
        transitions: [4, 3]; the last row is for the first step.
        log_densities: [T, 3, D] of each cell.
    """

    ys: np.ndarray
    inputs: np.ndarray
    path: np.ndarray
    weights: np.ndarray
    transitions: np.ndarray
    log_densities: np.ndarray


def simulate(rng: np.random.Generator, kind: str, steps: int, stay: float = 0.98) -> Simulated:
    """Draws the weights and then the data. With inputs, the Bernoulli kind is a GLM-HMM."""
    columns, size, width, gain, law = KINDS[kind]
    switches = (rng.random(steps) > stay) * rng.integers(1, 3, steps)
    path, inputs = (rng.integers(3) + switches.cumsum()) % 3, rng.standard_normal((steps, width))
    weights = gain * rng.standard_normal((3, width + 1, columns * size))
    drives = np.einsum("tp,npf->tnf", np.column_stack([inputs, np.ones(steps)]), weights)
    drives = drives.reshape(steps, 3, columns, size)
    ys, each = law(drives[np.arange(steps), path]).rvs(random_state=rng).astype(float), law(drives)
    log_density = each.logpdf if kind in ("gaussian", "student_t") else each.logpmf
    transitions = np.vstack([np.where(np.eye(3), stay, (1 - stay) / 2), np.full(3, 1 / 3)])
    return Simulated(ys, inputs, path, weights, transitions, log_density(ys[:, None]))


def forward_backward(densities: np.ndarray, transitions: np.ndarray) -> tuple[Any, ...]:
    """Returns the log-likelihood, the filtered and smoothed probabilities, and Viterbi's path.

    `densities` [T, N] are logarithms, and the last row of `transitions` is for the first step.
    """
    moves, forward = np.log(transitions[:-1]), [np.log(transitions[-1]) + densities[0]]
    best, backward = [forward[0]], [0 * moves[0]]
    for now, later in zip(densities[1:], densities[:0:-1], strict=True):
        forward.append(np.logaddexp.reduce(forward[-1][:, None] + moves) + now)
        best.append((best[-1][:, None] + moves).max(axis=0) + now)
        backward.append(np.logaddexp.reduce(moves + later + backward[-1], axis=1))
    path = [best[-1].argmax()]
    for scores in best[-2::-1]:
        path.append((scores + moves[:, path[-1]]).argmax())
    total = logsumexp(forward[-1])
    smoothed = np.exp(np.add(forward, backward[::-1]) - total)
    return total, softmax(forward, axis=1), smoothed, np.array(path[::-1])
