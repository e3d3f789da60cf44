import numpy as np
import pytest
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.linear_model import Lasso, LogisticRegression, Ridge

import dask_coreset as dc


def test_logistic_coreset_trains_scikit_learns_model(classification):
    X, y = classification(150_000)
    coreset = dc.build(X, y, problem=LogisticRegression(C=0.5), size=100, random_state=0)
    exact = {"C": 0.5, "solver": "newton-cholesky", "tol": 1e-12}
    full = LogisticRegression(**exact).fit(X, y)
    refit = LogisticRegression(**exact).fit(coreset.X, coreset.y, sample_weight=coreset.weights)
    np.testing.assert_allclose(refit.coef_, full.coef_, atol=3e-4)
    np.testing.assert_allclose(coreset.model.coef_, refit.coef_, atol=1e-7)
    assert coreset.passes <= 3 and not coreset.shortfalls


@pytest.mark.parametrize(
    ("problem", "classes", "bound"), [("logistic", 4, 1e-7), ("svm", 2, 1e-5), ("squared_hinge", 3, 1e-7)]
)
def test_passes_reach_the_tolerance_and_estimate_it(classification, excess, problem, classes, bound):
    X, y = classification(40_000, classes=classes)
    coreset = dc.build(X, y, problem=problem, size=150, pool_rows=4000, chunk_rows=7000, random_state=0)
    measured = excess(coreset, X, y)
    assert measured < bound
    assert measured < 30 * coreset.error + 1e-10


def test_least_squares_is_exact_at_every_query():
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(60_000, 5))
    y = X @ rng.normal(size=5) + rng.standard_t(3, len(X))
    coreset = dc.build(X, y, problem="linear", size=28, random_state=0)
    queries = rng.normal(size=(6, 20))
    losses = np.square(np.c_[X, np.ones(len(X))] @ queries - y[:, None])
    np.testing.assert_allclose(coreset.weights @ losses[coreset.indices], losses.sum(axis=0), rtol=1e-10)
    for model in Ridge(alpha=1e4), Lasso(alpha=0.1, tol=1e-12):
        expected = model.fit(X, y).coef_
        np.testing.assert_allclose(model.fit(coreset.X, coreset.y, coreset.weights).coef_, expected, atol=1e-8)
    assert coreset.passes == 2 and not coreset.shortfalls


def test_least_squares_keeps_a_moment_that_two_rows_carry():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=50_000), np.zeros((50_000, 2))]
    X[:5000, 1], X[4998:10_000, 2] = 1, 1
    y = X.sum(axis=1) + rng.normal(size=len(X))
    coreset = dc.build(X, y, problem="linear", size=50, random_state=0)
    np.testing.assert_allclose(coreset.X.T @ (coreset.X * coreset.weights[:, None]), X.T @ X, rtol=1e-8, atol=1e-6)


def test_k_means_on_the_coreset_finds_the_datas_centres():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60_000, 4)) + 3 * rng.normal(size=(5, 4))[rng.choice(5, 60_000, p=[0.5, 0.3, 0.1, 0.09, 0.01])]
    kmeans = KMeans(5, n_init=10, random_state=0)
    coreset = dc.build(X, problem=kmeans, size=200, random_state=0)
    best = kmeans.fit(X).score(X)
    assert kmeans.fit(coreset.X, sample_weight=coreset.weights).score(X) / best - 1 < 1e-3
    assert coreset.model.score(X) / best - 1 < 1e-3


def test_unseen_queries_are_far_closer_than_under_uniform_sampling(classification):
    X, y = classification(30_000)
    rng = np.random.default_rng(1)
    fits = [LogisticRegression().fit(X[rows], y[rows]) for rows in rng.integers(len(X), size=(20, 400))]
    losses = np.logaddexp(0, np.array([fit.decision_function(X) * (1 - 2 * y) for fit in fits]).T)
    coreset = dc.build(X, y, problem="logistic", size=200, random_state=0)
    ours = np.abs(coreset.weights @ losses[coreset.indices] / losses.sum(axis=0) - 1).max()
    uniform = [np.abs(losses[rows].mean(0) / losses.mean(0) - 1).max() for rows in rng.integers(len(X), size=(9, 200))]
    assert ours < np.median(uniform) / 5


@pytest.mark.parametrize("columns", [20, 90])
def test_more_gradient_entries_than_rows_still_beats_a_stratified_sample(classification, excess, columns):
    X, y = classification(4000, columns, classes=6)
    coreset = dc.build(X, y, problem="logistic", size=80, random_state=0)
    sample = excess(
        coreset, X, y, rows=lambda objective, rows: objective.facts.subsample(rows, 80, np.random.default_rng(0))
    )
    assert excess(coreset, X, y) < 0.8 * sample
    assert any("too many to match" in note for note in coreset.shortfalls)


def test_sparse_rows_stay_sparse(excess):
    rng = np.random.default_rng(0)
    X = sparse.random_array((20_000, 40), density=0.1, format="csr", rng=rng)
    y = X @ rng.normal(size=40) + rng.logistic(size=20_000) > 0
    coreset = dc.build(X, y, problem="logistic", size=200, pool_rows=5000, random_state=0)
    assert sparse.issparse(coreset.X)
    assert excess(coreset, X, y) < 1e-7


def test_a_round_limit_is_recorded(classification):
    X, y = classification(20_000)
    coreset = dc.build(X, y, problem="logistic", size=50, pool_rows=300, max_rounds=1, random_state=0)
    assert len(coreset.history) == 1
    assert "limit of 1 rounds" in coreset.shortfalls[0]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_the_estimate_holds_on_very_heavy_tails_with_a_rare_class(seed):
    rng = np.random.default_rng(2)
    X = rng.standard_t(2.5, (1_500_000, 16)) @ (np.eye(16) + 0.5 * rng.normal(size=(16, 16)))
    z = X @ rng.normal(size=16)
    y = 1.3 * z / np.median(np.abs(z)) + rng.logistic(size=len(X)) > 9

    def objective(**options):
        query = dc.build(X, y, problem="logistic", random_state=seed, **options).solution
        return np.logaddexp(0, np.where(y, -1, 1) * (X @ query[:-1] + query[-1])).sum() + query[:-1] @ query[:-1] / 2

    assert objective() / objective(tol=1e-13) - 1 < 3e-7
