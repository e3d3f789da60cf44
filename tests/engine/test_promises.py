"""What always holds, on drawn inputs."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.cluster import KMeans

import dask_coreset as dc
from dask_coreset.core.settings import METHODS


@settings(max_examples=60, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(
    seed=st.integers(0, 10_000),
    rows=st.integers(8, 900),
    columns=st.integers(1, 5),
    size=st.integers(4, 60),
    chunks=st.integers(1, 6),
    problem=st.sampled_from(["logistic", "svm", "linear", "kmeans"]),
    method=st.sampled_from([*METHODS, *["calibrated"] * 6]),
    pool_rows=st.sampled_from([None, 100]),
)
def test_every_coreset(check_promises, seed, rows, columns, size, chunks, problem, method, pool_rows):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(3, (rows, columns)).round(rng.integers(4))
    weights = rng.integers(0, 4, rows).astype(float)
    y = rng.choice(["a", "b", "c"], rows, p=[0.8, 0.19, 0.01])
    y[:3], weights[:3] = ["a", "b", "c"], 1
    if problem in ("linear", "kmeans"):
        y = X[:, 0] + rng.normal(size=rows) if problem == "linear" else None
    options = {"size": size, "method": method, "chunk_rows": -(-rows // chunks), "pool_rows": pool_rows}
    problem = KMeans(3) if problem == "kmeans" else problem
    try:
        coreset = dc.build(X, y, problem=problem, sample_weight=weights, random_state=seed, max_rounds=2, **options)
    except dc.InputError as error:
        assert method != "calibrated" and "smallest size" in str(error)
        return
    check_promises(coreset, X, y, weights)
    if np.count_nonzero(weights) <= size:
        np.testing.assert_array_equal(coreset.indices, np.flatnonzero(weights))
        np.testing.assert_array_equal(coreset.weights, weights[weights > 0])


@pytest.mark.parametrize("problem", ["logistic", "svm", "ridge"])
def test_integer_weights_mean_repeated_rows(classification, problem):
    X, y = classification(3000)
    counts = np.random.default_rng(0).integers(0, 4, len(X))
    weighted = dc.build(X, y, problem=problem, sample_weight=counts, size=100, random_state=0)
    repeated = dc.build(X.repeat(counts, axis=0), y.repeat(counts), problem=problem, size=100, random_state=1)
    assert weighted.weights.sum() == pytest.approx(repeated.weights.sum(), rel=1e-12)
    assert weighted.history[-1].objective == pytest.approx(repeated.history[-1].objective, rel=1e-8)
    np.testing.assert_allclose(weighted.model.coef_, repeated.model.coef_, atol=1e-5)


def test_the_seed_alone_decides(classification):
    import dask

    X, y = classification(20_000)
    options = {"problem": "logistic", "size": 50, "pool_rows": 2000, "chunk_rows": 1500}
    with dask.config.set(num_workers=1):
        first = dc.build(X, y, random_state=3, **options)
    with dask.config.set(num_workers=4):
        again = dc.build(X, y, random_state=3, **options)
    np.testing.assert_array_equal(first.indices, again.indices)
    np.testing.assert_array_equal(first.weights, again.weights)
    assert set(first.indices) != set(dc.build(X, y, random_state=4, **options).indices)


def test_the_loss_matrix_holds_each_querys_losses(classification, tmp_path):
    X, y = classification(20_000)
    store = tmp_path / "run.zarr"
    coreset = dc.build(
        X, y, problem="logistic", size=50, pool_rows=2000, chunk_rows=3000, store=store, tol=1e-12, random_state=0
    )
    queries = np.array(coreset.queries)
    assert len(queries) > 1
    expected = np.logaddexp(0, (1 - 2 * y)[:, None] * (X @ queries[:, :-1].T + queries[:, -1]))
    np.testing.assert_allclose(dc.loss_matrix(store).compute(), expected, rtol=1e-6)
    objectives = expected.sum(axis=0) + 0.5 * np.square(queries[:, :-1]).sum(axis=1)
    np.testing.assert_allclose([entry.objective for entry in coreset.history], objectives, rtol=1e-12)


def test_every_category_keeps_a_row():
    import pandas as pd

    rng = np.random.default_rng(0)
    shops = np.r_[rng.choice(["north", "south"], 40_000), [f"kiosk {number}" for number in range(25)]]
    frame = pd.DataFrame({"shop": shops, "price": rng.normal(size=len(shops)), "sold": rng.random(len(shops)) < 0.3})
    coreset = dc.build(frame, target="sold", problem="logistic", size=40, pool_rows=2000, random_state=0)
    assert set(coreset.to_frame()["shop"]) == set(shops)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.zeros(50)}, "one class"),
        ({"y": np.arange(50) % 7, "size": 5}, "smallest size that works is 7"),
        ({"y": np.linspace(0, 1, 50), "size": 20}, "use a regression problem"),
        ({"y": None, "problem": KMeans(9), "size": 8}, "smallest size that works is 9"),
        ({"data": np.zeros((0, 2)), "y": np.zeros(0)}, "no rows"),
        ({"sample_weight": np.zeros(50)}, "weight zero"),
        ({"y": np.array([1, "a"] * 25, object)}, "types"),
        ({"size": 0}, "size must be"),
        ({"method": "fastest"}, "calibrated, caratheodory"),
        ({"problem": "logit"}, "logistic"),
        ({"random_state": -1}, "random_state"),
        ({"seed": 0}, "did you mean 'random_state'"),
        ({"weight": "w"}, "did you mean 'sample_weight'"),
        ({"alpha": 1}, r"parameter of the problem.*alpha=\.\.\."),
        ({"initial_queries": 3}, "option of the paper's loop"),
        ({"max_round": 3}, "did you mean 'max_rounds'"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    arguments = {"data": np.random.default_rng(0).normal(size=(50, 2)), "y": np.arange(50) % 2, "problem": "logistic"}
    with pytest.raises(dc.InputError, match=message):
        dc.build(**arguments | change)


def test_an_iterator_reports_its_progress(classification):
    calls = []
    dc.build(iter([classification(300), classification(300, seed=1)]), problem="logistic", progress=calls.append)
    assert [call.chunks_done for call in calls] == [1, 2]
