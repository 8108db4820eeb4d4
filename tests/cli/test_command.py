import pytest

from compsmc.cli import main


@pytest.mark.parametrize("seeds", ["", "1,,2", "a", "1,1", "0-4"])
def test_bad_seeds_are_refused(seeds, capsys):
    with pytest.raises(SystemExit):
        main(["experiment", "rule", "--seeds", seeds])
    assert "argument --seeds" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rule", "--redraw"], "metrics.json is missing or damaged"),
        (["rule", "--steps", "0"], "`num_steps` must be from 1"),
        (["speed-benchmark", "--recipe", "paper"], "takes no --recipe"),
    ],
)
def test_a_mistake_gives_a_message_and_a_status(arguments, message, tmp_path, capsys):
    assert main(["experiment", *arguments, "--out", str(tmp_path)]) == 1
    assert message in capsys.readouterr().err
