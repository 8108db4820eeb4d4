"""With nothing but its defaults, `fit` is right on data that are awkward or of another kind."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy

import compsmc
from compsmc.data import switching
from compsmc.data.annotations import matched_accuracy
from compsmc.data.dependence import find_noise_columns
from compsmc.data.episodes import gather
from compsmc.data.sentinels import find_sentinels
from compsmc.experiments import hidden_markov
from compsmc.experiments.suite.generated import draw_subjects
from compsmc.modular.fitting.projection import find_projection
from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.starts import FromChain, FromWindows
from compsmc.modular.starts.base import Brief
from compsmc.modular.starts.contrast import measure_contrast
from compsmc.training.devices import hold_blas_to_one_thread

pytestmark = [pytest.mark.optimised, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def states(frames, columns, length=40, seed=0):
    """Returns levels [frames, columns] of three states, and those."""
    rng = np.random.default_rng(seed)
    path = np.cumsum((rng.random(frames) < 1 / length) * rng.integers(1, 3, frames)) % 3
    return rng.standard_normal((3, columns))[path], path


def accuracy(ys, truth, **options):
    model = compsmc.fit(ys, progress=False, **{"num_modules": truth.max() + 1} | options)
    path = np.concatenate([x.path for x in compsmc.infer(model, ys)])
    return matched_accuracy(path, truth), model


@pytest.mark.slow
def test_chance_runs_of_short_states_are_not_taken_for_long_states():
    levels = hidden_markov.simulate(np.random.default_rng([0, 0]), "gaussian", 5000)
    assert accuracy([levels.ys], levels.path)[0] > 0.98
    turns, _ = switching.recording(np.random.default_rng([10, 1500]), 1500, 4, 3, 10)
    assert compsmc.fit([turns], num_modules=None, progress=False).choices["start"] == "ar_hmm"


@pytest.mark.slow
def test_waveforms_are_counted_and_found_again_in_new_data(tmp_path):
    def draw(order, seed):
        rng, path = np.random.default_rng(seed), np.repeat(order, 600)
        phase = np.cumsum(rng.normal(1 / 25, 0.002, len(path))) % 1
        waves = np.sin(2 * np.pi * phase), 2 * phase - 1, 1 - 2 * phase
        return np.choose(path, waves)[:, None] + rng.normal(0, 0.1, (len(path), 1)), path

    (ys, truth), (new, wanted) = draw([0, 1, 2, 1], 0), draw([2, 0, 1, 0], 1)
    found, model = accuracy([ys], truth, num_modules=None)
    assert (model.config.num_modules, model.choices["start"]) == (3, "windows")
    assert found > 0.97
    compsmc.save(model, tmp_path / "model")
    (result,) = compsmc.infer(model := compsmc.load(tmp_path / "model"), [new])
    assert matched_accuracy(result.path, wanted) > 0.95
    stream = compsmc.stream(model)
    for frame in new[:60]:
        stream = stream.update(frame)
    np.testing.assert_allclose(stream.probabilities, result.filtered[59], atol=1e-3)
    forecasts = compsmc.sample(model, start=[new[:900]] * 20, lengths=[12] * 20)
    mean = np.mean([x.ys for x in forecasts], axis=0)
    assert np.mean((mean - new[900:912]) ** 2) < np.mean(new[900:912] ** 2) / 2, "half a sine wave"


def label_by_windows(ys, number=None):
    joined = np.concatenate(ys)
    episodes = gather([np.float32((y - joined.mean()) / joined.std()) for y in ys])
    brief = Brief(episodes, np.full(len(joined), -1), Gaussian(), number)
    return FromWindows().find(np.random.default_rng(0), brief).path


@pytest.mark.parametrize("period", [12, 120, 600])
def test_windows_tell_waves_apart_at_any_sampling_rate(period):
    rng, truth = np.random.default_rng(0), np.repeat([0, 1, 0], 12 * period + 200)
    phase = 2 * np.pi * np.cumsum(rng.normal(1, 0.1, len(truth))) / period
    ys = (
        np.sin(phase)
        + 0.5 * np.sin(2 * phase + truth)
        + rng.normal(0, 0.02 * period**0.5, len(phase))
    )
    assert matched_accuracy(label_by_windows([ys[:, None]]), truth) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_windows_find_as_many_alike_waves_as_were_asked_for(seed):
    rng, truth = np.random.default_rng(seed), np.arange(6).repeat(300)
    phase = 2 * np.pi * rng.normal(1, 0.1, len(truth)).cumsum() / 30
    ys = rng.normal(np.sin(phase) + 0.6 * np.sin(2 * phase + np.pi * truth / 3), 0.2)
    assert matched_accuracy(label_by_windows([ys[:, None]], 6), truth) > 0.9


# The longest episode holds a half, 65%, 68%, nearly all and a sixth of the frames.
@pytest.mark.parametrize("lengths", [[500, 500], [650, 350], [680, 320], [900, 10], [400] * 6])
def test_windows_find_the_waves_that_subjects_share_despite_their_quirks(lengths):
    ys, truth = draw_subjects(np.random.default_rng(0), lengths)
    assert matched_accuracy(label_by_windows(ys), truth) > 0.9


@pytest.mark.slow
def test_one_slow_wave_is_one_state_and_two_levels_that_take_turns_are_not():
    rng = np.random.default_rng(0)
    phase = 2 * np.pi * np.cumsum(rng.normal(1, 0.1, 6000)) / 300
    noise = scipy.signal.lfilter([0.01], [1, -1.6, 0.64], rng.standard_normal(6000))
    wave = np.sin(phase) + 0.5 * np.sin(2 * phase + 1) + noise
    assert compsmc.fit([wave[:, None]], progress=False).config.num_modules == 1

    truth = np.arange(60).repeat(rng.integers(10, 32, 60)) % 2
    noise = scipy.signal.lfilter([0.6], [1, -0.6], rng.standard_normal((len(truth), 2)), axis=0)
    assert compsmc.fit([3 * truth[:, None] + noise], progress=False).config.num_modules > 1


@pytest.mark.slow
def test_dynamics_that_take_strict_turns_are_not_one_wave():
    rng, truth, ys = np.random.default_rng(0), np.arange(1500) // 50 % 3, np.zeros((1500, 2))
    maps = np.array([0.9 * np.eye(2), -0.5 * np.eye(2), [[0.6, 0.6], [-0.6, 0.6]]])
    for t, module in enumerate(truth):
        ys[t] = ys[t - 1] @ maps[module] + 0.5 * np.eye(3, 2)[module] + rng.normal(0, 0.3, 2)
    assert accuracy([ys], truth, num_modules=None)[0] > 0.95


@pytest.mark.parametrize(("step", "ratio"), [(0, 1), (30, 16), (90, 100)])
def test_the_contrast_of_steps_on_a_ramp_is_known(step, ratio):
    # Quarters of 10 frames differ by 10 on the ramp, and by a step more across each of 8 switches.
    # The prior adds 8 without a step.
    frames = np.arange(360)
    ys, path = (frames + step * (frames // 40))[:, None], frames // 40 % 2
    assert measure_contrast(ys, path, frames == 0) == pytest.approx(np.log(ratio**0.5 / 2))
    assert measure_contrast(ys, path, frames % 40 == 0) == -np.log(2)  # a new episode is no switch


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_takes_that_each_differ_a_little_are_not_counted_as_states(seed):
    rng, truth = np.random.default_rng(seed), np.repeat(np.arange(9) % 3, 90)
    takes = np.repeat(rng.standard_normal((54, 12)), 15, axis=0)
    ys = 1.5 * rng.standard_normal((3, 12))[truth] + takes + 0.7 * rng.standard_normal((810, 12))
    assert accuracy([ys], truth, num_modules=None, feedback=0)[0] > 0.75


@pytest.mark.slow
def test_levels_are_found_in_a_recording_that_was_smoothed():
    truth, rng = states(3000, 1, length=70)[1], np.random.default_rng(0)
    raw = 3 * np.eye(3)[truth] + rng.standard_normal((3000, 3))
    ys = [scipy.signal.filtfilt(*scipy.signal.butter(2, 0.2), raw, axis=0)]
    assert accuracy(ys, truth)[0] > 0.95 > 0.8 > accuracy(ys, truth, feedback=1)[0]


@pytest.mark.slow
@pytest.mark.parametrize("length", [4, 15])
def test_brief_levels_are_not_merged_under_noise_that_persists(length):
    truth, rng = states(2000, 1, length)[1], np.random.default_rng(0)
    noise = scipy.signal.lfilter([0.6], [1, -0.8], rng.standard_normal((2000, 3)), axis=0)
    assert accuracy([5 * np.eye(3)[truth] + noise], truth, num_modules=None)[0] > 0.9


@pytest.mark.slow
def test_square_waves_are_told_apart_and_not_cut_into_their_levels():
    rng, truth = np.random.default_rng(0), np.arange(3).repeat(640)
    phases = np.arange(1920) % 40 - rng.integers(5, 10, 48).repeat(40)
    ys = 5 * ((phases >= 0) & (phases < 6 + 10 * truth)) + rng.normal(0, 0.5, 1920)
    ys -= ys.reshape(48, 40).mean(axis=1).repeat(40)
    assert accuracy([ys[:, None]], truth, num_modules=None)[0] > 0.95


def test_coarsely_rounded_columns_are_not_rotated():
    ys = 2 * states(2000, 8)[0] + np.random.default_rng(1).standard_normal((2000, 8))
    found = (find_projection(gather([y - y.mean(axis=0)]), (), 32) for y in (ys, ys.round()))
    assert [x.rotates for x in found] == [True, False]


@pytest.mark.slow
def test_levels_are_found_under_noise_that_the_last_frame_predicts():
    truth, rng = states(2000, 1, length=50)[1], np.random.default_rng(0)
    noise = scipy.signal.lfilter([0.3, 0.3, 0.2], [1, -0.6], rng.standard_t(5, len(truth)))
    ys, given = [(4 * truth + noise)[:, None]], {"segment_length": 50}
    assert accuracy(ys, truth, **given)[0] > 0.9 > 0.7 > accuracy(ys, truth, feedback=1, **given)[0]


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("fault", ["row", "cells", "dropouts"])
def test_codes_for_missing_values_cost_the_bees_nothing(fault, data_file):
    table, rng = pd.read_csv(data_file("recordings/bees.csv")), np.random.default_rng(0)
    values, truth = table.iloc[:, 2:6].to_numpy(copy=True), pd.factorize(table.label)[0]
    edges = np.flatnonzero(table.t.diff() < 0)
    clean = accuracy(np.split(values, edges), truth)[0]
    if fault == "dropouts":
        values[rng.integers(2000, size=(12, 1)) + np.arange(5)] = 0
    else:
        values[100 if fault == "row" else rng.random(values.shape) < 0.01] = -999
    assert accuracy(np.split(values, edges), truth)[0] >= clean - 0.02


@pytest.mark.slow
def test_a_row_of_codes_is_named_and_counts_as_missing_in_the_stored_model_too(tmp_path):
    levels, truth = states(1000, 2)
    ys = 4 * np.eye(3, 2)[truth] + np.random.default_rng(0).standard_normal(levels.shape)
    ys[123] = -999
    with pytest.warns(RuntimeWarning, match=r"`ys\[0\]` is -999 at step 123, column 0"):
        found, model = accuracy([ys], truth)
    assert found > 0.97
    compsmc.save(model, tmp_path / "model")
    (result,) = compsmc.infer(compsmc.load(tmp_path / "model"), [ys])
    assert np.abs(result.filled[123] - 4 * np.eye(3, 2)[truth[123]]).max() < 2


def test_only_codes_and_dropouts_are_taken_for_such():
    rng, real = np.random.default_rng(0), np.ones(3, bool)
    smooth = 5 + np.sin(np.arange(3000)[:, None] / [9, 20, 33]) + rng.normal(0, 0.05, (3000, 3))
    rare = smooth + 50 * (np.arange(3000) < 30)[:, None]
    for ordinary in (smooth, rare, (smooth - 4.1).clip(0), (smooth - 5).round(1), smooth**8):
        assert find_sentinels(ordinary, real) is None
    cells, rows = rng.random(smooth.shape) < 0.02, rng.random((3000, 1)) < [0.05] * 3
    for centre in (0, 5):
        for where, code in ((cells, -999), (cells, 9999), (cells, 0), (rows, 0)):
            ys = np.where(where, code, smooth - centre)
            np.testing.assert_array_equal(find_sentinels(ys, real).mark(ys), where)


@pytest.mark.slow
def test_columns_of_noise_are_named_and_cost_nothing():
    (levels, truth), rng = states(2000, 3), np.random.default_rng(1)
    ys = np.hstack([2 * levels, np.zeros((2000, 32))]) + rng.standard_normal((2000, 35))
    plan = compsmc.plan([ys], num_modules=3, progress=False)
    assert plan.idle_columns == tuple(range(3, 35))
    assert "tell nothing" in str(plan)
    assert accuracy([ys], truth, plan=plan)[0] >= accuracy([ys[:, :3]], truth)[0] - 0.03


def test_a_column_that_is_white_only_on_average_is_no_noise():
    rng, sign = np.random.default_rng(0), np.where(np.arange(4000) // 50 % 2, 1, -1)
    noise, x = rng.standard_normal((8, 4000)), rng.standard_normal(4000)
    columns = sign + noise[0], noise[1], sign * noise[1] + noise[2], sign * x + noise[3]
    ys = np.column_stack([*columns, (2 + sign) * noise[4], noise[5], np.ones(4000)])
    assert find_noise_columns(gather([ys], [x])) == (5,)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.long)])
def test_very_heavy_tails_and_gaps_do_not_pass_for_feedback(seed):
    (levels, truth), rng = states(3000, 5, seed=seed), np.random.default_rng(seed)
    ys = np.where(rng.random(levels.shape) < 0.05, np.nan, levels + rng.standard_t(2, levels.shape))
    found, model = accuracy([ys], truth)
    assert (model.choices["feedback"], model.choices["emission"]) == (0, "student_t")
    assert found >= 0.88


@pytest.mark.slow
@pytest.mark.parametrize("modules", [1, 3])
def test_a_few_short_episodes_are_not_learned_by_heart(modules):
    ys = switching.recording(np.random.default_rng(0), 2640, 4, 2, 12)[0].reshape(-1, 12, 4)
    single = {"num_modules": 1, "module_cell": "linear", "feedback": 1, "emission": "gaussian"}
    ours, plain = (
        compsmc.score(compsmc.fit(ys[:20], progress=False, **x), ys[20:]).log_likelihood
        for x in ({"num_modules": modules}, single)
    )
    assert ours >= plain - 0.02


@pytest.mark.slow
def test_modules_that_do_not_beat_one_are_not_counted():
    # On so few frames the search is erratic, and about one draw in six keeps its modules.
    draws = (switching.recording(np.random.default_rng(x), 2640, 4, 2, 12)[0] for x in range(5))
    plans = [(ys := x[:144].reshape(-1, 12, 4), compsmc.plan(ys, progress=False)) for x in draws]
    refused = [x for x in plans if "do not beat one" in str(x[1])]
    assert len(refused) >= 3
    ys, plan = refused[0]
    assert compsmc.fit(ys, plan=plan, progress=False).config.num_modules == 1


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("sizes", [((64, 4), (65, 4)), ((500, 128), (500, 129))])
def test_one_step_or_one_column_more_changes_little(sizes):
    found = []
    for length, columns in sizes:
        ys, truth = switching.recording(np.random.default_rng(0), 4200, 4, 3, 30)
        rng, frames = np.random.default_rng(1), 4000 // length * length
        ys = (
            ys @ rng.standard_normal((4, 129)) + rng.normal(0, 0.1, (4200, 129))
            if columns > 4
            else ys
        )
        found.append(
            accuracy(ys[:frames, :columns].reshape(-1, length, columns), truth[:frames])[0]
        )
    assert min(found) > 0.8
    assert abs(found[0] - found[1]) <= 0.03


@pytest.mark.slow
def test_labels_give_the_count_and_the_memory_that_tells_them_apart():
    """A slow drift makes the last frame the best predictor, and hides the levels."""
    (levels, truth), rng = states(6000, 2, length=100), np.random.default_rng(0)
    kernel = np.hanning(41) / np.hanning(41).sum()
    ys = np.column_stack(
        [np.convolve(x + rng.normal(0, 1, 6000), kernel, "same") for x in levels.T]
    )
    model = compsmc.fit([ys[:4000]], anchors=[truth[:4000]], gate="markov", progress=False)
    assert model.config.num_modules == 3
    assert np.mean(compsmc.infer(model, [ys[4000:]])[0].path == truth[4000:]) > 0.85


@pytest.mark.slow
def test_other_units_and_a_flat_line_are_novel():
    ys = switching.recording(np.random.default_rng(0), 3000, 4, 3, 40)[0]
    model = compsmc.fit([ys[:2000]], num_modules=3, segment_length=40, progress=False)
    with warnings.catch_warnings(action="ignore"):
        usual, small, flat = compsmc.infer(
            model, [ys[2000:], ys[2000:] / 10, 0 * ys[2000:] + ys[0]]
        )
    assert usual.novelty < 0.95 < min(small.novelty, flat.novelty)


@pytest.mark.slow
@pytest.mark.long
def test_select_counts_behaviours_that_episodes_hold_in_very_unequal_shares():
    rng, paths = np.random.default_rng(0), np.repeat([[0, 0, 0], [0, 0, 1], [0, 2, 0]], 300, axis=1)
    ys = 4 * np.eye(3)[paths] + rng.standard_normal((*paths.shape, 3))
    assert compsmc.select(ys, num_modules=[1, 2, 3, 4], progress=False).best == 3


@pytest.mark.slow
@pytest.mark.long
def test_episodes_that_differ_in_level_are_segmented_and_not_just_sorted():
    rng, phase = np.random.default_rng(0), np.tile(np.repeat([0, 1, 2], 100), (12, 1))
    moves = rng.standard_normal((12, 300, 2)) * np.array([0.02, 0.07, 0.25])[phase, None]
    ys = 8 * rng.standard_normal((3, 1, 2)).repeat(4, axis=0) + moves.cumsum(axis=1)
    assert accuracy(list(ys), phase.ravel())[0] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("draw", "carry"), [(0, 0), (1, 0.8), (2, 0.95)])
def test_noise_that_drifts_has_no_states(draw, carry):
    noise = np.random.default_rng(draw).standard_normal((1500, 3))
    model = compsmc.fit([scipy.signal.lfilter([1], [1, -carry], noise, axis=0)], progress=False)
    assert model.config.num_modules == 1


@pytest.mark.slow
def test_resonances_get_the_past_frames_that_they_need_and_no_spare_modules():
    truth, rng = states(3000, 1, length=60)[1], np.random.default_rng(0)
    poles = [[0.85 * np.exp(1j * x), 0.85 * np.exp(-1j * x), 0.6] for x in (0.6, 1.2, 2.4)]
    weights, ys = np.array([-np.poly(x).real[:0:-1] for x in poles]), np.zeros((3000, 2))
    for t in range(3, 3000):
        ys[t] = weights[truth[t]] @ ys[t - 3 : t] + rng.standard_normal(2)
    found, model = accuracy([ys], truth, num_modules=None, gate="markov")
    assert (model.config.num_modules, model.tempering) == (3, 1)
    assert found > 0.95


@pytest.mark.slow
def test_overdispersed_counts_get_no_modules_for_their_noise():
    (levels, truth), rng = states(3000, 6), np.random.default_rng(1)
    ys = rng.poisson(rng.gamma(3, np.exp(1 + levels) / 3))
    plain = {"emission": "poisson", "gate": "markov", "module_cell": "linear", "feedback": 0}
    found, model = accuracy([ys], truth, num_modules=None, **plain)
    assert model.config.num_modules == 3
    assert found > 0.9


@pytest.mark.slow
@hold_blas_to_one_thread()
def test_modules_that_all_differ_little_are_counted():
    ys, truth = switching.recording(np.random.default_rng(0), 6000, 4, 8, 40)
    brief = Brief(gather([np.float32(ys / ys.std())]), np.full(6000, -1), Gaussian())
    found, absolute = (FromChain(share=x).find(np.random.default_rng(0), brief) for x in (0.25, 9))
    assert absolute.number < 7 <= found.number <= 9
    assert matched_accuracy(found.path, truth) > 0.75


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "summed"), [(0, False), (0.01, False), (0, True)])
def test_steps_and_ramps_with_little_or_no_noise_are_found(noise, summed):
    levels, path = states(1500, 3)
    ys = (levels - levels.mean(axis=0)).cumsum(axis=0) if summed else levels
    ys = ys + noise * np.random.default_rng(0).standard_normal(ys.shape)
    assert accuracy([ys], path)[0] > 0.99


@pytest.mark.slow
def test_a_state_of_perfect_rest_is_found_among_noisy_moves():
    levels, path = states(1500, 3, length=12)
    moves = 2 * levels + 0.5 * np.random.default_rng(0).standard_normal(levels.shape)
    moves = (moves - moves[path > 0].mean(axis=0)) * (path > 0)[:, None]
    assert accuracy([moves.cumsum(axis=0)], path)[0] > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["doubled", "a slow column", "a coarse column"])
def test_modules_do_not_stand_for_values_that_the_recorder_repeats(fault):
    ys, path = switching.recording(np.random.default_rng(3), 2500, 4, 3, 80)
    if fault == "doubled":
        ys, path = ys.repeat(2, axis=0), path.repeat(2)
    elif fault == "a slow column":
        ys[:, 0] = ys[::4, 0].repeat(4)
    else:
        ys = np.c_[ys, np.random.default_rng(0).normal(0, 0.3, len(ys)).round()]
    found, model = accuracy([ys], path, num_modules=None)
    assert model.config.num_modules == 3
    assert found > 0.9
