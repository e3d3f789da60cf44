from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge

import dask_coreset as dc
from dask_coreset.problems.registry import NAMES, resolve
from dask_coreset.results import saving
from dask_coreset.results.saving import to_bytes
from dask_coreset.store import saved

KEPT = Path(__file__).parent / "formats"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "coreset.parquet"


def from_bytes(content, name):
    return dc.Coreset(**vars(saving.from_bytes(content, name)))


def assert_same(loaded, coreset):
    assert sparse.issparse(loaded.X) == sparse.issparse(coreset.X) and loaded.X.dtype == coreset.X.dtype
    assert abs(loaded.X - coreset.X).max() == 0
    for name in ("y", "weights", "indices", "solution", "queries"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(coreset, name), strict=True)
    for name in ("settings", "history", "input_rows", "passes", "error", "shortfalls", "provenance"):
        assert getattr(loaded, name) == getattr(coreset, name)
    pd.testing.assert_frame_equal(loaded.to_frame(), coreset.to_frame())


def test_a_table_comes_back_with_a_working_model(frame, of_frame, path):
    coreset = replace(of_frame, provenance={"shard": [0, 2]}, shortfalls=("a reason",))
    coreset.save(path)
    loaded = dc.load(path)
    assert_same(loaded, coreset)
    np.testing.assert_array_equal(loaded.model.predict_proba(frame), coreset.model.predict_proba(frame))


@pytest.mark.parametrize(
    ("problem", "features", "target"),
    [
        ("logistic", lambda X: X, lambda y: y),
        ("logistic", np.float32, lambda y: y == "yes"),
        ("logistic", lambda X: X, lambda y: y.astype(object)),
        ("logistic", lambda X: sparse.csr_array(X * (X > 0)), lambda y: np.where(y == "yes", -1, 1)),
        ("logistic", lambda X: sparse.hstack([X, sparse.csr_array((len(X), 3000))], "csr"), lambda y: y),
        (Ridge(alpha=3), lambda X: X, lambda y: np.arange(len(y)) / 7),
    ],
    ids=["text labels", "float32", "objects", "sparse", "wide", "ridge"],
)
def test_arrays_come_back_with_a_working_model(arrays, path, problem, features, target):
    X, y = features(arrays[0][:50]), target(arrays[1][:50])
    coreset = dc.build(X, y, problem=problem, size=50, random_state=0)
    coreset.save(path)
    assert_same(dc.load(path), coreset)
    np.testing.assert_array_equal(dc.load(path).model.predict(X), coreset.model.predict(X))


@pytest.mark.parametrize("name", NAMES)
def test_every_named_problem_comes_back(arrays, name):
    X, objective = arrays[0][:50], resolve(name)
    y = arrays[1][:50] if objective.classifies else np.exp(X[:, 0]) if objective.needs_target else None
    coreset = dc.build(X, y, problem=name, size=50, random_state=0)
    loaded = from_bytes(to_bytes(coreset), name)
    assert_same(loaded, coreset)
    use = "predict" if hasattr(coreset.model, "predict") else "transform"
    np.testing.assert_array_equal(getattr(loaded.model, use)(X), getattr(coreset.model, use)(X))


def test_any_parquet_reader_sees_the_frame_and_no_other_rows(of_frame, path):
    of_frame.save(path)
    pd.testing.assert_frame_equal(pd.read_parquet(path), of_frame.to_table().to_pandas(), check_exact=True)
    pd.testing.assert_frame_equal(dc.load(path).influential(20), of_frame.influential(20)[["coreset_row", "loss"]])


def test_columns_of_rarer_types_come_back(frame, path):
    days = np.arange(20)
    rare = {"bin": pd.cut(days, 3), "day": pd.period_range("2020", periods=20, freq="D"), "list": [[1, 2]] * 20}
    table = frame[:20].assign(**rare, wait=pd.to_timedelta(days, "s"))
    dc.build(table, target="label", features=["a"], problem="logistic").save(path)
    loaded = dc.load(path).to_frame()
    assert all(list(map(str, loaded[name])) == list(map(str, table[name])) for name in ("bin", "day", "wait"))
    assert list(loaded["list"][0]) == [1, 2]

    dc.build(table.assign(empty=[{}] * 20), target="label", features=["a"], problem="logistic").save(path)
    assert set(dc.load(path).to_frame()["empty"]) == {"{}"}  # as text, since Parquet lacks the type


def test_a_loaded_coreset_saves_again(of_frame):
    once = from_bytes(to_bytes(of_frame), "once")
    assert_same(from_bytes(to_bytes(once), "twice"), of_frame)


