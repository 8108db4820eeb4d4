"""The commands, from files to files, on one small fit that they share."""

import base64
import contextlib
import csv
import dataclasses
import html.parser
import io
import json
import types

import chex
import numpy as np
import pandas as pd
import pytest

import compsmc
from compsmc.cli import main
from compsmc.data.annotations import matched_accuracy
from tests.modular.chains import random_chain, simulate

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("commands")]

CHAIN = random_chain(memory=0.2)
CHAIN = CHAIN._replace(
    covariance=CHAIN.covariance * np.array([0.02, 0.3, 0.1])[:, None, None],
    transitions=np.vstack([0.94 * np.eye(3) + 0.02, [1, 0, 0]]),
)
EPISODES = {
    "=1+1": simulate(CHAIN, 205, 1),
    "<b>": simulate(CHAIN, 446, 2),
    "one": simulate(CHAIN, 1),
}
COLUMNS = ["episode", "t", "a", "b<i>$^$", "still", "again", "empty", "label"]
FIT = [
    "--modules",
    "4",
    "--segment-length",
    "20",
    "--ignore",
    "label",
    "--steps",
    "60",
    "--feedback",
    "1",
    "--restarts",
    "1",
]


def write(path, columns=COLUMNS, scale=1):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        for name, (ys, path_) in EPISODES.items():
            for t, ((a, b), module) in enumerate(zip(scale * ys, path_, strict=True)):
                cells = [name, t + 10, a, "" if t == 100 else b, 7, a, "", "xyz"[module]]
                writer.writerow(dict(zip(COLUMNS, cells, strict=True)))
    return path


def run(*arguments, status=0):
    with contextlib.redirect_stderr(io.StringIO()) as messages:
        assert main(list(map(str, arguments))) == status, messages.getvalue()
    return messages.getvalue()


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    data, model = write(folder / "data.csv"), folder / "model"
    return data, model, run("fit", data, *FIT, "--out", model)


def test_fit_says_what_it_chose_and_names_idle_columns_and_modules(fitted):
    _, model, messages = fitted
    for text in ("'still' is constant", "'again' duplicates column 'a'", "'empty' is always empty"):
        assert f"warning: Column {text}" in messages
    assert "never used: 3" in messages
    assert "noise='module_full'" in messages
    assert compsmc.load(model).choices["unused_modules"] == [3]


def test_the_same_seed_gives_the_same_model_from_python_and_from_checkpoints(fitted, tmp_path):
    data, stored = compsmc.read(fitted[0], ignore="label"), compsmc.load(fitted[1])
    options = {
        "num_modules": 4,
        "segment_length": 20,
        "num_steps": 60,
        "restarts": 1,
        "feedback": 1,
    }
    for _ in range(2):
        with pytest.warns(RuntimeWarning):
            model = compsmc.fit(data, **options, checkpoint_dir=tmp_path, progress=False)
        chex.assert_trees_all_equal(
            (model.params, model.baselines), (stored.params, stored.baselines)
        )
    assert (model.layout, model.choices) == (stored.layout, stored.choices)
    assert (tmp_path / "stage1").is_dir(), "a budget of steps asks for training"


def test_infer_labels_every_frame_whatever_the_order_of_the_columns(fitted, tmp_path):
    data, model, _ = fitted
    assert "warning" not in run("infer", model, data, "--out", tmp_path / "a.csv")
    run("infer", model, write(tmp_path / "other.csv", COLUMNS[::-1]), "--out", tmp_path / "b.csv")
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()

    labels, truth = rows(tmp_path / "a.csv"), np.concatenate([x[1] for x in EPISODES.values()])
    assert list(labels[0]) == ["episode", "t", "module", "p0", "p1", "p2", "p3", "observed"]
    assert [(x["episode"], x["t"]) for x in labels[204:206]] == [("'=1+1", "214"), ("<b>", "10")]
    assert matched_accuracy(np.array([int(row["module"]) for row in labels]), truth) > 0.97
    runs = rows(tmp_path / "a.segments.csv")
    assert [x["module"] for x in runs for _ in range(int(x["frames"]))] == [
        x["module"] for x in labels
    ]

    gap, (a, b) = rows(tmp_path / "a.filled.csv")[100], EPISODES["=1+1"][0][100]
    assert (float(gap["a"]), float(gap["a.sd"])) == (pytest.approx(a), 0)
    assert abs(float(gap["b<i>$^$"]) - b) < 3 * float(gap["b<i>$^$.sd"]) < 1.5


