"""The objectives of scikit-learn's linear classifiers."""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.preprocessing import LabelBinarizer
from sklearn.svm import LinearSVC

from dask_coreset.core.batch import Array
from dask_coreset.core.errors import InputError
from dask_coreset.core.facts import Facts
from dask_coreset.problems.linear import regressors
from dask_coreset.problems.linear.form import LinearForm
from dask_coreset.problems.linear.losses import Hinge, Logistic, Softmax, SquaredHinge
from dask_coreset.problems.linear.regressors import as_in_liblinear
from dask_coreset.problems.parameters import class_factors, l1_share, positive_parameter, refuse_unless

_BINARY = np.array([[-1.0, 1.0]])
_LOSSES = {"hinge": Hinge(), "squared_hinge": SquaredHinge(), "log_loss": Logistic()}


def logistic(estimator: Any, facts: Facts) -> LinearForm:
    share = l1_share(estimator)
    strength = 0.0 if share is None else _logistic_strength(estimator)
    count = len(facts.masses)
    form = LinearForm(
        Softmax() if count > 2 else Logistic(),
        intercept=estimator.fit_intercept,
        codebook=np.eye(count) if count > 2 else _BINARY,
        factors=class_factors(estimator, facts),
    ).penalized(strength, share)
    return as_in_liblinear(form, estimator) if estimator.solver == "liblinear" else form


def _logistic_strength(estimator: Any) -> float:
    """From scikit-learn 1.10 on, `alpha` takes the place of 1 / `C`."""
    if getattr(estimator, "C", "deprecated") == "deprecated":
        return positive_parameter(estimator, "alpha", or_zero=True)
    if getattr(estimator, "alpha", 1) != 1:
        raise InputError("LogisticRegression: set alpha or C, not both")
    return 1 / positive_parameter(estimator, "C")


def linear_svc(estimator: Any, facts: Facts) -> LinearForm:
    refuse_unless(estimator, "penalty", ("l2", "l1"))
    refuse_unless(estimator, "multi_class", ("ovr",))
    refuse_unless(estimator, "loss", ("hinge", "squared_hinge"))
    form = _against_the_rest(estimator, facts).penalized(1 / positive_parameter(estimator, "C"), l1_share(estimator))
    return as_in_liblinear(form, estimator)


def sgd(estimator: Any, facts: Facts) -> LinearForm:
    refuse_unless(estimator, "loss", tuple(_LOSSES))
    strength = facts.total_weight * positive_parameter(estimator, "alpha", or_zero=True)
    return _against_the_rest(estimator, facts).penalized(strength, l1_share(estimator))


def _against_the_rest(estimator: Any, facts: Facts) -> LinearForm:
    factors, count = class_factors(estimator, facts), len(facts.masses)
    if count > 2 and factors is not None:
        factors = np.where(np.eye(count, dtype=bool), factors, 1.0)  # only the class's own side is weighted
    return LinearForm(_LOSSES[estimator.loss], 0.0, estimator.fit_intercept, codebook=_signs(count), factors=factors)


def ridge(estimator: Any, facts: Facts) -> LinearForm:
    """Least squares on targets of -1 and +1."""
    form = regressors.ridge(estimator, facts)
    return replace(form, codebook=_signs(len(facts.masses)), factors=class_factors(estimator, facts))


def ridge_shell(estimator: Any, facts: Facts) -> Any:
    model = clone(estimator)
    model._label_binarizer = LabelBinarizer(neg_label=-1).fit(np.arange(len(facts.masses)))  # predict asks for it
    return model


def _signs(count: int) -> Array:
    return 2 * np.eye(count) - 1 if count > 2 else _BINARY


def svc(estimator: Any, facts: Facts) -> LinearForm:
    """Each pair of classes, with a free intercept."""
    if getattr(estimator, "probability", False) is True:
        raise InputError(
            "SVC(kernel='linear', probability=True) is not supported, as its probabilities are no part of the "
            "objective; use LogisticRegression, or calibrate the model afterwards with CalibratedClassifierCV"
        )
    count, factors = len(facts.masses), class_factors(estimator, facts)
    codebook = _pair_signs(count) if count > 2 else _BINARY
    if count > 2:
        factors = np.abs(codebook) * (1.0 if factors is None else factors)
    return LinearForm(Hinge(), 1 / positive_parameter(estimator, "C"), codebook=codebook, factors=factors)


def svc_shell(estimator: Any, facts: Facts) -> Any:
    """SVC predicts from support vectors, so a linear model carries its coefficients."""
    kind = PairwiseLinearSVC if len(facts.masses) > 2 else LinearSVC
    return kind(loss="hinge", C=estimator.C, class_weight=estimator.class_weight)


class PairwiseLinearSVC(LinearSVC):
    """Predicts by the votes of one linear model for each pair of classes, as `SVC` does."""

    def decision_function(self, X: Any) -> Array:
        margins = super().decision_function(X)
        signs = _pair_signs(len(self.classes_))
        if margins.shape[1:] != (len(signs),):
            return np.asarray(margins)
        votes = (margins > 0) @ (signs > 0).astype(float) + (margins <= 0) @ (signs < 0).astype(float)
        confidences = margins @ signs  # they order the classes within a third of a vote
        return np.asarray(votes + confidences / (3 * (np.abs(confidences) + 1)))

    def predict(self, X: Any) -> Array:
        """A tie goes to the first class, whatever the confidences."""
        return np.asarray(self.classes_[np.round(self.decision_function(X)).argmax(axis=1)])


def _pair_signs(count: int) -> Array:
    identity = np.eye(count)
    return np.array([identity[first] - identity[second] for first, second in combinations(range(count), 2)])
