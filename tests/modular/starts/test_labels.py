import numpy as np
import pytest
from scipy.stats import ortho_group

from compsmc.data import motor, rules
from compsmc.data.annotations import matched_accuracy
from compsmc.data.episodes import gather
from compsmc.modular.fitting.task_order import successors_matter
from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.starts import FromChain, FromTemplates
from compsmc.modular.starts.base import Brief
from compsmc.modular.starts.frames import match_labels, select_frames


def episodes_of(data):
    given = gather((data.ys - np.nanmean(data.ys)) / np.nanstd(data.ys), data.inputs, data.lengths)
    return given._replace(ys=np.float32(given.ys), inputs=np.float32(given.inputs))


def guess_labels(start, data, segment_length, number=None):
    episodes = episodes_of(data)
    brief = Brief(episodes, np.full(len(episodes.ys), -1), Gaussian(), number, segment_length)
    return start.find(np.random.default_rng(0), brief)


def accuracy(guess, data):
    """Of the steps that have a label, from the second of an episode on."""
    counted = (guess.path >= 0) & ~episodes_of(data).first
    return matched_accuracy(guess.path[counted], data.paths[data.paths >= 0][counted])


def rotations(squash=None):
    rng = np.random.default_rng(0)
    operations, durations = ortho_group.rvs(3, size=3, random_state=rng), np.array([2, 3, 4])
    tasks = rng.choice(rules.split_tasks(rng, 3)[0], 500)
    return rules.episodes(rng, tasks, operations, durations, squash)


@pytest.mark.parametrize("number", [3, 4, pytest.param(None, marks=pytest.mark.slow)])
def test_three_operations_take_three_modules(number):
    data = rotations()
    guess = guess_labels(FromChain(), data, 3, number)
    assert (guess.number, guess.reset) == (3, False)
    assert accuracy(guess, data) > 0.97


@pytest.mark.slow
def test_nonlinear_operations_are_found():
    # Linear regressions alone label only about three quarters.
    data = rotations(np.abs)
    assert accuracy(guess_labels(FromChain(), data, 3, 3), data) > 0.88


@pytest.mark.slow
@pytest.mark.optimised
def test_skills_are_counted_and_found_in_pieces_that_begin_anywhere():
    rng = np.random.default_rng(0)
    tasks = np.cumsum(rng.integers(1, 5, (100, 12)), axis=1) % 5
    data = motor.episodes(rng, tasks, motor.random_skills(rng)[:5])
    pieces = rules.Labelled(data.ys[:, 4:34], None, data.paths[:, 4:34], np.full(100, 30))
    guess = guess_labels(FromTemplates(), pieces, 4)
    assert guess.number == 5
    skipped = np.sum(guess.path.reshape(100, 30) < 0, axis=1)
    np.testing.assert_array_equal(skipped, np.argmax(np.diff(data.paths[:, 3:]) != 0, axis=1))
    assert accuracy(guess, pieces) > 0.99


def matter(tasks, cue=0.0):
    rng = np.random.default_rng(0)
    data = rules.episodes(rng, rng.choice(tasks, 1500))
    data.inputs[..., 0] += cue * (data.paths == 2)
    path = data.paths[data.paths >= 0]
    return successors_matter(select_frames(episodes_of(data), path, np.arange(len(path))), 6)


def test_a_random_choice_of_tasks_is_no_grammar():
    training, _ = rules.split_tasks(np.random.default_rng(0))
    assert not matter(training)
    assert matter(training, cue=1.0)
    assert matter(training[:1])
    assert matter(training[training[:, 0] < 3])
    favoured = training[np.diff(training)[:, 0] == 1]
    assert matter(np.concatenate([training, *[favoured] * 10]))


def test_a_grammar_of_second_order_is_seen():
    pairs = np.argwhere(~np.eye(6, dtype=bool))
    others = (pairs[:, :1] + np.arange(1, 6)) % 6
    assert matter(
        np.array([[a, b, a, c] for (a, b), row in zip(pairs, others, strict=True) for c in row])
    )


@pytest.mark.slow
@pytest.mark.optimised
def test_a_skill_that_ends_as_another_begins_stays_whole():
    rng, skills = np.random.default_rng(0), motor.standard_skills()
    skills[4, 2:] = skills[5, :3] + 0.04
    data = motor.episodes(rng, rng.choice(rules.split_tasks(rng)[0], 400), skills)
    assert accuracy(guess_labels(FromTemplates(), data, 4, 6), data) > 0.99


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.long
def test_two_skills_that_differ_by_little_are_told_apart():
    rng, skills = np.random.default_rng(0), motor.standard_skills()
    twin = skills[np.isnan(skills[:, 3, 0])][:1].copy()
    twin[0, :3, 0] += motor.NOISE * np.array([2, 4, 8])
    tasks = np.cumsum(rng.integers(1, 7, (2000, 3)), axis=1) % 7
    data = motor.episodes(rng, tasks, np.concatenate([skills, twin]))
    guess = guess_labels(FromTemplates(), data, 4)
    assert guess.number == 7
    assert accuracy(guess, data) > 0.99


def test_labels_are_renumbered_to_agree_with_those_that_are_known():
    labels, known = np.array([0, 0, 0, 1, 1, 2, -1]), np.array([2, 2, 0, 0, -1, -1, 1])
    assert match_labels(labels, known, 3).tolist() == [2, 2, 2, 0, 0, 1, -1]
