import numpy as np
import pytest

from compsmc.experiments import scoring


def test_paths_are_scored_after_one_matching_and_from_the_second_step():
    truth = np.array([[0, 0, 1, 1, 2], [2, 2, 0, -1, -1]])
    found = [np.array([0, 1, 2, 2, 0]), np.array([1, 0, 2])]
    matching = scoring.matching_by_paths(found, truth, 3)
    assert matching.tolist() == [1, 2, 0]
    assert scoring.path_accuracy(found, truth, matching) == pytest.approx(5 / 6)


def test_the_error_is_relative_to_the_mean_square():
    ys = np.array([[[9.0], [2.0], [2.0], [np.nan]]])
    assert scoring.normalised_error([np.array([[0.0], [2.0], [4.0]])], ys) == 0.5
