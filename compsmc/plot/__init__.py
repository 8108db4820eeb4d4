"""Results in, matplotlib figures out."""

from compsmc.plot.estimation import profile, traces
from compsmc.plot.filtering import diagnostics, fan
from compsmc.plot.handwriting import drawings
from compsmc.plot.order import memory, selection, shares

__all__ = ["diagnostics", "drawings", "fan", "memory", "profile", "selection", "shares", "traces"]
