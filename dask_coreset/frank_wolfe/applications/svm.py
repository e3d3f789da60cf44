"""The hard-margin SVM and the L2-SVM: the nearest points of the two classes' convex hulls."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.errors import InputError
from dask_coreset.frank_wolfe.applications.kernels import Kernel
from dask_coreset.frank_wolfe.applications.machines import Difference, Machine, default_support, linear_part
from dask_coreset.frank_wolfe.engine.duals import Dual, WorkingSolution
from dask_coreset.frank_wolfe.engine.outcome import Controls, check_number
from dask_coreset.frank_wolfe.engine.working_set import optimize


class NotSeparableError(InputError):
    """The two classes' convex hulls meet."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Separator(Machine):
    """A classifier whose decision function is -1 and 1 at the slab's faces. Weights add up to 1 in each class.

    `margin` is half the slab that it achieves on all rows, and none achieves more than `margin / (1 - gap)`.
    """

    margin: float
    classes: Array  # the decision function is positive for the second

    def predict(self, X: Any) -> Array:
        return self.classes[(self.decision_function(X) > 0).astype(np.intp)]


def hard_margin_svm(X: Any, y: Any = None, tol: float = 1e-6, **options: Any) -> Separator:
    """The thickest slab between two classes, to a relative error of `tol` in the margin."""
    return _separate(X, y, 0.0, tol, options)


def l2_svm(X: Any, y: Any = None, tol: float = 1e-6, *, C: float = 1.0, **options: Any) -> Separator:
    """Minimize `|coef|^2 / 2 + C * sum(max(0, 1 - y * f(x))^2)`, with a free intercept.

    This is the hard-margin problem with a dimension of its own for each row. `margin` and `tol` refer to that space,
    in which the objective is `1 / (2 * margin^2)`.
    """
    check_number("C", C)
    return _separate(X, y, 1 / (2 * C), tol, options)


def _separate(X: Any, y: Any, ridge: float, tol: float, options: dict[str, Any]) -> Separator:
    dual = MarginDual(Kernel.take(options), ridge)
    outcome = optimize(lambda found, sample: dual, X, y, tol, options, "two classes")
    assert outcome.survey is not None
    model, (negative_face, positive_face) = outcome.model, outcome.tops * [1, -1]
    slab = float(positive_face - negative_face)
    factor = 2 / (slab if slab > 0 else model.square)  # a run that was cut short may have no slab yet
    return Separator(
        **linear_part(model, factor, -factor * (positive_face + negative_face) / 2),
        dual_coef=factor * model.signs * outcome.support.weights,
        kernel=dual.kernel,
        margin=slab / (2 * model.square**0.5),
        classes=np.asarray(outcome.survey.view.classes),
        **outcome.common(),
    )


@dataclass(frozen=True)
class MarginDual(Dual[Difference]):
    kernel: Kernel
    ridge: float
    simplices = 2

    @property
    def default_support(self) -> int:
        return default_support(self.kernel)

    def groups(self, vertices: Batch) -> Array | None:
        return vertices.y

    def model(self, X: Array, y: Any, weights: Array) -> Difference:
        model = Difference(self.kernel, self.ridge, 1.0, X, y, weights)
        if model.square <= model.image.rounding and not self.ridge:
            raise self._inseparable()
        return model

    def start(self, vertices: Batch) -> Array:
        return np.unique(np.asarray(vertices.y), return_index=True)[1]

    def error(self, value: float, gap: float) -> float:
        return gap / (-2 * value) if value < 0 else np.inf

    def solve(
        self, vertices: Batch, previous: WorkingSolution[Difference] | None, controls: Controls
    ) -> WorkingSolution[Difference]:
        fit = super().solve(vertices, previous, controls)
        if fit.status == "stalled" and not self.ridge and all(self.error(*step[:2]) >= 1 for step in fit.history):
            raise self._inseparable()
        return fit

    def _inseparable(self) -> NotSeparableError:
        return NotSeparableError(
            f"the classes are not separable {'by a hyperplane' if self.kernel.linear else 'with this kernel'}: their "
            "convex hulls meet, to within rounding; use the L2-SVM (l2_svm, or --C on the command line)"
        )
