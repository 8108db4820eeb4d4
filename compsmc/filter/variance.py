"""The Monte Carlo error of a log-likelihood, from the family tree of one run."""

import math

import jax.numpy as jnp
from jax import Array, lax

from compsmc.filter import checks
from compsmc.filter.compiling import jit
from compsmc.filter.resampling import multinomial
from compsmc.filter.results import History, Result, rests_on_fault


def log_likelihood_error(result: Result, lag: int = 20) -> Array:
    """Returns [] the standard deviation that `result.log_likelihood` would have over keys.

    This is Lee and Whiteley's (2018) estimate, taken over blocks of `lag` steps so that it lasts on
    long series. It is too low if the filter remembers for much longer than that, a little high
    under residual resampling, and NaN after a failure or a collapse.

    The run needs `history=True`, or `history=lambda state: None` to keep no particles.
    """
    settings, history = result.state._settings, result.history
    if history is None or history.ancestors is None or settings.prune:
        raise ValueError(
            "The error needs a run that resamples, not by optimal transport, with `history=True`."
        )
    length, number = history.log_weights.shape
    # Equal weights are no error, and nor is the drift of families under multinomial resampling.
    drifts = (history.ancestors != jnp.arange(number)).any(axis=1).sum()
    chance = -math.log1p(-1 / max(number, 2)) * (1 + drifts * (settings.resample is multinomial))
    variance = _sum_blocks(history, lag=min(checks.count("lag", lag), length)) - chance
    unknown = rests_on_fault(result, jnp.asarray(length)) | (number < 2)
    return jnp.where(unknown, jnp.nan, jnp.sqrt(jnp.maximum(variance, 0)))


@jit
def _sum_blocks(history: History, *, lag: int) -> Array:
    (length, number), ancestors = history.log_weights.shape, history.ancestors
    assert ancestors is not None

    def trace_back(weights: Array, later: Array, earlier: Array) -> tuple[Array, Array]:
        """Gives each particle its descendants' weight, and says how uneven that leaves them."""
        weights = lax.fori_loop(
            earlier,
            later,
            lambda t, w: jnp.bincount(ancestors[later + earlier - t], w, length=number),
            weights,
        )
        return weights, -jnp.log(jnp.maximum(1 - jnp.sum(weights**2), 1 / number))

    def block_variance(first: Array) -> Array:
        """What a block adds, as seen from the end of the next one."""
        middle, last = (jnp.minimum(first + x, length - 1) for x in (lag, 2 * lag - 1))
        weights, after = trace_back(jnp.exp(history.log_weights[last]), last, middle)
        return trace_back(weights, middle, first)[1] - jnp.where(first + lag < length, after, 0)

    return lax.map(block_variance, jnp.arange(0, length, lag)).sum()
