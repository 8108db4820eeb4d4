"""Awkward data and awkward models."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from compsmc import filter as smc
from tests.filter.models import HMM, HMM_PARAMS, KEY, WALK

BOXED = dataclasses.replace(
    WALK, log_obs=lambda scale, x, y, u: jnp.where(jnp.abs(y - x) < 5, -((y - x) ** 2), -jnp.inf)
)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("gradient", ["stop_gradient", "soft"])
def test_a_nan_weight_is_counted_and_never_chosen(bad, gradient):
    model = smc.Model(
        init=lambda key, values, u: values[jax.random.randint(key, (), 0, 3)],
        step=lambda key, values, x, u: x,
        log_obs=lambda values, x, y, u: x,
    )
    options = {"ess_threshold": 1, "history": True, "gradient": gradient}
    out = smc.run(KEY, model, jnp.array([0, bad, 0]), np.zeros(2), 30, **options)
    broken = ~np.isfinite(out.history.particles[0])
    assert out.nan_count.tolist() == [broken.sum(), 0]
    assert broken.any()
    assert not broken[out.history.ancestors[1]].any()
    assert out.increments[0] == pytest.approx(np.log(1 - broken.mean()))
    assert out.mean.tolist() == [0, 0]


@pytest.mark.parametrize(
    "options", [{}, {"ess_threshold": 1}, {"gradient": "soft"}, {"method": "auxiliary"}], ids=str
)
def test_an_impossible_observation_is_reported_and_spoils_nothing_else(options):
    model = dataclasses.replace(BOXED, look_ahead=BOXED.log_obs)

    def estimate(scale, ys):
        out = smc.run(KEY, model, scale, ys, 100, **options)
        return out.log_likelihood, (out.failed_at, out.increments, out.ess, out.mean)

    batch = jax.jit(jax.vmap(jax.value_and_grad(estimate, has_aux=True), (None, 0)))
    clean = np.float32([[0, 1, 0, 1, 0]] * 3)
    dirty = clean.copy()
    dirty[1, [2, 4]] = dirty[2, 0] = 1e3
    (value, (failed_at, increments, ess, means)), slopes = found = batch(1.0, dirty)
    assert value[1:].tolist() == [-np.inf] * 2
    assert failed_at.tolist() == [-1, 2, 0]
    np.testing.assert_array_equal(np.isneginf(increments), dirty > 5)
    assert not any(np.isnan(leaf).any() for leaf in (value, increments, ess, slopes))
    np.testing.assert_array_equal(np.isnan(means), np.cumsum(dirty > 5, axis=1) > 0)
    chex.assert_trees_all_equal(
        *(jax.tree.map(lambda x: x[0], r) for r in (found, batch(1.0, clean)))
    )


@pytest.mark.parametrize("method", ["expand", "guided"])
def test_an_impossible_observation_among_discrete_choices(method):
    out = smc.run(KEY, HMM, HMM_PARAMS, [0.0, np.inf, 1.0], 5, method=method)
    assert (out.log_likelihood, out.failed_at) == (-np.inf, 1)
    assert np.isfinite(out.increments[2])


@pytest.mark.parametrize("method", ["expand", "guided"])
def test_a_nan_child_is_counted_and_never_chosen(method):
    params = HMM_PARAMS | {"means": np.float32([0, np.nan, 0])}
    out = smc.run(KEY, HMM, params, [0.0], 2, method=method)
    assert out.nan_count.tolist() == [1]
    assert 1 not in out.state.particles


def test_unobserved_steps_add_exactly_nothing():
    out = smc.run(KEY, WALK, 1.0, [np.nan, np.nan, 1.0], 100_000)
    assert out.increments[:2].tolist() == [0, 0]
    assert out.log_likelihood == pytest.approx(stats.norm.logpdf(1, scale=2), abs=0.01)
    masked = np.ma.array([5.0, 5.0, 1.0], mask=[True, True, False])
    assert smc.run(KEY, WALK, 1.0, masked, 100_000).log_likelihood == out.log_likelihood
    flagged = smc.run(KEY, WALK, 1.0, masked.data, 100_000, observed=[False, False, True])
    np.testing.assert_allclose(flagged.increments, out.increments, rtol=1e-6)


@pytest.mark.slow
def test_a_density_that_knows_nothing_of_nan_still_gets_finite_gradients():
    def total(scale, series):
        # The parameter comes in through a closure, where no mask on the arguments would reach it.
        model = dataclasses.replace(
            WALK, log_obs=lambda _, x, y, u: -((jnp.log(y) - x * scale) ** 2)
        )
        return jax.vmap(lambda ys: smc.run(KEY, model, 1.0, ys, 50).log_likelihood)(series).sum()

    slope = jax.grad(total)(0.7, np.array([[np.nan, 2.0, 1.0], [1.0, np.nan, np.nan]]))
    assert np.isfinite(slope)
    assert slope != 0


def test_only_the_observed_entries_of_a_step_are_scored():
    partial = smc.run(KEY, WALK, 1.0, [[1.0, np.nan]], 100)
    assert partial.log_likelihood == pytest.approx(
        smc.run(KEY, WALK, 1.0, [1.0], 100).log_likelihood
    )


def test_a_long_float32_series_is_summed_accurately():
    _, ys = smc.simulate(KEY, WALK, 0.1, 100_000)
    out = smc.run(KEY, WALK, 0.1, ys, 16)
    assert out.log_likelihood.dtype == np.float32
    assert float(out.log_likelihood) == pytest.approx(np.sum(np.float64(out.increments)), rel=1e-7)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"log_obs": lambda p, x, y, u: jnp.zeros(2)}, {}, r"`log_obs`.*\(\).*\(2,\)"),
        ({"log_obs": lambda p, x, y, u: None}, {}, "`log_obs`.*NoneType"),
        ({"step": lambda key, p, x, u: (x, x)}, {}, r"`step`.*float32\[\] into \("),
        ({"step": lambda key, p, x, u: x[None]}, {}, r"`step`.*float32\[1\]"),
        ({"init": lambda key, p, u: 0}, {}, "`step`.*int32.*float32"),
        ({"init": lambda key, p, u: None}, {}, "`init` must return a state"),
        ({"log_step": lambda p, a, b, u: jnp.zeros(3)}, {}, r"`log_step`.*\(3,\)"),
        ({"expand": lambda p, x, u: (jnp.ones(2), jnp.ones(3))}, {"method": "expand"}, "`expand`"),
        ({"expand": lambda p, x, u: x}, {"method": "expand"}, "`expand` must return the pair"),
        ({"step": 3}, {}, "Model.step must be a function"),
        ({}, {"inputs": np.zeros((4, 2))}, r"`ys` has shape \(3,\).*`inputs` has shape \(4, 2\)"),
        ({}, {"observed": np.ones(2, bool)}, r"`observed` has shape \(2,\)"),
        ({}, {"observed": np.ones((3, 2), bool)}, "`observed` needs one flag a step"),
        ({}, {"ys": {"a": np.ones(3), "b": np.ones(2)}}, r"`ys\['b'\]` has shape \(2,\)"),
        ({}, {"ys": np.zeros(0)}, r"`ys` has shape \(0,\)"),
        ({}, {"ys": None}, "`ys` holds no array"),
        ({}, {"num_particles": 0}, "`num_particles` must be at least 1"),
        ({}, {"num_particles": 1e3}, "`num_particles` must be an integer"),
        ({}, {"num_particles": 10**9}, "`num_particles` can be at most"),
        ({}, {"ess_threshold": 500}, "`ess_threshold`"),
        ({}, {"resample": "best"}, "`resample` must be one of"),
        ({}, {"resample": lambda key, weights: weights}, "`resample` must return integers"),
        ({}, {"gradient": "exact"}, "`gradient` must be one of"),
        ({}, {"method": "guided"}, "needs the function `propose`"),
        ({}, {"method": "auxiliary"}, "needs the function `look_ahead`"),
        ({}, {"method": "expand"}, "needs the function `expand`"),
    ],
)
def test_mistakes_are_named(changes, options, message):
    arguments = {"ys": np.zeros(3), "num_particles": 4} | options
    with pytest.raises((TypeError, ValueError), match=message):
        smc.run(KEY, dataclasses.replace(WALK, **changes), 1.0, **arguments)


def test_optimal_transport_refuses_discrete_states():
    with pytest.raises(ValueError, match="floating-point states"):
        smc.run(KEY, HMM, HMM_PARAMS, np.zeros(2), 4, gradient="optimal_transport")


def test_a_negative_variance_gives_no_means():
    model = dataclasses.replace(WALK, log_obs=lambda p, x, y, u: smc.gaussian_log_density(y, x, p))
    out = smc.run(KEY, model, -1.0, [np.nan, 0.0, 1.0], 20, history=True)
    assert out.failed_at == 1
    assert np.isnan(out.mean).tolist() == [False, True, True]
    assert np.isnan(smc.fixed_lag(out, 0).mean).tolist() == [False, True, True]
    assert np.isnan(smc.genealogy(out).mean).all()


def test_integer_and_boolean_states_have_means():
    model = smc.Model(
        expand_init=lambda p, u: ((jnp.arange(3), jnp.arange(3) > 1), jnp.log(p)),
        expand=lambda p, x, u: (jax.tree.map(lambda leaf: leaf[None], x), jnp.zeros(1)),
        log_obs=lambda p, x, y, u: 0.0,
    )
    out = smc.run(KEY, model, np.array([0.5, 0.3, 0.2]), np.zeros(2), 3, method="expand")
    np.testing.assert_allclose(out.mean, [[0.7, 0.7], [0.2, 0.2]], rtol=1e-5)


def test_nullable_columns_are_read_with_na_as_missing():
    table = pd.DataFrame({"a": pd.array([1, None, 2], "Int64"), "b": pd.array([None, None, 0.5])})
    plain = np.array([[1, np.nan], [np.nan, np.nan], [2, 0.5]])
    for ys, same in ((table, plain), (table["a"], plain[:, 0]), ([1, None, 2], plain[:, 0])):
        out = smc.run(KEY, WALK, 1.0, ys, 20)
        assert out.increments[1] == 0
        assert out.log_likelihood == smc.run(KEY, WALK, 1.0, same, 20).log_likelihood
    with pytest.raises(TypeError, match="`ys` must hold numbers, but it has 'Mon'"):
        smc.run(KEY, WALK, 1.0, table.assign(day=["Mon", "Tue", "Wed"]))
