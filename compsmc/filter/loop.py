"""The one filter step: resample, move, weigh, and prune.

It follows the generic algorithm of Chopin and Papaspiliopoulos (2020, ch. 10). Selection never
renormalises: whatever total it leaves goes into the next increment, which keeps the likelihood
unbiased for every method alike.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from compsmc.filter import checks, keys
from compsmc.filter.collapse import Crowding
from compsmc.filter.evidence import Evidence, mend_padding
from compsmc.filter.gradients import OptimalTransport, Resampled
from compsmc.filter.model import PyTree
from compsmc.filter.moves import Moved, move, score
from compsmc.filter.pruning import by_outcome
from compsmc.filter.resampling import RESAMPLERS
from compsmc.filter.results import Report, State
from compsmc.filter.settings import Settings
from compsmc.filter.weights import (
    effective_sample_size,
    normalise,
    take,
    unless_failed,
    weighted_mean,
)

_MOVE, _SELECT = 0, 1
KEEP_ANCESTORS = jax.checkpoint_policies.save_only_these_names("ancestors")


def _resample(state: State, params: PyTree, evidence: Evidence) -> Resampled:
    settings, number = state._settings, state._settings.num_particles
    unchanged = state.particles, state.log_weights, jnp.arange(number, dtype=jnp.int32)
    if settings.when == "never":
        return unchanged

    tilt, ess = None, state._ess
    if settings.method == "auxiliary":
        tilt = score("look_ahead", settings, params, state.particles, evidence)
        tilt = jnp.where(tilt < jnp.inf, tilt, -jnp.inf).astype(state.log_weights.dtype)
        tilt = jnp.where(jnp.any(state.log_weights + tilt > -jnp.inf), tilt, 0)
        ess = effective_sample_size(normalise(state.log_weights + tilt)[0])

    def draw(weights: Array) -> Array:
        words = keys.stream(state._words, state.num_steps, _SELECT)
        ancestors = keys.with_key(settings.resample, words, lax.stop_gradient(weights))
        if settings.resample in RESAMPLERS.values():
            return checkpoint_name(ancestors, "ancestors")
        ancestors = jnp.asarray(ancestors)
        if ancestors.shape != (number,) or not jnp.issubdtype(ancestors.dtype, jnp.integer):
            raise ValueError(
                f"`resample` must return integers of shape ({number},), "
                f"not {ancestors.dtype} of shape {ancestors.shape}."
            )
        return jnp.clip(ancestors, 0, number - 1).astype(jnp.int32)

    def resampled() -> Resampled:
        found = settings.gradient(draw, state.particles, state.log_weights, tilt)
        return checks.resampled(found, unchanged)

    if settings.when == "always":
        return resampled()
    due = (ess < state._ess_threshold * number) | (state._ess_threshold >= 1)
    return lax.cond(due, resampled, lambda: unchanged)


def _weigh(
    state: State,
    moved: Moved,
    inherited: Array,
    ancestors: Array,
    evidence: Evidence,
    siblings: int,
) -> tuple[State, Report]:
    """Finishes a step, given the log-weights and ancestors [M] that the candidates inherit."""
    settings, number = state._settings, state._settings.num_particles
    particles, observed = moved.particles, evidence.observed
    predicted = (inherited + moved.log_prior).astype(state._total.dtype)
    log_weights = (predicted + moved.log_evidence).astype(predicted.dtype)
    valid = log_weights < jnp.inf
    nan_count = moved.nan_count + jnp.sum(~valid & (inherited > -jnp.inf), dtype=jnp.int32)
    log_weights = jnp.where(valid, log_weights, -jnp.inf)

    weights, log_total = normalise(log_weights)
    impossible = log_total == -jnp.inf
    gain = jnp.where(observed & ~impossible, log_total, 0)
    log_weights = jnp.where(impossible, _after_failure(predicted), log_weights - gain)
    failed = impossible if evidence.padding is None else impossible & ~evidence.padding
    failed_at = jnp.where(failed & (state.failed_at < 0), state.num_steps, state.failed_at)
    mean = None
    if settings.mean:
        mean = unless_failed(impossible | (failed_at >= 0), weighted_mean(particles, weights))
    summary = settings.summary(particles, weights) if settings.summary else None

    if settings.prune:
        # Too few first states are padded with impossible ones.
        size = log_weights.size
        padded = jnp.pad(log_weights, (0, max(number - size, 0)), constant_values=-jnp.inf)
        words = keys.stream(state._words, state.num_steps, _SELECT)
        prune = settings.prune
        if settings.by_outcome:
            prune = functools.partial(by_outcome, prune, siblings)
        kept, log_weights = keys.with_key(prune, words, padded, number)
        particles, ancestors = take((particles, ancestors), jnp.minimum(kept, size - 1))
        weights = jnp.where(impossible, 0, normalise(log_weights)[0])

    # Knuth's two-sum: a plain float32 total drifts by whole nats over a long series.
    total = state._total + gain
    added = total - state._total
    lost = lax.stop_gradient((state._total - (total - added)) + (gain - added))

    ess = effective_sample_size(weights)
    crowding, collapsed_at = state._crowding, state.collapsed_at
    if crowding is not None:
        given = ancestors, lax.stop_gradient(weights), ess, observed & ~impossible
        crowding = crowding.update(*given)
        collapsed_at = jnp.where(
            crowding.collapsed & (collapsed_at < 0), state.num_steps, collapsed_at
        )
    state = State(
        particles=particles,
        log_weights=log_weights,
        num_steps=state.num_steps + 1,
        failed_at=failed_at,
        collapsed_at=collapsed_at,
        _crowding=crowding,
        _total=total,
        _lost=state._lost + lost,
        _ess=ess,
        _ess_threshold=state._ess_threshold,
        _words=state._words,
        _settings=settings,
    )
    return state, Report(
        increment=jnp.where(failed, -jnp.inf, gain),
        ess=ess,
        nan_count=nan_count,
        mean=mean,
        summary=summary,
        ancestors=None if isinstance(settings.gradient, OptimalTransport) else ancestors,
    )


def _after_failure(predicted: Array) -> Array:
    """Returns log-weights [M] to go on with: finite, and as near the prediction as is safe."""
    predicted = lax.stop_gradient(predicted)
    return jnp.clip(jnp.where(predicted < jnp.inf, predicted, -jnp.inf), -60, 0)


def first_step(
    key: Array, settings: Settings, params: PyTree, evidence: Evidence, ess_threshold: Array
) -> tuple[State, Report]:
    """Draws or lists the initial states, and weighs them."""
    words, evidence = keys.seed_words(key), mend_padding(evidence, params)
    moved = move(settings, params, None, evidence, keys.stream(words, 0, _MOVE))
    zero = jnp.zeros((), jnp.result_type(moved.log_prior, moved.log_evidence))
    size = moved.log_prior.size
    listed = settings.prune and settings.model.expand_init
    inherited = jnp.full(size, 0 if listed else -math.log(size), zero.dtype)
    ancestors = jnp.zeros(size, jnp.int32) if listed else jnp.arange(size, dtype=jnp.int32)
    empty = State(
        particles=None,
        log_weights=inherited,
        num_steps=jnp.int32(0),
        failed_at=jnp.int32(-1),
        collapsed_at=jnp.int32(-1),
        # Among distinct hypotheses, one may rightly have all the weight.
        _crowding=None if settings.prune else Crowding(ancestors, jnp.int32(0), zero, zero),
        _total=zero,
        _lost=zero,
        _ess=zero,
        _ess_threshold=jnp.asarray(ess_threshold, zero.dtype),
        _words=words,
        _settings=settings,
    )
    return _weigh(empty, moved, inherited, ancestors, evidence, 1)


def next_step(state: State, params: PyTree, evidence: Evidence) -> tuple[State, Report]:
    """Carries the filter over one more step."""
    evidence = mend_padding(evidence, (params, state.log_weights))
    parents, log_weights, ancestors = _resample(state, params, evidence)
    words = keys.stream(state._words, state.num_steps, _MOVE)
    moved = move(state._settings, params, parents, evidence, words)
    siblings = moved.log_prior.size // ancestors.size
    inherited, ancestors = jnp.repeat(log_weights, siblings), jnp.repeat(ancestors, siblings)
    return _weigh(state, moved, inherited, ancestors, evidence, siblings)
