"""A column has one type for the whole input, and a category is known by its value."""

import datetime
import json
import os
import uuid
from decimal import Decimal
from functools import reduce
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dask_coreset as dc
from dask_coreset.core.tables import as_cells, common_type, is_text
from dask_coreset.data import DataSpec
from dask_coreset.data.formats import text
from dask_coreset.data.values import value_type

pytestmark = pytest.mark.usefixtures("here")
LINEAR = ["--problem", "linear", "--target", "y"]


def two_files(line, first, second, format="parquet"):
    os.mkdir("in")
    for seed, values in enumerate((first, second)):
        table = pa.table(line(len(values), seed)).append_column("c", pa.array(values))
        pq.write_table(table, f"in/{seed}.parquet") if format == "parquet" else table.to_pandas().to_csv(
            f"in/{seed}.csv", index=False
        )
    return "in"


CELLS = st.lists(
    st.sampled_from([None, "NA", "None", "0", "1", "-7", " 2", "1.5", "2.0", "1e3", "007", "True", "false", "a"]),
    min_size=1,
    max_size=5,
)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(CELLS, min_size=2, max_size=3), st.sampled_from([1, 70]))
def test_the_type_of_cells_does_not_depend_on_where_they_are_cut(parts, repeats):
    def type_of(cells):
        return value_type(as_cells(pa.chunked_array([cells * repeats], pa.string())), DataSpec())

    joined, whole = reduce(common_type, map(type_of, parts)), type_of([cell for part in parts for cell in part])
    assert joined == whole or (is_text(joined) and is_text(whole))


@pytest.mark.parametrize("format", ["csv", "parquet"])
@pytest.mark.parametrize("chunk_rows", [None, 40])
def test_true_false_and_a_late_word_are_three_values_as_spelled(fit, feed, line, format, chunk_rows):
    folder = two_files(line, [True, False] * 40, ["True", "False", "Unknown"] * 20, format)
    assert fit(folder, chunk_rows=chunk_rows).encoding.feature_names == ("x", "c=False", "c=True", "c=Unknown")
    built = fit(folder, target="c", problem="logistic", chunk_rows=chunk_rows)
    for coreset in (built, feed(folder, "--problem", "logistic", "--target", "c")[0]):
        assert list(coreset.model.classes_) == ["False", "True", "Unknown"]
        assert pd.Series(coreset.weights).groupby(coreset.y).sum().tolist() == pytest.approx([60, 60, 20])


@pytest.mark.parametrize("format", ["csv", "parquet"])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("chunk_rows", [None, 40])
def test_booleans_beside_zeros_and_ones_are_two_values(fit, feed, line, format, order, chunk_rows):
    folder = two_files(line, *[[True, False, False, False] * 20, [0, 1] * 20][::order], format)
    built = fit(folder, target="c", problem="logistic", chunk_rows=chunk_rows)
    for coreset in (built, feed(folder, "--problem", "logistic", "--target", "c")[0]):
        np.testing.assert_allclose(np.bincount(coreset.y, coreset.weights), [80, 40])
    for coreset in (fit(folder, chunk_rows=chunk_rows, size=200), feed(folder, *LINEAR)[0]):
        assert coreset.X[:, -1].sum() == 40 and len(coreset) == 120


@pytest.mark.parametrize("format", ["csv", "parquet"])
@pytest.mark.parametrize("chunk_rows", [None, 20])
def test_categories_that_start_as_numbers_are_categories(fit, line, format, chunk_rows):
    coreset = fit(two_files(line, [1, 2] * 10, ["2", "none", "many"] * 30, format), chunk_rows=chunk_rows, size=200)
    assert coreset.encoding.feature_names == ("x", "c=1", "c=2", "c=many", "c=none")
    assert coreset.X[:, 1:].sum(axis=0).tolist() == [10, 40, 30, 30]


