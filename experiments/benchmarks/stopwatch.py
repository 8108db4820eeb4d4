"""Times rivals in turn, each in a process of its own, so that a busy minute slows them alike.

This file is also the script that those processes run, so it imports only the standard library.
"""

import contextlib
import importlib
import inspect
import json
import runpy
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Entrant(NamedTuple):
    """An interpreter, and `prepare(job) -> (call, facts)`, of which `call(seed)` is timed.

    In another environment than this one, the file of `prepare` is run by itself. The job, the facts
    and the values of `call` must be fit for JSON.
    """

    python: str
    prepare: Callable[[Any], tuple[Callable[[int], Any], dict[str, Any]]]
    job: Any


def _ask(process: subprocess.Popen, question: Any) -> Any:
    assert process.stdin and process.stdout
    print(json.dumps(question), file=process.stdin, flush=True)
    if not (answer := process.stdout.readline()):
        raise ChildProcessError(f"{process.args!r} ended without an answer; its error is above.")
    return json.loads(answer)


def time_in_turn(
    entrants: Mapping[str, Entrant], seconds: float, rounds: int = 5
) -> dict[str, Any]:
    """Returns each entrant's facts, with the `seconds`, `cpu_seconds` and `values` of its calls.

    After one call to warm up, each gets `rounds` turns, which last at least `seconds` in all.
    """
    found, processes = {}, {}
    with contextlib.ExitStack() as stack:
        for name, (python, prepare, job) in entrants.items():
            pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            processes[name] = stack.enter_context(
                subprocess.Popen([python, "-I", __file__], **pipes)
            )
            home = prepare.__module__ if python == sys.executable else inspect.getfile(prepare)
            facts = _ask(processes[name], [home, prepare.__name__, job])
            found[name] = facts | {"seconds": [], "cpu_seconds": [], "values": []}
        for _ in range(rounds):
            for name, process in processes.items():
                for row in _ask(process, seconds / rounds):
                    for column, value in zip(
                        ("seconds", "cpu_seconds", "values"), row, strict=True
                    ):
                        found[name][column].append(value)
    return found


def _serve() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr  # a library may print
    home, name, job = json.loads(input())
    names = runpy.run_path(home) if home.endswith(".py") else vars(importlib.import_module(home))
    call, facts = names[name](job)
    call(seed := 0)
    print(json.dumps(facts), file=answers, flush=True)
    for line in sys.stdin:
        rows: list[tuple[float, float, Any]] = []
        while not rows or sum(row[0] for row in rows) < float(line):
            wall, cpu = time.perf_counter(), time.process_time()
            value = call(seed := seed + 1)
            rows.append((time.perf_counter() - wall, time.process_time() - cpu, value))
        print(json.dumps(rows), file=answers, flush=True)


if __name__ == "__main__":
    _serve()
