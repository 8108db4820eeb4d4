"""`fit`'s arguments each set their own part."""

import dataclasses

import jax
import numpy as np
import pytest

import compsmc
from compsmc import modular
from compsmc.data import rules
from compsmc.modular import scaling
from compsmc.modular.fitted import take
from compsmc.modular.fitting import stages
from compsmc.modular.model.gates.recurrent import Recurrent
from tests.modular.chains import TRANSITIONS, as_model, random_chain, simulate

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
DATA = rules.episodes(np.random.default_rng(0), np.tile([[0, 1, 0], [1, 0, 1]], (25, 1)))


def begun(count=50, **options):
    """Returns the model that training would begin with."""

    def stop(beginning, run):
        raise InterruptedError(beginning.model)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(InterruptedError) as stopped:
        patch.setattr(stages, "learn", stop)
        given = {
            "inputs": DATA.inputs[:count],
            "lengths": DATA.lengths[:count],
            "segment_length": 4,
        }
        compsmc.fit(DATA.ys[:count], num_modules=2, progress=False, **given, **options)
    return stopped.value.args[0]


@pytest.mark.slow
def test_an_argument_changes_only_its_own_part():
    usual, anchors = begun().config, [DATA.paths[0, : DATA.lengths[0]]] + [None] * 49
    for options in ({"count": 49}, {"restarts": 3}, {"tempering": 0.5}, {"anchors": anchors}):
        assert begun(**options).config == usual, options
    for name, value in {
        "gate": modular.GATES["markov"](),
        "module_cell": modular.Linear(),
        "feedback": 2,
    }.items():
        assert begun(**{name: value}).config == dataclasses.replace(usual, **{name: value})
    assert begun(start="ar_hmm", feedback=1, restarts=1).config == usual
    assert begun(noise="module_diagonal").choices["start"] == "labels"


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
