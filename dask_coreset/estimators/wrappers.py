"""Estimators that fit another estimator to a coreset of their input."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

from dask.base import is_dask_collection
from sklearn.base import ClassifierMixin, ClusterMixin, RegressorMixin, TransformerMixin, clone
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from dask_coreset.api.building import build_coreset
from dask_coreset.core.errors import InputError
from dask_coreset.estimators.delegation import Delegating, computed, is_matrix
from dask_coreset.methods.sizing import stream_size
from dask_coreset.problems.registry import named_estimator
from dask_coreset.results import Coreset
from dask_coreset.streaming import Stream, merge


@dataclass(eq=False)
class _Learned:
    """What `fit` built and what `partial_fit` has added. Their joint coreset waits until it is asked for."""

    built: Coreset | None = None
    stream: Stream | None = None
    options: Mapping[str, Any] = field(default_factory=dict)  # that the stream was opened with

    @cached_property
    def coreset(self) -> Coreset:
        if self.stream is None:
            assert self.built is not None
            return self.built
        later = self.stream.coreset()
        if self.built is None:
            return later
        # The same rows may well be sent twice, which `merge` allows only if they lie at different positions.
        later = replace(later, rows=replace(later.rows, index=later.indices + self.built.input_rows))
        return merge([replace(self.built, provenance={"positions": 0}), later])


class CoresetEstimator(Delegating):
    """Fits `estimator` to at most `size` weighted rows of its input.

    Parameters
    ----------
    estimator : a scikit-learn estimator, or a problem's name
    size, method, random_state : as in `build`

    Attributes
    ----------
    coreset_ : the `Coreset`
    estimator_ : the fitted model, whose `coef_`, `intercept_` and `cluster_centers_` this estimator has too
    """

    _default: ClassVar[str]
    _kinds: ClassVar[tuple[str | None, ...]]

    def __init__(
        self,
        estimator: Any = None,
        size: int | float | None = None,
        *,
        method: str = "calibrated",
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.size = size
        self.method = method
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Self:
        """Build a coreset of any data that `build` takes, with `build`'s options, such as `target` or `client`."""
        self._forget("_learned")
        X, y = self._checked(X, y, sample_weight, options)
        coreset = build_coreset(X, y, sample_weight=sample_weight, **self._arguments(), **options)
        self._learned = _Learned(coreset)
        if coreset.solution is not None:
            self._note_features()
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Self:
        """Add a batch to the rows seen so far, those of `fit` included. The first call's `options` go to `Stream`."""
        learned = getattr(self, "_learned", _Learned())
        X, y = self._checked(X, y, sample_weight, options, reset=not self.__sklearn_is_fitted__())
        stream, opened = learned.stream, learned.options
        if stream is None:
            stream, opened = Stream(**self._arguments() | {"size": stream_size(self.size)}, **options), options
        stream.update(X, y, sample_weight=sample_weight, **({} if options == opened else options))
        self._learned = _Learned(learned.built, stream, opened)
        return self

    @property
    def coreset_(self) -> Coreset:  # type: ignore[override]
        check_is_fitted(self)
        return self._learned.coreset

    @property
    def estimator_(self) -> Any:
        return self.coreset_.model

    @property
    def coef_(self) -> Any:
        return self._last_step().coef_

    @property
    def intercept_(self) -> Any:
        return self._last_step().intercept_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_learned")

    def _last_step(self) -> Any:
        model = self.estimator_
        while hasattr(model, "steps"):
            model = model[-1]
        return model

    def _template(self) -> Any:
        return named_estimator(self._default) if self.estimator is None else super()._template()

    def _arguments(self) -> dict[str, Any]:
        template = self._template()
        if get_tags(template).estimator_type not in self._kinds:
            raise InputError(f"{type(self).__name__} needs a {self._kinds[0]}, but {template!r} is not one")
        return {"problem": clone(template), "size": self.size, "method": self.method, "random_state": self.random_state}


class CoresetClassifier(ClassifierMixin, CoresetEstimator):
    """A classifier fitted to a coreset; by default `LogisticRegression()`. See `CoresetEstimator`."""

    _default, _kinds = "logistic", ("classifier",)

    def partial_fit(  # type: ignore[override]
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None, **options: Any
    ) -> Self:
        """Add a batch to the rows seen so far. New classes may come at any time, so `classes` is not needed."""
        return super().partial_fit(X, y, sample_weight, **options)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. Of a Dask collection, only the predictions are held in memory."""
        y, predicted, weights = computed(y, self.predict(X), sample_weight)
        return float(accuracy_score(y, predicted, sample_weight=weights))


class CoresetRegressor(RegressorMixin, CoresetEstimator):
    """A regressor fitted to a coreset; by default `LinearRegression()`. See `CoresetEstimator`."""

    _default, _kinds = "linear", ("regressor",)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R². Of a Dask collection, only the predictions are held in memory."""
        y, predicted, weights = computed(y, self.predict(X), sample_weight)
        return float(r2_score(y, predicted, sample_weight=weights))


class CoresetClusterer(ClusterMixin, TransformerMixin, CoresetEstimator):
    """A clustering fitted to a coreset; by default `KMeans()`. See `CoresetEstimator`.

    After `fit` on rows in memory or a Dask collection, `labels_` holds their clusters, lazily for the latter.
    """

    _default, _kinds = "kmeans", ("clusterer", "density_estimator")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Self:
        super().fit(X, None, sample_weight, **options)
        whole_rows = self.n_features_in_ == getattr(X, "shape", (0, self.n_features_in_))[1]
        if hasattr(X, "columns") or ((is_matrix(X) or is_dask_collection(X)) and whole_rows):
            self.labels_ = self.predict(X)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Self:
        self._forget("labels_")
        return super().partial_fit(X, None, sample_weight, **options)

    @property
    def cluster_centers_(self) -> Any:
        return self._last_step().cluster_centers_

    def score(self, X: Any, y: Any = None, **parameters: Any) -> float:
        """The fitted model's own score. It loads a Dask collection."""
        return float(self.estimator_.score(*computed(self._features(X)), **parameters))
