"""`compsmc.read` on a long CSV file, beside `pandas.read_csv`, and on one that unpacks too far."""

import dataclasses
import gzip
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import compsmc

from ..harness import Record, claim, markdown

# The peak is the process's own: `ru_maxrss` would start from that of the process which forked it.
_MEMORY = """
import sys, compsmc
def peak():
    return next(int(x.split()[1]) for x in open("/proc/self/status") if x.startswith("VmHWM"))
read, before = compsmc.read, peak()
try:
    read(sys.argv[1])
except ValueError as error:
    assert "limit" in str(error), error
print(1024 * (peak() - before))
"""


@dataclasses.dataclass(frozen=True)
class Config:
    """The first seed draws the values. Each time is the least of `repeats`, taken in turns."""

    seeds: tuple[int, ...] = (0,)
    rows: int = 1_000_000
    columns: int = 12
    repeats: int = 5


def _seconds(read: object, path: Path) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    read(path)  # type: ignore[operator]
    return time.perf_counter() - wall, time.process_time() - cpu


def _added_bytes(path: Path) -> int:
    """Returns how far reading raises the peak resident memory of a new process, on Linux."""
    return int(subprocess.check_output([sys.executable, "-c", _MEMORY, path]))


def _measured(name: str, frame: pd.DataFrame, folder: Path, config: Config) -> Record:
    long, short = folder / "long.csv", folder / "short.csv"
    frame.to_csv(long, index=False)
    frame[: config.rows // 10].to_csv(short, index=False)
    jobs = (pd.read_csv, long), (compsmc.read, long), (compsmc.read, short)
    theirs, ours, tenth = np.min([[_seconds(*x) for x in jobs] for _ in range(config.repeats)], 0)
    return {
        "file": name,
        "seconds": ours[0],
        "over pandas": ours[0] / theirs[0],
        "over pandas, CPU": ours[1] / theirs[1],
        "over a tenth of the rows": ours[0] / tenth[0],
        "memory over the array's": _added_bytes(long) / (8 * config.rows * config.columns),
    }


def _refusal(folder: Path) -> Record:
    """A gzip file may be many joined, so 8 GiB of rows are quick to make."""
    rows = gzip.compress(b"0,0\n" * 2**22)
    (path := folder / "large.csv.gz").write_bytes(gzip.compress(b"a,b\n") + 512 * rows)
    began = time.perf_counter()
    try:
        compsmc.read(path)
    except ValueError as error:
        seconds, message = time.perf_counter() - began, str(error).replace(str(path), path.name)
        return {"seconds": seconds, "megabytes": _added_bytes(path) / 1e6, "message": message}
    raise AssertionError("A file past the limit was read.")


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Reads the values alone, and then with episodes, a clock and missing cells."""
    rng, row = np.random.default_rng(config.seeds[0]), np.arange(config.rows)
    plain = pd.DataFrame(rng.normal(size=(config.rows, config.columns)).round(6)).add_prefix("c")
    timed = plain.mask(rng.random(plain.shape) < 0.02)
    timed.insert(0, "time", (row % 10_000 / 30).round(3))
    timed.insert(0, "episode", row // 10_000)
    with tempfile.TemporaryDirectory() as name:
        files = {"values alone": plain, "episodes, clock and gaps": timed}
        rows = [_measured(*file, Path(name), config) for file in files.items()]
        refusal = _refusal(Path(name))
    bars = {"over pandas": 1.5, "memory over the array's": 3, "over a tenth of the rows": 12}
    claims = [claim(f"{x['file']}, {y}", x[y], "<=", bar) for x in rows for y, bar in bars.items()]
    return {
        "measurements": rows,
        "refusal": refusal,
        "pandas": pd.__version__,
        "claims": claims,
    }, {}


def table(metrics: Record) -> str:
    """One row for each file, and the refusal of 8 GiB in gzip."""
    return f"{markdown(metrics['measurements'])}\n\n{markdown([metrics['refusal']])}"


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """Nothing: the table says it all."""
    return {}
