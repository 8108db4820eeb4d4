"""A fit that is saved, loaded and taken further."""

import dataclasses
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import compsmc
from compsmc import estimate
from compsmc import filter as smc
from compsmc.estimate.problem import pose
from compsmc.training.files import read_arrays, write_arrays
from tests.estimate.models import BEST, KEY, LAYERS, POSITIVE, START, YS, exact

pytestmark = [pytest.mark.slow, pytest.mark.optimised, pytest.mark.xdist_group("fitting")]
PUBLIC = "params", "standard_errors", "covariance", "trace", "trace_log_likelihoods"


@pytest.fixture(scope="module")
def fit():
    method = estimate.IteratedFiltering(iterations=5, cooling=0.9**4)
    return estimate.maximum_likelihood(KEY, LAYERS, START, YS, method=method, constraints=POSITIVE)


def assert_same(one, other):
    assert str(one) == str(other)
    chex.assert_trees_all_equal(*([getattr(x, name) for name in PUBLIC] for x in (one, other)))


def test_a_loaded_fit_reads_and_goes_on_as_the_saved_one_does(fit, tmp_path):
    compsmc.save(fit, path := tmp_path / "fit.safetensors")
    alone = compsmc.load(path)
    assert_same(alone, fit)
    with pytest.raises(ValueError, match=r"compsmc.load\(path, model=model, ys=ys"):
        estimate.resume(KEY, alone)
    compsmc.save(alone, path)
    loaded = compsmc.load(path, model=LAYERS, ys=YS)
    more = estimate.resume(KEY, loaded, 25)
    assert_same(more, estimate.resume(KEY, fit, 25))
    np.testing.assert_array_equal(more.trace[:, :5], fit.trace)
    assert more.trace.shape == (4, 30, 2)
    assert exact(**BEST) - exact(*more.trace[:, -1].T).min() < 0.5


def test_the_cooling_and_the_swarms_go_on_where_they_stopped(fit, monkeypatch):
    calls, iterate = [], estimate.iterated._iterate
    monkeypatch.setattr(estimate.iterated, "_iterate", lambda *x: calls.append(x) or iterate(*x))
    more = estimate.resume(KEY, fit, 1, standard_errors=False)
    estimate.resume(KEY, more, 2, standard_errors=False)
    first = 0.7 * fit._progress.last_scales / np.sqrt(len(YS))
    np.testing.assert_allclose([x[-1] / first for x in calls], [[0.9**n] * 2 for n in (5, 6, 7)])
    np.testing.assert_array_equal(calls[0][3], fit._progress.ends)
    assert calls[0][3].std(axis=1).min() > 0


class Pair(NamedTuple):
    mean: Any
    variance: Any


def test_what_a_file_cannot_hold_is_asked_for(fit, tmp_path):
    problem = pose(LAYERS, pair := Pair(**fit.params), YS, None, POSITIVE, {"resample": max})
    odd = dataclasses.replace(fit, params=pair, _space=problem.space, _problem=problem)
    compsmc.save(odd, path := tmp_path / "fit.safetensors")
    assert dict(compsmc.load(path).params) == fit.params
    given = {"model": LAYERS}
    for name, value in {
        "ys": YS,
        "params": Pair(0, 0),
        "filter_options": {"resample": max},
    }.items():
        with pytest.raises(ValueError, match=f"Hand in `{name}`"):
            compsmc.load(path, **given)
        given[name] = value
    assert compsmc.load(path, **given).params == pair
    arrays, record = read_arrays(path)
    write_arrays(path, {name: x for name, x in arrays.items() if name != "trace"}, record)
    with pytest.raises(ValueError, match="it lacks 'trace'"):
        compsmc.load(path)


@pytest.mark.long
def test_steps_can_be_given_as_in_pomp():
    flat = smc.Model(
        init=lambda *_: 0.0, step=lambda key, p, x, u: 0 * p["b"], log_obs=lambda *_: 0.0
    )
    start = {"a": jnp.zeros(2), "b": 0.0, "c": 0.0}
    problem = pose(flat, start, np.zeros(25), None, None, None)
    search = estimate.IteratedFiltering(1, 4000, step_sd={"a": 0.3, "b": 0.02})
    swarm = search.search(KEY, problem, np.zeros((1, 4)), np.ones(4)).state[0]
    np.testing.assert_allclose(swarm.std(axis=0), [0.3, 0.3, 0.02 * 5, 0], rtol=0.05)
    with pytest.raises(ValueError, match="`step_sd` names 'd'"):
        estimate.IteratedFiltering(step_sd={"d": 1}).search(KEY, problem, swarm[:1], np.ones(4))
    assert jax.tree.leaves(search.extend(3).step_sd) == pytest.approx([0.015, 0.001])
