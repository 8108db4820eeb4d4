"""`grammar`, `compare` and `select`, on paths whose order is known."""

import itertools
import types

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import compsmc
from compsmc.data.segments import cut_segments
from compsmc.experiments import songs
from compsmc.modular import EMISSIONS, Config
from compsmc.modular.analysis import comparison, parsing, selection
from compsmc.modular.analysis.contexts import Memories, find_contexts
from compsmc.modular.analysis.parsing import parse_episodes
from compsmc.modular.fitted import FittedModel
from tests.modular.chains import TRANSITIONS, as_model, random_chain, simulate

SINGER = FittedModel(
    Config(num_modules=6, output_size=1, emission=EMISSIONS["categorical"](tuple("abcdefghij"))), {}
)
MODEL = as_model(random_chain())


def results_of(paths):
    return [types.SimpleNamespace(path=path) for path in paths]


def parse(seed, planted):
    song = songs.simulate(np.random.default_rng(seed), 200, planted)
    found = parse_episodes(SINGER, song.bouts, results_of(song.paths), None, None)
    return song, cut_segments(*found[:3]), found.names


def walks(rng, count, stay=0.7):
    steps = (rng.random((count, 60)) > stay) * rng.integers(1, 3, (count, 60))
    return list(steps.cumsum(axis=1) % 3)


def compared(paths, conditions, **options):
    ys = [np.zeros((len(path), 2)) for path in paths]
    return compsmc.compare(MODEL, ys, conditions, results=results_of(paths), **options)


@pytest.mark.parametrize("seed", range(100, 104))
def test_the_planted_context_tops_the_list_and_a_markov_chain_has_none(seed):
    song, pieces, names = parse(seed, planted=True)
    assert names == song.motifs
    assert len(pieces.modules) == pytest.approx(200 * 20, abs=10), "copies count one by one"
    top = next(find_contexts(pieces, names).itertuples())
    assert (top.modules, top.next_module) == ((0, 1), 2)
    order, whole = pieces.modules, pieces.owners[2:] == pieces.owners[:-2]
    after = order[2:][whole & (order[:-2] == 0) & (order[1:-1] == 1)]
    assert (top.count, top.out_of) == (np.sum(after == 2), len(after))
    assert (top.low, top.high) == pytest.approx(
        binomtest(top.count, top.out_of).proportion_ci(), abs=0.02
    )
    assert find_contexts(*parse(seed, planted=False)[1:]).empty


def test_the_likelihood_by_memory_is_the_entropy_of_a_rule_that_looks_three_back():
    """A step goes round as the one before last did, 9 times in 10. That takes three modules."""
    rng = np.random.default_rng(0)
    turns = np.where(rng.random((100, 50, 2)) < 0.9, 1, -1)
    turns[:, 0] = rng.choice([-1, 1], (100, 2))
    memories = Memories(cut_segments(turns.cumprod(axis=1).reshape(100, -1).cumsum(axis=1) % 3), 5)
    nats = memories.log_probabilities(0 * memories.blocks).mean(axis=1)
    rule = 0.9 * np.log(0.9) + 0.1 * np.log(0.1)
    np.testing.assert_allclose(
        nats, [-np.log(3), -np.log(2), -np.log(2), rule, rule, rule], atol=0.03
    )


@pytest.mark.slow
def test_a_true_model_generates_the_durations_that_are_observed():
    ys, paths = zip(*(simulate(random_chain(), 500, seed) for seed in range(16)), strict=True)
    found = compsmc.grammar(MODEL, ys, results=results_of(paths))
    for name, own in found.durations.groupby("name"):
        mean = 1 / (1 - TRANSITIONS[int(name), int(name)])
        np.testing.assert_allclose(own.steps @ own[["observed", "generated"]], mean, rtol=0.2)
    assert (found.reach, len(found.contexts), found.parse.steps.sum()) == (1, 0, 8000)
    assert "No context differs" in str(found)
    with pytest.raises(ValueError, match="`results` must be"):
        compsmc.grammar(MODEL, ys, results=results_of(paths[1:]))


def test_compare_finds_the_difference_and_keeps_its_level_without_one():
    rng = np.random.default_rng(0)
    paths = walks(rng, 30) + walks(rng, 30, stay=0.85)
    found = compared(paths, ["short"] * 30 + ["long"] * 30, permutations=199)
    assert found.resampled == "episodes"
    assert set(found.significant.measure) == {"duration"}
    usage = found.table.query("measure == 'usage' and of == '1'")
    assert usage.long.item() == pytest.approx(np.mean(np.array(paths[30:]) == 1))
    alarms = [
        len(compared(paths[:30], rng.permutation(30) % 2, permutations=39, seed=i).significant)
        for i in range(100)
    ]
    assert 1 <= np.count_nonzero(alarms) <= 11


