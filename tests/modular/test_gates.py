"""The gates that step once a segment, and the decoder that keeps several histories for them."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import compsmc
from compsmc import modular
from compsmc.data.episodes import joined
from compsmc.modular.model.cues import make_cues
from compsmc.modular.model.paths import log_joint
from compsmc.modular.model.records import Setup
from tests.modular.chains import TRANSITIONS
from tests.modular.tiny import CONFIG, INPUTS, PATHS, YS, random_model

SEGMENT, ATTENTION = modular.GATES["segment"](4), modular.GATES["attention"](4, 3)


def choices(path):
    return np.eye(4, 3, dtype=np.float32)[np.append(3, path[:-1])]


@pytest.mark.parametrize("gate", [SEGMENT, ATTENTION], ids=["segment", "attention"])
@jax.default_matmul_precision("highest")  # as the model asks of its gate
def test_a_gate_begins_as_the_chain_and_its_quick_way_equals_its_steps(gate):
    rng = np.random.default_rng(0)
    path, xs = np.repeat([2, 0, 1, 0, 2, 1], [1, 14, 1, 2, 3, 2]), np.float32(rng.random((23, 2)))
    begun = gate.from_chain(0, TRANSITIONS, 2)
    quick = jax.jit(lambda params: gate.along(params, xs, choices(path), 6))
    np.testing.assert_allclose(softmax(quick(begun), 1), TRANSITIONS[np.append(3, path[:-1])], 1e-5)
    params = jax.tree.map(lambda x: np.float32(rng.normal(0, 0.5, x.shape)), begun)
    slow = modular.Gate.along(gate, params, xs, choices(path), 6)
    np.testing.assert_allclose(quick(params), slow, atol=1e-4)


def test_attention_reaches_as_many_segments_back_as_its_window_however_long_they_are():
    rng = np.random.default_rng(0)
    params = jax.tree.map(
        lambda x: np.float32(rng.normal(0, 0.5, x.shape)), ATTENTION.init(jax.random.key(0), 3, 0)
    )
    paths = np.repeat([[0, 1, 2, 1], [2, 1, 2, 1], [1, 0, 2, 1]], 50, axis=1)
    along = jax.jit(lambda x: ATTENTION.along(params, np.zeros((200, 0), np.float32), x, 4)[-1])
    usual, beyond, within = (along(choices(path)) for path in paths)
    np.testing.assert_allclose(beyond, usual, atol=1e-6)
    assert np.abs(within - usual).max() > 1e-3


@pytest.mark.slow
def test_enough_histories_equal_enumeration_and_one_does_not():
    config = dataclasses.replace(
        CONFIG, gate=SEGMENT, feedback=1, own_readouts=True, own_cells=False
    )
    model = random_model(config)
    model.params["noise"]["log_scale"] = np.full_like(model.params["noise"]["log_scale"], 1.5)
    ys = np.nan_to_num(YS)

    def joint(path, steps):
        return log_joint(config, Setup(model.params), path, make_cues(config, ys, INPUTS, steps))

    joints = np.array(
        jax.jit(jax.vmap(jax.vmap(joint, (None, 0)), (0, None)))(PATHS, np.arange(1, 5))
    )
    modules, options = np.eye(3)[PATHS], {"inputs": [INPUTS], "method": "merge"}
    smoothed = np.einsum("p,ptn->tn", softmax(joints[:, -1]), modules)
    (many,), (one,) = (compsmc.infer(model, [ys], num_particles=k, **options) for k in (81, 3))
    np.testing.assert_array_equal(many.path, PATHS[joints[:, -1].argmax()])
    np.testing.assert_allclose(
        many.filtered, np.einsum("pt,ptn->tn", softmax(joints, 0), modules), atol=1e-4
    )
    np.testing.assert_allclose(many.smoothed, smoothed, atol=1e-4)
    assert many.log_likelihood == pytest.approx(logsumexp(joints[:, -1]), abs=1e-3)
    assert np.abs(one.smoothed - smoothed).max() > 1e-2


@pytest.mark.slow
def test_a_gate_wins_what_a_second_order_rule_is_worth_and_nothing_without_one():
    """No module follows itself. Under the rule, the one before last comes back 9 times in 10."""
    markov, rng = modular.GATES["markov"](), np.random.default_rng(0)
    stage = modular.TrainGate(gate=modular.GATES["segment"](16), num_steps=400, least_gain=0.02)
    config = modular.Config(num_modules=3, output_size=1, gate=markov)
    blank = [np.zeros((32, 1), np.float32)] * 240, [np.zeros((32, 0), np.float32)] * 240
    found = []
    for back in (0.9, 0.5):
        turns = np.where(rng.random((240, 32)) < back, -1, 1).cumprod(axis=1)
        known = np.int32((turns * rng.choice([-1, 1], (240, 1))).cumsum(axis=1) % 3).ravel()
        model = compsmc.FittedModel(config, {})
        found.append(stage.run(model, modular.Job(joined(*blank), known, known, True, 0)))
    worth = np.log(2) + 0.9 * np.log(0.9) + 0.1 * np.log(0.1)
    assert found[0].config.gate == stage.gate
    assert found[0].choices["gate_gains"]["segment"] == pytest.approx(worth * 30 / 32, abs=0.06)
    assert found[1].config.gate == markov
    assert found[1].choices["gate_gains"]["segment"] < 0.02
