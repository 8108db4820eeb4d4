"""The conditional filter with ancestor sampling (Lindsten, Jordan and Schön 2014).

It is the ordinary filter on a model whose particle 0 follows a given path. That model's
`look_ahead` is the density of the path's next state, by which particle 0 chooses its parent.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from compsmc import filter as smc
from compsmc.estimate.parameters import PyTree


def _resample_independently(key: Array, weights: Array) -> Array:
    """Multinomial resampling, in the form that is fastest for a few particles."""
    if weights.size > 64:
        return smc.multinomial(key, weights)
    places = jnp.arange(weights.size)
    totals = jnp.where(places <= places[:, None], weights, 0).sum(axis=1)
    points = jax.random.uniform(key, (weights.size, 1), weights.dtype) * totals[-1]
    return jnp.argmax((points < totals) & (weights > 0), axis=1).astype(jnp.int32)


def _keep_the_path(
    draw: Callable[[Array], Array], particles: PyTree, log_weights: Array, tilt: Array | None
) -> tuple[PyTree, Array, Array]:
    assert tilt is not None
    first = jnp.arange(log_weights.size) == 0
    # The draws of different places are independent, so one key serves both laws.
    linked, free = (draw(jax.nn.softmax(x)) for x in (log_weights + tilt, log_weights))
    ancestors = jnp.where(first, linked, free)
    states = jax.tree.map(lambda x: x[ancestors], particles[1])
    return (first, states), jnp.full_like(log_weights, -jnp.log(first.size)), ancestors


def _either(flag: Array, chosen: PyTree, other: PyTree) -> PyTree:
    return jax.tree.map(functools.partial(jnp.where, flag), chosen, other)


def log_evidence(model: smc.Model, params: PyTree, state: PyTree, now: PyTree) -> Array:
    """Returns [] `log_obs` of one step's (y, u, live), or 0 if that is unobserved."""
    y, u, live = now
    seen = functools.reduce(jnp.logical_or, [~jnp.isnan(x).all() for x in jax.tree.leaves(y)])
    return jnp.where(seen & live, model.log_obs(params, state, y, u), 0)


def renew_path(
    key: Array, model: smc.Model, params: PyTree, series: PyTree, path: PyTree, number: int
) -> PyTree:
    """Returns a path [T, ...] by a step from `path` that leaves p(path | ys) invariant.

    `series` is (ys, inputs, live) [T, ...], and `number` counts the particles.
    """
    init, step, log_step = model.init, model.step, model.log_step
    assert init and step and log_step
    run_key, end_key = jax.random.split(key)
    length, opening = len(series[2]), jax.tree.map(lambda x: x[0], path)

    def first(key: Array, *_: PyTree) -> PyTree:
        return False, opening

    def move(key: Array, _: PyTree, particle: PyTree, now: PyTree) -> PyTree:
        (follows, state), (t, given, (_, u, _)) = particle, now
        own = lax.cond(
            t > 0,
            lambda: step(key, params, state, u),
            lambda: jax.tree.map(lambda x, y: jnp.asarray(x, y.dtype), init(key, params, u), state),
        )
        return follows, _either(follows, given, own)

    def link(_: PyTree, particle: PyTree, y: Array, now: PyTree) -> Array:
        t, given, (_, u, _) = now
        return jnp.where(t > 0, log_step(params, particle[1], given, u), 0)

    def weigh(_: PyTree, particle: PyTree, y: Array, now: PyTree) -> Array:
        return log_evidence(model, params, particle[1], now[2])

    # Only resampling knows which particle is number 0. So an idle step comes first, and `init`
    # draws in the one after it.
    times = jnp.arange(-1, length)
    rows = jax.tree.map(lambda x: x[jnp.maximum(times, 0)], (path, series))
    out = smc.run(
        run_key,
        smc.Model(init=first, step=move, look_ahead=link, log_obs=weigh),
        None,
        jnp.zeros(length + 1),
        number,
        inputs=(times, *rows),
        observed=times >= 0,
        method="auxiliary",
        resample=_resample_independently,
        ess_threshold=1.0,
        gradient=_keep_the_path,
        mean=False,
        history=lambda particle: particle[1],
    )
    assert out.history is not None
    history = jax.tree.map(lambda x: x[1:], out.history)
    # After a failure the weights mean nothing, and the old path stands.
    return _either(out.failed_at < 0, draw_path(end_key, history), path)


def draw_path(key: Array, history: smc.History) -> PyTree:
    """Returns [T, ...] the line of ancestors of a last particle, drawn by its weight."""
    last = jax.random.categorical(key, history.log_weights[-1]).astype(jnp.int32)
    _, line = lax.scan(lambda k, parents: (parents[k], k), last, history.ancestors, reverse=True)
    return jax.tree.map(lambda x: x[jnp.arange(len(line)), line], history.particles)
