"""Cholera deaths in Dhaka, 1891 to 1940 (King, Ionides, Pascual and Bouma 2008). Time is in years.

People are susceptible (S), severely ill (I), mildly infected (Y), or in three stages of immunity.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from compsmc import filter as smc

from .reference import read_columns

PUBLISHED_LOG_LIKELIHOOD = -3748.6
# As in the published fit, every infection is severe, and mixing is homogeneous.
CONSTRAINTS = {
    **dict.fromkeys(("rho", "c", "alpha", "delta", "Y_0"), "fixed"),
    **dict.fromkeys(("gamma", "epsilon", "m", "sigma", "tau"), "positive"),
    **dict.fromkeys(("S_0", "I_0", "R1_0", "R2_0", "R3_0"), "fixed"),
}
_PEOPLE = ("S", "I", "Y", "R1", "R2", "R3")
_FLOOR = 1e-18  # the likelihood of a month in which a compartment went below zero


def _init(key: jax.Array, p: dict, u: smc.Moment) -> dict:
    total = sum(p[f"{name}_0"] for name in _PEOPLE)
    people = {name: u.covariates["pop"] * p[f"{name}_0"] / total for name in _PEOPLE}
    return people | {"deaths": 0.0, "negative": False}


def _substep(key: jax.Array, p: dict, x: dict, u: smc.Moment) -> dict:
    pop, season = u.covariates["pop"], u.covariates["season"]
    beta = jnp.exp((season * p["log_beta"]).sum() + p["beta_trend"] * u.covariates["trend"])
    beta += p["sigma"] * jax.random.normal(key) / jnp.sqrt(u.dt)
    reservoir = jnp.exp((season * p["log_omega"]).sum())
    infections = (reservoir + beta * (x["I"] / pop) ** p["alpha"]) * x["S"]
    births, waning = u.covariates["dpopdt"] + p["delta"] * pop, 3 * p["epsilon"]
    flows = {
        "S": births - infections + waning * x["R3"] + p["rho"] * x["Y"],
        "I": p["c"] * infections - (p["m"] + p["gamma"]) * x["I"],
        "Y": (1 - p["c"]) * infections - p["rho"] * x["Y"],
        "R1": p["gamma"] * x["I"] - waning * x["R1"],
        "R2": waning * (x["R1"] - x["R2"]),
        "R3": waning * (x["R2"] - x["R3"]),
    }
    new = {name: x[name] + (flow - p["delta"] * x[name]) * u.dt for name, flow in flows.items()}
    negative = x["negative"] | (sum(size < 0 for size in new.values()) > 0)
    counts = {"deaths": x["deaths"] + p["m"] * x["I"] * u.dt, "negative": negative}
    return {name: jnp.maximum(size, 0) for name, size in new.items()} | counts


def _log_obs(p: dict, x: dict, y: jax.Array, u: smc.Moment) -> jax.Array:
    fit = smc.gaussian_log_density(y, x["deaths"], (p["tau"] * x["deaths"]) ** 2 + 1e-6)
    return jnp.logaddexp(jnp.where(x["negative"], -jnp.inf, fit), jnp.log(_FLOOR))


MODEL = smc.euler_model(init=_init, substep=_substep, log_obs=_log_obs, accumulators=["deaths"])


def load() -> tuple[dict[str, Any], np.ndarray, Any]:
    """Returns the published parameters, the deaths [600], and the model's inputs."""
    files = "observations.csv", "covariates.csv.gz", "parameters.csv"
    months, table, listed = (read_columns(f"dhaka/{file}") for file in files)
    params: dict[str, Any] = dict(zip(listed["name"], listed["value"].tolist(), strict=True))
    for name in ("log_beta", "log_omega"):
        params[name] = np.array([params.pop(f"{name}_{i}") for i in range(1, 7)])
    covariates = {name: table[name] for name in ("trend", "dpopdt", "pop")}
    covariates["season"] = np.stack([table[f"seas_{i}"] for i in range(1, 7)], axis=1)
    inputs = smc.time_grid(
        months["time"],
        start=1891.0,
        dt=1 / 240,
        covariates=covariates,
        covariate_times=table["time"],
    )
    return params, months["deaths"], inputs
