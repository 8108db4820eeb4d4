from compsmc.estimate.ascent import GradientAscent
from compsmc.estimate.fitting import Fit, maximum_likelihood
from compsmc.estimate.iterated import IteratedFiltering
from compsmc.estimate.panels import Panel