def test_load_takes_a_store_and_a_url(arrays, tmp_path):
    coreset = dc.build(*arrays, problem="logistic", size=30, store=tmp_path / "run.zarr", random_state=0)
    assert_same(dc.load(tmp_path / "run.zarr"), coreset)
    coreset.save(url := f"memory://{tmp_path.name}/coreset.parquet")
    assert_same(dc.load(url), coreset)


def squared_error(X, y, query):
    return (X @ query - y) ** 2


def test_an_own_problem_keeps_its_array_query_and_needs_its_code_for_losses(arrays, path):
    X, y = arrays[0][:50], arrays[0][:50, 0] ** 2
    problem = dc.Problem(squared_error, initial=np.zeros(4))
    coreset = replace(dc.build(X, y, problem=problem, size=50), ranking=None)
    coreset.save(path)

    np.testing.assert_array_equal(dc.load(path).model, coreset.model)
    with pytest.raises(dc.InputError, match=r"load\(path, problem="):
        dc.load(path).influential(1)
    pd.testing.assert_frame_equal(dc.load(path, problem=problem).influential(3), coreset.influential(3))


def test_a_query_that_is_an_object_is_solved_for_again(arrays, path):
    problem = dc.Problem(
        lambda X, y, query: (y - query["mean"]) ** 2, solve=lambda X, y, w: {"mean": np.average(y, weights=w)}
    )
    dc.build(arrays[0][:50], np.arange(50.0), problem=problem, size=50).save(path)

    with pytest.raises(dc.InputError, match=r"load\(path, problem="):
        _ = dc.load(path).model
    dc.load(path).save(path)
    assert dc.load(path, problem=problem).model == {"mean": 24.5}


def test_a_forest_is_fitted_again(arrays, path):
    X, y = arrays[0][:50], arrays[1][:50]
    coreset = dc.build(X, y, problem=RandomForestClassifier(3, random_state=0), size=50, random_state=0)
    coreset.save(path)
    np.testing.assert_array_equal(dc.load(path).model.predict_proba(X), coreset.model.predict_proba(X))


def test_another_problem_is_refused(of_arrays, path):
    of_arrays.save(path)
    with pytest.raises(dc.InputError, match="was built for"):
        dc.load(path, problem="svm")


def test_what_is_no_coreset_is_refused_by_name(of_arrays, tmp_path):
    of_arrays.save(tmp_path / "text.csv")
    of_arrays.to_frame().to_parquet(tmp_path / "plain.parquet")
    (tmp_path / "folder").mkdir()
    faults = {"text.csv": "not a saved", "plain.parquet": "not a saved", "folder": "no finished", "gone": "not exist"}
    for name, fault in faults.items():
        with pytest.raises(dc.StoreError, match=f"{name} .*{fault}"):
            dc.load(tmp_path / name)


def test_damage_is_refused_or_harmless(of_arrays):
    content = to_bytes(of_arrays)
    with pytest.raises(dc.StoreError, match="damaged"):
        from_bytes(content[:-20], "file")
    refused = 0
    for position in np.random.default_rng(0).integers(len(content), size=150):
        damaged = bytearray(content)
        damaged[position] ^= 1
        try:
            assert_same(from_bytes(bytes(damaged), "file"), of_arrays)
        except dc.StoreError:
            refused += 1
    assert refused > 100


def test_edited_rows_are_refused(of_arrays, path):
    of_arrays.save(path)
    footer = pq.read_metadata(path).metadata
    pq.write_table(pq.read_table(path).slice(1).replace_schema_metadata(footer), path, store_schema=True)
    with pytest.raises(dc.StoreError, match="changed after it was saved"):
        dc.load(path)


def test_a_later_format_asks_for_an_upgrade(of_arrays, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(saved, "FORMAT_VERSION", saved.FORMAT_VERSION + 1)
        content = to_bytes(of_arrays)
    with pytest.raises(dc.StoreError, match="upgrade"):
        from_bytes(content, "file")


@pytest.mark.parametrize("version", range(1, saved.FORMAT_VERSION + 1))
@pytest.mark.parametrize("kind", ["table", "arrays"])
def test_files_of_every_format_still_open(kind, version):
    """Each file holds 40 of 400 rows, and a model that has the data's own rule: yes where the first column is high."""
    coreset = dc.load(KEPT / f"{kind}-{version}.parquet")
    rows = pd.DataFrame({"a": [-3.0, 3.0], "b": [None, 0.0], "kind": ["red", "unseen"]})
    assert list(coreset.model.predict(rows if kind == "table" else [[-3, 0], [3, 0]])) == ["no", "yes"]
    assert len(coreset) <= 40 and coreset.weights.sum() == pytest.approx(400)
    refitted = coreset.objective.solve(coreset.prepared, np.random.default_rng(0))
    np.testing.assert_allclose(refitted, coreset.solution, atol=1e-4)
