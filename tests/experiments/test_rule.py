import dataclasses

import pytest

import compsmc
from compsmc.cli import main
from compsmc.experiments import harness, models, rule
from compsmc.modular.posterior.decoders import whole

SMALL = {"test_episodes": 8}


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.long
def test_a_short_run_recovers_the_shifts_and_can_be_redrawn(run, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(whole, "WIDTHS", (256,))  # each wider search is another compilation
    another_run = harness.checkpoint_dir(rule.Config(recipe="paper"), tmp_path)
    another_run.mkdir()
    metrics = run(rule, draw=False, steps=700, **SMALL)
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
@pytest.mark.optimised
@pytest.mark.long
def test_the_papers_recipe_runs_and_an_untrained_model_misses_every_bar(run, monkeypatch):
    monkeypatch.setattr(
        models, "PAPER", dataclasses.replace(models.PAPER, batch_size=4, num_particles=8)
    )
    monkeypatch.setattr(rule, "on_accelerator", lambda: True)  # so the seeds share one call
    metrics = run(rule, draw=False, recipe="paper", steps=3, seeds=(7, 8), **SMALL)
    assert len({seed["dense_nmse"] for seed in metrics["seeds"]}) == 2
    assert metrics["config"]["training"]["temperature"] == 0.25
    assert [claim["holds"] for claim in metrics["claims"]] == [False] * 6


def test_a_run_that_was_interrupted_with_its_seeds_apart_goes_on_so(monkeypatch, tmp_path):
    def groups():
        with pytest.raises(InterruptedError) as info:
            rule.run(config, tmp_path)
        return [job.args[-1] for job in info.value.args[0]]

    def stop(jobs):
        raise InterruptedError(jobs)

    config = rule.Config(seeds=(3, 4))
    monkeypatch.setattr(rule, "side_by_side", stop)
    monkeypatch.setattr(rule, "on_accelerator", lambda: False)
    assert groups() == [(3, 4)]
    (harness.checkpoint_dir(config, tmp_path) / "seed3").mkdir(parents=True)
    assert groups() == [(3,), (4,)]
