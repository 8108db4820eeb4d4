import functools

import jax
import numpy as np
import pytest

from compsmc import filter as smc
from compsmc.experiments import estimation
from compsmc.experiments import estimation_models as models
from compsmc.experiments.benchmarks import dhaka_model, measles_model, nile, pypomp_peer


def test_the_exact_answers_are_the_published_ones():
    exact = functools.partial(models.nile_log_likelihood, nile.volumes())
    assert exact(nile.OFF_PEAK) == pytest.approx(nile.OFF_PEAK_LOG_LIKELIHOOD)
    best, errors = models.exact_fit(exact, nile.OFF_PEAK)
    np.testing.assert_allclose(np.exp(best), [15115, 1457], rtol=1e-3)
    np.testing.assert_allclose(errors, [0.208, 0.875], rtol=5e-3)
    masses = models.nile_posterior(nile.volumes())[1]
    assert masses[:, [0, -1]].max() < 1e-6  # the grid holds the posterior


def test_one_bad_row_fails_its_claim_and_no_other():
    fit = {"nats_below": 0.01, "errors_off_by": 0.05}
    metrics = {
        "nile": [fit, fit | {"errors_off_by": 0.2}],
        "coverage": [{"coverage": 0.92, "exact_coverage": 0.95}],
        "epidemic": [{"nats_below": x} for x in [0.1] * 9 + [3]],
        "posterior": [{"sampler": "pmmh", "means_off_by_sds": 0, "sds_off_by": 0, "r_hat": np.nan}],
    }
    failing = [x["name"] for x in estimation.claims(metrics) if not x["holds"]]
    assert failing == ["Nile: standard errors off by", "pmmh: r hat"]


def test_parameters_survive_the_way_to_the_peer_and_back():
    params = {"tau": 0.2, "log_beta": [1, 2, 3, 4, 5, 6], "log_omega": [6, 5, 4, 3, 2, 1]}
    assert pypomp_peer._theirs(params)["omegas2"] == 5
    assert pypomp_peer._ours(pypomp_peer._theirs(params)) == params


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize(
    ("study", "file"),
    [(dhaka_model, "dhaka/observations.csv"), (measles_model, "london/cases.csv")],
)
def test_an_epidemic_has_its_published_likelihood(data_file, study, file):
    data_file(f"reference/{file}")
    params, ys, inputs = study.load()
    out = smc.run(jax.random.key(0), study.MODEL, params, ys, 5000, inputs=inputs)
    assert out.log_likelihood == pytest.approx(study.PUBLISHED_LOG_LIKELIHOOD, abs=3)
    assert out.collapsed_at == -1
