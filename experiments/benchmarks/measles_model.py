"""Measles in London, 1950 to 1963 (He, Ionides and King 2010). Time is in years.

People are susceptible (S), exposed (E) or infectious (I). The recovered affect nothing.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr

from compsmc import filter as smc

from .reference import read_columns

PUBLISHED_LOG_LIKELIHOOD = -3804.9
PUBLISHED = {
    **{"R0": 56.8, "sigma": 28.9, "gamma": 30.4, "mu": 0.02, "iota": 2.9, "alpha": 0.976},
    **{"amplitude": 0.554, "cohort": 0.557, "sigmaSE": 0.0878, "rho": 0.488, "psi": 0.116},
    **{"S_0": 0.0297, "E_0": 5.17e-5, "I_0": 5.14e-5, "R_0": 0.97},
}
CONSTRAINTS = {
    **dict.fromkeys(("R0", "sigma", "gamma", "iota", "alpha", "sigmaSE", "psi"), "positive"),
    **dict.fromkeys(("amplitude", "cohort", "rho"), (0, 1)),
    **dict.fromkeys(("S_0", "E_0", "I_0", "R_0"), "simplex"),
    "mu": "fixed",
}
_TERMS = ((7, 100), (115, 199), (252, 300), (308, 356))  # of school, in days of the year
_TERM_SHARE = 0.7589
_FLOOR = 1e-18  # of a week's likelihood


def _init(key: jax.Array, p: dict, u: smc.Moment) -> dict:
    scale = u.covariates["pop"] / sum(p[f"{name}_0"] for name in "SEIR")
    return {name: jnp.round(scale * p[f"{name}_0"]) for name in "SEI"} | {"cases": 0.0}


def _substep(key: jax.Array, p: dict, x: dict, u: smc.Moment) -> dict:
    keys, season = jax.random.split(key, 5), u.t % 1
    in_term = sum((first <= 365.25 * season) & (365.25 * season <= last) for first, last in _TERMS)
    contact = 1 + p["amplitude"] * jnp.where(in_term, (1 - _TERM_SHARE) / _TERM_SHARE, -1)
    beta = p["R0"] * contact * -jnp.expm1(-(p["gamma"] + p["mu"]) * u.dt) / u.dt
    noise = smc.gamma(keys[0], u.dt / p["sigmaSE"] ** 2) * p["sigmaSE"] ** 2 / u.dt
    force = beta * noise * (x["I"] + p["iota"]) ** p["alpha"] / u.covariates["pop"]
    # A share of the year's children all enter on the day that school starts.
    enrolled = p["cohort"] * (jnp.abs(season - 251 / 365) < u.dt / 2)
    births = smc.poisson(keys[1], u.covariates["birthrate"] * ((1 - p["cohort"]) * u.dt + enrolled))
    exposed, s_died = smc.euler_multinomial(keys[2], x["S"], jnp.array([force, p["mu"]]), u.dt)
    ill, e_died = smc.euler_multinomial(keys[3], x["E"], jnp.array([p["sigma"], p["mu"]]), u.dt)
    cured, i_died = smc.euler_multinomial(keys[4], x["I"], jnp.array([p["gamma"], p["mu"]]), u.dt)
    return {
        "S": x["S"] + births - exposed - s_died,
        "E": x["E"] + exposed - ill - e_died,
        "I": x["I"] + ill - cured - i_died,
        "cases": x["cases"] + cured,
    }


def _log_obs(p: dict, x: dict, y: jax.Array, u: smc.Moment) -> jax.Array:
    mean = p["rho"] * x["cases"]
    spread = jnp.sqrt(mean * (1 - p["rho"] + p["psi"] ** 2 * mean)) + _FLOOR
    below = jnp.where(y > 0, ndtr((y - 0.5 - mean) / spread), 0)
    return jnp.log(ndtr((y + 0.5 - mean) / spread) - below + _FLOOR)


MODEL = smc.euler_model(init=_init, substep=_substep, log_obs=_log_obs, accumulators=["cases"])


def load() -> tuple[dict[str, Any], np.ndarray, Any]:
    """Returns the published parameters, the weekly cases [730], and the model's inputs."""
    weeks, table = read_columns("london/cases.csv"), read_columns("london/covariates.csv")
    times, knots = weeks["time"], table.pop("time")
    start = 2 * times[0] - times[1]
    grid = smc.time_grid(times, start=start, dt=1 / 365.25, covariates=table, covariate_times=knots)
    return PUBLISHED, weeks["cases"], grid
