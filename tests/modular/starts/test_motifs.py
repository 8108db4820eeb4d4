import types

import numpy as np
import pytest

from compsmc.data.annotations import matched_accuracy
from compsmc.data.episodes import gather
from compsmc.experiments import hidden_markov, songs
from compsmc.modular import EMISSIONS
from compsmc.modular.starts import dictionary
from compsmc.modular.starts.motifs import spells_motifs


def codes(bouts, length=64):
    return np.int32([[ord(x) - ord("a") for x in bout[:length]] for bout in bouts])


def spelled(motifs):
    return ["".join(chr(ord("a") + x) for x in motif if x >= 0) for motif in motifs]


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize(("seed", "most"), [(100, 6), (101, 6), (102, 8)])
def test_the_motifs_are_found_and_no_spare_module_takes_a_pair_of_them(seed, most):
    song = songs.simulate(np.random.default_rng(seed), 32, planted=True)
    motifs = dictionary.find_motifs(symbols := codes(song.bouts), most)
    assert sorted(spelled(motifs)) == sorted(song.motifs)
    labels, truth = (
        dictionary.parse_symbols(motifs, symbols),
        np.array([x[:64] for x in song.paths]),
    )
    assert matched_accuracy(np.ravel(labels), truth.ravel()) > 0.98


def test_a_parse_allows_repeats_strays_gaps_and_padding():
    motifs = np.full((2, dictionary.LONGEST), -1)
    motifs[0, :3], motifs[1, :2] = [0, 1, 2], [3, 0]
    symbols = codes(["abbbcdaabcdzaa`cda__"])  # ` is missing, and _ is padding
    labels = "".join(map(str, dictionary.parse_symbols(motifs, symbols)[0, :-2]))
    assert labels == "000001100011100011"


def test_only_song_is_taken_for_motifs():
    def taken(ys):
        emission = EMISSIONS["categorical"](tuple(range(10)))
        return spells_motifs(types.SimpleNamespace(emission=emission, episodes=gather(list(ys))))

    for rng in map(np.random.default_rng, range(5)):
        assert taken(codes(songs.simulate(rng, 30, planted=False).bouts, 60))
        assert not taken([hidden_markov.simulate(rng, "categorical", 2000).ys[:, :1]])
        assert not taken(rng.integers(10, size=(3, 100)))
        assert not taken([np.arange(2000) // 20 % 3])
