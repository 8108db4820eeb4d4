import json
import time

import pytest

from compsmc.experiments import harness, workers


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Returns a function that runs an experiment in this process, draws it, and gives metrics."""
    monkeypatch.setattr(workers, "cores", lambda: [0])

    def run(experiment, draw=True, **options):
        harness.run(experiment, {"seeds": (7,)} | options, tmp_path, time.monotonic())
        if draw:
            harness.report(experiment, tmp_path)
        return json.loads((tmp_path / "metrics.json").read_text())

    return run
