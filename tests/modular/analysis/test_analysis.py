"""`grammar`, `compare` and `select`, on paths whose order is known."""

import itertools
import types

import numpy as np
import pytest
from scipy.stats import binomtest

import compsmc
from compsmc.experiments import songs
from compsmc.modular import EMISSIONS, Config
from compsmc.modular.analysis import comparison, selection
from compsmc.modular.analysis.contexts import Memories, surprising
from compsmc.modular.analysis.parsing import parsed, pieces_of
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
    return song, parsed(SINGER, song.bouts, results_of(song.paths), inputs=None, lengths=None)


def walks(rng, count, stay=0.7):
    steps = (rng.random((count, 60)) > stay) * rng.integers(1, 3, (count, 60))
    return list(steps.cumsum(axis=1) % 3)


def compared(paths, conditions, **options):
    ys = [np.zeros((len(path), 2)) for path in paths]
    return compsmc.compare(MODEL, ys, conditions, results=results_of(paths), **options)


@pytest.mark.parametrize("seed", range(100, 104))
def test_the_planted_context_tops_the_list_and_a_markov_chain_has_none(seed):
    song, found = parse(seed, planted=True)
    assert found.names == song.motifs
    assert len(found.pieces.modules) == pytest.approx(200 * 20, abs=10), "copies count one by one"
    top = next(surprising(found.pieces, found.names).itertuples())
    assert (top.modules, top.next_module) == ((0, 1), 2)
    order, whole = found.pieces.modules, found.pieces.owners[2:] == found.pieces.owners[:-2]
    after = order[2:][whole & (order[:-2] == 0) & (order[1:-1] == 1)]
    assert (top.count, top.out_of) == (np.sum(after == 2), len(after))
    assert (top.low, top.high) == binomtest(top.count, top.out_of).proportion_ci(method="wilson")
    assert surprising(*parse(seed, planted=False)[1][:2]).empty


def test_the_likelihood_by_memory_is_the_entropy_of_a_rule_that_looks_three_back():
    """A step goes round as the one before last did, 9 times in 10. That takes three modules."""
    rng = np.random.default_rng(0)
    turns = np.where(rng.random((100, 50, 2)) < 0.9, 1, -1)
    turns[:, 0] = rng.choice([-1, 1], (100, 2))
    memories = Memories(pieces_of(turns.cumprod(axis=1).reshape(100, -1).cumsum(axis=1) % 3), 5)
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
    drawn = {tuple(comparison._shuffled(rng, conditions, animals)) for _ in range(100)}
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
    np.testing.assert_allclose(selection.agreement([first, other], 3), [1, 20 / 25, 10 / 15])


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
