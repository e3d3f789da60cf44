"""Weighted, repeatable fits of other libraries' estimators."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from dask_coreset.core.batch import Array, Matrix
from dask_coreset.core.errors import CoresetError, InputError
from dask_coreset.core.facts import Facts
from dask_coreset.problems.parameters import balances_weights, class_factors

Steps = tuple[tuple[str, Any], ...]

# Ensembles whose members see other labels than the input's.
_CODES_CLASSES = ("VotingClassifier", "StackingClassifier", "BaggingClassifier")
_SPLITS_CLASSES = ("OneVsRestClassifier", "OneVsOneClassifier", "OutputCodeClassifier")


def split_pipeline(estimator: Any) -> tuple[Steps, Any]:
    """The transformers, and the estimator that ends them."""
    if type(estimator) is not Pipeline:
        return (), estimator
    inner, last = split_pipeline(estimator.steps[-1][1])
    steps = tuple((name, step) for name, step in estimator.steps[:-1] if step is not None and step != "passthrough")
    return (*steps, *((f"{estimator.steps[-1][0]}-{name}", step) for name, step in inner)), last


def join_pipeline(estimator: Any, steps: Steps, last: Any) -> Any:
    """Fitted parts in the place of those of `estimator`."""
    return Pipeline([*steps, (estimator.steps[-1][0], last)]) if type(estimator) is Pipeline else last


def takes_weights(estimator: Any) -> bool:
    if has_fit_parameter(estimator, "sample_weight"):
        return True
    # A meta-estimator hands its keyword arguments on.
    if not any(each.kind is each.VAR_KEYWORD for each in inspect.signature(estimator.fit).parameters.values()):
        return False
    inner = [getattr(estimator, name, None) for name in ("estimator", "regressor")]
    inner = [each for each in inner if each is not None] + [each for _, each in getattr(estimator, "estimators", ())]
    return bool(inner) and all(isinstance(each, str) or takes_weights(each) for each in inner)


def nested_class_weights(estimator: Any, facts: Facts) -> dict[str, Any]:
    """Parameters that give the "balanced" members of an ensemble the class weights that all the rows would."""
    known, changes = estimator.get_params(), {}
    for name, value in known.items():
        if (
            name.endswith("__class_weight")
            and value in ("balanced", "balanced_subsample")
            and facts.classes is not None
        ):
            path = name.split("__")[:-1]
            *holders, member = [estimator, *(known["__".join(path[: depth + 1])] for depth in range(len(path)))]
            kinds = tuple(type(holder).__name__ for holder in holders)
            if any(kind in _SPLITS_CLASSES for kind in kinds) and len(facts.classes) > 2:
                raise InputError(f"{kinds[0]} regroups the classes, so {name}={value!r} cannot be kept; give a dict")
            coded = any(kind in _CODES_CLASSES + _SPLITS_CLASSES for kind in kinds)
            labels = range(len(facts.classes)) if coded else facts.classes.tolist()
            changes[name] = dict(zip(labels, np.ravel(class_factors(member, facts)).tolist(), strict=True))  # type: ignore[arg-type]
    return changes


def plain_fit_fault(estimator: Any) -> str | None:
    """Why the estimator's own `fit` to weighted rows is not its fit to the rows that they stand for, if it is not."""
    last = split_pipeline(estimator)[1]
    known, kind = last.get_params(), type(last).__name__
    if not takes_weights(last):
        return "takes no weights"
    for name, value in known.items():
        member = known.get(name.removesuffix("__class_weight")) if "__" in name else last
        if (
            name.endswith("class_weight")
            and value in ("balanced", "balanced_subsample")
            and not balances_weights(member)
        ):
            return f"resolves class_weight={value!r} by counting rows"
    if kind in ("SGDClassifier", "SGDRegressor") or known.get("solver") in ("sag", "saga"):
        return "takes stochastic steps, which overshoot on large weights"
    if kind == "LinearSVR" and last.loss == "epsilon_insensitive":
        return "stalls on large weights"
    return (
        "works out gamma='scale' without the weights"
        if known.get("gamma") == "scale" and known.get("kernel") != "linear"
        else None
    )


def seeded(estimator: Any, rng: np.random.Generator) -> Any:
    """An unfitted copy that leaves nothing to chance."""
    copy = clone(estimator)
    unset = [name for name, value in copy.get_params().items() if name.endswith("random_state") and value is None]
    return copy.set_params(**{name: int(rng.integers(2**31)) for name in unset})


def fit_steps(steps: Steps, X: Matrix, y: Array | None, weights: Array, rng: np.random.Generator) -> Steps:
    """The transformers, fitted in turn. One that takes no weights sees each row about as often as its weight says."""
    fitted = []
    counts = np.ceil(weights * min(1 / weights.min(), max(len(weights), 20_000) / weights.sum()) - 1e-6).astype(int)
    rows = np.arange(len(weights)).repeat(np.maximum(counts, 1))
    X = as_input(X)
    for name, step in steps:
        step = seeded(step, rng)
        with blamed(step):
            if has_fit_parameter(step, "sample_weight"):
                step.fit(X, y, sample_weight=weights)
            else:
                step.fit(X.iloc[rows] if hasattr(X, "iloc") else X[rows], None if y is None else y[rows])
        fitted.append((name, step))
        X = transform(((name, step),), X) if len(fitted) < len(steps) else X
    return tuple(fitted)


def transform(steps: Steps, X: Matrix) -> Any:
    X = as_input(X)
    for _, step in steps:
        with blamed(step):
            X = step.transform(X if getattr(step, "copy", True) else X.copy())
    return X


def as_input(X: Matrix) -> Matrix:
    """scikit-learn's compiled code takes only 32-bit indices."""
    if not sparse.issparse(X):
        return X
    X = sparse.csr_array(X)
    return sparse.csr_array((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), shape=X.shape)


@contextmanager
def blamed(estimator: Any) -> Iterator[None]:
    try:
        yield
    except (CoresetError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"{type(estimator).__name__} failed on the rows, which it gets as a matrix of numbers with categories "
            f"already encoded: {type(error).__name__}: {error}"
        ) from error
