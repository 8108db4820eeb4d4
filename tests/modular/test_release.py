"""What users stored with release 46f3908, on each route that its `fit` and `grow` took."""

import json
import shutil
from pathlib import Path

import chex
import numpy as np
import pytest

import compsmc
from compsmc.training import loop
from tests.modular import routes

STORED = Path(__file__).parent / "stored/46f3908"
RESULTS = json.loads((STORED / "results.json").read_text())
LONG = {"templates", "full", "grown_regressions", "grown_full"}
ROUTES = [pytest.param(x, marks=[pytest.mark.long] * (x in LONG)) for x in RESULTS]
# On this route rounding changes which particles survive: the release itself gives log-likelihoods
# 14 nats apart on two processors. So its estimates must lie within the range over seeds.
UNSTEADY, ESTIMATES = "grown_regressions", {"log_likelihood", "novelty", "smoothed"}
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


@pytest.mark.parametrize("route", ROUTES)
def test_a_model_gives_the_results_that_it_gave(route):
    model = compsmc.load(STORED / f"{route}.safetensors")
    found = routes.results(route, model)
    assert found["path"] == RESULTS[route]["path"]
    if route == UNSTEADY:
        runs = [routes.results(route, model, seed) for seed in range(12)]
        for name in ESTIMATES:
            drawn = np.array([x[name] for x in runs])
            found[name] = np.clip(RESULTS[route][name], drawn.min(axis=0), drawn.max(axis=0))
    for name, wanted in RESULTS[route].items():
        atol = 0.01 if name == "smoothed" else 2e-3  # rounding can move one particle of 256
        np.testing.assert_allclose(found[name], wanted, rtol=1e-3, atol=atol, err_msg=name)


@pytest.mark.parametrize("route", ROUTES)
def test_an_interrupted_run_goes_on_to_the_model_that_it_would_have_given(
    route, tmp_path, monkeypatch
):
    steps, advance = [], loop.advance_quickly

    def noting(objective, progress, *rest):
        steps.append(int(progress.step))
        return advance(objective, progress, *rest)

    monkeypatch.setattr(loop, "advance_quickly", noting)
    model = routes.run(route, STORED, shutil.copytree(STORED / route, tmp_path / "run"))
    assert 0 not in steps
    wanted = compsmc.load(STORED / f"{route}.safetensors")
    assert (model.config, model.tempering) == (wanted.config, wanted.tempering)
    chex.assert_trees_all_close(model.params, wanted.params, atol=2e-3)
