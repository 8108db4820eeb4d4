import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal

import compsmc
from compsmc import modular
from compsmc.modular.fitted import take
from compsmc.modular.model import embedding
from compsmc.modular.model.outputs import kalman
from compsmc.modular.model.records import Chain
from compsmc.modular.posterior import chunks
from compsmc.modular.posterior.decoders.exact import are_markov
from compsmc.modular.scaling import Scaling
from tests.modular.chains import (
    as_model,
    forward_backward,
    joint_gaussian,
    log_densities,
    random_chain,
    simulate,
)
from tests.modular.tiny import random_params

CHAIN = random_chain()
MODEL = as_model(CHAIN)
YS = simulate(CHAIN, 60)[0]
GAPPY = np.where(np.random.default_rng(0).random(YS.shape) < 0.35, np.nan, YS)
ONLY_FIRST = CHAIN._replace(transitions=np.tile([1, 1e-12, 1e-12], (4, 1)))


def recurrent(model):
    """The model with a memory in its gate and modules."""
    rng = np.random.default_rng(1)
    params = jax.tree.map(lambda x: np.float32(x + rng.normal(0, 0.1, x.shape)), model.params)
    return dataclasses.replace(model, params=params)


@pytest.mark.parametrize("tempering", [1, 0.3])
def test_an_ar_hmm_gives_its_exact_answers_and_only_the_labels_are_tempered(tempering):
    (result,) = compsmc.infer(dataclasses.replace(MODEL, tempering=tempering), [YS])
    _, filtered, smoothed, path = forward_backward(tempering * log_densities(CHAIN, YS))
    np.testing.assert_allclose(result.filtered, filtered, atol=1e-3)
    np.testing.assert_allclose(result.smoothed, smoothed, atol=1e-3)
    np.testing.assert_array_equal(result.path, path)
    np.testing.assert_array_equal(
        np.repeat(result.segments[:, 2], np.diff(result.segments[:, :2]).ravel()), path
    )
    assert result.log_likelihood == pytest.approx(
        forward_backward(log_densities(CHAIN, YS))[0], abs=0.01
    )
    assert result.tempering == tempering


@pytest.mark.slow
def test_2000_frames_of_a_plain_hmm_in_chunks_match_forward_backward(monkeypatch):
    monkeypatch.setattr(chunks, "_LENGTHS", (16, 64))
    monkeypatch.setattr(chunks, "_MOST_CHUNKS", 8)  # so they are lengthened to 512
    monkeypatch.setattr(chunks, "_BYTES_KEPT", 30_000)
    chain = random_chain(memory=0, full=False)
    ys = simulate(chain, 2000)[0]
    ys[700, 1] = np.nan
    densities = log_densities(chain, np.nan_to_num(ys))
    densities[700] = [
        multivariate_normal(w[-1, 0], c[0, 0]).logpdf(ys[700, 0])
        for w, c in zip(*chain[:2], strict=True)
    ]
    total, _, smoothed, path = forward_backward(densities)
    (result,) = compsmc.infer(as_model(chain, full=False), [ys])
    assert np.abs(result.smoothed - smoothed).sum(axis=1).mean() / 2 < 1e-3
    assert result.log_likelihood == pytest.approx(total, abs=0.05)
    np.testing.assert_array_equal(result.path, path)


def test_with_one_module_in_use_gaps_are_marginalised_exactly():
    mean, covariance = joint_gaussian(CHAIN, [0] * len(YS))
    seen = ~np.isnan(GAPPY.ravel())
    exact = multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)]).logpdf(
        GAPPY.ravel()[seen]
    )
    chain = Chain(CHAIN.weights[[0] * 3], CHAIN.covariance[[0] * 3], *CHAIN[2:])
    assert compsmc.infer(as_model(chain), [GAPPY])[0].log_likelihood == pytest.approx(
        exact, abs=0.02
    )


