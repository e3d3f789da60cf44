"""Every built-in problem as a case for one battery of tests."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from sklearn import linear_model as lm
from sklearn import svm
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from dask_coreset.core.batch import Batch
from dask_coreset.core.facts import Facts
from dask_coreset.problems import resolve
from dask_coreset.problems.capabilities import search
from dask_coreset.problems.clustering.kmedian import KMedian


@dataclass(frozen=True)
class Case:
    estimator: Any
    target: str | None
    shape: str = "smooth"  # or "kinked", or "local" for one with local optima

    def data(self, rows=300, seed=0):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(rows, 4)) @ (np.diag([2.0, 1.5, 1.0, 0.5]) + 0.2) + 0.3
        z = X @ [0.4, -0.5, 0.0, 0.3] + 0.2
        noisy = z + rng.logistic(size=rows)
        if self.shape == "local":
            X += 8 * np.eye(4)[rng.integers(3, size=rows)]
        targets = {
            None: None,
            "real": noisy,
            "count": rng.poisson(np.exp(z)).astype(float),
            "positive": rng.gamma(3, np.exp(z)),
            "binary": np.array(["no", "yes"], object)[(noisy > 0.8).astype(int)],
            "classes": np.array([3, 5, 9])[np.digitize(noisy, [-1, 0.8])],
        }
        return X, targets[self.target], rng.integers(1, 4, rows).astype(float)

    def bound(self, X, y, weights):
        """The objective and the prepared rows."""
        objective = resolve(self.estimator)
        if not objective.classifies:
            return objective.bind(Facts(X.shape[1], weights.sum(keepdims=True))), Batch.of(X, y, weights)
        classes, codes = np.unique(y, return_inverse=True)
        return objective.bind(Facts(X.shape[1], np.bincount(codes, weights), classes)), Batch.of(X, codes, weights)

    def solved(self, X, y, weights):
        objective, batch = self.bound(X, y, weights)
        rng = np.random.default_rng(0)
        return objective, batch, search(objective, batch, rng)

    def with_parameters(self, **parameters):
        return Case(clone(self.estimator).set_params(**parameters), self.target, self.shape)


# Tolerances and solvers are for scikit-learn's own fits, which the battery compares with.
TIGHT = {"tol": 1e-10, "max_iter": 100_000}
SLOW_SGD = {
    "tol": None,
    "max_iter": 1500,
    "learning_rate": "invscaling",
    "eta0": 0.03,
    "power_t": 0.45,
    "random_state": 0,
}
CASES = {
    "linear": Case(lm.LinearRegression(), "real"),
    "linear-through-origin": Case(lm.LinearRegression(fit_intercept=False), "real"),
    "ridge": Case(lm.Ridge(alpha=50), "real"),
    "lasso": Case(lm.Lasso(alpha=0.2, **TIGHT), "real"),
    "elastic-net": Case(lm.ElasticNet(alpha=0.3, l1_ratio=0.4, **TIGHT), "real"),
    "huber": Case(lm.HuberRegressor(alpha=20, **TIGHT), "real"),
    "quantile": Case(lm.QuantileRegressor(quantile=0.8, alpha=0), "real", "kinked"),
    "quantile-l1": Case(lm.QuantileRegressor(alpha=0.05), "real", "kinked"),
    "svr": Case(svm.SVR(kernel="linear", C=0.05, epsilon=0.3, tol=1e-5), "real", "kinked"),
    "linear-svr": Case(svm.LinearSVR(C=0.05, intercept_scaling=2, random_state=0, **TIGHT), "real", "kinked"),
    "linear-svr-squared": Case(
        svm.LinearSVR(C=0.01, epsilon=0.5, loss="squared_epsilon_insensitive", random_state=0, **TIGHT), "real"
    ),
    "poisson": Case(lm.PoissonRegressor(alpha=0.2, **TIGHT), "count"),
    "gamma": Case(lm.GammaRegressor(alpha=0.2, **TIGHT), "positive"),
    "tweedie": Case(lm.TweedieRegressor(power=1.4, alpha=0.2, **TIGHT), "count"),
    "tweedie-normal": Case(lm.TweedieRegressor(alpha=0.2, **TIGHT), "real"),
    "tweedie-normal-log": Case(lm.TweedieRegressor(link="log", alpha=0.2, **TIGHT), "count"),
    "inverse-gaussian": Case(lm.TweedieRegressor(power=3, alpha=0.01, **TIGHT), "positive"),
    "sgd-squares": Case(lm.SGDRegressor(alpha=0.5, **SLOW_SGD), "real"),
    "sgd-huber": Case(lm.SGDRegressor("huber", epsilon=0.5, alpha=0.1, penalty="elasticnet", **SLOW_SGD), "real"),
    "logistic": Case(lm.LogisticRegression(C=0.05, **TIGHT), "binary"),
    "softmax": Case(lm.LogisticRegression(C=0.05, **TIGHT), "classes"),
    "l1-logistic": Case(lm.LogisticRegression(C=0.03, l1_ratio=1, solver="saga", random_state=0, **TIGHT), "binary"),
    "l1-liblinear": Case(
        lm.LogisticRegression(C=0.03, l1_ratio=1, solver="liblinear", intercept_scaling=2, tol=1e-7), "binary"
    ),
    "elastic-softmax": Case(
        lm.LogisticRegression(C=0.03, l1_ratio=0.7, solver="saga", random_state=0, **TIGHT), "classes"
    ),
    "svm": Case(svm.SVC(kernel="linear", C=0.05, tol=1e-5), "binary", "kinked"),
    "svm-pairs": Case(svm.SVC(kernel="linear", C=0.05, tol=1e-5), "classes", "kinked"),
    "hinge": Case(svm.LinearSVC(C=0.05, loss="hinge", random_state=0, **TIGHT), "binary", "kinked"),
    "squared-hinge": Case(svm.LinearSVC(C=0.01, **TIGHT), "classes"),
    "l1-squared-hinge": Case(svm.LinearSVC(C=0.01, penalty="l1", tol=1e-7, random_state=0), "binary"),
    "ridge-classifier": Case(lm.RidgeClassifier(alpha=50), "classes"),
    "sgd-logistic": Case(lm.SGDClassifier("log_loss", alpha=0.1, **SLOW_SGD), "classes"),
    "pca": Case(PCA(2), None),
    "svd": Case(TruncatedSVD(2, algorithm="arpack", random_state=0), None),
    "kmeans": Case(KMeans(3, n_init=5, tol=0, random_state=0), None, "local"),
    "kmedian": Case(KMedian(3, random_state=0), None, "local"),
    **{
        f"mixture-{kind}": Case(
            GaussianMixture(3, covariance_type=kind, n_init=2, random_state=0, **TIGHT), None, "local"
        )
        for kind in ("full", "tied", "diag", "spherical")
    },
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture(params=[name for name, case in CASES.items() if "class_weight" in case.estimator.get_params()])
def classifier(request):
    return CASES[request.param]


@pytest.fixture(params=[name for name, case in CASES.items() if case.target is not None])
def linear(request):
    return CASES[request.param]


@pytest.fixture
def cases():
    return CASES


@pytest.fixture(autouse=True, scope="package")
def one_thread():
    with threadpool_limits(1):
        yield
