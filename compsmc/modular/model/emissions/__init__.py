"""The emissions that `fit` and model files know by name: each is a class in a file of that name."""

import importlib

from compsmc.modular.model.emissions.base import Emission

_CLASSES = {
    "gaussian": "Gaussian",
    "student_t": "StudentT",
    "categorical": "Categorical",
    "bernoulli": "Bernoulli",
    "poisson": "Poisson",
}
EMISSIONS: dict[str, type[Emission]] = {
    name: getattr(importlib.import_module(f"{__name__}.{name}"), kind)
    for name, kind in _CLASSES.items()
}
