"""Dask collections keep their rows paired, whatever order they come in."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import dask_coreset as dc

ROWS = 3000
TABLE = pd.DataFrame({"id": range(ROWS), "a": np.arange(ROWS) / 7, "k": np.arange(ROWS) * 7919 % 50})
TABLE = TABLE.assign(y=2 * TABLE.a, w=1 + TABLE.a)


def anew(part):
    return part.sample(frac=1, random_state=np.random.default_rng())


REORDERED = {
    "merged": lambda rows: rows.merge(dd.from_pandas(TABLE[["id"]].assign(e=1), 3), on="id"),
    "shuffled": lambda rows: rows.shuffle("id"),
    "sorted": lambda rows: rows.sort_values("k"),
    "indexed": lambda rows: rows.set_index("k"),
    "grouped": lambda rows: rows.groupby("id").max(split_out=3),
    "anew each time": lambda rows: rows.map_partitions(anew),
}
CUTS = {
    "columns": lambda rows: (rows[["a"]], rows.y, rows.w),
    "filtered": lambda rows: (rows[rows.a >= 0][["a"]], rows.y[rows.a >= 0], rows.w.astype("f8")),
    "repartitioned": lambda rows: (rows[["a"]].repartition(npartitions=2), rows.y, rows.w),
    "arrays": lambda rows: (rows[["a"]].values, rows.y.values, rows.w.values),
    "a frame and arrays": lambda rows: (rows[["a"]], rows.y.to_dask_array(lengths=True), rows.w.values),
}


@pytest.mark.filterwarnings("ignore:Dask currently has limited support")
@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("change", REORDERED)
def test_what_is_cut_from_one_collection_stays_paired(fit, change, cut):
    X, y, weights = CUTS[cut](REORDERED[change](dd.from_pandas(TABLE, 5)))
    if change == "anew each time" and "arrays" in cut:  # Dask has given each array a random order of its own
        with pytest.raises(dc.InputError, match=r"cannot be matched (by position|with them); .*persist"):
            fit(X, y, sample_weight=weights)
        return
    coreset = fit(X, y, sample_weight=weights, size=ROWS)
    assert len(np.unique(coreset.X)) == ROWS
    np.testing.assert_array_equal(coreset.y, 2 * coreset.X[:, 0])
    np.testing.assert_array_equal(coreset.weights, 1 + coreset.X[:, 0])


def test_arrays_cut_from_one_random_array_stay_paired(fit):
    rows = da.from_array(TABLE[["a", "y"]].to_numpy(), (500, 2)).map_blocks(np.random.permutation, dtype=float)
    coreset = fit(rows[:, :1], rows[:, 1], size=ROWS)
    np.testing.assert_array_equal(coreset.y, 2 * coreset.X[:, 0])


def test_a_shuffle_gives_the_same_coreset_each_time(fit):
    first, second = (fit(dd.from_pandas(TABLE, 8).shuffle("k"), features=["a"]) for _ in range(2))
    pd.testing.assert_frame_equal(first.to_frame(), second.to_frame())


def test_values_in_memory_are_not_matched_with_shuffled_rows(fit):
    rows = dd.from_pandas(TABLE, 5).shuffle("k")
    with pytest.raises(dc.InputError, match=r"no fixed order.*persist"):
        fit(rows[["a"]], rows.y.compute())
    rows = rows.persist()
    assert fit(rows[["a"]], rows.y.compute()).model.coef_ == pytest.approx([2])


def test_partitions_that_change_their_length_are_refused_where_it_matters(fit):
    rng = np.random.default_rng(0)
    rows = dd.from_map(lambda _: TABLE[: rng.integers(100, ROWS)], range(3), meta=TABLE[:0])
    assert fit(rows[["a"]], rows.y).model.coef_ == pytest.approx([2])
    with pytest.raises(dc.InputError, match="persist the whole collection"):
        fit(rows, features=["a"], chunk_rows=500)


@pytest.mark.parametrize("method", ["calibrated", "caratheodory"])
def test_rows_that_come_in_a_new_order_each_pass_give_a_right_coreset(method):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(20_000, 2)), columns=["a", "b"])
    table["y"] = table.a + rng.logistic(size=len(table)) > 0
    rows = dd.from_pandas(table, 3).map_partitions(anew)
    options = {"method": method, "max_rounds": 4, "pool_rows": 2000, "random_state": 0}
    coreset = dc.build(rows, target="y", problem="logistic", size=100, **options)
    query = coreset.solution if method == "calibrated" else coreset.queries[0]  # at which the loss is matched
    total = np.logaddexp(0, (1 - 2 * table.y) * (table[["a", "b"]] @ query[:2] + query[2])).sum()
    assert coreset.weights @ coreset.objective.losses(coreset.prepared, [query])[:, 0] == pytest.approx(total, rel=1e-4)
    full = LogisticRegression(tol=1e-10).fit(table[["a", "b"]], table.y)
    np.testing.assert_allclose(coreset.model.coef_, full.coef_, atol=0.02)


@pytest.mark.parametrize("persisted", ["X", "y", "both"])
@pytest.mark.parametrize("change", ["merged", "shuffled", "sorted", "indexed", "grouped"])
def test_parts_that_are_persisted_apart_are_paired_or_refused(fit, change, persisted):
    rows = REORDERED[change](dd.from_pandas(TABLE, 5))
    X, y = (
        part.persist() if persisted in (name, "both") else part for name, part in [("X", rows[["a"]]), ("y", rows.y)]
    )
    try:
        assert fit(X, y).model.coef_ == pytest.approx([2])
    except dc.InputError as error:
        assert "cut X, y and the weights from one collection" in str(error)
    rows = rows.persist()
    assert fit(rows[["a"]], rows.y).model.coef_ == pytest.approx([2])


def test_parts_of_an_unshuffled_frame_may_be_persisted_apart(fit):
    rows = dd.from_pandas(TABLE, 5)
    assert fit(rows[["a"]].persist(), rows.y.persist()).model.coef_ == pytest.approx([2])


def test_shards_of_a_collection_in_random_order_do_not_overlap(fit):
    rows = dd.from_pandas(TABLE, 4).map_partitions(anew)
    merged = dc.merge([fit(rows, features=["a"], shard=(number, 2), size=ROWS) for number in range(2)])
    assert sorted(merged.to_frame()["id"]) == list(range(ROWS))
