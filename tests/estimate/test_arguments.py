import dataclasses
import subprocess
import sys

import jax
import numpy as np
import pytest

from compsmc import estimate
from compsmc.estimate.parameters import describe, list_rules
from tests.estimate.models import KEY, LAYERS, START, YS


def test_a_space_keeps_bounds_and_fixed_entries_and_goes_back():
    params = {"a": np.array([0.5, 7.0, -3.0]), "b": {"c": 2.0, "n": 4}, "d": -1.0}
    rules = {"a": [(0, 1), "fixed", (-np.inf, 0)], "b": {"c": "positive", "n": "fixed"}}
    space, base = describe(params, list_rules(params, rules))
    assert space.names == ("a[0]", "a[2]", "b.c", "d")
    vector = space.unconstrain(base)
    np.testing.assert_allclose(vector, [0, -np.log(3), np.log(2), -1], atol=1e-6)
    back = space.place(space.constrain(vector), base)
    jax.tree.map(lambda *both: np.testing.assert_allclose(*both, rtol=1e-6), back, params)
    np.testing.assert_allclose(space.slopes(jax.numpy.asarray(vector)), [0.25, 3, 2, 1], rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"constraints": {"varaince": "positive"}}, "names 'varaince', but params has only"),
        ({"constraints": {"mean": "postive"}}, "The constraint on mean must be"),
        ({"constraints": {"mean": "positive"}}, "mean is 0, but it must lie strictly between"),
        ({"constraints": {"variance": "simplex"}}, "variance is alone"),
        ({"params": dict.fromkeys(START, 0.7), "constraints": "simplex"}, "add up to 1, not 1.4"),
        ({"constraints": "fixed"}, "nothing to estimate"),
        ({"params": START | {"mean": 1}}, "mean is int32. Write it as a float"),
        ({"params": START | {"mean": np.nan}}, "mean is nan"),
        ({"method": "newton"}, "`method` must be 'gradient', 'if2'"),
        ({"starts": 0}, "`starts` must be a whole number"),
        ({"starts": [{"mean": 1.0}]}, r"`starts\[0\]` must have the structure"),
        ({"ys": YS * np.nan}, "no observed value"),
        ({"inputs": YS[1:]}, "needs one length"),
        ({"filter_options": {"history": True}}, "not 'history'"),
        ({"ys": estimate.Panel([YS, YS], own=["mean"])}, "mean needs a row for each of the 2"),
        ({"ys": estimate.Panel([YS, YS], own=["men"])}, "names 'men'"),
        ({"ys": estimate.Panel([YS, YS[:, None]])}, "must have one shape"),
    ],
)
def test_a_bad_argument_is_named(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        estimate.maximum_likelihood(KEY, LAYERS, **{"params": START, "ys": YS} | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"log_prior": lambda p: -np.inf}, "`log_prior` is -inf at the start"),
        ({"log_prior": lambda p: np.zeros(2)}, "must return one number"),
        ({"method": "nuts"}, "`method` must be 'pmmh', 'gibbs'"),
        ({"num_chains": 0}, "`num_chains`"),
    ],
)
def test_a_bad_argument_of_a_posterior_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        estimate.posterior(KEY, LAYERS, START, YS, **{"log_prior": lambda p: 0.0} | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"log_step": None}, "needs the function `log_step`"),
        (
            {"log_step": lambda p, old, x, u: -((x - p["mean"]) ** 2)},
            r"cover.*params\['variance'\]",
        ),
    ],
)
def test_gibbs_refuses_densities_that_leave_something_out(changes, message):
    model = dataclasses.replace(LAYERS, **changes)
    with pytest.raises(ValueError, match=message):
        estimate.posterior(KEY, model, START, YS, log_prior=lambda p: 0.0, method="gibbs")


def test_estimation_loads_no_flax_plots_tables_or_samplers():
    heavy = "{'flax', 'matplotlib', 'pandas', 'arviz', 'blackjax'}"
    code = f"import sys, compsmc.estimate; sys.exit(' '.join({heavy} & set(sys.modules)) or 0)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
