"""Starts: they label the data, by models simple enough to restart, split and merge.

Gradient descent on the recurrent model easily settles with two operations in one module, or with
modules that are a codebook of single steps. Training it on these labels avoids both.
"""

from compsmc.modular.starts.ar_hmm import FromChain
from compsmc.modular.starts.base import Start
from compsmc.modular.starts.effects import FromEffects
from compsmc.modular.starts.labels import FromLabels
from compsmc.modular.starts.levels import FromLevels
from compsmc.modular.starts.likelihood import FromLikelihood
from compsmc.modular.starts.motifs import FromMotifs
from compsmc.modular.starts.scratch import Scratch
from compsmc.modular.starts.templates import FromTemplates
from compsmc.modular.starts.windows import FromWindows

STARTS: dict[str, type[Start]] = {
    "ar_hmm": FromChain,
    "levels": FromLevels,
    "windows": FromWindows,
    "templates": FromTemplates,
    "motifs": FromMotifs,
    "effects": FromEffects,
    "likelihood": FromLikelihood,
    "labels": FromLabels,
    "scratch": Scratch,
}
