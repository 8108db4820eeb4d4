import json
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from compsmc import recomp
from compsmc.experiments.benchmarks import compile_times, device, device_jobs


def setting(tmp_path, seconds=600):
    return device_jobs.Setting(0, False, tmp_path, time.time() + seconds)


def missed(claims):
    return [claim["name"] for claim in claims if not claim["holds"]]


def test_nested_and_parallel_compilations_count_once():
    assert compile_times.covered([(7, 9), (1, 2), (0, 4), (3, 5)]) == 7


def test_only_the_first_call_compiles():
    function, x = jax.jit(lambda x: x + 1), np.float32(1)
    first, second = (compile_times.time_once(lambda: function(x))[1] for _ in range(2))
    assert first["compile_seconds"] > 0 == second["compile_seconds"]


def test_rows_are_written_as_they_come_and_a_failure_loses_none(tmp_path):
    path = tmp_path / "rows.json"

    def breaks(_):
        yield {"job": "first"}
        raise RuntimeError(f"after {json.loads(path.read_text())}")

    rows = device.run_jobs([breaks, lambda _: [{"job": "last"}]], setting(tmp_path), path)
    assert [row["job"] for row in rows] == ["first", "breaks", "last"]
    assert "after [{'job': 'first'}]" in rows[1]["note"]
    assert json.loads(path.read_text()) == rows


def test_the_deadline_cuts_a_job_off_and_fails_the_check(run, monkeypatch):
    def waits(_):
        time.sleep(60)
        yield {"job": "too late"}

    monkeypatch.setattr(device_jobs, "JOBS", (waits, waits))
    metrics = run(device, minutes=0.002)
    assert [row["job"] for row in metrics["measurements"]] == ["waits", "waits"]
    assert missed(metrics["claims"]) == ["jobs that did not finish"]


def test_a_miscount_is_measured_and_a_weightless_ancestor_is_infinite():
    weights = np.array([0.5, 0, 0.25, 0.25])
    found = [device_jobs.miscount(np.array(x), weights) for x in ([0, 0, 2, 3], [3] * 4, [1] * 4)]
    assert found == [0, 3, np.inf]


def test_a_fit_must_match_the_cpus_accuracy_and_time():
    row = {"job": "infer", "races_cpu": True, "seconds": 1, "compile_seconds": 5, "error": 0.2}
    assert len(missed(device.against_cpu(row, row))) == 0
    assert len(missed(device.against_cpu(row, row | {"compile_seconds": 2, "error": 0.1}))) == 2
    assert len(missed(device.against_cpu(row, {}))) == 2


def as_tf32(x):
    return jax.lax.reduce_precision(jnp.asarray(x), 8, 10)


@pytest.mark.slow
@pytest.mark.long
def test_a_second_process_gives_the_cpus_answers_which_show_reduced_precision(run, monkeypatch):
    monkeypatch.setattr(device, "on_accelerator", lambda: True)
    monkeypatch.setattr(device_jobs, "JOBS", (device_jobs.check_recomp,))
    metrics = run(device)
    assert [claim["holds"] for claim in metrics["claims"]] == [True, True]
    assert metrics["measurements"][0]["cpu_seconds"] > 0

    def rounded(model, *given, learn=recomp.learn, **options):
        model.params.update(jax.tree.map(as_tf32, model.params))
        return learn(model, *given, **options)

    monkeypatch.setattr(recomp, "learn", rounded)
    assert missed(run(device)["claims"]) == ["30 steps of recomp: distance from the CPU's"]


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.optimised
@pytest.mark.parametrize(
    "job", ["check_nile", "check_resamplers", "race_ancestors", "race_filters"]
)
def test_the_filters_checks_hold_on_a_cpu(job, tmp_path):
    rows = getattr(device_jobs, job)(setting(tmp_path))
    errors = [x for row in rows for x in row.get("claims", []) if "error" in x["name"]]
    assert len(errors) >= 2
    assert missed(errors) == []
