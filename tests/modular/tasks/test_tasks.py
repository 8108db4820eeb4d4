import collections
import dataclasses
import itertools

import jax
import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm

import compsmc
from tests.experiments.oracle import oracle
from tests.modular.tasks import rail
from tests.modular.tasks.rail import REACH, SPEED, STOPS

pytestmark = pytest.mark.xdist_group("tasks")
MODEL = rail.model()


def watched(*demonstrations, model=MODEL, **options):
    moves, places = map(list, zip(*demonstrations, strict=True))
    return compsmc.infer_task(model, moves, inputs=places, **options)


def given_each_task(moves, places, noise, sharpness):
    """Returns p(moves | task), summed over all timings."""
    ends = expit(-sharpness * np.log(((places - STOPS) / REACH) ** 2 + 1e-3))
    fits = np.where(np.isnan(moves), 1, norm.pdf(moves, SPEED * (STOPS - places), noise))
    found = collections.Counter()
    for path in itertools.product(range(3), repeat=len(moves)):
        chance = fits[range(len(path)), path].prod() * ends[-1, path[-1]]
        for step, (a, b) in enumerate(itertools.pairwise(path), start=1):
            chance *= 1 - ends[step, a] if a == b else ends[step, a]
        found[tuple(module for module, _ in itertools.groupby(path))] += chance
    return found


@pytest.mark.parametrize("count", [1, 2])
def test_probabilities_are_those_of_enumerating_every_timing(count):
    shown = [
        (np.array([[-4.0], [np.nan], [9.0]]), np.array([[104.0], [101.0], [126.0]])),
        (np.array([[np.nan], [2.0], [1.0]]), np.array([[84.0], [97.0], [122.0]])),
    ][:count]
    each = [given_each_task(*one, noise=8.0, sharpness=0.4) for one in shown]
    exact = {x: np.prod([one[x] for one in each]) / 2 ** len(x) for x in each[0]}
    task = watched(*shown, model=rail.model(noise=8.0, sharpness=0.4))
    found = {x.modules: x.probability for x in (task, *task.alternatives)}
    assert list(found)[:5] == sorted(exact, key=exact.get, reverse=True)[:5]
    assert found == pytest.approx({x: exact[x] / sum(exact.values()) for x in found}, rel=1e-3)


def test_demonstrations_may_differ_in_start_and_timing_and_have_gaps():
    first, second = (rail.demonstration(STOPS[[2, 0, 1]], place) for place in (125.0, 70.0))
    first[0][2:9], second[0][::2] = np.nan, np.nan
    task = watched(first, second)
    assert len(first[0]) != len(second[0])
    assert (task.modules, task.unexplained) == ((2, 0, 1), ())
    assert str(task) == "2 -> 0 -> 1 (probability 1)"
    with pytest.warns(RuntimeWarning, match="different tasks"):
        watched(first, rail.demonstration(STOPS[[0, 2]]))


def test_a_skill_that_the_model_lacks_is_flagged_where_it_happens_but_a_glitch_is_not():
    before, during = (len(rail.demonstration(x)[0]) for x in ([100], [100, 55]))
    with pytest.warns(RuntimeWarning, match=rf"steps {before} to {during - 1} of `ys\[0\]`"):
        task = watched(rail.demonstration([100, 55, 130]))
    assert task.unexplained == ((0, before, during),)
    moves, places = rail.demonstration([100, 130])
    moves[4] += 3
    assert watched((moves, places)).unexplained == ()


def test_a_run_does_what_the_expert_would_and_then_stops():
    moves, places = rail.demonstration(STOPS[[0, 2, 1]], 95.0)
    run, modules = compsmc.perform(MODEL, [0, 2, 1]), []
    for move, place in zip(moves, places, strict=True):
        run = run.update(place)
        assert not run.done
        assert run.output == pytest.approx(move, abs=1e-4)
        modules.append(run.module)
    assert [module for module, _ in itertools.groupby(modules)] == [0, 2, 1]
    for place in (places[-1] + moves[-1], [0.0]):
        run = run.update(place)
        assert (run.done, run.module, run.stalled, run.output.tolist()) == (True, -1, -1, [0])


def test_runs_are_pure_under_scan_and_vmap():
    def step(now, _):
        run = jax.vmap(compsmc.Run.update)(*now)
        return (run, now[1] + run.output), run.done

    tasks, starts = [[0, 2], [1, 1], [2, 0, 1]], np.float32([[110], [70], [95]])
    (_, places), done = jax.lax.scan(step, (compsmc.perform(MODEL, tasks), starts), length=20)
    for row in (0, 2):
        moves, _ = rail.demonstration(STOPS[tasks[row]], starts[row, 0])
        assert np.sum(~done[:, row]) == len(moves)
        assert places[row] == pytest.approx(starts[row] + moves.sum(), abs=1e-3)
    assert np.sum(~done[:, 1]) == len(rail.demonstration([100], 70.0)[0]) + 1


