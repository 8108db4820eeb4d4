"""`fit` on few, long episodes."""

import chex
import jax
import numpy as np
import pytest
from scipy.ndimage import uniform_filter1d

import compsmc
from compsmc.data import switching
from compsmc.data.annotations import matched_accuracy
from compsmc.data.episodes import gather
from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.starts import FromChain
from compsmc.modular.starts.base import Brief
from compsmc.modular.starts.least_squares import autocorrelation_time
from tests.modular.chains import as_model, forward_backward, log_densities, random_chain, simulate

pytestmark = pytest.mark.optimised
HMM = random_chain(memory=0, full=False)
HMM = HMM._replace(weights=2 * HMM.weights)


def start(ys, known=None, num_modules=3, segment_length=10):
    episodes = gather([(ys - np.nanmean(ys, 0)) / np.nanstd(ys, 0)])
    known = np.full(len(ys), -1, np.int32) if known is None else known
    brief = Brief(episodes, known, Gaussian(), num_modules, segment_length)
    found = FromChain(feedback=1, restarts=2).find(np.random.default_rng(0), brief)
    return found, found.path


@pytest.mark.slow
def test_a_plain_hmm_is_fitted_untempered_and_smoothed_as_by_forward_backward():
    ys = simulate(HMM, 2000)[0]
    model = compsmc.fit(
        [ys], num_modules=3, segment_length=11, reset=False, restarts=2, num_steps=300
    )
    (result,) = compsmc.infer(model, [ys])
    found, exact = result.smoothed, forward_backward(log_densities(HMM, ys))[2]
    assert (model.tempering, model.choices["feedback"]) == (1, 0)
    assert model.choices["segment_length"] == pytest.approx(2000 / len(result.segments), rel=0.05)
    assert (
        np.abs(found[:, np.argmax(exact.T @ found, axis=1)] - exact).sum(axis=1).mean() / 2 < 0.05
    )


@pytest.mark.slow
def test_the_number_of_modules_is_found():
    ys, truth = simulate(HMM, 2000)
    found, path = start(ys, num_modules=None)
    assert found.number == 3
    assert matched_accuracy(path, truth) > 0.93


@pytest.mark.slow
def test_segment_length_sets_the_tempering_of_the_finished_model():
    ys = 6 * uniform_filter1d(np.random.default_rng(0).standard_normal((3000, 2)), 9, axis=0)
    options = {"num_modules": 3, "feedback": 0, "restarts": 1, "gate": "markov", "progress": False}
    lengths = []
    for wanted in (12, 50):
        model = compsmc.fit([ys], segment_length=wanted, **options)
        lengths.append(len(ys) / len(compsmc.infer(model, [ys])[0].segments))
        assert model.choices["segment_length"] == pytest.approx(lengths[-1], rel=0.25)
        assert wanted / 1.5 < lengths[-1] < 2 * wanted
    with pytest.warns(RuntimeWarning, match=r"Segments last \d+\.\d steps, where 100 were asked"):
        compsmc.fit([ys], segment_length=100, tempering=1, **options)


@pytest.mark.slow
def test_grow_searches_under_the_models_tempering(monkeypatch):
    def stop(self, rng, brief):
        raise InterruptedError(self.tempering)

    ys = simulate(HMM, 640)[0]
    model = as_model(HMM, full=False, tempering=0.5)
    monkeypatch.setattr(FromChain, "find", stop)
    with pytest.raises(InterruptedError, match=r"0\.5"):
        compsmc.grow(compsmc.calibrate(model, [ys]), [5 * ys])


def test_anchors_fix_the_modules_numbers_even_among_gaps():
    ys, truth = simulate(HMM, 2000)
    ys[np.random.default_rng(0).random(ys.shape) < 0.2] = np.nan
    wanted, known = (truth + 1) % 3, np.full(2000, -1, np.int32)
    known[:120] = wanted[:120]
    path = start(ys, known)[1]
    np.testing.assert_array_equal(path[:120], wanted[:120])
    assert np.mean(path == wanted) > 0.9


@pytest.mark.parametrize(("memory", "expected"), [(0, 1), (0.6, 3.8)])
def test_redundancy_is_the_autocorrelation_time(memory, expected):
    # For an AR(1) it is (1 + memory) / (1 - memory), less a little for the window.
    noise = np.random.default_rng(0).standard_normal(20_000)
    ratios = np.convolve(noise, memory ** np.arange(30))[:20_000]
    found = autocorrelation_time(ratios)
    assert found == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("seed", [0, 1])
