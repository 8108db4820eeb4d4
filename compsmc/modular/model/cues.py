"""Works out, for the steps of an episode, all that no hypothesis changes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from compsmc.modular.model.config import Config, outputs_of
from compsmc.modular.model.context import cast_votes, describe_context
from compsmc.modular.model.network import begin_hidden, list_children
from compsmc.modular.model.records import Cue, Params, PyTree, Seen, Setup


class Elapsed(NamedTuple):
    """What earlier steps leave to later cues.

    Attributes:
        step, gap: [] as in the next `Cue`.
        doubt: [N, ...] each module's about the past outputs, or None.
        sums: the context's running sums, or None.
        past: [L F] the last outputs, if the modules are to `run_ahead`; else None.
    """

    step: ArrayLike = 0
    gap: ArrayLike = -1
    doubt: PyTree = None
    sums: PyTree = None
    past: PyTree = None


_NOTHING = Elapsed()


def begin_elapsed(config: Config, params: Params, complete: bool, ahead: bool) -> Elapsed:
    """Returns what precedes the first step, in the arrays that `prepare_cues` leaves."""
    no_step = np.ones((0, config.output_size), bool)
    doubt = None if complete else outputs_of(config).carry_doubt(params, no_step)[0]
    gap = jnp.full((), -1, params["modules"]["readout"]["bias"].dtype)
    sums = describe_context(gap * no_step, no_step[:, 0])[0] if config.context else None
    past = outputs_of(config).blank(gap.dtype).past if ahead else None
    return Elapsed(jnp.int32(0), gap, doubt, sums, past)


def run_ahead(config: Config, setup: Setup, cues: Cue, past: Array) -> tuple[Array, PyTree]:
    """Runs such modules on all `cues` [T, ...] at once, after the outputs `past` [L F].

    Returns the next such past, and each step's `Cue.ahead`. Outputs before an episode's
    first are taken for zero, where a filter would guess them anew if `feedback` is 2 or more.
    """
    outputs, blank = outputs_of(config), begin_hidden(config, setup.params)
    values, lags = jnp.nan_to_num(jax.vmap(outputs.fed_back)(cues.y)), np.arange(outputs.lags)
    latest = jnp.vstack([values[::-1], past.reshape(-1, outputs.size)])
    pasts = latest[np.arange(len(values), -1, -1)[:, None] + lags]

    def step(now: tuple[Array, Cue]) -> tuple[Array, Any]:
        past, cue = now
        seen = blank.seen._replace(past=(past * (lags < cue.step)[:, None]).ravel())
        ran = list_children(config, setup, blank._replace(seen=seen), cue)[0]
        return ran.drive, ran.seen.log_density

    # In batches whose covariances stay in the cache.
    drives, log_densities = lax.map(step, (pasts[:-1], cues), batch_size=64)
    after = lax.collapse(pasts[1:, None], 2)
    return after[-1, 0], (drives, Seen(after, 0 * after[..., : outputs.size], log_densities))


def make_cues(
    config: Config,
    ys: ArrayLike,
    inputs: ArrayLike | None,
    length: ArrayLike | None = None,
    elapsed: Elapsed = _NOTHING,
) -> Cue:
    """Returns the cues [T, ...] of one episode. It ends at `length`, or else at its last y."""
    ys = jnp.asarray(ys, jnp.result_type(jnp.asarray(ys), float))
    if ys.ndim != 2 or ys.shape[1] != config.output_size or len(ys) == 0:
        raise ValueError(f"`ys` must have shape [T, {config.output_size}], not {ys.shape}.")
    wanted = (len(ys), config.input_size)
    x = jnp.zeros((len(ys), 0), ys.dtype) if inputs is None else jnp.asarray(inputs, ys.dtype)
    if x.shape != wanted:
        found = None if inputs is None else x.shape
        raise ValueError(f"`inputs` must have shape {wanted}, not {found}.")
    steps, earlier = jnp.arange(len(ys), dtype=jnp.int32), -1 - jnp.maximum(elapsed.gap, 0)
    last_seen = lax.cummax(jnp.where(jnp.isnan(ys).all(axis=1), earlier, steps))
    live = steps <= last_seen[-1] if length is None else steps < length
    gap = (steps - 1 - jnp.roll(last_seen, 1)).at[0].set(elapsed.gap).astype(ys.dtype)
    return Cue(jnp.where(live[:, None], x, 0), ys, steps + elapsed.step, gap, live)


def prepare_cues(
    config: Config, params: Params, cues: Cue, complete: bool = False, elapsed: Elapsed = _NOTHING
) -> tuple[Setup, Cue, Elapsed]:
    """Adds the modules' predictive covariances and votes to `cues` [T, ...]; says what they leave.

    If the episode has no missing cell, `complete` saves most of the work.
    """
    outputs, last = outputs_of(config), jnp.maximum(cues.live.sum() - 1, 0)
    gap = jnp.isnan(cues.y[last]).all() * (jnp.maximum(cues.gap[last], 0) + 1)
    gap = jnp.where(cues.live[0], gap, cues.gap[0])
    left = Elapsed(cues.step[last] + 1, gap)
    if config.context:
        sums, features = describe_context(cues.y, cues.step == 0, elapsed.sums)
        votes = cast_votes(params["modules"]["context"], features, cues.y)
        cues, left = cues._replace(votes=votes), left._replace(sums=sums)
    if complete:
        seen = np.ones((max(outputs.lags, 1) + 1, config.output_size), bool)
        setup = Setup(params, spreads=outputs.carry_doubt(params, seen)[1])
        if elapsed.past is not None:
            past, ran = run_ahead(config, setup, cues, elapsed.past)
            cues, left = cues._replace(ahead=ran), left._replace(past=past)
        return setup, cues, left
    doubt, spread = outputs.carry_doubt(params, ~jnp.isnan(cues.y), elapsed.doubt)
    return Setup(params), cues._replace(spread=spread), left._replace(doubt=doubt)
