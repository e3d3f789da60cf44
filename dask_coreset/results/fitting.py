"""A coreset's models: the best one for all the rows, and fresh fits to its own."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from dask_coreset.core.batch import Batch, Query
from dask_coreset.core.errors import InputError
from dask_coreset.core.facts import Facts
from dask_coreset.data import Encoding
from dask_coreset.data.features import TableEncoding
from dask_coreset.methods.contents import Contents
from dask_coreset.methods.labels import factorize
from dask_coreset.problems import resolve
from dask_coreset.problems.base import Objective
from dask_coreset.problems.capabilities import fresh_fit
from dask_coreset.results.transformer import with_encoder


def model_of(objective: Objective, encoding: Encoding, rows: Batch, query: Query, statistics: dict[str, Any]) -> Any:
    """The model with this query, ready to predict on rows like the input's."""
    model = objective.model(rows, query)
    if statistics:
        vars(model[-1] if hasattr(model, "steps") else model).update(statistics)
    return with_encoder(encoding, model) if hasattr(model, "fit") else model


def refit(coreset: Contents, estimator: Any, features: Any) -> Any:
    objective, encoding, rows = coreset.objective, coreset.encoding, coreset.prepared
    if features is not None:
        encoding, rows = _select(encoding, rows, [features] if isinstance(features, str | Integral) else list(features))
    if estimator is not None or features is not None:
        objective, rows = _bind(objective if estimator is None else resolve(estimator), objective.facts, rows)
    return model_of(objective, encoding, rows, fresh_fit(objective, rows, coreset.settings.seed), {})


def _bind(objective: Objective, facts: Facts, rows: Batch) -> tuple[Objective, Batch]:
    """Any objective, and the rows as it takes them, for the data of these facts."""
    if objective.needs_target and rows.y is None:
        raise InputError("this estimator needs a target, and the coreset was built without one")
    facts = replace(facts, width=rows.X.shape[1])
    if objective.classifies and facts.classes is None and rows.y is not None:
        codes, classes = factorize(rows.y)
        if classes.dtype.kind == "f" and (classes % 1).any():
            raise InputError("this estimator is a classifier, and the coreset's target holds numbers with fractions")
        rows, facts = replace(rows, y=codes), Facts(facts.width, np.bincount(codes, rows.weights), classes)
    elif not objective.classifies:
        rows, facts = replace(rows, y=facts.labels(rows)), Facts(facts.width, facts.masses.sum(keepdims=True))
        if objective.needs_target and rows.y is not None:
            if rows.y.dtype.kind not in "biuf":
                raise InputError("this estimator is a regressor, and the coreset's target holds labels, not numbers")
            rows = replace(rows, y=rows.y.astype(np.float64))
    return objective.bind(facts, rows), rows


def _select(encoding: Encoding, rows: Batch, features: list[Any]) -> tuple[Encoding, Batch]:
    """The encoding and the rows with only some columns: a table's by name, and an array's by position."""
    known = encoding.inputs if isinstance(encoding, TableEncoding) else range(encoding.width)
    unknown = [feature for feature in features if feature not in known]
    if unknown or not features or len(set(features)) < len(features):
        choices = f"positions below {len(known)}" if isinstance(known, range) else f"some of {', '.join(known)}"
        raise InputError(f"features must be {choices}, each once, as the coreset was built for those; got {features}")
    if isinstance(encoding, TableEncoding):
        encoding = replace(
            encoding,
            spec=replace(encoding.spec, inputs=tuple(features)),
            numbers=tuple(column for name in features for column in encoding.numbers if column.name == name),
            categories=tuple(column for name in features for column in encoding.categories if column.name == name),
        )
        return encoding, replace(rows, X=encoding.encode(rows).X)
    profile = encoding.profile
    if profile is not None and profile.moments is not None:
        columns = profile.first + np.array(features)
        kept = {name: each[columns] for name, each in vars(profile.moments).items() if np.ndim(each)}
        encoding = replace(
            encoding, profile=replace(profile, first=0, stop=len(columns), moments=replace(profile.moments, **kept))
        )
    return encoding, replace(rows, X=rows.X[:, features])