DAYS = pd.Series(pd.to_datetime(["2024-01-01", "2024-01-02 10:30:00.5"], format="ISO8601"))
MIDNIGHTS = DAYS.dt.floor("D")
PRINTINGS = {
    "booleans": [[True, False], ["True", "False"], ["TRUE", "false"], [1.0, 0.0], pd.array([True, False], "boolean")],
    "codes": [[7, 12], [7.0, 12.0], ["7", "12.0"], ["007", "012"], [Decimal("7.00"), Decimal("12.00")]],
    "fractions": [[0.1, 2.5], np.float32([0.1, 2.5]), ["0.10", "2.50"]],
    "times": [
        *(DAYS.dt.as_unit(unit) for unit in ("ms", "us", "ns")),
        DAYS.astype(str),
        DAYS.map(pd.Timestamp.isoformat),
    ],
    "zones": [DAYS.dt.tz_localize("UTC").dt.tz_convert(zone) for zone in ("UTC", "Asia/Tokyo")],
    "dates": [MIDNIGHTS.dt.date, MIDNIGHTS.dt.as_unit("s"), MIDNIGHTS.astype(str), MIDNIGHTS.dt.to_period("D")],
    "durations": [pd.to_timedelta([1, 90], "s").as_unit(unit) for unit in ("s", "ns")],
    "months": [pd.period_range("2024-01", periods=2, freq="M"), ["2024-01", "2024-02"]],
    "uuids": [[uuid.UUID(int=1), uuid.UUID(int=2)], [str(uuid.UUID(int=1)), str(uuid.UUID(int=2))]],
}


@pytest.mark.parametrize("kind", PRINTINGS)
def test_a_category_predicts_as_it_was_trained_whichever_way_it_is_printed(fit, kind):
    tables = [pd.DataFrame({"c": values}).reindex([0, 1, 2]).assign(x=1, y=[10, 20, 0]) for values in PRINTINGS[kind]]
    for trained in tables:
        fit(pd.concat([trained] * 5), categorical="c").save("c.parquet")
        for table in tables:
            np.testing.assert_allclose(dc.load("c.parquet").model.predict(table), [10, 20, 0], atol=1e-6)


def test_booleans_with_blanks_predict_alike_through_any_reader(fit):
    rows = pd.DataFrame({"x": np.arange(90.0), "c": [True, False, None] * 30})
    rows.assign(y=rows.x + [10, 20, 0] * 30).to_csv("a.csv", index=False)
    readings = [pd.read_csv("a.csv"), dd.read_csv("a.csv").compute()]
    for data in ("a.csv", dd.read_csv("a.csv"), readings[0]):
        for table in readings:
            np.testing.assert_allclose(fit(data).model.predict(table), table.y, atol=1e-6)


def test_codes_that_differ_only_as_numbers_would_not_stay_apart(fit, line):
    line(90).assign(c=["1.1", "1.10", "01.1"] * 30).to_csv("a.csv", index=False)
    assert fit("a.csv", categorical="c").encoding.feature_names == ("x", "c=01.1", "c=1.1", "c=1.10")


def test_periods_and_uuids_are_categories_unasked(fit, line):
    rows = line(40).assign(month=pd.PeriodIndex(["2024-01", "2024-02"] * 20, freq="M"))
    table = pa.table(rows).append_column(
        "shop", pa.array([uuid.UUID(int=row % 2).bytes for row in range(40)], pa.uuid())
    )
    pq.write_table(table, "a.parquet")
    names = fit("a.parquet").encoding.feature_names
    assert names[1:4] == ("month=2024-01", "month=2024-02", f"shop={uuid.UUID(int=0)}")


def test_small_categoricals_with_many_values_together(fit, line):
    days = [
        line(300, day).assign(shop=pd.Categorical([f"s{100 * day + row % 100}" for row in range(300)]))
        for day in range(2)
    ]
    os.mkdir("in")
    with dc.Stream("linear", 600, target="y", store="s") as stream:
        for day, rows in enumerate(days):
            stream.update(rows)
            rows.to_parquet(f"in/{day}.parquet")
    with dc.Stream("linear", 600, store="s") as stream:
        for coreset in (stream.coreset(), fit("in", size=600)):
            assert coreset.X.shape == (600, 201) and coreset.to_frame().shop.nunique() == 200


