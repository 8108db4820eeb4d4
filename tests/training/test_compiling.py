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


@pytest.mark.parametrize(("maps", "dropped"), [(29_000, False), (31_000, True), (None, False)])
def test_compiled_code_is_dropped_before_the_process_runs_out_of_maps(
    monkeypatch, tmp_path, maps, dropped
):
    calls = []
    monkeypatch.setattr(compiling, "_MAPS", tmp_path / "maps")
    monkeypatch.setattr(jax, "clear_caches", lambda: calls.append(1))
    if maps:
        (tmp_path / "maps").write_text("a map\n" * maps)
    compiling.make_room()
    assert bool(calls) == dropped
