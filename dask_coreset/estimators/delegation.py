"""What the estimators share: input checks, and predictions by the fitted model that stay lazy on Dask collections."""

from __future__ import annotations

import os
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.base import is_dask_collection
from sklearn.base import BaseEstimator, MetaEstimatorMixin, is_classifier
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from dask_coreset.core.errors import InputError
from dask_coreset.data import is_one_shot
from dask_coreset.problems.registry import named_estimator
from dask_coreset.results import Coreset

_LABELS_CHECKED = 10_000


def is_matrix(data: Any) -> bool:
    """Whether scikit-learn's checks apply to `data`, which they would otherwise load or refuse."""
    first = data[0] if isinstance(data, list | tuple) and data else data
    lazy = is_dask_collection(data) or is_one_shot(data) or hasattr(data, "chunks")
    tabular = (
        hasattr(data, "columns") or isinstance(first, dict) or getattr(getattr(data, "dtype", None), "names", None)
    )
    return not (lazy or tabular or isinstance(first, str | os.PathLike))


def computed(*values: Any) -> list[Any]:
    """The values, with Dask collections computed. Arrays and frames cannot share one computation."""
    return [value.compute() if is_dask_collection(value) else value for value in values]


def _delegated(name: str) -> Callable[..., Any]:
    def method(self: Delegating, X: Any) -> Any:
        return self._call(name, X)

    method.__name__ = name
    method.__doc__ = f"The fitted model's `{name}`. A Dask collection gives a lazy Dask array."
    return available_if(lambda self: self._offers(name))(method)


class Delegating(MetaEstimatorMixin, BaseEstimator):
    """A meta-estimator whose model is that of its `coreset_`."""

    estimator: Any
    coreset_: Coreset

    predict = _delegated("predict")
    predict_proba = _delegated("predict_proba")
    predict_log_proba = _delegated("predict_log_proba")
    decision_function = _delegated("decision_function")
    transform = _delegated("transform")
    score_samples = _delegated("score_samples")

    @property
    def classes_(self) -> Any:
        classes = self.coreset_.objective.facts.classes
        if classes is None:
            raise AttributeError("classes_")
        return classes

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self._template())
        for name in ("estimator_type", "classifier_tags", "regressor_tags", "transformer_tags"):
            setattr(tags, name, deepcopy(getattr(inner, name)))
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = False
        tags.target_tags.required = inner.estimator_type in ("classifier", "regressor")  # a pipeline does not say
        tags.target_tags.positive_only = inner.target_tags.positive_only
        tags.input_tags.sparse = inner.input_tags.sparse
        return tags

    def _template(self) -> Any:
        """The unfitted estimator."""
        return named_estimator(self.estimator) if isinstance(self.estimator, str) else self.estimator

    def _offers(self, name: str) -> bool:
        return hasattr(self._template(), name)

    def _forget(self, *names: str) -> None:
        for name in vars(self).keys() & names:
            delattr(self, name)

    def _checked(
        self, X: Any, y: Any, sample_weight: Any, options: dict[str, Any], *, reset: bool = True
    ) -> tuple[Any, Any]:
        """Arrays get scikit-learn's checks and messages. The build looks for NaN itself, as it reads."""
        template = self._template()
        if not hasattr(template, "fit"):
            raise InputError(f"estimator must be a scikit-learn estimator or a problem's name, got {template!r}")
        named_target = isinstance(y, str) or options.get("target") is not None
        if y is None and not named_target and is_matrix(X) and get_tags(self).target_tags.required:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if y is not None and not named_target and not is_dask_collection(y):
            y = column_or_1d(y, warn=True)
            if is_classifier(template) and y.dtype.kind in "fO":
                check_classification_targets((head := y[:_LABELS_CHECKED])[pd.notna(head)])
        if reset:
            self._forget(*[name for name in vars(self) if name.endswith("_")])
        chosen = any(options.get(name) is not None for name in ("features", "exclude"))
        selects = named_target or chosen or isinstance(sample_weight, str)
        if is_matrix(X) and not selects:
            X = validate_data(self, X, accept_sparse=True, ensure_all_finite=False, reset=reset)
        elif hasattr(X, "shape") and not (selects or is_dask_collection(X)):
            validate_data(self, X, skip_check_array=True, reset=reset)
        return X, y

    def _features(self, X: Any) -> Any:
        """A frame without the columns that had another role in `fit`, such as the target."""
        names = list(getattr(self.coreset_.model, "feature_names_in_", ()))
        columns = {name for name in getattr(X, "columns", ()) if isinstance(name, str)}
        return X[names] if names and set(names) < columns <= self.coreset_.encoding.notes.keys() else X

    def _note_features(self) -> None:
        """The features of input that only the build has looked at."""
        for name in ("n_features_in_", "feature_names_in_"):
            if not hasattr(self, name) and hasattr(self.coreset_.model, name):
                setattr(self, name, getattr(self.coreset_.model, name))

    def _call(self, name: str, X: Any) -> Any:
        check_is_fitted(self)
        coreset, X = self.coreset_, self._features(X)
        if isinstance(X, str | os.PathLike):
            raise InputError(f"{name} takes rows, not a path; open the files with dask.dataframe to predict lazily")
        if not is_dask_collection(X):
            return getattr(coreset.model, name)(X)
        example = getattr(coreset.objective.model(coreset.prepared, coreset.solution), name)(coreset.X[:1])
        return _lazily(coreset.model, name, X, np.asarray(example)[:0])


def _lazily(model: Any, name: str, X: Any, empty: Any) -> Any:
    """The model's method on each block of rows. `empty` has the result's type and columns."""
    shared = dask.delayed(model, traverse=False)  # one copy in the graph, not one for each block
    if hasattr(X, "columns"):
        import dask.array as da

        blocks = [dask.delayed(_apply)(part, shared, name, empty) for part in X.to_delayed()]
        return da.concatenate([da.from_delayed(block, (np.nan, *empty.shape[1:]), meta=empty) for block in blocks])
    if X.ndim != 2:
        raise InputError(f"X must have 2 dimensions, rows and columns, not {X.ndim}")
    X = X.rechunk({1: -1}) if X.numblocks[1] > 1 else X
    shape = {"drop_axis": 1} if empty.ndim == 1 else {"chunks": (X.chunks[0], empty.shape[1:])}
    return X.map_blocks(_apply, shared, name, empty=empty, meta=empty, dtype=empty.dtype, **shape)


def _apply(block: Any, model: Any, name: str, empty: Any) -> Any:
    return np.asarray(getattr(model, name)(block), empty.dtype) if block.shape[0] else empty
