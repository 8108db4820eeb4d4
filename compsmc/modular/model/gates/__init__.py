"""The gates that `fit` and model files know by name, besides the paper's."""

from compsmc.modular.model.gates.base import Gate
from compsmc.modular.model.gates.markov import Markov

GATES: dict[str, type[Gate]] = {"markov": Markov}
