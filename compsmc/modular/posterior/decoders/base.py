"""What a decoder is."""

import abc
from typing import Any, NamedTuple

from jax import Array

from compsmc.data.episodes import Episodes
from compsmc.modular.model.config import Config
from compsmc.modular.model.records import Params

ALTERNATIVES = 16


class Decoded(NamedTuple):
    """One episode of T steps, in the model's units.

    Attributes:
        path, filtered, smoothed: as in `Inference`.
        means: [T, D] the predictions along `path`.
        log_emissions: [T] the untempered log-density of each y there.
        alternatives: [T, M] draws of the path from its posterior, for the error bars of gaps.
        increments: [T] log p(y_t | earlier y), untempered.
        lost: [] whether a gap seems to have outgrown the hypotheses.
    """

    path: Any
    filtered: Any
    smoothed: Any
    means: Any
    log_emissions: Any
    alternatives: Any
    increments: Any
    lost: Any = False


class Decoder(abc.ABC):
    """Turns a model and episodes into paths and probabilities."""

    @abc.abstractmethod
    def decode(
        self,
        key: Array,
        config: Config,
        params: Params,
        episodes: Episodes,
        tempering: float,
        label: str | None,
    ) -> list[Decoded]:
        """Returns a result for each of `episodes`. `label` names a progress bar, if any."""