def test_a_skill_that_never_ends_is_stopped_at_the_limit():
    run = compsmc.perform(MODEL, [1, 2, 0], limit=4).update([105.0])
    for _ in range(4):
        run = run.update([100.0])
    assert (run.done, run.module) == (False, 2)
    with pytest.warns(RuntimeWarning, match="Module 2 did not end within the limit of 4 steps"):
        run = run.update([100.0])
    run = run.update([130.0])
    assert (run.done, run.stalled, run.position) == (True, 2, 1)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ([1.0, 2.0], r"shape \(1,\)"),
        (None, r"not \(0,\)"),
        ([np.nan], r"nan at \[0\]"),
        ("a", "numbers"),
    ],
)
def test_a_bad_state_is_refused(state, message):
    with pytest.raises(ValueError, match=message):
        compsmc.perform(MODEL, [0]).update(state)


def test_a_task_is_edited_joined_saved_and_kept_from_other_models(tmp_path):
    task = watched(rail.demonstration(STOPS[[2, 0]]))
    compsmc.save(task, tmp_path / "task")
    compsmc.save(MODEL, tmp_path / "model")
    assert compsmc.load(tmp_path / "task") == task
    longer = task[::-1] + task.edited([1]) + [0]
    assert (list(longer), longer.probability) == ([0, 2, 1, 0], None)
    assert compsmc.perform(compsmc.load(tmp_path / "model"), longer).update([90.0]).module == 0
    other = rail.model(STOPS + 1)
    with pytest.raises(ValueError, match="from another model"):
        compsmc.perform(other, longer)
    with pytest.raises(ValueError, match="different models"):
        task + watched(rail.demonstration(STOPS[:1] + 1), model=other)
    with pytest.raises(ValueError, match=r"`modules\[1\]` must be from 0 to 2"):
        dataclasses.replace(task, modules=(0, 3))
    with pytest.raises(ValueError, match="has module 3"):
        compsmc.perform(MODEL, [3])
    with pytest.raises(ValueError, match="one or more"):
        task[:0]


def test_a_rule_is_inferred_from_one_episode_and_applied_to_new_inputs():
    def outputs(path, inputs):
        steps = itertools.accumulate(
            zip(path, inputs, strict=True),
            lambda y, now: np.roll(y, now[0]) + now[1],
            initial=np.zeros(6),
        )
        return np.array(list(steps)[1:])

    model, path = oracle(), np.repeat([4, 1, 2], [5, 3, 4])
    old, new = np.random.default_rng(0).normal(size=(2, 12, 6))
    task = compsmc.infer_task(model, [outputs(path, old)], inputs=[old], num_particles=16)
    assert task.modules == (4, 1, 2)
    for guide in ({"task": task}, {"path": path}):
        (drawn,) = compsmc.sample(model, inputs=[new], **guide)
        assert drawn.path.tolist() == path.tolist()
        assert drawn.ys == pytest.approx(outputs(path, new), abs=0.25)
    with pytest.raises(ValueError, match="12 steps, but its `path` 11"):
        compsmc.sample(model, inputs=[new], path=path[1:])


def test_without_inputs_a_sample_ends_with_its_task_and_a_repeat_takes_its_full_time():
    rule = oracle()
    params = jax.tree.map(np.array, rule.params)
    params["gate"]["cell"]["input"] = params["gate"]["cell"]["input"][6:]
    params["modules"]["cell"]["input"] = params["modules"]["cell"]["input"][:, :1]
    model = compsmc.FittedModel(dataclasses.replace(rule.config, input_size=0), params)
    drawn = compsmc.sample(model, task=[[0, 4], [2, 2]])
    assert [x.path.tolist() for x in drawn] == [[0] * 3 + [4] * 5, [2] * 8]


def test_a_late_module_keeps_the_time_that_it_has_when_it_comes_first():
    params = jax.tree.map(np.array, (rule := oracle()).params)
    # What is left of module 0 in the gate's memory would hold module 4 back.
    params["gate"]["cell"]["recurrent"][24, 24], params["gate"]["readout"]["kernel"][24, 4] = 1, 40
    model, inputs = compsmc.FittedModel(rule.config, params), [np.zeros((12, 6))]
    (drawn,) = compsmc.sample(model, inputs=inputs, task=[0, 4, 2])
    assert drawn.path.tolist() == [0] * 3 + [4] * 5 + [2] * 4
