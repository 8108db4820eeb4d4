import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compsmc import filter as smc
from compsmc.filter import counting, pruning, resampling
from tests.filter.models import KEY, assert_mean, over_keys

RESAMPLERS = {
    f.__name__: jax.jit(f) for f in (smc.systematic, smc.stratified, smc.multinomial, smc.residual)
}
comb = jax.jit(resampling.comb)
twelve_weights = st.lists(
    st.one_of(st.sampled_from([0.0, np.nan, 1.0]), st.floats(1e-20, 1e6)), min_size=12, max_size=12
).filter(lambda weights: np.nansum(weights) > 0)


@pytest.mark.parametrize("name", RESAMPLERS)
@given(weights=twelve_weights, seed=st.integers(0, 1000))
def test_only_particles_with_weight_are_chosen(name, weights, seed):
    weights = np.float32(weights)
    ancestors = np.asarray(RESAMPLERS[name](jax.random.key(seed), weights))
    assert ancestors.shape == (12,)
    assert ancestors.min() >= 0
    assert np.all(weights[ancestors] > 0)


@pytest.mark.parametrize("name", RESAMPLERS)
def test_counts_are_unbiased(name):
    weights = np.float32([0.02, 0.0, 0.41, 0.17, 0.3, 0.1])
    counts = over_keys(lambda key: jnp.bincount(RESAMPLERS[name](key, weights), length=6), 20_000)
    assert_mean(counts, 6 * weights)
    if name == "multinomial":
        np.testing.assert_allclose(counts.var(axis=0), 6 * weights * (1 - weights), rtol=0.06)
    if name in ("residual", "systematic"):
        assert np.all(counts >= np.floor(6 * weights))


def a_million_weights(kind):
    rng, number = np.random.default_rng(1), 1_000_000
    spread = {"even": 0, "uneven": 1, "wild": 5, "one giant": 1}[kind]
    weights = np.exp(spread * rng.standard_normal(number))
    if kind != "even":
        weights[rng.random(number) < 0.3] = weights[:10] = weights[-10:] = 0
    if kind == "one giant":
        weights[1234] = 1e4 * weights.sum()
    return np.float32(weights / weights.sum())


@pytest.mark.parametrize("kind", ["even", "uneven", "wild", "one giant"])
def test_a_million_float32_particles_are_counted_right(kind):
    weights = a_million_weights(kind)
    expected = weights.size * weights.astype(float) / weights.sum(dtype=float)
    just_below_one = 2 ** resampling.fraction_bits(weights.size) - 1
    for offset in (0, just_below_one // 2, just_below_one):
        ancestors = np.asarray(comb(jnp.int32(offset), weights))
        assert ancestors.min() >= 0
        assert np.all(weights[ancestors] > 0)
        assert np.abs(np.bincount(ancestors, minlength=weights.size) - expected).max() <= 1


@pytest.mark.slow
@pytest.mark.parametrize("name", RESAMPLERS)
def test_a_million_light_particles_keep_their_share(name):
    weights = a_million_weights("one giant")
    ancestors = np.asarray(RESAMPLERS[name](KEY, weights))
    assert np.all(weights[ancestors] > 0)
    assert 60 < np.sum(ancestors != 1234) < 140


@pytest.mark.parametrize("shape", [(1,), (1001,), (3, 7), (2, 3, 50)])
def test_the_cpu_paths_equal_the_plain_ones(shape):
    rng = np.random.default_rng(0)
    values = rng.integers(2**30, size=shape, dtype=np.int32)
    ends = np.sort(rng.integers(shape[-1] + 1, size=shape, dtype=np.int32))
    functions = [counting.sequential_running_total, jax.lax.cumsum]
    functions += [counting.owners, lambda x: jnp.searchsorted(x, jnp.arange(x.size), "right")]
    for _ in shape[1:]:
        functions = [jax.vmap(function) for function in functions]
    fast_total, plain_total, fast_owners, plain_owners = map(jax.jit, functions)
    np.testing.assert_array_equal(fast_total(values), plain_total(values))
    np.testing.assert_array_equal(fast_owners(ends), plain_owners(ends))


def test_fearnhead_clifford_keeps_distinct_hypotheses_without_bias():
    weights = np.float32([0.05, 0.5, 0.0, 0.02, 0.13, 0.2, 0.04, 0.06])
    kept, log_weights = over_keys(
        lambda k: pruning.fearnhead_clifford(k, jnp.log(weights), 4), 20_000
    )
    assert np.all(np.diff(np.sort(kept)) > 0)
    spread = np.zeros((len(kept), 8))
    np.put_along_axis(spread, kept, np.exp(log_weights), axis=1)
    np.testing.assert_allclose(spread.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(spread[:, [1, 5]], np.tile([0.5, 0.2], (len(kept), 1)), rtol=1e-5)
    assert_mean(spread, weights, slack=1e-6)


def test_fearnhead_clifford_keeps_the_faintest_while_there_is_room():
    log_weights = jnp.array([-3000.0, -jnp.inf, 0.0, -500.0, -jnp.inf])
    kept, found = pruning.fearnhead_clifford(KEY, log_weights, 4)
    assert kept[:3].tolist() == [2, 3, 0]
    assert found.tolist() == [0, -500, -3000, -np.inf]
