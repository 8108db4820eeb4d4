"""What the network asks of the law of a whole y."""

import abc
import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from compsmc.modular.model.emissions.base import Emission
from compsmc.modular.model.outputs.kalman import Dynamics
from compsmc.modular.model.records import Chain, Cue, Hidden, Params, PyTree, Seen
from compsmc.training.compiling import compiled


@compiled("outputs", brief=True)
def _feed_back(outputs: "Outputs", ys: Array) -> Array:
    return jax.vmap(outputs.fed_back)(ys)


@dataclasses.dataclass(frozen=True)
class Outputs(abc.ABC):
    """Its parameters are `params["noise"]`. Each method that takes `params` takes all of them.

    Attributes:
        emissions: of the D columns.
        lags: L, how many past outputs the modules see.
        own: whether each module has its own noise and a direct linear path, and sees its error.
    """

    own: ClassVar[bool] = True
    emissions: tuple[Emission, ...]
    lags: int

    @property
    def size(self) -> int:
        """F, the numbers that drive a y, and that later steps see of it."""
        return sum(emission.size for emission in self.emissions)

    @abc.abstractmethod
    def init(self, number: int) -> Params:
        """Returns the parameters for `number` modules."""

    def blank(self, dtype: Any) -> Seen:
        """Returns what a hypothesis has seen before the first step."""
        past, error = (jnp.zeros(count * self.size, dtype) for count in (self.lags, self.lags > 0))
        return Seen(past, error, jnp.zeros((), dtype))

    def fed_back(self, y: Array) -> Array:
        """Returns [F] what later steps see of `y` [D]; NaN where that is missing."""
        return y

    def feed_back(self, ys: np.ndarray) -> np.ndarray:
        """Returns [S, F] `fed_back` for each of `ys` [S, D]."""
        return np.asarray(_feed_back(self, ys.astype(np.float32)))

    def push_past(self, values: Array, past: Array) -> Array:
        """Returns [L F] the `past`, after one more step with `values` [F]."""
        return jnp.concatenate([values, past])[: len(past)]

    def carry_doubt(self, params: Params, seen: Any, doubt: PyTree = None) -> tuple[PyTree, PyTree]:
        """Carries the `doubt` about past outputs over steps that have the cells `seen` [T, D].

        Returns it and the predictive covariances [T, N, ...], or None twice if it is not carried.
        """
        return None, None

    def dynamics(self, params: Params) -> Dynamics | None:
        """Returns the linear part of the modules, if gaps can be filled from both sides by it."""
        return None

    @abc.abstractmethod
    def observe(self, params: Params, spread: PyTree, drives: Array, past: Array, y: Array) -> Seen:
        """Returns [N, ...] what each module, with its drive [N, F], makes of `y` [D]."""

    def log_density(self, params: Params, hidden: Hidden, cue: Cue) -> Array:
        """Returns [] the log-density of the observed cells of `cue.y`."""
        return jnp.where(cue.live, hidden.seen.log_density, 0)  # type: ignore[arg-type]

    @abc.abstractmethod
    def moments(self, params: Params, hidden: Hidden, cue: Cue) -> tuple[Array, Array]:
        """Returns [D] the prediction of y, and [D] the variances about it."""

    @abc.abstractmethod
    def draw(self, key: Array, params: Params, hidden: Hidden, cue: Cue) -> tuple[Array, Seen]:
        """Returns [D] a draw of y, and what `hidden`, which has seen the steps before, then has."""

    def from_chain(self, chain: Chain) -> Params:
        """Returns the parameters under which the modules have the noise of `chain`."""
        return chain.own
