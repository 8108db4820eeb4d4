"""What a search for the maximum is."""

import operator
from typing import Any, NamedTuple, Protocol

import numpy as np
from jax import Array

from compsmc.estimate.problem import Problem


class Searched(NamedTuple):
    """Where S searches went in I iterations.

    Attributes:
        ends: [S, P]
        vectors: [S, I, P]
        log_likelihoods: [S, I] one noisy estimate an iteration.
        state: [S, ...] the `starts` from which the same method can go on.
    """

    ends: np.ndarray
    vectors: np.ndarray
    log_likelihoods: np.ndarray
    state: np.ndarray


class Search(Protocol):
    """A way uphill."""

    def search(
        self, key: Array, problem: Problem, starts: np.ndarray, scales: np.ndarray
    ) -> Searched:
        """Climbs from `starts` [S, P], by steps in proportion to `scales` [P], which may be 0."""

    def extend(self, iterations: int | None) -> "Search":
        """Returns the settings for `iterations` more, or as many again, from where these end."""


def step_scales(problem: Problem, scales: np.ndarray) -> np.ndarray:
    """Returns [P] `scales`, shrunk so that a step in all parameters costs no more than in three."""
    return scales * min(1, (3 / problem.blocks.shape[1]) ** 0.5)


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Refuses a `value` that is not a whole number of at least `least`."""
    if not hasattr(value, "__index__") or operator.index(value) < least:
        raise ValueError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")


def check_between(name: str, value: float, low: float, high: float) -> None:
    """Refuses a `value` outside the open interval."""
    if not low < value < high:
        raise ValueError(f"`{name}` must lie strictly between {low:g} and {high:g}, not {value}.")
