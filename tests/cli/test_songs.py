"""From files of songs to a grammar, a comparison and a number of modules."""

import numpy as np
import pandas as pd
import pytest

import compsmc
from compsmc.experiments import songs
from tests.cli.test_recordings import run
from tests.modular.chains import random_chain, simulate

pytestmark = pytest.mark.slow
SONG = songs.simulate(np.random.default_rng(100), 160, planted=True)


def test_bouts_go_through_fit_report_and_compare(tmp_path):
    model, tables, out = (tmp_path / name for name in ("model", "tables", "out.csv"))
    files = tmp_path / "before.txt", tmp_path / "after.txt"
    files[0].write_text("\n".join(x[:64] for x in SONG.bouts[:120]))
    files[1].write_text("\n".join(x.replace(SONG.motifs[5], "")[:64] for x in SONG.bouts[120:]))
    options = "--modules", 6, "--segment-length", 5, "--emission", "categorical", "--steps", 250
    said = run("fit", *files, *options, "--gate", "segment", "--out", model)
    assert "start='motifs'" in said
    assert compsmc.load(model).choices["gate_gains"]["segment"] > 1

    run("report", model, *files, "--out", tmp_path / "page.html", "--tables", tables)
    assert set(pd.read_csv(tables / "motifs.csv").name) == set(SONG.motifs)
    top = pd.read_csv(tables / "contexts.csv").iloc[0]
    assert (top.context, top.next) == (" > ".join(SONG.motifs[:2]), SONG.motifs[2])

    run("compare", model, *files, "--permutations", 99, "--out", out)
    usage = pd.read_csv(out).set_index(["measure", "of"]).loc["usage", SONG.motifs[5]]
    assert usage["after.txt"] < usage["before.txt"] / 5
    assert usage.p_corrected == 0.01
    assert "--by" in run("compare", model, files[0], status=1)


def write(path):
    ys, paths = simulate(random_chain(memory=0), 2400)
    table = pd.DataFrame(ys, columns=["a", "b"]).assign(episode=np.arange(2400) // 200)
    table.assign(label=np.array(["rest", "run", "eat"])[paths]).to_csv(path, index=False)
    return path


@pytest.mark.long
@pytest.mark.optimised
def test_labels_alone_give_named_modules_and_no_grammar_where_there_is_none(tmp_path):
    run("fit", write(tmp_path / "data.csv"), "--labels", "label", "--out", tmp_path / "model")
    model = compsmc.load(tmp_path / "model")
    assert (model.module_names, model.choices["gate"]) == (("eat", "rest", "run"), "markov")
    assert set(model.choices["gate_gains"]) == {"segment"}


@pytest.mark.long
@pytest.mark.optimised
def test_select_finds_three_states(tmp_path):
    plain = "--gate", "markov", "--cell", "linear", "--feedback", 0, "--steps", 12, "--restarts", 1
    sizes, out = ("--modules", "2,3", "--segment-length", 10, "--folds", 2), tmp_path / "sizes.csv"
    run("select", write(tmp_path / "data.csv"), "--ignore", "label", *sizes, *plain, "--out", out)
    table = pd.read_csv(out).set_index("modules")
    assert table.log_likelihood[3] > table.log_likelihood[2] + 4 * table.standard_error[2]
    assert table.agreement[3] > 0.9
    assert (tmp_path / "sizes.png").stat().st_size


@pytest.mark.long
@pytest.mark.optimised
def test_a_model_of_song_grows_and_keeps_its_kind_of_gate():
    old = [x[:64] for x in SONG.bouts]
    options = {"num_steps": 250, "progress": False}
    emission = compsmc.modular.EMISSIONS["categorical"](tuple("abcdefghijxyz"))
    model = compsmc.fit(old, emission=emission, num_modules=6, gate="segment", **options)
    new = [x.replace(SONG.motifs[5], "xyzxyz") for x in old]
    grown = compsmc.grow(model, new[:120], **options)
    assert grown.config.num_modules > 6
    assert grown.choices["motifs"][:6] == model.choices["motifs"]
    assert set(" ".join(grown.choices["motifs"][6:]).split()) == set("xyz")
    assert grown.config.gate == model.config.gate
    before, after = (compsmc.score(x, new[120:]).log_likelihood for x in (model, grown))
    assert after > before + 0.5
