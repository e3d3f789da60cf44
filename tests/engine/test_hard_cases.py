"""A result is right, or it says that it is not: seeded hard cases, each far larger than its pool."""

import warnings
from itertools import product

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import linear_model as lm
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import dask_coreset as dc
from dask_coreset.core.batch import Batch
from dask_coreset.problems.capabilities import fresh_fit

GROUPS = 4


def log_loss(X, y, query):
    return np.logaddexp(0, (1 - 2 * y) * (X @ query[:-1] + query[-1]))


def pseudo_huber(X, y, query):
    return np.hypot(1, X @ query[:-1] + query[-1] - y) - 1


def absolute(X, y, query):
    return np.abs(X @ query[:-1] + query[-1] - y)


# Each has a problem, or a bare loss, and its kind of target.
PROBLEMS = {
    "linear": ("linear", "real"),
    "ridge": ("ridge", "real"),
    "lasso": (lm.Lasso(0.01), "real"),
    "elastic_net": (lm.ElasticNet(0.01), "real"),
    "huber": ("huber", "real"),
    "quantile": (lm.QuantileRegressor(quantile=0.8, alpha=0), "real"),
    "svr": ("svr", "real"),
    "poisson": (lm.PoissonRegressor(alpha=1e-5), "count"),
    "gamma": (lm.GammaRegressor(alpha=0), "positive"),
    "tweedie": (lm.TweedieRegressor(power=1.5, alpha=1e-4), "count"),
    "logistic": ("logistic", "binary"),
    "softmax": ("logistic", "classes"),
    "l1_logistic": ("l1_logistic", "binary"),
    "svm": ("svm", "binary"),
    "squared_hinge": ("squared_hinge", "classes"),
    "ridge_classifier": (lm.RidgeClassifier(), "classes"),
    "pipeline": (make_pipeline(StandardScaler(), lm.LogisticRegression(C=0.01)), "binary"),
    "pca": (PCA(2), None),
    "svd": (TruncatedSVD(2), None),
    "kmeans": (KMeans(GROUPS), "groups"),
    "kmedian": (dc.KMedian(GROUPS), "groups"),
    "gaussian_mixture": (GaussianMixture(GROUPS), "groups"),
    "bare_log_loss": (log_loss, "binary"),
    "bare_pseudo_huber": (pseudo_huber, "real"),
    "bare_absolute": (absolute, "real"),
}
TRAPS = ("rare", "tails", "weights", "sorted", "all")
CASES = [
    *((name, trap, seed, 20_000, 2000) for name, trap, seed in product(PROBLEMS, TRAPS, range(2))),
    *((name, "all", 2, 70_000, None) for name in ("linear", "logistic", "poisson", "svm", "pca", "kmeans")),
]


def make(kind, trap, seed, rows):
    rng = np.random.default_rng([seed, TRAPS.index(trap)])
    has = {name: trap in (name, "all") for name in TRAPS}
    X = rng.standard_t(2.5, (rows, 4)) if has["tails"] else rng.normal(size=(rows, 4))
    X = X @ (np.eye(4) + 0.3 * rng.normal(size=(4, 4)))
    z = np.arcsinh(X) @ rng.normal(size=4) / 2
    if kind == "groups":  # what is rare is a small group, far away
        shares = np.array([0.5, 0.3, 0.2, 0.002 if has["rare"] else 0.1])
        centres = rng.normal(size=(GROUPS, 4)) * np.array([[6], [6], [6], [60 if has["rare"] else 6]])
        X += centres[rng.choice(GROUPS, rows, p=shares / shares.sum())]
    elif has["rare"]:
        dummies = np.zeros((rows, 3))
        for column in range(3):
            dummies[rng.choice(rows, 16, replace=False), column] = 100 if kind is None else 1
        X, z = np.c_[X, dummies], z + dummies @ [1.5, -1, 1]
    y = {
        "real": lambda: z + rng.standard_t(3 if has["tails"] else 30, rows),
        "count": lambda: rng.poisson(np.exp(z)).astype(float),
        "positive": lambda: rng.gamma(2, np.exp(z)),
        "binary": lambda: (z + rng.logistic(size=rows) > 0.5).astype(int),
        "classes": lambda: np.digitize(z + rng.logistic(size=rows), [-1, 1.5]),
    }.get(kind, lambda: None)()
    weights = np.ceil(rng.lognormal(0, 1.5, rows)) if has["weights"] else np.ones(rows)
    order = np.argsort(X[:, 0] if y is None else y) if has["sorted"] else np.arange(rows)
    return X[order], None if y is None else y[order], weights[order]


def independent_optimum(name, X, weights):
    """The lowest objective that scikit-learn's own searches, and Weiszfeld's steps from theirs, reach."""
    fits = [KMeans(GROUPS, n_init=2, random_state=seed).fit(X, sample_weight=weights) for seed in range(3)]
    if name == "kmeans":
        return min(fit.inertia_ for fit in fits)
    if name == "gaussian_mixture":
        rows = X.repeat(weights.astype(int), axis=0)
        start = min(fits, key=lambda fit: fit.inertia_).cluster_centers_
        mixture = GaussianMixture(GROUPS, means_init=start, tol=1e-4, random_state=0).fit(rows)
        return -weights @ mixture.score_samples(X)
    values = []
    for centres in (fit.cluster_centers_ + 1e-3 for fit in fits):
        for _ in range(30):
            lengths = cdist(X, centres)
            pulls = (lengths == lengths.min(axis=1, keepdims=True)) * weights[:, None] / (lengths + 1e-9)
            centres = pulls.T @ X / pulls.sum(axis=0)[:, None]
        values.append(weights @ cdist(X, centres).min(axis=1))
    return min(values)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "trap", "seed", "rows", "pool_rows"), CASES)
def test_the_reported_errors_are_honest(name, trap, seed, rows, pool_rows):
    problem, kind = PROBLEMS[name]
    X, y, weights = make(kind, trap, seed, rows)
    if name.startswith("bare"):
        problem = dc.Problem(problem, initial=np.zeros(X.shape[1] + 1))
    options = {"size": 300, "pool_rows": pool_rows, "chunk_rows": rows // 5, "random_state": seed}
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        coreset = dc.build(X, y, problem=problem, sample_weight=weights, **options)
        objective, everything, rng = coreset.objective, Batch.of(X, y, weights), np.random.default_rng(0)
        queries = coreset.solution, fresh_fit(objective, coreset.prepared, coreset.settings.seed)
        values = [objective.value(everything, query) for query in queries]
        # tests/problems holds these solvers to scikit-learn's.
        best = objective.value(everything, objective.solve(everything, rng, coreset.solution))
        best = min(best, *values, independent_optimum(name, X, weights) if kind == "groups" else np.inf)
        if name == "bare_absolute":  # a numerical solver can stall at a kink
            median = dc.build(X, y, problem=lm.QuantileRegressor(alpha=0), sample_weight=weights, size=rows)
            best = min(best, objective.value(everything, median.solution))
    assert coreset.history[-1].rows < rows / 2
    tolerance = objective.traits.tolerance
    for value, reported, allowed in zip(
        values, (coreset.error, coreset.refit_error), (tolerance.excess, tolerance.refit_excess), strict=True
    ):
        true = objective.excess(value, best)
        assert true <= max(10 * reported, 1e-6)
        assert coreset.shortfalls or (reported <= allowed and true <= 10 * allowed)
