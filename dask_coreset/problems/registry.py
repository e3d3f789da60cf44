"""From what users pass as `problem` to an objective. Modules load on first use, since scikit-learn's are slow to."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.base import clone

from dask_coreset.core.errors import InputError
from dask_coreset.core.facts import Facts
from dask_coreset.core.settings import check_count
from dask_coreset.problems.base import Objective
from dask_coreset.problems.custom import Problem
from dask_coreset.problems.custom.objective import ProblemObjective
from dask_coreset.problems.fingerprint import fingerprint
from dask_coreset.problems.linear.objective import LinearObjective
from dask_coreset.problems.parameters import public_name, restore_estimator

_LINEAR = "sklearn.linear_model"
_KMEDIAN = "dask_coreset.problems.clustering.kmedian.KMedian"

NAMES: dict[str, tuple[str, dict[str, Any]]] = {
    "linear": (f"{_LINEAR}.LinearRegression", {}),
    "ridge": (f"{_LINEAR}.Ridge", {}),
    "lasso": (f"{_LINEAR}.Lasso", {}),
    "elastic_net": (f"{_LINEAR}.ElasticNet", {}),
    "huber": (f"{_LINEAR}.HuberRegressor", {}),
    "quantile": (f"{_LINEAR}.QuantileRegressor", {}),
    "svr": ("sklearn.svm.SVR", {"kernel": "linear"}),
    "poisson": (f"{_LINEAR}.PoissonRegressor", {}),
    "gamma": (f"{_LINEAR}.GammaRegressor", {}),
    "tweedie": (f"{_LINEAR}.TweedieRegressor", {"power": 1.5}),
    "logistic": (f"{_LINEAR}.LogisticRegression", {}),
    "l1_logistic": (f"{_LINEAR}.LogisticRegression", {"l1_ratio": 1.0, "solver": "saga"}),
    "svm": ("sklearn.svm.SVC", {"kernel": "linear"}),
    "squared_hinge": ("sklearn.svm.LinearSVC", {}),
    "kmeans": ("sklearn.cluster.KMeans", {}),
    "kmedian": (_KMEDIAN, {}),
    "gaussian_mixture": ("sklearn.mixture.GaussianMixture", {}),
    "pca": ("sklearn.decomposition.PCA", {}),
    "svd": ("sklearn.decomposition.TruncatedSVD", {}),
}


def _load(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name)


def _ours(path: str) -> Any:
    return _load(f"{__package__}.{path}")


def _linear(declare: str, shell: str | None = None, **options: Any) -> Callable[[Any], Objective]:
    def make(estimator: Any) -> Objective:
        form = partial(_ours(f"linear.{declare}"), **options)
        form(estimator, Facts(1, np.ones(2)))  # refuses a parameter before any data is read
        return LinearObjective(estimator=estimator, declare=form, shell=_ours(f"linear.{shell}") if shell else None)

    return make


def _other(path: str) -> Callable[[Any], Objective]:
    return lambda estimator: _ours(path)(estimator)


def _kmeans(estimator: Any) -> Objective:
    check_count("n_clusters", estimator.n_clusters)
    return _ours("clustering.kmeans.KMeansObjective")(estimator=estimator)


# By exact type: a subclass may have another objective.
OBJECTIVES: dict[str, Callable[[Any], Objective]] = {
    f"{_LINEAR}.LinearRegression": _linear("regressors.least_squares"),
    f"{_LINEAR}.Ridge": _linear("regressors.ridge"),
    f"{_LINEAR}.Lasso": _linear("regressors.elastic_net"),
    f"{_LINEAR}.ElasticNet": _linear("regressors.elastic_net"),
    f"{_LINEAR}.HuberRegressor": _other("linear.huber.huber"),
    f"{_LINEAR}.QuantileRegressor": _linear("regressors.quantile"),
    f"{_LINEAR}.PoissonRegressor": _linear("regressors.glm", "regressors.glm_shell", power=1),
    f"{_LINEAR}.GammaRegressor": _linear("regressors.glm", "regressors.glm_shell", power=2),
    f"{_LINEAR}.TweedieRegressor": _linear("regressors.glm", "regressors.glm_shell"),
    f"{_LINEAR}.SGDRegressor": _linear("regressors.sgd", "regressors.array_intercept"),
    "sklearn.svm.LinearSVR": _linear("regressors.linear_svr", "regressors.array_intercept"),
    "sklearn.svm.SVR": _linear("regressors.svr", "regressors.svr_shell"),
    f"{_LINEAR}.LogisticRegression": _linear("classifiers.logistic"),
    f"{_LINEAR}.RidgeClassifier": _linear("classifiers.ridge", "classifiers.ridge_shell"),
    f"{_LINEAR}.SGDClassifier": _linear("classifiers.sgd"),
    "sklearn.svm.LinearSVC": _linear("classifiers.linear_svc"),
    "sklearn.svm.SVC": _linear("classifiers.svc", "classifiers.svc_shell"),
    "sklearn.cluster.KMeans": _kmeans,
    "sklearn.cluster.MiniBatchKMeans": _kmeans,
    _KMEDIAN: _other("clustering.kmedian.kmedian"),
    "sklearn.mixture.GaussianMixture": _other("clustering.mixture.mixture"),
    "sklearn.decomposition.PCA": _other("subspace.pca"),
    "sklearn.decomposition.TruncatedSVD": _other("subspace.truncated_svd"),
}


def named_estimator(name: str, **parameters: Any) -> Any:
    """The estimator that a problem's name stands for."""
    if name not in NAMES:
        raise InputError(f"unknown problem {name!r}; the names are {', '.join(NAMES)}")
    path, defaults = NAMES[name]
    estimator = _load(path)(**defaults)
    known = estimator.get_params()
    for unknown in parameters.keys() - known.keys():
        raise InputError(f"the problem {name!r} has no parameter {unknown!r}; it has {', '.join(known)}")
    return estimator.set_params(**parameters)


