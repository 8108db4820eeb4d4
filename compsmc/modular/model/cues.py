"""Works out, for the steps of an episode, all that no hypothesis changes."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from compsmc.modular.model.config import Config, outputs_of
from compsmc.modular.model.context import cast_votes, describe_context
from compsmc.modular.model.records import Cue, Params, PyTree, Setup


class Elapsed(NamedTuple):
    """What earlier steps leave to later cues.

    Attributes:
        step, gap: [] as in the next `Cue`.
        doubt: [N, ...] each module's about the past outputs, or None.
        sums: the context's running sums, or None.
    """

    step: ArrayLike = 0
    gap: ArrayLike = -1
    doubt: PyTree = None
    sums: PyTree = None


_NOTHING = Elapsed()


def begin_elapsed(config: Config, params: Params, complete: bool) -> Elapsed:
    """Returns what precedes the first step, in the arrays that `prepare_cues` leaves."""
    no_step = np.ones((0, config.output_size), bool)
    doubt = None if complete else outputs_of(config).spreads(params, no_step)[0]
    gap = jnp.full((), -1, params["modules"]["readout"]["bias"].dtype)
    sums = describe_context(gap * no_step, no_step[:, 0])[0] if config.context else None
    return Elapsed(jnp.int32(0), gap, doubt, sums)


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
        return Setup(params, spreads=outputs.spreads(params, seen)[1]), cues, left
    doubt, spread = outputs.spreads(params, ~jnp.isnan(cues.y), elapsed.doubt)
    return Setup(params), cues._replace(spread=spread), left._replace(doubt=doubt)
