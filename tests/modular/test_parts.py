"""Random weights, a gate of one's own, and new groups."""

import dataclasses

import jax
import numpy as np
import pytest

import compsmc
from compsmc import modular
from compsmc.data import rules
from compsmc.modular import scaling
from compsmc.modular.fitted import take
from compsmc.modular.model.gates.recurrent import Recurrent
from compsmc.modular.model.records import Chain
from tests.modular.chains import TRANSITIONS, as_model, random_chain, simulate

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
DATA = rules.episodes(np.random.default_rng(0), np.tile([[0, 1, 0], [1, 0, 1]], (25, 1)))


@pytest.mark.slow
@pytest.mark.long
def test_training_from_random_weights_learns():
    given = {"inputs": DATA.inputs, "lengths": DATA.lengths}
    options = {"num_modules": 2, "segment_length": 4, "start": "scratch", "progress": False}
    model = compsmc.fit(DATA.ys, num_steps=300, **given, **options)
    before = dataclasses.replace(model, params=modular.init(jax.random.key(0), model.config))
    gain = [
        compsmc.score(x, DATA.ys, **given, num_particles=2).log_likelihood for x in (model, before)
    ]
    assert gain[0] > gain[1] + 3


@pytest.mark.slow
def test_any_gate_can_be_taught_a_markov_chain():
    gate = Recurrent(modular.Elman(8, "relu", 0.5), 0.5)
    params = gate.from_chain(0, TRANSITIONS, 1)
    state, first = gate.step(params, gate.start(params), np.ones(1), np.zeros(3))
    later = [gate.step(params, state, np.ones(1), choice)[1] for choice in np.eye(3)]
    np.testing.assert_allclose(jax.nn.softmax(np.array([*later, first])), TRANSITIONS, atol=0.05)


@pytest.mark.slow
def test_a_new_groups_offset_and_scale_are_inferred_whichever_modules_it_uses():
    chain = random_chain()
    lopsided = chain._replace(
        transitions=np.tile([0.9, 0.05, 0.05], (4, 1)) / 4 + TRANSITIONS * 0.75
    )
    ys, unit = simulate(lopsided, 1500)[0], scaling.Scaling(np.zeros(2), np.ones(2))
    model = as_model(chain, groups={"known": unit})
    groups = take(model, [40 + 3 * ys, ys], groups=["new", "known"]).groups
    assert groups["known"] is unit
    assert np.abs(ys.mean(axis=0)).max() > 0.3, "the mean alone would do"
    np.testing.assert_allclose(groups["new"].offset, 40, atol=0.3)
    np.testing.assert_allclose(groups["new"].scale, 3, rtol=0.06)
    new, known = compsmc.infer(model, [40 + 3 * ys, ys], groups=["new", "known"])
    assert np.mean(new.path == known.path) > 0.97
    assert known.log_likelihood - new.log_likelihood == pytest.approx(3000 * np.log(3), abs=15)
    with pytest.raises(ValueError, match=r"knows the groups \['known'\], not 'new'"):
        compsmc.stream(model, group="new")


def one_behaviour(module, known_offsets, shift=0.0):
    """Returns a model of three levels, alike but for their place, and a group at one of them."""
    levels = np.array([[[-2.0, 0]], [[0, 0]], [[2, 0]]])
    chain = Chain(levels, np.tile(0.1 * np.eye(2), (3, 1, 1)), TRANSITIONS, np.eye(2))
    groups = {str(x): scaling.Scaling(np.array([x, 0.0]), np.ones(2)) for x in known_offsets}
    rng = np.random.default_rng(0)
    familiar = levels[np.arange(2000) // 10 % 3, 0] + rng.normal(0, 0.1**0.5, (2000, 2))
    model = dataclasses.replace(as_model(chain, full=False), groups=groups)
    name = str(known_offsets[0])
    model = compsmc.calibrate(model, [np.add(familiar, [known_offsets[0], 0])], groups=[name])
    ys = levels[module] + [0.1, shift] + rng.normal(0, 0.1**0.5, (640, 2))
    return model, ys, compsmc.infer(model, [ys], groups=["new"])[0]


@pytest.mark.slow
@pytest.mark.parametrize("module", [0, 1, 2])
def test_a_group_of_one_behaviour_gets_its_module_if_groups_are_alike(module):
    result = one_behaviour(module, [-0.1, 0.0, 0.2, 0.1])[2]
    assert np.mean(result.path == module) > 0.99
    assert result.smoothed[:, module].mean() > 0.95
    assert result.novelty < 0.95


@pytest.mark.slow
def test_it_is_in_doubt_if_they_differ_as_much_as_modules_do():
    result = one_behaviour(2, [-3.0, 0.0, 3.0])[2]
    assert result.smoothed.max() < 0.8
    assert result.novelty > 0.95


@pytest.mark.slow
def test_a_new_behaviour_is_not_absorbed_by_its_groups_offset():
    model, ys, result = one_behaviour(1, [-0.1, 0.0, 0.2, 0.1], shift=4.0)
    assert result.novelty > 0.95
    assert compsmc.grow(model, [ys], groups=["new"], progress=False).config.num_modules == 4
