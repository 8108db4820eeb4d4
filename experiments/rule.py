"""Rule learning and one-shot inference: Figure 2 of the task-inference paper."""

import dataclasses
import functools
import warnings
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import compsmc
from compsmc import modular
from compsmc.data import rules
from compsmc.data.episodes import gather
from compsmc.modular.fitted import in_model_units
from compsmc.modular.network import Params
from compsmc.modular.paths import run_freely
from compsmc.modular.recipes import PAPER, MarginalLikelihood, Recipe
from compsmc.training.checkpoints import Log
from compsmc.training.loop import train

from . import scoring
from .harness import Record, checkpoint_dir, claim, markdown
from .rule_figures import draw

__all__ = ["Config", "draw", "limits", "run", "table"]

_SIZE = rules.NUM_OPERATIONS
_ARCHITECTURE = modular.Config(num_modules=_SIZE, output_size=_SIZE, input_size=_SIZE)
_BARS = {
    "module_accuracy": (">=", 0.99),
    "gating_accuracy": (">=", 0.98),
    "dense_accuracy": (">=", 0.995),
    "sparse_accuracy": (">=", 0.98),
    "long_sparse_accuracy": (">=", 0.95),
    "dense_nmse": ("<=", 0.001),
}


@dataclasses.dataclass(frozen=True)
class Config:
    """A seed draws the split of the tasks, the episodes, the initial weights and the batches."""

    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)
    recipe: str = "default"
    steps: int | None = None
    training_episodes: int = 50_000
    test_episodes: int = 256
    segment_length: float = 4


@jax.jit
def _probe(params: Params) -> tuple[Array, Array]:
    """Returns the modules' operations [N, D, D] and the gate's transitions [5, N, N]."""

    def operation(module: Array, unit: Array) -> Array:
        # The first input sets y_1 to the unit vector, and the second step has no input.
        inputs = jnp.stack([unit, jnp.zeros_like(unit)])
        return modular.generate(_ARCHITECTURE, params, jnp.full(2, module), inputs)[1]

    def transitions(module: Array) -> Array:
        steps = int(rules.DURATIONS.max()) + 1
        seen = run_freely(_ARCHITECTURE, params, jnp.full(steps, module), jnp.zeros((steps, _SIZE)))
        return jnp.exp(seen.log_gate[1:])

    modules, units = jnp.arange(_SIZE), jnp.eye(_SIZE)
    operations = jax.vmap(jax.vmap(operation, (None, 0)), (0, None))(modules, units)
    return operations, jax.vmap(transitions, out_axes=1)(modules)


def _recovery(params: Params) -> tuple[np.ndarray, Record, Record]:
    """Matches modules to operations. Returns the matching, the accuracies, and the probes."""
    operations, transitions = jax.device_get(_probe(params))
    agreement = np.array([[scoring.correlation(o, s) for o in operations] for s in rules.shifts()])
    matching = scoring.best_matching(agreement)
    transitions = transitions[:, matching][:, :, matching]
    accuracies = {
        "module_accuracy": float(agreement[np.arange(_SIZE), matching].mean()),
        "gating_accuracy": scoring.correlation(transitions, rules.transitions()),
    }
    probes = {"operations": operations[matching].tolist(), "transitions": transitions.tolist()}
    return matching, accuracies, probes


def _infer(params: Params, data: rules.Labelled, **options: Any) -> list[compsmc.Inference]:
    model = compsmc.FittedModel(_ARCHITECTURE, params)
    return compsmc.infer(model, data.ys, inputs=data.inputs, lengths=data.lengths, **options)


def _monitor(data: rules.Labelled, params: Params) -> dict[str, float]:
    predictions = [result.prediction for result in _infer(params, data, num_particles=16)]
    return {"nmse": scoring.normalised_error(predictions, data.ys), **_recovery(params)[1]}


