"""Other libraries, each in an environment of its own."""

import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any


def _checked(command: list[str], stdin: str | None = None) -> str:
    done = subprocess.run(command, input=stdin, text=True, capture_output=True, check=False)
    if done.returncode:
        raise ChildProcessError(f"`{' '.join(command)}` failed:\n{done.stderr[-2000:]}")
    return done.stdout


def install(folder: Path, versions: Mapping[str, str]) -> dict[str, str]:
    """Returns an interpreter for each of the libraries `versions` that could be installed."""
    pythons = {}
    for name, version in versions.items():
        environment = folder / f"{name}-{version}"
        python = str(environment / "bin" / "python")
        try:
            if not (environment / "installed").exists():
                print(f"Installing {name} into {environment}", file=sys.stderr)
                _checked([sys.executable, "-m", "venv", "--clear", str(environment)])
                _checked([python, "-m", "pip", "install", f"{name}=={version}"])
                (environment / "installed").touch()
            pythons[name] = python
        except ChildProcessError as error:
            print(f"Going on without {name}: {error}", file=sys.stderr)
    return pythons


def ask(python: str, script: ModuleType, job: Any) -> Any:
    """Runs `script`, which reads a job as JSON on standard input and prints its answer as JSON."""
    return json.loads(_checked([python, "-I", str(script.__file__)], json.dumps(job)))
