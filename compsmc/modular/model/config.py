"""The architecture, and the parts that it stands for."""

import dataclasses
import functools

import flax.linen as nn
import numpy as np

from compsmc.data.arguments import one_of, whole_number
from compsmc.modular.model.cells import Elman, Linear
from compsmc.modular.model.emissions.base import Emission
from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.model.gates.base import Gate
from compsmc.modular.model.gates.recurrent import TRANSITIONS
from compsmc.modular.model.outputs.base import Outputs
from compsmc.modular.model.outputs.columns import Columns
from compsmc.modular.model.outputs.correlated import Correlated
from compsmc.modular.model.outputs.shared import Shared

MAX_MODULES = 256
MAX_FEEDBACK = 16
NOISES = ("scalar", "diagonal", "module_diagonal", "module_full")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The architecture. Frozen and hashable, so it can be a static argument of `jax.jit`.

    Attributes:
        num_modules: N.
        output_size: D, the number of columns of `ys`.
        input_size: U, the number of columns of `inputs`; 0 if there are none.
        module_cell: any Flax recurrent cell. The N modules share its state, not its weights.
        gate_cell: any Flax recurrent cell. It sees the input and the previous choice.
        feedback: how many past outputs the modules see, or their own predictions where those are
            missing. In the paper they see none.
        reset: whether a module starts from the initial state whenever it is switched to, as in the
            paper's motor task.
        own_readouts: whether each module has a readout of its own.
        transitions: "learned" leaves the choice to the gate. With "durations" the gate says only
            when to switch, and all other modules are equally likely to follow. "uniform" is the
            paper's control without a gate.
        noise: for a Gaussian or Student-t emission. "scalar" is the paper's one standard deviation.
            "diagonal" has one for each column, another for the first step, and a variance that
            grows with the steps since the last observation (unless modules reset and see no y, so
            that errors cannot build up). "module_diagonal" and "module_full" give each module a
            covariance of its own. No standard deviation falls below 0.001.
        init_scale: the gain of the readouts' initial weights.
        cumulative: whether modules give moves, and y is where those lead. A hypothesis then
            answers for all its drift. It needs shared noise, and no feedback.
        emission: the law of every column, or a tuple with one for each. Except under shared noise,
            modules have a direct linear path from what they see, and see their last error.
        gate: in place of the one that `gate_cell` and `transitions` describe.
        own_cells: whether each module has weights of its own for the cell. If not, they read one
            memory in their own ways, at the cost of one cell.
        context: whether a classifier of the last frames votes on the labels, with the weight that
            tempering takes from y. The likelihood is the same without it.
    """

    num_modules: int
    output_size: int
    input_size: int = 0
    module_cell: nn.RNNCellBase = Elman(activation="identity")  # noqa: RUF009
    gate_cell: nn.RNNCellBase = Elman(activation="tanh")  # noqa: RUF009
    feedback: int = False
    reset: bool = False
    own_readouts: bool = False
    transitions: str = "learned"
    noise: str = "scalar"
    init_scale: float = 0.01
    cumulative: bool = False
    emission: Emission | tuple[Emission, ...] = Gaussian()  # noqa: RUF009
    gate: Gate | None = None
    own_cells: bool = True
    context: bool = False

    def __post_init__(self) -> None:
        whole_number("num_modules", self.num_modules, most=MAX_MODULES)
        whole_number("output_size", self.output_size)
        whole_number("input_size", self.input_size, least=0)
        whole_number("feedback", self.feedback + 0, least=0, most=MAX_FEEDBACK)
        one_of("own_cells", self.own_cells, (True, False))
        one_of("context", self.context, (True, False))
        one_of("transitions", self.transitions, tuple(TRANSITIONS))
        one_of("noise", self.noise, NOISES)
        if len(self.emissions) != self.output_size:
            raise ValueError(
                f"`emission` must hold one for each of the {self.output_size} columns."
            )
        if not self.own_cells and (self.reset or not self.own_readouts):
            raise ValueError("`own_cells=False` needs `own_readouts`, and no `reset`.")
        if self.cumulative and (self.feedback or outputs_of(self).own):
            raise ValueError("`cumulative` goes with neither `feedback` nor noise for each module.")

    @property
    def module_noise(self) -> bool:
        """Whether each module has its own noise, and a direct linear path."""
        return outputs_of(self).own

    @property
    def can_run_ahead(self) -> bool:
        """Whether no path changes what the modules see, as long as no cell is missing."""
        return self.module_cell == Linear() and self.module_noise

    @property
    def emissions(self) -> tuple[Emission, ...]:
        """The law of each column."""
        one = isinstance(self.emission, Emission)
        return (self.emission,) * self.output_size if one else self.emission  # type: ignore[return-value]

    @property
    def real(self) -> np.ndarray:
        """[D] whether a column holds real values, which are standardised."""
        return np.array([x.standardised for x in self.emissions])


def gate_of(config: Config) -> Gate:
    """Returns the gate."""
    return config.gate or TRANSITIONS[config.transitions](config.gate_cell, config.init_scale)


def gate_inputs(config: Config) -> int:
    """Returns how many numbers the gate sees at a step, besides the last choice."""
    past = np.zeros(int(config.feedback) * outputs_of(config).size)
    return len(gate_of(config).view(np.zeros(config.input_size), past))


@functools.lru_cache(maxsize=256)
def outputs_of(config: Config) -> Outputs:
    """Returns the law of a whole y."""
    law, shape = config.emission, (config.emissions, int(config.feedback))
    if not isinstance(law, Gaussian):
        return Columns(*shape)
    if config.noise.startswith("module_"):
        return Correlated(*shape, law, config.noise == "module_full")
    grows = bool(config.feedback) or not config.reset
    return Shared(*shape, law, config.noise == "diagonal", grows)
