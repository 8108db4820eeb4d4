"""The modular model's parts, and pure functions to jit and differentiate. See docs/modular.md."""

from compsmc.modular.fitting.starts.base import Brief, Found, Start
from compsmc.modular.model.cells import Elman, Linear
from compsmc.modular.model.config import Config
from compsmc.modular.model.emissions import EMISSIONS, Emission
from compsmc.modular.model.gates import GATES, Gate
from compsmc.modular.model.likelihood import log_likelihood
from compsmc.modular.model.network import init
from compsmc.modular.model.paths import generate
from compsmc.modular.posterior.decoders.base import Decoded, Decoder

__all__ = [
    "EMISSIONS",
    "GATES",
    "Brief",
    "Config",
    "Decoded",
    "Decoder",
    "Elman",
    "Emission",
    "Found",
    "Gate",
    "Linear",
    "Start",
    "generate",
    "init",
    "log_likelihood",
]
