"""Finds the columns that can tell a model nothing."""

import hashlib
import warnings

import numpy as np


def warn_of_idle_columns(ys: np.ndarray, names: tuple[str, ...] | None) -> None:
    """Warns once for each column of `ys` [S, D] that is empty, constant, or a copy of another."""
    earlier: dict[bytes, str] = {}
    for place, column in enumerate(ys.T):
        name, seen = repr(names[place]) if names else str(place), ~np.isnan(column)
        digest = hashlib.sha256(np.where(seen, column + 0.0, np.inf).tobytes()).digest()
        if not seen.any():
            fault = "is always empty"
        elif np.ptp(column[seen]) == 0:
            fault = "is constant"
        elif digest in earlier:
            fault = f"duplicates column {earlier[digest]}"
        else:
            earlier[digest] = name
            continue
        warnings.warn(
            f"Column {name} {fault}, so it says nothing about the modules. It can be left out.",
            RuntimeWarning,
            stacklevel=3,
        )
