"""EM for a sticky AR-HMM with tempered emissions, whose modules shrink towards their pooled fit."""

import abc
import functools
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from compsmc.modular.em.forward_backward import Passes, by_doubling, forward_backward
from compsmc.modular.em.frames import Frames
from compsmc.modular.model.records import Chain, PyTree
from compsmc.training.compiling import compiled

_PSEUDO_SWITCHES = 0.5  # for each pair of modules
_RULED_OUT = 1e9
_MOST_AT_ONCE = 2**27  # entries of the parallel scan's matrices


class Posed(NamedTuple):
    """S frames as a `Regression` takes them.

    Attributes:
        data: what its M step needs.
        pooled: the one module that fits all frames.
        features: [P, P] the map that whitens a frame's features.
        basis: whatever else turns modules into a `Chain`.
        log_unit: what takes the M step's log-densities to the model's units, but for a constant.
    """

    data: PyTree
    pooled: PyTree
    features: np.ndarray
    basis: PyTree
    log_unit: float = 0.0


class Solution(NamedTuple):
    """Where EM stands.

    Attributes:
        posterior, log_densities: [S, N]
        modules: [N, ...] in the terms of a `Regression`.
        transitions: [N, N]
        fit: [] log p(frames, parameters). The path's prior counts 1 / tempering times.
        occam: [] what integrating the parameters out would take from that, by Laplace's method.
    """

    posterior: Any
    log_densities: Any
    modules: PyTree
    transitions: Any
    fit: Any
    occam: Any

    def first(self, number: int) -> "Solution":
        """Returns the same without the places from `number` on, which must be unused."""
        return self._replace(
            posterior=self.posterior[:, :number],
            log_densities=self.log_densities[:, :number],
            modules=jax.tree.map(lambda x: x[:number], self.modules),
            transitions=self.transitions[:number, :number],
        )

    @property
    def merit(self) -> np.ndarray:
        """[N] each module's lead over the best of the others, on its own frames."""
        densities = self.log_densities
        second, best = np.sort(densities, axis=1)[:, [-min(densities.shape[1], 2), -1]].T[..., None]
        return (self.posterior * (densities - np.where(densities == best, second, best))).sum(
            axis=0
        )


class Regression(abc.ABC):
    """How one module is fitted to weighted frames. A subclass is a frozen dataclass.

    Attributes:
        iterations, finishing: of EM, in a usual run and in the last.
    """

    iterations: ClassVar[int]
    finishing: ClassVar[int]

    def expense(self, products: float, number: int) -> float:
        """Returns a frame's cost for `number` modules, if least squares would take `products`."""
        return products

    @abc.abstractmethod
    def with_lags(self, lags: int) -> "Regression":
        """Returns the same, for modules that see `lags` past outputs."""

    def fed_back(self, ys: np.ndarray) -> np.ndarray:
        """Returns [S, F] what later frames see of `ys` [S, D]."""
        return ys

    @abc.abstractmethod
    def pose(self, frames: Frames, filled: np.ndarray) -> Posed:
        """Takes `frames`, whose outputs later ones see as `filled` [S, F]."""

    def begin(self, data: PyTree, pseudo_frames: Array, module: PyTree, weights: Array) -> PyTree:
        """Returns the module that the first M step gets, from the pooled one."""
        return module

    @abc.abstractmethod
    def regress(
        self, data: PyTree, pseudo_frames: Array, module: PyTree, weights: Array
    ) -> tuple[Array, PyTree, Array, Array]:
        """Returns log-densities [S], the fitted module, its log-prior and Occam's term."""

    @abc.abstractmethod
    def chain(self, posed: Posed, modules: PyTree, transitions: np.ndarray) -> Chain:
        """Returns the AR-HMM of `modules` [N, ...]."""

    @abc.abstractmethod
    def signs(self, posed: Posed, rows: np.ndarray, width: int) -> list[np.ndarray]:
        """Returns statistics [R, ...] of how the `width` frames about each of `rows` [R] stray."""

    def surprises(self, posed: Posed, solution: Solution) -> np.ndarray | None:
        """Returns [S] a series that is white if the model is right, or None if it knows none."""
        return None

    def drawn(
        self, rng: np.random.Generator, frames: Frames, chain: Chain, path: np.ndarray
    ) -> np.ndarray | None:
        """Returns `filled` with its gaps drawn anew given `path` [S], or None if they stay."""
        return None


