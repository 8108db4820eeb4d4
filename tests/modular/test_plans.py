"""What `fit` will do is a value, and each argument has its effect on it or is refused."""

import dataclasses

import chex
import numpy as np
import pytest
import threadpoolctl

import compsmc
from compsmc import modular
from compsmc.data import rules
from tests.modular.chains import random_chain, simulate

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.xdist_group("plans"),
]
YS = [simulate(random_chain(), 500)[0]]
DATA = rules.episodes(np.random.default_rng(0), np.tile([[0, 1, 0], [1, 0, 1]], (60, 1)))
ON_TASKS = {"inputs": DATA.inputs, "lengths": DATA.lengths, "num_modules": 2, "progress": False}


@pytest.fixture(scope="module")
def plan():
    return compsmc.plan(YS, num_modules=3, seed=4, progress=False)


@pytest.mark.slow
def test_fit_does_what_its_plan_says_and_an_edit_takes_effect(plan):
    model = compsmc.fit(YS, plan=plan, progress=False)
    usual = compsmc.fit(YS, num_modules=3, seed=4, progress=False)
    assert (model.config, model.tempering) == (usual.config, usual.tempering)
    chex.assert_trees_all_equal(model.params, usual.params)
    edited = dataclasses.replace(plan, num_modules=2, feedback=0, tempering=0.5)
    other = compsmc.fit(YS, plan=edited, progress=False)
    assert (other.config.num_modules, other.config.feedback, other.tempering) == (2, 0, 0.5)
    assert "feedback: 0\n    Edited." in str(edited)


def test_a_plan_is_frozen_checked_and_gives_its_reasons(plan):
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.feedback = 2
    with pytest.raises(ValueError, match="`feedback` must be from 0 to 16"):
        dataclasses.replace(plan, feedback=-1)
    assert dataclasses.replace(plan, gate="segment").gate == modular.GATES["segment"]()
    for name in ("start", "emission", "feedback", "noise", "gate", "tempering", "stages"):
        assert plan.reasons[name][1][:40] in str(plan)
        assert f"{name}: " in str(plan)
    with pytest.raises(ValueError, match="With a `plan`, `restarts` would have no effect"):
        compsmc.fit(YS, plan=plan, restarts=2)


@pytest.mark.slow
def test_a_stage_of_ones_own_runs_on_the_starts_labels(plan):
    @dataclasses.dataclass(frozen=True)
    class Count(modular.Stage):
        def run(self, model, job):
            return dataclasses.replace(
                model, choices=model.choices | {"seen": len(set(job.labels))}
            )

    edited = dataclasses.replace(plan, stages=[Count()])
    assert compsmc.fit(YS, plan=edited, progress=False).choices["seen"] == 3


@pytest.mark.slow
def test_a_start_has_one_blas_thread_and_the_caller_gets_the_others_back(plan):
    def count_threads():
        return {x["num_threads"] for x in threadpoolctl.threadpool_info()}

    @dataclasses.dataclass(frozen=True)
    class Watch(type(plan.start)):
        def find(self, rng, brief):
            return super().find(rng, brief)._replace(notes={"threads": max(count_threads())})

    with threadpoolctl.threadpool_limits(2):
        before = count_threads()
        model = compsmc.fit(YS, plan=dataclasses.replace(plan, start=Watch()), progress=False)
        assert (model.choices["threads"], count_threads()) == (1, before)


@pytest.mark.slow
def test_an_argument_changes_only_its_own_part():
    def parts(**options):
        found = compsmc.plan(DATA.ys, **ON_TASKS, segment_length=4, **options)
        return dataclasses.replace(found, start=modular.STARTS["ar_hmm"](), stages=())

    usual, anchors = parts(), [DATA.paths[0, : DATA.lengths[0]]] + [None] * 119
    assert (usual.noise, usual.gate, usual.feedback) == ("diagonal", None, 1)
    for options in ({"restarts": 3}, {"anchors": anchors}, {"start": "ar_hmm", "feedback": 1}):
        assert parts(**options) == usual, options
    changes = {"gate": "markov", "module_cell": "linear", "feedback": 2, "tempering": 0.5}
    for name, value in changes.items():
        assert parts(**{name: value}) == dataclasses.replace(usual, **{name: value}), name


@pytest.mark.slow
def test_options_of_training_add_the_stage_that_they_are_for(plan):
    assert plan.stages == ()
    (stage,) = compsmc.plan(YS, num_modules=3, num_steps=50, method="guided").stages
    assert (stage.loss.method, stage.num_steps) == ("guided", 500 // 35)
    assert compsmc.plan(YS, num_modules=3, restarts=5).start.restarts == 5


@pytest.mark.parametrize(
    "options", [{"start": "scratch"}, {"start": "windows"}, {"anchors": [np.arange(500) // 9 % 2]}]
)
def test_restarts_are_refused_where_there_are_none(options):
    with pytest.raises(ValueError, match="`restarts` would have no effect"):
        compsmc.plan(YS, num_modules=2, restarts=2, progress=False, **options)


@pytest.mark.slow
def test_growth_is_a_plan_too(plan):
    model = compsmc.fit(YS, plan=plan, progress=False)
    assert "Nothing is novel" in str(compsmc.plan(YS, grow=model, progress=False))
    novel = [YS[0] + 9 * (np.arange(500) // 50 % 2)[:, None]]
    growth = compsmc.plan(novel, grow=model, progress=False)
    grown = compsmc.grow(model, novel, plan=growth, progress=False)
    assert growth.reasons["num_modules"][1] == f"The start adds {grown.config.num_modules - 3}."
    assert grown.config.num_modules > 3
    with pytest.raises(ValueError, match="Edit only its start and its stages"):
        compsmc.grow(model, novel, plan=dataclasses.replace(growth, feedback=3))
