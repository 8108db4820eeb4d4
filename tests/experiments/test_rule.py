import dataclasses
import json
import time

import pytest

import compsmc
from compsmc.cli import main
from compsmc.experiments import harness, rule

SMALL = {"seeds": (7,), "training_episodes": 2000, "test_episodes": 8}


def run(out, **options):
    harness.run(rule, SMALL | options, out, time.monotonic())
    return json.loads((out / "metrics.json").read_text())


@pytest.mark.slow
def test_a_short_run_recovers_the_shifts_and_can_be_redrawn(tmp_path, capsys):
    another_run = harness.checkpoint_dir(rule.Config(recipe="paper"), tmp_path)
    another_run.mkdir()
    metrics = run(tmp_path, steps=700)
    (seed,) = metrics["seeds"]
    assert seed["module_accuracy"] > 0.99
    assert seed["gating_accuracy"] > 0.9
    assert seed["dense_accuracy"] > 0.99
    assert [claim["value"] for claim in metrics["claims"]] == [seed[name] for name in rule._BARS]
    assert compsmc.load(tmp_path / "seed7.safetensors").config.feedback is False
    assert list(tmp_path.glob("checkpoints*")) == [another_run]

    assert main(["experiment", "rule", "--redraw", "--out", str(tmp_path)]) == 0
    assert "long_sparse_accuracy" in capsys.readouterr().out
    assert len(list(tmp_path.glob("figure2*.png"))) == 7


@pytest.mark.slow
def test_the_papers_recipe_runs_and_an_untrained_model_misses_every_bar(tmp_path, monkeypatch):
    monkeypatch.setattr(
        rule, "PAPER", dataclasses.replace(rule.PAPER, batch_size=4, num_particles=8)
    )
    metrics = run(tmp_path, recipe="paper", steps=3)
    assert metrics["config"]["training"]["temperature"] == 1
    assert [claim["holds"] for claim in metrics["claims"]] == [False] * 6