def resolve(problem: Any, **parameters: Any) -> Objective:
    """The unbound objective of an estimator, a `Problem`, or a name with its estimator's parameters."""
    if isinstance(problem, Objective):
        return problem
    if isinstance(problem, Problem):
        own = ProblemObjective(problem=problem, fingerprint=fingerprint(vars(problem)))
        return (
            _ours("estimator.blackbox.black_box")(clone(problem.solve), own) if hasattr(problem.solve, "fit") else own
        )
    if isinstance(problem, str):
        problem = named_estimator(problem, **parameters)
    if isinstance(problem, type) or not (hasattr(problem, "fit") and hasattr(problem, "get_params")):
        hint = "; wrap a loss function as Problem(loss, initial=...)" if callable(problem) else ""
        hint = f"; pass an instance, {problem.__name__}()" if isinstance(problem, type) else hint
        raise InputError(f"problem must be a name, a scikit-learn estimator or a Problem, got {problem!r}{hint}")
    if _is_built_in(problem):
        return OBJECTIVES[public_name(type(problem))](clone(problem))
    last = _ours("estimator.fitting.split_pipeline")(problem)[1]
    if _is_built_in(last):
        return _ours("estimator.pipeline.PipelineObjective")(estimator=clone(problem), last=resolve(last))
    return _ours("estimator.blackbox.black_box")(clone(problem))


def _is_built_in(estimator: Any) -> bool:
    return public_name(type(estimator)) in OBJECTIVES and getattr(estimator, "kernel", "linear") == "linear"


def restore(description: dict[str, Any]) -> Objective:
    """The unbound objective that `Objective.describe` described."""
    if "estimator" not in description:
        raise InputError("the coreset was built with your own Problem, which a file cannot hold; pass it as problem=")
    return resolve(restore_estimator(description))
