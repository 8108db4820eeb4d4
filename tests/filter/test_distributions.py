import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from compsmc import filter as smc
from tests.filter.models import assert_mean, over_keys

COVARIANCE = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])
MEAN = np.array([0.5, -1.0, 2.0])
density_and_gradient = jax.jit(jax.value_and_grad(smc.gaussian_log_density, (1, 2)))


@pytest.mark.parametrize("variance", [1.7, np.diag(COVARIANCE), COVARIANCE])
@given(y=st.lists(st.one_of(st.just(np.nan), st.floats(-5, 5)), min_size=3, max_size=3))
def test_the_gaussian_is_the_marginal_of_the_observed_entries(variance, y):
    y, seen = np.array(y), ~np.isnan(y)
    full = variance if np.ndim(variance) == 2 else variance * np.eye(3)
    exact = seen.any() and stats.multivariate_normal.logpdf(
        y[seen], MEAN[seen], full[seen][:, seen]
    )
    value, (by_mean, by_variance) = density_and_gradient(y, MEAN, variance)
    assert value == pytest.approx(float(exact), rel=1e-5, abs=1e-6)
    assert np.isfinite(by_variance).all()
    assert not by_mean[~seen].any()


def test_the_gaussian_refuses_shapes_that_would_broadcast():
    with pytest.raises(ValueError, match=r"\(3,\), \(3, 1\)"):
        smc.gaussian_log_density(MEAN, MEAN[:, None], 1.0)


def test_a_hard_gumbel_draw_is_exact_and_has_the_soft_gradient():
    logits = np.log(np.float32([0.2, 0.7, 0.1]))

    def draw(hard):
        def first(logits, key):
            choice = smc.gumbel_softmax(key, logits, 0.5, hard=hard)
            return choice[0], choice

        return over_keys(lambda key: jax.grad(first, has_aux=True)(logits, key), 5000)

    (hard_slope, one_hot), (soft_slope, soft) = draw(True), draw(False)
    assert set(one_hot.ravel()) == {0, 1}
    assert_mean(one_hot, np.exp(logits))
    np.testing.assert_array_equal(soft.argmax(axis=1), one_hot.argmax(axis=1))
    np.testing.assert_allclose(hard_slope, soft_slope, atol=1e-6)
    assert soft_slope.mean(axis=0)[0] > 0.1
