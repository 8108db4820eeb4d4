import numpy as np
import pytest

from compsmc.data import motor


@pytest.mark.parametrize(
    "skills", [motor.standard_skills(), motor.random_skills(np.random.default_rng(0))]
)
def test_skills_curve_and_change_speed(skills):
    assert (~np.isnan(skills[..., 0])).sum(axis=1).tolist() == [3, 3, 4, 4, 5, 5]
    moves = skills[:, :3] @ [1, 1j]
    changes = moves[:, 1:] / moves[:, :-1]
    np.testing.assert_allclose(changes[:, 0], changes[:, 1])
    assert np.abs(np.angle(changes)).min() > 0.19
    assert np.abs(np.log(np.abs(changes))).min() > 0.09


def test_a_task_is_its_skills_in_a_row():
    skills = motor.standard_skills()
    data = motor.episodes(np.random.default_rng(0), np.array([[1, 4, 2]]), skills, noise=0)
    expected = np.concatenate([skills[1, :3], skills[4], skills[2, :4], np.full((3, 2), np.nan)])
    np.testing.assert_array_equal(data.ys[0], expected)
    assert data.lengths.tolist() == [12]
