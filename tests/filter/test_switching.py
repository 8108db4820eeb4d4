"""The manual's recipe for Kalman moments in the particles, against every path of regimes."""

import itertools
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from compsmc import filter as smc
from tests.filter.models import KEY, assert_unbiased, over_keys

YS = np.array([0.3, -0.5, np.nan, 3.1, 2.2, 2.6], np.float32)


@pytest.fixture(scope="module")
def recipe():
    page = (Path(__file__).parents[2] / "docs" / "filter.md").read_text("utf-8")
    code = re.search(r"### Kalman moments.*?```python\n(.*?)```", page, re.DOTALL)[1]
    names = {"jax": jax, "jnp": jnp, "smc": smc, "key": KEY}
    exec(code, names)
    return names["switching"], names["switches"]


def enumerated(params):
    """The log-likelihood, and the mean of the last level, from the joint Gaussian of each path."""
    q, moves = np.array(params["q"], float), np.array(params["moves"], float)
    seen, terms, means = ~np.isnan(YS), [], []
    for path in map(np.array, itertools.product(range(2), repeat=len(YS))):
        variances = 1 + np.cumsum(q[path])
        levels = np.minimum.outer(variances, variances)
        covariance = levels[seen][:, seen] + params["r"] * np.eye(seen.sum())
        prior = np.log(0.5 * moves[path[:-1], path[1:]].prod())
        terms.append(prior + stats.multivariate_normal.logpdf(YS[seen], cov=covariance))
        means.append(levels[-1, seen] @ np.linalg.solve(covariance, YS[seen]))
    return special.logsumexp(terms), special.softmax(terms) @ means


def test_it_is_exact_while_the_paths_fit_and_unbiased_after(recipe):
    model, params = recipe
    value, mean = enumerated(params)

    def run(key, number):
        return smc.run(key, model, params, YS, number, inputs=YS, method="expand")

    out = run(KEY, 64)
    assert out.log_likelihood == pytest.approx(value, abs=1e-4)
    assert out.mean["level"][-1] == pytest.approx(mean, abs=1e-4)
    assert_unbiased(over_keys(lambda key: run(key, 4).log_likelihood, 500), value, precision=0.02)
