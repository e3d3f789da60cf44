"""The one way in: data of any kind as chunks that can be read again, and their encoding as a numeric matrix."""

from dask_coreset.data.features import (
    Encoding,
    fit_encoding,
    merge_encodings,
    merge_profiles,
    profile_rows,
    restore_encoding,
)
from dask_coreset.data.opening import is_one_shot, open_source, origin_of
from dask_coreset.data.reader import DataSource
from dask_coreset.data.spec import OPTIONS, DataSpec

__all__ = [
    "OPTIONS",
    "DataSource",
    "DataSpec",
    "Encoding",
    "fit_encoding",
    "is_one_shot",
    "merge_encodings",
    "merge_profiles",
    "open_source",
    "origin_of",
    "profile_rows",
    "restore_encoding",
]
