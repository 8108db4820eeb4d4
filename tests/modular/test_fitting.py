import chex
import jax
import numpy as np
import pytest
from scipy.stats import ortho_group

import compsmc
from compsmc.data import rules
from compsmc.experiments import scoring
from compsmc.experiments.models import unlabelled
from tests.experiments.oracle import oracle


def rotations(count):
    rng = np.random.default_rng(0)
    operations, durations = ortho_group.rvs(3, size=3, random_state=rng), np.array([2, 3, 4])
    return [
        rules.episodes(rng, rng.choice(tasks, count), operations, durations)
        for tasks in rules.split_tasks(rng, 3)
    ]


def accuracy(paths, data):
    return scoring.path_accuracy(paths, data.paths, scoring.matching_by_paths(paths, data.paths, 3))


@pytest.mark.slow
@pytest.mark.optimised
def test_fit_recovers_the_modules_and_repeats_itself(tmp_path):
    training, test = rotations(300)

    def fit(**options):
        ys = [
            50 + 20 * episode[:n] for episode, n in zip(training.ys, training.lengths, strict=True)
        ]
        inputs = [x[: len(y)] for x, y in zip(training.inputs, ys, strict=True)]
        return compsmc.fit(
            ys, inputs=inputs, num_modules=3, segment_length=3, num_steps=600, **options
        )

    model = fit(checkpoint_dir=tmp_path / "run")
    compsmc.save(model, tmp_path / "model")
    ys, loaded = 50 + 20 * test.ys, compsmc.load(tmp_path / "model")
    results = compsmc.infer(loaded, ys, inputs=test.inputs, lengths=test.lengths)
    assert accuracy([result.path for result in results], test) > 0.98
    assert scoring.normalised_error([(r.prediction - 50) / 20 for r in results], test.ys) < 0.01
    chex.assert_trees_all_equal(fit().params, model.params)
    chex.assert_trees_all_equal(fit(checkpoint_dir=tmp_path / "run").params, model.params)
    with pytest.raises(ValueError, match="checkpoint of another run"):
        fit(checkpoint_dir=tmp_path / "run", seed=1)


@pytest.mark.slow
@pytest.mark.optimised
def test_grow_adds_the_missing_operation_and_leaves_the_old_ones_alone(tmp_path):
    rng, old = np.random.default_rng(0), oracle([4, 0, 2])
    tasks = rules.split_tasks(rng, 3)[0], rules.split_tasks(rng, 4)[0]
    familiar, other, new, test = (
        rules.episodes(rng, np.array([4, 0, 2, 5])[rng.choice(tasks[part], 300)])
        for part in (0, 0, 1, 1)
    )
    old = compsmc.calibrate(old, **unlabelled(familiar))
    assert compsmc.grow(old, **unlabelled(other)) is old

    options = {"num_steps": 1200, "checkpoint_dir": tmp_path}
    grown, resumed = (compsmc.grow(old, **unlabelled(new), **options) for _ in range(2))
    chex.assert_trees_all_equal(resumed.params, grown.params)
    assert grown.config.num_modules == len(grown.baselines["ar_hmm"].weights) == 4
    modules = grown.params["modules"]
    kept = modules | {"cell": jax.tree.map(lambda stack: stack[:3], modules["cell"])}
    chex.assert_trees_all_equal(kept, old.params["modules"])
    results = compsmc.infer(grown, **unlabelled(test))
    numbers = np.array([1, -1, 2, -1, 0, 3])
    assert scoring.path_accuracy([result.path for result in results], test.paths, numbers) > 0.98
    assert np.median([result.novelty for result in results]) < 0.8


@pytest.mark.slow
def test_awkward_data_give_a_finite_model_even_in_64_bit_mode(float64):
    rng = np.random.default_rng(0)
    ys = [rng.standard_normal((length, 4)).cumsum(axis=0) for length in (205, 1, 40)]
    for episode in ys:
        episode[rng.random(episode.shape) < 0.2] = np.nan
        episode[:, 2], episode[:, 3] = 0.1, np.nan
    model = compsmc.fit(ys, num_modules=2, segment_length=20, num_steps=30, progress=False)
    chex.assert_tree_all_finite(model.params)
    (result,) = compsmc.infer(model, ys[:1], num_particles=8)
    assert np.isfinite(result.log_likelihood)
    ys[0][7, 2] = 1e6  # in the constant column
    (glitched,) = compsmc.infer(model, ys[:1], num_particles=8)
    np.testing.assert_array_equal(glitched.smoothed, result.smoothed)
    np.testing.assert_allclose(compsmc.sample(model, lengths=[9])[0].ys[:, 2], 0.1)
    np.testing.assert_allclose(result.smoothed.sum(axis=1), 1, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ys": [np.full((3, 2), np.nan)]}, "every value is NaN"),
        ({"num_modules": 0}, "`num_modules` must be from 1"),
        ({"num_modules": 2.5}, "`num_modules` must be an integer"),
        ({"segment_length": 0}, "`segment_length`"),
        ({"reset": "yes"}, "`reset` must be True, False or None"),
        ({"method": "bootstrap"}, "`method` must be 'expand' or 'guided'"),
        ({"seed": -1}, "`seed`"),
        ({"feedback": 17}, "`feedback` must be from 0 to 16"),
        ({"emission": "normal"}, "`emission` must be 'gaussian', .* or an instance of Emission"),
        ({"emission": {2: "poisson"}}, "`emission` names 2, but `ys` has the columns 0 to 1"),
        ({"ys": [[[0], [2]]], "emission": "bernoulli"}, r"`ys\[0\]` is 2 at step 1, column 0"),
        ({"ys": [[[0.5], [2]]], "emission": "categorical"}, r"is 0\.5 at step 0"),
        ({"ys": [[[-1], [2]]], "emission": "poisson"}, "is -1 at step 0"),
        ({"ys": [["a", "b"]]}, "holds text.*emission='categorical'"),
        ({"groups": ["a", "b"]}, "`groups` must hold a name for each of the 1 episodes"),
        ({"start": "scratch", "num_modules": None}, "needs `num_modules`"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        compsmc.fit(**{"ys": [np.ones((3, 2))], "num_modules": 2} | options)