def test_a_quoted_comma_in_a_comma_separated_file_is_no_decimal_mark_unless_told(fit, line):
    line(300).assign(tags=["1,2", "2,5", "3,10"] * 100).to_csv("tags.csv", index=False)
    assert set(fit("tags.csv").to_frame().tags) == {"1,2", "2,5", "3,10"}
    line(300).to_csv("a.csv", index=False, decimal=",")
    line(300).assign(y=range(300)).to_csv("b.csv", index=False, decimal=",")
    for path in ("a.csv", "b.csv"):
        with pytest.raises(dc.InputError, match="--decimal"):
            fit(path)
    np.testing.assert_array_equal(fit("a.csv", decimal=",", size=300).X[:, 0], line(300).x)


def test_a_decimal_comma_that_comes_late(fit, feed, monkeypatch):
    monkeypatch.setattr(text, "SAMPLE_BYTES", 100)
    Path("a.csv").write_text("x;y\n" + "".join(f"{row};{2 * row}\n" for row in range(100)) + "0,25;0,5\n")
    for coreset in (fit("a.csv", size=200), feed("a.csv", *LINEAR)[0]):
        assert coreset.X[-1, 0] == 0.25


def test_digits_are_codes_unless_all_numbers_are_written_as_text(fit, line):
    rows = line(90).round(2).assign(rooms=["1", "2", "3"] * 30)
    assert fit(rows).encoding.feature_names == ("x", "rooms=1", "rooms=2", "rooms=3")
    assert fit(rows.astype(str)).encoding.feature_names == ("x", "rooms")
    assert fit(rows.assign(rooms=["\uff11", "2.5", "3"] * 30), size=90).X[:3, 1].tolist() == [1, 2.5, 3]


