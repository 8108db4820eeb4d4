import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

from compsmc.cli import main
from compsmc.training import loop
from tests.training import job, toy

pytestmark = pytest.mark.xdist_group("devices")
ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "PYTHONPATH": str(Path(__file__).parents[2]),
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "no_proxy": "127.0.0.1",
}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    jax.config.update("jax_disable_most_optimizations", True)
    params, log = toy.train(job.TOY)
    return job.figures(tmp_path_factory.mktemp("alone")) | {"centre": params["centre"]}, log


def assert_as_alone(found, alone):
    for name, value in alone[0].items():
        np.testing.assert_allclose(found[name], value, rtol=1e-4, atol=1e-5, err_msg=name)
    chex.assert_trees_all_close(found["log"], alone[1], rtol=1e-4)


@pytest.mark.slow
def test_eight_devices_match_one_and_reduce_only_the_loss_and_gradient(tmp_path, alone):
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count=8"
    environment = os.environ | ENVIRONMENT | {"XLA_FLAGS": flags}
    subprocess.run([sys.executable, job.__file__, "look", tmp_path], env=environment, check=True)
    found = json.loads((tmp_path / "found.json").read_text())
    assert found["devices"] == 8
    assert_as_alone(found, alone)
    kinds, sizes = zip(*found["messages"], strict=True)
    assert set(kinds) == {"all-reduce"}
    assert sum(sizes) == len(found["gradient"]) + 1


@pytest.fixture
def launch(tmp_path):
    """Starts two processes on loopback, each with a folder of its own."""
    started = []

    def launch(task):
        with socket.create_server(("127.0.0.1", 0)) as spare:
            address = f"127.0.0.1:{spare.getsockname()[1]}"
        for rank in "01":
            command = ["launch", "--coordinator", address, "--processes", "2", "--rank", rank]
            started.append(
                subprocess.Popen(
                    [
                        sys.executable,
                        "-m",
                        "compsmc",
                        *command,
                        job.__file__,
                        task,
                        tmp_path / rank,
                    ],
                    env=os.environ | ENVIRONMENT,
                )
            )
        return started[-2:]

    yield launch
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.slow
def test_two_processes_resume_after_one_is_killed_and_only_the_first_writes(
    tmp_path, launch, alone
):
    first, second = launch("kill")
    assert second.wait(120) == -signal.SIGKILL
    assert first.wait(120) != 0
    assert [process.wait(300) for process in launch("whole")] == [0, 0]
    found = json.loads((tmp_path / "0/found.json").read_text())
    assert (found["devices"], found["entries_made"]) == (2, 45)
    assert_as_alone(found, alone)
    assert not (tmp_path / "1").exists()


def test_seeds_side_by_side_end_as_each_does_alone():
    keys, data = jax.random.split(jax.random.key(3)), np.stack([toy.DATA, -toy.DATA])
    starts = jax.tree.map(lambda x: np.stack([x, x + 1]), toy.START)
    together, log = loop.train(keys, job.TOY, starts, data)
    own, own_log = loop.train(keys[1], job.TOY, jax.tree.map(lambda x: x[1], starts), data[1])
    np.testing.assert_allclose(together["centre"][1], own["centre"], rtol=1e-5)
    np.testing.assert_allclose([x["loss"][1] for x in log], [x["loss"] for x in own_log], rtol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name a script"),
        (["absent.py"], "absent.py does not exist"),
        (["--rank", "0", job.__file__], "or none of them"),
    ],
)
def test_a_wrong_launch_is_refused_before_any_wait(arguments, message, capsys):
    assert main(["launch", *arguments]) == 1
    assert message in capsys.readouterr().err


HOSTED = """
import jax
from compsmc.training import devices

where = lambda: (devices.mesh().size, jax.jit(lambda: 1)().device.id)
assert where() == (3, 0)
with devices.on_host():
    assert where() == (3, 0)
jax.local_devices = lambda backend: jax.devices()[2:]
devices.on_accelerator = lambda: True
with devices.on_host():
    assert devices.in_threads([where, where]) == [(1, 2)] * 2
assert where() == (3, 0)
"""


@pytest.mark.slow
def test_beside_an_accelerator_work_on_the_host_and_its_threads_keep_to_one_device():
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=3"}
    subprocess.run([sys.executable, "-c", HOSTED], env=os.environ | ENVIRONMENT | flags, check=True)
