"""A few hundred weighted rows that train the same model as all the rows."""

from importlib import import_module
from typing import Any

from dask_coreset.core.version import __version__

# Names load on first use, because scikit-learn and Dask take seconds to import and `--help` should not.
_HOMES = {
    "Coreset": "results",
    "CoresetClassifier": "estimators",
    "CoresetClusterer": "estimators",
    "CoresetError": "core.errors",
    "CoresetRegressor": "estimators",
    "CoresetSearchCV": "model_selection",
    "InputError": "core.errors",
    "Job": "api.jobs",
    "JobError": "core.errors",
    "KMedian": "problems.clustering.kmedian",
    "Problem": "problems.custom",
    "ShortfallWarning": "core.errors",
    "StoreError": "core.errors",
    "Stream": "streaming",
    "attach": "api.jobs",
    "build": "api.building",
    "evaluate": "evaluation",
    "load": "results",
    "loss_matrix": "api.jobs",
    "merge": "streaming",
    "submit": "api.jobs",
    "summarize": "api.summarizing",
}
_SUBPACKAGES = ("frank_wolfe", "report")

__all__ = ["__version__"]
__all__ += [*_HOMES, *_SUBPACKAGES]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
