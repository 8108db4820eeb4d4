import numpy as np
import pytest

import compsmc
from compsmc.cli import main
from compsmc.experiments import peers, recordings
from tests.modular.chains import as_model, random_chain, simulate


def test_without_the_data_the_experiment_says_what_it_needs(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("COMPSMC_DATA", str(tmp_path))
    assert main(["experiment", "recordings", "--out", str(tmp_path)]) == 1
    assert "needs recordings/mocap6.csv" in capsys.readouterr().err


@pytest.mark.slow
def test_the_claims_follow_from_the_models_and_fit_sees_no_label(monkeypatch, tmp_path, run):
    chain, seen = random_chain(), []
    chain = chain._replace(weights=chain.weights * [[1], [1], [5]])
    (tmp_path / "recordings").mkdir()
    lines = [
        f"{name},{a},{b},m{label}"
        for seed, name in enumerate(("shown", "unseen"))
        for (a, b), label in zip(*simulate(chain, 60, seed), strict=True)
    ]
    (tmp_path / "recordings/toy.csv").write_text("\n".join(["episode,a,b,label", *lines]))

    def fit(ys, **options):
        seen.append(np.shape(ys))
        return as_model(
            chain, baselines={"ar1": chain._replace(weights=0 * chain.weights), "ar_hmm": chain}
        )

    monkeypatch.setenv("COMPSMC_DATA", str(tmp_path))
    monkeypatch.setattr(compsmc, "fit", fit, raising=False)
    monkeypatch.setattr(peers, "install", lambda *_: {})
    monkeypatch.setattr(recordings.jax, "clear_caches", lambda: None)
    monkeypatch.setattr(recordings, "SETS", {"toy": recordings._Set(3, 10, ("unseen",), 0.9)})
    claims = run(recordings)["claims"]
    assert [x["name"] for x in claims if not x["holds"]] == ["peers that did not install"]
    assert seen == [(2, 60, 2), (2, 60, 2), (1, 60, 2)]
    assert (tmp_path / "recordings.png").exists()
