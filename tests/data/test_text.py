"""CSV, JSON Lines and LIBSVM as people really save them."""

import csv
import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import dask_coreset as dc
from dask_coreset import InputError
from dask_coreset.data import DataSpec
from dask_coreset.data.formats import jsonl, text
from dask_coreset.data.formats.delimited import Delimited


def plain(frame, **options):
    return frame.to_csv(index=False, **options)


FORMS = {
    "semicolons and decimal commas": lambda frame: plain(frame, sep=";", decimal=","),
    "tabs": lambda frame: plain(frame, sep="\t"),
    "pipes": lambda frame: plain(frame, sep="|"),
    "BOM": lambda frame: "\ufeff" + plain(frame),
    "CRLF": lambda frame: plain(frame, lineterminator="\r\n"),
    "CR": lambda frame: plain(frame, lineterminator="\r"),
    "no last newline": lambda frame: plain(frame).rstrip(),
    "title": lambda frame: "Customers, 2024\n\n" + plain(frame, sep=";"),
    "padded title": lambda frame: "Report;;;\n;;;\n" + plain(frame, sep=";", decimal=","),
    "comments": lambda frame: "# made by a, b and c\n# in 2024\n" + plain(frame),
    "Excel's hint": lambda frame: "sep=;\n" + plain(frame, sep=";"),
    "trailing empty columns": lambda frame: plain(frame).replace("\n", ",,\n"),
    "padding of two kinds": lambda frame: plain(frame, sep=";").replace("\n", ";;,\n"),
    "trailing separator below the header": lambda frame: plain(frame).replace("\n", ",\n").replace(",\n", "\n", 1),
    "trailing empty rows": lambda frame: plain(frame) + ",,,\n,,,\n\n  \n",
    "blank lines": lambda frame: plain(frame).replace("\n", "\n\n"),
    "all quoted": lambda frame: plain(frame, quoting=csv.QUOTE_ALL),
    "spaces": lambda frame: plain(frame).replace(",", ", "),
    "row numbers": lambda frame: frame.to_csv(),
    "decomposed accents": lambda frame: plain(frame).replace("ö", "o\u0308", 3),
}


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.fixture
def small_ranges(monkeypatch):
    for module in ("formats.text", "pieces"):
        monkeypatch.setattr(f"dask_coreset.data.{module}.TEXT_CHUNK_BYTES", 1000)
    monkeypatch.setattr(text, "WINDOW_BYTES", 500)
    monkeypatch.setattr(text, "SAMPLE_BYTES", 1000)
    monkeypatch.setattr(jsonl, "SAMPLE_BYTES", 1000)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_equals_the_clean_table(scan, frame, write, form):
    path = write(FORMS[form](frame))
    for chunk_rows in (None, 70):
        scanned, clean = (scan(data, "y", classifies=True, chunk_rows=chunk_rows) for data in (path, frame))
        scanned.assert_same(clean)
        np.testing.assert_array_equal(scanned.rows.index, clean.rows.index)


def test_an_untidy_folder_builds_the_same_coreset_as_the_frame(frame, write, tmp_path):
    write(FORMS["padded title"](frame[:100]), "1.csv")
    write("", "2.csv")
    write(plain(frame[:0]), "3.csv")
    write(gzip.compress(FORMS["CRLF"](frame[100:][frame.columns[::-1]]).encode()), "10.csv.gz")
    untidy, clean = (
        dc.build(data, target="y", problem="logistic", size=40, random_state=0) for data in (tmp_path, frame)
    )
    np.testing.assert_array_equal(untidy.indices, clean.indices)
    np.testing.assert_allclose(untidy.weights, clean.weights)
    np.testing.assert_allclose(untidy.model.predict_proba(frame), clean.model.predict_proba(frame))


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".xz", ".zip"])
def test_ranges_cover_the_file(scan, frame, tmp_path, small_ranges, suffix):
    frame.to_csv(tmp_path / f"data.csv{suffix}", index=False)
    scanned = scan(tmp_path, "y")
    assert len(scanned.chunks) > 3
    scanned.assert_same(scan(frame, "y"))
    scan(tmp_path, frame.y, exclude="y").assert_same(scanned)


