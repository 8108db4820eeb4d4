"""What the filter returns. Every record is a frozen pytree."""

import dataclasses
import warnings

import jax
import jax.numpy as jnp
from jax import Array

from compsmc.filter.collapse import Crowding
from compsmc.filter.model import ModelWarning, PyTree
from compsmc.filter.settings import Settings


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class State:
    """A filter between two observations. Fields that start with an underscore are private.

    Attributes:
        particles: [K, ...] the states at the latest step.
        log_weights: [K] their log-weights. They sum to 1, except for what selection owes to the
            next increment, so take their softmax.
        num_steps: [] how many steps have been taken.
        failed_at: [] the first step at which every particle was impossible, else -1.
        collapsed_at: [] as in `Result`.
    """

    particles: PyTree
    log_weights: Array
    num_steps: Array
    failed_at: Array
    collapsed_at: Array
    _crowding: Crowding | None
    _total: Array
    _lost: Array
    _ess: Array
    _ess_threshold: Array
    _words: Array
    _settings: Settings = dataclasses.field(metadata={"static": True}, repr=False)

    @property
    def log_likelihood(self) -> Array:
        """[] the estimate of log p(y so far); -inf after a failure."""
        total = self._total + self._lost
        return jnp.where((self.failed_at < 0) | jnp.isnan(total), total, -jnp.inf)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Report:
    """One step's figures: a row of the `Result` fields of the same names.

    Attributes:
        increment: [] log p(y | earlier y).
        ess: [] the effective sample size.
        nan_count: [] how many log-weights were NaN or +inf.
        mean: [...] the filtered mean.
        summary: [...] what `summary` returned.
        ancestors: [K] each particle's parent among the previous step's particles.
    """

    increment: Array
    ess: Array
    nan_count: Array
    mean: PyTree
    summary: PyTree
    ancestors: Array | None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class History:
    """The weighted particles of every step, which the smoothers read.

    Attributes:
        particles: [T, K, ...] the states, or the part of them that `history` picked.
        log_weights: [T, K] normalised.
        ancestors: [T, K] each particle's parent in the row above; None under optimal transport.
    """

    particles: PyTree
    log_weights: Array
    ancestors: Array | None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Result:
    """What `run` found.

    Attributes:
        log_likelihood: [] the estimate of log p(ys). Its exponential is unbiased, except under
            beam search and optimal transport. Under `jit`, NaN stands for the error that float32
            is too coarse for the model.
        increments: [T] log p(y_t | earlier y); exactly 0 at an unobserved step.
        ess: [T] the effective sample size after weighing; 0 at a failed step.
        mean: [T, ...] the filtered mean of each leaf; NaN from `failed_at` on.
        summary: [T, ...] what `summary` returned at each step, or None.
        failed_at: [] the first step at which every particle was impossible, else -1. The
            log-likelihood is then -inf. Its gradient is 0 there, which is no sign of a maximum.
            The filter goes on as if that step were unobserved.
            Try more particles, a guided filter, or heavier tails in `log_obs`.
        collapsed_at: [] the first step by which a few particles, or the offspring of one, had
            kept taking the weight, else -1. The means, the quantiles and the likelihood are then
            far off, and smoothers and forecasts give NaN. Try the same remedies.
        nan_count: [T] how many log-weights were NaN or +inf, and so counted as impossible.
        state: the filter after the last step, from which `update` can go on.
        history: every step's particles, or None unless asked for.
    """

    log_likelihood: Array
    increments: Array
    ess: Array
    mean: PyTree
    summary: PyTree
    failed_at: Array
    collapsed_at: Array
    nan_count: Array
    state: State
    history: History | None


def warn_of_collapse(result: Result | State, consequence: str) -> None:
    """Says that the weights collapsed, unless a transformation hides that."""
    step = result.collapsed_at
    if not isinstance(step, jax.core.Tracer) and (step >= 0).any():
        warnings.warn(
            f"The filter's weights collapsed onto a few particles by step {step}, so "
            f"{consequence}. Use more particles, a guided filter, or fewer observed dimensions.",
            ModelWarning,
            stacklevel=3,
        )


def rests_on_fault(result: Result | State, steps: Array) -> Array:
    """Returns [...] whether the filter had failed or collapsed by each of `steps` [...]."""
    failed, collapsed = ((x >= 0) & (steps >= x) for x in (result.failed_at, result.collapsed_at))
    return failed | collapsed
