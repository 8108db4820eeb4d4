"""Iterated filtering: IF2 (Ionides, Nguyen, Atchadé, Stoev and King 2015).

Each particle carries parameters of its own, which take a random walk that cools. A panel's series
are filtered in turn, and each resamples only the parameters that it sees.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import partial_eval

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
        step_sd: in place of `perturbation`, the sd of each step in logs and logits, as pomp's
            `rw.sd`: one number, or one for each name of a parameter that is to move.
    """

    iterations: int = 60
    num_particles: int = 1000
    perturbation: float = 0.7
    cooling: float = 0.05
    step_sd: float | Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        check_count("iterations", self.iterations)
        check_count("num_particles", self.num_particles, least=2)
        check_between("perturbation", self.perturbation, 0, math.inf)
        check_between("cooling", self.cooling, 0, math.inf)
        if not all(0 <= sd < math.inf for sd in jax.tree.leaves(self.step_sd)):
            raise ValueError(
                f"`step_sd` must be finite and not negative, but it is {self.step_sd}."
            )

    def search(
        self, key: Array, problem: Problem, starts: np.ndarray, scales: np.ndarray
    ) -> Searched:
        """Climbs from `starts` [S, P] or swarms [S, K, P], by steps that go with `scales` [P]."""
        if not (problem.model.init and problem.model.step):
            raise ValueError("Iterated filtering needs the model's `init` and `step`.")
        swarms = starts if starts.ndim == 3 else np.repeat(starts[:, None], self.num_particles, 1)
        whole, rows = self.perturbation * step_scales(problem, scales), []
        sizes = whole / np.sqrt([4 * np.bincount(np.ravel(problem.blocks)), problem.steps])
        if self.step_sd is not None:
            sizes = np.stack([self._list_step_sds(problem) * (scales > 0)] * 2)
        for iteration, share in enumerate(np.geomspace(1, self.cooling, self.iterations)):
            swarms, row = _iterate(key, iteration, problem, jnp.asarray(swarms), *share * sizes)
            rows.append(row)
        path, values = (np.stack(x, axis=1) for x in zip(*jax.device_get(rows), strict=True))
        ends = path[:, -max(self.iterations // 10, 1) :].mean(axis=1)
        return Searched(ends, path, values, np.asarray(swarms))

    def extend(self, iterations: int | None) -> "IteratedFiltering":
        """Returns the settings that go on cooling at the same rate."""
        rate = self.cooling ** (1 / max(self.iterations - 1, 1))
        more = iterations or self.iterations
        sizes: Any = {"perturbation": self.perturbation, "step_sd": self.step_sd}
        sizes = jax.tree.map(lambda size: size * rate**self.iterations, sizes)
        return dataclasses.replace(self, iterations=more, cooling=rate ** max(more - 1, 1), **sizes)

    def _list_step_sds(self, problem: Problem) -> np.ndarray:
        """Returns [P] `step_sd`, in which an array's name stands for all its entries."""
        names, given = np.array(problem.space.names), self.step_sd
        sds: Any = 0 if isinstance(given, Mapping) else given
        for name, sd in given.items() if isinstance(given, Mapping) else ():
            if not (own := (names == name) | np.char.startswith(names, f"{name}[")).any():
                raise ValueError(f"`step_sd` names {name!r}, which is not among {names.tolist()}.")
            sds = np.where(own, sd, sds)
        return np.broadcast_to(sds, names.shape)[problem.space.moving]


def _find_initial(problem: Problem) -> np.ndarray:
    """Returns [p] whether a coordinate is read by neither `step` nor `log_obs`."""
    model, params = problem.model, problem.unit_params(0, jnp.zeros(problem.blocks.shape[1]))
    y, u, _ = jax.tree.map(lambda x: x[0], problem.series(0))
    (leaves, structure), key = jax.tree.flatten(params), jax.random.key(0)
    sizes = {place: len(free) for place, free in enumerate(problem.local.free) if free}

    def later(free: dict[int, Array]) -> PyTree:
        assert model.init is not None and model.step is not None
        own = jax.tree.unflatten(structure, [free.get(*pair) for pair in enumerate(leaves)])
        state = jax.tree.map(
            jnp.zeros_like, jax.eval_shape(functools.partial(model.init, key, params, u))
        )
        return model.step(key, own, state, u), model.log_obs(own, state, y, u)

    jaxpr = jax.make_jaxpr(later)({place: leaves[place] for place in sizes}).jaxpr
    read = partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1]
    return ~np.repeat(read, list(sizes.values()))[problem.local.moving]


def _draw_signs(key: Array, size: int) -> Array:
    """Returns [size] fair draws of -1 or 1. They add up to a Gaussian walk, at a bit each."""
    words, places = jax.random.bits(key, (-(-size // 32),), jnp.uint32), np.arange(size)
    spread = jnp.repeat(words, 32)[:size] if size > 32 else words
    return ((spread >> (places % 32).astype(np.uint32)) & 1).astype(float) * 2 - 1


def _add_walk(problem: Problem, unit: Array, swarm: Array, first: Array, later: Array) -> smc.Model:
    """Returns a model whose state is (vector [p], state), and whose input is (u, live).

    Vectors begin in `swarm` [K, p], and move by `first` [p] and then by `later` [p] a step.
    """
    model, params = problem.model, functools.partial(problem.unit_params, unit)
    assert model.init is not None and model.step is not None
    draw_first, draw_next = model.init, model.step

    def init(key: Array, _: None, now: PyTree) -> PyTree:
        pick_key, walk_key, key = jax.random.split(key, 3)
        vector = swarm[jax.random.randint(pick_key, (), 0, len(swarm))]
        vector += first * _draw_signs(walk_key, first.size)
        return vector, draw_first(key, params(vector), now[0])

    def step(key: Array, _: None, state: PyTree, now: PyTree) -> PyTree:
        vector = state[0] + now[1] * later * _draw_signs(jax.random.fold_in(key, 2**31), later.size)
        return vector, draw_next(key, params(vector), state[1], now[0])

    return smc.Model(
        init=init,
        step=step,
        log_obs=lambda _, state, y, now: model.log_obs(params(state[0]), state[1], y, now[0]),
    )


@smc.jit
def _iterate(
    key: Array, iteration: Array, problem: Problem, swarms: Array, once: Array, each: Array
) -> tuple[Array, tuple[Array, Array]]:
    """Filters once. Returns the `swarms` [S, K, P], their means [S, P] and likelihoods [S].

    A coordinate moves by `each` [P] at every step, or by `once` [P] if only `init` reads it.
    """
    initial, number = _find_initial(problem), swarms.shape[1]

    def one_series(swarm: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        (filter_key, pick_key), unit = jax.random.split(now[0]), now[1]
        block, (ys, inputs, live) = problem.blocks[unit], problem.series(unit)
        sizes = (jnp.where(initial, x, each[block]) for x in (once[block], 0))
        model = _add_walk(problem, unit, swarm[:, block], *sizes)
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
