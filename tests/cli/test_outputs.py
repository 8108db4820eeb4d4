"""No command replaces a file that it did not write."""

import types

import numpy as np
import pytest

import compsmc
from tests.cli.test_recordings import run
from tests.modular.chains import as_model, random_chain

RECORDING = "episode,t,a,b\nx,0,0.5,1\nx,1,,\nx,2,0.25,3\n"
FIT = "--modules", 2, "--segment-length", 5


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    compsmc.save(as_model(random_chain()), path := tmp_path_factory.mktemp("model") / "model")
    return path


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Has one recording. Inference is a stand-in, and any other work is a failure."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "day2.csv").write_text(RECORDING)
    ys, path = np.ones((3, 2)), np.zeros(3, int)
    result = types.SimpleNamespace(
        path=path, smoothed=np.eye(3)[path], filled=ys, filled_sd=ys, tempering=1.0
    )
    result.segments = np.array([[0, 3, 0]])
    monkeypatch.setitem(vars(compsmc), "infer", lambda *_, **__: [result])
    for name in ("fit", "select", "score", "sample", "report", "compare"):
        monkeypatch.setitem(vars(compsmc), name, None)


@pytest.mark.parametrize(
    ("command", "theirs"),
    [
        *((["infer", "day2.csv"], f"day1{x}.csv") for x in ("", ".segments", ".filled")),
        *(([x, "day2.csv"], "day1.csv") for x in ("score", "report", "compare")),
        (["sample"], "day1.csv"),
        (["report", "day2.csv", "--tables", "."], "episodes.csv"),
        (["fit", "day2.csv", *FIT], "day1.csv"),
        *((["select", "day2.csv", *FIT], f"day1.{x}") for x in ("csv", "modules.csv", "png")),
    ],
)
def test_a_users_file_stops_a_command_before_its_work(model, tmp_path, command, theirs):
    (tmp_path / theirs).write_text(RECORDING)
    name, *rest = command
    said = run(
        name, *[model] * (name not in ("fit", "select")), *rest, "--out", "day1.csv", status=1
    )
    assert theirs in said and "--force" in said
    assert {x.name: x.read_text() for x in tmp_path.iterdir()} == dict.fromkeys(
        (theirs, "day2.csv"), RECORDING
    )


def test_a_command_replaces_its_own_output_until_someone_edits_it(model, tmp_path):
    (labels := tmp_path / "labels.csv").touch()  # as mktemp leaves it
    for _ in range(2):
        run("infer", model, "day2.csv", "--out", labels)
    written = labels.read_text()
    labels.write_text(written.replace("x,2,0,", "x,2,1,"))
    assert "--force" in run("infer", model, "day2.csv", "--out", labels, status=1)
    run("infer", model, "day2.csv", "--out", labels, "--force")
    assert labels.read_text() == written
    assert "already one of" in run("infer", model, labels, "--out", labels, "--force", status=1)


def test_a_sample_may_be_a_recording_so_only_another_replaces_it(model, monkeypatch):
    drawn = types.SimpleNamespace(ys=np.ones((2, 2)), path=np.zeros(2, int))
    monkeypatch.setitem(vars(compsmc), "sample", lambda *_, **__: [drawn])
    for _ in range(2):
        run("sample", model, "--out", "day1.csv")
    assert "--force" in run("infer", model, "day2.csv", "--out", "day1.csv", status=1)


def test_only_fit_replaces_a_model(model, tmp_path, monkeypatch):
    (tmp_path / "old").write_bytes(model.read_bytes())
    assert "--force" in run("infer", model, "day2.csv", "--out", "old", status=1)
    new = as_model(random_chain(), tempering=0.5)
    monkeypatch.setitem(vars(compsmc), "fit", lambda *_, **__: new)
    run("fit", "day2.csv", *FIT, "--out", "old")
    assert compsmc.load("old").tempering == 0.5


@pytest.mark.parametrize("place", ["day2.csv/checkpoints", "day2.csv", "model"])
def test_a_folder_for_checkpoints_is_checked_before_the_search(place):
    assert place in run("fit", "day2.csv", *FIT, "--out", "model", "--checkpoints", place, status=1)


def test_an_experiment_keeps_out_of_a_folder_of_other_results(tmp_path):
    (tmp_path / "metrics.json").write_text('{"accuracy": 1}')
    assert "--force" in run("experiment", "rule", "--out", tmp_path, status=1)
    (tmp_path / "metrics.json").write_text('{"experiment": "compsmc.experiments.rule"}')
    assert "figure_data.json is" in run("experiment", "rule", "--out", ".", "--redraw", status=1)
