"""LIBSVM: a label and the non-zero features on each line."""

from __future__ import annotations

import codecs
import io
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from dask_coreset.data.files import File
from dask_coreset.data.formats.text import Syntax, open_text
from dask_coreset.data.nonzeros import OPEN_WIDTH
from dask_coreset.data.pieces import Format, Input
from dask_coreset.data.spec import DataSpec


@dataclass(frozen=True, kw_only=True)
class Libsvm(Syntax):
    def parse(self, text: bytes) -> pa.Table:
        """The labels, and lists with each row's columns and values."""
        from sklearn.datasets import load_svmlight_file

        try:
            X, labels = load_svmlight_file(io.BytesIO(text.removeprefix(codecs.BOM_UTF8)), zero_based=True)
        except OverflowError:
            X = None
        if X is None or X.shape[1] >= OPEN_WIDTH:
            raise ValueError(f"a column's number is above the limit of {OPEN_WIDTH - 2:,}")
        pointers = X.indptr.astype(np.int32)
        entries = [pa.ListArray.from_arrays(pointers, values) for values in (X.indices.astype(np.int32), X.data)]
        return pa.table([labels, *entries], ["label", "columns", "values"])

    def fault(self, record: bytes) -> str | None:
        try:
            self.parse(record)
        except ValueError as error:
            return f"not LIBSVM ({error}); mend or remove this line"
        return None


def open_libsvm(files: Sequence[File], name: str, spec: DataSpec) -> Input:
    opened = open_text(files, name, spec, dict.fromkeys(files, Libsvm(spec=spec, name=name)))
    return replace(opened, shape=(None,), columns=None)


_SIGNATURE = rb"(#.*\n)*([-+.\de]+[ \t\r]*\n)*[-+.\de]+[ \t]+(qid:\d+ +)?\d+:[-+.\de]+\s"
FORMAT = Format("libsvm", open_libsvm, (".svm", ".libsvm", ".svmlight"), _SIGNATURE)
