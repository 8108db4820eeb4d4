"""Starts from random weights, as the paper does."""

import dataclasses

import numpy as np

from compsmc.modular.starts.base import Brief, Found, Start


@dataclasses.dataclass(frozen=True)
class Scratch(Start):
    """Nothing but the filter's likelihood then finds the modules."""

    def find(self, rng: np.random.Generator, brief: Brief) -> Found:
        if brief.num_modules is None or brief.known.max() >= 0:
            raise ValueError("start='scratch' needs `num_modules`, and takes no `anchors`.")
        return Found(brief.num_modules, feedback=0)
