"""The objectives of scikit-learn's linear regressors.

Those that scikit-learn states as a mean are multiplied through by the total weight, which leaves their solutions alone.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.svm import LinearSVR

from dask_coreset.core.errors import InputError
from dask_coreset.core.facts import Facts
from dask_coreset.problems.linear.deviations import Huber, Insensitive, Pinball, SquaredInsensitive, Tweedie
from dask_coreset.problems.linear.form import LinearForm
from dask_coreset.problems.linear.losses import Loss, SquaredError
from dask_coreset.problems.parameters import fraction_parameter, l1_share, positive_parameter, refuse_unless

_INSENSITIVE = ("epsilon_insensitive", "squared_epsilon_insensitive")


def least_squares(estimator: Any, facts: Facts) -> LinearForm:
    refuse_unless(estimator, "positive", (False,))
    return LinearForm(SquaredError(), intercept=estimator.fit_intercept)


def ridge(estimator: Any, facts: Facts) -> LinearForm:
    return least_squares(estimator, facts).penalized(2 * positive_parameter(estimator, "alpha", or_zero=True), 0.0)


def elastic_net(estimator: Any, facts: Facts) -> LinearForm:
    share = fraction_parameter(estimator, "l1_ratio")
    return least_squares(estimator, facts).penalized(2 * _alpha(estimator, facts), share)


def glm(estimator: Any, facts: Facts, power: float | None = None) -> LinearForm:
    share = fraction_parameter(estimator, "l1_ratio") if hasattr(estimator, "l1_ratio") else 0.0  # scikit-learn 1.10
    strength, intercept = _alpha(estimator, facts), estimator.fit_intercept
    if power is None:
        power = estimator.power
        if not isinstance(power, int | float | np.number) or 0 < power < 1 or not np.isfinite(power):
            raise InputError(f"TweedieRegressor: power must be at most 0 or at least 1, got {power!r}")
        refuse_unless(estimator, "link", ("auto", "log", "identity"))
        if power == 0 and estimator.link != "log":
            return LinearForm(SquaredError(), intercept=intercept).penalized(2 * strength, share)
        refuse_unless(estimator, "link", ("auto", "log") if power > 0 else ("log",))
    return LinearForm(Tweedie(float(power)), intercept=intercept).penalized(strength, share)


def glm_shell(estimator: Any, facts: Facts) -> Any:
    """A copy that has its link set up, which only fitting does."""
    plain = {"solver": "lbfgs", "verbose": 0} | ({"l1_ratio": 0.0} if hasattr(estimator, "l1_ratio") else {})
    return clone(estimator).set_params(**plain).fit([[0.0]], [1.0]).set_params(**estimator.get_params())


def quantile(estimator: Any, facts: Facts) -> LinearForm:
    level = fraction_parameter(estimator, "quantile")
    if level in (0, 1):
        raise InputError(f"QuantileRegressor: quantile must lie strictly between 0 and 1, got {level!r}")
    return LinearForm(Pinball(level), intercept=estimator.fit_intercept, lasso=_alpha(estimator, facts))


def svr(estimator: Any, facts: Facts) -> LinearForm:
    return LinearForm(_insensitive(estimator, _INSENSITIVE[0]), 1 / positive_parameter(estimator, "C"))


def svr_shell(estimator: Any, facts: Facts) -> Any:
    """SVR predicts from support vectors, so a linear model carries its coefficients."""
    return array_intercept(LinearSVR(C=estimator.C, epsilon=estimator.epsilon), facts)


def linear_svr(estimator: Any, facts: Facts) -> LinearForm:
    refuse_unless(estimator, "loss", _INSENSITIVE)
    loss = _insensitive(estimator, estimator.loss)
    return as_in_liblinear(LinearForm(loss, 1 / positive_parameter(estimator, "C"), estimator.fit_intercept), estimator)


def sgd(estimator: Any, facts: Facts) -> LinearForm:
    refuse_unless(estimator, "loss", ("squared_error", "huber", *_INSENSITIVE))
    strength = _alpha(estimator, facts)
    loss: Loss = SquaredError()
    if estimator.loss == "squared_error":
        strength *= 2  # its loss is half the square
    elif estimator.loss == "huber":
        loss = Huber(positive_parameter(estimator, "epsilon"))
    else:
        loss = _insensitive(estimator, estimator.loss)
    return LinearForm(loss, intercept=estimator.fit_intercept).penalized(strength, l1_share(estimator))


def array_intercept(estimator: Any, facts: Facts) -> Any:
    """The shell of a regressor whose `intercept_` is an array of one number."""
    model = clone(estimator)
    model.intercept_ = np.zeros(1)
    return model


def as_in_liblinear(form: LinearForm, estimator: Any) -> LinearForm:
    """liblinear treats the intercept as one more penalized column, of the value `intercept_scaling`."""
    scaling = 1.0 if estimator.intercept_scaling == "deprecated" else positive_parameter(estimator, "intercept_scaling")
    return replace(form, intercept_ridge=form.ridge / scaling**2, intercept_lasso=form.lasso / scaling)


def _insensitive(estimator: Any, name: str) -> Loss:
    epsilon = positive_parameter(estimator, "epsilon", or_zero=True)
    if name == _INSENSITIVE[1]:
        return SquaredInsensitive(epsilon) if epsilon else SquaredError()
    return Insensitive(epsilon) if epsilon else Pinball(0.5, gain=2.0)


def _alpha(estimator: Any, facts: Facts) -> float:
    return facts.total_weight * positive_parameter(estimator, "alpha", or_zero=True)