def test_gaps_are_filled_by_the_gaussian_conditional_along_the_path():
    # The second model goes round its modules, so its path is in no doubt.
    turns = np.vstack([np.roll(np.eye(3), 1, axis=1), [1, 0, 0]]) + 1e-30
    for chain in (CHAIN, CHAIN._replace(transitions=turns)):
        ys = np.where(np.isnan(GAPPY), np.nan, simulate(chain, 60)[0])
        (result,) = compsmc.infer(as_model(chain), [ys])
        (mean, covariance), seen = joint_gaussian(chain, result.path), ~np.isnan(ys.ravel())
        gain = covariance[:, seen] @ np.linalg.inv(covariance[np.ix_(seen, seen)])
        assert len(set(result.path)) > 1
        np.testing.assert_allclose(
            result.filled.ravel(), mean + gain @ (ys.ravel() - mean)[seen], atol=2e-3
        )
    variances = np.diag(covariance - gain @ covariance[seen])
    np.testing.assert_allclose(result.filled_sd.ravel() ** 2, variances, atol=2e-3)


@pytest.mark.slow
def test_error_bars_cover_the_truth_over_long_gaps_and_after_a_glitch():
    chain = CHAIN._replace(
        weights=CHAIN.weights * [[1], [1], [2]], covariance=CHAIN.covariance / 25
    )
    truth, hidden = simulate(chain, 500)[0], np.arange(500) % 25 >= 10
    ys = np.where(hidden[:, None], np.nan, truth)
    ys[202:205], ys[201, 0] = np.nan, 1e6
    (result,) = compsmc.infer(as_model(chain), [ys])
    deviations = np.abs(result.filled - truth) / (result.filled_sd + 1e-9)
    assert 0.88 < np.mean(deviations[hidden] < 2) < 0.995
    assert deviations[202:205].max() < 3
    assert result.filled_sd[202:205].max() < 2 * truth.std()


@pytest.mark.slow
@pytest.mark.long
def test_two_past_outputs_are_carried_through_gaps_exactly():
    one, rng = np.array([[1.2, 0.1], [0, 0.9]]), np.random.default_rng(0)
    weights = np.tile(np.vstack([one, -0.5 * np.eye(2), [0.2, 0]]), (3, 1, 1))
    chain = Chain(weights, CHAIN.covariance[[0] * 3], *CHAIN[2:])
    # Each y is an affine map of a one, the two outputs before the first, and the noises.
    roots = map(np.linalg.cholesky, [chain.before] * 2 + [chain.covariance[0]] * 60)
    rows = list(block_diag(np.zeros((0, 1)), *roots).reshape(62, 2, -1))
    for t in range(2, 62):
        rows[t] = rows[t] + one.T @ rows[t - 1] - 0.5 * rows[t - 2]
        rows[t][0, 0] += 0.2
    mean, factor = np.vstack(rows[2:])[:, 0], np.vstack(rows[2:])[:, 1:]
    full, covariance = mean + factor @ rng.standard_normal(124), factor @ factor.T
    for seen in (np.ones(120, bool), ~np.isnan(GAPPY.ravel())):
        (result,) = compsmc.infer(as_model(chain), [np.where(seen, full, np.nan).reshape(60, 2)])
        exact = multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)]).logpdf(full[seen])
        assert result.log_likelihood == pytest.approx(exact, abs=0.02)
    gain = covariance[:, seen] @ np.linalg.inv(covariance[np.ix_(seen, seen)])
    np.testing.assert_allclose(result.filled.ravel(), mean + gain @ (full - mean)[seen], atol=5e-3)
    drawn = np.array([x.ys.ravel() for x in compsmc.sample(as_model(chain), lengths=[3] * 8000)])
    np.testing.assert_allclose(np.cov(drawn.T), covariance[:6, :6], atol=0.2)


def test_a_long_gap_in_an_unstable_module_stays_finite():
    ys = np.where((np.arange(60) % 55 < 4)[:, None], YS, np.nan)
    (result,) = compsmc.infer(as_model(random_chain(memory=4)), [ys])
    assert np.isfinite([result.filled, result.filled_sd]).all()


