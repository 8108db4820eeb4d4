"""What `fit` and `grow` share: imitate guessed labels, train by the filter, and calibrate."""

import dataclasses
import os
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from compsmc.data.episodes import Episodes, cut, padded, with_spare_rows
from compsmc.modular.calibration import MOST_EPISODES, with_reference
from compsmc.modular.fitted import FittedModel
from compsmc.modular.labelling.search import Steps
from compsmc.modular.likelihood import make_cues
from compsmc.modular.network import Params
from compsmc.modular.paths import log_joint
from compsmc.modular.recipes import MarginalLikelihood, Recipe, hide_steps
from compsmc.training.loop import TrainingDiverged, train

_STEPS_A_BATCH = 512
_STEPS_TO_LABEL = 40_000
_FEWEST_TO_HOLD_OUT = 20


@dataclasses.dataclass(frozen=True)
class _Imitation(MarginalLikelihood):
    """The joint likelihood of an episode and its guessed labels. It needs no filter."""

    def loss(self, params: Params, key: Array, step: Array, data: Steps) -> Array:  # type: ignore[override]
        pick_key, hide_key = jax.random.split(key)
        index = jax.random.randint(pick_key, (), 0, len(data.lengths))
        ys, inputs, labels, _ = (part[index] for part in data)
        ys = hide_steps(hide_key, ys, self.recipe.hidden_share)
        cues = make_cues(self.config, ys, inputs)
        return -log_joint(self.config, self.held(params), labels, ys, cues) / data.lengths.mean()


class Pieces(NamedTuple):
    """A user's episodes, cut to a length that trains well.

    Attributes:
        training: in random order.
        held_out: to calibrate novelty on. With too few to spare a tenth, the same as `training`.
        whole: whether no episode was cut.
    """

    training: Episodes
    held_out: Episodes
    whole: bool


def split(rng: np.random.Generator, episodes: Episodes, segment_length: float) -> Pieces:
    """Cuts and shuffles `episodes`, and holds some out."""
    pieces = cut(episodes, int(np.clip(4 * segment_length, 64, 512)))
    order = rng.permutation(len(pieces.lengths))
    spared = min(len(order) // 10, MOST_EPISODES)
    parts = (order[spared:], order[:spared]) if spared >= _FEWEST_TO_HOLD_OUT else (order, order)
    training, held_out = (
        pieces._replace(starts=pieces.starts[part], lengths=pieces.lengths[part]) for part in parts
    )
    return Pieces(training, held_out, len(order) == len(episodes.lengths))


def unlabelled(episodes: Episodes) -> Steps:
    """Returns as many of `episodes` as are worth labelling, from the first."""
    length = int(episodes.lengths.max())
    first = np.arange(min(len(episodes.lengths), _STEPS_TO_LABEL // length))
    ys, inputs = padded(episodes, first, length)
    return Steps(ys, inputs, np.full(ys.shape[:2], -1, np.int32), episodes.lengths[first])


def as_episodes(steps: Steps) -> Episodes:
    """Returns `steps` without their labels."""
    count, length = steps.known.shape
    ys, inputs = (x.reshape(count * length, x.shape[-1]) for x in (steps.ys, steps.inputs))
    return Episodes(ys, inputs, np.arange(count, dtype=np.int32) * length, steps.lengths)


def learn(
    model: FittedModel,
    labelled: Steps,
    pieces: Pieces,
    *,
    seed: int,
    num_steps: int,
    method: str = "expand",
    frozen: int = 0,
    checkpoint_dir: str | os.PathLike[str] | None,
    label: str | None,
) -> FittedModel:
    """Trains on `labelled` for two thirds of `num_steps`, and then on `pieces` by the filter.

    The first `frozen` modules stay as they are. `label` names the progress bars, if there are any.
    """
    config, length = model.config, labelled.ys.shape[1]
    episodes, held_out, whole = pieces
    if config.reset and not whole:
        # Cut pieces begin in mid-segment, which such modules cannot do. The labelled ones do not.
        episodes = held_out = as_episodes(labelled)
    imitating = Recipe(
        num_steps=2 * num_steps // 3,
        batch_size=int(np.clip(_STEPS_A_BATCH // length, 4, 32)),
        num_particles=int(np.clip(config.num_modules, 4, 8)),
        method=method,
        learning_rate=5e-3,
        sticky=0.0,
        curriculum=0.0,
        first_switch_cost=0.0 if config.reset else Recipe.first_switch_cost,
        hidden_share=0.25 * config.feedback,
    )
    filtering = dataclasses.replace(
        imitating, num_steps=num_steps - imitating.num_steps, learning_rate=2e-3
    )
    if method == "guided":
        # Where two modules begin alike, every particle may draw the wrong one. The low rate keeps
        # Adam's first steps from spoiling the fit so much that it looks like that.
        lost_nats = 10.0 + 3 * config.output_size
        filtering = dataclasses.replace(filtering, learning_rate=2e-4, lost_nats=lost_nats)
    phases = {
        "start": (_Imitation(config, imitating, length, frozen=frozen), labelled),
        "filter": (
            MarginalLikelihood(config, filtering, length, frozen=frozen),
            with_spare_rows(episodes),
        ),
    }
    for number, (name, (objective, data)) in enumerate(phases.items(), start=1):
        try:
            params, _ = train(
                jax.random.fold_in(jax.random.key(seed), number),
                objective,
                model.params,
                data,
                checkpoint_dir=None if checkpoint_dir is None else Path(checkpoint_dir, name),
                label=label and f"{label} ({name})",
            )
        except TrainingDiverged as error:
            error.last_good = dataclasses.replace(model, params=error.last_good)
            raise
        model = dataclasses.replace(model, params=params)
    return with_reference(model, held_out, seed)
