"""What a start is."""

import abc
from typing import Any, NamedTuple

import numpy as np

from compsmc.data.episodes import Episodes
from compsmc.modular.model.emissions import Emission
from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.model.scene import Scene
from compsmc.modular.starts.frames import Frames, sample_rows, select_frames

MOST_MODULES = 32


class Brief(NamedTuple):
    """What a start is told. Where a field is None, it may choose.

    Attributes:
        episodes: S rows, in the model's units.
        known: [S] each step's module if that is given, else -1.
        emission: as in `Config`.
        num_modules, segment_length: as for `fit`.
        frozen: how many modules, from the first, will not be trained. Their anchors define them.
        label: names the progress bar, if there is one.
        scene: with objects, `num_modules` counts skills.
    """

    episodes: Episodes
    known: np.ndarray
    emission: Emission | tuple[Emission, ...]
    num_modules: int | None = None
    segment_length: float | None = None
    frozen: int = 0
    label: str | None = None
    scene: Scene = Scene()

    @property
    def emissions(self) -> tuple[Emission, ...]:
        """One for each column."""
        size = self.episodes.ys.shape[1]
        return (self.emission,) * size if isinstance(self.emission, Emission) else self.emission

    def sample(self, rng: np.random.Generator, *sizes: int) -> list[Frames]:
        """Returns about so many frames for each of `sizes`. Larger samples include smaller ones."""
        given, seed = (self.episodes, self.known), int(rng.integers(2**31))
        return [select_frames(*given, sample_rows(seed, *given, most)) for most in sizes]

    def check_unlabelled(self, start: str) -> None:
        """Refuses, for the named `start`, all but real values without anchors."""
        if not isinstance(self.emission, Gaussian) or self.known.max() >= 0:
            raise ValueError(f"start={start!r} needs real-valued outputs, and takes no `anchors`.")


class Found(NamedTuple):
    """What a start hands to training.

    Attributes:
        number: N, how many modules are in use.
        feedback: how many past outputs it let them see.
        reset: whether they start afresh at a switch.
        path: [S] each step's module, or -1 where it is left open. None trains from random weights.
        probabilities: [L, N] for the L steps that have one, if their modules are in doubt.
        tempering: the factor on the log-density of y under which those were found.
        nats: the log-likelihood a step under the start's own model, if it has one to compare.
        notes: a dictionary to add to the model's `choices`, or None.
    """

    number: int
    feedback: int = 1
    reset: bool = False
    path: Any = None
    probabilities: Any = None
    tempering: float = 1.0
    nats: float = -np.inf
    notes: Any = None


class Start(abc.ABC):
    """Says where training begins. A subclass is a frozen dataclass, with its settings as fields."""

    @abc.abstractmethod
    def find(self, rng: np.random.Generator, brief: Brief) -> Found:
        """Searches. Modules that `brief.known` names keep their numbers."""
