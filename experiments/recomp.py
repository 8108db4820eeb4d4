"""The recomp paper's Figures 2 to 4: train on a-m, and learn n-z from one drawing each.

The paper's generator trains for 3,000 steps, or 10 epochs under `recipe="paper"`. A one-shot
episode shows one test writer's n-z. The improved model is asked about all 585 drawings by the other
nine, and the paper's about 10 of them.
"""

import dataclasses
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from compsmc import recomp
from compsmc.recomp.distances import positions
from compsmc.recomp.model import Prior

from . import handwriting
from .baselines.neighbours import by_dtw
from .handwriting import KNOWN, NEW, Letters, listed, numbered, regenerate, spread
from .harness import Record, by_seed, checkpoint_dir, markdown, worst_seeds
from .recomp_figures import draw
from .workers import side_by_side

__all__ = ["Config", "draw", "run", "table"]

_BARS = {
    "paper_ndtw": ("<=", 0.055),
    "paper_over_untrained": ("<=", 0.4),
    "improved_ndtw": ("<=", 0.015),
    "improved_over_wide": ("<=", 0.6),
    "improved_ndtw_30": ("<=", 0.13),
    "improved_variants": (">=", 0.9),
    "one_shot_over_dtw": (">=", 1e-9),
}
_NOISES = np.linspace(0.009, 0.15, 7)
_BLENDS = ("nu", "os", "vz", "pw", "aq")
_WIDE = 3.0
_FEW_STEPS = 30
_FEW_QUERIES = 10
_NEIGHBOURS = 5


@dataclasses.dataclass(frozen=True)
class Config:
    """A seed draws the test writers, which drawing of theirs is shown, and the initial weights."""

    seeds: tuple[int, ...] = (0, 1, 2)
    recipe: str = "default"
    steps: int | None = None
    test_writers: int = 10
    recomp_steps: int = 1000
    classifying_steps: int = 10_000


def _score(drawn: list[np.ndarray], split: Letters) -> float:
    return float(recomp.ndtw(drawn, split.shots).mean())


def _controls(config: Config, seed: int) -> tuple[Record, Record]:
    split = handwriting.letters(seed, config.test_writers)
    untrained = partial(recomp.fit, split.training, num_steps=0, seed=seed)
    controls = {
        "untrained": untrained(improved=False),
        "wide": untrained(improved=False, init_scale=_WIDE),
    }
    drawn = {name: regenerate(x, split.shots, config.recomp_steps) for name, x in controls.items()}

    # The improved model's loss on the wide LSTM. It is told the true number of steps.
    wide, targets = untrained(init_scale=_WIDE), split.shots.steps()
    wide = recomp.learn(
        wide, targets, numbered(len(targets)), num_steps=config.recomp_steps, learning_rate=0.01
    )
    drawn["wide_improved_loss"] = handwriting.unended(wide, numbered(len(targets)))

    decoder = np.random.default_rng(seed).standard_normal((targets[0, :, :2].size, 100))
    codes = np.linalg.lstsq(decoder, targets[..., :2].reshape(len(targets), -1).T)[0]
    drawn["linear"] = list((decoder @ codes).T.reshape(len(targets), -1, 2))
    return (
        {f"{name}_ndtw": _score(steps, split) for name, steps in drawn.items()},
        {name: listed(steps[: len(NEW)]) for name, steps in drawn.items()},
    )


def _one_shot(config: Config, seed: int, split: Letters, learned: recomp.Model) -> Record:
    """An episode shows one writer's n-z, and asks about the other test writers' drawings."""
    rng, steps, shots = np.random.default_rng(seed), split.test.steps(), split.shots.steps()
    names, hits = np.array(numbered(len(shots))), []
    for writer in np.unique(split.shots.writers):
        own = np.flatnonzero(split.shots.writers == writer)
        asked = rng.permutation(np.flatnonzero(split.test.writers != writer))
        asked = asked if learned.prior else asked[:_FEW_QUERIES]

        def chosen(model: recomp.Model, own: np.ndarray = own, asked: np.ndarray = asked) -> list:
            found = recomp.classify(model, steps[asked], names[own], num_steps=config.recomp_steps)
            return [names[own].tolist().index(name) for name in found]

        guesses = {"one_shot": chosen(learned)}
        guesses["dtw"], guesses["centred_dtw"] = (
            by_dtw(steps[asked], shots[own], centred).tolist() for centred in (False, True)
        )
        if learned.prior:
            flat = Prior(0 * learned.prior.centre, np.eye(len(learned.prior.centre)))
            guesses["one_shot_no_prior"] = chosen(dataclasses.replace(learned, prior=flat))
        truth = split.test.labels[asked]
        hits.append({x: np.mean(split.shots.labels[own][y] == truth) for x, y in guesses.items()})
    return {name: float(np.mean([episode[name] for episode in hits])) for name in hits[0]}


def _signals(config: Config, split: Letters, model: recomp.Model, drawn: list) -> Record:
    """Scores the lifts, and the end signal on letters of 20 to 32 steps."""
    pairs = zip(drawn, split.shots.steps(), strict=True)
    lifts = [np.array_equal(x[:, 2], y[:, 2]) for x, y in pairs if y[:, 2].any()]
    counts = np.resize(np.arange(20, 33, 2), 2 * len(NEW))
    ragged = [split.shots[index].steps(int(count))[0] for index, count in enumerate(counts)]
    lengths = list(map(len, regenerate(model, ragged, config.recomp_steps)))
    blank = dataclasses.replace(model, encoder=np.asarray(model.encoder).copy())
    np.asarray(blank.encoder)[:-1] = 0
    return {
        "lifts_right": float(np.mean(lifts)),
        "ends_right": float(np.mean(lengths == counts)),
        "blank_start_ndtw_30": _score(regenerate(blank, split.shots, _FEW_STEPS), split),
    }


