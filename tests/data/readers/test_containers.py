"""Compressed files, workbooks, Parquet, and files of arrays."""

import gzip
import sys
import tracemalloc
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io

import compsmc
from compsmc.data.readers import tables

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

VALUES = np.random.default_rng(0).normal(size=(30, 6)).round(4)
WALK = VALUES.cumsum(axis=0)
TABLE = pd.DataFrame(VALUES[:, :2], columns=["a", "größe"]).mask(lambda x: x > 1.3)
TABLE.insert(0, "timestamp", pd.date_range("2024-02-28", periods=30, freq="40ms"))
TABLE.insert(0, "episode", np.repeat(["01", "NA"], 15))
WRITERS = {
    **{f"csv.{x}": ("pandas", pd.DataFrame.to_csv) for x in ("gz", "bz2", "xz", "zip")},
    "xlsx": ("openpyxl", pd.DataFrame.to_excel),
    "parquet": ("pyarrow", pd.DataFrame.to_parquet),
}


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("suffix", WRITERS)
def test_a_table_reads_alike_in_every_format(tmp_path, suffix, index):
    package, write = WRITERS[suffix]
    pytest.importorskip(package, reason="needs the extra `tables`")
    write(TABLE, tmp_path / f"a.{suffix}", index=index)
    data = compsmc.read((tmp_path / f"a.{suffix}").rename(tmp_path / "a"))
    assert (data.names, data.layout.columns, data.rate) == (["01", "NA"], ("a", "größe"), 25)
    np.testing.assert_array_equal(np.vstack(data.ys), TABLE[["a", "größe"]])
    (tmp_path / "a").write_bytes((tmp_path / "a").read_bytes()[:200])
    with pytest.raises(ValueError, match="a is damaged"):
        compsmc.read(tmp_path / "a")


def test_each_sheet_is_an_episode_and_a_fault_names_its_cell(tmp_path, monkeypatch):
    pytest.importorskip("openpyxl", reason="needs the extra `tables`")
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        for name, cell in (("day 1", 5), ("day 2", "oops")):
            sheet = pd.DataFrame({"a": [1, 2, 0], "b": [3, cell, 4]})
            sheet.to_excel(book, sheet_name=name, startrow=2, startcol=1, index=False)
        pd.DataFrame({"Notes": ["by Ann"]}).to_excel(book, sheet_name="Read me", index=False)
    with pytest.warns(RuntimeWarning, match="'Read me' holds no numbers"):
        assert compsmc.read(path, ignore="b").names == ["day 1", "day 2"]
        with pytest.raises(ValueError, match="sheet 'day 2', row 5, column 'b'"):
            compsmc.read(path)
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ValueError, match=r"needs an extra.*compsmc\[tables\]"):
        compsmc.read(path)


def test_a_file_that_unpacks_past_the_limit_is_refused_in_little_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_ALWAYS_UNPACKED", 2**20)
    zeros = np.zeros(2**22)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"0,0\n" * 2**18) * 64)
    np.savez_compressed(tmp_path / "b.npz", zeros)
    scipy.io.savemat(tmp_path / "c.mat", {"x": zeros}, do_compression=True)
    with zipfile.ZipFile(tmp_path / "d.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", zeros.tobytes())
    with h5py.File(tmp_path / "e.h5", "w") as file:
        file["node_names"] = [b"a"]
        file.create_dataset("tracks", (1, 2, 1, 2**30), float, compression="gzip")
    compsmc.read  # noqa: B018, so that importing it is not counted
    for path in tmp_path.iterdir():
        tracemalloc.start()
        with pytest.raises(ValueError, match="which is the limit"):
            compsmc.read(path)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < zeros.nbytes * 0.6, path.name


def save_mat(path, **arrays):
    scipy.io.savemat(path, arrays, appendmat=False)


def save_struct(path, **arrays):
    scipy.io.savemat(path, {"session": arrays}, appendmat=False, do_compression=True)


