"""The modular model as pure functions, to jit, vmap and differentiate. See docs/modular.md."""

from compsmc.modular.cells import Elman
from compsmc.modular.likelihood import log_likelihood
from compsmc.modular.network import Config, init
from compsmc.modular.paths import generate

__all__ = ["Config", "Elman", "generate", "init", "log_likelihood"]
