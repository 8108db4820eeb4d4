"""The recomp paper's appendix, and 20-way one-shot classification, on Omniglot's strokes.

Training is 3,000 steps, or 500 epochs under `recipe="paper"`. Recomp takes 2,000 steps at a rate of
0.03. Korean stands in for Burmese unless the full archives are present.

The classifier is trained on Balinese, Greek, Korean and Latin. A seed has 30 runs from Early
Aramaic, Katakana and Sanskrit, each with one writer's drawings as examples and another's as
questions. Omniglot's 20 official runs are not in the stroke archives.
"""

import dataclasses
import itertools
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure, FigureBase
from scipy import stats

from compsmc import recomp
from compsmc.data.handwriting.sets import has_full_omniglot
from compsmc.plot.handwriting import sheet

from . import figures, handwriting
from .baselines.neighbours import by_dtw, by_hausdorff
from .handwriting import listed, regenerate, spread
from .harness import Record, by_seed, checkpoint_dir, claim, markdown, worst_seeds
from .workers import side_by_side

_BURMESE, _STAND_IN = "Burmese_(Myanmar)", "Korean"
_TRAINED_ON = ("Balinese", "Greek", "Korean", "Latin")
_CLASSIFIED = ("Early_Aramaic", "Japanese_(katakana)", "Sanskrit")
_RATE = 0.03  # beat 0.01 and 0.1 on the first half of Balinese
_WAYS = 20
_SHOWN = 12
_BALINESE = "Balinese, second half"
_METHODS = ("improved", "DTW", "centred DTW", "modified Hausdorff")


@dataclasses.dataclass(frozen=True)
class Config:
    """A seed draws the writers whose drawings are shown, the runs and the initial weights."""

    seeds: tuple[int, ...] = (0, 1, 2, 3)
    recipe: str = "default"
    steps: int | None = None
    recomp_steps: int = 2000
    shown_writers: int = 3
    runs: int = 30


def _short(alphabet: str) -> str:
    return alphabet.split("_(")[0]


def _plans(third: str) -> dict[str, list[str]]:
    """Returns what each generator is trained on, and what it then learns by recomp."""
    plans = {f"{x}, first half": [f"{x}, second half"] for x in ("Greek", "Balinese", third)}
    return plans | {third: [_BALINESE], "Latin": [_BALINESE, "Greek"], "Greek": [_BALINESE]}


def _part(name: str) -> recomp.Drawings:
    """Returns an alphabet, or the half of its characters that `name` says."""
    alphabet, _, half = name.partition(", ")
    alphabet = _BURMESE if alphabet == _short(_BURMESE) else alphabet
    drawings = recomp.omniglot(alphabet, full=has_full_omniglot())
    first, second = np.array_split(np.unique(drawings.labels), 2)
    return drawings.where({"first half": first, "second half": second}.get(half))


def _transfer(
    config: Config, out: Path, source: str, targets: list[str], kind: str, seed: int
) -> tuple[Record, Record]:
    if kind == "untrained":
        model = recomp.fit(_part(source), improved=False, num_steps=0, seed=seed)
    else:
        path = out / f"{kind}-{source.replace(', ', '-').replace(' ', '-')}{seed}.safetensors"
        where, improved = (path, checkpoint_dir(config, out)), kind == "improved"
        model = handwriting.train(
            _part(source), None, config, *where, improved=improved, epochs=500, seed=seed
        )
    row, pictures = {}, {}
    for target in targets:
        rng, every = np.random.default_rng(seed), _part(target)
        writers = rng.choice(np.unique(every.writers), config.shown_writers, replace=False)
        shots = handwriting.one_each(rng, every.where(writers=writers))
        rate = None if kind == "improved" else _RATE
        drawn = regenerate(model, shots, config.recomp_steps, learning_rate=rate)
        name = f"{source} to {target}" + ("" if kind == "paper" else f" ({kind})")
        row[name] = float(recomp.ndtw(drawn, shots).mean())
        pictures[name] = listed(drawn[:_SHOWN]), listed(shots[:_SHOWN].steps())
    return row, pictures


