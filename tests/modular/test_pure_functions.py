import dataclasses
import functools

import chex
import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import compsmc
from compsmc import modular
from compsmc.modular.model.cues import make_cues
from compsmc.modular.model.network import begin_hidden, list_children
from compsmc.modular.model.records import Setup
from tests.filter.models import assert_mean, assert_unbiased, over_keys
from tests.modular.tiny import (
    CONFIG,
    INPUTS,
    KEY,
    PATHS,
    YS,
    enumerate_paths,
    exact_log_likelihood,
    random_params,
)

PARAMS = random_params()
FEEDBACK = dataclasses.replace(CONFIG, feedback=True, noise="diagonal")


def value_and_gradient(config, params, ys, inputs, key=KEY, **options):
    estimate = jax.value_and_grad(
        lambda p: modular.log_likelihood(key, config, p, ys, inputs, **options)
    )
    return jax.jit(estimate)(params)


def test_likelihood_and_gradient_equal_enumeration():
    found = value_and_gradient(CONFIG, PARAMS, YS, INPUTS, num_particles=27)
    chex.assert_trees_all_close(found, jax.value_and_grad(exact_log_likelihood)(PARAMS), atol=2e-5)


@pytest.mark.parametrize("method", ["expand", pytest.param("guided", marks=pytest.mark.slow)])
def test_few_particles_give_an_unbiased_likelihood_and_its_gradient(method):
    values, gradients = over_keys(
        lambda key: value_and_gradient(
            CONFIG, PARAMS, YS, INPUTS, key, num_particles=2, method=method
        ),
        10_000,
    )
    exact, exact_gradient = jax.value_and_grad(exact_log_likelihood)(PARAMS)
    assert_unbiased(values, exact, precision=0.02)
    # It is the gradient of the estimate itself, not of its logarithm, that has no bias.
    weighted = np.exp(values - exact)[:, None] * gradients["gate"]["readout"]["bias"]
    assert_mean(weighted, exact_gradient["gate"]["readout"]["bias"])


@pytest.mark.parametrize(
    ("method", "temperature"), [("bootstrap", None), ("bootstrap", 0.01), ("guided", 1e-4)]
)
@pytest.mark.slow
def test_the_papers_filters_have_the_same_limit(method, temperature):
    options = {"num_particles": 250, "method": method, "temperature": temperature}
    values = over_keys(
        lambda k: modular.log_likelihood(k, CONFIG, PARAMS, YS, INPUTS, **options), 100
    )
    assert_unbiased(values, exact_log_likelihood(PARAMS), precision=0.02)


@pytest.mark.parametrize(
    "options",
    [{}, pytest.param({"method": "bootstrap", "temperature": 1.0}, marks=pytest.mark.slow)],
    ids=str,
)
def test_padding_changes_neither_likelihood_nor_gradient(options):
    # Unstable linear modules would overflow if they went on running through the padding.
    config = dataclasses.replace(FEEDBACK, module_cell=modular.Elman(4, "identity"))
    params, options = random_params(config, scale=1.0), {"num_particles": 3, **options}
    padded = (np.pad(x, ((0, 300), (0, 0)), constant_values=np.nan) for x in (YS, INPUTS))
    plain = value_and_gradient(config, params, YS, INPUTS, **options)
    chex.assert_tree_all_finite(plain)
    assert np.abs(plain[1]["gate"]["readout"]["bias"]).max() > 0
    chex.assert_trees_all_close(
        value_and_gradient(config, params, *padded, **options), plain, rtol=1e-4, atol=1e-4
    )


@pytest.mark.slow
def test_the_temperature_can_follow_a_schedule():
    given = jax.random.key(0), CONFIG, PARAMS, YS, INPUTS

    def estimate(temperature):
        return modular.log_likelihood(*given, method="bootstrap", temperature=temperature)

    warm, cold = jax.jit(jax.vmap(estimate))(np.float32([1, 0.2])).tolist()
    assert cold == pytest.approx(float(estimate(0.2)), rel=1e-4)
    assert cold != pytest.approx(warm, rel=1e-4)
    with pytest.raises(ValueError, match="must be positive"):
        estimate(0)


def test_generate_follows_the_path():
    found = jax.jit(jax.vmap(lambda path: modular.generate(CONFIG, PARAMS, path, INPUTS)))(PATHS)
    np.testing.assert_allclose(found, enumerate_paths(PARAMS)[1], atol=1e-5)


def test_a_module_that_resets_ignores_what_came_before_and_has_its_own_readout():
    config = dataclasses.replace(CONFIG, reset=True, own_readouts=True)
    params = random_params(config)
    found = modular.generate(config, params, [0, 0, 2, 2], INPUTS)
    own = jax.tree.map(lambda stack: stack[2], params["modules"]["readout"])
    shared = params | {"modules": params["modules"] | {"readout": own}}
    alone = modular.generate(CONFIG, shared, [2, 2, 0, 0], np.roll(INPUTS, 2, axis=0))
    np.testing.assert_allclose(found[2:], alone[:2], atol=1e-6)


