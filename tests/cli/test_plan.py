import numpy as np
import pytest

import compsmc
from compsmc.cli import main
from compsmc.data.annotations import matched_accuracy


@pytest.mark.slow
def test_fit_needs_only_a_file_and_its_plan_writes_nothing(tmp_path, capsys):
    truth, data, out = np.arange(900) // 30 % 3, tmp_path / "day.csv", tmp_path / "model"
    ys = 5 * np.eye(3, 2)[truth] + np.random.default_rng(0).standard_normal((900, 2))
    np.savetxt(data, ys, delimiter=",", header="a,b", comments="")
    assert main(["fit", str(data)]) == 1
    assert "--out" in capsys.readouterr().err
    assert main(["fit", str(data), "--plan", "--out", str(out)]) == 0
    assert "The start finds 3." in capsys.readouterr().out
    assert not out.exists()
    assert main(["fit", str(data), "--out", str(out)]) == 0
    assert "num_modules=3" in capsys.readouterr().err
    model = compsmc.load(out)
    assert abs(model.segment_length - 30) < 2
    assert matched_accuracy(compsmc.infer(model, [ys])[0].path, truth) > 0.98
