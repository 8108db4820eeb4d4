"""One stochastic-volatility filter for each library.

This file runs by itself in each peer's own environment, so at the top it imports only NumPy.
"""

import functools
import importlib.metadata
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
Filter: TypeAlias = Callable[[Array, Array, Array], tuple[Array, Any]]
"""`(key, params, ys) -> (log_likelihood, whatever else must be computed)`."""


def init(key: Array, params: Array, shape: tuple[int, ...] = ()) -> Array:
    """Draws the log-variance from its stationary law. `params` are mu, rho and sigma."""
    import jax

    mu, rho, sigma = params
    return mu + sigma / jax.numpy.sqrt(1 - rho**2) * jax.random.normal(key, shape)


def step(key: Array, params: Array, x: Array) -> Array:
    """Draws the next log-variance."""
    import jax

    mu, rho, sigma = params
    return mu + rho * (x - mu) + sigma * jax.random.normal(key, x.shape)


def log_obs(x: Array, y: Array) -> Array:
    """Returns log N(y; 0, exp(x))."""
    import jax.numpy as jnp

    return -0.5 * (math.log(2 * math.pi) + x + y**2 * jnp.exp(-x))


def ours(number: int) -> Filter:
    """Default settings, and the whole result. The peers may drop all but the likelihood."""
    from compsmc import filter as smc

    model = smc.Model(
        init=lambda key, params, u: init(key, params),
        step=lambda key, params, x, u: step(key, params, x),
        log_obs=lambda params, x, y, u: log_obs(x, y),
    )

    def run(key: Array, params: Array, ys: Array) -> tuple[Array, Any]:
        out = smc.run(key, model, params, ys, number, ess_threshold=1)
        return out.log_likelihood, out

    return run


def with_jax_keys(number: int) -> Filter:
    """Ours without the fused generator of filter/keys.py, to show what that is worth."""
    from compsmc.filter import keys

    keys._find_generator = lambda: "threefry2x32"  # type: ignore[assignment]
    return ours(number)


def floor(number: int) -> Filter:
    """The same draws and densities, with the filter's fast keys, and nothing else."""
    import jax

    from compsmc.filter import keys

    def run(key: Array, params: Array, ys: Array) -> tuple[Array, Any]:
        words = keys.seed_words(key)

        def advance(carry: Any, y: Array) -> tuple[Any, None]:
            t, x, total = carry
            x = keys.for_each(lambda k, x: step(k, params, x), keys.stream(words, t, 0), number, x)
            return (t + 1, x, total + log_obs(x, y)), None

        x = init(key, params, (number,))
        (_, _, total), _ = jax.lax.scan(advance, (1, x, log_obs(x, ys[0])), ys[1:])
        return jax.nn.logsumexp(total) - math.log(number), None

    return run


def bare(number: int, resamples: bool) -> Filter:
    """The floor with normalised weights, and perhaps our resampler: no checks, means or ESS."""
    import jax

    from compsmc.filter import keys, resampling, weights

    def run(key: Array, params: Array, ys: Array) -> tuple[Array, Any]:
        words = keys.seed_words(key)

        def advance(carry: Any, y: Array) -> tuple[Any, Array]:
            t, x, chances = carry
            if resamples:
                drawn = keys.with_key(resampling.systematic, keys.stream(words, t, 1), chances)
                x = weights.take(x, drawn)
            x = keys.for_each(lambda k, x: step(k, params, x), keys.stream(words, t, 0), number, x)
            chances, gain = weights.normalise(log_obs(x, y))
            return (t + 1, x, chances), gain

        x = init(key, params, (number,))
        chances, gain = weights.normalise(log_obs(x, ys[0]))
        last, gains = jax.lax.scan(advance, (1, x, chances), ys[1:])
        return gain + gains.sum() - len(ys) * math.log(number), last

    return run


def _like_smcjax(library: str, number: int, **options: Any) -> Filter:
    bootstrap_filter = importlib.import_module(library).bootstrap_filter

    def run(key: Array, params: Array, ys: Array) -> tuple[Array, Any]:
        posterior = bootstrap_filter(
            key,
            lambda key, count: init(key, params, (count, 1)),
            lambda key, x: step(key, params, x),
            lambda y, x: log_obs(x[0], y[0]),
            ys[:, None],
            number,
            resampling_threshold=1.1,
            **options,
        )
        return posterior.marginal_loglik, None

    return run