@pytest.mark.parametrize(
    "cell", [nn.GRUCell(8), pytest.param(nn.LSTMCell(8), marks=pytest.mark.slow)]
)
def test_a_users_cell_trains_in_a_users_loop(cell):
    config = modular.Config(num_modules=2, output_size=1, module_cell=cell, gate_cell=nn.GRUCell(4))
    rng = np.random.default_rng(0)
    levels = np.repeat(rng.choice([-1.0, 1.0], (16, 3, 1)), 2, axis=1)
    ys = np.float32(levels + 0.1 * rng.standard_normal(levels.shape))
    optimizer = optax.adam(0.03)

    def loss(params, key):
        def one(key, episode):
            return modular.log_likelihood(key, config, params, episode, None, num_particles=4)

        return -jax.vmap(one)(jax.random.split(key, len(ys)), ys).mean()

    @jax.jit
    def step(params, state, key):
        updates, state = optimizer.update(jax.grad(loss)(params, key), state)
        return optax.apply_updates(params, updates), state

    params = modular.init(KEY, config)
    state = optimizer.init(params)
    for key in jax.random.split(KEY, 250):
        params, state = step(params, state, key)
    found = [modular.generate(config, params, np.array([z, z]), None)[1, 0] for z in (0, 1)]
    np.testing.assert_allclose(sorted(found), [-1, 1], atol=0.15)


def test_the_initial_weights_are_the_papers():
    params = modular.init(KEY, modular.Config(num_modules=6, output_size=6, input_size=6))
    cell = jax.device_get(params["modules"]["cell"])
    np.testing.assert_allclose(
        cell["recurrent"][0] @ cell["recurrent"][0].T, 1e-4 * np.eye(32), atol=1e-9
    )
    assert np.abs(cell["input"]).max() == pytest.approx(0.01 * np.sqrt(6 / 38), rel=0.02)
    assert not cell["bias"].any()
    assert not np.array_equal(cell["input"][0], cell["input"][1])


def test_own_readouts_start_apart():
    config = modular.Config(num_modules=3, output_size=2, own_readouts=True)
    kernels = modular.init(KEY, config)["modules"]["readout"]["kernel"]
    assert len(np.unique(kernels)) == 3 * 32 * 2
    assert np.abs(kernels).max() == pytest.approx(0.01 * np.sqrt(6 / 34), rel=0.05)


def test_two_biases_act_as_their_sum_and_are_saved(tmp_path):
    cell = CONFIG.module_cell.clone(recurrent_bias=True)
    config = dataclasses.replace(CONFIG, module_cell=cell)
    params = jax.tree.map(np.array, PARAMS)
    params["modules"]["cell"]["bias"] -= 0.5
    params["modules"]["cell"]["recurrent_bias"] = np.full((3, 4), 0.5, np.float32)
    compsmc.save(compsmc.FittedModel(config, params), tmp_path / "two.safetensors")
    model = compsmc.load(tmp_path / "two.safetensors")
    found = modular.generate(model.config, model.params, PATHS[5], INPUTS)
    np.testing.assert_allclose(found, enumerate_paths(PARAMS)[1][5], atol=1e-5)


@pytest.mark.parametrize("own", [False, True])
def test_a_soft_draw_mixes_what_the_modules_would_do(own):
    cell = nn.LSTMCell(2) if own else CONFIG.module_cell
    config = dataclasses.replace(FEEDBACK, module_cell=cell, own_readouts=own, reset=own)
    params, weights = random_params(config), np.float32([0.2, 0.5, 0.3])
    cue = jax.tree.map(lambda x: x[0], make_cues(config, YS, INPUTS))
    step = functools.partial(
        list_children, config, Setup(params), begin_hidden(config, params), cue
    )
    options, mixture = jax.jit(lambda: (step()[0], step(lambda _: weights)[0]))()
    expected = jax.tree.map(lambda x: np.tensordot(weights, x, 1), options)
    chex.assert_trees_all_close(mixture, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: modular.log_likelihood(KEY, CONFIG, PARAMS, YS[:, :1], INPUTS), r"`ys`.*\[T, 2\]"),
        (lambda: modular.log_likelihood(KEY, CONFIG, PARAMS, YS, None), r"`inputs`.*\(4, 1\)"),
        (lambda: modular.generate(CONFIG, PARAMS, [0, 1, 3, 0], INPUTS), "from 0 to 2"),
        (lambda: modular.Config(num_modules=0, output_size=1), "`num_modules`"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_cumulative_outputs_are_the_running_sum_of_the_plain_ones():
    path, params = np.array([0, 2, 2, 1]), random_params()
    moves = modular.generate(CONFIG, params, path, INPUTS)
    places = modular.generate(dataclasses.replace(CONFIG, cumulative=True), params, path, INPUTS)
    np.testing.assert_allclose(places, np.cumsum(moves, axis=0), rtol=1e-5, atol=1e-6)
    with pytest.raises(ValueError, match="`cumulative` goes with neither"):
        dataclasses.replace(CONFIG, cumulative=True, feedback=True)
