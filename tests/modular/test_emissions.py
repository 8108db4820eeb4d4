"""Each emission, under a Markov gate and with linear modules, is an HMM with exact answers."""

import warnings

import jax
import numpy as np
import pytest

import compsmc
from compsmc import modular
from compsmc.data.annotations import matched_accuracy
from compsmc.experiments.hidden_markov import KINDS, forward_backward, simulate
from compsmc.modular.model.embedding import embed
from compsmc.modular.model.records import Chain

pytestmark = pytest.mark.slow
MIXED = ["categorical", "gaussian", "poisson"]
QUICK = {"num_modules": 3, "num_steps": 12, "restarts": 1, "progress": False}


def true_model(data, emission):
    config = modular.Config(
        num_modules=3,
        output_size=data.ys.shape[1],
        input_size=data.inputs.shape[1],
        emission=emission,
        gate=modular.GATES["markov"](),
        module_cell=modular.Linear(),
        noise="module_diagonal",
    )
    unit, own = np.eye(config.output_size), modular.init(jax.random.key(0), config)["noise"]
    chain = Chain(data.weights, np.tile(unit, (3, 1, 1)), data.transitions, unit, own)
    return compsmc.FittedModel(config, embed(0, config, chain))


@pytest.mark.parametrize(
    "kind",
    ["student_t", "bernoulli", "mixed", *(pytest.param(x, marks=pytest.mark.long) for x in MIXED)],
)
def test_inference_is_exact_with_missing_cells_and_samples_follow_the_law(kind):
    kinds = MIXED if kind == "mixed" else [kind]
    parts = [simulate(np.random.default_rng(0), x, 500, stay=0.9) for x in kinds]
    joined = {
        name: np.concatenate([getattr(x, name) for x in parts], -1)
        for name in ("ys", "weights", "log_densities")
    }
    data = parts[0]._replace(**joined)
    each = [
        modular.EMISSIONS[x]().adapted(np.arange(6), ()) for x in kinds for _ in range(KINDS[x][0])
    ]
    model = true_model(data, tuple(each) if kind == "mixed" else each[0])
    seen, inputs = (
        np.random.default_rng(1).random(data.ys.shape) > 0.2,
        [data.inputs] if data.inputs.size else None,
    )

    (result,) = compsmc.infer(model, [np.where(seen, data.ys, np.nan)], inputs=inputs)
    total, _, smoothed, path = forward_backward(
        (data.log_densities * seen[:, None]).sum(-1), data.transitions
    )
    assert result.log_likelihood == pytest.approx(total, rel=1e-5)
    np.testing.assert_allclose(result.smoothed, smoothed, atol=1e-3)
    assert np.mean((result.path == path)[seen.any(axis=1)]) == 1  # in a gap, paths can tie

    # Samples are as likely as the true process's own data are.
    drawn = compsmc.sample(
        model, inputs=inputs and inputs * 4, lengths=None if inputs else [500] * 4
    )
    results = compsmc.infer(model, [x.ys for x in drawn], inputs=inputs and inputs * 4)
    exact = forward_backward(data.log_densities.sum(-1), data.transitions)[0]
    assert np.mean([x.log_likelihood for x in results]) == pytest.approx(exact, rel=0.15)


@pytest.mark.optimised
@pytest.mark.long
def test_a_glm_hmm_is_recovered():
    options, losses = {"emission": "bernoulli", "gate": "markov", "module_cell": "linear"}, []
    for seed in range(3):  # One draw has about 40 segments, so a single one moves the accuracy.
        data = simulate(np.random.default_rng(seed), "bernoulli", 3000)
        model = compsmc.fit([data.ys], inputs=[data.inputs], **QUICK, **options)
        true = forward_backward(data.log_densities.sum(-1), data.transitions)
        (result,) = compsmc.infer(model, [data.ys], inputs=[data.inputs])
        assert result.log_likelihood > np.sum(true[0])
        assert model.choices["feedback"] == 0
        losses.append(np.mean(true[3] == data.path) - matched_accuracy(result.path, data.path))
    assert np.mean(losses) < 0.03


@pytest.mark.parametrize(("values", "better"), [([0, 1], "'bernoulli'"), ([0, 7], "'poisson'")])
def test_choices_and_counts_under_the_default_are_pointed_out(values, better):
    with (
        pytest.raises(RuntimeWarning, match=f"Column 0 holds only .* emission={better}"),
        warnings.catch_warnings(action="error"),
    ):
        compsmc.fit([np.tile(values, 9)[:, None]], **QUICK)


@pytest.mark.long
def test_symbols_beside_numbers_go_through_every_call(tmp_path):
    rng, phase = np.random.default_rng(0), np.arange(480) // 20 % 3
    letters = np.array(list("abcdef"), object)[2 * phase + rng.integers(2, size=480)]
    ys = np.column_stack([letters, rng.normal(phase, 0.3).astype(object)])
    ys[::9, 0], ys[::7, 1] = "", None
    old, groups = [ys[phase < 2][:160], ys[phase < 2][160:]], ["x", "y"]
    emission = {0: modular.EMISSIONS["categorical"](tuple("abcdef"))}
    options = QUICK | {"num_modules": 2, "segment_length": 20, "groups": groups}
    compsmc.save(compsmc.fit(old, emission=emission, **options), tmp_path / "model")
    model = compsmc.load(tmp_path / "model")

    score = compsmc.score(model, old[:1], labels=[phase[phase < 2][:160]], groups=["x"])
    assert score.accuracy > 0.95
    assert score.ar1 < min(score.ar_hmm, score.log_likelihood)
    stream = compsmc.stream(model, group="x").update(["c", 1.0])
    assert stream.probabilities.argmax() == compsmc.infer(model, old[:1], groups=["x"])[0].path[25]
    (drawn,) = compsmc.sample(model, start=old[:1], lengths=[60], groups=["x"])
    assert np.isin(drawn.ys[:, 0], list("abcd")).mean() > 0.9
    with pytest.raises(ValueError, match="holds 'z', which the model never met"):
        compsmc.infer(model, [[["z", 0.0]]], groups=["x"])
    with pytest.raises(ValueError, match="fitted with `groups`"):
        compsmc.infer(model, old)

    grown = compsmc.grow(model, [ys], groups=["x"], num_steps=12, progress=False)
    assert matched_accuracy(compsmc.infer(grown, [ys], groups=["x"])[0].path, phase) > 0.95
