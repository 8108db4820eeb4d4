import json

import pytest

from compsmc.training.files import atomically, write_json


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file.txt"
    path.write_text("old")
    with pytest.raises(RuntimeError), atomically(path) as temporary:
        temporary.write_text("half")
        raise RuntimeError
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_json_is_strict(tmp_path):
    write_json(tmp_path / "new" / "a.json", {"values": [float("nan"), 1.5]})
    assert json.loads((tmp_path / "new" / "a.json").read_text()) == {"values": [None, 1.5]}
