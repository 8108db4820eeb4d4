import dataclasses
import os
import socket
import subprocess
import sys

import jax
import pytest

import compsmc
from compsmc.cli import launching, main
from compsmc.cli.options import parser
from tests.modular.tiny import CONFIG, random_model


@pytest.mark.parametrize("seeds", ["", "1,,2", "a", "1,1", "0-4"])
def test_bad_seeds_are_refused(seeds, capsys):
    with pytest.raises(SystemExit):
        main(["experiment", "rule", "--seeds", seeds])
    assert "argument --seeds" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rule", "--redraw"], "metrics.json is missing or damaged"),
        (["speed-benchmark", "--recipe", "paper"], "takes no --recipe"),
    ],
)
def test_a_mistake_gives_a_message_and_a_status(arguments, message, tmp_path, capsys):
    assert main(["experiment", *arguments, "--out", str(tmp_path)]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "command", ["fit", "infer", "score", "sample", "report", "experiment", "launch"]
)
def test_the_example_in_each_help_is_a_valid_command(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    example = capsys.readouterr().out.split("example:\n  compsmc ")[1]
    assert parser().parse_args(example.split()).command == command


@pytest.mark.slow
def test_a_second_run_takes_its_compiled_code_from_the_cache(tmp_path):
    compsmc.save(random_model(dataclasses.replace(CONFIG, input_size=0)), tmp_path / "model")
    command = [
        sys.executable,
        "-m",
        "compsmc",
        "sample",
        "model",
        "--frames",
        "5",
        "--out",
        "a.csv",
    ]
    settings = dict.fromkeys(("XDG_CACHE_HOME", "HOME"), f"{tmp_path}/home") | {
        "JAX_LOG_COMPILES": "1"
    }
    (cache := tmp_path / "home/compsmc/compiled").mkdir(parents=True)
    (cache / "unbounded-cache").write_bytes(b"an earlier release's")
    (cache / "old-cache").write_bytes(bytes(2**26))
    (cache / "old-atime").write_bytes(bytes(8))
    first, second = (
        subprocess.run(
            command, cwd=tmp_path, env=os.environ | settings, capture_output=True, check=True
        )
        for _ in range(2)
    )
    assert b"cache hit for 'jit_draw'" not in first.stderr
    assert b"cache hit for 'jit_draw'" in second.stderr
    assert not [*cache.glob("old-*"), *cache.glob("unbounded-*")], "the cache is bounded"


@pytest.mark.parametrize(
    ("found", "bound"),
    [(["127.0.0.2"], "127.0.0.2:7000"), (["127.0.0.9", "127.0.0.3"], "127.0.0.3:7000")],
)
def test_the_coordinator_listens_only_on_its_own_address(found, bound, monkeypatch):
    class Probe(socket.socket):
        def bind(self, place):
            if place[0] == "127.0.0.9":  # stands for another host's
                raise OSError("Cannot assign requested address")

    places, calls = [(socket.AF_INET, 0, 0, "", (x, 0)) for x in found], []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: places)
    monkeypatch.setattr(socket, "socket", Probe)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **x: calls.append(x))
    options = ["--coordinator", "node0:7000", "--processes", "2", "--rank", "0"]
    launching.join(parser().parse_args(["launch", *options, "train.py"]))
    assert calls == [{"coordinator_bind_address": bound}]
