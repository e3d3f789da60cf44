"""Clarkson's Frank-Wolfe coresets, on data of any size.

The applications take an array, a frame, a Dask collection or a path. Their further keyword options are `client` and
`progress`, `build`'s options for reading, and `variant`, `max_iter`, `max_passes` and `max_support`. The support
vector machines also take `kernel`, `gamma`, `degree` and `coef0`.
"""

from dask_coreset.frank_wolfe.applications.ball import Ball, minimum_enclosing_ball
from dask_coreset.frank_wolfe.applications.centers import Centers, k_center
from dask_coreset.frank_wolfe.applications.combinations import Ensemble, Mixture, boost, mixture_weights
from dask_coreset.frank_wolfe.applications.densest import DensestBall, densest_ball
from dask_coreset.frank_wolfe.applications.ellipsoid import Ellipsoid, minimum_enclosing_ellipsoid
from dask_coreset.frank_wolfe.applications.functions import maximize, sparsify
from dask_coreset.frank_wolfe.applications.hull import HullPoint, nearest_point
from dask_coreset.frank_wolfe.applications.svm import NotSeparableError, Separator, hard_margin_svm, l2_svm
from dask_coreset.frank_wolfe.applications.svr import Regressor, l2_svr
from dask_coreset.frank_wolfe.engine.outcome import Certified, ConvergenceWarning
from dask_coreset.simplex import VARIANTS, Solution

__all__ = [
    "VARIANTS",
    "Ball",
    "Centers",
    "Certified",
    "ConvergenceWarning",
    "DensestBall",
    "Ellipsoid",
    "Ensemble",
    "HullPoint",
    "Mixture",
    "NotSeparableError",
    "Regressor",
    "Separator",
    "Solution",
    "boost",
    "densest_ball",
    "hard_margin_svm",
    "k_center",
    "l2_svm",
    "l2_svr",
    "maximize",
    "minimum_enclosing_ball",
    "minimum_enclosing_ellipsoid",
    "mixture_weights",
    "nearest_point",
    "sparsify",
]
