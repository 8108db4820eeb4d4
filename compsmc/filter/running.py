"""The entry points: `run` over a whole series, `start` and `update` one step at a time."""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from compsmc.filter import checks, precision
from compsmc.filter.compiling import jit
from compsmc.filter.discrete_draws import inspect_draws
from compsmc.filter.evidence import Evidence, gather_series, gather_step
from compsmc.filter.gradients import GradientEstimator
from compsmc.filter.loop import KEEP_ANCESTORS, first_step, next_step
from compsmc.filter.model import Model, PyTree
from compsmc.filter.resampling import Resampler
from compsmc.filter.results import History, Report, Result, State, warn_of_collapse
from compsmc.filter.settings import Settings, Summary, resolve
from compsmc.filter.weights import normalise, unless_failed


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
    partial_gradient: bool = False,
) -> Result:
    """Filters a series. It composes with jit, vmap and grad, and compiles once without them.

    A step's randomness depends only on the key and the step's number, so appending steps changes no
    earlier result. At an unobserved step, neither the value nor the gradient of `log_obs` reaches
    the result, and "guided" moves by `step`. pandas' NA and masked entries count as NaN, and
    after the last observation the inputs may be NaN too. A series that fails leaves the others of a
    vmapped batch alone.

    Under "merge" and "viterbi", particle k always took child k mod N. "expand" and "merge" are
    unbiased, whatever else the state remembers, and "expand" is exact while all paths fit.

    Under "stop_gradient" second derivatives are consistent too, but noisy. That estimator,
    "discounted" and "soft" differentiate `log_init` and `log_step` where the model has them. The
    others' gradients through the draws stay pathwise.

    Args:
        key: a random key, typed or old-style.
        model: the state-space model.
        params: any pytree, such as a Flax or Equinox network's, handed to the model's functions.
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
        partial_gradient: whether to leave out a parameter's effect on a discrete draw that has no
            density. By default such a derivative is refused, except under "naive" and
            "optimal_transport". A jump at a threshold of a continuous state is not noticed.
    """
    settings = resolve(
        model,
        num_particles,
        method,
        resample,
        ess_threshold,
        gradient,
        mean,
        summary,
        partial_gradient,
    )
    ys, inputs, observed = _check_data("ys", ys, inputs, observed, flag_axes=1)
    checks.common_length(ys=ys, inputs=inputs, observed=observed)
    precision.check_data("ys", ys)
    given = key, params, (ys, inputs, observed), ess_threshold
    result, faults = _run(*given, settings=settings, history=history, checkpoint=checkpoint)
    precision.refuse(faults)
    warn_of_collapse(result, "its means, quantiles and likelihood are far off")
    return result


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
    partial_gradient: bool = False,
) -> tuple[State, Report]:
    """Takes the first step of `run`, for one observation `y`, input `u` and flag `observed`."""
    settings = resolve(
        model,
        num_particles,
        method,
        resample,
        ess_threshold,
        gradient,
        mean,
        summary,
        partial_gradient,
    )
    data = _check_data("y", y, u, observed, 0)
    state, report, faults = _start(key, params, data, ess_threshold, settings=settings)
    precision.refuse(faults)
    return state, report


def update(
    state: State, params: PyTree, y: PyTree, *, u: PyTree = None, observed: ArrayLike | None = None
) -> tuple[State, Report]:
    """Takes the next step of `run`. The state remembers the model, the settings and the key.

    `start` and `update` together give `run`'s numbers, up to rounding. The `state` of a `Result`
    can be taken further too.
    """
    state, report, faults = _update(state, params, _check_data("y", y, u, observed, 0))
    precision.refuse(faults)
    return state, report


def _check_data(name: str, y: PyTree, u: PyTree, observed: PyTree, flag_axes: int) -> PyTree:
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