def test_the_frames_of_an_ar_hmm_are_not_taken_for_redundant(seed):
    # Under slow dynamics the evidence for a module is persistent, though the model is right.
    rng, ys = np.random.default_rng(seed), np.zeros((2000, 2))
    truth = (rng.integers(1, 3, 40).cumsum() % 3).repeat(50)
    turn = np.array([[np.cos(0.5), np.sin(0.5)], [-np.sin(0.5), np.cos(0.5)]])
    maps, noise = [0.5 * np.eye(2), np.diag([-0.9, 0.9]), 0.99 * turn], [0.03, 0.1, 0.15]
    for t, module in enumerate(truth):
        ys[t] = ys[t - 1] @ maps[module] + rng.normal(0, noise[module], 2)
    found, path = start(np.where(rng.random(ys.shape) < 0.03, np.nan, ys), segment_length=60)
    assert found.tempering == 1
    assert matched_accuracy(path, truth) > 0.97


@pytest.mark.slow
def test_inputs_drive_the_gate_and_the_modules():
    rng = np.random.default_rng(0)
    xs = np.column_stack(
        [rng.choice([-1, 0, 1], 3000, p=[0.04, 0.92, 0.04]), rng.normal(size=3000)]
    )
    path = xs[np.maximum.accumulate(np.abs(xs[:, 0]) * np.arange(3000)).astype(int), 0] > 0
    ys = np.where(path, 2, -1)[:, None] * xs[:, 1:] + rng.normal(0, 0.2, (3000, 1))
    anchors = np.where(np.arange(2500) < 100, np.where(path[:2500], "on", "off"), "")
    options = {
        "num_modules": 2,
        "segment_length": 25,
        "num_steps": 1800,
        "feedback": 1,
        "restarts": 2,
        "anchors": [anchors],
    }
    model = compsmc.fit([ys[:2500]], inputs=[xs[:2500]], **options)
    drawn, *others = compsmc.sample(model, inputs=[xs[2500:]] * 20)  # one alone varies by 0.07
    assert model.module_names == ("off", "on")
    assert np.mean([x.path == path[2500:] for x in (drawn, *others)]) > 0.8
    assert np.median(np.abs(drawn.ys - ys[2500:])) < 0.35


@pytest.mark.slow
@pytest.mark.long
def test_grow_adds_a_module_to_a_model_of_recordings(tmp_path, monkeypatch):
    ys, truth = switching.recording(np.random.default_rng(0), 6000, 4, 3, 40)
    # Without this it would be no more surprising than the others' worst stretches.
    ys[truth == 2] += np.random.default_rng(1).normal(0, 2, ys[truth == 2].shape)
    options = {"num_steps": 12, "progress": False}
    old = compsmc.fit(
        [ys[truth < 2][:1500]], num_modules=2, segment_length=60, restarts=1, **options
    )
    grown = compsmc.grow(old, [ys[-1500:]], checkpoint_dir=tmp_path, **options)
    assert grown.choices["num_modules"] == grown.config.num_modules == 3
    for part in ("cell", "readout", "direct"):
        kept = jax.tree.map(lambda stack: stack[:2], grown.params["modules"][part])
        chex.assert_trees_all_equal(kept, old.params["modules"][part])
    assert matched_accuracy(compsmc.infer(grown, [ys[-1500:]])[0].path, truth[-1500:]) > 0.85
    monkeypatch.setattr(FromChain, "find", lambda *_, **__: pytest.fail("It searched again."))
    again = compsmc.grow(old, [ys[-1500:]], checkpoint_dir=tmp_path, **options)
    chex.assert_trees_all_equal(again.params, grown.params)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tempering": 0}, "`tempering` must be above 0"),
        ({"emission": "poisson", "noise": "diagonal"}, "`noise` goes only with"),
        ({"gate": "markov", "transitions": "durations"}, "`transitions` goes only with"),
        ({"anchors": [[0, 1]]}, r"`anchors\[0\]` must have shape \(3,\)"),
        ({"anchors": [["a", "b", "c"]]}, "call for 3 modules, but there are only 2"),
        ({"anchors": [[0, 0.5, 1]]}, "whole numbers"),
        ({"ys": [np.arange(387.0).reshape(3, 129)], "feedback": 8}, "can be 1,024, not 1,032"),
        (
            {"ys": [np.arange(3072.0).reshape(3, -1)], "noise": "module_full", "num_modules": 3},
            "2,097,152",
        ),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        compsmc.fit(**{"ys": [np.eye(3, 2)], "num_modules": 2} | options)
