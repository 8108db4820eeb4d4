import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

from compsmc import estimate, plot
from compsmc import filter as smc
from compsmc.estimate.profiles import smooth_profile
from tests.estimate.models import BEST, ERRORS, KEY, LAYERS, POSITIVE, SEEN, START, YS, exact
from tests.filter.models import LORENZ

pytestmark = [pytest.mark.slow, pytest.mark.optimised, pytest.mark.xdist_group("fitting")]
BRIEF = estimate.GradientAscent(steps=5)


def fitted(start=START, ys=YS, **options):
    return estimate.maximum_likelihood(KEY, LAYERS, start, ys, constraints=POSITIVE, **options)


@pytest.mark.parametrize("method", ["gradient", "if2", ["if2", "gradient"]], ids=str)
def test_the_maximum_and_its_errors_are_the_exact_ones(method):
    fit = fitted(method=method)
    assert fit.converged, fit.message
    assert exact(**BEST) - exact(**fit.params) < 0.05
    assert fit.standard_errors == pytest.approx(ERRORS, rel=0.12)
    assert abs(fit.log_likelihood - exact(**fit.params)) < 4 * fit.log_likelihood_error < 0.5
    assert fit.search_log_likelihoods.min() > exact(**BEST) - 1  # the searches got there alone
    low, high = fit.intervals()
    assert high["mean"] - low["mean"] == pytest.approx(
        3.92 * float(fit.standard_errors["mean"]), rel=1e-3
    )
    assert f"{float(fit.params['variance']):.4g}" in str(fit).splitlines()[-1]
    drawn = plot.traces(fit).axes[2].lines[1].get_ydata()
    np.testing.assert_array_equal(drawn, fit.trace[1, :, 1])


def test_a_start_of_the_wrong_size_is_left_behind():
    fit = fitted({"mean": 300.0, "variance": 1e4})
    assert exact(**BEST) - exact(**fit.params) < 0.05


def test_a_profile_gives_the_likelihood_ratio_interval():
    def fall(variance):
        return exact(**BEST) - exact(BEST["mean"], variance) - stats.chi2.ppf(0.95, 1) / 2

    fit, middle = fitted(), BEST["variance"]
    found = estimate.profile(KEY, fit, "variance")
    ends = optimize.brentq(fall, 0.01, middle), optimize.brentq(fall, middle, 50)
    np.testing.assert_allclose(found.interval, ends, rtol=0.06)
    np.testing.assert_array_equal(plot.profile(found).axes[0].lines[1].get_ydata(), found.smoothed)
    narrow = estimate.profile(KEY, fit, "variance", np.linspace(2, 4, 6))
    assert narrow.interval == (0, np.inf)
    assert "from 0 (open) to inf (open)" in str(narrow)
    with pytest.raises(ValueError, match=r"must be one of \['mean', 'variance'\]"):
        estimate.profile(KEY, fit, "varaince")


@pytest.mark.parametrize("loss", [np.inf, 500])
def test_an_end_at_which_the_searches_fail_is_unknown(loss, monkeypatch):
    def find_heights(key, fit, likelihood, index, held):
        return exact(BEST["mean"], np.exp(held)) - np.where(np.exp(held) > 4, loss, 0)

    monkeypatch.setattr(estimate.profiles, "_find_heights", find_heights)
    found = estimate.profile(KEY, fitted(), "variance")
    assert exact(**BEST) - exact(BEST["mean"], found.interval[0]) == pytest.approx(1.92, abs=0.1)
    assert np.isnan(found.interval[1])
    assert str(found).endswith("to unknown")
    assert np.isfinite(plot.profile(found).axes[0].patches[0].get_width())


