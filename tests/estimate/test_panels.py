import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

from compsmc import estimate
from compsmc.estimate.likelihood import Likelihood
from compsmc.estimate.problem import pose
from tests.estimate.models import KEY, LAYERS, POSITIVE, SEEN

pytestmark = [pytest.mark.slow, pytest.mark.optimised]
SERIES = [SEEN, SEEN[:8] - 3, SEEN[8:25] + 1]
PANEL = estimate.Panel(SERIES, own=["mean"])
START = {"mean": np.array([1.0, -1.0, 2.0]), "variance": 2.0}


def terms():
    problem = pose(LAYERS, START, PANEL, None, POSITIVE, None)
    return Likelihood(KEY, problem, 1000).repeat_terms(problem.space.unconstrain(START)[None], 20)[
        0
    ]


def test_each_series_has_its_own_length_and_parameters():
    exact = [
        stats.norm.logpdf(*pair, 3**0.5).sum() for pair in zip(SERIES, START["mean"], strict=True)
    ]
    np.testing.assert_allclose(special.logsumexp(terms(), axis=0) - np.log(20), exact, atol=0.3)


@pytest.mark.long
def test_the_number_of_devices_changes_no_likelihood():
    code = (  # an installed package named `tests` would hide this folder
        "import jax, tests; tests.__path__ = ['tests']; assert jax.device_count() == 5; "
        "from tests.estimate.test_panels import terms"
    )
    done = subprocess.run(
        [sys.executable, "-c", f"{code}; print(terms().tolist())"],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "5", "JAX_PLATFORMS": "cpu"},
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        check=True,
    )
    np.testing.assert_allclose(json.loads(done.stdout), terms(), atol=0.01)


@pytest.mark.parametrize("method", ["gradient", "if2"])
@pytest.mark.long
def test_shared_and_own_parameters_are_the_exact_ones(method):
    fit = estimate.maximum_likelihood(
        KEY, LAYERS, START, PANEL, method=method, constraints=POSITIVE
    )
    lengths = np.array([len(ys) for ys in SERIES])
    pooled = np.average([ys.var() for ys in SERIES], weights=lengths)
    errors = {"mean": np.sqrt(pooled / lengths), "variance": pooled * np.sqrt(2 / lengths.sum())}
    assert fit.converged, fit.message
    for name, best in {"mean": [ys.mean() for ys in SERIES], "variance": pooled - 1}.items():
        assert np.abs((fit.params[name] - np.array(best)) / errors[name]).max() < 0.2
        np.testing.assert_allclose(fit.standard_errors[name], errors[name], rtol=0.12)


@pytest.mark.long
@pytest.mark.parametrize("method", ["pmmh", "gibbs"])
def test_the_posterior_of_own_means_is_the_exact_one(method):
    options = {"constraints": {"variance": "fixed"}, "method": method, "num_draws": 500}
    draws = estimate.posterior(KEY, LAYERS, START, PANEL, log_prior=lambda p: 0.0, **options)
    means, spreads = np.array([(ys.mean(), np.sqrt(3 / len(ys))) for ys in SERIES]).T
    assert np.abs((draws.params["mean"].mean(axis=(0, 1)) - means) / spreads).max() < 0.15
    np.testing.assert_allclose(draws.params["mean"].std(axis=(0, 1)), spreads, rtol=0.1)
    assert (draws.params["variance"] == 2).all()
