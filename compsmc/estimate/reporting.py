"""Estimates as text."""

from collections.abc import Mapping, Sequence

import numpy as np


def table(names: Sequence[str], columns: Mapping[str, np.ndarray]) -> str:
    """Returns a row for each of `names` [P], with a number from each of `columns` [P]."""
    width = max(map(len, names))
    rows = zip(names, *columns.values(), strict=True)
    lines = [f"{name:{width}}" + "".join(f" {x:10.4g}" for x in row) for name, *row in rows]
    return "\n".join([" " * width + "".join(f" {title:>10}" for title in columns), *lines])
