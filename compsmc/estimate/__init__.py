"""Estimates, intervals and posteriors for any model of the filter. See docs/estimation.md."""

from compsmc.estimate.ascent import GradientAscent
from compsmc.estimate.fit import Fit
from compsmc.estimate.fitting import maximum_likelihood, resume
from compsmc.estimate.gibbs import ParticleGibbs
from compsmc.estimate.iterated import IteratedFiltering
from compsmc.estimate.marginal import MarginalMetropolis
from compsmc.estimate.panels import Panel
from compsmc.estimate.profiles import Profile, profile
from compsmc.estimate.sampling import Draws, posterior

__all__ = [
    "Draws",
    "Fit",
    "GradientAscent",
    "IteratedFiltering",
    "MarginalMetropolis",
    "Panel",
    "ParticleGibbs",
    "Profile",
    "maximum_likelihood",
    "posterior",
    "profile",
    "resume",
]