def _analysis(seed: int, model: recomp.Model, embed: bool) -> tuple[Record, Record]:
    """Asks whose states are a state's neighbours, and with `embed` lays them out by t-SNE."""
    steps = recomp.draw(model, NEW)
    owners = np.repeat(np.arange(len(NEW)), list(map(len, steps)))
    moves = np.concatenate(steps)[:, :2]
    headings, row, pictures = moves / np.linalg.norm(moves, axis=1, keepdims=True), {}, {}
    for name, parts in zip(
        ("cell", "hidden"), zip(*recomp.states(model, NEW), strict=True), strict=True
    ):
        states = np.concatenate(parts)
        apart = cdist(states, states)
        nearest = np.argsort(apart, axis=1)[:, 1 : _NEIGHBOURS + 1]
        stranger = np.where(owners[:, None] == owners, np.inf, apart).argmin(axis=1)
        row[f"{name}_same_letter"] = float(np.mean(owners[nearest] == owners[:, None]))
        row[f"{name}_same_heading"] = float((headings * headings[stranger]).sum(axis=1).mean())
        if embed:
            from sklearn.manifold import TSNE  # slow to import

            # A barely trained model can end every letter at once, and leave few states.
            tsne = TSNE(perplexity=min(30, len(states) / 3), max_iter=1000, random_state=seed)
            pictures[name] = tsne.fit_transform(states).astype(float).round(3).tolist()
    return row, pictures


def _generator(config: Config, out: Path, kind: str, seed: int) -> tuple[Record, Record]:
    split, improved = handwriting.letters(seed, config.test_writers), kind == "improved"
    where = out / f"{kind}{seed}.safetensors", checkpoint_dir(config, out)
    model = handwriting.train(
        split.training, None, config, *where, improved=improved, epochs=10, seed=seed
    )
    names = numbered(len(split.shots))
    learned = recomp.learn(model, split.shots, names, num_steps=config.recomp_steps)
    drawn = {"ndtw": recomp.draw(learned, names)}
    drawn["ndtw_30"], drawn["ndtw_0"] = (regenerate(model, split.shots, x) for x in (_FEW_STEPS, 0))
    row = {name: _score(steps, split) for name, steps in drawn.items()}
    row |= _one_shot(config, seed, split, learned)
    if improved:
        row |= _signals(config, split, model, drawn["ndtw"])

    alphabet = recomp.learn(model, split.shots[: len(NEW)], num_steps=config.recomp_steps)
    variants = recomp.variants(alphabet, NEW, noise=_NOISES, seed=seed)
    patience = config.classifying_steps // (10 if improved else 1)
    found = recomp.classify(
        alphabet,
        [x for some in variants for x in some],
        KNOWN + NEW,
        method="gradient",
        num_steps=patience,
    ).reshape(len(NEW), -1)
    row["variants"] = float(np.mean(found == np.array(list(NEW))[:, None]))
    blends = [recomp.blends(alphabet, pair[0], pair[1], 9) for pair in _BLENDS]
    jumps = np.array([recomp.dtw(x[:-1], x[1:]) for x in map(positions, blends)])
    row["largest_blend_share"] = float((jumps.max(axis=1) / jumps.sum(axis=1)).mean())
    figures, pictures = _analysis(seed, alphabet, embed=seed == config.seeds[0])
    pictures |= {name: listed(steps[: len(NEW)]) for name, steps in drawn.items()}
    pictures |= {
        "letters": listed(recomp.draw(alphabet, NEW)),
        "targets": listed(split.shots[: len(NEW)].steps()),
        "variants": [listed(some) for some in variants],
        "called": found.tolist(),
        "blends": dict(zip(_BLENDS, map(listed, blends), strict=True)),
    }
    return {f"{kind}_{name}": x for name, x in (row | figures).items()}, {kind: pictures}


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Runs the paper's generator, the improved one and the controls, on each seed."""
    recomp.digilets()  # any download happens once, here
    kinds = [partial(_generator, config, out, kind) for kind in ("paper", "improved")]
    kinds.append(partial(_controls, config))
    results = side_by_side([partial(job, seed) for job in kinds for seed in config.seeds])
    seeds, pictures = by_seed(config.seeds, results)
    pictures["noises"] = _NOISES.tolist()
    for row in seeds:
        rival = max(row["improved_dtw"], row["improved_centred_dtw"])
        wide = min(row["wide_ndtw"], row["wide_improved_loss_ndtw"])
        row["paper_over_untrained"] = row["paper_ndtw"] / row["untrained_ndtw"]
        row["improved_over_wide"] = row["improved_ndtw"] / wide
        row["one_shot_over_dtw"] = row["improved_one_shot"] - rival
    return {"seeds": seeds, "claims": worst_seeds(seeds, _BARS)}, pictures


def table(metrics: Record) -> str:
    """Each figure's mean and range over the seeds."""
    seeds = metrics["seeds"]
    names = [name for name in seeds[0] if name != "seed"]
    return markdown([{"figure": name, "mean (range)": spread(seeds, name)} for name in names])
