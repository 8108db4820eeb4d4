"""The decoders that `infer` knows by name."""

import functools
from collections.abc import Callable

from compsmc.modular.posterior.decoders.base import Decoder
from compsmc.modular.posterior.decoders.merging import Merging
from compsmc.modular.posterior.decoders.whole import Whole

DECODERS: dict[str, Callable[[int | None], Decoder]] = {
    "expand": functools.partial(Whole, "expand"),
    "merge": Merging,
    "bootstrap": functools.partial(Whole, "bootstrap"),
}