@pytest.mark.parametrize(("suffix", "codec"), [("zst", "zstd"), ("lz4", "lz4")])
def test_arrows_codecs(scan, frame, write, suffix, codec):
    path = write(pa.compress(plain(frame).encode(), codec, asbytes=True), f"data.csv.{suffix}")
    scan(path, "y").assert_same(scan(frame, "y"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_asked_for(scan, frame, write, small_ranges, encoding):
    path = write(plain(frame.sort_values("city", ascending=False)).encode(encoding))
    with pytest.raises(InputError, match=r"not UTF-8 text.*--encoding"):
        scan(path, "y")
    assert "city=Köln" in scan(path, "y", encoding=encoding).encoding.feature_names


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(*[st.text('ab,"\n ', max_size=6)] * 2), min_size=1, max_size=8), st.integers(0, 40))
def test_a_row_start_is_never_inside_quotes(rows, start):
    lines = [pd.DataFrame([row]).to_csv(index=False, header=False).encode() for row in [*rows, ("a\nb", "b,a")] * 3]
    dialect = Delimited(spec=DataSpec(), name="", columns=("u", "v"), separator=",", width=2)
    content = b"".join(lines)
    start = min(start, len(content) // 2)
    assert start + dialect.row_start(content[start:]) in np.cumsum([len(line) for line in lines])


@pytest.mark.parametrize("options", [{}, {"doublequote": False, "escapechar": "\\"}])
def test_quoted_separators_and_newlines_across_ranges(scan, frame, write, small_ranges, options):
    frame["note"] = [f'said "{row}",\n1,2.5,Oslo,0,x\n' for row in range(300)]
    scanned = scan(write(plain(frame, **options)), "y", exclude="note")
    assert len(scanned.chunks) > 3
    assert scanned.rows.table["note"].to_pylist() == frame.note.tolist()


def test_missing_values_in_any_spelling(scan, write):
    scanned = scan(write("x,kind,y\n1,a,0\nNA,?,1\n?,,0\n,NA,1\n 3 ,None,0\n"), "y")
    assert scanned.encoding.feature_names == ("x", "x (missing)", "kind=None", "kind=a", "kind (missing)")
    assert scanned.X.tolist() == [[1, 0, 0, 1, 0], *[[2, 1, 0, 0, 1]] * 3, [3, 0, 1, 0, 0]]
    assert scanned.rows.table["kind"].to_pylist() == ["a", "?", None, "NA", "None"]


def test_an_empty_row_keeps_its_place_but_has_no_weight(scan, write):
    assert scan(write("x,y\n1,0\n,\n2,1\n,\n"), "y").rows.weights.tolist() == [1, 0, 1]


def test_integers_that_turn_into_floats(scan, write):
    values = [*range(50_000), 1.5]
    assert scan(write("x,y\n" + "".join(f"{value},0\n" for value in values)), "y").X[:, 0].tolist() == values


def test_types_that_change_deep_in_the_file(scan, frame, write, small_ranges):
    frame = frame.assign(zip=[*map(str, range(10_000, 10_299)), "00501"], late=[None] * 299 + ["x"]).astype(object)
    frame.loc[280, "age"] = "old"
    path = write(plain(frame))
    with pytest.raises(InputError, match=r"data\.csv, row 280: column 'age' holds numbers, but also 'old'"):
        scan(path, "y")
    scanned = scan(path, "y", exclude="age")
    assert scanned.rows.table["zip"].to_pylist() == frame.zip.tolist()
    assert scanned.rows.table["age"].to_pylist() == frame.age.map(str).tolist()
    assert scanned.X[-1, 1] == 501
    assert "late=x" in scanned.encoding.feature_names


def test_no_header(scan, frame, write):
    assert len(scan(write(plain(frame.drop(columns="city"), header=False)), "column2").rows) == 300
    path = write(plain(frame, header=False))
    with pytest.raises(InputError, match=r"could be column names or data.*--no-header"):
        scan(path, needs_target=False)
    np.testing.assert_array_equal(scan(path, "column3", header=False).X, scan(frame, "y").X)


def test_options_overrule_detection(scan, write):
    path = write("a b c\nx z y\n1,234 -- 1\n2,500 7 0\n")
    scanned = scan(path, "y", separator=" ", decimal=",", skip_rows=1, missing="--")
    assert scanned.X.tolist() == [[1.234, 7, 1], [2.5, 7, 0]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x;y\n1,234;0\n2,500;1\n", "'1,234'.*--decimal"),
        ("x;y\n1.234;0\n2.500;1\n", "1.234 could mark decimals or thousands"),
        ("x,y\n$12,0\n$15,1\n", r"'\$12'; write numbers without units"),
        ("x,y\n1,0\n2,1,7\n3,0\n4,1\n5,1\n", "'2,1,7' has 3 values"),
        ('x,y,note\n1,0,a\n2,1,"5 inch\n3,0,b\n4,1,c\n', "never closed"),
        ("x,y\na,1,0\nb,2,1\nc,3,1\n", "the header has 2 columns but the rows have 3"),
        ("y\n7,5\n2,25\n0,5\n", "no header that fits its rows of 2 values"),
        ("x,x,y\n1,2,0\n", "more than one column named 'x'"),
        ("kind,y\na,1\nb,2\na,3\nTotal,6\n", "is a total.*--skip-footer"),
        ("x y\n1 0\n2 1\n", "--separator"),
        ("", "no rows"),
        ("\n \n", "no rows"),
        (b"PK\x03\x04\0\0", "not UTF-8 text"),
    ],
)
def test_ambiguous_and_broken_files_are_refused(scan, write, content, message):
    with pytest.raises(InputError, match=message):
        scan(write(content), "y")


