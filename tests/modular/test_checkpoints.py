"""Checkpoint folders that `fit` left under a release. A later one needs nothing but them."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import compsmc
from compsmc.modular.fitting import parts, resuming
from compsmc.training import loop

STORED = Path(__file__).parent / "stored/checkpoints1"
# Whole numbers, so that their digest is the same on every machine.
TIMES = np.arange(160)
YS = (TIMES**2 % 7 + 20 * (TIMES // 10 % 2)).reshape(2, 80, 1).astype(float)


def fit(noise, folder, ys=YS):
    options = {"num_modules": 2, "segment_length": 10, "num_steps": 12, "progress": False}
    return compsmc.fit(ys, noise=noise, checkpoint_dir=folder, **options)


def summary(model):
    return [float(np.abs(x).sum()) for x in jax.tree.leaves(model.params)]


@pytest.mark.parametrize("noise", ["diagonal", "module_diagonal"])
def test_a_folder_of_version_1_gives_its_model_without_searching_or_training(
    noise, tmp_path, monkeypatch
):
    folder = shutil.copytree(STORED / noise, tmp_path / "run")
    monkeypatch.setattr(parts, "choose", lambda *_: pytest.fail("It searched again."))
    monkeypatch.setattr(loop, "advance_quickly", lambda *_: pytest.fail("It trained again."))
    wanted = json.loads((STORED / "expected.json").read_text())[noise]
    np.testing.assert_allclose(summary(fit(noise, folder)), wanted, rtol=1e-4, atol=1e-5)
    with pytest.raises(ValueError, match="checkpoint of another run"):
        fit(noise, folder, YS[::-1])


def test_a_cut_beginning_is_named_and_left_alone(tmp_path):
    path = tmp_path / "beginning.safetensors"
    path.write_bytes(content := (STORED / "diagonal" / path.name).read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"beginning\.safetensors"):
        resuming.remembered(pytest.fail, tmp_path, {}, ())
    assert path.read_bytes() == content