def test_values_count_only_what_was_observed_and_cut_segments_are_censored():
    rng = np.random.default_rng(0)
    paths = [np.repeat(np.arange(-i, 40) % 3, 20)[i : i + (50, 400)[i % 2]] for i in range(80)]
    ys = [np.zeros((len(path), 2)) for path in paths]
    for y, path in zip(ys[1::2], paths[1::2], strict=True):
        y[(lost := slice(first := rng.integers(100, 250), first + 130))], path[lost] = np.nan, 0
    found = compsmc.compare(
        MODEL, ys, ["short", "long"] * 40, results=results_of(paths), permutations=99
    )
    values = found.table.set_index("measure")[["short", "long"]]
    np.testing.assert_allclose(values.loc["duration"], 20, rtol=0.1)
    np.testing.assert_allclose(values.loc["usage"], 1 / 3, atol=0.04)
    assert (values.loc["transition"] == 1).all(axis=None)
    assert (found.tested, len(found.significant)) == (pytest.approx(100 / 320), 0)


@pytest.mark.slow
def test_paths_are_inferred_from_what_the_conditions_have_alike(monkeypatch):
    seen, ys = [], [simulate(random_chain(), (16, 30)[i % 2], i)[0] for i in range(12)]
    for y in ys[::2]:
        y[5] = np.nan

    def infer(model, ys, **options):
        seen.append({(len(y), int(np.isnan(y).sum())) for y in ys})
        return compsmc.infer(model, ys, **options)

    monkeypatch.setattr(parsing, "infer", infer)
    assert compsmc.compare(MODEL, ys, [0, 1] * 6, permutations=99).tested == 30 / 45
    assert seen == [{(16, 2), (30, 0)}, {(16, 2)}]


def test_the_animals_of_a_table_are_the_units():
    paths = walks(np.random.default_rng(0), 16)
    table = pd.DataFrame(np.zeros((960, 2)), columns=["a", "b"])
    table = table.assign(animal=np.arange(960) // 120, episode=np.arange(960) // 60)
    for ys, unit in ((table, "animals"), (table.drop(columns="animal"), "episodes")):
        found = compsmc.compare(MODEL, ys, np.arange(16) // 8, results=results_of(paths))
        assert found.resampled == unit


def test_animals_that_differ_are_no_evidence_that_conditions_do():
    rng = np.random.default_rng(0)
    paths = [x for stay in (0.5, 0.5, 0.5, 0.9, 0.9, 0.9, 0.9, 0.5) for x in walks(rng, 20, stay)]
    animals, conditions = np.arange(160) // 20, np.arange(160) // 80
    assert len(compared(paths, conditions, permutations=199).significant)
    found = compared(paths, conditions, animals=animals, permutations=199)
    assert (found.resampled, len(found.significant)) == ("animals", 0)
    with pytest.warns(RuntimeWarning, match="too few animals"):
        compared(paths[:60], np.arange(60) % 2, animals=animals[:60], permutations=99)


def test_an_animals_episodes_of_one_condition_stay_together():
    rng, animals, conditions = (
        np.random.default_rng(0),
        np.array([0, 0, 0, 1, 1, 2]),
        np.array([0, 1, 1, 0, 0, 1]),
    )
    drawn = {tuple(comparison._shuffle(rng, conditions, animals)) for _ in range(100)}
    assert drawn == {(a, 1 - a, 1 - a, b, b, 1 - b) for a, b in itertools.product((0, 1), repeat=2)}


@pytest.mark.parametrize(
    ("conditions", "message"),
    [("ab", "a name for each of the 2"), (["a", "a"], "two names"), (["a", None], "episode 1")],
)
def test_bad_conditions_are_named(conditions, message):
    with pytest.raises(ValueError, match=message):
        compared(walks(np.random.default_rng(0), 2), conditions)


def test_agreement_ignores_the_numbers_of_modules():
    first, other = np.repeat([0, 1, 2], 10), np.repeat([2, 0, 1], [10, 15, 5])
    np.testing.assert_allclose(selection.rate_agreement([first, other], 3), [1, 20 / 25, 10 / 15])


def test_select_scores_only_episodes_that_a_fit_has_not_seen(monkeypatch):
    seeds = []

    def fit(ys, groups, num_modules, seed, **options):
        seeds.append(seed)
        return num_modules, {y[0, 0] for y in ys}

    def score(model, ys, groups, **options):
        assert {y[0, 0] for y in ys} == {y[0, 0] for y in episodes} - model[1]
        return types.SimpleNamespace(log_likelihood=min(model[0], 3), frames=len(ys))

    monkeypatch.setattr(selection, "fit", fit)
    monkeypatch.setattr(selection, "score", score)
    monkeypatch.setattr(
        selection, "infer", lambda model, ys, **_: results_of([np.arange(9) % model[0]])
    )
    episodes = list(np.random.default_rng(0).random((6, 9, 1)))
    found = compsmc.select(episodes, num_modules=[4, 2, 3], groups=list("aabbcc"), progress=False)
    assert (found.best, len(set(seeds))) == (3, 9)
    assert found.table.used.tolist() == [2, 3, 4]
    assert len(compsmc.plot.selection(found).axes) == 2
