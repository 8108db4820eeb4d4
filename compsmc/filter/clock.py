"""Times that float32 cannot hold, such as Unix times."""

import dataclasses
from typing import Any, NoReturn

import jax
import numpy as np
from jax import Array


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise TypeError(
        "float32 cannot tell these times apart, so first subtract a Python number from `u.t`, as "
        "in `u.t - start`, or take `u.t % period`. Or count the times from 0, or turn on float64."
    )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SplitTime:
    """A time as the sum of two float32, `high` and `low`.

    Differences, remainders and comparisons are plain arrays, and are right. What would round the
    time itself is refused.
    """

    high: Array
    low: Array

    @classmethod
    def split(cls, time: Any) -> "SplitTime":
        """Returns `time`, which must not have been rounded to a JAX array already."""
        if isinstance(time, cls):
            return time
        if isinstance(time, Array):
            _refuse()
        high: Any = np.asarray(time, np.float32)
        return cls(high, np.asarray(time - high.astype(float), np.float32))  # type: ignore[arg-type]

    def __sub__(self, other: Any) -> Array:
        other = SplitTime.split(other)
        return (self.high - other.high) + (self.low - other.low)

    def __rsub__(self, other: Any) -> Array:
        return -(self - other)

    def __mod__(self, period: Any) -> Array:
        period = SplitTime.split(period)
        turns = self.high // period.high
        return (self.high % period.high + (self.low - turns * period.low)) % period.high

    def __lt__(self, other: Any) -> Array:
        return self - other < 0

    def __le__(self, other: Any) -> Array:
        return self - other <= 0

    def __gt__(self, other: Any) -> Array:
        return self - other > 0

    def __ge__(self, other: Any) -> Array:
        return self - other >= 0

    __array_ufunc__ = None  # so that NumPy's numbers leave the arithmetic to this class
    __add__ = __radd__ = __mul__ = __rmul__ = _refuse
    __truediv__ = __floordiv__ = __eq__ = __jax_array__ = _refuse
