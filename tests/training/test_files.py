import json
import os

import pytest

from compsmc.training.files import atomically, from_leader, write_json


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file.txt"
    path.write_text("old")
    with pytest.raises(RuntimeError), atomically(path) as temporary:
        temporary.write_text("half")
        raise RuntimeError
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_link_and_a_mode_are_kept_and_nothing_is_ever_more_public(tmp_path):
    (tmp_path / "store").mkdir()
    target, link = tmp_path / "store/file", tmp_path / "link.txt"
    link.symlink_to("store/file")
    write_json(link, "through a link that leads nowhere yet")
    for mode in (0o600, 0o664):
        target.chmod(mode)
        with atomically(link) as temporary:
            assert temporary.stat().st_mode & 0o777 == mode
            temporary.write_text(oct(mode))
        assert (link.is_symlink(), target.read_text()) == (True, oct(mode))
        assert target.stat().st_mode & 0o777 == mode


def test_what_is_no_regular_file_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="no regular file"):
        write_json(tmp_path / "pipe", 1)
    with pytest.raises(OSError, match="cannot be written"):
        from_leader(tmp_path / "pipe/checkpoints/beginning")
    assert (tmp_path / "pipe").is_fifo()


def test_json_is_strict(tmp_path):
    write_json(tmp_path / "new" / "a.json", {"values": [float("nan"), 1.5]})
    assert json.loads((tmp_path / "new" / "a.json").read_text()) == {"values": [None, 1.5]}
