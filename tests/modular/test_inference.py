import dataclasses

import jax
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import compsmc
from compsmc import modular
from compsmc.modular.posterior.decoders import whole
from compsmc.modular.scaling import Scaling
from tests.modular.tiny import (
    CONFIG,
    INPUTS,
    PATHS,
    YS,
    enumerate_paths,
    random_model,
    random_params,
)

MODEL = random_model()


def infer_one(model=MODEL, ys=YS, inputs=INPUTS, **options):
    return compsmc.infer(model, [ys], inputs=[inputs], **options)[0]


@pytest.mark.parametrize(
    ("options", "tolerance"), [({}, 1e-5), ({"method": "bootstrap", "num_particles": 20_000}, 0.03)]
)
def test_every_field_equals_enumeration(options, tolerance):
    joint, means = jax.device_get(enumerate_paths(MODEL.params))
    modules, best = np.eye(3)[PATHS], joint[:, -1].argmax()
    result = infer_one(**options)
    np.testing.assert_array_equal(result.path, PATHS[best])
    np.testing.assert_allclose(result.prediction, means[best], atol=1e-5)
    filtered = np.einsum("pt,ptn->tn", softmax(joint, axis=0), modules)
    smoothed = np.einsum("p,ptn->tn", softmax(joint[:, -1]), modules)
    np.testing.assert_allclose(result.filtered, filtered, atol=tolerance)
    np.testing.assert_allclose(result.smoothed, smoothed, atol=tolerance)
    assert result.log_likelihood == pytest.approx(logsumexp(joint[:, -1]), abs=tolerance)


@pytest.mark.slow
def test_the_path_is_the_most_probable_even_when_the_hypotheses_do_not_fit():
    episodes = np.float32(np.random.default_rng(0).standard_normal((20, 4, 2)))
    results = compsmc.infer(MODEL, episodes, inputs=[INPUTS] * 20, num_particles=12)
    for ys, result in zip(episodes, results, strict=True):
        best = enumerate_paths(MODEL.params, ys)[0][:, -1].argmax()
        np.testing.assert_array_equal(result.path, PATHS[best])


@pytest.mark.slow
@pytest.mark.parametrize(("log_noise", "widths"), [(-4, [16]), (0, [16, 256])])
def test_a_narrow_search_stands_only_where_it_equals_enumeration(monkeypatch, log_noise, widths):
    params = MODEL.params | {"noise": {"log_scale": np.float32(log_noise)}}
    ys, used, decode = np.asarray(enumerate_paths(params)[1][50]), [], whole._decode_batch
    monkeypatch.setattr(whole, "_decode_batch", lambda *x: used.append(x[2]) or decode(*x))
    result = infer_one(dataclasses.replace(MODEL, params=params), ys)
    joint = np.asarray(enumerate_paths(params, ys)[0][:, -1])
    assert used == widths
    np.testing.assert_array_equal(result.path, PATHS[joint.argmax()])
    smoothed = np.einsum("p,ptn->tn", softmax(joint), np.eye(3)[PATHS])
    np.testing.assert_allclose(result.smoothed, smoothed, atol=1e-4)
    assert result.log_likelihood == pytest.approx(logsumexp(joint), abs=1e-3)


def test_an_episodes_result_ignores_its_company_and_its_padding():
    rng = np.random.default_rng(0)
    ys, inputs, lengths = rng.normal(size=(3, 16, 2)), rng.normal(size=(3, 16, 1)), [16, 1, 9]
    alone = infer_one(ys=ys[2, :9], inputs=inputs[2, :9])
    ys[2, 9:], inputs[2, 9:] = np.inf, np.nan
    results = compsmc.infer(MODEL, ys, inputs=inputs, lengths=lengths)
    assert [len(result.path) for result in results] == lengths
    for name, value in vars(alone).items():
        np.testing.assert_allclose(getattr(results[2], name), value, atol=1e-5)


def test_results_are_in_the_datas_units():
    scaling = Scaling(np.array([1e9, -3.0]), np.array([10.0, 0.5]))
    scaled = infer_one(dataclasses.replace(MODEL, output_scaling=scaling), scaling.undo(YS))
    plain = infer_one()
    np.testing.assert_allclose(scaling.apply(scaled.prediction), plain.prediction, atol=1e-5)
    stretch = 3 * np.log(10) + 2 * np.log(0.5)
    assert scaled.log_likelihood == pytest.approx(plain.log_likelihood - stretch, abs=1e-4)


@pytest.mark.slow
def test_with_feedback_predictions_are_one_step_ahead():
    model = random_model(dataclasses.replace(CONFIG, num_modules=1, feedback=True))
    changed = YS.copy()
    changed[2, 0] += 1
    before, after = (infer_one(model, ys, num_particles=1).prediction for ys in (YS, changed))
    np.testing.assert_array_equal(before[:3], after[:3])
    assert np.abs(before[3] - after[3]).max() > 1e-3


