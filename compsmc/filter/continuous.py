"""Processes in continuous time, as models that take Euler sub-steps between observations."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from compsmc.filter import checks, keys
from compsmc.filter.clock import SplitTime
from compsmc.filter.model import Model, PyTree


class Moment(NamedTuple):
    """The `u` of an `euler_model`'s functions.

    Attributes:
        t: [] the time. If float32 would round it by a tenth of a sub-step, as it does Unix times,
            it is a value that allows only `t - number`, `t % period` and comparisons.
        dt: [] the length of the sub-step that begins at `t`; 0 at an observation.
        covariates: their values at `t`, or None.
    """

    t: Any
    dt: Array
    covariates: PyTree


class Interval(NamedTuple):
    """The way to one observation.

    Attributes:
        substeps: [S] moments.
        live: [S] false for padding; None if none is to be skipped.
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
    constant: bool | Sequence[str] = False,
    max_substeps: int | None = None,
) -> Interval:
    """Returns the `inputs` [T, ...] of an `euler_model`. It works in float64, outside `jit`.

    Args:
        times: [T] when the observations were made, in order, at any spacing.
        start: when the process begins, no later than the first of them.
        dt: the longest sub-step. Each interval is cut into equal ones.
        covariates: [N, ...] any pytree, interpolated to the start of each sub-step.
        covariate_times: [N] increasing, and covering `start` and `times`.
        constant: the keys of those `covariates` that keep their value from each of their times
            until the next, as school terms do; True for all. The others change linearly.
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
    at = _interpolate(covariates, covariate_times, constant, start, ends[-1], slack=dt / 100)
    rounding = np.abs(inner.astype(jnp.result_type(float)) - inner).max()
    clock: Any = SplitTime.split if rounding > dt / 10 else np.asarray
    # On a CPU, a branch around each sub-step also keeps XLA from passing it between threads.
    skips = max_substeps is not None or not live.all() or jax.default_backend() == "cpu"
    return Interval(
        substeps=Moment(clock(inner), lengths * live, at(inner)),
        live=live if skips else None,
        end=Moment(clock(ends), np.zeros_like(ends), at(ends)),  # type: ignore[arg-type]
    )


def _interpolate(
    covariates: PyTree, times: Any, constant: Any, first: float, last: float, slack: float
) -> Callable[[np.ndarray], PyTree]:
    if (covariates is None) != (times is None):
        raise ValueError("Give both `covariates` and `covariate_times`, or neither.")
    if covariates is None:
        return lambda _: None
    covariates = checks.as_arrays(covariates, "covariates")
    knots = np.asarray(checks.as_arrays(times, "covariate_times"), float)
    checks.common_length(covariates=covariates, covariate_times=knots)
    held = jax.tree.map(lambda _: constant is True, covariates)
    if not isinstance(constant, bool):
        held = _map_parts(held, constant, lambda _: True, "constant")
    if knots.ndim != 1 or knots.size < 2 or not (np.diff(knots) > 0).all():
        raise ValueError("`covariate_times` must be two or more times that increase.")
    if knots[0] > first + slack or (knots[-1] < last - slack and not jax.tree.all(held)):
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

        def blend(leaf: ArrayLike, is_held: bool) -> np.ndarray:
            if is_held:  # a sub-step that starts at a change must see it, however it was rounded
                return np.asarray(leaf)[np.searchsorted(knots, moments + slack, side="right") - 1]
            values = np.asarray(leaf, float)
            weight = share.reshape(share.shape + (1,) * (values.ndim - 1))
            return values[left] + weight * (values[left + 1] - values[left])

        return jax.tree.map(blend, covariates, held)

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

    def step(key: Array, params: PyTree, state: PyTree, u: Interval) -> PyTree:
        first, second = keys.seed_words(key)

        def advance(state: PyTree, now: tuple[Array, Moment, Array | None]) -> tuple[PyTree, None]:
            index, moment, live = now

            def move() -> PyTree:
                # Consecutive keys, as for particles: a split would cost more than the draw.
                words = jnp.stack([first, second + index])
                new = keys.with_key(substep, words, params, state, moment)
                return checks.same_state("substep", state, new)

            return move() if live is None else lax.cond(live, move, lambda: state), None

        indices = lax.iota(np.uint32, len(_check_interval(u).substeps.dt))
        state = _map_parts(state, accumulators, jnp.zeros_like, "accumulators")
        return lax.scan(advance, state, (indices, u.substeps, u.live))[0]

    def first_state(key: Array, params: PyTree, u: Interval) -> PyTree:
        init_key, step_key = jax.random.split(key)
        state = init(init_key, params, jax.tree.map(lambda x: x[0], _check_interval(u).substeps))
        return step(step_key, params, jax.tree.map(jnp.asarray, state), u)

    def observe(key: Array, params: PyTree, state: PyTree, u: Interval) -> PyTree:
        return sample_obs and sample_obs(key, params, state, u.end)

    return Model(
        init=first_state,
        step=step,
        log_obs=lambda params, state, y, u: log_obs(params, state, y, u.end),
        sample_obs=observe if sample_obs else None,
    )


def _check_interval(u: PyTree) -> Interval:
    if not isinstance(u, Interval):
        raise TypeError("An `euler_model` needs `inputs=time_grid(times, start=..., dt=...)`.")
    return u


def _map_parts(tree: PyTree, names: Sequence[str], function: Callable, argument: str) -> PyTree:
    """Applies `function` to the leaves of the named parts of a dict or a named tuple."""
    if not (names := [names] if isinstance(names, str) else list(names)):
        return tree
    parts = tree._asdict() if hasattr(tree, "_asdict") else tree
    known = list(parts) if isinstance(parts, dict) else []
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"`{argument}` names {unknown[0]!r}, but the named parts are {known}.")
    changed = {name: jax.tree.map(function, parts[name]) for name in names}
    return tree | changed if parts is tree else tree._replace(**changed)
