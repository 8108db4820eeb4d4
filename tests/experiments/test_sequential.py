import jax
import jax.numpy as jnp
import pytest
from jax import lax

from compsmc.experiments.benchmarks import device, sequential


def loop(length, body=jnp.sin):
    return lambda x: lax.scan(lambda x, _: (body(x), None), x, length=length)[0]


@pytest.mark.parametrize(
    ("job", "count"),
    [
        (jnp.sin, 0),
        (lambda x: loop(3)(jax.jit(loop(5, loop(7)))(x)), 38),
        (jax.grad(loop(4)), 8),
        (lambda x: lax.cond(x > 0, loop(9), loop(2), x), 9),
        (lambda x: lax.while_loop(lambda x: x > 0, loop(6), x), 6),
        (lambda x: lax.platform_dependent(x, cpu=loop(100), default=loop(2)), 2),
    ],
)
def test_steps_multiply_in_nested_loops_and_add_in_a_row(job, count):
    assert sequential.steps(lambda: job(jnp.float32(1))) == count


def test_an_accelerator_takes_the_logarithm_of_ems_sequential_steps():
    plain, parallel = (sequential.steps(device._em(0, x).once) for x in (False, True))
    assert plain > 2 * 2000
    assert 2 * 11 <= parallel < 30
