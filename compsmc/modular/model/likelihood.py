"""The modular model as a `compsmc.filter.Model`, and its marginal likelihood."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from compsmc import filter as smc
from compsmc.data.arguments import one_of
from compsmc.modular.model.config import Config, outputs_of
from compsmc.modular.model.cues import make_cues, prepare_cues
from compsmc.modular.model.network import begin_hidden, list_children, mix
from compsmc.modular.model.records import Cue, Hidden, Params, Setup


def log_emission(config: Config, setup: Setup, hidden: Hidden, cue: Cue) -> Array:
    """Returns [] the tempered log-density of the observed cells of `cue.y` (equation 5)."""
    tempered = setup.tempering * outputs_of(config).log_density(setup.params, hidden, cue)
    if cue.votes is None:
        return tempered
    return tempered + (1 - setup.tempering) * jnp.sum(hidden.choice * cue.votes)


def sum_choices(hidden: Hidden, weights: Array) -> Array:
    """Returns [N] each module's probability, for hypotheses [K, ...] with these `weights` [K]."""
    return (weights[:, None] * hidden.choice).sum(axis=0)


def read_module(hidden: Hidden) -> Array:
    """Returns [] the active module of one hypothesis."""
    return hidden.choice.argmax().astype("int32")


def draw_child(config: Config, key: Array, setup: Setup, hidden: Hidden, cue: Cue) -> Hidden:
    """Draws a module and runs it, or mixes them all if `setup` has a temperature."""
    if setup.temperature is None:
        options, log_probabilities = list_children(config, setup, hidden, cue)
        choice = jax.random.categorical(key, log_probabilities)
        return jax.tree.map(lambda leaf: leaf[choice], options)
    draw = functools.partial(smc.gumbel_softmax, key, temperature=setup.temperature)
    return list_children(config, setup, hidden, cue, draw)[0]


@functools.lru_cache(maxsize=64)  # the filter's compiled code is cached by the model's identity
def state_space_model(config: Config) -> smc.Model:
    """Returns the model for the filter, whose parameters are a `Setup`."""
    step = functools.partial(draw_child, config)
    return smc.Model(
        init=lambda key, setup, cue: step(key, setup, begin_hidden(config, setup.params), cue),
        step=step,
        expand_init=lambda setup, cue: list_children(
            config, setup, begin_hidden(config, setup.params), cue
        ),
        expand=functools.partial(list_children, config),
        log_obs=lambda setup, hidden, y, cue: log_emission(config, setup, hidden, cue),
    )


@functools.lru_cache(maxsize=64)
def _relaxed_guided_model(config: Config) -> smc.Model:
    """Equations 10 to 14 with a Gumbel-softmax draw.

    A mixture has no density to weigh by, so the state carries the weight of equation 14.
    """

    def step(key: Array, setup: Setup, state: tuple[Hidden, Any], cue: Cue) -> Any:
        options, log_gate = list_children(config, setup, state[0], cue)
        joint = log_gate + jax.vmap(lambda h: log_emission(config, setup, h, cue))(options)
        choice = smc.gumbel_softmax(key, joint, setup.temperature)
        return mix(choice, options), jax.nn.logsumexp(joint)

    return smc.Model(
        init=lambda key, setup, u: step(key, setup, (begin_hidden(config, setup.params), None), u),
        step=step,
        log_obs=lambda setup, state, y, u: state[1],
    )


def log_likelihood(
    key: Array,
    config: Config,
    params: Params,
    ys: ArrayLike,
    inputs: ArrayLike | None = None,
    *,
    num_particles: int = 16,
    method: str = "expand",
    temperature: ArrayLike | None = None,
) -> Array:
    """Returns [] an estimate of log p(ys | inputs) for one episode (equation 8).

    Args:
        key: a random key.
        config: the architecture.
        params: as from `init`.
        ys: [T, D], NaN where unobserved. Rows of NaN at the end are padding: whatever their
            inputs, they change neither the value nor the gradient.
        inputs: [T, U], or None.
        num_particles: K. "expand" is exact while N**T <= K.
        method: "expand"; "merge", for long episodes, with K a multiple of N; "guided"
            (equations 10 to 14); or "bootstrap" (equations 5 to 8). The last two resample at
            every step.
        temperature: for those two, mixes the modules by a Gumbel-softmax draw and backpropagates
            plainly, as the paper does in training. It may be traced. Without it the choices are
            hard.
    """
    one_of("method", method, ("expand", "merge", "guided", "bootstrap"))
    setup, cues, _ = prepare_cues(config, params, make_cues(config, ys, inputs))
    setup = setup._replace(temperature=temperature)
    return run_filter(key, config, setup, cues, num_particles, method).log_likelihood


def run_filter(
    key: Array, config: Config, setup: Setup, cues: Cue, particles: int, method: str, **options: Any
) -> smc.Result:
    """Runs the filter on `cues` [T, ...] from `prepare_cues`, with any `options` of `smc.run`."""
    model, relaxed = state_space_model(config), setup.temperature is not None
    if isinstance(setup.temperature, int | float) and not setup.temperature > 0:
        raise ValueError(f"`temperature` must be positive, not {setup.temperature}.")
    if relaxed and method not in ("guided", "bootstrap"):
        raise ValueError("`temperature` goes with method='bootstrap' or 'guided'.")
    if relaxed and method == "guided":
        model, method = _relaxed_guided_model(config), "bootstrap"
    gradient = "naive" if relaxed else "stop_gradient"
    options |= {"method": method, "ess_threshold": 1, "gradient": gradient, "mean": False}
    return smc.run(key, model, setup, cues.y, particles, inputs=cues, **options)


@functools.lru_cache(maxsize=64)
def _waiting_model(config: Config) -> smc.Model:
    def blank(setup: Setup, cue: Cue) -> tuple[Hidden, Array]:
        hidden = jax.tree.map(lambda x: x[None], begin_hidden(config, setup.params))
        return hidden, jnp.zeros(1, hidden.drive.dtype)

    return dataclasses.replace(state_space_model(config), expand_init=blank)


def start_filter(
    key: Array, config: Config, setup: Setup, cues: Cue, num_particles: int, **options: Any
) -> smc.State:
    """Returns a filter that lists children, before the first of `cues` [T, ...].

    Every real step is then an `smc.update`, so that the network is compiled only once.
    """
    cue = jax.tree.map(lambda x: x[0], cues)
    given = key, _waiting_model(config), setup, cue.y, num_particles
    state, _ = smc.start(*given, u=cue, observed=False, mean=False, **options)
    return dataclasses.replace(state, num_steps=0 * state.num_steps)


def run_increments(
    key: Array, config: Config, setup: Setup, cues: Cue, num_particles: int, method: str
) -> Array:
    """Returns [T] those of `run_filter`. Under "merge" they compile in about half the time."""
    if method != "merge" or setup.temperature is not None:
        return run_filter(key, config, setup, cues, num_particles, method).increments
    state = start_filter(key, config, setup, cues, num_particles, method=method)
    return jax.lax.scan(lambda now, u: smc.update(now, setup, u.y, u=u), state, cues)[1].increment
