import re

import numpy as np
import pytest
import scipy.io

from compsmc.experiments import gestures, tables


def saved(path, values, labels):
    """As at the origin: four frames for each of ours, and rest is 1."""
    ramp = np.tile([-3, -1, 1, 3], len(labels))[:, None]
    raw = {"data": values.repeat(4, axis=0) + ramp, "labels": labels.repeat(4)[:, None] + 1}
    scipy.io.savemat(path, raw)
    return path


def test_rounds_keep_a_short_rest_before_them_and_every_fifth_is_a_test(tmp_path, monkeypatch):
    one = [1, 1, 0, 2, 0, 0, 11]
    labels = np.concatenate([[0] * rest + one for rest in (50, 3, 32, 40, 0)] + [[0] * 9])
    values = np.arange(len(labels))[:, None] * np.ones(15)
    (tmp_path / "sequences").mkdir()
    saved(tmp_path / gestures.ORIGIN.name, values, labels)
    monkeypatch.setenv("COMPSMC_DATA", str(tmp_path))
    found = tables.episodes_of("sequences/gestures.csv.gz")
    assert [x.label.tolist() for x in found] == [[0] * rest + one for rest in (32, 3, 32, 32, 0)]
    assert [len(part) for part in tables.halves(found)] == [4, 1]
    np.testing.assert_array_equal(tables.values_of(found)[0], values[18:57])


def test_the_download_is_pinned_to_a_whole_commit_and_a_checksum():
    assert re.search("/[0-9a-f]{40}/", gestures.ORIGIN.url)
    assert re.fullmatch("[0-9a-f]{64}", gestures.ORIGIN.sha256)


@pytest.mark.parametrize("content", [b"", b"<html>" * 50, None])
def test_another_file_is_refused_with_the_address_of_the_right_one(tmp_path, content):
    path = saved(tmp_path / "data.mat", np.zeros((8, 3)), np.ones(8))
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ValueError, match=r"does not hold the gestures.*ActRecTut"):
        gestures.rounds(path)
