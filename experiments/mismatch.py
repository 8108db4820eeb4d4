"""Too many modules, too few, and tasks from elsewhere: Figure A1 of the task-inference paper.

Panels a, b and e show `fit`'s models. A random permutation is drawn anew for each episode. Random
switching has a probability of 0.25 a step, which is as often as real tasks switch.
"""

import dataclasses
import itertools
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure, FigureBase
from scipy.stats import kstest

import compsmc
from compsmc.data import rules

from . import figures, models, scoring
from .harness import Record, checkpoint_dir, markdown, worst_seeds
from .workers import side_by_side

_SIZES = {"eight": 8, "six": 6, "four": 4}
_STRANGERS = ("permutations", "switching")
_BARS = {
    "eight_correlation": (">=", 0.99),
    "eight_spare_share": ("<=", 0.01),
    **{f"{name}_auroc": (">=", 0.99) for name in _STRANGERS},
    **{f"{name}_novelty_auroc": (">=", 0.99) for name in _STRANGERS},
}


@dataclasses.dataclass(frozen=True)
class Config:
    """A seed draws the split of the tasks, the episodes, the initial weights and the strangers."""

    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)
    recipe: str = "default"
    steps: int | None = None
    training_episodes: int = 50_000
    test_episodes: int = 256


def random_permutations(rng: np.random.Generator, tasks: np.ndarray) -> rules.Labelled:
    """Returns an episode of each of `tasks`, with random permutations in the shifts' place."""
    paths, size = rules.unroll(tasks, rules.DURATIONS)[0], models.SIZE
    orders = rng.permuted(np.tile(np.arange(size), (len(tasks) * size, 1)), axis=1)
    own = paths + (paths >= 0) * size * np.arange(len(tasks))[:, None]
    return rules.along(rng, own, np.eye(size)[orders])


def random_switching(rng: np.random.Generator, lengths: np.ndarray) -> rules.Labelled:
    """Returns episodes of the usual shifts, which switch as often as usual but at random steps."""
    shape = len(lengths), 3 * int(rules.DURATIONS.max())
    jumps = rng.integers(1, models.SIZE, shape) * (rng.random(shape) < 1 / rules.DURATIONS.mean())
    paths = (rng.integers(models.SIZE, size=(shape[0], 1)) + jumps.cumsum(axis=1)) % models.SIZE
    return rules.along(rng, np.where(np.arange(shape[1]) < lengths[:, None], paths, -1))


def _modules(
    name: str, model: compsmc.FittedModel, truth: rules.Labelled, options: Record
) -> tuple[Record, Record]:
    """Scores the modules, and returns them in the order of the operations, spare ones last."""
    found, results = models.recovery(model), models.solve(model, truth, **options)
    spare = np.setdiff1d(np.arange(model.config.num_modules), found.matching)
    steps = np.concatenate([result.path[1:] for result in results])
    row: Record = {f"{name}_correlation": float(np.nanmin(found.agreement))}
    if len(spare):
        row[f"{name}_spare_share"] = float(np.isin(steps, spare).mean())
    else:
        row[f"{name}_shifts"] = np.flatnonzero(found.matching >= 0).tolist()
    row[f"{name}_accuracy"] = models.accuracy(results, truth, found.matching)
    # An operation without a module has -1, which picks this padding.
    order = np.concatenate([found.matching, spare])
    patterns = np.pad(found.patterns, ((0, 1), (0, 0), (0, 0)), constant_values=np.nan)
    transitions = np.pad(found.transitions, ((0, 0), (0, 1), (0, 1)), constant_values=np.nan)
    drawing = patterns[order].tolist(), transitions[:, order][..., order].tolist()
    return row, {name: drawing}


def _strangers(
    model: compsmc.FittedModel, cases: dict[str, rules.Labelled], options: Record
) -> tuple[Record, Record]:
    results = {name: models.solve(model, data, **options) for name, data in cases.items()}
    nats = {name: [r.log_likelihood / len(r.path) for r in x] for name, x in results.items()}
    novelty = {name: [r.novelty for r in x] for name, x in results.items()}
    row = {f"{name}_auroc": scoring.auroc(nats["test"], nats[name]) for name in _STRANGERS}
    for name in _STRANGERS:
        row[f"{name}_novelty_auroc"] = scoring.auroc(novelty[name], novelty["test"])
    for name in ("test", "sparse"):
        row[f"{name}_false_alarms"] = float(np.mean(np.greater(novelty[name], 0.95)))
        row[f"{name}_distance_from_uniform"] = float(kstest(novelty[name], "uniform").statistic)
    return row, {"nats": nats, "novelty": novelty}


