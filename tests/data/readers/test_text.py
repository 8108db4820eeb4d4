import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import compsmc
from compsmc.data.readers import tables
from compsmc.data.readers import text as text_files
from compsmc.data.writing import write_table

CLEAN = (
    "episode,t,speed,größe,label\n1_a,0,1.5,-2,run\n1_a,1,,0.25,run\n1_a,2,3e2,4,\nb,0,5,6.5,sit\n"
)
YS = [[[1.5, -2], [np.nan, 0.25], [300, 4]], [[5, 6.5]]]

SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": "".join(
        ",".join(f'"{cell.replace(".", ",")}"' for cell in line.split(",")) + "\n"
        for line in CLEAN.splitlines()
    ),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "title": "Mouse 7, day 2\n\n" + CLEAN,
    "padded title": "Export,,,,\nrate,30,,,\n,,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("run\n", "run\n\n,,,,\n") + "\n\n",
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "capitals": CLEAN.replace("episode,t", "Episode,T").replace("label", "LABEL"),
    "index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "joined files": CLEAN.replace("b,0", CLEAN.splitlines()[0] + "\nb,0"),
    "interleaved": "\n".join(CLEAN.splitlines()[i] for i in (0, 1, 4, 2, 3)),
    "no units": CLEAN.replace("label\n", "label\n,-,-,-,\n"),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    **{
        word: CLEAN.replace("1,,", f"1,{word},")
        for word in ("NaN", "N/A", "#N/A", "null", "-", "?")
    },
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, form):
    data = read(SAVED[form], labels="label")
    assert (data.names, data.layout.columns) == (["1_a", "b"], ("speed", "größe"))
    np.testing.assert_equal(data.ys, list(map(np.array, YS)))
    assert [labels.tolist() for labels in data.labels] == [["run", "run", ""], ["sit"]]


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        *(("utf-8", x) for x in ("掂巨苞纺", "\N{MINUS SIGN}1", "é", "°µ²", "👩‍🎨 ✅", "мышь")),
        *(("cp1252", x) for x in ("é", "°µ²", "Jürgen’s")),  # noqa: RUF001
        ("utf-16", "мышь 掂"),
    ],
)
def test_a_few_letters_among_numbers_keep_their_spelling(read, encoding, name):
    assert read(f"episode\ta\n{name}\t1.5\n{name}\t2\n".encode(encoding)).names == [name]


def test_a_space_that_does_not_break_is_a_space(read):
    assert read("episode,a\nrun\N{NO-BREAK SPACE}1,1\nrun 1,2\n").names == ["run 1"]


