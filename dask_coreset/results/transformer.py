"""An encoding as a scikit-learn transformer, so that a model predicts on rows as the user has them."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

from dask_coreset.core.batch import Array, Batch, Matrix
from dask_coreset.core.errors import InputError
from dask_coreset.data.features import Encoding, MatrixEncoding, TableEncoding, TableProfile
from dask_coreset.data.formats.memory import as_values
from dask_coreset.data.pieces import tidy_table
from dask_coreset.data.spec import DataSpec, require_columns


class TableEncoder(TransformerMixin, BaseEstimator):
    """Imputes numbers, with an indicator, and one-hot encodes the rest, exactly as `build` does.

    Columns are found by name and others are ignored. An unseen category has zeros in all its column's indicators.
    """

    def __init__(
        self,
        features: Sequence[str],
        categorical: Sequence[str] = (),
        standardize: bool = False,
        missing: Sequence[str] = (),
        decimal: str | None = None,
    ) -> None:
        self.features = features
        self.categorical = categorical
        self.standardize = standardize
        self.missing = missing
        self.decimal = decimal

    def fit(self, X: Any, y: Any = None, sample_weight: Array | None = None) -> Self:
        names = tuple(self.features)
        spec = DataSpec(**self.get_params(), columns=names, inputs=names)
        self.encoding_ = TableEncoding.fit(spec, TableProfile.of(spec, self._batch(X, names, sample_weight)))
        return self

    def transform(self, X: Any) -> Matrix:
        check_is_fitted(self)
        return self.encoding_.encode(self._batch(X, self.encoding_.inputs)).X

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        check_is_fitted(self)
        return np.array(self.encoding_.feature_names, object)

    @property
    def feature_names_in_(self) -> Array:
        return np.array(self.encoding_.spec.inputs, object)

    @property
    def n_features_in_(self) -> int:
        return len(self.feature_names_in_)

    def _batch(self, X: Any, names: Sequence[str], weights: Array | None = None) -> Batch:
        table = as_values(X, "X")
        if not isinstance(table, pa.Table):
            if table.shape[1:] != (len(self.features),):
                raise InputError(
                    f"X must be a table with the columns {', '.join(self.features)}; "
                    "rows that are encoded already, such as coreset.X, go to the last step, model[-1]"
                )
            table = as_values(pd.DataFrame(table, columns=self.features).infer_objects(), "X")
        table = tidy_table(table, {})
        require_columns(names, table.schema.names, "X")
        return replace(Batch.of(np.empty((len(table), 0)), None, weights), table=table.select(names))


def with_encoder(encoding: Encoding, model: Any) -> Any:
    """A model that was fitted to encoded rows, made ready to predict on rows like the input's."""
    spec = encoding.spec
    if not hasattr(model, "get_params"):
        return model
    if isinstance(encoding, MatrixEncoding):
        if encoding.scale is None:
            return model
        encoder = StandardScaler(with_mean=encoding.mean is not None)
        encoder.mean_, encoder.scale_, encoder.var_ = encoding.mean, encoding.scale, encoding.scale**2
        encoder.n_features_in_ = encoding.width
    elif encoding.feature_names == spec.inputs and not spec.standardize:
        first = model = deepcopy(model) if hasattr(model, "steps") else model  # the query shares its steps
        while hasattr(first, "steps"):  # a pipeline's first step is what checks the names
            first = first.steps[0][1]
        if spec.named and hasattr(first, "fit") and not hasattr(type(first), "feature_names_in_"):
            first.feature_names_in_ = np.array(encoding.feature_names, object)
        return model
    else:
        # A refit on other rows must make categories of the same columns, whatever type its reader gave them.
        categorical = tuple(dict.fromkeys([*spec.categorical, *(column.name for column in encoding.categories)]))
        encoder = TableEncoder(spec.inputs, categorical, spec.standardize, spec.missing, spec.decimal)
        encoder.encoding_ = encoding
    return Pipeline([("encode", encoder), ("model", model)])
