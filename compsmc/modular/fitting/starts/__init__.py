"""The starts that `fit` knows by name."""

from compsmc.modular.fitting.starts.base import Start
from compsmc.modular.fitting.starts.chain import FromChain
from compsmc.modular.fitting.starts.effects import FromEffects
from compsmc.modular.fitting.starts.labels import FromLabels
from compsmc.modular.fitting.starts.motifs import FromMotifs
from compsmc.modular.fitting.starts.scratch import Scratch

STARTS: dict[str, type[Start]] = {
    "labels": FromLabels,
    "ar_hmm": FromChain,
    "motifs": FromMotifs,
    "scratch": Scratch,
    "effects": FromEffects,
}
