"""What becomes of a table's columns, and the model that predicts on raw frames."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import Ridge

from dask_coreset import InputError, StoreError
from dask_coreset.data import merge_encodings, profile_rows, restore_encoding
from dask_coreset.results.transformer import with_encoder

SMALL = pd.DataFrame(
    {
        "x": [1.0, np.nan, 4.0, 100.0],
        "kind": ["b", "a", None, "never"],
        "on": [True, False, True, True],
        "void": np.nan,
        "w": [1, 1, 2, 0],
        "y": [1, 2, 3, 4],
    }
)


@pytest.mark.parametrize("chunk_rows", [None, 1])
def test_the_encoded_values(scan, chunk_rows):
    scanned = scan(SMALL, "y", sample_weight="w", chunk_rows=chunk_rows)
    encoding = scanned.encoding
    assert encoding.feature_names == ("x", "x (missing)", "kind=a", "kind=b", "kind (missing)", "on=false", "on=true")
    assert scanned.X[:3].tolist() == [[1, 0, 0, 1, 0, 0, 1], [3, 1, 1, 0, 0, 1, 0], [4, 0, 0, 0, 1, 0, 1]]
    assert encoding.category_shares == {2: 0.25, 3: 0.25, 4: 0.5, 5: 0.25, 6: 0.75}
    assert encoding.notes == {
        "x": "number, 1 missing set to the mean, with an indicator",
        "kind": "one-hot, 2 categories and one for missing",
        "on": "one-hot, 2 categories",
        "void": "empty, skipped",
        "w": "weight",
        "y": "target",
    }
    pd.testing.assert_frame_equal(scanned.rows.table.to_pandas(), SMALL)


@pytest.mark.parametrize(
    "form",
    [
        pa.Table.from_pandas,
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).lazy().with_columns(pl.col("city").cast(pl.Categorical)),
        lambda frame: frame.astype({"city": "category", "age": "Int32", "income": "double[pyarrow]"}),
        lambda frame: frame.astype(object).set_index(frame.index[::-1]),
        lambda frame: frame.to_records(index=False),
        lambda frame: frame.to_dict("records"),
        lambda frame: dd.from_pandas(frame, npartitions=4),
        lambda frame: dd.from_map(lambda rows: frame[rows], [slice(0), slice(1), slice(1, 1), slice(1, None)]),
    ],
)
def test_every_kind_of_frame_gives_the_same_rows(scan, frame, form):
    scan(form(frame), "y", classifies=True).assert_same(scan(frame, "y", classifies=True, chunk_rows=70))


def test_a_dask_frame_lines_up_with_a_target_of_other_partitions(scan, frame):
    features = dd.from_pandas(frame.drop(columns="y"), npartitions=3)
    y = dd.from_map(lambda rows: frame.y[rows], [slice(5), slice(5, 9), slice(9, None)])
    scanned = scan(features, y, sample_weight=np.ones(300))
    scanned.assert_same(scan(frame, "y"))
    assert scanned.rows.table["y"].to_pylist() == frame.y.tolist()


def test_a_part_pickles_only_its_own_rows(open_source):
    source = open_source(pd.DataFrame({"x": np.arange(1e5), "y": "a"}), "y", chunk_rows=100)
    assert len(pickle.dumps(source.parts[3])) < 5000


def test_standardizing_uses_all_rows(scan, frame):
    income = scan(frame.assign(income=frame.income + 1e6), "y", standardize=True, chunk_rows=70).X[:, 1]
    np.testing.assert_allclose(income, (frame.income - frame.income.mean()) / frame.income.std(ddof=0), atol=1e-9)


def test_bins_from_pandas_are_categories(scan):
    bins = pd.cut(pd.Series([1, 7, 3]), [0, 5, 10])
    scanned = scan(bins.to_frame("bin"), bins, classifies=True)
    assert scanned.encoding.feature_names == ("bin=(0, 5]", "bin=(5, 10]")
    assert scanned.rows.y.tolist() == ["(0, 5]", "(5, 10]", "(0, 5]"]


def test_float32_stays(scan, frame):
    assert scan(frame.drop(columns="city").astype({"age": "f4", "income": "f4"}), "y").X.dtype == np.float32


def test_many_categories_give_sparse_rows(scan):
    codes = np.arange(3000) % 500
    scanned = scan(pd.DataFrame({"x": codes + 1.0, "shop": [f"s{code:03}" for code in codes]}), needs_target=False)
    assert sparse.issparse(scanned.rows.X)
    np.testing.assert_array_equal(scanned.X, np.column_stack([codes + 1, np.eye(500)[codes]]))


def test_one_message_names_every_column_that_cannot_be_a_feature(scan, frame):
    days = pd.date_range("2024-01-01", periods=300)
    unusable = {
        "user_id": range(300),
        "at": days,
        "day": days.strftime("%d/%m/%Y"),
        "note": [f"n{n}" for n in range(300)],
    }
    with pytest.raises(InputError, match="--exclude user_id --exclude at --exclude day --exclude note"):
        scan(frame.assign(**unusable), "y", chunk_rows=100)
    scanned = scan(frame.assign(**unusable), "y", exclude=list(unusable))
    scanned.assert_same(scan(frame, "y"))
    assert scanned.rows.table.num_columns == 8
    assert scan(frame.assign(**unusable), "y", features=["user_id", "age"]).encoding.feature_names == ("user_id", "age")


def test_too_many_categories_are_refused_at_the_first_chunk(open_source):
    source = open_source(pa.table({"key": [f"k{n}" for n in range(100_001)]}), needs_target=False)
    with pytest.raises(InputError, match="over 100,000 distinct values"):
        profile_rows(source.spec, source.reader.read(source.parts[0], 0, (), None))


def test_a_stray_word_is_refused_until_it_is_explained(scan, frame):
    frame = frame.astype({"age": object})
    frame.loc[123, "age"] = "unknown"
    with pytest.raises(InputError, match=r"row 123: column 'age' holds numbers, but also 'unknown'.*--missing"):
        scan(frame, "y", chunk_rows=50)
    assert "age (missing)" in scan(frame, "y", missing="unknown").encoding.feature_names
    assert "age=unknown" in scan(frame, "y", categorical="age").encoding.feature_names


def test_a_number_can_mark_missing_values_and_stays_in_the_table(scan):
    scanned = scan(pd.DataFrame({"x": [1, -200, 3]}), needs_target=False, missing=[-200])
    assert scanned.X.tolist() == [[1, 0], [2, 1], [3, 0]]
    assert scanned.rows.table["x"].to_pylist() == [1, -200, 3]


@pytest.mark.parametrize("labels", [[0, 1], ["no", "yes"], [False, True], [0.5, 1.5]])
def test_rows_without_a_target_are_counted_or_dropped(scan, frame, labels):
    y = [None if row in (7, 150, 299) else labels[code] for row, code in enumerate(frame.y)]
    table = pa.Table.from_pandas(frame).set_column(3, "y", pa.array(y))
    with pytest.raises(InputError, match=r"row 7: the target 'y' is missing .* in 3 rows.*--drop-missing-target"):
        scan(table, "y", classifies=True, chunk_rows=100)
    rows = scan(table, "y", classifies=True, chunk_rows=100, drop_missing_target=True).rows
    assert np.flatnonzero(rows.weights == 0).tolist() == [7, 150, 299]
    assert [repr(label) for label in np.unique(rows.y).tolist()] == list(map(repr, labels))


def test_another_sources_rows_are_checked_by_the_encoding(open_source, scan, frame):
    encoding = scan(frame, "y").encoding
    source = open_source(frame.assign(y=frame.y.mask(frame.index == 3))[frame.columns[::-1]], "y")
    with pytest.raises(InputError, match="the target 'y' is missing"):
        encoding.encode(source.reader.read(source.parts[0], 0, (), None))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (
            {"income": np.where(np.arange(300) == 77, np.inf, 1)},
            {},
            "row 77: the feature in column 'income' is infinite",
        ),
        ({"y": "high"}, {}, "row 0: the target 'y' must be a number, but is 'high'"),
        ({"w": np.arange(200, -100, -1)}, {"sample_weight": "w"}, "row 201: the sample weight 'w' is negative"),
        ({}, {"features": ["Income"]}, r"no column 'Income' \(did you mean 'income'\?\)"),
        ({}, {"features": ["age", "y"]}, "cannot be a feature too"),
        ({}, {"exclude": ["age", "income", "city"]}, "no column left"),
        ({"tags": [[1]] * 300}, {}, "'tags' is of type list"),
    ],
)
def test_bad_input_is_named(scan, frame, change, options, message):
    with pytest.raises(InputError, match=message):
        scan(frame.assign(**change), "y", chunk_rows=50, **options)


@pytest.mark.filterwarnings("error")
def test_the_model_predicts_on_raw_frames_and_refits(scan, frame):
    frame.loc[5, "income"] = np.nan
    scanned = scan(frame, "y", standardize=True)
    ridge = Ridge().fit(scanned.X, frame.y)
    model = pickle.loads(pickle.dumps(with_encoder(scanned.encoding, ridge)))
    expected = ridge.predict(scanned.X)
    np.testing.assert_allclose(model.predict(frame[frame.columns[::-1]].assign(extra="x")), expected)
    np.testing.assert_allclose(clone(model).fit(frame, frame.y).predict(pl.from_pandas(frame)), expected)
    novel = pd.DataFrame({"age": [None], "income": [frame.income.mean()], "city": ["Lima"]})
    np.testing.assert_allclose(model.predict(novel), ridge.intercept_)
    assert tuple(model[:-1].get_feature_names_out()) == scanned.encoding.feature_names


@pytest.mark.filterwarnings("error")
def test_plain_numbers_keep_the_bare_estimator(scan, frame):
    scanned = scan(frame, "y", exclude="city")
    ridge = Ridge().fit(scanned.X, frame.y)
    assert with_encoder(scanned.encoding, ridge) is ridge
    assert ridge.predict(frame[["age", "income"]]).shape == (300,)


def test_merged_encodings_equal_that_of_all_rows(scan, frame):
    frame = frame.sort_values("city").assign(income=lambda rows: rows.income.where(rows.city != "Köln"))
    whole = scan(frame, "y", standardize=True)
    merged = merge_encodings([scan(part, "y", standardize=True).encoding for part in (frame[:50], frame[50:])])
    np.testing.assert_allclose(merged.encode(whole.chunks[0]).X, whole.X, atol=1e-12)
    with pytest.raises(InputError, match="the columns differ"):
        merge_encodings([whole.encoding, scan(frame, "y", exclude="age", standardize=True).encoding])


def test_exposure_turns_counts_into_weighted_rates(scan):
    claims = pd.DataFrame({"x": [1, 2, 3], "years": [0.5, 2, 0], "claims": [1, 3, 0], "w": 2})
    scanned = scan(claims, "claims", exposure="years", sample_weight="w")
    assert (scanned.rows.y.tolist(), scanned.rows.weights.tolist()) == ([2, 1.5, 0], [1, 4, 0])
    assert scanned.encoding.feature_names == ("x",)
    for years, fault in [(0, "zero, but the target is not"), (-1, "negative"), (None, "missing")]:
        with pytest.raises(InputError, match=f"row 1: the exposure 'years' is {fault}"):
            scan(claims.assign(years=[1, years, 1]), "claims", exposure="years")


def test_a_target_that_is_only_carried_is_dropped_on_request(scan):
    assert scan(SMALL, "kind", needs_target=False).rows.weights.tolist() == [1, 1, 1, 1]
    assert scan(SMALL, "kind", needs_target=False, drop_missing_target=True).rows.weights.tolist() == [1, 1, 0, 1]


def test_a_newer_encoding_is_refused():
    with pytest.raises(StoreError, match="upgrade"):
        restore_encoding({"kind": "table", "version": 3})


@pytest.mark.parametrize("chunk_rows", [None, 7])
def test_a_row_with_nothing_but_unused_columns_is_empty(scan, frame, chunk_rows):
    frame = frame.mask(frame.index.to_series().isin([5, 50]), axis=0).assign(day=pd.date_range("2020", periods=300))
    with pytest.raises(InputError, match=r"^column 'day' is a timestamp.*\(--exclude day\)$"):
        scan(frame, target="y", chunk_rows=chunk_rows)
    weights = scan(frame, target="y", exclude="day", chunk_rows=chunk_rows).rows.weights
    assert np.flatnonzero(weights == 0).tolist() == [5, 50]
    frame.loc[50, "age"] = 30
    for exclude in ([], ["day"]):
        with pytest.raises(InputError, match="drop_missing_target"):
            scan(frame, target="y", exclude=exclude, chunk_rows=chunk_rows)
