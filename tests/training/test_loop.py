import dataclasses
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import chex
import jax
import numpy as np
import optax
import pytest

import compsmc
from compsmc import modular
from compsmc.experiments.quick_recipe import MarginalLikelihood, Recipe
from compsmc.training.checkpoints import described
from compsmc.training.steps import loss_and_gradient
from tests.training import toy

# Resuming is exact to the bit only if this process compiles as the ones that it starts do.
pytestmark = pytest.mark.optimised


@pytest.fixture
def unbroken():
    return toy.train()


def script(*arguments):
    command = [sys.executable, toy.__file__, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def assert_resumes(folder, unbroken):
    calls = []
    params, log = toy.train(checkpoint_dir=folder, monitor=lambda p: calls.append(p) or {})
    assert 0 < len(calls) < len(log)
    chex.assert_trees_all_equal(params, unbroken[0])
    assert log == unbroken[1]


def test_training_converges_and_shows_progress(capsys):
    params, log = toy.train(label="toy")
    np.testing.assert_allclose(params["centre"], toy.DATA.mean(axis=0), atol=0.25)
    assert [entry["step"] for entry in log] == list(range(4, 201, 4))
    assert np.mean([e["loss"] for e in log[-10:]]) == pytest.approx(toy.DATA.var(0).sum(), rel=0.2)
    assert "toy: 100%" in capsys.readouterr().err


def test_a_batch_taken_in_uneven_parts_has_the_plain_gradient():
    objective, key = toy.Centre(batch_size=131), jax.random.key(0)

    def mean_loss(params):
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, np.arange(131))
        return jax.vmap(lambda key: objective.loss(params, key, 0, toy.DATA))(keys).mean()

    found = jax.jit(loss_and_gradient, static_argnums=(0, 5))(
        objective, toy.START, key, 0, toy.DATA, 64
    )
    chex.assert_trees_all_close(found, jax.value_and_grad(mean_loss)(toy.START), rtol=1e-5)


def test_resuming_after_ctrl_c(tmp_path, unbroken):
    with pytest.raises(KeyboardInterrupt):
        toy.train(
            checkpoint_dir=tmp_path,
            monitor=toy.on_call(9, lambda: signal.default_int_handler(signal.SIGINT, None)),
        )
    assert_resumes(tmp_path, unbroken)


@pytest.mark.slow
def test_resuming_after_a_kill(tmp_path, unbroken):
    assert script(tmp_path).returncode == -signal.SIGKILL
    assert_resumes(tmp_path, unbroken)


def test_a_checkpoint_of_format_version_1_still_resumes(tmp_path, unbroken):
    shutil.copytree(Path(__file__).parent / "stored/version1", tmp_path / "run")
    calls = []
    params, log = toy.train(
        checkpoint_dir=tmp_path / "run", monitor=lambda p: calls.append(p) or {}
    )
    assert (len(calls), len(log)) == (42, 50)
    chex.assert_trees_all_close(params, unbroken[0], rtol=1e-5)


def test_another_optimiser_goes_on_from_the_stored_weights(tmp_path):
    class Still(toy.Centre):
        def optimizer(self):
            return optax.sgd(0.0)

    params, log = toy.train(checkpoint_dir=tmp_path, stop=lambda log: len(log) == 9)
    resumed, whole = toy.train(Still(), checkpoint_dir=tmp_path)
    chex.assert_trees_all_equal(resumed, params)
    assert whole[:9] == log and whole[-1]["step"] == 200


def test_a_runs_description_survives_a_new_field_but_no_other_setting():
    config = modular.Config(num_modules=3, output_size=2, gate_cell=modular.Elman(np.int64(8)))
    assert described(MarginalLikelihood(config, Recipe(num_steps=9), 4)) == (
        "(config=(gate_cell=(features=8), num_modules=3, output_size=2), length=4, "
        "recipe=(num_steps=9))"
    )
    later = dataclasses.make_dataclass("Later", [("new", int, 0)], bases=(toy.Centre,), frozen=True)
    assert described(later(batch_size=8)) == described(toy.Centre(batch_size=8))
    assert described(later(new=1)) != described(later())


def test_a_non_finite_loss_keeps_the_last_good_parameters(tmp_path):
    for _ in range(2):  # the second time from the checkpoint
        with pytest.raises(
            compsmc.TrainingDiverged, match=r"not finite at step 2\d of 200"
        ) as info:
            toy.train(toy.Centre(cliff=1.0), checkpoint_dir=tmp_path)
        assert 0.9 < info.value.last_good["centre"][0] < 1


def test_a_foreign_or_damaged_checkpoint_is_refused(tmp_path):
    toy.train(checkpoint_dir=tmp_path)
    with pytest.raises(ValueError, match="checkpoint of another run"):
        toy.train(toy.Centre(batch_size=8), checkpoint_dir=tmp_path)
    shutil.rmtree(next(Path(tmp_path).glob("*/arrays")))
    with pytest.raises(ValueError, match="is damaged"):
        toy.train(checkpoint_dir=tmp_path)