def test_unobserved_frames_are_marked_and_count_toward_nothing(fitted, tmp_path):
    table = pd.read_csv(fitted[0])
    table[~table.t.between(250, 349)].to_csv(data := tmp_path / "gap.csv", index=False)
    run("infer", fitted[1], data, "--out", tmp_path / "a.csv")
    labels, runs = pd.read_csv(tmp_path / "a.csv"), pd.read_csv(tmp_path / "a.segments.csv")
    assert labels.t[labels.observed == 0].tolist() == list(range(250, 350))
    frames = labels.groupby("module")["observed"].sum()
    assert runs.groupby("module").frames.sum().tolist() == frames.tolist()
    assert not ((runs.start < 350) & (runs.end >= 250)).any()
    run("report", fitted[1], data, "--out", tmp_path / "a.html", "--tables", tmp_path)
    usage = pd.read_csv(tmp_path / "modules.csv").usage[frames.index]
    np.testing.assert_allclose(usage, frames / 552)
    assert pd.read_csv(tmp_path / "parse.csv").steps.sum() == 552


def test_a_model_keeps_its_rate(fitted, tmp_path):
    model, table = compsmc.load(fitted[1]), pd.read_csv(fitted[0]).drop(columns="label")
    slow, fast = (table.assign(t=table.t / hz).rename(columns={"t": "t (s)"}) for hz in (30, 120))
    compsmc.save(dataclasses.replace(model, layout=compsmc.read(slow).layout), tmp_path / "model")
    fast.to_csv(data := tmp_path / "fast.csv", index=False)
    both = "at 120 Hz, but the model is at 30 Hz"
    assert both in run("infer", tmp_path / "model", data, "--out", tmp_path / "a", status=1)
    for ys in (fast, compsmc.read(data)):
        with pytest.raises(ValueError, match=both):
            compsmc.infer(compsmc.load(tmp_path / "model"), ys)


def test_infer_warns_of_an_episode_unlike_the_training_data(fitted, tmp_path):
    messages = run("infer", fitted[1], write(tmp_path / "cm.csv", scale=4), "--out", tmp_path / "a")
    assert "first '=1+1', unlike its training data" in messages


def test_score_gives_baselines_and_accuracy(fitted, tmp_path, capsys):
    run("score", fitted[1], fitted[0], "--labels", "label", "--out", tmp_path / "score.json")
    found = json.loads((tmp_path / "score.json").read_text())
    assert min(found["log_likelihood"], found["ar_hmm"]) > found["ar1"] + 0.5
    assert (found["frames"], found["accuracy"]) == (652, pytest.approx(1, abs=0.03))
    assert f"{found['ar1']:.4f}" in capsys.readouterr().out


def test_forecasts_go_on_from_each_episodes_end(fitted, tmp_path):
    options = "--frames", 5, "--episodes", 2, "--out", tmp_path / "next.csv"
    run("sample", fitted[1], "--start", fitted[0], *options)
    drawn = compsmc.read(tmp_path / "next.csv", ignore="module")
    assert drawn.names[2:] == ["<b>/0", "<b>/1", "one/0", "one/1"]
    assert drawn.times[2].tolist() == list(range(456, 461))
    assert drawn.layout.columns == tuple(COLUMNS[2:-1])
    assert np.isfinite(drawn.ys).all() and not np.array_equal(*drawn.ys[:2])


def test_samples_keep_their_digits_and_symbols_are_written_as_text(fitted, tmp_path, monkeypatch):
    model, starts = compsmc.load(fitted[1]), []
    layout = dataclasses.replace(model.layout, symbols=(("still", ("7", "=up")),))
    compsmc.save(dataclasses.replace(model, layout=layout), tmp_path / "model")
    ys = np.array([[1e9 + 0.125, 1 / 3, 1, 1e-20, 0], [1e9 - 0.001, -2, 0, 5, 0]])

    def draw(model, start, **_):
        starts.extend(map(len, start.ys))
        return [types.SimpleNamespace(ys=ys, path=np.zeros(2, int))]

    monkeypatch.setattr(compsmc, "sample", draw)
    (tmp_path / "long.csv").write_text(",".join(COLUMNS[2:-1]) + "\n" + "1,2,7,1,\n" * 700)
    run("sample", tmp_path / "model", "--start", tmp_path / "long.csv", "--out", tmp_path / "a.csv")
    assert (starts, [row["still"] for row in rows(tmp_path / "a.csv")]) == ([700], ["'=up", "7"])
    np.testing.assert_array_equal(compsmc.read(tmp_path / "a.csv", layout=layout).ys, [ys])


