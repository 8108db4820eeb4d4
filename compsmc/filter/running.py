"""The entry points: `run` over a whole series, `start` and `update` one step at a time."""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from compsmc.filter import checks
from compsmc.filter.blind_spots import watch_gradient
from compsmc.filter.gradients import GradientEstimator
from compsmc.filter.loop import first_step, gather_evidence, next_step
from compsmc.filter.model import Model, PyTree
from compsmc.filter.resampling import Resampler
from compsmc.filter.results import History, Report, Result, State
from compsmc.filter.settings import Settings, Summary, resolve
from compsmc.filter.weights import normalise


def run(
    key: Array,
    model: Model,
    params: PyTree,
    ys: PyTree,
    num_particles: int = 1000,
    *,
    inputs: PyTree = None,
    observed: ArrayLike | None = None,
    method: str = "bootstrap",
    resample: str | Resampler = "systematic",
    ess_threshold: ArrayLike = 0.5,
    gradient: str | GradientEstimator = "stop_gradient",
    mean: bool = True,
    summary: Summary | None = None,
    history: bool | Callable[[PyTree], PyTree] = False,
    checkpoint: bool = False,
) -> Result:
    """Filters a series. It composes with jit, vmap and grad, and compiles once without them.

    A step's randomness depends only on the key and the step's number, so appending steps changes no
    earlier result. At an unobserved step, neither the value nor the gradient of `log_obs` reaches
    the result, and "guided" moves by `step`. pandas' NA and masked entries count as NaN. A series
    that fails leaves the others of a vmapped batch alone.

    Under "merge" and "viterbi", particle k always took child k mod N. "expand" and "merge" are
    unbiased, whatever else the state remembers, and "expand" is exact while all paths fit.

    Under "stop_gradient" second derivatives are consistent too, but noisy. That estimator,
    "discounted" and "soft" differentiate `log_init` and `log_step` where the model has them. The
    others' gradients through the draws stay pathwise.

    Args:
        key: a random key, typed or old-style.
        model: the state-space model.
        params: any pytree of arrays, handed to the model's functions.
        ys: [T, ...] the observations, any pytree. A step that is all NaN is unobserved.
        num_particles: K, from 1 to 2**24.
        inputs: [T, ...] any pytree; a step's slice is the model's `u`.
        observed: [T] false where a step is to be left unobserved.
        method: "bootstrap"; "guided" (by `propose`, or else optimally by `expand`); "auxiliary"
            (by `look_ahead`, and `propose` if there is one); "expand", which scores all children
            and keeps K distinct ones; "beam", which keeps the K most probable, so that its
            likelihood is a lower bound; or "merge" and "viterbi", which are those two with K / N
            places for each of the N children, and suit long series. The last four never resample.
        resample: "systematic", "stratified", "multinomial", "residual", or a function
            `(key, weights [K]) -> ancestors [K]`.
        ess_threshold: resample when the ESS is below this fraction of K. 1 is always, 0 never.
        gradient: "stop_gradient", "discounted", "naive", "soft", "optimal_transport", or any
            `GradientEstimator`, such as a `Discounted` with another alpha.
        mean: whether to compute the filtered means.
        summary: `(particles [M, ...], weights [M]) -> pytree`, called at every step. M is K, or
            all the children under the methods that never resample.
        history: whether to keep every step's particles for the smoothers, in O(T K) memory; or a
            function of one state that picks the part to keep.
        checkpoint: whether a gradient recomputes the filter, to need O(K sqrt(T)) memory.
    """
    settings = resolve(
        model, num_particles, method, resample, ess_threshold, gradient, mean, summary
    )
    ys, inputs, observed = _checked_data("ys", ys, inputs, observed, flag_axes=1)
    checks.common_length(ys=ys, inputs=inputs, observed=observed)
    params = watch_gradient(settings, params, inputs, time_axes=1)
    return _run(key, settings, params, (ys, inputs, observed), ess_threshold, history, checkpoint)


def start(
    key: Array,
    model: Model,
    params: PyTree,
    y: PyTree,
    num_particles: int = 1000,
    *,
    u: PyTree = None,
    observed: ArrayLike | None = None,
    method: str = "bootstrap",
    resample: str | Resampler = "systematic",
    ess_threshold: ArrayLike = 0.5,
    gradient: str | GradientEstimator = "stop_gradient",
    mean: bool = True,
    summary: Summary | None = None,
) -> tuple[State, Report]:
    """Takes the first step of `run`, for one observation `y`, input `u` and flag `observed`."""
    settings = resolve(
        model, num_particles, method, resample, ess_threshold, gradient, mean, summary
    )
    data = _checked_data("y", y, u, observed, 0)
    return _start(key, settings, watch_gradient(settings, params, data[1]), data, ess_threshold)


