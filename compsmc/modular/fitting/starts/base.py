"""What a start is."""

import abc
from typing import Any, NamedTuple

import numpy as np

from compsmc.data.episodes import Episodes
from compsmc.modular.em.chains import Chains
from compsmc.modular.em.steps import Steps
from compsmc.modular.em.sticky import Solution
from compsmc.modular.model.emissions import Emission


class Brief(NamedTuple):
    """What a start is told. Where a field is None, it may choose.

    Attributes:
        episodes: in the model's units.
        known: [rows] each step's module if that is given, else -1.
        steps: a sample of short pieces of `episodes`, in random order, anchored ones first.
        emission: as in `Config`.
        full: whether covariances are to be full.
        label: names the progress bar, if there is one.
        frozen: how many modules, from the first, will not be trained. Their anchors define them.
        num_modules, segment_length, feedback, reset, tempering, restarts, seed: as for `fit`.
    """

    episodes: Episodes
    known: np.ndarray
    steps: Steps
    emission: Emission | tuple[Emission, ...]
    num_modules: int | None
    segment_length: float
    feedback: int | None = None
    reset: bool | None = None
    full: bool | None = None
    tempering: float | None = None
    restarts: int | None = None
    seed: int = 0
    label: str | None = None
    frozen: int = 0

    @property
    def emissions(self) -> tuple[Emission, ...]:
        """One for each column."""
        size = self.episodes.ys.shape[1]
        return (self.emission,) * size if isinstance(self.emission, Emission) else self.emission


class FittedChain(NamedTuple):
    """An AR-HMM: its `family`, the `best` solution, and its frames' `rows` [S] if known."""

    family: Chains
    best: Solution
    rows: np.ndarray | None = None


class Found(NamedTuple):
    """What a start hands to training: labels, an AR-HMM, or neither for random weights.

    Attributes:
        number: how many modules are in use.
        feedback, reset: what suits them.
        labelled: pieces of the episodes, with their guessed modules as `known`.
        chain: an AR-HMM of the episodes.
        notes: what to add to the model's `choices`, if anything.
        known: [rows] labels that training is to take as given, in place of the brief's.
        path: [rows] in place of `labelled`, the guessed module of every step, or -1.
    """

    number: int
    feedback: int = 1
    reset: bool = False
    labelled: Steps | None = None
    chain: FittedChain | None = None
    notes: dict[str, Any] | None = None
    known: np.ndarray | None = None
    path: np.ndarray | None = None


class Start(abc.ABC):
    """Says where training begins."""

    @abc.abstractmethod
    def find(self, rng: np.random.Generator, brief: Brief) -> Found:
        """Searches. Modules that `brief.known` names keep their numbers."""
