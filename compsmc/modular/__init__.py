"""The modular model's parts, and pure functions to jit and differentiate. See docs/modular.md."""

from compsmc.modular.fitting.gate_training import TrainGate
from compsmc.modular.fitting.joint_training import Train
from compsmc.modular.fitting.losses import GivenLabels, MarginalLikelihood
from compsmc.modular.fitting.stages import Job, Stage
from compsmc.modular.model.cells import Elman, Linear
from compsmc.modular.model.config import Config
from compsmc.modular.model.delay_line import DelayLine
from compsmc.modular.model.emissions import EMISSIONS, Emission
from compsmc.modular.model.gates import GATES, Gate
from compsmc.modular.model.likelihood import log_likelihood
from compsmc.modular.model.network import init
from compsmc.modular.model.paths import generate
from compsmc.modular.posterior.decoders.base import Decoded, Decoder
from compsmc.modular.starts import STARTS
from compsmc.modular.starts.base import Brief, Found, Start

__all__ = [
    "EMISSIONS",
    "GATES",
    "STARTS",
    "Brief",
    "Config",
    "Decoded",
    "Decoder",
    "DelayLine",
    "Elman",
    "Emission",
    "Found",
    "Gate",
    "GivenLabels",
    "Job",
    "Linear",
    "MarginalLikelihood",
    "Stage",
    "Start",
    "Train",
    "TrainGate",
    "generate",
    "init",
    "log_likelihood",
]
