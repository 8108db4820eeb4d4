"""The result of maximum likelihood."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from compsmc.estimate.parameters import PyTree, Space, is_array
from compsmc.estimate.problem import Problem
from compsmc.estimate.reporting import table
from compsmc.estimate.searches import Search, check_between
from compsmc.estimate.surface import Summit, map_covariance


class Progress(NamedTuple):
    """How the searches ran, and where they stopped.

    Attributes:
        searches: the methods as given, and `scales` [P] theirs.
        last: the settings of the last one that ran, and `last_scales` [P] its scales.
        ends: what it can go on from.
    """

    searches: tuple[Search, ...]
    scales: np.ndarray
    last: Search
    last_scales: np.ndarray
    ends: np.ndarray


@dataclasses.dataclass(frozen=True, repr=False)
class Fit:
    """What `maximum_likelihood` found. `print(fit)` gives a table, and `compsmc.save` a file.

    Attributes:
        params: like the start.
        log_likelihood: at `params`, from fresh runs of the filter.
        log_likelihood_error: its Monte Carlo standard error; NaN if the weights collapsed.
        converged: whether `params` was shown to be at a local maximum, to within 0.1 nats and 0.02
            more for each parameter.
        message: why, or why not.
        trace: [S, I, P] the free parameters in each search, at each iteration.
        trace_log_likelihoods: [S, I] one noisy estimate each; under IF2, of the perturbed model.
        search_log_likelihoods: [S] at the end of each search.
        num_particles: behind `log_likelihood` and the standard errors.
    """

    params: PyTree
    log_likelihood: float
    log_likelihood_error: float
    converged: bool
    message: str
    trace: np.ndarray
    trace_log_likelihoods: np.ndarray
    search_log_likelihoods: np.ndarray
    num_particles: int
    _space: Space
    _summit: Summit
    _progress: Progress
    _problem: Problem | None
    _stored: dict[str, Any] | None = None  # the settings of a file that came without its model

    @property
    def names(self) -> tuple[str, ...]:
        """[P] of the free parameters."""
        return self._space.names

    @property
    def covariance(self) -> np.ndarray:
        """[P, P] of their estimates."""
        entries, covariance, _ = self._straighten()
        slopes = np.asarray(self._space.slopes(jnp.asarray(entries)), float)
        return covariance * np.outer(slopes, slopes)

    @property
    def standard_errors(self) -> PyTree:
        """Like `params`: 0 where fixed, inf where the likelihood is flat, NaN if not measured."""
        errors = np.where(self._straighten()[2], np.inf, np.sqrt(np.diag(self.covariance)))
        zeros = jax.tree.map(lambda x: jnp.zeros(x.shape) if is_array(x) else x, self.params)
        return self._space.place(jnp.asarray(errors), zeros)

    def intervals(self, level: float = 0.95) -> tuple[PyTree, PyTree]:
        """Returns the low and high ends, like `params`, of Wald intervals that keep in bounds."""
        check_between("level", level, 0, 1)
        entries, covariance, flat = self._straighten()
        reach = special.ndtri((1 + level) / 2) * np.where(flat, np.inf, np.diag(covariance) ** 0.5)
        ends = (self._space.bend(jnp.asarray(entries + x)) for x in (-reach, reach))
        return tuple(self._space.place(end, self.params) for end in ends)

    def _straighten(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the estimates in logs and logits, their covariance, and which are flat."""
        summit, straighten = self._summit, self._space.straighten
        if not self._space.simplexes:
            return summit.vector, summit.covariance, summit.flat
        vector = jnp.asarray(summit.vector)
        slopes = np.asarray(jax.jacfwd(straighten)(vector), float)
        flat = np.abs(slopes) @ summit.flat > 1e-4
        return np.asarray(straighten(vector)), map_covariance(slopes, summit.covariance), flat

    def _get_problem(self) -> Problem:
        if self._problem is None:
            raise ValueError(
                "A file holds neither the model nor the data. Hand them in: "
                "compsmc.load(path, model=model, ys=ys, inputs=inputs)."
            )
        return self._problem

    def __repr__(self) -> str:
        trees = self.params, self.standard_errors, *self.intervals()
        titles = "estimate", "s.e.", "95% from", "to"
        columns = dict(zip(titles, map(self._space.pick, trees), strict=True))
        heading = f"log-likelihood {self.log_likelihood:.2f} ± {self.log_likelihood_error:.2f}"
        return f"{heading}\n{self.message}\n{table(self.names, columns)}"
