"""Checkpoint folders of each format version. `checkpointsN.zip` holds one for each of `RUNS`,
finished, beside the model that it gave.
"""

import shutil
from pathlib import Path

import chex
import numpy as np
import pytest

import compsmc
from compsmc.modular.fitting import fit, grow, plan

# Whole numbers, so that their digest is the same on every machine.
TIMES = np.arange(160)
PHASE = TIMES // 10 % 2
YS = np.column_stack([TIMES**2 % 7 + 20 * PHASE, TIMES**3 % 11 - 9 * PHASE]).reshape(2, 80, 2) * 1.0
SMALL = {"num_modules": 2, "segment_length": 10, "feedback": 1, "gate": "markov"}
CELL = compsmc.modular.Elman(3, init_scale=0.3)
RUNS = {
    "shared": SMALL | {"noise": "diagonal", "module_cell": CELL},
    "full": SMALL | {"noise": "module_full", "module_cell": CELL},
    "skills": {"num_modules": 2, "demonstrations": True, "inputs": YS[..., ::-1] % 5},
}
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def run(name, root, ys=YS):
    options = {"num_steps": 12, "checkpoint_dir": root / name, "progress": False}
    if name == "grown":
        novel = ys + 90 * (TIMES // 20 % 3 == 1).reshape(2, 80, 1) * [1, -1]
        return compsmc.grow(compsmc.load(root / "full.safetensors"), novel, **options)
    return compsmc.fit(ys, **RUNS[name], **options)


def unpack(version, folder):
    shutil.unpack_archive(Path(__file__).parent / f"stored/checkpoints{version}.zip", folder)


@pytest.mark.parametrize("name", [*RUNS, "grown"])
def test_a_folder_of_version_1_hands_on_the_weights_that_it_had_reached(
    name, tmp_path, monkeypatch
):
    unpack(1, tmp_path)
    monkeypatch.setattr(plan.Plan, "search", lambda *_: pytest.fail("It searched again."))
    monkeypatch.setattr(grow if name == "grown" else fit, "train_model", lambda *x: x[2].model)
    found, wanted = run(name, tmp_path), compsmc.load(tmp_path / f"{name}.safetensors")
    assert found.config == wanted.config
    chex.assert_trees_all_close(found.params, wanted.params, atol=1e-4)
    with pytest.raises(ValueError, match="checkpoint of another run"):
        run(name, tmp_path, YS[::-1])


@pytest.mark.parametrize(
    ("version", "name"),
    [
        (1, "shared"),
        (2, "full"),
        *(pytest.param(1, x, marks=pytest.mark.long) for x in ("full", "skills", "grown")),
    ],
)
def test_a_fit_goes_on_from_a_folder(version, name, tmp_path, monkeypatch):
    unpack(version, tmp_path)
    monkeypatch.setattr(plan.Plan, "search", lambda *_: pytest.fail("It searched again."))
    models = run(name, tmp_path), compsmc.load(tmp_path / f"{name}.safetensors")
    inputs = RUNS.get(name, {}).get("inputs")
    found, wanted = (compsmc.score(x, YS, inputs=inputs).log_likelihood for x in models)
    assert found > wanted - 0.1


def test_a_cut_beginning_is_named_and_left_alone(tmp_path):
    unpack(1, tmp_path)
    path = tmp_path / "shared/beginning.safetensors"
    path.write_bytes(content := path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"beginning\.safetensors"):
        run("shared", tmp_path)
    assert path.read_bytes() == content
