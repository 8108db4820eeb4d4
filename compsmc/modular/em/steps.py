"""Short episodes side by side, and how the families of models for them are judged."""

import abc
from typing import Any, NamedTuple

import numpy as np

from compsmc.modular.em.search import Family

_A_MODULES_WORTH = 0.02  # nats a step


class Steps(NamedTuple):
    """B standardised episodes, padded to T steps.

    Attributes:
        ys: [B, T, D], NaN where unobserved and in the padding.
        inputs: [B, T, U]
        known: [B, T] a step's module if that is given, else -1.
        lengths: [B]
    """

    ys: np.ndarray
    inputs: np.ndarray
    known: np.ndarray
    lengths: np.ndarray

    @property
    def real(self) -> np.ndarray:
        """[B, T] false in the padding."""
        return np.arange(self.ys.shape[1]) < self.lengths[:, None]

    @property
    def kept(self) -> int:
        """How many modules, from the first, `known` names. The search never moves them."""
        return int(self.known.max()) + 1


class Solution(NamedTuple):
    """Where EM ended.

    Attributes:
        score: [] the log-likelihood a step, under a grammar too plain for twin modules to gain.
        size: [] the number of parameters in use.
        merit: [N] how much each module would be missed.
        state: whatever the family needs to go on.
    """

    score: Any
    size: Any
    merit: Any
    state: Any


class StepFamily(Family[Solution]):
    """Scores are in nats a step, of which `num_steps` count."""

    starts, attempts, worthwhile = 4, 2, 2e-3
    num_steps: int

    def score(self, solution: Solution) -> float:
        """Schwarz's criterion."""
        steps = max(self.num_steps, 2)
        return float(solution.score - solution.size * np.log(steps) / (2 * steps))

    def effort(self, free: int) -> tuple[int, int]:
        return 3 * free, 4

    def needs(self, larger: Solution, smaller: Solution) -> bool:
        """Akaike's criterion."""
        chance = max(larger.size - smaller.size, 0) / max(self.num_steps, 1)
        return larger.score - smaller.score > chance + self.worthwhile

    def pays(self, larger: Solution, smaller: Solution) -> bool:
        return self.score(larger) - self.score(smaller) > _A_MODULES_WORTH

    @abc.abstractmethod
    def labelled(self, solution: Solution) -> Steps:
        """Returns the steps, each with its most probable module as `known`."""
