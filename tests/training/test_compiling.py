import functools

import jax
import jax.numpy as jnp
import pytest

from compsmc.training import compiling


@pytest.mark.parametrize("brief", [False, True])
def test_a_compiled_function_works_alone_and_inside_other_transformations(brief):
    power = compiling.compiled("degree", brief=brief)(lambda x, degree: x ** int(degree))
    assert power(2.0, 3) == jax.jit(lambda x: power(x, degree=3))(2.0) == 8
    assert jax.grad(power)(2.0, 3) == 12
    assert jax.vmap(lambda x: power(x, 2))(jnp.arange(3)).tolist() == [0, 1, 4]


@pytest.mark.optimised
def test_an_option_that_the_compiler_has_dropped_is_left_out(monkeypatch):
    monkeypatch.setattr(compiling, "_OLDER_EMITTERS", {"xla_cpu_no_such_option": False})
    monkeypatch.setattr(compiling, "_has_older_emitters", compiling._has_older_emitters.__wrapped__)
    usual = {"xla_backend_optimization_level": 1} if jax.default_backend() == "cpu" else None
    assert compiling._options(1) == usual


def test_compiled_code_is_freed_when_too_many_shapes_have_been_met(monkeypatch):
    traces, few = [], functools.lru_cache(2)(compiling._jit_apart.__wrapped__)
    monkeypatch.setattr(compiling, "_jit_apart", few)
    double = compiling.compiled()(lambda x: traces.append(len(x)) or 2 * x)
    for size in (1, 2, 1, 3, 4, 1):
        assert double(jnp.ones(size)).sum() == 2 * size
    assert traces == [1, 2, 3, 4, 1]
