"""The coreset that users get, and its files."""

from dask_coreset.results.coreset import Coreset
from dask_coreset.results.files import check_destination, check_outside, replacing
from dask_coreset.results.saving import check_output, write_rows

load = Coreset.load

__all__ = ["Coreset", "check_destination", "check_output", "check_outside", "load", "replacing", "write_rows"]