def _one_model(
    config: Config, out: Path, name: str, by_fit: bool, seed: int
) -> tuple[Record, Record]:
    rng, number = np.random.default_rng(seed), _SIZES[name]
    training, test = rules.split_tasks(rng)
    data = rules.episodes(rng, rng.choice(training, config.training_episodes))
    tasks = models.in_turn(test, config.test_episodes)
    truth = rules.episodes(rng, tasks)
    cases = {
        "test": truth,
        "sparse": rules.sparsify(rng, truth),
        "permutations": random_permutations(rng, tasks),
        "switching": random_switching(rng, truth.lengths),
    }
    path = out / f"{name}{'-by-fit' * by_fit}{seed}.safetensors"
    where, options = (path, checkpoint_dir(config, out)), {"seed": seed}
    if by_fit:
        model = models.fit(seed, data, *where, config.steps, num_modules=number)
    else:
        plan = models.rule_plan(config.recipe, config.steps, short=name != "six")
        particles = max(plan.recipe.num_particles, number)
        plan = plan.changed(num_modules=number, num_particles=particles)
        model, options = models.learn(plan, seed, data, *where)[0], options | plan.inference
    if name != "six":
        return _modules(name, model, truth, options)
    if not by_fit:
        familiar = rules.episodes(rng, rng.choice(training, config.test_episodes))
        model = compsmc.calibrate(model, **models.unlabelled(familiar), seed=seed)
    return _strangers(model, cases, options)


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Trains the paper's architecture with 8, 6 and 4 modules, by the likelihood alone.

    By default the claims and pictures for 8 and 6 are of `compsmc.fit`, which users get, and the
    figures of the paper's architecture stand beside them as `plain_...`.
    """
    fitted = ("eight", "six") if config.recipe == "default" else ()
    kinds = [(name, True) for name in fitted] + [(name, False) for name in _SIZES]
    done = side_by_side(
        [partial(_one_model, config, out, *k, s) for k in kinds for s in config.seeds]
    )
    seeds: list[Record] = [{"seed": seed} for seed in config.seeds]
    drawings: Record = {}
    for ((name, by_fit), row), (scores, drawing) in zip(
        itertools.product(kinds, seeds), done, strict=True
    ):
        prefix = "plain_" if name in fitted and not by_fit else ""
        row |= {prefix + figure: value for figure, value in scores.items()}
        drawings = drawing | drawings
    return {"seeds": seeds, "claims": worst_seeds(seeds, _BARS)}, drawings


def table(metrics: Record) -> str:
    """One column a seed."""
    rows = metrics["seeds"]
    return markdown(
        [
            {"figure": name} | {f"seed {row['seed']}": row[name] for row in rows}
            for name in list(rows[0])[1:]
        ]
    )


def _likelihoods(data: Record, panel: FigureBase) -> None:
    labels = {
        "test": "held-out tasks",
        "permutations": "random permutations",
        "switching": "random switching",
        "sparse": "held-out tasks, sparse",
    }
    far, near, ranks = panel.subplots(1, 3)
    colours, nats = {name: f"C{place}" for place, name in enumerate(labels)}, data["nats"]
    for axes, names in ((far, ["permutations"]), (near, ["switching", "test"])):
        edges = np.histogram_bin_edges(np.concatenate([nats[name] for name in names]), 50)
        for name in names:
            axes.hist(nats[name], edges, color=colours[name], alpha=0.8, label=labels[name])
        axes.set(xlabel="log-likelihood a step", ylabel="episodes")
        axes.locator_params(axis="x", nbins=4)
        axes.legend(frameon=False, fontsize=8, loc="upper left")
    for name, label in labels.items():
        ranks.ecdf(data["novelty"][name], color=colours[name], label=label)
    ranks.plot([0, 1], [0, 1], ":", color="0.5", label="calibrated")
    ranks.set(xlabel="novelty", ylabel="share of episodes below")
    ranks.legend(frameon=False, fontsize=8)


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """The first seed's models."""
    rows = [
        (
            2.5,
            figures.Panel(
                f"{name.title()} modules", 6.2, partial(figures.operations, data[name][0])
            ),
            figures.Panel("Their transitions", 4.8, partial(figures.transitions, data[name][1])),
        )
        for name in ("eight", "four")
    ]
    last = figures.Panel("Tasks from elsewhere", 11, partial(_likelihoods, data))
    return figures.compose("figureA1", *rows, (2.8, last))