def _classification(config: Config, out: Path, seed: int) -> tuple[Record, Record]:
    """A run shows 20 characters of one alphabet by one writer, and asks about another writer's."""
    rng, full = np.random.default_rng(seed), has_full_omniglot()
    where = out / f"improved-background{seed}.safetensors", checkpoint_dir(config, out)
    background = recomp.omniglot(_TRAINED_ON, full=full)
    model = handwriting.train(background, None, config, *where, improved=True, epochs=0, seed=seed)
    alphabets, hits = [recomp.omniglot(name, full=full) for name in _CLASSIFIED], []
    for alphabet in itertools.islice(itertools.cycle(alphabets), config.runs):
        characters = rng.choice(np.unique(alphabet.labels), _WAYS, replace=False)
        shots, queries = (
            alphabet.where(characters, [writer])
            for writer in rng.choice(np.unique(alphabet.writers), 2, replace=False)
        )
        learned = recomp.learn(model, shots, num_steps=config.recomp_steps // 20)
        nearest = [by_dtw(queries.steps(), shots.steps(), centred) for centred in (False, True)]
        guesses = [shots.labels[x] for x in (*nearest, by_hausdorff(queries, shots))]
        hits.append([recomp.classify(learned, queries, shots.labels), *guesses] == queries.labels)
    return dict(zip(_METHODS, np.mean(hits, axis=(0, 2)).tolist(), strict=True)), {}


def _order(third: str) -> list[str]:
    """Returns the transfers to Balinese, from the paper's best to its worst."""
    return [f"{x} to {_BALINESE}" for x in ("Balinese, first half", third, "Latin", "Greek")]


def _interval(values: list[float]) -> float:
    """Returns half the width of the mean's 95% interval; NaN for one value."""
    return float(stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)) if values[1:] else np.nan


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Trains a generator on each alphabet and half, and one on four alphabets to classify with."""
    third = _short(_BURMESE) if has_full_omniglot() else _STAND_IN
    recomp.omniglot("Greek", full=has_full_omniglot())  # any download happens once, here
    transfer = partial(partial, _transfer, config, out)
    jobs = [partial(_classification, config, out)]
    jobs += [transfer(*plan, "paper") for plan in _plans(third).items()]
    jobs += [transfer("Balinese, first half", [_BALINESE], x) for x in ("improved", "untrained")]
    results = side_by_side([partial(job, seed) for job in jobs for seed in config.seeds])
    seeds, pictures = by_seed(config.seeds, results)

    order = _order(third)
    steps: list[Record] = []
    for better, worse in itertools.pairwise(order):
        gaps = [row[worse] - row[better] for row in seeds]
        names = {"expected better": better.split(" to ")[0], "than": worse.split(" to ")[0]}
        steps.append(names | {"by": float(np.mean(gaps)), "95% interval, ±": _interval(gaps)})
    claims = worst_seeds(seeds, {order[0]: ("<=", 0.07)})
    least = min(step["by"] for step in steps)
    claims.append(claim("the paper's order of alphabets, smallest gap", least, ">=", 0))
    return {"third_alphabet": third, "seeds": seeds, "order": steps, "claims": claims}, pictures


def table(metrics: Record) -> str:
    """nDTW, the order of the alphabets, and accuracy."""
    seeds = metrics["seeds"]
    transfers = [{"recomp": x, "nDTW": spread(seeds, x)} for x in seeds[0] if " to " in x]
    accuracies = [{"20-way one-shot": x, "accuracy": spread(seeds, x)} for x in _METHODS]
    tables = [markdown(rows) for rows in (transfers, metrics["order"], accuracies)]
    if metrics["third_alphabet"] == _STAND_IN:
        tables.append(
            "Korean stands in for Burmese, which only the full archives hold. "
            "`compsmc.recomp.omniglot(full=True)` downloads them."
        )
    return "\n\n".join(tables)


def _sheet(data: Record, names: list[str], panel: FigureBase) -> None:
    drawn, targets = zip(*(data[name] for name in names), strict=True)
    sheet(panel.subplots(), drawn, targets, names=[x.replace(" to ", "\nto ") for x in names])


def _means(groups: Record, label: str, panel: FigureBase) -> None:
    axes, places = panel.subplots(), np.arange(len(groups))
    figures.dots(axes, {name.replace(", ", ",\n"): values for name, values in groups.items()})
    means, errors = (np.array(list(map(f, groups.values()))) for f in (np.mean, _interval))
    axes.errorbar(places, means, errors, fmt="none", color="black", capsize=3, lw=1)
    axes.set(ylabel=label, xlabel="dots: seeds; bars: the mean and its 95% interval")
    axes.set_ylim(bottom=0)


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """The appendix's Figures 6 to 8 on the first seed, and all seeds' figures."""
    seeds, third = metrics["seeds"], metrics["third_alphabet"]
    halves = [f"{x}, first half to {x}, second half" for x in ("Greek", "Balinese", third)]
    order = _order(third)
    note = ", with Korean for Burmese" * (third == _STAND_IN)
    errors = {name.split(" to ")[0]: [row[name] for row in seeds] for name in order}
    hits = {name.replace(" ", "\n"): [row[name] for row in seeds] for name in _METHODS}
    panel, shown = figures.Panel, partial(partial, _sheet, data)
    return figures.compose(
        "omniglot",
        (
            3.0,
            panel(
                f"Second halves, and Latin to Greek{note}", 10, shown([*halves, "Latin to Greek"])
            ),
        ),
        (
            3.7,
            panel("Balinese, after each alphabet", 10, shown([*order, f"{order[0]} (improved)"])),
        ),
        (
            2.8,
            panel("In the paper's order", 5, partial(_means, errors, "nDTW on Balinese")),
            panel("20-way one-shot classification", 5, partial(_means, hits, "accuracy")),
        ),
    )
