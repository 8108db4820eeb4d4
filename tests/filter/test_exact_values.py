"""Every filter and resampler converges to answers that are known exactly."""

import dataclasses
import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from compsmc import filter as smc
from compsmc.experiments.benchmarks import contenders, nile, volatility
from tests.filter.models import (
    FULL_NILE,
    HMM,
    HMM_PARAMS,
    HMM_YS,
    KEY,
    NILE_LOG_LIKELIHOOD,
    NILE_PARAMS,
    WALK,
    assert_mean,
    assert_unbiased,
    forward_algorithm,
    kalman,
    over_keys,
)

RESAMPLERS = ["systematic", "stratified", "multinomial", "residual"]
slow = pytest.mark.slow


def cases(methods):
    """Every pair of method and resampler; the quick tests take one of each."""
    return [
        pytest.param(method, resample, marks=() if i == j % len(methods) else slow)
        for (i, method), (j, resample) in itertools.product(
            enumerate(methods), enumerate(RESAMPLERS)
        )
    ]


def nile_estimates(model, series, count=48, **options):
    def estimates(key):
        return jax.lax.map(
            lambda ys: smc.run(key, model, NILE_PARAMS, ys, 1000, **options).log_likelihood, series
        )

    return over_keys(estimates, count).T


@pytest.mark.parametrize(("method", "resample"), cases(["bootstrap", "guided", "auxiliary"]))
def test_nile_with_and_without_gaps(method, resample):
    series = np.stack([nile.volumes()] * 2)
    series[1, 20:40] = series[1, 60:80] = np.nan
    whole, gapped = nile_estimates(FULL_NILE, series, method=method, resample=resample)
    assert_unbiased(whole, NILE_LOG_LIKELIHOOD)
    assert_unbiased(gapped, -387.3417893056)


@pytest.mark.parametrize("threshold", [0.1, 0.5, 1])
@pytest.mark.slow
def test_every_ess_threshold_has_the_same_limit(threshold):
    (estimates,) = nile_estimates(FULL_NILE, nile.volumes()[None], ess_threshold=threshold)
    assert_unbiased(estimates, NILE_LOG_LIKELIHOOD)


@pytest.mark.slow
def test_any_positive_look_ahead_has_the_same_limit():
    model = dataclasses.replace(nile.MODEL, look_ahead=lambda p, x, y, u: 5 + jnp.sin(x / 30) / 2)
    (estimates,) = nile_estimates(model, nile.volumes()[None], method="auxiliary", ess_threshold=1)
    assert_unbiased(estimates, NILE_LOG_LIKELIHOOD)


def test_under_the_optimal_proposal_siblings_weigh_the_same():
    ys, options = nile.volumes()[:4], {"ess_threshold": 1, "history": True}
    history = smc.run(KEY, FULL_NILE, NILE_PARAMS, ys, 200, method="guided", **options).history
    siblings = np.diff(history.ancestors[-1]) == 0
    differences = np.abs(np.diff(history.log_weights[-1]))
    assert siblings.sum() > 10
    assert differences[siblings].max() < 1e-4 < np.median(differences[~siblings])


def test_the_first_observation_weighs_the_initial_state():
    assert smc.run(KEY, WALK, 1.0, [0.0], 100_000).log_likelihood == pytest.approx(
        -1.2655, abs=0.01
    )


def test_filtered_moments_match_kalman():
    exact = kalman(nile.volumes())
    assert exact.llf == pytest.approx(NILE_LOG_LIKELIHOOD)
    out = smc.run(
        KEY,
        nile.MODEL,
        NILE_PARAMS,
        nile.volumes(),
        100_000,
        summary=lambda x, w: w @ (x - w @ x) ** 2,
    )
    variance = exact.filtered_state_cov[0, 0]
    assert np.abs((out.mean - exact.filtered_state[0]) / np.sqrt(variance)).max() < 0.05
    np.testing.assert_allclose(out.summary, variance, rtol=0.08)
    np.testing.assert_allclose(out.increments, exact.llf_obs, atol=0.04)


@pytest.mark.parametrize(
    "options",
    [
        {"ess_threshold": 1},
        {"ess_threshold": 0},
        {"ess_threshold": 1, "gradient": "soft"},
        {"method": "guided"},
        {"method": "expand"},
    ],
    ids=str,
)
def test_a_few_particles_are_unbiased_on_a_small_hmm(options):
    estimates = over_keys(
        lambda key: smc.run(key, HMM, HMM_PARAMS, HMM_YS, 2, **options).log_likelihood, 100_000
    )
    assert_unbiased(estimates, forward_algorithm(HMM_PARAMS), precision=0.01)


@pytest.mark.slow
def test_expanding_from_drawn_first_states_is_unbiased():
    model = dataclasses.replace(HMM, expand_init=None)
    estimates = over_keys(
        lambda key: smc.run(key, model, HMM_PARAMS, HMM_YS, 3, method="expand").log_likelihood,
        20_000,
    )
    assert_unbiased(estimates, forward_algorithm(HMM_PARAMS), precision=0.01)


@pytest.mark.parametrize("method", ["expand", "beam"])
def test_expanding_is_exact_while_the_hypotheses_fit(method):
    found = jax.value_and_grad(
        lambda params: smc.run(KEY, HMM, params, HMM_YS, 3**4, method=method).log_likelihood
    )(HMM_PARAMS)
    exact = jax.value_and_grad(forward_algorithm)(HMM_PARAMS)
    chex.assert_trees_all_close(found, exact, atol=1e-5)


