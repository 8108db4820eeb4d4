"""Levels under noise that carries on, and columns whose noise grows with their level."""

import itertools

import numpy as np
import pytest
from scipy import signal, special, stats

import compsmc
from compsmc.data.annotations import matched_accuracy
from compsmc.data.episodes import gather
from compsmc.modular.fitting.skew import find_skewed_columns, unskew
from compsmc.modular.model import markov
from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.model.emissions.student_t import StudentT
from compsmc.modular.starts import FromChain, FromLevels
from compsmc.modular.starts.base import Brief
from compsmc.modular.starts.chains import Chains, pose_regression
from compsmc.modular.starts.frames import select_frames
from compsmc.modular.starts.levels import Levels, _score_pairs
from tests.modular.chains import TRANSITIONS

pytestmark = [pytest.mark.optimised, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def simulate(number, columns, segments=150, memory=0.8):
    rng = np.random.default_rng(0)
    truth = rng.integers(1, number, segments).cumsum() % number
    truth = truth.repeat(rng.integers(6, 20, segments))
    noise = signal.lfilter([0.6], [1, -memory], rng.standard_normal((len(truth), columns)), axis=0)
    return 1.5 * rng.standard_normal((number, columns))[truth] + noise, truth


def frames_of(episodes):
    known = np.full(sum(map(len, episodes)), -1)
    return select_frames(gather([np.float32(y) for y in episodes]), known, np.arange(len(known)))


def label(episodes, **options):
    model = compsmc.fit(episodes, gate="markov", progress=False, **options)
    return np.concatenate([x.path for x in compsmc.infer(model, episodes)]), model


@pytest.mark.parametrize("spread", [1, 5])
def test_densities_of_pairs_are_summed_as_by_enumeration(spread):
    pairs, first = np.random.default_rng(0).normal(0, spread, (6, 3, 3)), np.arange(6) % 4 == 0
    paths = np.array(list(itertools.product(range(3), repeat=6)))
    before = np.roll(paths, 1, axis=1)
    joint = np.log(TRANSITIONS[np.where(first, -1, before), paths]).sum(axis=1)
    joint += pairs[range(6), np.where(first, paths, before), paths].sum(axis=1)
    found = markov.smooth(TRANSITIONS, first, pairs)
    assert found.increments.sum() == pytest.approx(special.logsumexp(joint), abs=1e-4)
    exact = np.tensordot(special.softmax(joint), np.eye(3)[paths], 1)
    np.testing.assert_allclose(found.posterior.sum(axis=1), exact, atol=1e-5)


def test_no_step_is_impossible_after_a_sure_one():
    pairs = np.full((3, 3, 3), -1e4)
    pairs[0, 0, 0] = pairs[1, 2, 1] = pairs[2, 1, 1] = 0
    found = markov.smooth(TRANSITIONS, np.arange(3) == 0, pairs)
    np.testing.assert_allclose(found.posterior.sum(axis=1), np.eye(3)[[0, 1, 1]], atol=1e-5)


def test_levels_are_those_of_generalised_least_squares():
    ys, truth = simulate(3, 1)
    family = Levels(pose_regression(StudentT(1e6), frames_of([ys]), 1), 13)
    weights, modules = np.eye(3)[truth], None
    for _ in range(10):
        modules = family.fit_modules(weights, modules)
    noise = (ys - weights @ modules.state.levels)[:, 0]
    memory = noise[1:] @ noise[:-1] / (noise[:-1] @ noise[:-1])
    exact = np.linalg.lstsq(*(x[1:] - memory * x[:-1] for x in (weights, ys)))[0]
    assert memory == pytest.approx(0.8, abs=0.03)
    np.testing.assert_allclose(modules.state.levels, exact, atol=0.03)


@pytest.mark.parametrize("echo", [0, 0.8])
def test_errors_echo_along_a_sure_path_as_in_a_moving_average(echo):
    rng, path = np.random.default_rng(0), np.arange(60) // 7 % 3
    errors, before = rng.standard_normal((60, 2)), np.append(0, path[:-1])
    means = 300 * rng.standard_normal((3, 3, 2))
    seen = means[before, path] + signal.lfilter([1, -echo], [1], errors, axis=0)
    found = _score_pairs(StudentT(), seen, np.ones(60, bool), means, np.ones((3, 3)), echo)
    exact = stats.multivariate_t(np.zeros(2), df=5).logpdf(errors)
    np.testing.assert_allclose(found[np.arange(60), before, path], exact, atol=1e-3)


@pytest.mark.parametrize("echo", [0, 0.65])
def test_the_noise_is_whitened_with_the_echo_that_made_it(echo):
    errors = np.random.default_rng(0).standard_normal((4000, 1))
    noise = signal.lfilter([1, -echo], [1, -0.95], errors, axis=0)
    family = Levels(pose_regression(StudentT(), frames_of([noise]), 1), 13)
    best = max(family._fit_noise(noise, np.ones((4000, 1)), x) for x in family.echoes)
    assert best[1] == echo
    assert np.corrcoef(best[3][:, 0], errors[:, 0])[0, 1] > 0.995


def test_a_module_that_ends_every_episode_counts_as_one_that_can_be_entered():
    rng, truth = np.random.default_rng(0), np.tile(np.arange(3).repeat(10), 30)
    frames = frames_of(np.split(truth[:, None] + rng.normal(0, 0.1, (900, 1)), 30))
    family = Chains(pose_regression(Gaussian(), frames, 0), 10)
    found = family.run(np.eye(3)[truth])
    # A choice among the two others costs at most about a bit at each of the 60 switches.
    assert found.fit - family.rate_evidence(found) < 60 + found.modules.occam


def test_a_small_sample_cannot_show_that_errors_have_stopped_persisting():
    frames = frames_of([np.resize([1.0, -2, -1, 2], (400, 1))])
    family = Chains(pose_regression(Gaussian(), frames, 0), 10)
    given = family, family.run(np.ones((400, 1)))
    assert FromChain()._judge_errors(*given)[0].regression.redundancy == 1
    assert FromChain()._judge_errors(*given, FromChain.stopped)[0].regression.redundancy > 1


@pytest.mark.slow
def test_several_brief_levels_are_counted_under_noise_that_persists():
    ys, truth = simulate(6, 6)
    path, model = label([ys])
    assert (model.choices["start"], model.config.num_modules) == ("levels", 6)
    assert matched_accuracy(path, truth) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("baseline", ["wanders", "differs by episode"])
def test_levels_are_counted_on_a_baseline_that_moves(baseline):
    (ys, truth), rng = simulate(3, 6, memory=0), np.random.default_rng(1)
    episodes = [ys + 0.15 * rng.standard_normal(ys.shape).cumsum(axis=0)]
    if baseline != "wanders":
        episodes = [y + rng.normal(0, 3, 6) for y in np.array_split(ys, 5)]
    path, model = label(episodes)
    assert model.config.num_modules == 3
    assert matched_accuracy(path, truth) > 0.95


@pytest.mark.slow
def test_slow_noise_in_one_column_is_one_module():
    ys = signal.lfilter([1], [1, -0.97], np.random.default_rng(0).standard_normal((2000, 1)), 0)
    assert compsmc.fit([ys], progress=False).config.num_modules == 1


@pytest.mark.parametrize(
    "ys", [np.zeros((40, 2)), np.ones((1, 1)), np.c_[range(30), [np.nan] * 30]]
)
def test_the_start_copes_with_data_that_hold_no_levels(ys):
    brief = Brief(gather([np.float32(ys / 30)]), np.full(len(ys), -1), Gaussian())
    found = FromLevels(restarts=1).find(np.random.default_rng(0), brief)
    assert sorted(set(found.path)) == list(range(found.number))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"num_modules": 40}, "up to 32 modules"), ({"anchors": [np.arange(99) % 2]}, "no `anchors`")],
)
def test_the_start_refuses_what_it_cannot_do(options, message):
    with pytest.raises(ValueError, match=message):
        compsmc.fit([simulate(2, 1)[0][:99]], start="levels", progress=False, **options)


def test_only_columns_whose_noise_grows_throughout_are_straightened():
    ys, truth = simulate(3, 1)
    pulses = 0.1 * ys[:, 0] + 20 * (np.arange(len(ys)) % 100 < 3)
    gappy = np.where(np.arange(len(ys)) % 7, np.exp(ys[:, 0]), np.nan)
    episodes = gather([np.c_[ys, np.exp(ys), pulses, truth, gappy, np.nan * truth]])
    assert find_skewed_columns(episodes) == (1, 4)
    found = unskew(episodes, (1, 4)).ys
    assert np.corrcoef(found[:, 1], ys[:, 0])[0, 1] > 0.98
    np.testing.assert_array_equal(np.isnan(found), np.isnan(episodes.ys))
    np.testing.assert_array_equal(found[:, [0, 2, 3]], episodes.ys[:, [0, 2, 3]])
    with pytest.raises(ValueError, match="has 3, which is not skewed"):
        unskew(episodes, (3,))


@pytest.mark.slow
def test_a_long_tail_is_not_sliced_into_modules():
    ys, truth = simulate(3, 6, memory=0)
    path, model = label([np.exp(1.5 * ys)])
    assert model.config.num_modules == 3
    assert matched_accuracy(path, truth) > 0.95
