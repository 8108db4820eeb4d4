"""The modular model as a `compsmc.filter.Model`, and its marginal likelihood."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from compsmc import filter as smc
from compsmc.modular.network import Config, Cue, Hidden, Params, before_start, children, variance


def make_cues(
    config: Config, ys: ArrayLike, inputs: ArrayLike | None, length: ArrayLike | None = None
) -> Cue:
    """Returns the cues [T, ...] of one episode. It ends at `length`, or else at its last y."""
    ys = jnp.asarray(ys, jnp.result_type(jnp.asarray(ys), float))
    if ys.ndim != 2 or ys.shape[1] != config.output_size or len(ys) == 0:
        raise ValueError(f"`ys` must have shape [T, {config.output_size}], not {ys.shape}.")
    wanted = (len(ys), config.input_size)
    x = jnp.zeros((len(ys), 0), ys.dtype) if inputs is None else jnp.asarray(inputs, ys.dtype)
    if x.shape != wanted:
        found = None if inputs is None else x.shape
        raise ValueError(f"`inputs` must have shape {wanted}, not {found}.")
    steps = jnp.arange(len(ys))
    last_seen = lax.cummax(jnp.where(jnp.isnan(ys).all(axis=1), -1, steps))
    live = steps <= last_seen[-1] if length is None else steps < length
    return Cue(
        x=jnp.where(live[:, None], x, 0),
        previous=jnp.roll(ys, 1, axis=0).at[0].set(jnp.nan),
        gap=(steps - 1 - jnp.roll(last_seen, 1)).at[0].set(-1).astype(ys.dtype),
        live=live,
    )


def log_emission(config: Config, params: Params, hidden: Hidden, y: Array, cue: Cue) -> Array:
    """Returns [] the log-density of the observed entries of `y` [D] (equation 5)."""
    return smc.gaussian_log_density(y, hidden.mean, variance(config, params, cue))


def draw_child(
    config: Config, temperature: float | None, key: Array, params: Params, hidden: Hidden, cue: Cue
) -> Hidden:
    """Draws a module and runs it; with a `temperature`, mixes them by a Gumbel-softmax draw."""
    options, log_probabilities = children(config, params, hidden, cue)
    if temperature is None:
        choice = jax.random.categorical(key, log_probabilities)
        return jax.tree.map(lambda leaf: leaf[choice], options)
    mixture = smc.gumbel_softmax(key, log_probabilities, temperature)
    return jax.tree.map(lambda x: jnp.tensordot(mixture, x, 1, precision="highest"), options)


@functools.lru_cache(maxsize=64)  # the filter's compiled code is cached by the model's identity
def state_space_model(config: Config, temperature: float | None = None) -> smc.Model:
    """Returns the model for the filter. With a `temperature`, `step` mixes the modules."""
    step = functools.partial(draw_child, config, temperature)
    return smc.Model(
        init=lambda key, params, cue: step(key, params, before_start(config, params), cue),
        step=step,
        expand_init=lambda params, cue: children(config, params, before_start(config, params), cue),
        expand=functools.partial(children, config),
        log_obs=functools.partial(log_emission, config),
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
    temperature: float | None = None,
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
        method: "expand"; "guided" (equations 10 to 14); or "bootstrap" (equations 5 to 8). The
            last two resample at every step.
        temperature: for "bootstrap", mixes the modules by a Gumbel-softmax draw and
            backpropagates plainly, as the paper does in training. Without it the choices are
            hard, and the gate gets no gradient.
    """
    cues = make_cues(config, ys, inputs)
    return estimate(key, config, params, jnp.asarray(ys), cues, num_particles, method, temperature)


def estimate(
    key: Array,
    config: Config,
    params: Params,
    ys: Array,
    cues: Cue,
    num_particles: int,
    method: str,
    temperature: float | None,
) -> Array:
    """`log_likelihood`, for cues [T, ...] that training may have steered."""
    if method not in ("expand", "guided", "bootstrap"):
        raise ValueError(f"`method` must be 'expand', 'guided' or 'bootstrap', not {method!r}.")
    if temperature is not None and method != "bootstrap":
        raise ValueError("`temperature` goes with method='bootstrap'.")
    return smc.run(
        key,
        state_space_model(config, temperature),
        params,
        ys,
        num_particles,
        inputs=cues,
        method=method,
        ess_threshold=1,
        gradient="stop_gradient" if temperature is None else "naive",
        mean=False,
    ).log_likelihood