def test_one_particle_an_outcome_gives_the_forward_algorithm_and_viterbis():
    def run(method, number):
        return smc.run(KEY, HMM, HMM_PARAMS, HMM_YS, number, method=method)

    def best(out):
        return out.log_likelihood + out.state.log_weights.max()

    assert float(run("merge", 3).log_likelihood) == pytest.approx(
        float(forward_algorithm(HMM_PARAMS))
    )
    assert float(best(run("viterbi", 3))) == pytest.approx(float(best(run("beam", 3**4))))
    assert run("merge", 6).state.particles.tolist() == [0, 1, 2] * 2
    with pytest.raises(ValueError, match="a multiple of 3, not 4"):
        run("merge", 4)


def regime_model(phi):
    """Hamilton's model. A state is the last five regimes, and `u` the last four values."""
    transitions = jnp.array([[0.754673, 0.245327], [0.095915, 0.904085]])
    means = jnp.array([-0.358811, 1.163516])
    states = np.array(list(itertools.product((0, 1), repeat=5)))
    stationary = jnp.array([0.095915, 0.245327]) / 0.341242
    log_first = jnp.log(
        stationary[states[:, 4]] * transitions[states[:, 1:], states[:, :4]].prod(1)
    )

    def expand(params, state, u):
        children = jnp.stack([jnp.roll(state, 1).at[0].set(regime) for regime in (0, 1)])
        return children, jnp.log(transitions[state[0]])

    def step(key, params, state, u):
        children, log_probabilities = expand(params, state, u)
        return children[jax.random.categorical(key, log_probabilities)]

    def log_obs(params, state, y, u):
        mean = means[state[0]] + jnp.sum(np.array(phi) * (u - means[state[1:]]))
        return smc.gaussian_log_density(y, mean, np.exp(2 * -0.262658))

    return smc.Model(
        init=lambda key, params, u: jnp.asarray(states)[jax.random.categorical(key, log_first)],
        expand_init=lambda params, u: (states, log_first),
        step=step,
        expand=expand,
        log_obs=log_obs,
    )


@slow
@pytest.mark.parametrize(
    ("method", "resample"),
    [
        *(("bootstrap", name) for name in RESAMPLERS),
        ("guided", "systematic"),
        ("expand", "systematic"),
        ("merge", "systematic"),
    ],
)
def test_hamiltons_regimes(data_file, method, resample):
    table = np.genfromtxt(data_file("reference/hamilton_gnp.csv"), delimiter=",", names=True)
    growth = table["growth"]
    lags = np.stack([growth[4 - k : -k] for k in range(1, 5)], axis=1)
    model = regime_model((0.013486, -0.057521, -0.246983, -0.212923))
    options = {"method": method, "resample": resample, "summary": lambda s, w: w @ s[:, 0]}
    out = over_keys(
        lambda key: smc.run(key, model, (), growth[4:], 500, inputs=lags, **options), 64
    )
    assert_unbiased(out.log_likelihood, -181.2633942630)
    assert_mean(out.summary, table["eviews_filtered_p1"][4:], slack=0.005)


@slow
def test_hamiltons_regimes_without_lags(data_file):
    growth = np.genfromtxt(data_file("reference/hamilton_gnp.csv"), delimiter=",", names=True)[
        "growth"
    ]
    model, options = regime_model((0.0,) * 4), {"inputs": np.zeros((135, 4)), "method": "expand"}
    estimates = over_keys(lambda key: smc.run(key, model, (), growth, 200, **options), 32)
    assert_unbiased(estimates.log_likelihood, -192.1657907820)


@slow
@pytest.mark.parametrize(
    ("method", "resample"),
    [
        *(("bootstrap", name) for name in RESAMPLERS),
        ("auxiliary", "systematic"),
        ("guided", "systematic"),
    ],
)
@pytest.mark.optimised
def test_stochastic_volatility(data_file, method, resample):
    ys = np.loadtxt(
        data_file("reference/gbp_usd_returns.csv"), delimiter=",", skiprows=1, usecols=1
    )
    mu, rho, sigma = volatility.PARAMS

    def propose(key, params, x, y, u):
        mean = mu + rho * (x - mu) + sigma**2 / 2 * jnp.tanh(y**2 * jnp.exp(-x) - 1)
        new = mean + sigma * jax.random.normal(key)
        return new, smc.gaussian_log_density(new, mean, sigma**2)

    model = smc.Model(
        init=lambda key, params, u: contenders.init(key, params),
        step=lambda key, params, x, u: contenders.step(key, params, x),
        log_step=lambda _, old, x, u: smc.gaussian_log_density(x, mu + rho * (old - mu), sigma**2),
        log_obs=lambda params, x, y, u: contenders.log_obs(x, y),
        look_ahead=lambda params, x, y, u: contenders.log_obs(x, y) / 2,
        propose=propose,
    )
    options = {"method": method, "resample": resample}
    out = over_keys(lambda key: smc.run(key, model, volatility.PARAMS, ys, 1000, **options), 48)
    assert_unbiased(out.increments[:, :500].sum(axis=1), -352.06235793, precision=0.15)
    assert_unbiased(out.log_likelihood, -492.45424262, precision=0.15)


def test_the_benchmarks_quadrature_gives_the_published_value(data_file):
    ys = np.loadtxt(
        data_file("reference/gbp_usd_returns.csv"), delimiter=",", skiprows=1, usecols=1
    )
    assert volatility.log_likelihood(volatility.PARAMS, ys) == pytest.approx(
        -492.45424262, abs=1e-5
    )
