import pytest

from compsmc.experiments import error_rates


@pytest.mark.parametrize("design", ["100 frames against 400", "long gaps on one side"])
def test_how_much_was_observed_is_no_difference(design):
    found = error_rates.measure_compare(error_rates.Config(runs=40, permutations=39), design)
    assert found["any difference"] <= 0.15
    assert max(found[x] for x in ("usage", "duration", "transition", "memory")) < 0.12


def test_the_experiment_has_a_claim_for_every_test_and_interval(run, monkeypatch):
    monkeypatch.setattr(error_rates, "DESIGNS", {"equal": error_rates.Design()})
    monkeypatch.setattr(error_rates, "SONGS", {"gaps": (60, 30, 0.1)})
    metrics = run(error_rates, runs=20, permutations=19)
    assert len(metrics["claims"]) >= 9 and all(x["holds"] for x in metrics["claims"])
    assert metrics["grammar"][0]["strong rule listed"] > 0.9
