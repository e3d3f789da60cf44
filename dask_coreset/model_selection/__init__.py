"""Cross-validated search on coresets."""

from dask_coreset.model_selection.search import CoresetSearchCV

__all__ = ["CoresetSearchCV"]