def cuthbert(number: int) -> Filter:
    """With the stop-gradient correction, which costs nothing unless a gradient is taken."""
    import cuthbert as library
    import jax
    from cuthbert.smc.particle_filter import build_filter
    from cuthbertlib.resampling import autodiff, systematic

    resample = autodiff.stop_gradient_decorator(systematic.resampling)

    def run(key: Array, params: Array, ys: Array) -> tuple[Array, Any]:
        # It moves before the first observation, which a stationary start does not notice.
        built = build_filter(
            lambda key: init(key, params),
            lambda key, x, y: step(key, params, x),
            lambda previous, x, y: log_obs(x, y),
            number,
            resample,
        )
        first, rest = jax.random.split(key)
        states = library.filter(built, ys, built.init_prepare(key=first), key=rest)
        return states.log_normalizing_constant[-1], None

    return run


JAX_FILTERS: dict[str, Callable[[int], Filter]] = {
    "compsmc": ours,
    "compsmc, JAX's keys": with_jax_keys,
    "floor": floor,
    "floor and weights": functools.partial(bare, resamples=False),
    "floor and resampling": functools.partial(bare, resamples=True),
    "cuthbert": cuthbert,
    "smcx": functools.partial(_like_smcjax, "smcx", store_history=False),
    "smcjax": functools.partial(_like_smcjax, "smcjax"),
}


def _jax_call(job: dict[str, Any]) -> tuple[Callable[[int], Any], int]:
    """Returns `seed -> (log_likelihood, gradient or None)`, and its compiled working memory."""
    import jax

    run: Any = JAX_FILTERS[job["name"]](job["num_particles"])
    params, ys = (jax.numpy.asarray(job[name], "float32") for name in ("params", "ys"))
    if job["gradient"]:
        run = jax.value_and_grad(run, argnums=1, has_aux=True)
    if job["batch"] > 1:
        run, ys = jax.vmap(run, (0, None, 0)), jax.numpy.tile(ys, (job["batch"], 1))

    def seeded(seed: Array, params: Array, ys: Array) -> Any:
        key = jax.random.key(seed)
        return run(jax.random.split(key, job["batch"]) if job["batch"] > 1 else key, params, ys)

    compiled = jax.jit(seeded).lower(np.int32(0), params, ys).compile()

    def call(seed: int) -> Any:
        out = jax.block_until_ready(compiled(np.int32(seed), params, ys))
        return (out[0][0], out[1]) if job["gradient"] else (out[0], None)

    memory: Any = compiled.memory_analysis()
    return call, memory.temp_size_in_bytes + memory.output_size_in_bytes


def _particles_call(job: dict[str, Any]) -> tuple[Callable[[int], Any], None]:
    import particles
    from particles import state_space_models

    mu, rho, sigma = job["params"]
    model = state_space_models.Bootstrap(
        ssm=state_space_models.StochVol(mu=mu, rho=rho, sigma=sigma), data=np.asarray(job["ys"])
    )
    options = {"fk": model, "N": job["num_particles"], "ESSrmin": 1.0, "collect": "off"}

    def call(seed: int) -> Any:
        np.random.seed(seed)
        # Its way to run many filters: one process a core.
        runs = particles.multiSMC(nruns=job["batch"], nprocs=int(job["batch"] == 1), **options)
        return [run["output"].logLt for run in runs], None

    return call, None


def prepare(job: dict[str, Any]) -> tuple[Callable[[int], Any], dict[str, Any]]:
    """Returns `seed -> (log-likelihoods, gradient or None)` as lists, and some facts."""
    name = job["name"]
    call, memory = _particles_call(job) if name == "particles" else _jax_call(job)
    own = name.startswith(("floor", "compsmc"))
    packages = ["compsmc" if own else name, "numpy" if name == "particles" else "jax"]
    versions = {package: importlib.metadata.version(package) for package in packages}

    def listed(seed: int) -> Any:
        value, gradient = call(seed)
        return np.ravel(value).tolist(), None if gradient is None else np.asarray(gradient).tolist()

    return listed, {"bytes": memory, "versions": versions}
