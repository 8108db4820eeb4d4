"""Particle Gibbs: a path given the parameters, then the parameters given the path."""

import dataclasses
import functools
import math
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from compsmc import filter as smc
from compsmc.estimate.chains import (
    BLOCK,
    Block,
    Target,
    learn_factor,
    multiply,
    rule_out_nan,
    step_metropolis,
)
from compsmc.estimate.conditional import draw_path, log_evidence, renew_path
from compsmc.estimate.marginal import climb
from compsmc.estimate.parameters import PyTree
from compsmc.estimate.problem import Problem
from compsmc.estimate.searches import check_count
from compsmc.training.devices import spread

_FIRST_PARTICLES = 1000


@dataclasses.dataclass(frozen=True)
class _Chains:
    """`vectors` [C, P], `paths` [C, U, T, ...], and the root `factor` [P, P] of a step's law."""

    vectors: np.ndarray
    paths: PyTree
    factor: np.ndarray
    num_particles: int

    def advance(self, key: Array, target: Target) -> tuple["_Chains", Block]:
        paths, block = _sweep(
            key, target, self.vectors, self.paths, self.factor, number=self.num_particles
        )
        block = jax.device_get(block)
        return dataclasses.replace(self, vectors=block.vectors[:, -1], paths=paths), block


@dataclasses.dataclass(frozen=True)
class ParticleGibbs:
    """The sampler "gibbs", with ancestor sampling. It needs `log_init` and `log_step`.

    A few particles serve however long the series is. But it is slow where a path says much more
    about the parameters than the data do.

    Attributes:
        num_particles: in the conditional filter.
        warmup: the sweeps of each chain that tune the parameters' steps.
    """

    num_particles: int = 16
    warmup: int = 800

    def __post_init__(self) -> None:
        check_count("num_particles", self.num_particles, least=2)
        check_count("warmup", self.warmup)

    def warm_up(
        self, key: Array, target: Target, starts: np.ndarray, scales: np.ndarray
    ) -> _Chains:
        """Brings chains from `starts` [C, P] into the posterior. `scales` [P] are rough widths."""
        problem, size = target.problem, scales.size
        check_key, climb_key, path_key, key = jax.random.split(key, 4)
        _check_densities(check_key, problem, starts[0])
        # A path drawn at poor parameters holds them there, so the marginal sampler leads the way.
        starts = climb(climb_key, target, starts, scales).vectors
        paths = _draw_first_paths(path_key, problem, starts)
        spreads = scales / math.sqrt(np.asarray(problem.live).sum())
        root, length = np.diag(spreads), 1.0
        chains = _Chains(starts, paths, root, self.num_particles)
        for number in range(math.ceil(self.warmup / BLOCK)):
            chains, block = chains.advance(jax.random.fold_in(key, number), target)
            # One sweep's move shows how wide the parameters' law is, given a path.
            moves = np.diff(block.vectors, axis=1).reshape(-1, size) / math.sqrt(2)
            root = learn_factor(moves, root)
            length = np.clip(length * np.clip(block.acceptance.mean() / 0.3, 0.5, 1.5), 0.1, 2)
            chains = dataclasses.replace(chains, factor=root * length * 2.4 / math.sqrt(size))
        return chains


def _check_densities(key: Array, problem: Problem, vector: np.ndarray) -> None:
    """Refuses a model whose densities leave out a part of the state, or a parameter."""
    model, own = problem.model, jnp.asarray(vector)[problem.blocks[0]]
    for name in ("init", "step", "log_init", "log_step"):
        if getattr(model, name) is None:
            raise ValueError(f"Particle Gibbs needs the function `{name}`, which this Model lacks.")

    def run(vector: Array) -> smc.Result:
        options = {"method": "bootstrap", "history": True, "partial_gradient": False}
        return problem.run(key, jnp.int32(0), vector, 64, **options)

    with warnings.catch_warnings():
        warnings.simplefilter("error", smc.ModelWarning)
        warnings.filterwarnings("ignore", ".*weights collapsed")  # as they may, with so few
        try:
            jax.eval_shape(lambda x: jax.jvp(lambda x: run(x).log_likelihood, (x,), (x,)), own)
            params, inputs = problem.unit_params(0, own), problem.series(0)[1]
            smc.backward_sample(key, model, params, run(own), 1, inputs=inputs)
        except (smc.ModelWarning, ValueError) as reason:
            raise ValueError(
                "Particle Gibbs needs densities that cover the whole state and every free "
                f"parameter; method='pmmh' does not. The filter says: {reason}"
            ) from None


