import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import compsmc
from compsmc.modular.model import context
from compsmc.modular.posterior import chunks
from tests.modular.chains import as_model, forward_backward, log_densities, random_chain, simulate

CHAIN = random_chain()
YS = simulate(CHAIN, 150)[0]
WEIGHTS = {
    "kernel": np.float32(np.random.default_rng(0).normal(0, 2, (3, 12))),
    "bias": np.float32([1, 0, -1]),
}


def describe(ys):
    windows = [pd.DataFrame(ys.clip(-5, 5)).ewm(alpha=1 / span) for span in context.SPANS]
    spreads = [np.sqrt(x.var(bias=True).clip(1e-4)) for x in windows]
    return np.hstack([x.mean() for x in windows] + spreads)


def voting_model():
    plain = as_model(CHAIN)
    params = plain.params | {"modules": plain.params["modules"] | {"context": WEIGHTS}}
    config = dataclasses.replace(plain.config, context=True)
    return dataclasses.replace(plain, config=config, params=params, tempering=0.2)


def test_windows_skip_gaps_and_begin_anew_with_each_episode():
    ys = np.float32(YS)
    ys[[5, 6, 40], 0] = np.nan
    found = context.describe_context(ys, np.arange(150) % 100 == 0)[1]
    np.testing.assert_allclose(
        found, np.vstack([describe(x) for x in np.split(ys, [100])]), atol=2e-3
    )


def test_without_shrinkage_the_classifier_is_scikit_learns(monkeypatch):
    monkeypatch.setattr(context, "_RIDGE", 0)
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 2000, p=[0.6, 0.3, 0.1])
    features = 4 + rng.normal(size=(3, 5))[labels] + rng.normal(size=(2000, 5)).cumsum(axis=1)
    ours = context.fit_context(features, np.eye(3)[labels])
    theirs = LinearDiscriminantAnalysis(solver="lsqr").fit(features, labels).predict_proba(features)
    found = softmax(features @ ours["kernel"].T + ours["bias"], axis=1)
    np.testing.assert_allclose(found, theirs, atol=1e-3)


def test_votes_steer_labels_alike_in_chunks_streams_and_files_but_no_likelihood(
    monkeypatch, tmp_path
):
    monkeypatch.setattr(chunks, "_LENGTHS", (16, 64))
    compsmc.save(voting_model(), tmp_path / "model")
    model, densities = compsmc.load(tmp_path / "model"), log_densities(CHAIN, YS)
    votes = np.log(softmax(describe(YS) @ WEIGHTS["kernel"].T + WEIGHTS["bias"], axis=1) + 0.01) / 6
    _, filtered, smoothed, path = forward_backward(0.2 * densities + 0.8 * votes)
    assert np.any(path != forward_backward(0.2 * densities)[3])
    (result,) = compsmc.infer(model, [YS])
    np.testing.assert_allclose(result.smoothed, smoothed, atol=2e-3)
    np.testing.assert_array_equal(result.path, path)
    assert result.log_likelihood == pytest.approx(forward_backward(densities)[0], abs=0.02)
    stream = compsmc.stream(model)
    for y, wanted in zip(YS[:20], filtered, strict=False):
        stream = stream.update(y)
        np.testing.assert_allclose(stream.probabilities, wanted, atol=2e-3)


def test_a_fold_without_frames_gives_no_preference():
    found = context.fit_context(np.zeros((0, 4)), np.zeros((0, 2)))
    np.testing.assert_allclose(softmax(np.ones(4) @ found["kernel"].T + found["bias"]), 0.5)


def wandering_levels(seed):
    """One behaviour is higher on average, which the step from one frame to the next hides."""
    rng = np.random.default_rng(seed)
    labels = np.arange(30).repeat(rng.integers(40, 120, 30)) % 2
    level = rng.normal(size=len(labels) // 8 + 1).repeat(8)[: len(labels)] + 1.5 * labels
    return (level + 0.05 * rng.normal(size=len(labels)))[:, None], labels


@pytest.mark.slow
def test_a_fit_to_labels_takes_a_context_that_helps_and_keeps_it_through_training():
    (ys, labels), (new, truth) = map(wandering_levels, (0, 1))
    plan = compsmc.plan([ys], anchors=[labels], feedback=1, module_cell="linear", num_steps=20)
    assert plan.context
    stages = [dataclasses.replace(x, least_gain=None) for x in plan.stages]
    trained, first, plain = (
        compsmc.fit([ys], anchors=[labels], plan=dataclasses.replace(plan, **edits))
        for edits in ({"stages": stages}, {"stages": ()}, {"stages": (), "context": False})
    )
    both = (x.params["modules"]["context"] for x in (trained, first))
    jax.tree.map(np.testing.assert_array_equal, *both)
    ours, other = (np.mean(compsmc.infer(x, [new])[0].path == truth) for x in (first, plain))
    assert ours > max(other + 0.05, 0.85)

    wave = 3 + np.sin(np.arange(1500) * 2.0)[:, None] + 0.05 * new[:1500]
    grown = compsmc.grow(first, [wave], num_steps=20)
    assert not grown.config.context
    assert np.mean(compsmc.infer(grown, [wave])[0].path >= 2) > 0.95
