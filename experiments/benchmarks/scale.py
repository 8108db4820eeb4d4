"""The commands `fit` and `infer` on one very long recording, from CSV to CSV."""

import dataclasses
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import compsmc
from compsmc.data import switching
from compsmc.data.annotations import matched_accuracy

from .. import peers
from ..baselines import hmms
from ..harness import Record, claim, markdown
from ..suite.real import PEERS

_SECONDS = {"fit": 900, "infer": 35}
_OVER_DYNAMAX = 2


@dataclasses.dataclass(frozen=True)
class Config:
    """The first seed draws the recording, and is that of the commands."""

    seeds: tuple[int, ...] = (0,)
    frames: int = 1_000_000
    columns: int = 12
    modules: int = 12
    segment_length: int = 50
    missing: float = 0.0
    environments: str = ".venv-peers"


def timed(*arguments: object, **environment: str) -> Record:
    """Runs a command of compsmc in a new process. Returns its seconds and peak gigabytes."""
    began, command = time.monotonic(), [sys.executable, "-m", "compsmc", *map(str, arguments)]
    with subprocess.Popen(command, env=os.environ | environment) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise ChildProcessError(f"`compsmc {arguments[0]}` failed.")
    gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return {"command": arguments[0], "seconds": time.monotonic() - began, "gigabytes": gigabytes}


def _time_decoding(config: Config, file: Path) -> Record:
    """Returns the seconds of `infer` with an AR-HMM on an npy `file`, and of dynamax's passes."""
    ys, parts = np.load(file), dict[str, Any](gate="markov", module_cell="linear", feedback=1)
    model = compsmc.fit([ys[:50_000]], num_modules=config.modules, progress=False, **parts)
    began = time.monotonic()
    compsmc.infer(model, [ys])
    found = {"compsmc": time.monotonic() - began}
    pythons = peers.install(Path(config.environments), {"dynamax": PEERS["dynamax"]})
    job = {"file": str(file), "modules": config.modules}
    return found | {name: peers.ask(python, hmms, job) for name, python in pythons.items()}


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Times each command in a process of its own, start-up, compilation and files included."""
    rng, seed = np.random.default_rng(config.seeds[0]), ("--seed", config.seeds[0])
    sizes = config.frames, config.columns, config.modules, config.segment_length
    ys, truth = switching.recording(rng, *sizes)
    ys[rng.random(ys.shape) < config.missing] = np.nan
    with tempfile.TemporaryDirectory() as folder:
        data, labels = Path(folder, "data.csv"), Path(folder, "labels.csv")
        model = out / "model.safetensors"
        header = ",".join(f"c{column}" for column in range(config.columns))
        np.savetxt(data, ys, "%.6g", ",", header=header, comments="")
        wanted = "--modules", config.modules, "--segment-length", config.segment_length
        rows = [
            timed("fit", data, *wanted, *seed, "--out", model),
            timed("infer", model, data, *seed, "--out", labels),
        ]
        path = np.loadtxt(labels, int, delimiter=",", skiprows=1, usecols=2)
        np.save(file := Path(folder, "data.npy"), ys)
        decoding = _time_decoding(config, file)
    claims = [
        claim(f"{x['command']}, seconds", x["seconds"], "<=", _SECONDS[x["command"]]) for x in rows
    ]
    claims += [claim(f"{x['command']}, gigabytes", x["gigabytes"], "<=", 2) for x in rows]
    ratio = decoding["compsmc"] / decoding["dynamax"] if "dynamax" in decoding else None
    claims.append(claim("infer over dynamax's smoother and Viterbi", ratio, "<=", _OVER_DYNAMAX))
    figures = {"accuracy": matched_accuracy(path, truth), "decoding_seconds": decoding}
    return {"measurements": rows, **figures, "claims": claims}, {}


def table(metrics: Record) -> str:
    """One row for each command."""
    return f"{markdown(metrics['measurements'])}\n\naccuracy: {metrics['accuracy']:.4f}"


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """Nothing: the table says it all."""
    return {}