@smc.jit
def _draw_first_paths(key: Array, problem: Problem, vectors: Array) -> PyTree:
    def one(key: Array, unit: Array, vector: Array) -> PyTree:
        run_key, end_key = jax.random.split(key)
        out = problem.run(run_key, unit, vector, _FIRST_PARTICLES, method="bootstrap", history=True)
        assert out.history is not None
        return draw_path(end_key, out.history)

    return problem.over_units(one, key, vectors)


def _log_joint(target: Target, paths: PyTree, vector: Array) -> Array:
    """Returns [] log p(vector, paths, ys), for `paths` [U, T, ...] less their padding."""
    problem, log_init, log_step = (
        target.problem,
        *(getattr(target.problem.model, name) for name in ("log_init", "log_step")),
    )

    def one(unit: Array, path: PyTree) -> Array:
        params = problem.unit_params(unit, vector[problem.blocks[unit]])
        series = _, inputs, live = problem.series(unit)
        earlier = jax.tree.map(lambda x: x[:-1], path)
        later = jax.tree.map(lambda x: x[1:], (path, inputs))
        moves = jax.vmap(functools.partial(log_step, params))(earlier, *later)
        fits = jax.vmap(functools.partial(log_evidence, problem.model, params))(path, series)
        first = log_init(params, *jax.tree.map(lambda x: x[0], (path, inputs)))
        return first + jnp.where(live[1:], moves, 0).sum() + fits.sum()

    terms = jax.vmap(one)(jnp.arange(len(problem.blocks)), paths)
    return rule_out_nan(target.score_prior(vector) + terms.sum())


@smc.jit
def _sweep(
    key: Array, target: Target, vectors: Array, paths: PyTree, factor: Array, *, number: int
) -> tuple[PyTree, Block]:
    problem, size = target.problem, vectors.shape[1]
    units, moves = jnp.arange(len(problem.blocks)), min(4 + 4 * size, 60)

    def renew(key: Array, unit: Array, path: PyTree, vector: Array) -> PyTree:
        params = problem.unit_params(unit, vector[problem.blocks[unit]])
        return renew_path(key, problem.model, params, problem.series(unit), path, number)

    def sweep(state: tuple[Array, PyTree], key: Array) -> tuple[tuple[Array, PyTree], Block]:
        (vector, paths), (path_key, noise_key, move_key) = state, jax.random.split(key, 3)
        path_keys = jax.random.split(path_key, units.size)
        paths = jax.vmap(renew, (0, 0, 0, None))(path_keys, units, paths, vector)
        log_joint = functools.partial(_log_joint, target, paths)

        def move(state: tuple[Array, Array], now: tuple[Array, Array]) -> tuple[PyTree, Array]:
            new = state[0] + multiply(factor, now[1])
            vector, height, chance = step_metropolis(now[0], log_joint, *state, new)
            return (vector, height), chance

        drawn = jax.random.split(move_key, moves), jax.random.normal(noise_key, (moves, size))
        (vector, height), chances = lax.scan(move, (vector, log_joint(vector)), drawn)
        return (vector, paths), Block(vector, height, chances.mean())  # type: ignore[arg-type]

    def chain(index: Array, vector: Array, paths: PyTree) -> tuple[PyTree, Block]:
        sweep_keys = jax.random.split(jax.random.fold_in(key, index), BLOCK)
        (_, paths), block = lax.scan(sweep, (vector, paths), sweep_keys)
        return paths, block

    # With so few particles a step's cost is overhead, which the chains share.
    return spread(jax.vmap(chain))(jnp.arange(len(vectors)), vectors, paths)
