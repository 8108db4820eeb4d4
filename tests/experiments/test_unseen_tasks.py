import numpy as np
import pytest

from compsmc.experiments import imitation_worlds as worlds
from compsmc.experiments import unseen_tasks

pytest.importorskip("minigrid", reason="needs compsmc[robots]")
pytest.importorskip("metaworld", reason="needs compsmc[robots]")


def test_doors_open_in_the_tasks_order_and_another_order_fails():
    world = worlds.BabyAI()
    assert not set(world.list_tasks()["train"]) & set(world.list_tasks()["test"])
    for seed in range(6):
        shown = world.play((3, 1), seed)
        assert shown.succeeded
        assert shown.states[-1].reshape(6, 6)[:, 3].tolist() == [0, 0, 0, 1, 0, 0]
        assert shown.states[-1].reshape(6, 6)[1, 1:3].tolist() == [1, 0]
    assert not world.play((3, 1), 0, lambda state: np.array([0])).succeeded


@pytest.mark.filterwarnings("ignore")
def test_meta_world_shows_a_new_goal_for_each_seed_and_a_replay_misses_it():
    world = worlds.MetaWorld()
    first, second = (world.play("reach-v3", seed) for seed in (0, 1))
    assert np.linalg.norm(first.states[0, 36:] - second.states[0, 36:]) > 0.06
    for seed, won in ((0, True), (1, False)):
        actions = iter(first.actions)
        assert world.play("reach-v3", seed, lambda _, x=actions: next(x, None)).succeeded == won


@pytest.mark.long
@pytest.mark.optimised
def test_the_experiment_runs_and_draws(tmp_path):
    metrics, data = unseen_tasks.run(unseen_tasks.Config((100,), 1500, ("babyai",), 12), tmp_path)
    assert metrics["seeds"][0]["babyai.success"] > metrics["seeds"][0]["babyai.cloning"] + 0.5
    assert len(unseen_tasks.draw(metrics, data)["filmstrip"].subfigs) == 2