def _find_faults(
    state: State, params: PyTree, evidence: Evidence, draws: tuple[str, ...], earlier: PyTree = None
) -> tuple[State, dict[str, Array]]:
    """Looks at what the functions `draws` made. A fault fails the filter, with a total of NaN."""
    settings, model, faults = state._settings, state._settings.model, dict[str, Array]()
    listed = {"init": model.expand_init, "step": model.expand}
    if not (draws := tuple(name for name in draws if not listed[name])):
        return state, faults
    if settings.uses_densities:
        one = jax.tree.map(lambda x: x[0], state.particles)
        refuse = not settings.partial_gradient
        counted = inspect_draws(model, params, one, evidence.y, evidence.u, draws, refuse)
        both = (state.particles, earlier)
        faults = precision.find_large_counts(both, counted * (1 if earlier is None else 2))
    if "init" in draws:
        faults |= precision.find_coarse_density(model, params, state, evidence)
    return (_fail(state, jnp.stack([*faults.values()]).any()) if faults else state), faults


def _fail(state: State, fault: Array) -> State:
    total = state._total * jnp.where(fault, jnp.nan, 1)
    return dataclasses.replace(state, failed_at=jnp.where(fault, 0, state.failed_at), _total=total)


@jit
def _start(
    key: Array, params: PyTree, data: PyTree, ess_threshold: Array, *, settings: Settings
) -> tuple[State, Report, dict[str, Array]]:
    evidence = gather_step(*data)
    state, report = first_step(key, settings, params, evidence, ess_threshold)
    state, faults = _find_faults(state, params, evidence, ("init",))
    return state, report, faults


@jit
def _update(state: State, params: PyTree, data: PyTree) -> tuple[State, Report, dict[str, Array]]:
    evidence = gather_step(*data)
    state, report = next_step(state, params, evidence)
    state, faults = _find_faults(state, params, evidence, ("step",))
    return state, report, faults


@jit
def _run(
    key: Array,
    params: PyTree,
    data: PyTree,
    ess_threshold: Array,
    *,
    settings: Settings,
    history: bool | Callable[[PyTree], PyTree],
    checkpoint: bool,
) -> tuple[Result, dict[str, Array]]:
    def record(state: State, report: Report) -> tuple[State, PyTree]:
        row = None
        if history:
            kept = jax.vmap(history)(state.particles) if callable(history) else state.particles
            log_weights = state.log_weights - normalise(state.log_weights)[1]
            row = History(kept, log_weights, report.ancestors)
        return state, (dataclasses.replace(report, ancestors=None), row)

    def advance(state: State, now: Evidence) -> tuple[State, PyTree]:
        return record(*next_step(state, params, now._replace(stand_in=last.stand_in)))

    steps, last = gather_series(*data)
    now = jax.tree.map(lambda x: x[0], steps)._replace(stand_in=last.stand_in)
    opening, first = record(*first_step(key, settings, params, now, ess_threshold))
    # A gradient keeps only the particles, and takes each step again: storing what a network
    # computes is no faster. Pruning sorts, which is dear to repeat.
    body = (
        advance
        if settings.prune
        else jax.checkpoint(advance, prevent_cse=False, policy=KEEP_ANCESTORS)
    )
    scan: Callable[..., PyTree] = _checkpointed_scan if checkpoint else lax.scan
    state, later = scan(body, opening, jax.tree.map(lambda x: x[1:], steps))
    reports, rows = jax.tree.map(lambda x, xs: jnp.concatenate([x[None], xs]), first, later)
    state, faults = _find_faults(state, params, last, ("init", "step"), opening.particles)
    result = Result(
        log_likelihood=state.log_likelihood,
        increments=reports.increment,
        ess=reports.ess,
        mean=unless_failed(state.failed_at == 0, reports.mean) if faults else reports.mean,
        summary=reports.summary,
        failed_at=state.failed_at,
        collapsed_at=state.collapsed_at,
        nan_count=reports.nan_count,
        state=state,
        history=rows,
    )
    return result, faults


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