@pytest.mark.long
def test_a_fit_a_profile_and_a_posterior_know_that_the_weights_collapsed():
    given = KEY, LORENZ, 0.5, smc.simulate(KEY, LORENZ, 0.5, 30)[1]
    fit = estimate.maximum_likelihood(
        *given, method=BRIEF, constraints="positive", num_particles=200
    )
    assert not fit.converged
    assert "weights collapse" in fit.message
    assert np.isnan([fit.standard_errors, fit.log_likelihood_error]).all()
    with pytest.raises(ValueError, match="failed or collapsed at all but 0"):
        estimate.profile(KEY, fit, "params")
    options = {
        "constraints": "positive",
        "method": estimate.MarginalMetropolis(64),
        "num_chains": 1,
    }
    with pytest.raises(ValueError, match="weights collapse"):
        estimate.posterior(*given, log_prior=jnp.negative, **options)


def test_a_fit_refuses_what_float32_is_too_coarse_for():
    with pytest.raises(ValueError, match="float32 is too coarse"):
        fitted(START | {"mean": 5.4e6}, YS + 5.4e6)


@pytest.mark.long
def test_the_adjusted_cutoff_keeps_its_coverage_under_noise():
    random, xs, covered = np.random.default_rng(0), np.linspace(-4, 4, 16), []
    for _ in range(100):
        estimate_ = random.normal()
        ys = -(xs**2) / 2 + random.normal(0, 2, 16)
        grid, smoothed, cutoff = smooth_profile(xs + estimate_, ys, 0.95)
        covered.append((np.interp(0, grid, smoothed) > smoothed.max() - cutoff, cutoff))
    share, cutoff = np.mean(covered, axis=0)
    assert share > 0.88
    assert cutoff > 2.1
    assert smooth_profile(xs, -(xs**2) / 2, 0.95)[2] == pytest.approx(1.92, abs=0.001)


@pytest.mark.parametrize("method", [BRIEF, estimate.IteratedFiltering(3)])
def test_no_convergence_is_reported_where_every_particle_is_impossible(method):
    fit = fitted(ys=np.where(np.arange(31) == 9, np.inf, YS), method=method)
    assert not fit.converged
    assert "every particle was impossible" in fit.message
    assert fit.log_likelihood == -np.inf
    assert np.isnan(list(fit.standard_errors.values())).all()


def test_a_maximum_on_a_bound_or_unchecked_is_not_called_converged():
    fit = fitted(ys=YS / 4)
    assert not fit.converged
    assert "in variance" in fit.message
    assert fit.standard_errors["variance"] == np.inf
    assert not fitted(method=BRIEF, standard_errors=False).converged


@pytest.mark.long
def test_a_negative_variance_is_no_maximum():
    fit = estimate.maximum_likelihood(KEY, LAYERS, {"mean": 0.0, "variance": -1.0}, YS, starts=1)
    assert not fit.converged


@pytest.mark.long
def test_a_search_by_gradient_names_the_parameters_that_it_cannot_see():
    model = dataclasses.replace(
        LAYERS,
        log_init=None,
        log_step=None,
        step=lambda key, p, x, u: jnp.round(LAYERS.step(key, p, x, u)),
        init=lambda key, p, u: jnp.zeros(()),
    )
    options = {"method": BRIEF, "standard_errors": False}
    with pytest.raises(ValueError, match=r"mean.*variance.*iterated filtering"):
        estimate.maximum_likelihood(KEY, model, START, YS, **options)
    options |= {"filter_options": {"partial_gradient": True}, "starts": 1}
    assert estimate.maximum_likelihood(KEY, model, START, YS, **options).params == START


@pytest.mark.long
def test_iterated_filtering_finds_a_parameter_of_the_first_state_alone():
    model = smc.Model(
        init=lambda key, p, u: p["first"],
        step=lambda key, p, x, u: x + 0.01 * jax.random.normal(key),
        log_obs=lambda p, x, y, u: smc.gaussian_log_density(y, x, p["noise"]),
    )
    start = {"first": 0.0, "noise": 1.0, "unread": 3}
    options = {"constraints": {"noise": (0, 20), "unread": "fixed"}, "standard_errors": False}
    fit = estimate.maximum_likelihood(KEY, model, start, YS, method="if2", **options)
    assert fit.params == pytest.approx({"first": 2, "noise": SEEN.var(), "unread": 3}, rel=0.1)
