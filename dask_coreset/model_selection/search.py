"""Grid search with cross-validation, on coresets."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from dask.base import is_dask_collection
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import ParameterGrid, check_cv
from sklearn.utils.validation import check_is_fitted

from dask_coreset.api.jobs import prepare_build
from dask_coreset.core.batch import Array
from dask_coreset.core.errors import InputError
from dask_coreset.core.settings import check_count
from dask_coreset.core.steps import Progress
from dask_coreset.data import DataSpec
from dask_coreset.estimators.delegation import Delegating, computed
from dask_coreset.model_selection.scoring import SINGLE, named_scorers
from dask_coreset.model_selection.tuning import CandidateFit, Splitter, Tuning
from dask_coreset.problems import resolve


class CoresetSearchCV(Delegating):
    """`GridSearchCV` in a few passes over the data, however many candidates and folds there are.

    Parameters
    ----------
    estimator : a scikit-learn estimator, or a problem's name
    param_grid : a dict of lists of values, or a list of such dicts
    size : the most rows in `coreset_`, and in each fold's coreset for an estimator that is not built in
    cv : a number of folds (stratified for classifiers), a splitter, or pairs of training and test positions
    scoring : a scorer or its name, or a list or dict of them
    refit : whether to build a coreset for the best candidate; with several scorers, the name of the one that decides;
        or a function from `cv_results_` to the best candidate's position
    error_score : the score of a fit that fails, or "raise"
    random_state : the same seed gives the same results on any number of workers

    Attributes
    ----------
    cv_results_, best_params_, best_score_, best_index_, best_estimator_, n_splits_, scorer_, refit_time_ :
        as in `GridSearchCV`
    coreset_ : the coreset of all the rows that `best_estimator_` is fitted to
    """

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        size: int | float | None = None,
        cv: Any = 5,
        scoring: Any = None,
        refit: bool | str | Callable[[dict[str, Any]], int] = True,
        error_score: float | str = np.nan,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.size = size
        self.cv = cv
        self.scoring = scoring
        self.refit = refit
        self.error_score = error_score
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        client: Any = None,
        progress: Callable[[Progress], None] | None = None,
        **options: Any,
    ) -> Self:
        """Search on any data that `build` can read again, with `build`'s options, such as `target`.

        `groups` are values for the splitter, or the name of a column, which then is no feature.
        """
        column = groups if isinstance(groups, str) else None
        if column is not None:
            options["exclude"] = (*DataSpec(exclude=options.get("exclude", ())).exclude, column)
        X, y = self._checked(X, y, sample_weight, options)
        template, candidates = self._template(), list(ParameterGrid(self.param_grid))
        if not candidates:
            raise InputError("param_grid has no candidates")
        objectives = [resolve(clone(template).set_params(**clone(each, safe=False))) for each in candidates]
        scorers = named_scorers(template, self.scoring)
        decider = self._decider(scorers)
        cv = self._splitter(X, groups)
        options.update(size=self.size, random_state=self.random_state, sample_weight=sample_weight)
        source, _, settings = prepare_build(X, y, problem=objectives[0], **options)
        tuning = Tuning.start(source, objectives, settings, cv, group_column=column, client=client, progress=progress)
        trials = tuning.trials(scorers)
        self._settle_failures(trials, scorers)

        self.cv_results_ = _results(candidates, trials, list(scorers))
        self.n_splits_, self.multimetric_ = len(trials), list(scorers) != [SINGLE]
        self.scorer_: Any = scorers if self.multimetric_ else scorers[SINGLE]
        if callable(self.refit):
            self.best_index_ = int(self.refit(self.cv_results_))
        elif decider is not None:
            self.best_index_ = int(self.cv_results_[f"rank_test_{decider}"].argmin())
            self.best_score_ = float(self.cv_results_[f"mean_test_{decider}"][self.best_index_])
        else:
            return self
        self.best_params_ = candidates[self.best_index_]
        if self.refit:
            start = time.perf_counter()
            self.coreset_ = tuning.coreset(self.best_index_)
            self.best_estimator_ = self.coreset_.model
            self._note_features()
            self.refit_time_ = time.perf_counter() - start
        return self

    def score(self, X: Any, y: Any = None, **parameters: Any) -> float:
        """The score of `best_estimator_` on these rows, by the scorer that chose it. It loads a Dask collection."""
        check_is_fitted(self, "best_estimator_")
        scorer = self.scorer_[self.refit] if self.multimetric_ else self.scorer_
        return float(scorer(self.best_estimator_, *computed(self._features(X), y), **parameters))

    def _offers(self, name: str) -> bool:
        return bool(self.refit) and hasattr(getattr(self, "best_estimator_", self._template()), name)

    def _decider(self, scorers: Mapping[str, Any]) -> str | None:
        """The name of the scorer that picks the best candidate, if one does."""
        if self.error_score != "raise" and not isinstance(self.error_score, Real):
            raise InputError(f"error_score must be a number or 'raise', got {self.error_score!r}")
        if list(scorers) == [SINGLE]:
            return SINGLE
        if isinstance(self.refit, str) and self.refit in scorers:
            return self.refit
        if self.refit and not callable(self.refit):
            raise InputError(f"with several scorers, refit must be False or one of {', '.join(scorers)}")
        return None

    def _splitter(self, X: Any, groups: Any) -> int | Splitter:
        if self.cv is not None and not isinstance(self.cv, Integral):
            return partial(_split, check_cv(self.cv), X, groups)
        count = 5 if self.cv is None else self.cv
        check_count("cv", count, least=2)
        if groups is not None:
            raise InputError(f"cv={count} would ignore groups; pass a splitter such as cv=GroupKFold({count})")
        return int(count)

    def _settle_failures(self, trials: Sequence[Sequence[CandidateFit]], scorers: Mapping[str, Any]) -> None:
        every = [trial for split in trials for trial in split]
        failures = [trial.failure for trial in every if trial.failure is not None]
        if failures and (self.error_score == "raise" or len(failures) == len(every)):
            raise failures[0]
        for trial in every:
            if trial.failure is not None:
                trial.scores = dict.fromkeys(scorers, float(self.error_score))
        if failures:
            message = f"{len(failures)} of {len(every)} fits failed and score {self.error_score}; first: {failures[0]}"
            warnings.warn(message, FitFailedWarning, stacklevel=3)


def _split(splitter: Any, X: Any, groups: Any, rows: int, y: Array | None, column: Array | None) -> Any:
    """A splitter gets the data if it is in memory, and otherwise a matrix with its rows and no columns."""
    held = hasattr(X, "shape") and not is_dask_collection(X)
    return splitter.split(X if held else np.empty((rows, 0)), y, computed(groups)[0] if column is None else column)


def _results(
    candidates: Sequence[Mapping[str, Any]], trials: Sequence[Sequence[CandidateFit]], metrics: Sequence[str]
) -> dict[str, Any]:
    """`cv_results_`, with the keys that `GridSearchCV` has."""
    results: dict[str, Any] = {}
    for name in ("fit_time", "score_time"):
        seconds = np.array([[getattr(trial, name) for trial in split] for split in trials])
        results |= {f"mean_{name}": seconds.mean(axis=0), f"std_{name}": seconds.std(axis=0)}
    for name in dict.fromkeys(name for candidate in candidates for name in candidate):
        values = [candidate.get(name) for candidate in candidates]
        numeric = all(isinstance(value, Real) for value in values)
        column = np.array(values) if numeric else np.fromiter(values, object, len(values))
        results[f"param_{name}"] = np.ma.array(column, mask=[name not in candidate for candidate in candidates])
    results["params"] = list(candidates)
    for metric in metrics:
        scores = np.array([[trial.scores[metric] for trial in split] for split in trials])
        means = scores.mean(axis=0)
        results |= {f"split{number}_test_{metric}": own for number, own in enumerate(scores)}
        results |= {f"mean_test_{metric}": means, f"std_test_{metric}": scores.std(axis=0)}
        results[f"rank_test_{metric}"] = rankdata(np.where(np.isnan(means), np.inf, -means), "min").astype(np.int32)
    return results
