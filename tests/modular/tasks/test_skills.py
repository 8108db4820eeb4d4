import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import compsmc
from compsmc.data.episodes import gather
from compsmc.experiments import imitation
from compsmc.experiments import imitation_bodies as bodies
from compsmc.modular import scaling
from compsmc.modular.fitting import cloning
from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.starts.base import Brief
from compsmc.modular.starts.effects import FromEffects


def shown(name, count, skills=5):
    rng = np.random.default_rng(100)
    tasks = rng.choice(bodies.split_tasks(rng, skills)[0], count)
    return bodies.demonstrate(rng, bodies.BODIES[name], tasks)


def started(data, number, known=None):
    given = gather(data.actions, data.states)
    ys, inputs = (scaling.fit_input_scaling(x).apply(x) for x in given[:2])
    known = np.full(len(ys), -1) if known is None else known
    brief = Brief(given._replace(ys=ys, inputs=inputs), known, Gaussian(), number, 8)
    return FromEffects().find(np.random.default_rng(0), brief)


def test_the_start_finds_the_skills_of_a_body_that_turns_and_leaves_a_spare_module_unused():
    data = shown("cart", 150, skills=4)
    found = started(data, 5)
    assert found.number == 4
    assert adjusted_rand_score(np.concatenate(data.paths), found.path) > 0.95


@pytest.mark.parametrize("name", ["point_mass", "cart"])
def test_the_start_counts_two_skills_that_each_hold_half_of_the_segments(name):
    rng = np.random.default_rng(100)
    data = bodies.demonstrate(rng, bodies.BODIES[name], (np.arange(150)[:, None] + range(3)) % 2)
    found = started(data, None)
    assert found.number == 2
    assert adjusted_rand_score(np.concatenate(data.paths), found.path) > 0.95


def test_one_anchored_step_numbers_a_whole_skill():
    truth = np.concatenate((data := shown("point_mass", 60, skills=4)).paths)
    known = np.full(len(truth), -1)
    known[np.unique(truth, return_index=True)[1]] = [2, 0, 3, 1]
    assert np.mean(started(data, 4, known).path == np.array([2, 0, 3, 1])[truth]) > 0.98


def test_a_skill_ends_at_a_switch_and_not_at_an_episodes_edge():
    path = np.tile([0, 0, 1, 1, -1, 2], 5)
    data = cloning.collect_lessons(
        gather(*np.zeros((2, 5, 6, 1))), path, np.arange(3), np.ones((1, 1, 1))
    )
    ends = [
        set(data.rows[a : a + n] % 6) for a, n in zip(data.firsts[1], data.counts[1], strict=True)
    ]
    assert ends == [{2}, set(), {5}]  # the last has nothing better than its last state


def test_success_needs_the_order_and_the_stop():
    body, tasks = bodies.BODIES["point_mass"], np.array([[0, 2], [2, 0], [0, 2], [0, 2]])
    goals, clock = body.start(np.random.default_rng(0), 1).landmarks[0], iter(range(99))

    def policy(states):
        step, world = next(clock), bodies.World(states[:, :2], states[:, 2:], None)
        return body.expert(world, goals[0 if step < 15 else 2]), step >= np.array([30, 30, 17, 99])

    trial = bodies.try_out(np.random.default_rng(0), body, tasks, policy)
    assert trial.succeeded.tolist() == [True, False, False, False]
    assert trial.reached.tolist() == [1, 0.5, 0.5, 1]


def test_the_arm_is_where_mujoco_has_it():
    pytest.importorskip("gymnasium", reason="needs compsmc[robots]")
    pytest.importorskip("mujoco", reason="needs compsmc[robots]")
    arm, simulator = bodies.BODIES["arm"], bodies._reacher()
    world = arm.step(arm.start(np.random.default_rng(0), 1), np.array([[0.5, -0.3]]))
    simulator.set_state(simulator.data.qpos, simulator.data.qvel)
    assert arm.outline(world)[0, -1] == pytest.approx(simulator.get_body_com("fingertip")[:2])
    assert 6 < np.mean([len(path) for path in shown("arm", 10).paths]) / 3 < 10


@pytest.mark.long
@pytest.mark.optimised
def test_skills_are_learned_performed_and_grown(tmp_path):
    rng, body, data = (
        np.random.default_rng(101),
        bodies.BODIES["point_mass"],
        shown("point_mass", 300, 4),
    )
    options = {"num_steps": 1500, "progress": False}
    model = compsmc.fit(
        data.actions,
        inputs=data.states,
        num_modules=4,
        segment_length=8,
        demonstrations=True,
        **options,
    )
    task = compsmc.infer_task(model, data.actions[:1], inputs=data.states[:1])
    assert compsmc.grow(model, data.actions[:50], inputs=data.states[:50], **options) is model

    more = shown("point_mass", 100)
    with pytest.warns(RuntimeWarning, match="No skill was added"):
        assert compsmc.grow(model, more.actions[:3], inputs=more.states[:3], **options) is model
    grown = compsmc.grow(
        model, more.actions, inputs=more.states, checkpoint_dir=tmp_path, **options
    )
    assert grown.config.num_modules == 5
    first, second = (compsmc.perform(x, task).update(data.states[0][0]) for x in (model, grown))
    assert first.output == pytest.approx(second.output, abs=1e-6)
    tasks = bodies.long_tasks(rng, 50, 8)
    policy = imitation.ours(grown, bodies.demonstrate(rng, body, tasks))
    assert bodies.try_out(rng, body, tasks, policy).succeeded.mean() >= 0.9


@pytest.mark.long
@pytest.mark.optimised
def test_the_experiment_runs_and_draws(tmp_path):
    config = imitation.Config((100,), 30, ("point_mass",), 60, (30,), 20, 4)
    metrics, data = imitation.run(config, tmp_path)
    assert metrics["seeds"][0]["point_mass.replay_long"] <= 0.5
    assert "point_mass.held_out" in imitation.table(metrics)
    figures = imitation.draw(metrics | {"config": vars(config)}, data)
    figures["runs"].save(tmp_path / "runs.gif", writer="pillow", dpi=20)
    assert (tmp_path / "runs.gif").read_bytes().startswith(b"GIF")
