"""The recomp paper's three disputed claims, under the settings of its authors' published code.

That code has no biases, trains for 200 epochs on the tablet's own samples scaled by the largest
step, takes 2,000 rounds of recomp at a rate of 0.001, and scores the steps by an L1 DTW. Here
letters of over 64 samples are left out, and classification has our rate of 0.01.
"""

import dataclasses
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist

from compsmc import recomp
from compsmc.recomp.fitting import Drawing
from compsmc.recomp.generator import Generator, Params, initial_params
from compsmc.recomp.losses import misfit
from compsmc.recomp.targets import Targets, gather
from compsmc.training.loop import train

from . import handwriting
from .handwriting import KNOWN, NEW, listed, spread
from .harness import Record, by_seed, checkpoint_dir, markdown, worst_seeds
from .workers import side_by_side

_RATE = 0.001
_EPOCHS = 200
_INPUTS = 62  # the set's symbols, which bound the first layer's initial weights
_LONGEST = 64  # samples. 4% of the letters have more, and would triple the padding.
_WIDE = 3.0
_NOISES = np.linspace(0.009, 0.15, 7)
_ROWS = {
    "target": "shown once",
    "trained": "trained, with recomp",
    "unadapted": "trained, without",
    "untrained": "untrained, with recomp",
    "wide": "the same, 3 times as wide",
}
_BARS = {
    "trained_over_untrained": ("<=", 0.5),
    "trained_over_wide": ("<=", 0.5),
    "untrained_over_unadapted": (">=", 1),
    "variants": (">=", 88 / 91),
}


@dataclasses.dataclass(frozen=True)
class Config:
    """A seed draws the test writers and the initial weights. `steps` replaces the 200 epochs."""

    seeds: tuple[int, ...] = (0, 1)
    steps: int | None = None
    test_writers: int = 10
    shown_writers: int = 2
    recomp_steps: int = 2000
    classifying_steps: int = 10_000


def raw_steps(strokes: list[np.ndarray]) -> np.ndarray:
    """Returns [T, 2] the moves between the tablet's samples, from a zero, over the largest."""
    points = np.concatenate(strokes)
    moves = np.diff(points, axis=0, prepend=points[:1])
    return moves / np.abs(moves).max()


def l1_dtw(first: np.ndarray, second: np.ndarray) -> float:
    """Returns the least sum of L1 distances along a monotone alignment of [T, D] and [S, D]."""
    costs = cdist(first, second, "cityblock")
    row = costs[0].cumsum()
    for cost in costs[1:]:
        entered, along = np.minimum(row, np.append(np.inf, row[:-1])) + cost, cost.cumsum()
        row = np.minimum.accumulate(entered - along) + along
    return float(row[-1])


def _unbiased(params: Params) -> Params:
    return params | {
        x: params[x] | {"bias": jnp.zeros_like(params[x]["bias"])} for x in ("input", "readout")
    }


@dataclasses.dataclass(frozen=True)
class _Unbiased(Drawing):
    """No biases and no clipping, and every sample of a batch counts alike."""

    def optimizer(self) -> optax.GradientTransformation:
        return optax.adam(self.learning_rate)

    def loss(self, params: Params, key: Array, step: Array, data: tuple[Targets, Array]) -> Array:
        index = jax.random.randint(key, (), 0, len(data[1]))
        target, concept = jax.tree.map(lambda x: x[index], data)
        error = misfit(self.cell, _unbiased(params), params["concepts"]["kernel"][concept], target)
        return error * target.lengths / _LONGEST


@partial(jax.jit, static_argnames="cell")
def _adapted(cell: Generator, params: Params, codes: Array, shots: Targets, epochs: int) -> Array:
    """Returns `codes` [B, code_size] after recomp.

    The authors show the 13 letters in turn to one Adam. So each code coasts for 12 steps between
    its gradients, and moves about 3.6 times as far as the rate suggests.
    """
    adam = optax.adam(_RATE)
    slopes = jax.vmap(jax.grad(partial(misfit, cell, params)))

    def step(carry: Any, gradient: Array) -> tuple[Any, None]:
        move, state = adam.update(gradient, carry[1])
        return (carry[0] + move, state), None

    def epoch(_: Array, carry: Any) -> Any:
        turns = jnp.zeros((len(NEW), *codes.shape)).at[0].set(slopes(carry[0], shots))
        return lax.scan(step, carry, turns)[0]

    return lax.fori_loop(0, epochs, epoch, (codes, adam.init(codes)))[0]


