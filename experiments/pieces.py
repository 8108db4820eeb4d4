"""The modular model on handwriting: modules that play out pieces of a stroke.

They are trained through the filter. They reset at a switch, and their moves add up to the observed
position (`cumulative=True`). The pieces come out mostly near straight, and differ in heading and
speed.
"""

import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.cluster.vq import kmeans2

import compsmc
from compsmc import modular
from compsmc.data.episodes import Episodes, with_spare_rows
from compsmc.modular.fitted import take
from compsmc.modular.model.records import Params
from compsmc.modular.scaling import Scaling
from compsmc.training.loop import train

from .quick_recipe import MarginalLikelihood, Recipe

NUM_PIECES = 32
_UNITS = 8
_NUM_PARTICLES = 16
_SEGMENT_LENGTH = 5
_UNIT = 0.1  # of a letter's size: about one step
_NOISE = 0.8


@dataclasses.dataclass(frozen=True)
class _AtFixedNoise(MarginalLikelihood):
    """A free noise would shrink until every step was a segment of its own."""

    def loss(self, params: Params, key: Array, step: Array, data: Episodes) -> Array:
        held = params | {"noise": jax.lax.stop_gradient(params["noise"])}
        return super().loss(held, key, step, data)


def explain(model: compsmc.FittedModel, steps: np.ndarray) -> list[compsmc.Inference]:
    """Infers the modules behind the drawings `steps` [B, T, 3]."""
    return compsmc.infer(model, steps[..., :2].cumsum(axis=1), num_particles=_NUM_PARTICLES)


def generate(model: compsmc.FittedModel, paths: np.ndarray) -> np.ndarray:
    """Returns the steps [B, T, 2] of `paths` [B, T] alone."""
    places = jax.vmap(lambda path: modular.generate(model.config, model.params, path))(paths)
    return np.diff(np.asarray(places) * _UNIT, axis=1, prepend=0)


def learn(
    seed: int, steps: np.ndarray, num_steps: int, checkpoint_dir: Path | None
) -> compsmc.FittedModel:
    """Trains on `steps` [B, T, 3], from straight pieces. It sees no letter's name."""
    config = modular.Config(
        num_modules=NUM_PIECES,
        output_size=2,
        module_cell=modular.Elman(_UNITS, "hard_tanh", init_scale=0.7),
        gate_cell=modular.Elman(16, "hard_tanh", init_scale=0.3),
        reset=True,
        own_readouts=True,
        init_scale=0.1,
        cumulative=True,
    )
    init_key, train_key = jax.random.split(jax.random.key(seed))
    params, moves = modular.init(init_key, config), steps[..., :2].reshape(-1, 2) / _UNIT
    headings = kmeans2(moves, NUM_PIECES, minit="++", seed=seed)[0]
    params["modules"]["readout"]["bias"] = jnp.asarray(headings)
    params["modules"]["start"] = jnp.full(_UNITS, 0.5)  # a blank state would stay blank
    params["noise"]["log_scale"] = jnp.log(jnp.float32(_NOISE))
    model = compsmc.FittedModel(config, params, Scaling(np.zeros(2), np.full(2, _UNIT)))
    recipe = Recipe(
        num_steps=num_steps,
        batch_size=16,
        num_particles=4,
        sticky=1.0,
        curriculum=0.0,
        first_switch_cost=0.0,
    )
    params, _ = train(
        train_key,
        _AtFixedNoise(config, recipe, steps.shape[1], _SEGMENT_LENGTH),
        params,
        with_spare_rows(take(model, steps[..., :2].cumsum(axis=1)).episodes),
        checkpoint_dir=checkpoint_dir,
        label="pieces",
        small=True,
    )
    return dataclasses.replace(model, params=params)