def test_a_repeated_header_and_a_json_array_are_named(scan, write):
    with pytest.raises(InputError, match=r"row 2: this row repeats the header[^.]*$"):
        scan(write("a,b,y\n1,2,p\n2,3,q\na,b,y\n3,4,p\n"), "y", classifies=True)
    with pytest.raises(InputError, match="one JSON array"):
        scan(write('[{"x": 1, "y": 0}]', "rows.json"), "y")


def test_limits(scan, write):
    with pytest.raises(InputError, match="over 50,000 columns"):
        scan(write(",".join(f"c{column}" for column in range(60_000)) + "\n"), "c0")
    with pytest.raises(InputError, match="line longer than the limit of 16 MiB"):
        scan(write("x" * (17 << 20)), "y")


def test_text_is_parsed_once_and_again_only_if_the_cache_is_damaged(scan, frame, write, tmp_path, monkeypatch):
    path, scratch, parsed, parse = write(plain(frame)), tmp_path / "scratch", [], Delimited.parse
    monkeypatch.setattr(Delimited, "parse", lambda *arguments: parsed.append(1) or parse(*arguments))
    first = scan(path, "y", scratch=scratch)
    scan(path, "y", scratch=scratch).assert_same(first)
    assert len(parsed) == 1
    (cached,) = scratch.iterdir()
    cached.write_bytes(cached.read_bytes()[:100])
    scan(path, "y", scratch=scratch).assert_same(first)
    assert len(parsed) == 2


def test_json_lines(scan, frame, write, small_ranges):
    frame.loc[250, "income"] = np.nan
    records = frame.assign(day="2024-01-02").to_dict("records")
    path = write("".join(json.dumps(record) + "\n" for record in records), "data.json")
    scanned = scan(path, "y", exclude="day")
    scanned.assert_same(scan(frame, "y"))
    assert scanned.rows.table["day"].type == pa.string()
    path = write(path.read_text() + '{"age": 1, "late": 2, "y": 0}\n', "more.jsonl")
    with pytest.raises(InputError, match=r"keys that its first rows lack \('late'\)"):
        scan(path, "y", exclude="day")
    assert scan(path, "y", features=["age", "late"]).X[-1].tolist() == [1, 2, 0]


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_stays_sparse_and_its_width_comes_from_all_rows(scan, tmp_path, small_ranges, zero_based):
    X = sparse.random_array((200, 30), density=0.1, rng=0, format="lil")
    X[:150, 20:] = X[:100, 0] = 0
    X[199, 29] = X[198, 0] = 1
    y = np.arange(200) % 2 * 2 - 1
    dump_svmlight_file(X.toarray(), y, str(tmp_path / "train"), zero_based=zero_based)
    scanned = scan(tmp_path / "train", classifies=True)
    assert len(scanned.chunks) > 3 and sparse.issparse(scanned.rows.X)
    np.testing.assert_allclose(scanned.X, X.toarray())
    np.testing.assert_array_equal(scanned.rows.y, y)
