import re
import subprocess
import sys

import chex
import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest

from compsmc import filter as smc
from compsmc.experiments.benchmarks import nile
from tests.filter.models import (
    FULL_NILE,
    HMM,
    HMM_PARAMS,
    HMM_YS,
    KEY,
    NILE_LOG_LIKELIHOOD,
    NILE_PARAMS,
    WALK,
    forward_algorithm,
)

YS = np.float32([0.5, np.nan, 1.5, 1.0, -0.5, 3.0])


@pytest.mark.parametrize(
    ("model", "params", "method"), [(WALK, 1.0, "bootstrap"), (HMM, HMM_PARAMS, "expand")]
)
def test_start_and_update_give_runs_numbers(model, params, method):
    out = smc.run(KEY, model, params, YS, 20, method=method, history=True)
    state, report = smc.start(KEY, model, params, YS[0], 20, method=method)
    reports = [report]
    for y in YS[1:]:
        state, report = smc.update(state, params, y)
        reports.append(report)
    stacked = jax.tree.map(lambda *rows: np.stack(rows), *reports)
    chex.assert_trees_all_close(
        (state.log_likelihood, state.particles, stacked.increment, stacked.ess, stacked.ancestors),
        (out.log_likelihood, out.state.particles, out.increments, out.ess, out.history.ancestors),
        rtol=1e-5,
        atol=1e-6,
    )


def test_update_goes_on_from_a_run():
    state, _ = smc.update(smc.run(KEY, WALK, 1.0, YS[:-1], 20).state, 1.0, YS[-1])
    assert state.log_likelihood == pytest.approx(smc.run(KEY, WALK, 1.0, YS, 20).log_likelihood)


def test_new_values_do_not_compile_again(no_compilation):
    first, other_key = smc.run(KEY, WALK, 1.0, YS, 20), jax.random.key(1)
    with no_compilation():
        second = smc.run(other_key, WALK, 2.0, YS + 1, 20, ess_threshold=0.3)
    assert first.log_likelihood != second.log_likelihood


@pytest.mark.parametrize(("length", "number"), [(1, 1), (1, 5), (4, 1)])
@pytest.mark.parametrize("method", ["bootstrap", "expand"])
def test_the_smallest_sizes_with_integer_states(length, number, method):
    out = smc.run(KEY, HMM, HMM_PARAMS, HMM_YS[:length], number, method=method, checkpoint=True)
    assert out.increments.shape == out.ess.shape == (length,)
    assert out.log_likelihood == pytest.approx(out.increments.sum())
    assert np.all((out.ess > 0.999) & (out.ess < number + 0.001))
    assert out.mean.shape == (length,)
    assert np.all((out.mean >= 0) & (out.mean <= 2))


def test_old_style_keys_give_the_same_numbers():
    old, new = (
        smc.run(make(3), WALK, 1.0, YS, 20) for make in (jax.random.PRNGKey, jax.random.key)
    )
    assert old.log_likelihood == new.log_likelihood


def test_pytrees_and_inputs_line_up():
    model = smc.Model(
        init=lambda key, p, u: {"sum": jnp.full(2, u["push"]), "count": 1},
        step=lambda key, p, s, u: {"sum": s["sum"] + u["push"], "count": s["count"] + 1},
        log_obs=lambda p, s, y, u: -jnp.nansum(y[0]) - y[1] * s["count"] * u["push"],
    )
    ys = (np.array([[1.0, 1.0], [np.nan, np.nan], [2.0, 0.0]]), np.array([1, 2, 3]))
    out = smc.run(KEY, model, None, ys, 3, inputs={"push": np.array([1.0, 2.0, 4.0])})
    np.testing.assert_allclose(out.increments, [-3, -8, -38], rtol=1e-6)
    np.testing.assert_allclose(out.mean["sum"], [[1, 1], [3, 3], [7, 7]], rtol=1e-6)
    np.testing.assert_allclose(out.mean["count"], [1, 2, 3], rtol=1e-6)


def test_a_users_resampler_is_called_as_the_threshold_says():
    def heaviest(key, weights):
        return jnp.full(weights.shape, weights.argmax())

    def ancestors(threshold):
        options = {"resample": heaviest, "ess_threshold": threshold, "history": True}
        out = smc.run(KEY, WALK, 1.0, YS, 20, **options)
        return out.history.ancestors[1:], out.ess[:-1]

    thresholds = np.float32([0, 0.7, 1])
    chosen, ess = jax.vmap(ancestors)(thresholds)
    resampled = np.ptp(chosen, axis=-1) == 0
    assert resampled[2].all()
    assert 0 < resampled[1].sum() < 5
    np.testing.assert_array_equal(resampled[:2], ess[:2] < 20 * thresholds[:2, None])


def test_float64(float64):
    params = jax.tree.map(np.float64, HMM_PARAMS)
    out = smc.run(KEY, HMM, params, np.float64(HMM_YS), 81, method="expand")
    assert float(out.log_likelihood) == pytest.approx(float(forward_algorithm(params)), abs=1e-12)
    options = {"method": "auxiliary", "resample": "residual", "gradient": "soft"}
    out = smc.run(KEY, FULL_NILE, NILE_PARAMS, nile.volumes(), 5000, **options)
    assert out.log_likelihood.dtype == out.mean.dtype == np.float64
    assert float(out.log_likelihood) == pytest.approx(NILE_LOG_LIKELIHOOD, abs=0.5)


def test_memory_is_linear_in_particles_plus_steps():
    ys = jax.ShapeDtypeStruct((10_000,), np.float32)
    compiled = jax.jit(lambda ys: smc.run(KEY, WALK, 1.0, ys, 10_000)).lower(ys).compile()
    memory = compiled.memory_analysis()
    assert memory.temp_size_in_bytes + memory.output_size_in_bytes < 100 * (10_000 + 10_000)


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_accelerators_get_the_plain_path(platform):
    slope = jax.jit(jax.grad(lambda scale: smc.run(KEY, WALK, scale, YS, 64).log_likelihood))
    text = jax.export.export(slope, platforms=[platform])(1.0).mlir_module()
    assert "reduce_window" in text, "the parallel cumulative sum"
    assert not re.search(r"stablehlo.custom_call @\w*callback|xf64>", text)


def test_simulate_has_the_models_moments():
    draw = jax.vmap(lambda key: smc.simulate(key, WALK, 2.0, 3))
    states, ys = draw(jax.random.split(KEY, 20_000))
    np.testing.assert_allclose(
        np.cov(states.T), [[1, 1, 1], [1, 5, 5], [1, 5, 9]], rtol=0.05, atol=0.05
    )
    np.testing.assert_allclose(np.cov((ys - states).T), np.eye(3), atol=0.04)
    with pytest.raises(ValueError, match="`sample_obs`"):
        smc.simulate(KEY, HMM, HMM_PARAMS, 3)


def test_importing_the_filter_loads_nothing_heavy():
    program = "import sys, compsmc.filter; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "compsmc.filter.loop" in loaded
    assert not loaded & {"flax", "optax", "matplotlib", "pandas", "ott"}
