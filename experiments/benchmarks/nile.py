"""The local-level model of the Nile's flow, with `params` = (log r, log q)."""

import jax
import jax.numpy as jnp
import numpy as np

from compsmc import filter as smc

_FIRST_MEAN, _FIRST_VARIANCE = 1000.0, 1e5

MODEL = smc.Model(
    init=lambda key, params, u: _FIRST_MEAN + _FIRST_VARIANCE**0.5 * jax.random.normal(key),
    step=lambda key, params, x, u: x + jnp.exp(params[1] / 2) * jax.random.normal(key),
    log_obs=lambda params, x, y, u: smc.gaussian_log_density(y, x, jnp.exp(params[0])),
    log_init=lambda params, x, u: smc.gaussian_log_density(x, _FIRST_MEAN, _FIRST_VARIANCE),
    log_step=lambda params, old, x, u: smc.gaussian_log_density(x, old, jnp.exp(params[1])),
)

# Away from the maximum, so that the gradient is not zero. The exact values are Kalman's.
OFF_PEAK = np.log([10000.0, 3000.0])
OFF_PEAK_LOG_LIKELIHOOD = -641.0970365059
OFF_PEAK_GRADIENT = np.array([9.816645, 1.125673])


def volumes() -> np.ndarray:
    """Returns [100] the yearly flow at Aswan from 1871 (Cobb 1978), as statsmodels ships it."""
    from statsmodels.datasets import nile

    return nile.load_pandas().data["volume"].to_numpy(float, copy=True)
