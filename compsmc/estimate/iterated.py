"""Iterated filtering: IF2 (Ionides, Nguyen, Atchadé, Stoev and King 2015).

Each particle carries parameters of its own, which take a random walk that cools. A panel's series
are filtered in turn, and each resamples only the parameters that it sees.
"""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from compsmc import filter as smc
from compsmc.estimate.parameters import PyTree
from compsmc.estimate.problem import Problem, over_rows
from compsmc.estimate.searches import Searched, check_between, check_count, step_scales


@dataclasses.dataclass(frozen=True)
class IteratedFiltering:
    """IF2, which needs only `init`, `step` and `log_obs`, and no gradient.

    Attributes:
        iterations: how many times each start filters the data.
        num_particles: for each of them.
        perturbation: the sd of the first iteration's whole walk, as a share of each parameter's
            scale; less with more than three parameters. A parameter that only `init` reads takes
            half of that, at the first step.
        cooling: the last iteration's perturbation over the first's.
    """

    iterations: int = 60
    num_particles: int = 1000
    perturbation: float = 0.7
    cooling: float = 0.05

    def __post_init__(self) -> None:
        check_count("iterations", self.iterations)
        check_count("num_particles", self.num_particles, least=2)
        check_between("perturbation", self.perturbation, 0, math.inf)
        check_between("cooling", self.cooling, 0, math.inf)

    def search(
        self, key: Array, problem: Problem, starts: np.ndarray, scales: np.ndarray
    ) -> Searched:
        """Climbs from `starts` [S, P], by steps in proportion to `scales` [P]."""
        if not (problem.model.init and problem.model.step):
            raise ValueError("Iterated filtering needs the model's `init` and `step`.")
        swarms, rows = jnp.asarray(np.repeat(starts[:, None], self.num_particles, axis=1)), []
        sizes = self.perturbation * np.geomspace(1, self.cooling, self.iterations)
        scales = step_scales(problem, scales)
        for iteration, size in enumerate(sizes):
            swarms, row = _iterate(key, iteration, problem, swarms, size * scales)
            rows.append(row)
        path, values = (np.stack(x, axis=1) for x in zip(*jax.device_get(rows), strict=True))
        return Searched(path[:, -max(self.iterations // 10, 1) :].mean(axis=1), path, values)


def _only_at_the_start(problem: Problem) -> np.ndarray:
    """Returns [p] whether a coordinate is read by neither `step` nor `log_obs`."""
    model, params = problem.model, problem.unit_params(0, jnp.zeros(problem.blocks.shape[1]))
    y, u, _ = jax.tree.map(lambda x: x[0], problem.series(0))
    leaves, structure = jax.tree.flatten(params)
    assert model.init is not None and model.step is not None
    key, step = jax.random.key(0), model.step
    state = jax.tree.map(jnp.zeros_like, jax.eval_shape(model.init, key, params, u))

    @jax.jit  # traced once for all the leaves
    def later(leaves: list[Array]) -> PyTree:
        params = jax.tree.unflatten(structure, leaves)
        return step(key, params, state, u), model.log_obs(params, state, y, u)

    def is_unread(place: int) -> bool:
        # vmap refuses `out_axes=None` exactly when a result depends on what is mapped.
        mapped = jax.vmap(
            lambda x: later([*leaves[:place], x, *leaves[place + 1 :]]), out_axes=None
        )
        try:
            jax.eval_shape(mapped, leaves[place][None])
        except ValueError:
            return False
        return True

    sizes = [len(free) for free in problem.local.free]
    return np.repeat([size > 0 and is_unread(place) for place, size in enumerate(sizes)], sizes)


def _signs(key: Array, size: int) -> Array:
    """Returns [size] fair draws of -1 or 1. They add up to a Gaussian walk, at a bit each."""
    words, places = jax.random.bits(key, (-(-size // 32),), jnp.uint32), np.arange(size)
    # A division that changes nothing keeps XLA from drawing a word anew for each of its bits.
    words //= 1 + (words == 0).astype(words.dtype)
    spread = jnp.repeat(words, 32)[:size] if size > 32 else words
    return ((spread >> (places % 32).astype(np.uint32)) & 1).astype(float) * 2 - 1


def _walking(problem: Problem, unit: Array, swarm: Array, first: Array, later: Array) -> smc.Model:
    """Returns a model whose state is (vector [p], state), and whose input is (u, live).

    Vectors begin in `swarm` [K, p], and move by `first` [p] and then by `later` [p] a step.
    """
    model, params = problem.model, functools.partial(problem.unit_params, unit)
    assert model.init is not None and model.step is not None
    draw_first, draw_next = model.init, model.step

    def init(key: Array, _: None, now: PyTree) -> PyTree:
        pick_key, walk_key, key = jax.random.split(key, 3)
        vector = swarm[jax.random.randint(pick_key, (), 0, len(swarm))]
        vector += first * _signs(walk_key, first.size)
        return vector, draw_first(key, params(vector), now[0])

    def step(key: Array, _: None, state: PyTree, now: PyTree) -> PyTree:
        vector = state[0] + now[1] * later * _signs(jax.random.fold_in(key, 2**31), later.size)
        return vector, draw_next(key, params(vector), state[1], now[0])

    return smc.Model(
        init=init,
        step=step,
        log_obs=lambda _, state, y, now: model.log_obs(params(state[0]), state[1], y, now[0]),
    )


@jax.jit
def _iterate(
    key: Array, iteration: Array, problem: Problem, swarms: Array, sizes: Array
) -> tuple[Array, tuple[Array, Array]]:
    """Filters once. Returns the `swarms` [S, K, P], their means [S, P] and likelihoods [S]."""
    initial = _only_at_the_start(problem)
    steps = jnp.zeros_like(sizes).at[problem.blocks].add(problem.live.sum(axis=1, keepdims=True))
    number = swarms.shape[1]

    def one_series(swarm: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        (filter_key, pick_key), unit = jax.random.split(now[0]), now[1]
        block, (ys, inputs, live) = problem.blocks[unit], problem.series(unit)
        walk = (sizes / jnp.sqrt(steps))[block]
        first = jnp.where(initial, walk * jnp.sqrt(live.sum()) / 2, walk)
        model = _walking(problem, unit, swarm[:, block], first, jnp.where(initial, 0, walk))
        out = smc.run(
            filter_key, model, None, ys, number, inputs=(inputs, live), observed=live, mean=False
        )
        chosen = smc.systematic(pick_key, jax.nn.softmax(out.state.log_weights))
        return swarm.at[:, block].set(out.state.particles[0][chosen]), out.log_likelihood

    def one_start(index: Array, swarm: Array) -> tuple[Array, tuple[Array, Array]]:
        units = jnp.arange(len(problem.blocks))
        own_key = jax.random.fold_in(jax.random.fold_in(key, iteration), index)
        swarm, terms = lax.scan(one_series, swarm, (jax.random.split(own_key, units.size), units))
        return swarm, (swarm[0] + (swarm - swarm[0]).mean(axis=0), terms.sum())

    return over_rows(one_start, jnp.arange(len(swarms)), swarms)
