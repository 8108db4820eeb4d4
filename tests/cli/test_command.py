import pytest

from compsmc.cli import main
from compsmc.cli.options import parser


@pytest.mark.parametrize("seeds", ["", "1,,2", "a", "1,1", "0-4"])
def test_bad_seeds_are_refused(seeds, capsys):
    with pytest.raises(SystemExit):
        main(["experiment", "rule", "--seeds", seeds])
    assert "argument --seeds" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rule", "--redraw"], "metrics.json is missing or damaged"),
        (["speed-benchmark", "--recipe", "paper"], "takes no --recipe"),
    ],
)
def test_a_mistake_gives_a_message_and_a_status(arguments, message, tmp_path, capsys):
    assert main(["experiment", *arguments, "--out", str(tmp_path)]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("command", ["fit", "infer", "score", "sample", "report", "experiment"])
def test_the_example_in_each_help_is_a_valid_command(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    example = capsys.readouterr().out.split("example:\n  compsmc ")[1]
    assert parser().parse_args(example.split()).command == command