def test_the_sweeps_derivative_matches_finite_differences(float64):
    rng, seen = np.random.default_rng(0), jnp.array([1.0, 0, 1, 0])
    root, change = jnp.asarray(rng.standard_normal((2, 4, 4)))
    covariance, change = root @ root.T + np.eye(4), change + change.T
    found = jax.jvp(lambda x: kalman.sweep(x, seen), (covariance,), (change,))[1]
    above, below = (kalman.sweep(covariance + x * change, seen) for x in (1e-6, -1e-6))
    for tangent, high, low in zip(found, above, below, strict=True):
        np.testing.assert_allclose(tangent, (high - low) / 2e-6, atol=1e-6)


@pytest.mark.slow
def test_merging_is_unbiased_for_a_model_with_a_memory():
    model, keys = recurrent(MODEL), jax.random.split(jax.random.key(0), 4000)

    def estimate(key, **options):
        return modular.log_likelihood(key, model.config, model.params, GAPPY[:4], **options)

    estimates = jax.vmap(lambda key: estimate(key, num_particles=3, method="merge"))(keys)
    ratios = np.exp(estimates - estimate(keys[0], num_particles=81))
    assert 1e-3 < ratios.std() < 0.5
    assert ratios.mean() == pytest.approx(1, abs=4 * ratios.std() / np.sqrt(len(ratios)) + 1e-4)


def test_later_frames_change_no_earlier_probability_and_a_stream_agrees():
    model, changed = dataclasses.replace(recurrent(MODEL), tempering=0.5), GAPPY.copy()
    changed[30:] = -YS[30:]
    before, after = (compsmc.infer(model, [ys])[0].filtered for ys in (GAPPY, changed))
    np.testing.assert_array_equal(before[:30], after[:30])
    assert np.abs(before[30:] - after[30:]).max() > 0.1
    stream = compsmc.stream(model)
    for y, expected in zip(GAPPY, before, strict=True):
        stream = stream.update(y)
        np.testing.assert_allclose(stream.probabilities, expected, atol=1e-4)


def test_samples_and_forecasts_follow_the_ar_hmms_law():
    drawn = compsmc.sample(as_model(ONLY_FIRST), lengths=[3] * 8000)
    ys, (mean, covariance) = np.array([x.ys.ravel() for x in drawn]), joint_gaussian(CHAIN, [0] * 3)
    np.testing.assert_allclose(ys.mean(axis=0), mean, atol=0.04)
    np.testing.assert_allclose(np.cov(ys.T), covariance, atol=0.04)

    drawn = compsmc.sample(MODEL, start=[YS[:11]] * 8000, lengths=[1] * 8000)
    chances = forward_backward(log_densities(CHAIN, YS[:11]))[1][-1] @ CHAIN.transitions[:-1]
    np.testing.assert_allclose(np.bincount([x.path[0] for x in drawn]) / 8000, chances, atol=0.02)
    expected = chances @ (np.append(YS[10], 1) @ CHAIN.weights)
    np.testing.assert_allclose(np.mean([x.ys[0] for x in drawn], axis=0), expected, atol=0.05)


def test_score_of_an_ar_hmm_has_no_monte_carlo_error():
    config = embedding.simplify_config(MODEL.config, CHAIN)
    found = compsmc.score(
        compsmc.FittedModel(config, embedding.embed(0, config, CHAIN)), [YS, YS[9:]]
    )
    wanted = sum(forward_backward(log_densities(CHAIN, x))[0] for x in (YS, YS[9:])) / 111
    assert found.log_likelihood == pytest.approx(wanted, abs=1e-3)
    assert found.standard_error < 1e-9


