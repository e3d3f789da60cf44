"""A preview of a few chunks saves a read, and is never trusted further than the survey bears out."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import dask_coreset as dc
from dask_coreset.methods import preview

ROWS = 160_000
OPTIONS = {"size": 200, "chunk_rows": ROWS // 40, "random_state": 0}


@pytest.fixture(autouse=True)
def small_data_counts_as_large(monkeypatch):
    monkeypatch.setattr(preview, "LEAST_ROWS", 0)


@pytest.fixture
def frame(classification):
    X, y = classification(ROWS, 4)
    return pd.DataFrame(X, columns=list("abcd")).assign(kind=np.where(X[:, 0] > 1, "high", "low"), y=y)


def test_one_read_gives_the_model_under_a_penalty_that_follows_the_total_weight():
    rng, labels = np.random.default_rng(0), []
    X, weights = rng.normal(size=(ROWS, 4)), np.linspace(0.1, 2, ROWS) ** 4
    y, estimator = rng.poisson(np.exp(X[:, 0] / 2)), PoissonRegressor(alpha=0.5, solver="newton-cholesky", tol=1e-12)
    coreset = dc.build(X, y, sample_weight=weights, problem=estimator, progress=labels.append, **OPTIONS)
    assert coreset.passes == coreset.history[0].passes == 1 and not coreset.shortfalls
    assert {each.label for each in labels} >= {"preview", "survey and round 1"}
    assert coreset.weights.sum() == pytest.approx(weights.sum(), rel=1e-12)
    np.testing.assert_array_equal(coreset.X, X[coreset.indices])
    for model in (coreset.model, coreset.refit()):
        np.testing.assert_allclose(model.coef_, estimator.fit(X, y, weights).coef_, atol=2e-5)


@pytest.mark.filterwarnings("ignore:do not call fit")
def test_one_read_is_exact_for_moments_even_on_sorted_rows():
    X = np.random.default_rng(0).lognormal(size=(ROWS, 30)).cumsum(axis=1)
    X = X[np.argsort(X[:, -1])]
    coreset = dc.build(X, problem=PCA(2), **OPTIONS)
    assert coreset.passes == 1
    np.testing.assert_allclose(coreset.model.components_, PCA(2).fit(X).components_, atol=1e-9)


@pytest.mark.parametrize(
    ("surprise", "passes"), [(None, {1}), ("y", {2, 3}), ("kind", {2}), ("a", {2}), ("order", {1, 2, 3})]
)
def test_what_the_preview_did_not_show_costs_a_read_and_no_accuracy(frame, tmp_path, surprise, passes):
    if surprise == "order":
        frame = frame.sort_values("y", ignore_index=True)
    elif surprise:
        frame.loc[:49, surprise] = {"y": 2, "kind": "new", "a": np.nan}[surprise]
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=OPTIONS["chunk_rows"])
    options = {"target": "y", "problem": "logistic", **OPTIONS}
    coreset = dc.build(tmp_path / "rows.parquet", store=tmp_path / "store", **options)
    assert coreset.passes in passes and not coreset.shortfalls
    np.testing.assert_array_equal(dc.build(tmp_path / "rows.parquet", **options).weights, coreset.weights)

    X = coreset.model[0].transform(frame)
    full = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, frame.y)
    np.testing.assert_allclose(coreset.model.predict_proba(frame), full.predict_proba(X), atol=1e-3)
    totals = dc.loss_matrix(tmp_path / "store").astype(float).sum(axis=0).compute()
    penalties = [coreset.objective.penalty(query) for query in coreset.queries]
    np.testing.assert_allclose(totals + penalties, [line.objective for line in coreset.history], rtol=1e-6)


def test_a_bad_row_outside_the_preview_is_named():
    X = np.random.default_rng(0).normal(size=(ROWS, 2))
    X[77, 1] = np.inf
    with pytest.raises(dc.InputError, match="row 77: the feature in column 1 is infinite"):
        dc.build(X, X[:, 0] > 0, problem="logistic", **OPTIONS)