class Problem(NamedTuple):
    """What EM sees.

    Attributes:
        data, pooled: as in `Posed`.
        first, known: [S] as in `Frames`.
        leave: [] the prior probability of a switch.
        pseudo_frames: [] how many frames of the pooled fit each module is given.
        tempering: []
        unanchored: [] the weight, in the M step, of a frame whose module is not known.
    """

    data: PyTree
    pooled: PyTree
    first: Any
    known: Any
    leave: Any
    pseudo_frames: Any
    tempering: Any
    unanchored: Any


def _evidence(problem: Problem, log_densities: Array) -> Array:
    known = problem.known[:, None]
    others = (known >= 0) & (known != jnp.arange(log_densities.shape[1]))
    return jnp.where(others, -_RULED_OUT, problem.tempering * log_densities)


@compiled("regression", "parallel")
@jax.default_matmul_precision("highest")
def improve(
    regression: Regression,
    parallel: bool,
    problem: Problem,
    posterior: Array,
    number: Array,
    iterations: Array,
) -> Solution:
    """Runs EM from `posterior` [S, N], in which a frame's row may be all zeros.

    Only the first `number` modules count, so that smaller models need no compilation of their own.
    The `parallel` form gives the same from more work in far fewer steps, for an accelerator.
    """
    places, given = posterior.shape[1], (problem.data, problem.pseudo_frames)
    stay, used = jnp.eye(places, dtype=posterior.dtype), jnp.arange(places) < number
    uniform, odds = (used / number).astype(stay.dtype), 1 / problem.leave - 1
    prior = _PSEUDO_SWITCHES * used * (1 - stay + stay * jnp.maximum(number - 1, 1) * odds)
    weights = jnp.where(problem.known < 0, problem.unanchored, 1)
    each = functools.partial(lax.map, batch_size=places if parallel else None)

    def passes(moves: Array, evidence: Array) -> Passes:
        if parallel and evidence.size * places <= _MOST_AT_ONCE:
            return by_doubling(moves, uniform, problem.first, evidence)
        # Not `p @ moves`: XLA's CPU back end would not make one kernel of the loop around that.
        return forward_backward(
            lambda p: (p[:, None] * moves).sum(axis=0), uniform, problem.first, evidence
        )

    def iterate(_: Array, now: Solution) -> Solution:
        fits = each(
            lambda x: regression.regress(*given, *x), (now.modules, now.posterior.T * weights)
        )
        log_densities, moves = fits[0].T, now.transitions / now.transitions.sum(1, keepdims=True)
        found = passes(moves, jnp.where(used, _evidence(problem, log_densities), -_RULED_OUT))
        counts = prior + moves * (found.filtered[:-1].T @ found.ahead[1:])
        log_prior, occam = (x.sum(where=used) for x in fits[2:])
        scores = found.log_likelihood / problem.tempering + log_prior, occam
        return Solution(found.posterior, log_densities, fits[1], counts, *scores)

    modules = each(functools.partial(regression.begin, *given, problem.pooled), posterior.T)
    start = Solution(posterior, posterior, modules, prior, stay[0, 0], stay[0, 0])
    end = lax.fori_loop(0, iterations, iterate, start)
    return end._replace(transitions=end.transitions / end.transitions.sum(axis=1, keepdims=True))


@compiled()
def decode(problem: Problem, log_densities: Array, transitions: Array) -> Array:
    """Returns [S] the most probable path, by Viterbi's algorithm."""

    def forward(best: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        paths = (best - best.max())[:, None] + jnp.where(now[1], 0, jnp.log(transitions))
        return paths.max(axis=0) + now[0], paths.argmax(axis=0)

    scores = _evidence(problem, log_densities)
    last, parents = lax.scan(forward, 0 * transitions[0], (scores, problem.first))
    return lax.scan(lambda k, row: (row[k], k), last.argmax(), parents, reverse=True)[1]
