"""Trains modules that share one memory, from the AR-HMM that they start as."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array

from compsmc.data.episodes import Episodes
from compsmc.modular.fitted import FittedModel
from compsmc.modular.fitting.averaging import Stretches, continued, stretches, tried
from compsmc.modular.model.config import Config, gate_of
from compsmc.modular.model.cues import make_cues, prepared
from compsmc.modular.model.likelihood import filtered
from compsmc.modular.model.paths import follow
from compsmc.modular.model.records import Params, PyTree

_LONGEST = 128
_FRAMES_A_STEP = 35
_HYPOTHESES = 3
_RATES = (1e-2, 4e-3)  # for logits, and for means that have to stay within their noise


@dataclasses.dataclass(frozen=True)
class _Misfit:
    """Each frame's negative log-likelihood. If all modules are known, no filter is needed."""

    config: Config
    labelled: bool
    method: str = "merge"

    def __call__(self, params: Params, key: Array, stretch: PyTree) -> Array:
        ys, inputs, known, counted = stretch
        setup, cues, _ = prepared(self.config, params, make_cues(self.config, ys, inputs))
        if self.labelled:
            nats = follow(self.config, setup, known, cues)[1].log_emissions
        else:
            cues = cues._replace(known=jnp.where(cues.live, known, -1))
            number = self.config.num_modules if self.method == "merge" else _HYPOTHESES
            nats = filtered(key, self.config, setup, cues, number, self.method).increments
        return -jnp.where(counted, nats, 0)


def _cut(episodes: Episodes, known: np.ndarray, seed: int) -> tuple[Stretches, PyTree]:
    cuts = stretches(np.random.default_rng(seed), episodes, _LONGEST)
    ys = np.where(cuts.real[..., None], episodes.ys[cuts.rows], np.nan)
    return cuts, (ys, episodes.inputs[cuts.rows], known[cuts.rows], cuts.counted)


def remembering(
    model: FittedModel,
    episodes: Episodes,
    known: np.ndarray,
    seed: int,
    num_steps: int,
    label: str | None,
) -> FittedModel:
    """Returns the trained model, or `model` if a memory explains held-out stretches no better."""
    steps = int(np.clip(len(known) / _FRAMES_A_STEP, num_steps // 5, num_steps // 2)) or 1
    cuts, each = _cut(episodes, known, seed)
    misfit = _Misfit(model.config, labelled := bool(known.min() >= 0))
    # Where no label holds a module to its meaning, its linear part has to.
    fitted = ("gate", "noise") if labelled else ("gate", "noise", "direct")
    rate = _RATES[any(emission.standardised for emission in model.config.emissions)]
    trial = tried(seed, misfit, model.params, each, cuts, steps, label, fitted, rate)
    if not trial.clear:
        return model
    return dataclasses.replace(model, params=trial.finish())


def released(
    model: FittedModel, episodes: Episodes, seed: int, num_steps: int, label: str | None
) -> FittedModel:
    """Trains the gate and the modules together through the filter, free of the guessed labels.

    A parse is one of several that spell an episode, and learning just that one wastes likelihood.
    """
    cuts, each = _cut(episodes, np.full(len(episodes.ys), -1, np.int32), seed)
    misfit = _Misfit(model.config, False, "expand")
    fitted = "noise", *gate_of(model.config).undecayed(model.params["gate"])
    params = continued(seed, misfit, model.params, each, cuts, num_steps, label, fitted)
    return dataclasses.replace(model, params=params)
