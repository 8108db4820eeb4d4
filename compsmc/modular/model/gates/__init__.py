"""The gates that `fit` and model files know by name, besides the paper's."""

from compsmc.modular.model.gates.attention import Attention
from compsmc.modular.model.gates.base import Gate
from compsmc.modular.model.gates.ending import Ending
from compsmc.modular.model.gates.markov import Markov
from compsmc.modular.model.gates.segments import Segment

GATES: dict[str, type[Gate]] = {
    "markov": Markov,
    "segment": Segment,
    "attention": Attention,
    "ending": Ending,
}