def _one_seed(config: Config, out: Path, seed: int) -> tuple[Record, Record]:
    split = handwriting.letters(seed, config.test_writers)
    training, test = (
        x[[sum(map(len, strokes)) <= _LONGEST for strokes in x.strokes]] for x in split[:2]
    )
    shots = handwriting.one_each(np.random.default_rng(seed), test)
    writers, counts = np.unique(shots.writers, return_counts=True)
    shots = shots.where(writers=writers[counts == len(NEW)][: config.shown_writers])
    shown = [*map(raw_steps, shots.strokes)]
    targets, known = gather(shown), gather([*map(raw_steps, training.strokes)])
    concepts = np.unique(training.labels, return_inverse=True)[1].astype(np.int32)

    cell, (init_key, code_key, train_key) = Generator(), jax.random.split(jax.random.key(seed), 3)
    shape, bound = (len(KNOWN) + len(shown), cell.code_size), _INPUTS**-0.5
    old, new = jnp.split(jax.random.uniform(code_key, shape, float, -bound, bound), [len(KNOWN)])
    start = _unbiased(initial_params(cell, 1, init_key)) | {"concepts": {"kernel": old}}
    steps = config.steps or _EPOCHS * len(training) // Drawing.batch_size
    trained, _ = train(
        *(train_key, _Unbiased(cell, steps, _RATE, augment=False), start, (known, concepts)),
        checkpoint_dir=checkpoint_dir(config, out) / f"seed{seed}",
        label=f"seed {seed}",
    )

    names = (*KNOWN, *NEW, *handwriting.numbered(len(shown) - len(NEW)))
    usual = np.bincount(concepts, known.lengths) / np.bincount(concepts)
    lengths = np.append(usual.round(), targets.lengths).astype(np.int32)

    def after_recomp(params: Params, epochs: int) -> recomp.Model:
        codes = np.vstack(
            [params["concepts"]["kernel"], _adapted(cell, params, new, targets, epochs)]
        )
        return recomp.Model(cell, params | {"concepts": {"kernel": codes}}, names, lengths, 1.0)

    models = {
        "trained": after_recomp(trained, config.recomp_steps),
        "unadapted": after_recomp(trained, 0),
        "untrained": after_recomp(start, config.recomp_steps),
        "wide": after_recomp(jax.tree.map(lambda x: _WIDE * x, start), config.recomp_steps),
    }
    row, pictures = {}, {"target": listed(shown[: len(NEW)])}
    for name, model in models.items():
        drawn = [x[:, :2] for x in recomp.draw(model, names[len(KNOWN) :])]
        row[f"{name}_dtw"] = float(np.mean([*map(l1_dtw, drawn, shown)]))
        row[f"{name}_ndtw"] = float(recomp.ndtw(drawn, shown).mean())
        pictures[name] = listed(drawn[: len(NEW)])
    for pair in ("trained untrained", "trained wide", "untrained unadapted"):
        one, other = pair.split()
        row[f"{one}_over_{other}"] = row[f"{one}_dtw"] / row[f"{other}_dtw"]
    return row | {"variants": _recognised(config, seed, models["trained"])}, pictures


def _recognised(config: Config, seed: int, model: recomp.Model) -> float:
    """Returns the share of the first writer's 91 variants that descent on the input names."""
    count = len(KNOWN + NEW)
    first = {"concepts": {"kernel": model.params["concepts"]["kernel"][:count]}}
    model = recomp.Model(
        model.cell, model.params | first, model.names[:count], model.lengths[:count], model.scale
    )
    variants = [x for some in recomp.variants(model, NEW, noise=_NOISES, seed=seed) for x in some]
    found = recomp.classify(model, variants, num_steps=config.classifying_steps)
    return float(np.mean(found == np.repeat(list(NEW), len(_NOISES))))


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """The claims are the paper's. "Cannot" is read as at least twice the trained model's DTW."""
    recomp.digilets()  # any download happens once, here
    results = side_by_side([partial(_one_seed, config, out, seed) for seed in config.seeds])
    seeds, pictures = by_seed(config.seeds, results)
    return {"seeds": seeds, "claims": worst_seeds(seeds, _BARS)}, pictures


def table(metrics: Record) -> str:
    """Each figure's mean and range over the seeds."""
    seeds = metrics["seeds"]
    return markdown([{"figure": x, "mean (range)": spread(seeds, x)} for x in list(seeds[0])[1:]])


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """One writer's n-z, as each generator draws them."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    for row, (name, title) in zip(
        figure.subplots(len(_ROWS), len(NEW)), _ROWS.items(), strict=True
    ):
        for axes, steps in zip(row, data[name], strict=True):
            axes.plot(*np.cumsum(steps, axis=0).T, color="tab:blue" if name == "target" else "k")
            axes.set_aspect("equal", "datalim")
            axes.set_axis_off()
        row[0].text(-0.1, 0.5, title, ha="right", va="center", transform=row[0].transAxes)
    return {"authors": figure}