def test_later_steps_leave_earlier_filtered_probabilities_alone():
    ys, inputs = np.random.default_rng(0).normal(size=(16, 2)), np.zeros((16, 1))
    full, start = infer_one(ys=ys, inputs=inputs), infer_one(ys=ys[:10], inputs=inputs[:10])
    np.testing.assert_array_equal(full.filtered[:10], start.filtered)


@pytest.mark.slow
def test_the_search_widens_until_a_gaps_hypotheses_fit():
    # Each module appends its own binary digit, so the last y tells the 1,024 paths apart.
    cell = modular.Elman(1, "identity")
    config = modular.Config(num_modules=2, output_size=1, module_cell=cell, gate_cell=cell)
    params = random_params(config, scale=0)
    params["modules"]["cell"]["recurrent"] += 2
    params["modules"]["cell"]["bias"][1] = params["modules"]["readout"]["kernel"][:] = 1
    params["noise"]["log_scale"] = np.float32(-4)
    model = compsmc.FittedModel(config, params)
    ys = np.full((5, 10, 1), np.nan)
    ys[:, -1, 0] = numbers = [5, 300, 601, 1022, 0.5]
    with pytest.warns(RuntimeWarning, match=r"1 of 5 episodes, first `ys\[4\]`"):
        results = compsmc.infer(model, ys)
    for number, result in zip(numbers[:4], results, strict=False):
        assert "".join(map(str, result.path)) == f"{number:010b}"
        np.testing.assert_allclose(result.smoothed[:, 1], result.path, atol=1e-5)


def counter():
    """A model without feedback whose mean counts the steps, and so never forgets."""
    cell = modular.Elman(1, "identity")
    config = modular.Config(num_modules=1, output_size=1, module_cell=cell, gate_cell=cell)
    params = random_params(config, scale=0)
    for weights in (*params["modules"]["cell"].values(), params["modules"]["readout"]["kernel"]):
        weights += 1
    return compsmc.FittedModel(config, params), np.arange(1.0, 4401)[:, None]


@pytest.mark.slow
def test_no_result_depends_on_where_chunks_are_cut():
    model, ys = counter()
    (result,) = compsmc.infer(model, [ys], method="merge", num_particles=1)
    np.testing.assert_array_equal(result.prediction, ys)
    found = compsmc.score(model, [ys], num_particles=1).log_likelihood
    assert found == pytest.approx(-np.log(2 * np.pi) / 2, abs=1e-4)
    assert result.log_likelihood == pytest.approx(4400 * found)


@pytest.mark.slow
def test_all_of_a_long_start_counts():
    model, ys = counter()
    drawn = compsmc.sample(model, start=[ys, ys[:600]], lengths=[2, 2])
    np.testing.assert_allclose([x.ys[:, 0] for x in drawn], [[4401, 4402], [601, 602]], atol=4)


def test_an_episode_without_an_observation_is_named():
    with pytest.warns(RuntimeWarning, match=r"No cell was observed in 1 of 2 .*`ys\[1\]`"):
        compsmc.infer(MODEL, [YS, YS * np.nan], inputs=[INPUTS] * 2)


def test_samples_follow_the_models_law():
    samples = compsmc.sample(MODEL, inputs=[INPUTS] * 10_000)
    log_prior, means = jax.device_get(enumerate_paths(MODEL.params, np.full_like(YS, np.nan)))
    drawn = np.ravel_multi_index(np.transpose([sample.path for sample in samples]), (3,) * 4)
    shares = np.bincount(drawn, minlength=81) / len(drawn)
    np.testing.assert_allclose(shares, np.exp(log_prior[:, -1]), atol=0.015)
    noise = np.stack([sample.ys for sample in samples]) - means[drawn]
    assert noise.std() == pytest.approx(np.exp(MODEL.params["noise"]["log_scale"]), rel=0.02)


@pytest.mark.slow
def test_a_model_with_feedback_hears_its_own_samples():
    model = random_model(dataclasses.replace(CONFIG, num_modules=1, input_size=0, feedback=True))
    long, short = compsmc.sample(model, lengths=[1000, 1])
    (result,) = compsmc.infer(model, [long.ys], num_particles=1)
    assert short.ys.shape == (1, 2)
    sigma = np.exp(model.params["noise"]["log_scale"])
    assert np.std(long.ys - result.prediction) == pytest.approx(sigma, rel=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: infer_one(ys=np.zeros((4, 3))), "`ys` has 3 columns, but the model takes 2"),
        (lambda: compsmc.infer(MODEL, [YS]), "`inputs` has no columns, but the model takes 1"),
        (lambda: infer_one(ys=np.full((4, 2), 1e25)), r"step 0 of `ys\[0\]` impossible"),
        (lambda: infer_one(num_particles=2**25), "steps times particles"),
        (lambda: infer_one("model.safetensors"), "`model` must come from `fit` or `load`"),
        (lambda: compsmc.sample(MODEL), "`sample` needs `inputs`"),
        (lambda: compsmc.sample(MODEL, lengths=[3]), "`inputs` has no columns"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
