"""Starts from the user's labels."""

import dataclasses

import numpy as np

from compsmc.modular.starts.ar_hmm import FromChain
from compsmc.modular.starts.base import Brief, Found


@dataclasses.dataclass(frozen=True)
class FromLabels(FromChain):
    """Takes the anchors alone if they suffice, and else lets an AR-HMM guess the other steps.

    No model is quite right, so guessed steps would pull the modules from what the anchors mean.

    Attributes:
        switches: anchors suffice if they show every module, and this many switches.
    """

    switches: int = 20

    def suffice(self, brief: Brief) -> bool:
        """Whether the anchors of `brief` are enough."""
        known, number = brief.known, brief.num_modules or brief.known.max() + 1
        shown = (known[1:] != known[:-1]) & (known[1:] >= 0) & (known[:-1] >= 0)
        enough = known.min() >= 0 or shown.sum() >= self.switches
        return bool(enough and len(np.unique(known[known >= 0])) == number)

    def find(self, rng: np.random.Generator, brief: Brief) -> Found:
        if self.suffice(brief):
            return Found(int(brief.known.max()) + 1, path=brief.known)
        return super().find(rng, brief)
