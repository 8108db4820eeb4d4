"""Each experiment scores models whose answers are known, in place of those that it would train."""

import numpy as np
import pytest

import compsmc
from compsmc.data import rules
from compsmc.experiments import controls, growth, meta_learning, mismatch, models, recipes
from compsmc.experiments.baselines import gru
from tests.experiments.oracle import oracle

pytestmark = pytest.mark.slow
SMALL = {"training_episodes": 60, "test_episodes": 30}
SHUFFLED = [3, 0, 5, 1, 4, 2]


def missed(metrics):
    return [claim["name"] for claim in metrics["claims"] if not claim["holds"]]


@pytest.fixture(autouse=True)
def known_models(monkeypatch):
    def learn(plan, seed, data, path, checkpoints, monitor=None):
        shifts = (SHUFFLED * 2)[: plan.architecture.num_modules]
        curriculum = getattr(plan.recipe, "curriculum", 0)
        gated = plan.architecture.transitions != "uniform" and curriculum
        model = oracle(shifts, "durations" if gated else "uniform")
        compsmc.save(model, path)
        steps = plan.recipe.num_steps
        return model, [{"step": n, **monitor(model)} for n in (1, steps)] if monitor else []

    def fit(seed, data, *_, num_modules):
        model = oracle((SHUFFLED * 2)[:num_modules])
        return compsmc.calibrate(model, **models.unlabelled(data)) if num_modules == 6 else model

    init, solve = gru.init, models.solve
    monkeypatch.setattr(models, "learn", learn)
    monkeypatch.setattr(models, "fit", fit)
    monkeypatch.setattr(models, "solve", lambda *a, **k: solve(*a, **k | {"num_particles": 256}))
    monkeypatch.setattr(gru, "init", lambda *arguments: init(*arguments, units=8))


@pytest.mark.long
def test_only_the_gate_solves_sparse_tasks(run):
    metrics = run(controls, steps=2, **SMALL)
    assert missed(metrics) == ["gru_with_identity solves training, worst seed"]
    assert [row["sparse"] < 1e-9 for row in metrics["seeds"]] == [False, False, False, True]


@pytest.mark.optimised
@pytest.mark.long
def test_strangers_stand_out_and_four_modules_miss_two_shifts(run):
    metrics = run(mismatch, **SMALL)
    (seed,) = metrics["seeds"]
    assert missed(metrics) == []
    assert seed["eight_correlation"] == pytest.approx(1)
    assert seed["four_shifts"] == sorted(SHUFFLED[:4])
    assert seed["four_accuracy"] < 0.8


@pytest.mark.long
def test_growth_that_renumbers_old_modules_is_caught(run, monkeypatch):
    def count(config, out, task, seed):
        return {f"{task}_modules": 6 + (task == "motor")}, {}

    old = np.random.default_rng(7).permutation(6)
    monkeypatch.setattr(growth, "_count", count)
    monkeypatch.setattr(growth, "_first_model", lambda *_: oracle(old[:4]))
    monkeypatch.setattr(compsmc, "grow", lambda *_, **__: oracle(old[::-1]))
    assert missed(run(growth, **SMALL)) == [
        "motor_modules = 6, share of seeds",
        "old_dense_fall, worst seed",
        "old_sparse_fall, worst seed",
    ]


@pytest.mark.long
def test_inference_needs_one_episode_and_an_untrained_gru_never_gets_there(run, monkeypatch):
    monkeypatch.setattr(meta_learning, "tune", lambda cost, start: start)
    sizes = {"training_episodes": 200, "test_tasks": 2, "validation_tasks": 1, "episodes": 8}
    rows = run(meta_learning, steps=2, **sizes)["seeds"]
    assert len(rows) == 16
    assert {row["episodes"] for row in rows if row["method"] == "inference"} == {1}
    assert {row["episodes"] for row in rows if row["method"] in ("scratch", "maml")} == {None}


@pytest.mark.long
def test_a_recipe_recovers_the_model_only_with_its_gate(run):
    rows = run(recipes, **SMALL)["seeds"]
    assert {row["recipe"] for row in rows if not row["recovered"]} == {"no curriculum", "paper"}


def test_random_switching_switches_as_often_as_the_tasks():
    data = mismatch.random_switching(np.random.default_rng(0), np.full(2000, 15))
    assert np.mean(np.diff(data.paths) != 0) == pytest.approx(1 / rules.DURATIONS.mean(), abs=0.01)
