"""Counts, such as spikes in a bin."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from compsmc.modular.model.emissions.base import Emission
from compsmc.modular.model.records import Params

_MOST = 2**16  # past this, float32 rounds a count's log-density by a tenth of a nat


@dataclasses.dataclass(frozen=True)
class Poisson(Emission):
    """The drive is the log of the rate. Later steps see log(1 + y), which keeps feedback stable."""

    standardised = False

    def _log_rate(self, drive: Array) -> Array:
        # The gradient passes, so that a rate beyond the limit still falls.
        return drive[0] - jax.lax.stop_gradient(jnp.maximum(drive[0] - np.log(_MOST / 2), 0))

    def log_density(self, params: Params, drive: Array, y: Array) -> Array:
        return y * self._log_rate(drive) - jnp.exp(self._log_rate(drive)) - gammaln(y + 1)

    def moments(self, params: Params, drive: Array) -> tuple[Array, Array]:
        return jnp.exp(self._log_rate(drive)), jnp.exp(self._log_rate(drive))

    def draw(self, key: Array, params: Params, drive: Array) -> Array:
        return jax.random.poisson(key, jnp.exp(self._log_rate(drive)))

    def fed_back(self, y: Array) -> Array:
        return jnp.log1p(y)[None]

    def allows(self, values: np.ndarray) -> np.ndarray:
        return (values >= 0) & (values <= _MOST) & (values == np.round(values))
