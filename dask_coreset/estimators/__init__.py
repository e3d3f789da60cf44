"""scikit-learn meta-estimators that fit on coresets."""

from dask_coreset.estimators.wrappers import CoresetClassifier, CoresetClusterer, CoresetRegressor

__all__ = ["CoresetClassifier", "CoresetClusterer", "CoresetRegressor"]
