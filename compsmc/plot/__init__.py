"""Results in, matplotlib figures out."""

from compsmc.plot.filtering import diagnostics

__all__ = ["diagnostics"]
