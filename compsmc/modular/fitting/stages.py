"""What a stage of training is, and the optimiser and the rule for stopping that all share."""

import abc
import dataclasses
import math
from collections.abc import Callable, Collection
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array

from compsmc.data.arguments import whole_number
from compsmc.data.episodes import Episodes, cut, episode_rows
from compsmc.modular.fitted import FittedModel
from compsmc.modular.fitting.losses import Stretch
from compsmc.modular.model.records import Params, PyTree
from compsmc.modular.starts.frames import select_frames
from compsmc.training.compiling import compiled
from compsmc.training.loop import TrainingDiverged, train

_MOST_FRAMES, _FRAMES_CHECKED, _HELD_OUT_ONE_IN = 2**18, 8192, 6
_WARM_UP, _PARTS = 6, 8


class Job(NamedTuple):
    """What a stage works on.

    Attributes:
        episodes: S rows, in the model's units. Rows of no episode are held out.
        known: [S] the user's anchors, or -1.
        labels: [S] the start's, or -1.
        certain: whether those are given, or a parse, and not a posterior's best guess.
        seed: as for `fit`.
        folder: for the stage's checkpoints, or None.
        label: names its progress bar, if there is one.
        frozen: how many modules, from the first, stay as they are, with all that they share.
    """

    episodes: Episodes
    known: np.ndarray
    labels: np.ndarray
    certain: bool
    seed: int
    folder: Path | None = None
    label: str | None = None
    frozen: int = 0

    @property
    def labelled(self) -> Episodes:
        """The runs of steps that have a label, over the same rows."""
        rows = (rows := episode_rows(self.episodes))[self.labels[rows] >= 0]
        runs = select_frames(self.episodes, self.labels, rows).episodes
        return self.episodes._replace(starts=np.int32(rows[runs.starts]), lengths=runs.lengths)


class Stage(abc.ABC):
    """One part of a plan's training. A subclass is a frozen dataclass."""

    @abc.abstractmethod
    def run(self, model: FittedModel, job: Job) -> FittedModel:
        """Returns the trained model."""


