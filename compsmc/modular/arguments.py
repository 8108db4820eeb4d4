"""Checks of scalar arguments."""

import operator
from typing import Any


def whole_number(name: str, value: Any, least: int = 1, most: int = 2**31 - 1) -> int:
    """Returns the argument `name` as a Python integer, having checked its range."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"`{name}` must be an integer, not {value!r}.")
    if not least <= value <= most:
        raise ValueError(f"`{name}` must be from {least} to {most:,}, not {value}.")
    return operator.index(value)


def checked_seed(seed: Any) -> int:
    """Returns `seed`, having checked that a random key can hold all of it."""
    return whole_number("seed", seed, least=0, most=2**32 - 1)
