"""Frames a second. A model's dynamics and durations hold at one rate, so all must agree on it."""

import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

_DRIFT = 0.03


class Rate(NamedTuple):
    """So many frames a second in `source`, to a relative `error`, which is 0 if it was stated.

    If it is not `in_seconds`, the clock names no unit, and may run in s, ms, µs or ns.
    """

    source: str
    value: float
    in_seconds: bool = True
    error: float = 0

    def __str__(self) -> str:
        doubt = "" if self.in_seconds else " (if its clock is in seconds)"
        return f"{self.source} is at {self.value:.4g} Hz{doubt}"


def settle_rate(rates: Sequence[Rate]) -> dict[str, Any]:
    """Returns the field of `Layout` that `rates` agree on, within drift and a clock's rounding."""
    if not rates:
        return {}
    surest = min(rates, key=lambda rate: rate.error)
    for rate in rates:
        ratio = rate.value / surest.value
        if not (rate.in_seconds and surest.in_seconds):
            ratio /= 1000.0 ** round(math.log10(ratio) / 3)
        if abs(math.log(ratio)) > _DRIFT + rate.error + surest.error:
            raise ValueError(
                f"{rate}, but {surest}. A model's dynamics and durations hold at one rate only, so "
                "resample the recordings to the same rate."
            )
    if not surest.error and surest.in_seconds:
        return {"rate": surest.value}
    timed = [rate.value for rate in rates if rate.in_seconds]
    usual = statistics.median_low(timed or [rate.value for rate in rates])
    return {"rate" if timed else "clock_rate": float(f"{usual:.4g}")}
