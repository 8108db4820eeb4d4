"""How long a user waits: for the commands, beside dynamax, and for one-shot inference."""

import dataclasses
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import compsmc
from compsmc.data import rules

from .. import models, peers
from ..baselines import hmms
from ..harness import Record, claim, markdown
from ..suite.real import LENGTHS, PEERS, read_recording
from .scale import timed

_SETS, _OVER_DYNAMAX = ("mocap6", "bees", "peeling"), 1.3
_MILLISECONDS = {1: 5, 256: 1}  # an episode, by the size of the batch
_SIMILAR = 0.95


@dataclasses.dataclass(frozen=True)
class Config:
    """The first seed is that of every fit."""

    seeds: tuple[int, ...] = (0,)
    environments: str = ".venv-peers"


def _commands(name: str, seed: int, python: str | None, folder: Path) -> Record:
    """Times whole processes. The warm fit has the first one's cache, and shorter episodes."""
    (ys, truth), model = read_recording(name), folder / "model.safetensors"
    wanted = {"modules": int(truth.max()) + 1, "segment_length": LENGTHS[name]}
    whole, similar = folder / "whole.csv", folder / "similar.csv"
    for path, share in ((whole, 1), (similar, _SIMILAR)):
        tables = (pd.DataFrame(y[: int(share * len(y))]).add_prefix("c") for y in ys)
        pd.concat(x.assign(episode=i) for i, x in enumerate(tables)).to_csv(path, index=False)

    def seconds(cache: str, *arguments: object) -> float:
        kept = {"JAX_COMPILATION_CACHE_DIR": str(folder / cache)}
        return timed(*arguments, "--seed", seed, "--quiet", **kept)["seconds"]

    sizes = "--modules", wanted["modules"], "--segment-length", LENGTHS[name]
    row = {"set": name, "fit": seconds("fit", "fit", whole, *sizes, "--out", model)}
    row["restarts"] = compsmc.load(model).choices["restarts"]
    row["infer"] = seconds("infer", "infer", model, whole, "--out", folder / "labels.csv")
    row["fit, warm"] = seconds("fit", "fit", similar, *sizes, "--out", folder / "again.safetensors")
    if python:
        job = {"library": "dynamax", "seeds": [seed], "restarts": row["restarts"], "held_out": []}
        began = time.monotonic()
        peers.ask(python, hmms, wanted | job | {"training": [y.tolist() for y in ys]})
        row["dynamax"] = time.monotonic() - began
    return row


def _one_shot(seed: int) -> dict[int, float]:
    """Returns the milliseconds a held-out rule episode, once compiled, by their number."""
    rng = np.random.default_rng(seed)
    training, test = rules.split_tasks(rng)
    data = models.unlabelled(rules.episodes(rng, rng.choice(training, 2000)))
    sizes: Record = {"num_modules": models.SIZE, "segment_length": models.SEGMENT_LENGTH}
    model, found = compsmc.fit(**data, **sizes, seed=seed, progress=False), {}
    for count in _MILLISECONDS:
        job = partial(models.solve, model, rules.episodes(rng, models.in_turn(test, count)))
        found[count] = 1000 * float(np.median(timeit.repeat(job, number=1, repeat=7))) / count
    return found


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Runs one thing at a time, so that each has all the cores."""
    pythons = peers.install(Path(config.environments), {"dynamax": PEERS["dynamax"]})
    rows, claims = [], []
    for name in _SETS:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(
                row := _commands(name, config.seeds[0], pythons.get("dynamax"), Path(folder))
            )
        ratio = row["fit"] / row["dynamax"] if pythons else None
        claims.append(claim(f"{name}: fit over dynamax", ratio, "<=", _OVER_DYNAMAX))
    claims += [
        claim(f"infer on {count} rule episodes, ms each", x, "<=", _MILLISECONDS[count])
        for count, x in _one_shot(config.seeds[0]).items()
    ]
    return {"measurements": rows, "claims": claims}, {}


def table(metrics: Record) -> str:
    """One row of seconds for each set."""
    return markdown(metrics["measurements"])


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """Nothing: the table says it all."""
    return {}
