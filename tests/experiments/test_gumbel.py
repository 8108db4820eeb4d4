import jax
import numpy as np
import pytest
from scipy.stats import norm

from compsmc import modular
from compsmc.data import rules
from compsmc.experiments import gumbel, models, paper
from tests.experiments.oracle import oracle


def test_the_papers_loss_is_summed_over_the_steps():
    plan, key = models.rule_plan("paper", None).scaled(0.0), jax.random.key(0)
    data = rules.episodes(np.random.default_rng(0), np.array([[0, 2, 4]]))
    recipe = paper.Recipe(num_particles=2)
    objective = paper.Objective(plan.architecture, recipe, lambda key, episode: episode)
    params = modular.init(key, plan.architecture)
    assert all("recurrent_bias" in params[part]["cell"] for part in ("gate", "modules"))
    loss = jax.jit(objective.loss)(params, key, 0, (data.ys[0], data.inputs[0]))
    # With weights of zero every output is a standard normal.
    assert loss == pytest.approx(-np.nansum(norm.logpdf(data.ys)), rel=1e-5)


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(("failures", "holds"), [({8}, True), ({7, 9}, False)])
def test_the_claim_needs_two_seeds_of_three(run, monkeypatch, failures, holds):
    def learn_together(plan, seeds, tasks, paths, checkpoints, monitors):
        failed = seeds[0] in failures or plan.architecture.module_cell.activation == "tanh"
        model = oracle([3, 0, 5, 1, 4, 4 if failed else 2])
        return [(model, [{"step": 1, **monitors[0](model)}])]

    monkeypatch.setattr(models, "learn_together", learn_together)
    (claim,) = run(gumbel, seeds=(7, 8, 9))["claims"]
    assert "six shifts" in claim["name"]
    assert claim["holds"] == holds


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.optimised
def test_gumbel_softmax_recovers_six_shifts(run):
    (row,) = run(gumbel, activations=("identity",))["seeds"]
    assert row["modules"] >= 0.99
    assert row["path"] >= 0.95
