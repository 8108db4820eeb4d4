"""A hand in the plane, with a switch, among three things that are laid out anew each time."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest

import compsmc
from compsmc.modular.model.servo import fit_servo
from compsmc.modular.starts import FromLikelihood, likelihood

pytestmark = pytest.mark.xdist_group("objects")
OPTIONS = {"objects": [[2, 3], [4, 5], [6, 7]], "effector": [0, 1], "demonstrations": True}
CORNERS = np.array([[0, 0], [1.5, 0], [-1, 1.3], [-1, -1.3]])


def lay_out(rng):
    return (rng.permutation(CORNERS) + rng.uniform(-0.3, 0.3, (4, 2))).ravel()


def demonstrate(rng, task):
    """A number in `task` is a visit, with the switch on when near. A pair is a lap around that."""
    state, actions, states = lay_out(rng), [], []

    def act(move, switch):
        states.append(state.copy())
        actions.append([*(move + rng.normal(0, 0.005, 2)), switch])
        state[:2] += actions[-1][:2]

    for step in task:
        goal = state[2:].reshape(3, 2)[np.ravel(step)[0]]
        for angle in np.linspace(0, 2 * np.pi, 25) if np.ndim(step) else ():
            act(0.6 * (goal + 0.4 * np.array([np.cos(angle), np.sin(angle)]) - state[:2]), 0)
        while not np.ndim(step) and (away := np.linalg.norm(goal - state[:2])) > 0.1:
            act(0.3 * (goal - state[:2]), away < 0.4)
    return np.array(actions), np.array(states)


def watch(model, rng, task):
    actions, states = demonstrate(rng, task)
    return compsmc.infer_task(model, [actions], inputs=[states])


def carry_out(model, task, state):
    """Returns [T, 3, 2] the things as seen from the hand, and [T] the switch."""
    run, seen, switches, state = compsmc.perform(model, task), [], [], state.copy()
    while not (run := run.update(state)).done:
        state[:2] += run.output[:2]
        seen.append(state[2:].reshape(3, 2) - state[:2])
        switches.append(run.output[2])
    assert run.stalled == -1
    return np.array(seen), np.array(switches)


def list_visits(seen):
    near = np.argwhere(np.linalg.norm(seen, axis=-1) < 0.15)[:, 1]
    return [x for x, _ in itertools.groupby(near.tolist())]


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)  # The third thing is never visited.
    actions, states = zip(*(demonstrate(rng, rng.permutation(2)) for _ in range(80)), strict=True)
    given = {"emission": {2: "bernoulli"}, "start": FromLikelihood(300), "num_steps": 1200}
    return compsmc.fit(actions, inputs=states, num_modules=1, **OPTIONS, **given, progress=False)


@pytest.mark.slow
def test_a_skill_works_on_an_object_that_it_never_met_and_throws_a_switch(model):
    rng = np.random.default_rng(1)
    task = watch(model, rng, [2, 0, 2])
    assert (task.skills, task.objects, task.unexplained) == ((0, 0, 0), (2, 0, 2), ())
    assert str(task).splitlines()[:2] == ["0: skill 0 on object 2", "1: skill 0 on object 0"]
    seen, switches = carry_out(model, task, lay_out(rng))
    assert list_visits(seen) == [2, 0, 2]
    assert [x for x, _ in itertools.groupby(switches)] == [0, 1] * 3
    other = task.edited(objects=[1, 2, 0])
    assert list_visits(carry_out(model, other, lay_out(rng))[0]) == [1, 2, 0]


@pytest.mark.slow
def test_swapping_two_objects_swaps_their_modules(model):
    actions, states = demonstrate(np.random.default_rng(2), [0, 1])
    swapped = states[:, [0, 1, 6, 7, 4, 5, 2, 3]]
    first, second = compsmc.infer(model, [actions] * 2, inputs=[states, swapped])
    assert second.smoothed[:, ::-1] == pytest.approx(first.smoothed, abs=1e-3)
    assert second.log_likelihood == pytest.approx(first.log_likelihood, abs=0.01)


@pytest.mark.slow
def test_the_shown_path_covers_what_no_skill_explains_and_is_edited_and_stored(model, tmp_path):
    rng = np.random.default_rng(3)
    task = watch(model, rng, [0, 1, (1,), 2])
    assert len(task.unexplained) == 1
    assert (task.tracks[0], task.tracks[-1]) == (None, None)
    assert "on object 1, along the shown path" in str(task)

    def count_laps(task, thing):
        seen = carry_out(model, task, lay_out(rng))[0]
        around = seen[np.abs(np.linalg.norm(seen[:, thing], axis=1) - 0.38) < 0.1, thing]
        return np.ptp(np.unwrap(np.angle(around @ [1, 1j]))) / (2 * np.pi), list_visits(seen)

    laps, visits = count_laps(task, 1)
    assert (laps > 0.85, visits[0], visits[-1]) == (True, 0, 2)
    assert count_laps(task.edited(objects=[(x + 1) % 3 for x in task.objects]), 2)[0] > 0.85
    assert (task[:2] + task[2:]).tracks == task.edited(task.modules).tracks == task.tracks

    for value, name in ((model, "model"), (task, "task")):
        compsmc.save(value, tmp_path / name)
    loaded, again = (compsmc.load(tmp_path / name) for name in ("model", "task"))
    assert (again, loaded.scene, loaded.tolerance) == (task, model.scene, model.tolerance)
    state = lay_out(rng)
    assert np.array_equal(carry_out(loaded, again, state)[0], carry_out(model, task, state)[0])
    with pytest.raises(ValueError, match="no `effector`"):
        compsmc.perform(dataclasses.replace(model, servo=None), task)


@pytest.mark.slow
def test_tasks_with_and_without_paths_run_side_by_side_under_jit(model):
    rng = np.random.default_rng(4)
    tasks, state = [watch(model, rng, x) for x in ([1, (1,)], [2])], lay_out(rng)

    def step(now, _):
        run = now[0].update(now[1])
        return (run, now[1].at[:, :2].add(run.output[:, :2])), None

    first = compsmc.perform(model, tasks), np.float32([state, state])
    run, ends = jax.jit(lambda x: jax.lax.scan(step, x, length=80)[0])(first)
    assert run.done.all()
    for task, end in zip(tasks, ends, strict=True):
        alone = carry_out(model, task, state)[0][-1]
        assert end[2:].reshape(3, 2) - end[:2] == pytest.approx(alone, abs=1e-3)


@pytest.mark.long
def test_grow_adds_a_skill_that_all_objects_share(model):
    rng = np.random.default_rng(5)
    shown = (demonstrate(rng, [x, (x,), 1 - x]) for x in rng.integers(2, size=60))
    actions, states = zip(*shown, strict=True)
    with pytest.warns(RuntimeWarning, match="No skill was added"):
        assert compsmc.grow(model, actions[:1], inputs=states[:1], progress=False) is model
    grown = compsmc.grow(model, actions, inputs=states, progress=False)
    task = watch(grown, rng, [2, (2,), 0])
    assert task.unexplained == ()
    assert any(x > 0 for x, thing in zip(task.skills, task.objects, strict=True) if thing == 2)
    old = watch(model, rng, [2, 0])
    assert list_visits(carry_out(grown, old, lay_out(rng))[0]) == [2, 0]


def test_the_starts_likelihood_is_the_sum_over_all_paths():
    rng, first = np.random.default_rng(0), np.array([True, False, False, True, False])
    densities, ends = rng.normal(size=(5, 3)), rng.uniform(0, 0.5, (5, 3))
    shy, total = (1 - ends) ** likelihood._SHYNESS, 0
    for path in itertools.product(range(3), repeat=5):
        chance = np.exp(densities[range(5), path].sum())
        for t, (a, b) in enumerate(itertools.pairwise((0, *path))):
            moves = 1 - ends[t, a] if a == b else ends[t, a] * shy[t, b] / 2
            chance *= shy[t, b] / 3 if first[t] else moves
        total += chance
    found = likelihood._sum_paths(densities, ends, first).sum()
    assert found == pytest.approx(np.log(total), abs=1e-4)


def test_the_servo_finds_where_actions_saturate_and_leaves_the_gripper_alone():
    rng, moves = np.random.default_rng(0), np.zeros((2000, 2))
    actions = rng.normal(0, 2, (2000, 3))
    actions[:, 2] += actions[:, 0].clip(-1, 1)
    for t in range(1, 2000):
        moves[t] = 0.8 * moves[t - 1] + 0.01 * actions[t - 1, :2].clip(-1, 1)
    first = np.arange(2000) == 0
    servo = fit_servo(moves.cumsum(axis=0), actions, first)
    assert servo.limit == pytest.approx(1, abs=0.03)
    assert (servo.moving.tolist(), servo.gains[:, 2].any()) == ([1, 1, 0], False)
    assert fit_servo(moves.cumsum(axis=0), rng.permutation(actions), first) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": None}, "needs the states"),
        ({"demonstrations": False}, "only with `demonstrations=True`"),
        ({"objects": [2, 3]}, r"`objects\[0\]` must be a list"),
        ({"objects": []}, "`objects` must be a list"),
        ({"objects": [[2, 3], [4, 8]]}, r"objects\[1\]\[1\]"),
        ({"objects": [[2, 3], [4, 5, 6]]}, r"alike, but they have \[2, 3\] columns"),
        ({"objects": [[2], [4]]}, "a place of 2 columns"),
        ({"objects": [[1, 2]]}, "column 1 twice"),
        ({"num_modules": 100}, "Skills times objects"),
        ({"gate": "markov"}, "`gate` does not go with `objects`"),
        ({"start": "effects"}, "`start` does not go with `objects`"),
    ],
)
def test_what_cannot_be_a_scene_is_refused(options, message):
    actions, states = demonstrate(np.random.default_rng(0), [0, 1])
    with pytest.raises(ValueError, match=message):
        compsmc.fit([actions[:, :2]], **{"inputs": [states]} | OPTIONS | options)


@pytest.mark.parametrize(
    ("actions", "advice"),
    [
        (np.eye(3), "one-hot.*argmax.*'categorical'"),
        (np.arange(3.0), "Pass emission='categorical'"),
    ],
)
def test_discrete_actions_that_are_taken_for_real_get_the_right_advice(actions, advice):
    with pytest.warns(RuntimeWarning, match=advice), pytest.raises(ValueError, match="states"):
        compsmc.fit([actions], demonstrations=True)
