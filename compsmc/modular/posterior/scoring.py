"""How well a model explains held-out episodes, beside two simpler models."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np
from jax import Array
from tqdm.auto import tqdm

from compsmc.data.annotations import matched_accuracy, numbered
from compsmc.data.arguments import checked_seed
from compsmc.data.episodes import Episodes
from compsmc.data.recordings import Recordings
from compsmc.modular.fitted import FittedModel, take
from compsmc.modular.model.config import gate_of
from compsmc.modular.model.embedding import embed, simplify_config
from compsmc.modular.model.markov import smooth
from compsmc.modular.posterior.chunks import make_batches, run_forward
from compsmc.modular.posterior.decoders.exact import are_markov, pose_chain, score_modules
from compsmc.modular.posterior.decoders.merging import Merging
from compsmc.modular.posterior.inference import OVERFLOW
from compsmc.modular.scaling import Scaling

_REPEATS = (3, 8)
_FRAMES_IN_ALL = 400_000


@dataclasses.dataclass(frozen=True)
class Score:
    """Log-likelihoods in nats a frame, in the data's units, and never tempered.

    Attributes:
        log_likelihood: the model's: exact for an HMM, and else the mean of several filters.
        standard_error: the Monte Carlo error of that mean.
        ar1: that of one AR(1) fitted to the training data, or None if the model holds none.
        ar_hmm: that of the AR-HMM fitted to it, likewise. Both have the model's emissions.
        accuracy: the share of labelled frames with the right module, after one-to-one matching;
            None without labels.
        frames: how many have an observed cell.
    """

    log_likelihood: float
    standard_error: float
    ar1: float | None
    ar_hmm: float | None
    accuracy: float | None
    frames: int


def _sum_nats(
    decoder: Merging, model: FittedModel, episodes: Episodes, keys: Array, label: str | None = None
) -> np.ndarray:
    """Returns [keys] estimates of the log-likelihood of all `episodes`, in the model's units."""
    config, params = model.config, model.params
    count, found = len(episodes.lengths), np.zeros(len(keys))
    exact = decoder.num_particles is None and are_markov(config, episodes).all()
    copies = episodes.select(np.tile(np.arange(count), 1 if exact else len(keys)))
    with tqdm(total=copies.lengths.sum(), desc=label, unit=" frames", disable=not label) as bar:
        if exact:
            densities = score_modules(config, params, episodes, bar.update)
            return found + smooth(*pose_chain(params, episodes), densities)[0].sum(dtype=float)
        for batch in make_batches(config, copies):
            given = decoder.make_filter(config, batch), params, keys[batch.members // count], batch
            for index, increments in run_forward(*given, bar.update)[1].items():
                found[index // count] += increments.sum(dtype=float)
    return found


def score(
    model: FittedModel,
    ys: Any,
    *,
    inputs: Any = None,
    lengths: Any = None,
    groups: Any = None,
    labels: Any = None,
    seed: int = 0,
    num_particles: int | None = None,
    progress: bool = False,
) -> Score:
    """Scores episodes that the model was not trained on.

    Args:
        model: from `fit` or `load`.
        ys, inputs, lengths, groups: as for `infer`.
        labels: the true labels, laid out as `fit`'s anchors. `Recordings` bring their own.
        seed: for the runs of the filter.
        num_particles: as for `infer` under the method "merge", which then scores an HMM too. More
            lessen the error, and with it the downward bias of an estimate's logarithm.
        progress: whether to show progress bars.
    """
    given, episodes, scalings, *_ = take(model, ys, inputs, lengths, groups)
    config, decoder, accuracy, others = model.config, Merging(num_particles), None, {}
    if not (frames := int(np.sum(~np.isnan(episodes.ys).all(axis=1)))):
        raise ValueError("`ys` is empty of observations: every value is NaN.")
    stretch = sum(map(Scaling.stretch, scalings, np.split(given.ys, given.starts[1:])))
    cost = len(episodes.ys) * gate_of(config).histories ** 3
    repeats = int(np.clip(_FRAMES_IN_ALL // cost, *_REPEATS))
    keys = jax.random.split(jax.random.key(checked_seed(seed)), repeats)
    labels = ys.labels if labels is None and isinstance(ys, Recordings) else labels
    if labels is not None:
        truth = numbered("labels", labels, episodes.lengths)[0]
        path = decoder.find_path(config, model.params, episodes, model.tempering)
        accuracy = matched_accuracy(path, truth)
    runs = _sum_nats(decoder, model, episodes, keys, "score" if progress else None)
    if not np.isfinite(runs).all():
        raise ValueError(f"The model finds some of `ys` impossible: {OVERFLOW}")
    for name, chain in (model.baselines or {}).items():
        simple = simplify_config(config, chain)
        baseline = FittedModel(simple, embed(0, simple, chain))
        total = _sum_nats(Merging(), baseline, episodes, keys[:1])[0]
        others[name] = float((total - stretch) / frames)
    return Score(
        log_likelihood=float((runs.mean() - stretch) / frames),
        standard_error=float(runs.std(ddof=1) / math.sqrt(repeats) / frames),
        ar1=others.get("ar1"),
        ar_hmm=others.get("ar_hmm"),
        accuracy=accuracy,
        frames=frames,
    )
