"""A variational RNN (Chung et al. 2015) and its FIVO bound (Maddison et al. 2017), written twice.

A state is the GRU's memory `h` and the latent `z`. A step's input is the observation before it.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from compsmc import filter as smc

OBSERVED, LATENT, MEMORY = 32, 16, 64
_CELL = nn.GRUCell(MEMORY)


def init_params(key: Array, width: int) -> dict:
    """Returns the GRU's weights, and those of three networks with two hidden layers of `width`."""
    shapes = {
        "prior": (MEMORY, 2 * LATENT),
        "encoder": (MEMORY + OBSERVED, 2 * LATENT),
        "decoder": (MEMORY + LATENT, 2 * OBSERVED),
    }
    params: dict = {"cell": _CELL.init(key, jnp.zeros(MEMORY), jnp.zeros(LATENT + OBSERVED))}
    for own, (name, (first, last)) in zip(jax.random.split(key, 3), shapes.items(), strict=True):
        sizes = (first, width), (width, width), (width, last)
        params[name] = [
            (jax.random.normal(x, size) / math.sqrt(size[0]), jnp.zeros(size[1]))
            for x, size in zip(jax.random.split(own, 3), sizes, strict=True)
        ]
    return params


def _predict(layers: list, *inputs: Array) -> tuple[Array, Array]:
    """Returns a mean and a variance."""
    x = jnp.concatenate(inputs)
    for weights, bias in layers[:-1]:
        x = jnp.tanh(x @ weights + bias)
    mean, spread = jnp.split(x @ layers[-1][0] + layers[-1][1], 2)
    return mean, nn.softplus(spread) + 1e-3


def _remember(p: dict, x: dict, u: Array) -> Array:
    return _CELL.apply(p["cell"], x["h"], jnp.concatenate([x["z"], u]))[0]


def _draw(key: Array, h: Array, mean: Array, variance: Array) -> tuple[dict, Array]:
    z = mean + jnp.sqrt(variance) * jax.random.normal(key, mean.shape)
    return {"h": h, "z": z}, smc.gaussian_log_density(z, mean, variance)


def _step(key: Array, p: dict, x: dict, u: Array) -> dict:
    h = _remember(p, x, u)
    return _draw(key, h, *_predict(p["prior"], h))[0]


def _propose(key: Array, p: dict, x: dict, y: Array, u: Array) -> tuple[dict, Array]:
    h = _remember(p, x, u)
    return _draw(key, h, *_predict(p["encoder"], h, y))


def _log_prior(p: dict, x: dict) -> Array:
    return smc.gaussian_log_density(x["z"], *_predict(p["prior"], x["h"]))


def _log_obs(p: dict, x: dict, y: Array, u: Array) -> Array:
    return smc.gaussian_log_density(y, *_predict(p["decoder"], x["h"], x["z"]))


def _blank() -> dict:
    return {"h": jnp.zeros(MEMORY), "z": jnp.zeros(LATENT)}


MODEL = smc.Model(
    init=lambda key, p, u: _step(key, p, _blank(), u),
    step=_step,
    propose_init=lambda key, p, y, u: _propose(key, p, _blank(), y, u),
    propose=_propose,
    log_init=lambda p, x, u: _log_prior(p, x),
    log_step=lambda p, old, x, u: _log_prior(p, x),
    log_obs=_log_obs,
)


def _shift(ys: Array) -> Array:
    return jnp.pad(jnp.nan_to_num(ys[:-1]), ((1, 0), (0, 0)))


def bound_by_filter(params: dict, key: Array, ys: Array, number: int) -> Array:
    """Returns [] the bound for `ys` [T, OBSERVED], with `number` particles."""
    options: dict = {"method": "guided", "gradient": "naive", "ess_threshold": 1}
    return smc.run(key, MODEL, params, ys, number, inputs=_shift(ys), **options).log_likelihood


def bound_by_hand(params: dict, key: Array, ys: Array, number: int) -> Array:
    """The same estimator as a plain scan, which knows nothing of missing steps or failures."""

    def advance(parents: dict, now: tuple[Array, Array, Array]) -> tuple[dict, Array]:
        (move_key, pick_key), y, u = jax.random.split(now[0]), *now[1:]

        def move(key: Array, parent: dict) -> tuple[dict, Array]:
            x, log_proposal = _propose(key, params, parent, y, u)
            return x, _log_prior(params, x) + _log_obs(params, x, y, u) - log_proposal

        children, log_weights = jax.vmap(move)(jax.random.split(move_key, number), parents)
        points = (jnp.arange(number) + jax.random.uniform(pick_key)) / number
        ancestors = (points[:, None] > jnp.cumsum(nn.softmax(log_weights))[:-1]).sum(axis=1)
        gain = nn.logsumexp(log_weights) - math.log(number)
        return jax.tree.map(lambda x: x[ancestors], children), gain

    first = jax.vmap(lambda _: _blank())(jnp.arange(number))
    return jax.lax.scan(advance, first, (jax.random.split(key, len(ys)), ys, _shift(ys)))[1].sum()