def update(
    state: State, params: PyTree, y: PyTree, *, u: PyTree = None, observed: ArrayLike | None = None
) -> tuple[State, Report]:
    """Takes the next step of `run`. The state remembers the model, the settings and the key.

    `start` and `update` together give `run`'s numbers, up to rounding. The `state` of a `Result`
    can be taken further too.
    """
    data = _checked_data("y", y, u, observed, 0)
    return _update(state, watch_gradient(state._settings, params, data[1]), data)


def _checked_data(name: str, y: PyTree, u: PyTree, observed: PyTree, flag_axes: int) -> PyTree:
    y, u = checks.as_arrays(y, name), checks.as_arrays(u, "inputs" if flag_axes else "u")
    observed = checks.as_arrays(observed, "observed")
    if not jax.tree.leaves(y):
        raise ValueError(f"`{name}` holds no array. Mark a missing observation with NaN.")
    if observed is not None and jnp.ndim(observed) != flag_axes:
        raise ValueError(
            f"`observed` needs one flag a step, but it has shape {jnp.shape(observed)}. "
            "Mark single entries with NaN."
        )
    return y, u, observed


@functools.partial(jax.jit, static_argnames="settings")
def _start(
    key: Array, settings: Settings, params: PyTree, data: PyTree, ess_threshold: Array
) -> tuple[State, Report]:
    return first_step(key, settings, params, gather_evidence(*data), ess_threshold)


@jax.jit
def _update(state: State, params: PyTree, data: PyTree) -> tuple[State, Report]:
    return next_step(state, params, gather_evidence(*data))


@functools.partial(jax.jit, static_argnames=("settings", "history", "checkpoint"))
def _run(
    key: Array,
    settings: Settings,
    params: PyTree,
    data: PyTree,
    ess_threshold: Array,
    history: bool | Callable[[PyTree], PyTree],
    checkpoint: bool,
) -> Result:
    def record(state: State, report: Report) -> tuple[State, PyTree]:
        row = None
        if history:
            kept = jax.vmap(history)(state.particles) if callable(history) else state.particles
            log_weights = state.log_weights - normalise(state.log_weights)[1]
            row = History(kept, log_weights, report.ancestors)
        return state, (dataclasses.replace(report, ancestors=None), row)

    evidence = jax.vmap(gather_evidence)(*data)
    state, first = record(
        *first_step(key, settings, params, jax.tree.map(lambda x: x[0], evidence), ess_threshold)
    )
    scan: Callable[..., PyTree] = _checkpointed_scan if checkpoint else lax.scan
    state, later = scan(
        lambda state, now: record(*next_step(state, params, now)),
        state,
        jax.tree.map(lambda x: x[1:], evidence),
    )
    reports, rows = jax.tree.map(lambda x, xs: jnp.concatenate([x[None], xs]), first, later)
    return Result(
        log_likelihood=state.log_likelihood,
        increments=reports.increment,
        ess=reports.ess,
        mean=reports.mean,
        summary=reports.summary,
        failed_at=state.failed_at,
        nan_count=reports.nan_count,
        state=state,
        history=rows,
    )


def _checkpointed_scan(body: Callable[..., PyTree], carry: PyTree, xs: PyTree) -> PyTree:
    """`lax.scan` in blocks of sqrt(T) steps, of which a gradient stores only the first carries."""
    length = jax.tree.leaves(xs)[0].shape[0]
    size = max(math.isqrt(length), 1)
    blocks = length // size
    block = jax.checkpoint(functools.partial(lax.scan, body), prevent_cse=False)
    head = jax.tree.map(lambda x: x[: blocks * size].reshape(blocks, size, *x.shape[1:]), xs)
    carry, head = lax.scan(block, carry, head)
    carry, tail = lax.scan(body, carry, jax.tree.map(lambda x: x[blocks * size :], xs))
    return carry, jax.tree.map(lambda a, b: jnp.concatenate([lax.collapse(a, 0, 2), b]), head, tail)