def test_int96_dates_in_the_year_9999_come_back(fit, line):
    until = pa.array(
        [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1), datetime.datetime(2024, 1, 1, 0, 0, 0, 1)]
    )
    table = pa.table(line(3)).append_column("until", until)
    pq.write_table(table, "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert fit("a.parquet", exclude="until").to_table()["until"].to_pylist() == until.to_pylist()


@pytest.mark.parametrize("label", ["Total", "Gesamt", ""])
@pytest.mark.parametrize("ranges", [1, 5])
def test_a_total_is_known_by_its_sums(fit, feed, line, monkeypatch, label, ranges):
    if ranges > 1:
        monkeypatch.setattr(text, "TEXT_CHUNK_BYTES", 1000)
        monkeypatch.setattr(text, "WINDOW_BYTES", 200)
    rows = line(300).abs().round(3).assign(name="n")[["name", "x", "y"]]
    os.mkdir("in")
    Path("in/a.csv").write_text(rows.to_csv(index=False) + f"{label},{rows.x.sum():.2f},{rows.y.sum():.2f}\n,,\n")
    with pytest.raises(dc.InputError, match=r"last row of .*a\.csv is a total.*--skip-footer 1"):
        fit("in", exclude="name")
    assert [fit("in", exclude="name", skip_footer=lines).input_rows for lines in (1, 0)] == [300, 301]
    for source in ("in", "in/a.csv"):
        coreset, rejects = feed(source, *LINEAR, "--exclude", "name")
        assert coreset.input_rows == 300 and [line["where"][-8:] for line in rejects] == ["line 302"]
        coreset, rejects = feed(source, *LINEAR, "--exclude", "name", "--skip-footer", "1")
        assert coreset.input_rows == 300 and not rejects


def test_rows_that_only_look_like_totals_are_data(fit, line):
    line(101).assign(op=["min", "max"] * 50 + ["sum"]).to_csv("a.csv", index=False)
    Path("b.csv").write_text("x,y\n1,2\n2,4\n3,6\n")
    assert [fit(path).input_rows for path in ("a.csv", "b.csv")] == [101, 3]


@pytest.mark.parametrize("options", [{"exclude": ["ref"]}, {"features": ["x"]}])
@pytest.mark.parametrize("odd", ["A7", [1], {"a": {}}, True, 2**70])
def test_mixed_json_types_in_an_unused_key_do_no_harm(fit, line, options, odd):
    records = line(100).assign(ref=range(100)).to_dict("records")
    records[70]["ref"], records[80]["x"] = odd, "n/a"
    Path("a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    coreset = fit("a.jsonl", missing=["n/a"], size=100, **options)
    coreset.save("c.parquet")
    assert coreset.encoding.feature_names == ("x", "x (missing)") and len(dc.load("c.parquet")) == 100


def test_a_repeated_name_matters_only_if_it_is_used(fit, feed):
    Path("a.csv").write_text("x,note,note,y\n1,a,b,2\n2,a,c,4\n4,b,b,8\n")
    table = pa.table([[1, 2, 4], list("aab"), list("bcb"), [2, 4, 8]], ["x", "note", "note", "y"])
    for data in ("a.csv", table, table.to_pandas()):
        for options in ({"features": ["x"]}, {"exclude": ["note"]}):
            assert fit(data, **options).to_frame()["note.1"].tolist() == list("bcb")
        with pytest.raises(dc.InputError, match=r"more than one column named 'note'.*--exclude note"):
            fit(data)
    assert feed("a.csv", *LINEAR, "--exclude", "note")[0].model.coef_ == pytest.approx([2])
    assert "more than one column" in feed("a.csv", *LINEAR, code=2)


K = np.arange(20) % 3
UNUSED = {
    "units": (pa.array([datetime.datetime(9999, 1, 1)] * 20), pa.array(K, pa.timestamp("ns"))),
    "zones": (pa.array(K, pa.timestamp("us", "UTC")), pa.array(K, pa.timestamp("us"))),
    "list and number": (pa.array([[1.0]] * 20), pa.array(K)),
    "growing struct": (pa.array([{"a": 1}] * 20), pa.array([{"a": 1, "b": "x"}] * 20)),
    "map": (pa.array([[("a", 1)]] * 20, pa.map_(pa.string(), pa.int64())),) * 2,
    "binary view": (pa.array([b"\xff"] * 20, pa.binary_view()), pa.array(["a"] * 20)),
    "huge": (pa.array(K.astype("u8") + 2**63), pa.array(K)),
    "uuid": (pa.array([bytes(16)] * 20, pa.uuid()), pa.array(["a"] * 20)),
}


@pytest.mark.parametrize("kinds", UNUSED)
@pytest.mark.parametrize("chunk_rows", [None, 20])
def test_an_unused_column_of_any_types_is_carried(fit, feed, line, kinds, chunk_rows):
    folder = two_files(line, *UNUSED[kinds])
    for coreset in (fit(folder, exclude="c", chunk_rows=chunk_rows), feed(folder, *LINEAR, "--exclude", "c")[0]):
        coreset.save("c.csv")
        assert coreset.to_frame().c.notna().sum() == 40


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            b'x,y,z\n1,2,"a\nb"\n3,4,c\n5,6\n7,8,d\n9,9,e\n',
            r"a\.csv, line 5: the row '5,6' has 2 values.*mend it",
        ),
        ("a.csv", b"x,y,z\r\n1,2,a\r\n3,4,\xe9\r\n", r"a\.csv, line 3: this is not UTF-8.*--encoding"),
        ("a.jsonl", b'{"x": 1, "y": 2}\n\n{"x": 1, "y"\n', r"a\.jsonl, line 3: not valid JSON.*mend"),
        ("a.jsonl", b'{"x": 1, "y": 2}\nnull\n[1]\n', r"a\.jsonl, line 2: not a JSON object"),
        ("a.svm", b"1 1:2\n0 2:x\n", r"a\.svm, line 2: not LIBSVM"),
    ],
)
def test_a_parsers_fault_is_named_with_its_line(fit, name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(dc.InputError, match=message):
        fit(name, target=None if name.endswith("svm") else "y")


PLAIN = "x,y\n" + "".join(f"{row / 4:g},{row}\n" for row in range(40))


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.replace(",", ";").replace(".", ","),
        f"Sales report\n\n{PLAIN}",
        "sep=;\n" + PLAIN.replace(",", ";"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", ",,\n"),
    ],
)
def test_standard_input_reads_what_a_build_reads(feed, content):
    Path("a.csv").write_bytes(content.encode())
    coreset, rejects = feed("a.csv", *LINEAR)
    assert coreset.X[:, 0].tolist() == [row / 4 for row in range(40)] and not rejects


