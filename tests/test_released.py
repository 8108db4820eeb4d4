"""What programs written against release 46f3908 may call. `released.json` lists it."""

import inspect
import json
import pkgutil
import re
from pathlib import Path

import pytest

from compsmc import cli

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())


def parameters(function):
    """Returns each parameter's name, with a star if it is keyword-only, and its default."""
    return [
        (
            "*" * (x.kind is x.KEYWORD_ONLY) + x.name,
            None if x.default is x.empty else repr(x.default),
        )
        for x in inspect.signature(function).parameters.values()
        if not x.name.startswith("_")
    ]


@pytest.mark.parametrize(("name", "signature"), RELEASED["signatures"].items())
def test_a_call_keeps_its_arguments_their_order_and_their_defaults(name, signature):
    value = pkgutil.resolve_name(name)
    if not signature:
        assert isinstance(value, property)
        return
    now, then = parameters(value), re.findall(r"(\*?\w+)(?:=(\(.*?\)|\S+))?", signature)
    positional = [x for x, _ in then if x[0] != "*"]
    assert [x for x, _ in now[: len(positional)]] == positional
    defaults = dict(now)
    for parameter, default in then:
        found = defaults.pop(parameter)
        assert not default or (found is not None and default in (found, "...")), parameter
    assert None not in defaults.values(), "a new argument needs a default"


@pytest.mark.parametrize(("command", "flags"), RELEASED["flags"].items())
def test_a_command_keeps_its_flags(command, flags, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["compsmc", command, "--help"])
    with pytest.raises(SystemExit):
        cli.main()
    shown = set(re.findall(r"--[\w-]+", capsys.readouterr().out))
    assert set(flags.split()) - {"--helpshort"} <= shown


def test_make_keeps_its_targets():
    makefile = (Path(__file__).parents[1] / "Makefile").read_text()
    assert set(RELEASED["targets"].split()) <= set(re.findall(r"(?m)^([a-z-]+):", makefile))