def _learn(
    config: Config, recipe: Recipe, seed: int, data: rules.Labelled, out: Path
) -> tuple[Params, Log]:
    """Trains one seed on unlabelled episodes, and saves its model."""
    init_key, train_key = jax.random.split(jax.random.key(seed))
    model = compsmc.FittedModel(_ARCHITECTURE, modular.init(init_key, _ARCHITECTURE))
    path = out / f"seed{seed}.safetensors"
    try:
        params, log = train(
            train_key,
            MarginalLikelihood(_ARCHITECTURE, recipe, data.ys.shape[1], config.segment_length),
            model.params,
            in_model_units(model, gather(data.ys, data.inputs, data.lengths)),
            monitor=functools.partial(_monitor, rules.Labelled(*(x[:32] for x in data))),
            checkpoint_dir=checkpoint_dir(config, out) / f"seed{seed}",
            label=f"seed {seed}",
        )
    except compsmc.TrainingDiverged as error:
        compsmc.save(dataclasses.replace(model, params=error.last_good), path)
        raise compsmc.TrainingDiverged(f"Seed {seed}: {error} The model is in {path}.") from error
    compsmc.save(dataclasses.replace(model, params=params), path)
    return params, log


def _test(
    rng: np.random.Generator, params: Params, tasks: np.ndarray, count: int, **options: Any
) -> tuple[Record, Record]:
    """Returns the figures for `count` episodes of held-out `tasks`, and the first as examples."""
    matching, figures, pictures = _recovery(params)
    dense = rules.episodes(rng, tasks[np.arange(count) % len(tasks)])
    long = rules.episodes(rng, rules.chain_tasks(rng, tasks, count, links=4))
    cases = {
        "dense": (dense, dense),
        "sparse": (dense, rules.sparsify(rng, dense)),
        "long_sparse": (long, rules.sparsify(rng, long)),
    }
    for name, (truth, shown) in cases.items():
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "After a gap")  # the accuracy counts those episodes
            results = _infer(params, shown, **options)
        paths = [result.path for result in results]
        figures[f"{name}_accuracy"] = scoring.path_accuracy(paths, truth.paths, matching)
        figures[f"{name}_nmse"] = scoring.normalised_error(
            [r.prediction for r in results], truth.ys
        )
        steps = truth.lengths[0]
        pictures[name] = {
            "target": truth.ys[0, :steps].tolist(),
            "observed": (~np.isnan(shown.ys[0, :steps, 0])).tolist(),
            "true_path": truth.paths[0, :steps].tolist(),
            "prediction": results[0].prediction.tolist(),
            "filtered": results[0].filtered[:, matching].tolist(),
            "path": np.argsort(matching)[paths[0]].tolist(),
        }
    return figures, pictures


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Trains and tests each seed."""
    recipe, options = Recipe(), {}
    if config.recipe == "paper":
        recipe, options = PAPER, {"method": "bootstrap", "num_particles": PAPER.num_particles}
    if config.steps is not None:
        recipe = dataclasses.replace(recipe, num_steps=config.steps)

    seeds, drawings = [], []
    for seed in config.seeds:
        rng = np.random.default_rng(seed)
        training_tasks, test_tasks = rules.split_tasks(rng)
        data = rules.episodes(rng, rng.choice(training_tasks, config.training_episodes))
        params, log = _learn(config, recipe, seed, data, out)
        figures, pictures = _test(
            rng, params, test_tasks, config.test_episodes, seed=seed, **options
        )
        seeds.append({"seed": seed, **figures})
        drawings.append({"curves": log, **pictures})

    claims = [
        claim(
            f"{name}, worst seed", (min if sign == ">=" else max)(s[name] for s in seeds), sign, bar
        )
        for name, (sign, bar) in _BARS.items()
    ]
    settings = {"training": dataclasses.asdict(recipe), "inference": options}
    return {"config": settings, "seeds": seeds, "claims": claims}, {"seeds": drawings}


def limits(config: Config) -> Record:
    """The default run's budget on 2 cores."""
    usual = config.recipe == "default" and config.steps is None and len(config.seeds) <= 5
    return {"wall_seconds": 600, "peak_gigabytes": 4} if usual else {}


def table(metrics: Record) -> str:
    """One row a seed."""
    return markdown([{name: row[name] for name in ("seed", *_BARS)} for row in metrics["seeds"]])
