"""Processes in continuous time, as models that take Euler sub-steps between observations."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from compsmc.filter import checks, keys
from compsmc.filter.model import Model, PyTree
from compsmc.filter.rewriting import call_rewritten, taken_apart


class Moment(NamedTuple):
    """The `u` of an `euler_model`'s functions.

    Attributes:
        t: [] the time.
        dt: [] the length of the sub-step that begins at `t`; 0 at an observation.
        covariates: their values at `t`, or None.
    """

    t: Array
    dt: Array
    covariates: PyTree


class Interval(NamedTuple):
    """The way to one observation.

    Attributes:
        substeps: [S] moments.
        live: [S] false for padding; None if no interval has any.
        end: the moment of the observation.
    """

    substeps: Moment
    live: Array | None
    end: Moment


def time_grid(
    times: ArrayLike,
    *,
    start: float,
    dt: float,
    covariates: PyTree = None,
    covariate_times: ArrayLike | None = None,
    max_substeps: int | None = None,
) -> Interval:
    """Returns the `inputs` [T, ...] of an `euler_model`. It works in float64, outside `jit`.

    Args:
        times: [T] when the observations were made, in order, at any spacing.
        start: when the process begins, no later than the first of them.
        dt: the longest sub-step. Each interval is cut into equal ones.
        covariates: [N, ...] any pytree, interpolated linearly to the start of each sub-step.
        covariate_times: [N] increasing, and covering `start` and `times`.
        max_substeps: the room to leave in each interval, so that the grids of a panel's series
            have one shape. Sub-steps that are not needed are skipped.
    """
    ends = np.asarray(checks.as_arrays(times, "times"), float)
    if ends.ndim != 1 or not ends.size:
        raise ValueError(f"`times` must have shape [T], not {ends.shape}.")
    if not dt > 0:
        raise ValueError(f"`dt` must be positive, not {dt}.")
    begins = np.concatenate([[start], ends[:-1]])
    gaps = ends - begins
    if (wrong := np.flatnonzero(~(np.isfinite(gaps) & (gaps >= 0)))).size:
        raise ValueError(
            f"`times` must be finite and go forward from `start`, but times[{wrong[0]}] is "
            f"{ends[wrong[0]]}, after {begins[wrong[0]]}."
        )
    # Times are often stored rounded, which must not add a sub-step.
    counts = np.maximum(np.ceil(gaps / dt - 1e-2), gaps > 0)
    room = max(int(counts.max()), 1)
    if max_substeps is not None:
        room = checks.count("max_substeps", max_substeps, least=room)
    index = np.arange(room)
    live = index < counts[:, None]
    lengths = (gaps / np.maximum(counts, 1))[:, None]
    inner = begins[:, None] + np.minimum(index, counts[:, None]) * lengths
    at = _interpolator(covariates, covariate_times, start, ends[-1], slack=dt / 100)
    return Interval(
        substeps=Moment(inner, lengths * live, at(inner)),
        live=None if live.all() and max_substeps is None else live,
        end=Moment(ends, np.zeros_like(ends), at(ends)),  # type: ignore[arg-type]
    )


def _interpolator(
    covariates: PyTree, times: ArrayLike | None, first: float, last: float, slack: float
) -> Callable[[np.ndarray], PyTree]:
    if (covariates is None) != (times is None):
        raise ValueError("Give both `covariates` and `covariate_times`, or neither.")
    if covariates is None:
        return lambda _: None
    covariates = checks.as_arrays(covariates, "covariates")
    knots = np.asarray(checks.as_arrays(times, "covariate_times"), float)
    checks.common_length(covariates=covariates, covariate_times=knots)
    if knots.ndim != 1 or knots.size < 2 or not (np.diff(knots) > 0).all():
        raise ValueError("`covariate_times` must be two or more times that increase.")
    if knots[0] > first + slack or knots[-1] < last - slack:
        raise ValueError(
            f"`covariate_times` runs from {knots[0]} to {knots[-1]}, but the process runs from "
            f"{first} to {last}."
        )
    for path, leaf in jax.tree.leaves_with_path(covariates):
        if (rows := np.nonzero(~np.isfinite(leaf))[0]).size:
            place = jax.tree_util.keystr(path)
            raise ValueError(f"`covariates{place}` is missing or infinite in row {rows[0]}.")

    def at(moments: np.ndarray) -> PyTree:
        left = np.clip(np.searchsorted(knots, moments, side="right") - 1, 0, knots.size - 2)
        share = (moments - knots[left]) / (knots[left + 1] - knots[left])

        def blend(leaf: ArrayLike) -> np.ndarray:
            values = np.asarray(leaf, float)
            weight = share.reshape(share.shape + (1,) * (values.ndim - 1))
            return values[left] + weight * (values[left + 1] - values[left])

        return jax.tree.map(blend, covariates)

    return at


def euler_model(
    *,
    init: Callable[[Array, PyTree, Moment], PyTree],
    substep: Callable[[Array, PyTree, PyTree, Moment], PyTree],
    log_obs: Callable[[PyTree, PyTree, PyTree, Moment], ArrayLike],
    sample_obs: Callable[[Array, PyTree, PyTree, Moment], PyTree] | None = None,
    accumulators: Sequence[str] = (),
) -> Model:
    """Returns the model of a process in continuous time. Its `inputs` come from `time_grid`.

    The functions are those of a `Model`, and their `u` has the time `u.t`, the sub-step's length
    `u.dt`, and `u.covariates`.

    Args:
        init: `(key, params, u) -> state` at the grid's `start`.
        substep: `(key, params, state, u) -> state` after `u.dt`, with a key of its own.
        log_obs: `(params, state, y, u) -> []`.
        sample_obs: `(key, params, state, u) -> y`.
        accumulators: the keys of a state that is a dict (or the fields of a named tuple) that
            count events since the last observation, and so restart from zero after each.
    """
    names = (accumulators,) if isinstance(accumulators, str) else tuple(accumulators)
    fast_substep = functools.partial(call_rewritten, substep)

    def step(key: Array, params: PyTree, state: PyTree, u: Interval) -> PyTree:
        (first, second), whole = keys.seed_words(key), taken_apart(params)

        def advance(state: PyTree, now: tuple[Array, Moment, Array | None]) -> tuple[PyTree, None]:
            index, moment, live = now

            def moved() -> PyTree:
                # Consecutive keys, as for particles: a split would cost more than the draw.
                words = jnp.stack([first, second + index])
                new = keys.with_key(fast_substep, words, whole(), state, moment)
                return checks.same_state("substep", state, new)

            return moved() if live is None else lax.cond(live, moved, lambda: state), None

        indices = lax.iota(np.uint32, len(_interval(u).substeps.t))
        return lax.scan(advance, _restarted(state, names), (indices, u.substeps, u.live))[0]

    def first_state(key: Array, params: PyTree, u: Interval) -> PyTree:
        init_key, step_key = jax.random.split(key)
        state = init(init_key, params, jax.tree.map(lambda x: x[0], _interval(u).substeps))
        return step(step_key, params, jax.tree.map(jnp.asarray, state), u)

    return Model(
        init=first_state,
        step=step,
        log_obs=lambda params, state, y, u: log_obs(params, state, y, u.end),
        sample_obs=sample_obs and (lambda key, params, x, u: sample_obs(key, params, x, u.end)),
    )


def _interval(u: PyTree) -> Interval:
    if not isinstance(u, Interval):
        raise TypeError("An `euler_model` needs `inputs=time_grid(times, start=..., dt=...)`.")
    return u


def _restarted(state: PyTree, names: tuple[str, ...]) -> PyTree:
    if not names:
        return state
    parts = state._asdict() if hasattr(state, "_asdict") else state
    known = list(parts) if isinstance(parts, dict) else []
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"`accumulators` names {unknown[0]!r}, but the state's named parts are {known}."
        )
    zeros = {name: jax.tree.map(jnp.zeros_like, parts[name]) for name in names}
    return state | zeros if parts is state else state._replace(**zeros)
