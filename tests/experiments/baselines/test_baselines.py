import dataclasses

import chex
import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

from compsmc.data import rules
from compsmc.experiments.baselines import gru
from compsmc.experiments.baselines.adaptation import Rates, adapt, error_and_gradient
from compsmc.experiments.baselines.annealing import anneal
from compsmc.experiments.baselines.meta import Maml, Mldg
from compsmc.experiments.baselines.tuning import tune
from tests.experiments.oracle import oracle

KEY = jax.random.key(0)
TASKS = rules.split_tasks(np.random.default_rng(0))[0][:4]


def random_like(params):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda x: rng.normal(0, 0.3, x.shape).astype(x.dtype), params)


def stream(count):
    return gru.examples(np.random.default_rng(0), TASKS, np.zeros(count, int))


def test_the_gru_is_flaxs():
    params, inputs = random_like(gru.init(KEY, 6, 1, units=5)), stream(1).inputs[0]
    drive = {"input": params["input"], "recurrent": params["recurrent"]}
    cell = {
        side + gate: {"kernel": np.split(weights, 3, axis=1)[place]}
        for side, weights in zip("ih", drive.values(), strict=True)
        for place, gate in enumerate("rzn")
    }
    for gate, bias in zip("rzn", np.split(params["bias"] + params["tasks"][0], 3), strict=True):
        cell["i" + gate]["bias"] = bias
    cell["hn"]["bias"] = np.zeros(5, "float32")
    states = nn.RNN(nn.GRUCell(5)).apply(
        {"params": {"cell": cell}}, inputs, initial_carry=params["start"]
    )
    np.testing.assert_allclose(
        gru.outputs(params, inputs, params["tasks"][0]),
        states @ params["readout"] + params["offset"],
        atol=1e-5,
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Maml, Mldg])
def test_meta_gradients_are_of_second_order(kind, float64):
    objective = kind(inner_rate=0.5, episodes=2)
    data = gru.pool(np.random.default_rng(0), TASKS, 8)
    params = jax.tree.map(np.float64, random_like(gru.init(KEY, 6, 4, units=3)))
    loss = jax.jit(jax.value_and_grad(lambda p: objective.loss(p, KEY, 0, data)))
    value, gradient = loss(params)
    moved, _ = loss(optax.tree.add_scale(params, 1e-7, gradient))
    assert float(moved - value) / 1e-7 == pytest.approx(float(optax.tree.norm(gradient)) ** 2, 1e-4)
    assert dataclasses.replace(objective, inner_rate=0.0).loss(params, KEY, 0, data) != value


@pytest.mark.parametrize("part", ["all", "inputs", "embedding"])
def test_adaptation_reports_the_error_before_each_step(part):
    params = random_like(gru.init(KEY, 6, 4, units=5))
    same = jax.tree.map(lambda x: x.repeat(20, axis=0), stream(1))
    errors = adapt(part, params, Rates(0.01, 0.01), same, 2)
    before = gru.outputs(params, same.inputs[0], params["tasks"].mean(axis=0))
    assert float(errors[0]) == pytest.approx(float(gru.squared_error(before, same.ys[0])))
    assert np.all(np.diff(errors) < 0)


def test_adaptations_gradient_is_the_true_one():
    params = random_like(gru.init(KEY, 6, 1, units=5))
    episode = jax.tree.map(lambda x: x[0], stream(1))
    found = error_and_gradient({"identity": 0, "embedding": np.ones(1), **params}, params, episode)
    chex.assert_trees_all_close(found, jax.value_and_grad(gru.error)(params, episode), atol=1e-5)


def test_annealing_finds_the_sequence():
    model = oracle()
    errors = anneal(KEY, model.config, model.params, 0.3, stream(8), 1000)
    assert errors[0] > 1
    assert errors[-1] < 1e-9


def test_tuning_walks_past_any_grid():
    found = tune(lambda a, b, c: np.log10(a) ** 2 + (np.log10(b) + 2) ** 2, (0.01, 0.1, 0.0))
    np.testing.assert_allclose(found, (1, 0.01, 0))