def cut_rows(seed: int, episodes: Episodes, longest: int) -> tuple[np.ndarray, ...]:
    """Cuts `episodes` into B stretches of one length T up to `longest`, in random order.

    Returns [B, T] their rows, with the last repeated as padding; whether each is real; and whether
    it is `Stretch.counted`.
    """
    usual = min(episodes.lengths.max(), 1.25 * np.quantile(episodes.lengths, 0.8), longest)
    length = _PARTS * math.ceil(min(usual, episodes.lengths.sum() / _HELD_OUT_ONE_IN) / _PARTS)
    pieces, steps = cut(episodes, length), np.arange(length)
    order = np.random.default_rng(seed).permutation(len(pieces.lengths))[: _MOST_FRAMES // length]
    starts, lengths = pieces.starts[order, None], pieces.lengths[order, None]
    warm = np.isin(starts, episodes.starts) | (steps >= np.minimum(_WARM_UP, lengths // 4))
    return starts + np.minimum(steps, lengths - 1), steps < lengths, (steps < lengths) & warm


@dataclasses.dataclass(frozen=True, kw_only=True)
class Descent(Stage):
    """A stage that takes steps of Adam, with gradients clipped to a norm of 1.

    Attributes:
        num_steps: the budget.
        learning_rate, weight_decay: AdamW's.
        decay: whether the rate falls to zero over the second half of the budget.
        averaging: the rate of a running average of the weights, which is the result (Polyak and
            Juditsky 1992). Below 1, any step is as good a place to stop as the end of a decay.
        batch_frames: about how many frames a batch has.
        patience: it stops after this many fiftieths of the budget without a gain on held-out
            stretches, and takes the best weights. None holds out nothing.
        last_share: it then goes on, on all stretches, for this share of the steps so far.
        least_gain: it changes nothing unless those stretches gain more than two standard errors,
            and this many nats a frame. None takes any result.
    """

    num_steps: int = 1500
    learning_rate: float = 1e-2
    decay: bool = False
    averaging: float = 0.015
    weight_decay: float = 0.6
    batch_frames: int = 1024
    patience: int | None = 8
    last_share: float = 0.3
    least_gain: float | None = 0.0

    def __post_init__(self) -> None:
        whole_number("num_steps", self.num_steps)

    def optimizer(self) -> optax.GradientTransformation:
        """Returns the optimiser, without the running average."""
        rate, level = self.learning_rate, self.num_steps // 2
        falling = optax.cosine_decay_schedule(rate, self.num_steps - level, 1e-3)
        rates = (lambda step: falling((step - level).clip(0))) if self.decay else rate
        steps = optax.adamw(rates, b2=0.999 if self.decay else 0.99, weight_decay=self.weight_decay)
        return optax.chain(optax.clip_by_global_norm(1.0), steps)

    def descend(
        self,
        job: Job,
        nats: Callable[..., Array],
        params: Params,
        units: Params,
        fitted: Collection[str],
        stretches: Stretch,
    ) -> tuple[Params | None, float]:
        """Returns trained `params`, or None if they gain too little; and their held-out gain.

        Args:
            job: the data's seed, folder and label.
            nats: hashable, and otherwise as a loss without its config.
            params: where to begin.
            units: broadcast to `params`: the size of a step in each, and 0 to hold it fixed.
            fitted: under these names weights decay to where they begin, and elsewhere to 0.
            stretches: [B, T, ...] in random order.
        """

        def split(path: Any, value: Any, unit: Any) -> Any:
            stays = (unit == 0) | any(getattr(name, "key", None) in fitted for name in path)
            return np.float32(value * stays), np.float32(value * ~stays / (unit + (unit == 0)))

        both = jax.tree.map_with_path(split, params, units := jax.tree.map(np.float32, units))
        origin, change = jax.tree.transpose(jax.tree.structure(params), None, both)
        (count, length), frames = stretches.counted.shape, stretches.counted.sum(axis=1).mean()
        objective = _Objective(self, nats, int(np.clip(self.batch_frames // length, 2, 32)))
        spared = min(count // _HELD_OUT_ONE_IN, max(_FRAMES_CHECKED // length, 8))
        spared = 0 if self.patience is None else spared
        held_out = jax.tree.map(lambda x: x[count - spared :], stretches)

        def run(name: str, change: Params, count: int, **options: Any) -> Any:
            data = _Data(origin, units, stretches, np.int32(count), np.float32(frames))
            options |= {"checkpoint_dir": job.folder and job.folder / name, "label": job.label}
            key = jax.random.fold_in(jax.random.key(job.seed), count)
            try:
                return train(key, objective, (change, change), data, small=True, **options)
            except TrainingDiverged as error:
                error.last_good = _move(origin, units, error.last_good[0])
                raise

        def measure(change: Params) -> np.ndarray:
            return np.asarray(_measure(nats, _move(origin, units, change), held_out))

        if not spared:
            return _move(origin, units, run("all", change, count)[0][1]), 0.0
        before = measure(change)
        (_, best), log = run(
            *("kept", change, count - spared),
            monitor=lambda both: {"held_out": float(measure(both[1]).sum())},
            patience=self.patience,
        )
        # Parts of stretches stand for independent samples.
        gains = (before - measure(best)).reshape(-1, length // _PARTS if spared < 16 else length)
        gain, error = gains.sum(), math.sqrt(len(gains)) * gains.sum(axis=1).std(ddof=1)
        share = float(gain / held_out.counted.sum())
        if self.least_gain is not None and not (gain > 2 * error and share > self.least_gain):
            return None, share
        if entries := math.ceil(self.last_share * (1 + np.argmin([x["held_out"] for x in log]))):
            (_, best), _ = run("all", best, count, stop=lambda log: len(log) >= entries)
        return _move(origin, units, best), share


class _Data(NamedTuple):
    """The weights are `origin + units * change`. Training takes the first `count` stretches."""

    origin: Params
    units: Params
    stretches: Stretch
    count: Any
    frames: Any


def _move(origin: Params, units: Params, change: Params) -> Params:
    return jax.tree.map(lambda a, b, c: a + b * c, origin, units, change)


@compiled("nats")
def _measure(nats: Callable[..., Array], params: Params, stretches: Stretch) -> Array:
    """Returns [B, T] the counted nats of `stretches` [B, T, ...]."""
    each = jax.vmap(lambda stretch: nats(params, jax.random.key(0), stretch, 1))(stretches)
    return jax.numpy.where(stretches.counted, each, 0)


@dataclasses.dataclass(frozen=True)
class _Objective:
    """For the training loop. Its parameters are a change, and the running average of that."""

    stage: Descent
    nats: Callable[..., Array]
    batch_size: int

    @property
    def num_steps(self) -> int:
        return self.stage.num_steps

    def optimizer(self) -> optax.GradientTransformation:
        inner = self.stage.optimizer()

        def update(gradient: PyTree, state: PyTree, both: Any = None) -> PyTree:
            step, state = inner.update(gradient[0], state, both[0])
            after = optax.apply_updates(both[0], step)
            average = optax.incremental_update(after, both[1], self.stage.averaging)
            return (step, optax.tree.sub(average, both[1])), state

        return optax.GradientTransformation(lambda both: inner.init(both[0]), update)

    def loss(self, params: PyTree, key: Array, step: Array, data: _Data) -> Array:
        pick_key, own_key = jax.random.split(key)
        index = jax.random.randint(pick_key, (), 0, data.count)
        stretch = jax.tree.map(itemgetter(index), data.stretches)
        params = _move(data.origin, data.units, params[0])
        nats = self.nats(params, own_key, stretch, step / self.num_steps)
        return nats.sum(where=stretch.counted) / data.frames