def test_score_is_untempered_in_the_datas_units_beside_exact_baselines():
    single = Chain(CHAIN.weights[:1], CHAIN.covariance[:1], np.ones((2, 1)), CHAIN.before)
    scaling = Scaling(np.array([5.0, 0]), np.array([10.0, 2]))
    fields = {"baselines": {"ar1": single, "ar_hmm": CHAIN}, "tempering": 0.3}
    model = dataclasses.replace(recurrent(MODEL), output_scaling=scaling, **fields)
    (result,) = compsmc.infer(model, [scaling.undo(YS)])
    labels = np.array(["c", "a", "b"], object)[result.path]
    labels[:6], labels[6:10] = "other", ""
    found = compsmc.score(model, [scaling.undo(YS)], labels=[labels])
    densities = log_densities(CHAIN, YS) - np.log(20)
    assert found.ar1 == pytest.approx(densities[:, 0].mean(), abs=1e-3)
    assert found.ar_hmm == pytest.approx(forward_backward(densities)[0] / 60, abs=1e-3)
    assert 0 < found.standard_error < 0.02
    assert found.log_likelihood == pytest.approx(
        result.log_likelihood / 60, abs=12 * found.standard_error
    )
    assert found.accuracy == pytest.approx(50 / 56)


@pytest.mark.parametrize(("tempering", "lags"), [(1.0, 1), (0.3, 1), (1.0, 0)])
def test_forward_backward_and_the_filter_decode_a_plain_model_alike(tempering, lags):
    chain = CHAIN._replace(weights=CHAIN.weights[:, 2 - 2 * lags :])
    config = embedding.simplify_config(MODEL.config, chain)
    model = compsmc.FittedModel(config, embedding.embed(0, config, chain), tempering=tempering)
    ys = [simulate(CHAIN, length, seed)[0] for seed, length in enumerate((70, 1, 30, 50))]
    ys[2][4, 0] = np.nan  # which only the filter can decode
    assert are_markov(config, take(model, ys).episodes).tolist() == [True, True, False, True]
    for exact, merged in zip(
        *(compsmc.infer(model, ys, method=x) for x in (None, "merge")), strict=True
    ):
        np.testing.assert_array_equal(exact.path, merged.path)
        for name in ("filtered", "smoothed", "prediction", "log_likelihood"):
            np.testing.assert_allclose(getattr(exact, name), getattr(merged, name), atol=1e-3)


@pytest.mark.parametrize(
    ("feedback", "emission"), [(0, "gaussian"), (1, "poisson"), (1, "student_t"), (3, "gaussian")]
)
def test_running_the_modules_ahead_changes_only_the_guess_at_the_first_frames(
    feedback, emission, monkeypatch, capsys
):
    parts = {"module_cell": modular.Linear(), "gate": modular.GATES["segment"](4)}
    parts |= {"emission": modular.EMISSIONS[emission](), "noise": "module_full"}
    config = modular.Config(num_modules=3, output_size=2, input_size=1, feedback=feedback, **parts)
    model = compsmc.FittedModel(config, random_params(config, 0.2))
    rng = np.random.default_rng(0)
    ys, xs = [rng.poisson(1, (150, 2)) * 1.0], [rng.normal(size=(150, 1))]
    monkeypatch.setattr(chunks, "_LENGTHS", (64,))
    (plain,) = compsmc.infer(model, ys, inputs=xs)
    monkeypatch.setattr(chunks, "RUNS_AHEAD", 64)
    monkeypatch.setattr(chunks, "_BYTES_KEPT", 0)
    assert next(chunks.make_batches(config, take(model, ys, xs).episodes)).ahead
    (ahead,) = compsmc.infer(model, ys, inputs=xs, progress=True)
    assert "150/150" in capsys.readouterr().err.split("\r")[-1]
    if feedback < 2:
        np.testing.assert_array_equal(ahead.path, plain.path)
        np.testing.assert_allclose(ahead.smoothed, plain.smoothed, atol=1e-3)
    later = (ahead.path == plain.path) & (np.arange(150) >= feedback)
    assert later.mean() > 0.9
    np.testing.assert_allclose(ahead.prediction[later], plain.prediction[later], atol=1e-4)
    slack = 1e-3 if feedback < 2 else 1
    assert ahead.log_likelihood == pytest.approx(plain.log_likelihood, abs=slack)
