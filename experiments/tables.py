"""The tables of real data under COMPSMC_DATA, as episodes."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from compsmc.data.downloads import fetch

from . import gestures


def episodes_of(name: str) -> list[pd.DataFrame]:
    """Returns a table for each episode of the file `name`. The gestures can be downloaded."""
    path = Path(os.environ.get("COMPSMC_DATA", ""), name)
    if not path.is_file() and name == "sequences/gestures.csv.gz":
        return gestures.rounds(*fetch([gestures.ORIGIN]))
    if not path.is_file():
        raise FileNotFoundError(
            f"This experiment needs {name} in the folder that COMPSMC_DATA names. "
            "The manual says where it comes from."
        )
    return [table for _, table in pd.read_csv(path).groupby("episode", sort=False)]


def values_of(tables: list[pd.DataFrame]) -> list[np.ndarray]:
    """Returns each episode's measurements [T, D]."""
    others = ["episode", "t", "label", "split"]
    return [x.drop(columns=others, errors="ignore").to_numpy(float, copy=True) for x in tables]


def halves(tables: list[pd.DataFrame]) -> list[list[pd.DataFrame]]:
    """Returns the training episodes and the test episodes."""
    return [[x for x in tables if x.split.iloc[0] == part] for part in ("train", "test")]