@pytest.mark.parametrize(
    ("content", "option"),
    [
        (b"x,y\n" + b'900,1\n"1,250",2\n' * 20, "--decimal"),
        (b"x,y\n" + b'1,900\n2,"1,250"\n' * 20, "--decimal"),
        (b"x;y\n" + b"1.250;2\n" * 20, "--decimal"),
        (b"x,y,town\n" + b"1,2,Oslo\n3,4,K\xf6ln\n" * 20, "--encoding"),
        (PLAIN.encode("utf-16"), "--encoding"),
        (b"x,y\n" + b"1,2\n3,4\nunknown,5\n" * 20, "--missing"),
    ],
)
def test_the_feeds_refuse_what_a_build_refuses(fit, feed, content, option):
    os.mkdir("in")
    Path("in/a.csv").write_bytes(content)
    with pytest.raises(dc.InputError, match=option):
        fit("in")
    assert option in feed("in", *LINEAR, code=2) and option in feed("in/a.csv", *LINEAR, code=2)


@pytest.mark.parametrize("names", [["3.1", "3.10", "3.9"], ["+1", "1", "2"], ["m²", "m2", "m³"]])
def test_categories_that_are_alike_stay_apart_in_the_output_and_in_a_merge(fit, line, names):
    rows = line(600).assign(c=np.repeat(names, 200))
    rows["y"] += 10 * np.repeat(range(3), 200)
    rows.to_csv("a.csv", index=False)
    shards = [fit("a.csv", categorical=["c"], shard=(number, 2)) for number in range(2)]
    for coreset in (fit("a.csv", categorical=["c"]), dc.merge(shards)):
        assert set(coreset.to_frame()["c"]) == set(names)
        np.testing.assert_allclose(coreset.model.predict(rows), rows.y, atol=0.1)


def test_durations_are_matched_by_value(fit, line):
    rows = line(300).assign(c=pd.to_timedelta([5, 86_400, -3600.5] * 100, "s"))
    rows["y"] += 10 * (np.arange(300) % 3)
    rows.to_csv("a.csv", index=False)
    np.testing.assert_allclose(fit("a.csv", categorical=["c"]).model.predict(rows), rows.y, atol=0.1)


def test_odd_values_in_an_unused_column_do_no_harm(fit, line):
    long = pl.from_pandas(line(100)).with_columns(c=pl.Series(range(100), dtype=pl.Int128))
    for rows in (long, line(100).assign(c=pd.Series(["caf\udce9"] * 100, dtype=object))):
        assert fit(rows, exclude="c").model.coef_ == pytest.approx([2], abs=0.01)


def test_totals_of_joined_files_and_above_notes_are_rejected(fit, feed, line):
    rows = line(200).abs().round(3).assign(name="n")[["name", "x", "y"]]
    totalled = rows.to_csv(index=False) + f"Total,{rows.x.sum():.2f},{rows.y.sum():.2f}\n"
    Path("a.csv").write_text(2 * totalled + "Source: the register,,\n")
    coreset, rejects = feed("a.csv", *LINEAR, "--exclude", "name")
    assert coreset.input_rows == 400 and sum("is a total" in str(line) for line in rejects) == 2
    pd.concat([rows, rows.sum().to_frame().T.assign(name="Total")]).to_json("a.jsonl", orient="records", lines=True)
    with pytest.raises(dc.InputError, match="is a total"):
        fit("a.jsonl")
    assert fit("a.jsonl", skip_footer=1).input_rows == 200


def test_one_column_that_adds_up_by_chance_makes_no_total(fit, line):
    rows = line(100).assign(op=["mean", "sum"] * 50, errors=0)
    rows.loc[[3, 9, 99], "errors"] = [1, 1, 2]
    rows.to_csv("a.csv", index=False)
    assert fit("a.csv").input_rows == 100
