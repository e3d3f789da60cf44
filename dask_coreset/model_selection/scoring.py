"""Scores of held-out rows: from a weighted pool, or from counts of every row's class and prediction."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.metrics import average_precision_score, check_scoring, roc_auc_score

from dask_coreset.core.batch import Array, Batch, Matrix
from dask_coreset.core.errors import InputError
from dask_coreset.core.steps import Chunk
from dask_coreset.methods.labels import label_codes
from dask_coreset.methods.survey import View
from dask_coreset.model_selection.folds import Folds

MAX_CELLS = 1 << 22  # of the counts for all splits and candidates
RANK_BINS = 4096
RESAMPLED_ROWS = 200_000
SINGLE = "score"  # the name of the only scorer in `cv_results_`


def named_scorers(estimator: Any, scoring: Any) -> dict[str, Any]:
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in (sorted(scoring) if isinstance(scoring, set) else scoring)}
    elif not isinstance(scoring, Mapping):
        scoring = {SINGLE: "accuracy" if scoring is None and is_classifier(estimator) else scoring}
    if not scoring:
        raise InputError("scoring names no metric")
    return {name: check_scoring(estimator, each) for name, each in scoring.items()}


def takes_weights(scorer: Any) -> bool:
    if hasattr(scorer, "_accept_sample_weight"):  # scikit-learn's own scorers hide the metric's signature
        return bool(scorer._accept_sample_weight())
    return "sample_weight" in signature(scorer).parameters


def counted_response(scorer: Any, classes: int) -> str | None:
    """The method of a model whose counted outcomes are all that a scorer needs, if there is one."""
    if getattr(scorer, "_response_method", None) in ("predict", ("predict",)) and takes_weights(scorer):
        return "predict"
    ranks = getattr(scorer, "_score_func", None) in (roc_auc_score, average_precision_score)
    return "decision_function" if ranks and classes == 2 and "decision_function" in scorer._response_method else None


def outcome_count(response: str, classes: int) -> int:
    return classes if response == "predict" else RANK_BINS


def outcomes_of(model: Any, response: str, classes: Array, sample: Matrix) -> Callable[[Matrix], Array]:
    """From rows to their predicted class's code, or to their decision value's bin. `sample` sets the bins' scale."""
    if response == "predict":
        return partial(_predicted_codes, model, classes)
    low, middle, high = np.quantile(model.decision_function(sample), [0.05, 0.5, 0.95])
    return partial(_rank_bins, model, middle, (high - low) / 2 or 1.0)


def _predicted_codes(model: Any, classes: Array, X: Matrix) -> Array:
    return label_codes(model.predict(X), classes)


def _rank_bins(model: Any, middle: float, spread: float, X: Matrix) -> Array:
    offsets = model.decision_function(X) - middle
    return np.asarray((offsets / (spread + np.abs(offsets)) + 1) * ((RANK_BINS - 1) / 2), np.intp)


def pool_score(scorer: Any, model: Any, rows: Batch, rng: np.random.Generator) -> float:
    """The score on weighted rows. A scorer that takes no weights gets each row as often as its weight says."""
    if takes_weights(scorer):
        return _number(scorer(model, rows.X, rows.y, sample_weight=rows.weights))
    unit = max(rows.weights.min(), rows.weights.sum() / RESAMPLED_ROWS)
    copies = np.diff(np.floor((rows.weights / unit).cumsum() + rng.random()), prepend=0).astype(np.intp)
    rows = rows.take(np.arange(len(rows)).repeat(copies))
    return _number(scorer(model, rows.X, rows.y))


def counted_score(scorer: Any, response: str, counts: Array, classes: Array) -> float:
    """The score of all the rows whose weights `counts` adds up, as true class x outcome."""
    true, outcomes = np.nonzero(counts)
    responses = classes[outcomes] if response == "predict" else outcomes.astype(np.float64)
    return _number(scorer(_Echo(classes), responses, classes[true], sample_weight=counts[true, outcomes]))


def _number(score: Any) -> float:
    if np.ndim(score) or isinstance(score, Mapping):
        raise InputError(f"a scorer must return one number, got {score!r:.80}; pass several as a dict of scorers")
    return float(score)


class _Echo(ClassifierMixin, BaseEstimator):
    """Hands a scorer predictions that are known already."""

    def __init__(self, classes: Array) -> None:
        self.classes = self.classes_ = classes

    def predict(self, responses: Array) -> Array:
        return responses

    def decision_function(self, responses: Array) -> Array:
        return responses


@dataclass(frozen=True, eq=False)
class CountScan:
    """Its summary is splits x candidates x true class x outcome: the weight of the test rows in each cell.

    Metrics of labels and ranks hang on a few rows, most of all for a rare class, so a pool would blur them.
    """

    view: View
    folds: Folds
    predictors: Sequence[Sequence[Callable[[Matrix], Array] | None]]  # splits x candidates; None for a failed fit
    shape: tuple[int, int]  # classes x outcomes

    def summarize(self, chunk: Chunk) -> Array:
        cells = np.zeros((len(self.predictors), len(self.predictors[0]), self.shape[0] * self.shape[1]))
        with config_context(assume_finite=True):  # `prepare` has checked
            for atom, batch in self.folds.cut(chunk, self.view):
                splits = np.flatnonzero(self.folds.test[:, atom]).tolist()
                for raw in batch.blocks(4 * self.view.block_rows) if splits else ():
                    block = self.view.prepare(raw)
                    for split in splits:
                        self._add(block, self.predictors[split], cells[split])
        return cells.reshape(*cells.shape[:2], *self.shape)

    def _add(self, block: Batch, predictors: Sequence[Callable[[Matrix], Array] | None], cells: Array) -> None:
        true = self.shape[1] * np.asarray(block.y)
        for own, predictor in zip(cells, predictors, strict=True):
            if predictor is not None:
                own += np.bincount(true + predictor(block.X), block.weights, len(own))

    def merge(self, summaries: Sequence[Array]) -> Array:
        return np.asarray(np.sum(summaries, axis=0))
