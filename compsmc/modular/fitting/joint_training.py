"""The stage that trains the whole model."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from compsmc.modular.fitted import FittedModel
from compsmc.modular.fitting.losses import GivenLabels, MarginalLikelihood, Stretch
from compsmc.modular.fitting.stages import Descent, Job, cut_rows
from compsmc.modular.model.config import Config, gate_of
from compsmc.modular.model.records import Params
from compsmc.training.loop import TrainingDiverged


@dataclasses.dataclass(frozen=True)
class _Nats:
    """A loss with its config. Unlike a `functools.partial`, equal ones share compiled code."""

    loss: Callable[..., Array]
    config: Config

    def __call__(self, *arguments: Any) -> Array:
        return self.loss(self.config, *arguments)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Train(Descent):
    """Trains the gate, the modules and the noise together.

    Attributes:
        loss: `GivenLabels` or `MarginalLikelihood`.
        longest: episodes are cut into stretches of at most this many steps.
        fitted: the parts that the start has fitted. Their weights decay to that, and not to 0.
    """

    loss: GivenLabels | MarginalLikelihood = MarginalLikelihood()  # noqa: RUF009
    longest: int = 128
    fitted: tuple[str, ...] = ("noise", "direct")

    def _choose_units(self, model: FittedModel, frozen: int) -> Params:
        """Adam's steps are of one size, but a module's noise may be a thousandth of the spread."""
        config, params = model.config, model.params
        units = jax.tree.map(lambda _: np.ones(()), params)
        modules = units["modules"]
        if config.module_noise and config.own_readouts and "log_scale" in params["noise"]:
            scale = np.exp(params["noise"]["log_scale"])
            modules["readout"] = modules["direct"] = {"kernel": scale[:, None], "bias": scale}
        if config.context:
            modules["context"] = jax.tree.map(np.zeros_like, modules["context"])

        def hold(stacked: bool, unit: np.ndarray, value: np.ndarray) -> np.ndarray:
            free = np.arange(len(value)).reshape(-1, *[1] * (value.ndim - 1)) >= frozen
            return unit * free * stacked

        for name, part in params["modules"].items() if frozen else ():
            own = {"cell": config.own_cells, "readout": config.own_readouts, "direct": True}
            stacked = own.get(name, False)
            modules[name] = jax.tree.map(functools.partial(hold, stacked), modules[name], part)
        return units

    def run(self, model: FittedModel, job: Job) -> FittedModel:
        config, labels = model.config, job.labels if self.loss.needs_labels else job.known
        # Modules that start afresh cannot play a cut segment, but labelled runs begin with one.
        cuts = config.reset and job.episodes.lengths.max() > self.longest and job.labels.max() >= 0
        episodes = job.labelled if self.loss.needs_labels or cuts else job.episodes
        rows, real, counted = cut_rows(job.seed, episodes, self.longest)
        ys = np.where(real[..., None], episodes.ys[rows], np.nan)
        stretches = Stretch(ys, episodes.inputs[rows], labels[rows], counted)
        params = jax.device_get(model.params)
        chain = gate_of(config).list_undecayed(params["gate"]) if self.fitted else ()
        fitted = *self.fitted, *chain
        units = self._choose_units(model, job.frozen)
        given = _Nats(self.loss, config), params, units, fitted, stretches
        try:
            return dataclasses.replace(model, params=self.descend(job, *given)[0] or params)
        except TrainingDiverged as error:
            error.last_good = dataclasses.replace(model, params=error.last_good)
            raise
