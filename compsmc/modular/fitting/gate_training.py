"""The stage that teaches a gate the order of a trained model's modules.

Unless the labels are certain, the paths are drawn from the model's posterior. If its Markov chain
is right they are Markov too, and no gate can win. A gate's gain on them is a lower bound on its
gain in the likelihood of y, as in EM.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from compsmc.data.episodes import Episodes
from compsmc.modular.fitted import FittedModel
from compsmc.modular.fitting.losses import Stretch
from compsmc.modular.fitting.options import name_of
from compsmc.modular.fitting.stages import Descent, Job, cut_rows
from compsmc.modular.model.config import Config, gate_of, outputs_of
from compsmc.modular.model.gates import GATES, Gate
from compsmc.modular.model.records import FARTHEST, Params
from compsmc.modular.posterior.decoders.merging import Merging
from compsmc.modular.starts.chains import count_transitions
from compsmc.modular.starts.frames import mean_segment, sample_rows, select_frames


@dataclasses.dataclass(frozen=True)
class _Nats:
    """The gate's part of the loss `GivenLabels`, on a path of at most `segments` runs.

    A stretch's `ys` are here the past outputs that the gate may see.
    """

    gate: Gate
    number: int
    segments: int

    @jax.default_matmul_precision("highest")
    def __call__(self, params: Params, key: Array, stretch: Stretch, done: Any) -> Array:
        past, xs, path, _ = stretch
        choices = jax.nn.one_hot(jnp.append(-1, path[:-1]), self.number, dtype=xs.dtype)
        logits = self.gate.along(params["gate"], self.gate.view(xs, past), choices, self.segments)
        return optax.softmax_cross_entropy_with_integer_labels(logits, path)


def _stack_pasts(config: Config, episodes: Episodes, rows: np.ndarray) -> np.ndarray:
    """Returns [B, T, L F] about what modules see. The last seen value stands for a missing one."""
    values = outputs_of(config).feed_back(episodes.ys)
    latest = np.maximum.accumulate(~np.isnan(values) * np.arange(len(values))[:, None])
    values = np.nan_to_num(np.take_along_axis(values, latest, 0)).clip(-FARTHEST, FARTHEST)
    lags, (count, length) = np.arange(1, config.feedback + 1), rows.shape
    past = values[rows[..., None] - lags] * (np.arange(length)[:, None] >= lags)[..., None]
    return past.reshape(count, length, -1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainGate(Descent):
    """Trains a gate from the Markov chain of the paths, and leaves the modules alone.

    Attributes:
        gate: takes the place of the model's if it gains enough. None trains the model's own.
        frames: the most that are sampled.
        segments: about how many a stretch holds.
    """

    gate: Gate | None = None
    num_steps: int = 600
    frames: int = 100_000
    segments: int = 48

    def run(self, model: FittedModel, job: Job) -> FittedModel:
        config = dataclasses.replace(model.config, gate=self.gate or model.config.gate)
        known = job.labels if job.certain else job.known
        rows = sample_rows(job.seed, job.episodes, known, self.frames)
        frames = select_frames(job.episodes, known, rows[known[rows] >= 0] if job.certain else rows)
        episodes, path, gate = frames.episodes, frames.known, gate_of(config)
        if not job.certain:
            given = model.config, model.params, episodes, model.tempering
            path = Merging().draw_paths(jax.random.key(job.seed), *given)
        length = mean_segment(path, frames.first)
        longest = int(np.clip(self.segments * length, 128, 1024))
        rows, _, counted = cut_rows(job.seed, episodes, longest)
        past = _stack_pasts(config, episodes, rows)
        runs = int(np.sum(np.diff(path[rows]) != 0, axis=1).max())
        nats = _Nats(gate, config.num_modules, min(16 * (runs // 16 + 1), rows.shape[1]))
        stretches = Stretch(past, episodes.inputs[rows], path[rows], counted)

        chain = count_transitions(path, frames.first, config.num_modules)
        width = len(gate.view(stretches.inputs[0, 0], past[0, 0]))
        params = jax.tree.map(np.float32, {"gate": gate.from_chain(job.seed, chain, width)})
        units = jax.tree.map(lambda _: 1, params)
        fitted = gate.list_undecayed(params)
        trained, gain = self.descend(job, nats, params, units, fitted, stretches)
        gains = {name_of(gate, GATES): round(gain * length, 3)}
        model = dataclasses.replace(model, choices=model.choices | {"gate_gains": gains})
        if trained is None:
            return model
        return dataclasses.replace(model, config=config, params=model.params | trained)