@pytest.mark.parametrize(
    ("text", "columns", "values"),
    [
        ("a,b\n1,2\n3,4\n", ("a", "b"), [[1, 2], [3, 4]]),
        ("1,2\n3,4\n", ("0", "1"), [[1, 2], [3, 4]]),
        (",0,1\n0,1,2\n1,3,4\n", ("0", "1"), [[1, 2], [3, 4]]),
        ("# a b\n1.0  2.0\n3.0  4.0\n", ("a", "b"), [[1, 2], [3, 4]]),
        (",a,b\n0,1,2\n,a,b\n1,3,4\n", ("a", "b"), [[1, 2], [3, 4]]),
        ("speed\n1,5\n2,25\n", ("speed",), [[1.5], [2.25]]),
        ("a;b\n1.234,5;2\n3,5;4\n", ("a", "b"), [[1234.5, 2], [3.5, 4]]),
        ("time,a\n0.2,1\n0.4,2\n0.6,3\n1,4\n", ("a",), [[1], [2], [3], [np.nan], [4]]),
        ("t,a\n0,1\n10,2\n20,3\n", ("a",), [[1], [2], [3]]),
    ],
)
def test_one_recording_a_file(read, text, columns, values):
    data = read(text)
    assert (data.names, data.layout.columns) == (["data"], columns)
    np.testing.assert_array_equal(data.ys[0], values)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("Title\n\nt,a,b\n0,1,2\n1,3,oops\n", {}, r"data.csv, row 5, column 'b': 'oops' is not a"),
        ("a,b\noops,2\n1,2\n3,4\n", {}, r"row 2, column 'a'"),
        (CLEAN, {}, r"row 2, column 'label'.*--ignore"),
        ("a,b\n#DIV/0!,2\n1,2\n3,4\n", {}, r"row 2, column 'a'"),
        ("episode,a\nx,oops\nx,1\nx,2\n", {}, r"row 2, column 'a'"),
        ("t,a\n0,1_0\n", {}, "'1_0' is not a number"),
        ("t,a\n0,1\n1,inf\n", {}, "row 3, column 'a': inf is too large"),
        ("t,a,b\n0,1,2\n1,3,4\n2,5", {}, "row 4: there are 2 cells"),
        ("t a b\n0 1 2\n1  4\n2 5 6\n3 1 1\n", {}, "row 3: there are 2 cells"),
        ('"Two\nlines"\na,b\n1,2\n3,4\n5,6\n7\n8,9', {}, "there are 1 cells"),
        ("t,a\n0,1\n0,2\n", {}, "rows 2 and 3 have the same time"),
        ("t,a\n0,1\n1,2\n2,2\n99999999999,2\n", {}, "row 5: the times leave out"),
        ("t\ta\n0\t1,234\n1\t5,678\n", {}, "may mark decimals or thousands"),
        ("a;b\n1,5;2,5\n3,5;1.234\n", {}, "row 3, column 'b': '1.234' is ambiguous"),
        ("episode,a\nx,1\nTotal,1\n", {}, "the last row, 'Total', may be a summary"),
        ("date,a\n2024-01-01,1\n2024-01-02,0\nTotal,1\n", {}, "row 4, column 'date'"),
        ("date,a\n2024-01-01,1\n,0\n2024-01-03,1\n", {}, "row 3, column 'date'"),
        ("date,a\nn/a,1\n2024-01-02,0\n2024-01-03,1\n", {}, "row 2, column 'date'"),
        ("a\tb\n0.5\t1,234\n\t5,678\n", {}, "row 2, column 'b': '1,234' is ambiguous"),
        ("a,a\n1,2\n", {}, "2 columns named 'a'"),
        ("episode,a\nx,1\n,2\n", {}, "row 3, column 'episode': this name is empty"),
        ("t,a,u\n0,1,\n", {"inputs": "u"}, "row 2, column 'u': an input cannot be missing"),
        ("t,a\n0,1\n", {"ignore": "b"}, "no column 'b'. Its columns are 't', 'a'"),
        ("t,a\n", {}, "no rows"),
        ("\n", {}, "is empty"),
        (CLEAN.encode("utf-16-be"), {}, "is not a table in UTF-8"),
        ("a,b\nmm,deg\n1,2\n3,4\n", {}, "row 1 or the next may be the header"),
        (b"\0\1\2", {}, "is not a table"),
        (",".join(["1"] * 5000), {}, "5,000 columns, and the limit is 4,096"),
    ],
)
def test_a_fault_is_named_with_its_place(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


def test_an_empty_row_without_a_time_is_a_gap_and_says_so(read):
    with pytest.warns(RuntimeWarning, match="row 3: a row of empty cells"):
        np.testing.assert_array_equal(read("a,b\n1,2\n,\n3,4\n").ys[0][:, 0], [1, np.nan, 3])


def test_a_left_out_frame_keeps_the_input_before_it(read):
    data = read("t,a,u\n5,1,7\n6,2,8\n8,3,9\n", inputs="u")
    assert (data.times[0].tolist(), data.inputs[0][:, 0].tolist()) == ([5, 6, 7, 8], [7, 8, 8, 9])


def test_files_are_matched_by_name(read, tmp_path):
    first = read("episode,a,b\nx,1,2\n", "one.csv")
    later = read("B,note,episode,a\n4,hello,x,3\n", "two.csv", layout=first.layout)
    np.testing.assert_array_equal(later.ys, [[[3, 4]]])
    both = compsmc.read([tmp_path / "one.csv", tmp_path / "two.csv"], ignore="note")
    assert both.names == ["one/x", "two/x"]
    with pytest.raises(ValueError, match=r"one\.csv has no column 'note'"):
        compsmc.read([tmp_path / "one.csv", tmp_path / "two.csv"])


def test_the_limits_on_size_hold(read, monkeypatch):
    monkeypatch.setattr(tables, "MAX_CELLS", 10)
    with pytest.raises(ValueError, match="more than 10 values"):
        read(CLEAN)
    monkeypatch.setattr(text_files.pd, "read_csv", None)  # the refusal comes before any parsing
    with pytest.raises(ValueError, match="more than 10 values"):
        read(CLEAN)
    monkeypatch.setattr(tables, "MAX_FILE_BYTES", 10)
    with pytest.raises(ValueError, match="which is the limit for it"):
        read(CLEAN)


@given(
    st.text('ab ,;"%é<', min_size=1).map(lambda name: f"n{name}n"),
    st.lists(st.floats(-1e30, 1e30) | st.just(np.nan), min_size=1, max_size=8),
)
def test_what_is_written_reads_back(tmp_path_factory, name, values):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        write_table(file, "ta", ["%d", "%r"], [(name, [np.arange(len(values)), np.array(values)])])
    data = compsmc.read(path, measurements=True)
    assert data.names == [name]
    np.testing.assert_array_equal(data.ys[0][:, 0], values)
