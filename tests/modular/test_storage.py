import dataclasses
import json
import pickle
from pathlib import Path

import chex
import flax.linen as nn
import numpy as np
import pytest
import safetensors.numpy

import compsmc
from compsmc.modular.scaling import Scaling
from compsmc.storage import FORMAT_VERSION
from compsmc.training.files import read_arrays, write_arrays
from tests.modular.tiny import CONFIG, INPUTS, YS, random_model

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def path(tmp_path):
    compsmc.save(random_model(), tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize(
    "changes",
    [
        {"feedback": True, "noise": "diagonal", "input_size": 0, "num_modules": np.int64(2)},
        {"reset": True, "own_readouts": True, "transitions": "durations"},
        {"module_cell": nn.LSTMCell(3), "gate_cell": nn.GRUCell(2)},
    ],
)
def test_a_model_comes_back_whole(path, changes):
    model = random_model(dataclasses.replace(CONFIG, **changes))
    model = dataclasses.replace(model, output_scaling=Scaling(np.array([1e9 + 0.1, 2]), np.ones(2)))
    readout = model.params["modules"]["readout"]
    readout["kernel"] = np.asfortranarray(readout["kernel"])
    compsmc.save(model, str(path))
    loaded = compsmc.load(str(path))
    assert loaded.config == model.config
    chex.assert_trees_all_equal(loaded.params, model.params)
    np.testing.assert_array_equal(loaded.output_scaling, model.output_scaling)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_file_of_each_format_version_still_means_the_same(version):
    expected = json.loads((STORED / f"version{version}.json").read_text())
    model = compsmc.load(STORED / f"version{version}.safetensors")
    (result,) = compsmc.infer(
        model, [YS], inputs=[INPUTS], method="expand", groups=list(model.groups)[:1] or None
    )
    if version == 3:  # its error bars left out the doubt about the path
        assert np.all(result.filled_sd >= np.array(expected.pop("filled_sd")) * 0.9)
    for name, value in expected.items():
        np.testing.assert_allclose(getattr(result, name), value, rtol=1e-4, atol=1e-4)


def test_version_3_keeps_its_names_and_baselines():
    model = compsmc.load(STORED / "version3.safetensors")
    assert dataclasses.astuple(model.layout)[:6] == (
        ("a.x", "a.y"),
        ("u",),
        ("n",),
        0.9,
        "b",
        ("b", "c"),
    )
    assert (model.module_names, model.choices) == (("rest",), {"restarts": 3})
    assert [chain.weights.shape for chain in model.baselines.values()] == [(1, 4, 2), (2, 4, 2)]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-1],
        lambda data: data[:-5] + bytes([data[-5] ^ 1]) + data[-4:],
        lambda data: data.replace(b"tanh", b"relu"),
        lambda data: pickle.dumps({"weights": [1.0]}),
        lambda data: safetensors.numpy.save({"weights": np.ones(3)}),
    ],
)
def test_a_damaged_or_foreign_file_is_named(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match="model is damaged, or is not a compsmc model file"):
        compsmc.load(path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda a, r: r.update(format_version=99), "format version 99.*Upgrade"),
        (
            lambda a, r: r["config"]["gate_cell"].update(type="this.Cell"),
            "unknown cell 'this.Cell'",
        ),
        (lambda a, r: r["config"]["gate_cell"].update(activation="os.abort"), "`activation`"),
        (lambda a, r: r["config"].update(num_modules=4), "has shape"),
        (lambda a, r: a.update(reference=np.ones((4, 2))), "reference has shape"),
        (lambda a, r: r.pop("config"), "lacks 'config'"),
        (lambda a, r: a.pop("params/gate/start"), "params/gate/start"),
    ],
)
def test_a_well_formed_file_with_wrong_contents_is_refused(path, edit, message):
    arrays, record = read_arrays(path)
    edit(arrays, record)
    write_arrays(path, arrays, record)
    with pytest.raises(ValueError, match=message):
        compsmc.load(path)


def test_a_part_of_ones_own_is_handed_to_load(path):
    custom = random_model(dataclasses.replace(CONFIG, gate_cell=nn.GRUCell(2, gate_fn=nn.relu)))
    compsmc.save(custom, path)
    with pytest.raises(ValueError, match=r"compsmc\.load\(path, gate_cell=GRUCell"):
        compsmc.load(path)
    assert compsmc.load(path, gate_cell=nn.GRUCell(9, gate_fn=nn.relu)).config == custom.config


def test_a_refused_save_leaves_the_old_file(path):
    before = path.read_bytes()
    broken = random_model()
    broken.params["noise"]["log_scale"] = np.float32("nan")
    with pytest.raises(ValueError, match="log_scale does not hold finite"):
        compsmc.save(broken, path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_version_6_keeps_its_length_sentinels_and_stillness():
    model = compsmc.load(STORED / "version6.safetensors")
    assert (model.segment_length, model.stillness.tolist()) == (7.5, [0.1, 0.2])
    assert model.sentinels.mark(np.array([[-999.0, -999.0]])).tolist() == [[False, True]]
