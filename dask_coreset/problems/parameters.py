"""Objectives that a scikit-learn estimator defines, and that estimator as JSON."""

from __future__ import annotations

import inspect
from collections.abc import Collection
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import sklearn
from sklearn.base import BaseEstimator

from dask_coreset.core.batch import Array
from dask_coreset.core.errors import InputError, TooFewRowsError
from dask_coreset.core.facts import Facts
from dask_coreset.problems.base import Objective
from dask_coreset.problems.fingerprint import fingerprint

# Files and stores name a class by the place that it had in the first release.
_MOVED = {"dask_coreset.problems.unsupervised.kmedian.KMedian": "dask_coreset.problems.clustering.kmedian.KMedian"}


@dataclass(frozen=True, eq=False, kw_only=True)
class EstimatorObjective(Objective):
    estimator: Any  # unfitted

    def describe(self) -> dict[str, Any]:
        return {"name": type(self.estimator).__name__, **describe_estimator(self.estimator)}


def require_two_classes(facts: Facts) -> None:
    if facts.classes is not None and len(facts.classes) < 2:
        raise TooFewRowsError(
            f"the target has one class, {facts.classes.tolist()[0]!r}; a classifier needs two or more"
        )


def refuse_unless(estimator: Any, name: str, allowed: Collection[Any]) -> None:
    """Refuse a parameter's value that changes the objective in a way that is not handled."""
    value = getattr(estimator, name)
    if value not in allowed:
        choices = " or ".join(map(repr, allowed))
        raise InputError(f"{type(estimator).__name__}({name}={value!r}) is not supported; {name} must be {choices}")


def positive_parameter(estimator: Any, name: str, *, or_zero: bool = False) -> float:
    value = getattr(estimator, name)
    if not isinstance(value, int | float | np.number) or not (value >= 0 if or_zero else value > 0):
        kind = "non-negative" if or_zero else "positive"
        raise InputError(f"{type(estimator).__name__}: {name} must be a {kind} number, got {value!r}")
    return float(value)


def fraction_parameter(estimator: Any, name: str) -> float:
    value = positive_parameter(estimator, name, or_zero=True)
    if value > 1:
        raise InputError(f"{type(estimator).__name__}: {name} must lie between 0 and 1, got {value!r}")
    return value


def l1_share(estimator: Any) -> float | None:
    """The share of L1 in the estimator's `penalty`, or None if it has no penalty."""
    penalty = getattr(estimator, "penalty", "deprecated")
    if penalty == "deprecated":
        return 0.0 if estimator.l1_ratio is None else fraction_parameter(estimator, "l1_ratio")
    refuse_unless(estimator, "penalty", ("l2", "l1", "elasticnet", None))
    return fraction_parameter(estimator, "l1_ratio") if penalty == "elasticnet" else {"l2": 0.0, "l1": 1.0}.get(penalty)


def class_factors(estimator: Any, facts: Facts) -> Array | None:
    """The estimator's `class_weight` as 1 x classes, resolved on all the rows."""
    chosen = getattr(estimator, "class_weight", None)
    if chosen is None or facts.classes is None:
        return None
    if chosen in ("balanced", "balanced_subsample"):
        sizes = facts.masses if facts.counts is None or balances_weights(estimator) else facts.counts
        return (sizes.mean() / sizes)[None, :]
    if not isinstance(chosen, dict):
        raise InputError(f"class_weight must be None, 'balanced' or a dict, got {chosen!r}")
    labels = facts.classes.tolist()
    unknown = [label for label in chosen if label not in labels]
    if unknown and not all(label in chosen for label in labels):
        raise InputError(f"class_weight names {unknown}, but the classes are {labels}")
    return np.array([[float(chosen.get(label, 1.0)) for label in labels]])


def balances_weights(estimator: Any) -> bool:
    """Whether its "balanced" evens out the classes' weights. Most estimators count rows, whatever these weigh."""
    names = {kind.__name__ for kind in type(estimator).__mro__}
    if "ForestClassifier" in names:
        return estimator.class_weight == "balanced" and tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 9)
    return bool(names & {"LogisticRegression", "LinearSVC"})


def public_name(kind: type) -> str:
    module = kind.__module__.partition("._")[0]
    return f"{module}.{kind.__qualname__}"


def describe_estimator(estimator: Any) -> dict[str, Any]:
    """The class, by its public module, and the parameters that differ from its defaults."""
    kind = type(estimator)
    defaults = {name: parameter.default for name, parameter in inspect.signature(kind).parameters.items()}
    changed = {
        name: _to_json(value)
        for name, value in estimator.get_params(deep=False).items()
        if name not in defaults or repr(value) != repr(defaults[name])
    }
    saved_names = {now: first for first, now in _MOVED.items()}
    return {"estimator": saved_names.get(public_name(kind), public_name(kind)), "parameters": changed}


def restore_estimator(description: dict[str, Any]) -> Any:
    module, _, name = _MOVED.get(description["estimator"], description["estimator"]).rpartition(".")
    # A file must not be able to name just any code to run.
    trusted = module.partition(".")[0] in ("sklearn", "dask_coreset", "lightgbm", "xgboost")
    kind = getattr(import_module(module), name, None) if trusted else None
    if not (isinstance(kind, type) and issubclass(kind, BaseEstimator)):
        raise InputError(f"the problem {description['estimator']} cannot be restored from a file; pass it as problem=")
    try:
        return kind(**{name: _from_json(value) for name, value in description["parameters"].items()})
    except TypeError as error:
        raise InputError(f"the file was saved with another version of {module}: {error}") from None


def _to_json(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        return {"array": value.tolist()}
    if isinstance(value, dict):
        return {"dict": [[_to_json(key), _to_json(item)] for key, item in value.items()]}
    if isinstance(value, list):
        return [_to_json(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": [_to_json(item) for item in value]}
    if isinstance(value, BaseEstimator):
        return describe_estimator(value)
    if isinstance(value, np.random.RandomState):
        return None
    return {"opaque": getattr(value, "__qualname__", type(value).__qualname__), "digest": fingerprint(value)}


def _from_json(value: Any) -> Any:
    match value:
        case list():
            return [_from_json(item) for item in value]
        case {"float": text}:
            return float(text)
        case {"array": items}:
            return np.array(items)
        case {"dict": pairs}:
            return {_from_json(key): _from_json(item) for key, item in pairs}
        case {"tuple": items}:
            return tuple(_from_json(item) for item in items)
        case {"estimator": _}:
            return restore_estimator(value)
        case {"opaque": name}:
            raise InputError(f"the problem holds {name}, which a file cannot; pass the problem as problem=")
    return value
