import dataclasses
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from compsmc import filter as smc
from compsmc.filter import keys
from tests.filter.models import KEY, WALK

WORDS = np.uint32([0x9E3779B9, 0xFFFFFFF0])


@pytest.mark.parametrize("dtype", ["uint8", "uint32", "uint64"])
def test_the_fused_keys_give_jaxs_own_bits(float64, dtype):
    def draw(key):
        first, second = jax.random.split(key)
        return jnp.stack(
            [jax.random.bits(k, (3, 5), dtype) for k in (key, first, jax.random.fold_in(second, 7))]
        )

    plain = draw(jax.random.wrap_key_data(WORDS, impl="threefry2x32"))
    np.testing.assert_array_equal(keys.with_key(draw, WORDS), plain)


@pytest.mark.parametrize("lacking", ["jax.extend", "a CPU"])
def test_jaxs_own_keys_stand_in(lacking, monkeypatch):
    assert (keys._find_generator.__wrapped__() == "threefry2x32") == (
        jax.default_backend() != "cpu"
    )
    if lacking == "a CPU":
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    else:
        monkeypatch.setitem(sys.modules, "jax.extend.random", None)
    assert keys._find_generator.__wrapped__() == "threefry2x32"


def test_neighbouring_particles_and_steps_draw_independently():
    first, second = (
        np.asarray(keys.for_each(jax.random.uniform, keys.stream(WORDS, t, 0), 200_000))
        for t in (0, 1)
    )
    for a, b in [(first[::2], first[1::2]), (first, second)]:
        assert stats.chisquare(np.histogram2d(a, b, 20)[0].ravel()).pvalue > 1e-3


@pytest.mark.parametrize(
    "draw", [jax.random.poisson, pytest.param(jax.random.gamma, marks=pytest.mark.slow)]
)
def test_samplers_with_loops_work(draw):
    model = dataclasses.replace(WALK, step=lambda key, rate, x, u: x + draw(key, rate))
    out = smc.run(KEY, model, 3.0, [np.nan] * 3, 5000)
    np.testing.assert_allclose(out.mean, [0, 3, 6], atol=0.15)
