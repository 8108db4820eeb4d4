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

_VOLUMES = """
1120 1160 963 1210 1160 1160 813 1230 1370 1140 995 935 1110 994 1020 960 1180 799 958 1140 1100
1210 1150 1250 1260 1220 1030 1100 774 840 874 694 940 833 701 916 692 1020 1050 969 831 726 456
824 702 1120 1100 832 764 821 768 845 864 862 698 845 744 796 1040 759 781 865 845 944 984 897 822
1010 771 676 649 846 812 742 801 1040 860 874 848 890 744 749 838 1050 918 986 797 923 975 815 1020
906 901 1170 912 746 919 718 714 740
"""


def volumes() -> np.ndarray:
    """Returns [100] the yearly flow at Aswan from 1871 (Cobb 1978), as statsmodels has it."""
    return np.array(_VOLUMES.split(), float)
