import numpy as np
import pytest

from compsmc.experiments import scoring, suite
from compsmc.experiments.harness import claim
from compsmc.experiments.suite import families, generated, real, running
from tests.modular.chains import as_model, random_chain, simulate


def test_covering_weighs_each_true_segments_best_overlap_by_its_length():
    truth, found = np.repeat([0, 1, 0], [4, 4, 2]), np.repeat([7, 3], [5, 5])
    assert scoring.covering(found, truth) == pytest.approx((4 * 4 / 5 + 4 * 3 / 6 + 2 * 2 / 5) / 10)
    assert scoring.covering(1 - truth, truth) == 1


def test_no_member_is_both_developed_on_and_held_out():
    for family in families.FAMILIES.values():
        assert len(family.develop) and len(family.held_out)
        assert not set(family.develop) & set(family.held_out)


def test_a_claim_without_a_measurement_fails():
    assert not claim("nothing", None, "<=", 1)["holds"]


@pytest.mark.slow
def test_scores_follow_from_the_models_and_fit_sees_no_label(monkeypatch, tmp_path, run):
    chain, seen = random_chain(), []
    chain = chain._replace(weights=chain.weights * [[1], [1], [5]])
    (tmp_path / "recordings").mkdir()
    lines = [f"one,{a},{b},m{label}" for (a, b), label in zip(*simulate(chain, 60), strict=True)]
    (tmp_path / "recordings/toy.csv").write_text("\n".join(["episode,a,b,label", *lines]))

    def fit(ys, **options):
        seen.append((np.shape(ys), sorted(options)))
        return as_model(chain)

    bars = {"develop: score": 0.9, "score": 0.5}
    toy = families.Family(real.segment_recording, ["toy"], ["toy/0", "absent"], bars=bars)
    monkeypatch.setenv("COMPSMC_DATA", str(tmp_path))
    monkeypatch.setattr(real, "fit", fit)
    monkeypatch.setattr(running, "FAMILIES", {"motion": toy})
    monkeypatch.setattr(running, "side_by_side", lambda jobs: [job() for job in jobs])
    monkeypatch.setattr(running.peers, "install", lambda *_: {})
    failed = [x["name"] for x in run(suite)["claims"] if not x["holds"]]
    assert failed == ["sets that lack their data", "motion, score"]
    assert seen == [((1, 60, 2), ["num_modules", "seed"])] * 2
    assert (tmp_path / "suite.png").exists()


@pytest.mark.slow
def test_smoothed_levels_are_counted_though_one_module_predicts_them_as_well():
    found = generated.count_levels(("smoothed", 0), 0)
    assert found["modules"] == 3 and found["score"] > 0.95
