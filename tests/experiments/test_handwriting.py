import numpy as np
import pytest

from compsmc import recomp
from compsmc.experiments import comparison, handwriting, omniglot, recomp_authors
from compsmc.experiments import recomp as letters
from compsmc.experiments.baselines.neighbours import modified_hausdorff


@pytest.fixture
def digilets(data_file):
    data_file("digilets/data/preprocessed/complete/002_preprocessed")


def test_modified_hausdorff_is_the_larger_mean():
    assert modified_hausdorff(np.array([[0, 0]]), np.array([[3, 4], [0, 1]])) == 3


def test_the_authors_dtw_is_ours_in_one_dimension_and_adds_the_axes_in_two():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(9, 1)), rng.normal(size=(14, 1))
    expected = float(recomp.dtw(first, second))
    assert recomp_authors.l1_dtw(first, second) == pytest.approx(expected, rel=1e-5)
    doubled = recomp_authors.l1_dtw(first.repeat(2, axis=1), second.repeat(2, axis=1))
    assert doubled == pytest.approx(2 * expected, rel=1e-5)


def test_raw_steps_start_at_rest_and_cross_pen_lifts():
    steps = recomp_authors.raw_steps([np.array([[1, 1], [2, 1]]), np.array([[2, -3]])])
    assert steps.tolist() == [[0, 0], [0.25, 0], [0, -1]]


@pytest.mark.long
def test_with_the_authors_settings_recomp_brings_a_drawing_nearer(digilets, run):
    sizes = {"shown_writers": 1, "recomp_steps": 30, "classifying_steps": 2}
    (row,) = run(recomp_authors, steps=100, **sizes)["seeds"]
    assert row["trained_dtw"] < 0.9 * row["unadapted_dtw"]


def test_the_split_shares_no_letter_and_no_writer_and_ndtw_has_its_known_scale(digilets):
    training, test, shots = handwriting.letters(0, 10)
    assert not set(training.writers) & set(test.writers)
    assert "".join(sorted(set(training.labels))) == "abcdefghijklm"
    assert "".join(shots.labels) == "nopqrstuvwxyz" * 10
    own, other = (recomp.ndtw(np.roll(test.steps(), x, axis=0), test) for x in (1, 65))
    assert 0.06 < own[np.arange(len(own)) % 5 > 0].mean() < 0.12
    assert 0.2 < other.mean() < 0.3


@pytest.mark.long
def test_the_recomp_experiment_misses_its_bars_untrained(digilets, run, tmp_path):
    metrics = run(letters, steps=2, test_writers=2, recomp_steps=3, classifying_steps=10)
    assert not metrics["claims"][0]["holds"]
    assert metrics["seeds"][0]["linear_ndtw"] < 1e-5
    assert (tmp_path / "states.png").exists()


@pytest.mark.long
def test_the_omniglot_experiment_says_that_korean_stands_in(data_file, run, tmp_path):
    data_file("omniglot/strokes_background_small1.zip")
    metrics = run(omniglot, steps=2, recomp_steps=3, shown_writers=1, runs=3)
    assert 0.4 < metrics["seeds"][0]["modified Hausdorff"] < 0.9
    said = "Korean stands in" in (tmp_path / "table.md").read_text()
    assert said != omniglot.has_full_omniglot()


@pytest.mark.long
def test_the_comparison_draws_letters_from_modules(digilets, run):
    sizes = {"training_episodes": 200, "test_episodes": 8, "test_writers": 1}
    (row,) = run(comparison, steps=6, recomp_steps=3, **sizes)["seeds"]
    assert row["pieces nDTW"] < 0.2 < row["recomp nDTW"]
