"""Is compsmc right and quick on this device?

Beside an accelerator, a second process runs the same jobs on 2 CPU cores at the same time, so a
machine with fewer than 4 cores slows both. On a CPU there is one process, and jobs are smaller.
"""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from compsmc.training.devices import cores, on_accelerator
from compsmc.training.files import write_json

from ..harness import Record, claim, markdown
from . import device_jobs
from .device_jobs import Setting

_COLUMNS = ("seconds", "compile_seconds", "error")
_ROUNDING = 5e-6  # 4 ulps of noise on the weights give 2e-7, and rounding them to TF32 5e-5
_ACCURACY_SLACK = 0.02  # rounding can send a fit's search another way


@dataclasses.dataclass(frozen=True)
class Config:
    """The first seed gives the data and the keys. Jobs are cut off after `minutes`."""

    seeds: tuple[int, ...] = (0,)
    minutes: float = 8.5


@contextlib.contextmanager
def _until(deadline: float) -> Iterator[None]:
    """Raises TimeoutError at `deadline`, once any compiled call has returned."""

    def stop(*_: object) -> None:
        raise TimeoutError("the time was up")

    if deadline <= time.time():
        stop()
    before = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, max(deadline - time.time(), 1e-3))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def run_jobs(jobs: Sequence[Callable], setting: Setting, path: Path) -> list[Record]:
    """Writes each row to `path` as it comes. A job that fails leaves a row that says why."""
    rows: list[Record] = []

    def keep(row: Record) -> None:
        rows.append(row)
        write_json(path, rows)
        shown = {name: row[name] for name in ("job", *_COLUMNS, "note") if name in row}
        print(f"{path.stem}: {json.dumps(shown)}", file=sys.stderr, flush=True)

    for job in jobs:
        try:
            with _until(setting.deadline):
                for row in job(setting):
                    keep(row)
        except Exception as error:  # whatever a new device throws, the other jobs are worth having
            traceback.print_exc()
            keep({"job": job.__name__, "failed": True, "note": repr(error)[:200]})
    return rows


@contextlib.contextmanager
def _on_cpu(jobs: Sequence[Callable], setting: Setting, path: Path) -> Iterator[None]:
    """Runs `jobs` in a process that sees no accelerator, since compsmc goes by JAX's default."""
    order = [[job.__name__ for job in jobs], setting._asdict(), path]
    # The cores are set before JAX is imported, which sizes its pool of threads by them.
    program = (
        f"import os; os.sched_setaffinity(0, {cores()[-2:]}); "
        f"import {__name__} as device; device.serve()"
    )
    command = [sys.executable, "-P", "-c", program, json.dumps(order, default=str)]
    with subprocess.Popen(command, env=os.environ | {"JAX_PLATFORMS": "cpu"}) as process:
        try:
            yield
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(setting.deadline - time.time(), 0))
        finally:
            process.kill()


def serve() -> None:
    """Is the CPU's process."""
    names, fields, path = json.loads(sys.argv[1])
    setting = Setting(**fields | {"out": Path(fields["out"])})
    run_jobs([getattr(device_jobs, name) for name in names], setting, Path(path))


def against_cpu(row: Record, cpu: Record) -> list[Record]:
    """Returns the claims of `row` that need the `cpu`'s row. They fail if that is empty."""
    name, claims = row["job"], []
    if "values" in row:
        ours, theirs = np.array(row["values"], float), np.array(cpu.get("values", np.nan), float)
        # Medians, because Adam magnifies the rounding of the few gradients that are near zero.
        apart = float(np.median(np.abs(ours - theirs)) / np.median(np.abs(theirs)))
        claims.append(claim(f"{name}: distance from the CPU's", apart, "<=", _ROUNDING))
    if row.get("races_cpu"):
        here, there = (x.get("seconds", np.nan) + x.get("compile_seconds", 0) for x in (row, cpu))
        claims.append(claim(f"{name}: whole time over the CPU's", here / there, "<=", 1))
        if "error" in row:
            excess = row["error"] - cpu.get("error", np.nan)
            claims.append(claim(f"{name}: error above the CPU's", excess, "<=", _ACCURACY_SLACK))
    return claims


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Runs the jobs. device.json and cpu.json in `out` hold the rows so far."""
    jobs, paths = device_jobs.JOBS, [out / "device.json", out / "cpu.json"]
    setting = Setting(config.seeds[0], on_accelerator(), out, time.time() + 60 * config.minutes)
    for path in paths:
        write_json(path, [])
    # Both would write the rule experiment's files, and a CPU compiles the race for minutes.
    alone = device_jobs.run_rule_experiment, device_jobs.race_ancestors
    shared = [job for job in jobs if job not in alone]
    with _on_cpu(shared, setting, paths[1]) if setting.full else contextlib.nullcontext():
        rows = run_jobs(jobs, setting, paths[0])
    on_cpu = {row["job"]: row for row in json.loads(paths[1].read_text(encoding="utf-8"))}
    claims = [claim("jobs that did not finish", sum("failed" in row for row in rows), "<=", 0)]
    for row in rows:
        cpu = on_cpu.get(row["job"], {})
        claims += row.pop("claims", []) + (against_cpu(row, cpu) if setting.full else [])
        row |= {f"cpu_{name}": cpu[name] for name in _COLUMNS if name in cpu}
        row.pop("values", None)
    return {"measurements": rows, "claims": claims}, {}


def table(metrics: Record) -> str:
    """One row a measurement, with the columns that any has."""
    rows = metrics["measurements"]
    names = ("job", *_COLUMNS, *(f"cpu_{name}" for name in _COLUMNS), "over_floor", "note")
    used = [name for name in names if any(name in row for row in rows)]
    lines = markdown([{name: row.get(name) for name in used} for row in rows])
    return f"{lines}\n\nOn {metrics['device']['count']} of {metrics['device']['kind']}."


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """The table says it all."""
    return {}