def save_hdf5(path, **arrays):
    writer = pytest.importorskip("hdf5storage", reason="needs hdf5storage, to write version 7.3")
    writer.savemat(str(path), arrays, appendmat=False, store_python_metadata=False)


@pytest.mark.parametrize("save", [np.savez, save_mat, save_struct, save_hdf5])
@pytest.mark.parametrize("clock", ["t", "time", "timestamps"])
def test_arrays_beside_a_clock_are_one_episode(tmp_path, save, clock):
    arrays = {clock: np.delete(np.arange(31), 9) / 8, "speed": VALUES[:, 0], "xy": VALUES[:, 1:3]}
    save(tmp_path / "a.npz", fs=8, **arrays)
    data = compsmc.read(tmp_path / "a.npz")
    assert (data.layout.columns, data.rate) == (("speed", "xy.0", "xy.1"), 8)
    np.testing.assert_array_equal(data.ys, [np.insert(VALUES[:, :3], 9, np.nan, axis=0)])


@pytest.mark.parametrize("save", [save_mat, save_hdf5])
def test_matlabs_cells_and_structs_are_episodes(tmp_path, save):
    ys = [VALUES[:20], VALUES[20:]]
    save(tmp_path / "a.mat", trials=np.array(ys, object), note="by Ann", nothing=np.zeros((0, 3)))
    save(tmp_path / "b.mat", day1={"x": ys[0]}, day2={"x": ys[1]})
    for path in list(tmp_path.iterdir()):
        np.testing.assert_equal(compsmc.read(path).ys, ys)
        path.write_bytes(path.read_bytes()[:100])
        with pytest.raises(ValueError, match=f"{path.name} is damaged"):
            compsmc.read(path)


@pytest.mark.parametrize("save", [save_mat, save_hdf5])
def test_matlabs_names_sparse_arrays_and_empty_logicals(tmp_path, save):
    dense = np.maximum(VALUES[:, :2], 0)
    sparse, path = scipy.sparse.csc_array(dense), tmp_path / "a.mat"
    rest = {"column_names": np.array(["a", "größe"], object), "flags": np.zeros((0, 0), bool)}
    save(path, **rest, **{"spikes": sparse} if save is save_mat else {})
    if save is save_hdf5:  # whose writer has no sparse arrays
        with h5py.File(path, "a") as file:
            group = file.create_group("spikes")
            group.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(30))
            group.update(
                data=sparse.data, ir=np.uint64(sparse.indices), jc=np.uint64(sparse.indptr)
            )
    data = compsmc.read(path)
    assert data.layout.columns == ("a", "größe")
    np.testing.assert_array_equal(data.ys, [dense])


def test_an_array_that_lies_on_its_side_gets_a_warning(tmp_path):
    save_mat(tmp_path / "a.mat", x=VALUES.reshape(2, 90))
    with pytest.warns(RuntimeWarning, match="read as 2 frames.*transpose"):
        compsmc.read(tmp_path / "a.mat")


def test_arrays_that_may_be_columns_or_episodes_are_asked_about(tmp_path):
    np.savez(path := tmp_path / "a.npz", speed=VALUES[:, 0], turn=VALUES[:, 1])
    with pytest.raises(ValueError, match=r"--episode none.*--episode each"):
        compsmc.read(path)
    np.testing.assert_array_equal(compsmc.read(path, episode="none").ys, [VALUES[:, :2]])
    assert compsmc.read(path, episode="each").names == ["speed", "turn"]


@pytest.mark.parametrize("values", [VALUES, WALK])
@pytest.mark.parametrize("axes", [2, 3])
def test_frames_of_points_are_not_taken_for_episodes(tmp_path, values, axes):
    np.save(path := tmp_path / "a.npy", values.reshape(30, -1, axes))
    with pytest.raises(ValueError, match=r"\[frames, points, axes\].*--episode none"):
        compsmc.read(path)
    data = compsmc.read(path, episode="none")
    np.testing.assert_array_equal(data.ys, [values])
    np.testing.assert_array_equal(compsmc.read(path, layout=data.layout).ys, [values])
    assert len(compsmc.read(path, episode="each").ys) == 30
