"""Infers a new group's offset and scale: those under which a trained model finds it likeliest."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from compsmc.data.episodes import Episodes, cut, padded
from compsmc.modular.model.config import Config
from compsmc.modular.model.cues import make_cues, prepared
from compsmc.modular.model.likelihood import filtered
from compsmc.modular.model.paths import run_freely
from compsmc.modular.model.records import Params
from compsmc.modular.scaling import Scaling
from compsmc.training.compiling import compiled

_WINDOWS, _WINDOW = 32, 64
_EVALUATIONS = 60


@compiled("config", "complete")
def _misfit(
    config: Config, complete: bool, params: Params, change: Array, ys: Array, inputs: Array
) -> tuple[Array, Array]:
    """Returns the negative log-posterior of shifts and log-scales [2, D], and its gradient."""

    def one(change: Array, y: Array, x: Array) -> Array:
        seen = ~jnp.isnan(y)
        y = jnp.where(seen, (jnp.nan_to_num(y) - change[0]) * jnp.exp(-change[1]), jnp.nan)
        setup, cues, _ = prepared(config, params, make_cues(config, y, x), complete)
        out = filtered(jax.random.key(0), config, setup, cues, config.num_modules, "merge")
        return jnp.sum(seen * change[1]) - out.log_likelihood

    def total(change: Array) -> Array:
        return jax.vmap(one, (None, 0, 0))(change, ys, inputs).sum() + jnp.sum(change**2) / 2

    return jax.value_and_grad(total)(change)


def inferred(config: Config, params: Params, episodes: Episodes, guess: Scaling) -> Scaling:
    """Improves `guess`, by which a group's `episodes` were scaled, on up to 2,048 frames."""
    free = np.array([x.standardised for x in config.emissions]) & (guess.scale > 0)
    if not free.any():
        return guess
    pieces = cut(episodes, _WINDOW)
    chosen = np.linspace(0, len(pieces.lengths) - 1, _WINDOWS).round().astype(int)
    ys, inputs = padded(pieces, chosen, _WINDOW)
    complete = np.isnan(ys).sum() == np.sum(_WINDOW - pieces.lengths[chosen]) * len(free)
    ys[np.diff(chosen, prepend=-1) == 0] = np.nan  # so that a window counts once
    cells = max(np.sum(~np.isnan(ys)), 1)

    def misfit(flat: np.ndarray) -> tuple[float, np.ndarray]:
        change = np.float32(flat.reshape(2, -1))
        value, gradient = jax.device_get(
            _misfit(config, bool(complete), params, change, ys, inputs)
        )
        return float(value) / cells, np.nan_to_num(gradient * free).ravel().astype(float) / cells

    # The group may spend most of its time in one module, and its mean is then that module's.
    runs = (
        run_freely(config, params, np.full(_WINDOW, k), inputs[0])
        for k in range(config.num_modules)
    )
    levels = [np.append(-np.nan_to_num(run.means).mean(axis=0) * free, 0.0 * free) for run in runs]
    starts = np.zeros(2 * len(free)), *sorted(levels, key=lambda x: misfit(x)[0])[:2]
    options = {"maxfun": _EVALUATIONS, "ftol": 1e-5}
    tries = [
        scipy.optimize.minimize(misfit, x, jac=True, method="L-BFGS-B", options=options)
        for x in starts
    ]
    found = min(tries, key=lambda x: np.nan_to_num(x.fun, nan=np.inf))
    shift, stretch = np.nan_to_num(found.x).reshape(2, -1)
    return Scaling(guess.offset + shift * guess.scale, guess.scale * np.exp(stretch))