def test_the_report_is_self_contained_and_keeps_names_as_text(fitted, tmp_path):
    options = "--labels", "label", "--rate", 20, "--tables", tmp_path / "tables"
    run("report", fitted[1], fitted[0], *options, "--out", tmp_path / "page.html")
    tags, texts, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / "page.html").read_text())
    assert {"<b>", "=1+1", "never used"} <= set(texts)
    assert not {"b", "i", "script", "link"} & {tag for tag, _ in tags}
    sources = [attributes["src"] for tag, attributes in tags if tag == "img"]
    assert len(sources) == 3 + 3 + 1 + 3
    assert all(source.startswith("data:") for source in sources)

    links = {x["download"]: x["href"].split(",")[1] for _, x in tags if "download" in x}
    saved = {path.name: path.read_bytes() for path in (tmp_path / "tables").iterdir()}
    assert {name: base64.b64decode(link) for name, link in links.items()} == saved
    first = rows(tmp_path / "tables/episodes.csv")[0]
    assert (first["episode"], first["seconds"]) == ("'=1+1", "10.25")
    counts = [list(map(int, [*x.values()][1:])) for x in rows(tmp_path / "tables/confusion.csv")]
    assert np.sum(counts) == 652 < np.max(counts, axis=1).sum() / 0.97


def test_a_mistake_gives_a_message_and_loses_nothing(fitted, tmp_path):
    data, model, _ = fitted
    before = data.read_bytes()
    assert "already one of" in run("infer", model, data, "--out", data, status=1)
    assert "row 2, column 'label'" in run("fit", data, *FIT[:4], "--out", tmp_path / "m", status=1)
    (tmp_path / "few.csv").write_text("t,a\n0,1\n")
    assert "no column 'b<i>" in run(
        "infer", model, tmp_path / "few.csv", "--out", tmp_path / "m", status=1
    )
    assert (data.read_bytes(), [x.name for x in tmp_path.iterdir()]) == (before, ["few.csv"])


def test_symbols_counts_and_groups_go_through_the_commands(tmp_path):
    rng, phase = np.random.default_rng(0), np.arange(400) // 20 % 2
    table = pd.DataFrame({"episode": np.arange(400) // 100, "animal": np.repeat(["x", "y"], 200)})
    table["call"] = np.array(["=a", "b", "c", "d"])[2 * phase + rng.integers(2, size=400)]
    table["spikes"], table["speed"] = (
        rng.poisson(1 + 3 * phase),
        rng.normal(phase + 50 * (table.animal == "y")),
    )
    table.loc[::9, "call"] = None
    data, model, out = (tmp_path / name for name in ("data.csv", "model", "out.csv"))
    table.to_csv(data, index=False)
    options = "--modules", 2, "--segment-length", 20, "--groups", "animal", "--out", model
    assert "--emission" in run("fit", data, *options, status=1)
    parts = "--emission", "call=categorical,spikes=poisson", "--gate", "markov", "--cell", "linear"
    said = run("fit", data, *options, *parts, "--feedback", 0, "--steps", 12, "--restarts", 1)
    assert "emission='categorical, poisson, gaussian', gate='markov'" in said

    table.assign(animal=table.animal + "2", speed=table.speed - 900).to_csv(data, index=False)
    run("infer", model, data, "--out", out)
    assert matched_accuracy(pd.read_csv(out).module.to_numpy(), phase) > 0.97
    assert pd.read_csv(tmp_path / "out.filled.csv").call.notna().all()
    (result, *_) = compsmc.infer(compsmc.load(model), table[table.columns[::-1]])
    np.testing.assert_array_equal(result.path, pd.read_csv(out).module[:100])
    run("sample", model, "--start", data, "--frames", 30, "--out", out)
    drawn = pd.read_csv(out)
    assert set(drawn.call) == {"'=a", "b", "c", "d"}
    assert drawn.speed[:30].mean() == pytest.approx(-900, abs=2)
    run("report", model, data, "--out", tmp_path / "report.html")
    assert "spikes" in (tmp_path / "report.html").read_text()
