"""The Dhaka counts, covariates and published parameters."""

import csv
import gzip
from typing import Any

import numpy as np

from compsmc import filter as smc
from compsmc.data.downloads import own_folder

PUBLISHED_LOG_LIKELIHOOD = -3748.6
# As in the published fit, every infection is severe, and mixing is homogeneous.
CONSTRAINTS = {
    **dict.fromkeys(("rho", "c", "alpha", "delta", "Y_0"), "fixed"),
    **dict.fromkeys(("gamma", "epsilon", "m", "sigma", "tau"), "positive"),
    **dict.fromkeys(("S_0", "I_0", "R1_0", "R2_0", "R3_0"), "fixed"),
}


def _columns(name: str) -> dict[str, list[str]]:
    folder = own_folder()
    if folder is None or not (path := folder / "reference" / "dhaka" / name).is_file():
        raise FileNotFoundError(f"Set COMPSMC_DATA to a folder that holds reference/dhaka/{name}.")
    with (gzip.open if name.endswith(".gz") else open)(path, "rt", encoding="utf-8") as file:
        return {column[0]: list(column[1:]) for column in zip(*csv.reader(file), strict=True)}


def load() -> tuple[dict[str, Any], np.ndarray, Any]:
    """Returns the published parameters, the deaths [600], and the model's inputs."""
    months, table = (
        {name: np.array(cells, float) for name, cells in _columns(file).items()}
        for file in ("observations.csv", "covariates.csv.gz")
    )
    listed = _columns("parameters.csv")
    params: dict[str, Any] = dict(zip(listed["name"], map(float, listed["value"]), strict=True))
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
