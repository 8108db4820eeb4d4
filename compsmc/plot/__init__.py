"""Results in, matplotlib figures out."""

from compsmc.plot.estimation import profile, traces
from compsmc.plot.filtering import diagnostics, fan
from compsmc.plot.handwriting import drawings

__all__ = ["diagnostics", "drawings", "fan", "profile", "traces"]
