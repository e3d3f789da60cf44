"""What the columns mean carries over to outputs, rebuilds, evaluations, merges and reopened streams."""

import os

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import PoissonRegressor

import dask_coreset as dc

pytestmark = pytest.mark.usefixtures("here")
COUNTS = {"target": "claims", "exposure": "years", "problem": PoissonRegressor(alpha=0), "size": 60, "random_state": 0}
LATE = {"target": "late", "problem": "logistic", "size": 60, "random_state": 0}


def policies(seed, rows=4000):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"age": rng.normal(size=rows), "years": rng.uniform(0.05, 1, rows)})
    return table.assign(claims=rng.poisson(table.years * np.exp(table.age / 2)))


def flights(seed, rows=4000):
    rng = np.random.default_rng(seed)
    hour = rng.normal(size=rows)
    return pd.DataFrame({"hour": hour, "w": rng.integers(1, 4, rows), "late": hour + rng.logistic(size=rows) > 1.5})


def rates_model(table, weights=1):
    model = PoissonRegressor(alpha=0, tol=1e-10, solver="newton-cholesky")
    return model.fit(table[["age"]], table.claims / table.years, sample_weight=table.years * weights)


@pytest.mark.parametrize("route", ["build", "stream", "merge", "load", "csv"])
def test_the_output_is_a_weighted_version_of_the_input_with_its_own_exposure(route):
    rows = policies(0)
    coreset = dc.build(iter([rows[:1000], rows[1000:]]) if route == "stream" else rows, **COUNTS)
    if route == "merge":
        coreset = dc.merge([dc.build(half, **COUNTS | {"size": 2000}) for half in (rows[:2000], rows[2000:])], 60)
    coreset.save("c.parquet")
    coreset.save("c.csv")
    table = {"load": dc.load("c.parquet").to_frame(), "csv": pd.read_csv("c.csv")}.get(route, coreset.to_frame())
    np.testing.assert_allclose(rates_model(table, table.coreset_weight).coef_, rates_model(rows).coef_, atol=1e-4)
    np.testing.assert_array_equal(dc.load("c.parquet").weights, coreset.weights)
    assert dc.build("c.parquet", **COUNTS).weights.sum() == pytest.approx(rows.years.sum())


def test_evaluate_reads_the_data_as_the_build_did():
    policies(0).assign(note="é").to_csv("a.txt", sep=" ", index=False, encoding="cp1252")
    dc.build("a.txt", separator=" ", encoding="cp1252", exclude="note", **COUNTS).save("c.parquet")
    policies(0).to_csv("b.csv", index=False)
    for data in ("a.txt", "b.csv", policies(0)):
        evaluation = dc.evaluate("c.parquet", data, queries=2, trials=1, random_state=0)
        assert evaluation.coreset.excess < 1e-6 and not any("scaled" in note for note in evaluation.notes)


def test_coresets_with_and_without_exposure_are_not_merged():
    parts = [
        dc.build(policies(seed), features=["age"], **COUNTS | {"exposure": name})
        for seed, name in enumerate(["years", None])
    ]
    with pytest.raises(dc.InputError, match="exposure is 'years', against None"):
        dc.merge(parts)


@pytest.mark.parametrize("weight", [None, "w"])
def test_a_saved_coreset_keeps_its_weights_beside_plain_files(feed, weight):
    options = {**LATE, "features": ["hour"], "sample_weight": weight}
    os.mkdir("in")
    dc.build(flights(0), **options).save("in/before.parquet")
    flights(1, 500).to_parquet("in/today.parquet")
    rows = pd.concat([flights(0), flights(1, 500)])
    words = ["--problem", "logistic", "--target", "late", "--features", "hour", *(["--weight", "w"] if weight else [])]
    for coreset in (dc.build("in", **options), feed("in", *words)[0]):
        np.testing.assert_allclose(np.bincount(coreset.y, coreset.weights), np.bincount(rows.late, rows.get(weight)))


def test_weights_pass_through_generations_and_never_become_features():
    table = flights(0).drop(columns="w")
    for size in (400, 200, 100, 50):
        coreset = dc.build(table, **LATE | {"size": size})
        table = coreset.to_frame()
        assert coreset.weights.sum() == pytest.approx(4000) and coreset.X.shape[1] == 1
    assert dc.build(table, exclude="coreset_weight", **LATE).weights.sum() == len(table)


def test_a_second_column_of_weights_beside_a_coresets_must_be_settled():
    dc.build(flights(0), exclude="w", **LATE).save("c.parquet")
    with pytest.raises(dc.InputError, match="may or may not include 'w'"):
        dc.build("c.parquet", sample_weight="w", **LATE)
    assert dc.build("c.parquet", sample_weight="coreset_weight", **LATE).weights.sum() == pytest.approx(4000)


@pytest.mark.parametrize(
    "other",
    [
        {"target": "z"},
        {"features": ["x", "z"], "exclude": []},
        {"exclude": ["x"]},
        {"exclude": ["note"]},
        {"standardize": True},
        {"sample_weight": "z"},
        {"categorical": ["x"]},
    ],
)
def test_a_stored_stream_refuses_other_roles_and_remembers_its_own(line, other):
    rows, roles = line(100).assign(z=1.0, note="a"), {"target": "y", "exclude": ["z", "note"]}
    with dc.Stream("linear", 50, store="s", **roles) as stream:
        stream.update(rows)
        with pytest.raises(dc.InputError, match="target='z', but the stream has 'y'"):
            stream.update(rows, target="z")
    with pytest.raises(dc.StoreError, match="other settings"):
        dc.Stream("linear", 50, store="s", **roles | other)
    for same in (roles, {"features": ["x"]}, {}):
        with dc.Stream("linear", 50, store="s", **same) as stream:
            stream.update(rows.drop(columns="note"))
            assert stream.coreset().model.coef_ == pytest.approx([2], abs=0.01)


def test_rows_that_are_all_empty_are_called_so():
    with pytest.raises(dc.InputError, match=r"^every row is empty$"):
        dc.build(pd.DataFrame({"x": [np.nan] * 20}), problem="kmeans")


@pytest.mark.parametrize("change", [{"target": 0}, {"target": 2, "features": [1]}, {"target": 2, "exclude": [1]}])
def test_a_stored_stream_of_matrices_keeps_its_columns_roles(change):
    rows = flights(0).to_numpy(float)
    with dc.Stream("linear", 50, target=2, store="store") as stream:
        stream.update(rows)
    with pytest.raises(dc.StoreError, match="other settings"):
        dc.Stream("linear", 50, store="store", **change)
    with dc.Stream("linear", 50, target=2, store="store") as stream:
        stream.update(rows)
        assert stream.coreset().weights.sum() == pytest.approx(8000)


def test_a_matrix_that_holds_its_target_may_follow_arrays_apart():
    rows = flights(0).to_numpy(float)
    with dc.Stream("linear", 50, store="store") as stream:
        stream.update(rows[:, :2], rows[:, 2])
    with dc.Stream("linear", 50, target=2, store="store") as stream:
        stream.update(rows)
        expected = np.linalg.lstsq(np.column_stack([rows[:, :2], np.ones(4000)]), rows[:, 2])[0]
        np.testing.assert_allclose(stream.coreset().model.coef_, expected[:2], rtol=1e-6)


def test_a_stream_refuses_a_series_of_another_name():
    rows, stream = flights(0), dc.Stream("linear", 50)
    stream.update(rows[["hour"]], rows.late)
    with pytest.raises(dc.InputError, match="y is named 'w', but the stream's target is 'late'"):
        stream.update(rows[["hour"]], rows.w)
