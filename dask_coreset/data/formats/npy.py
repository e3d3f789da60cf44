"""NumPy's .npy files."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.lib import format as npy

from dask_coreset.core.errors import InputError
from dask_coreset.data.files import File, file_identity, reading
from dask_coreset.data.formats.memory import as_values
from dask_coreset.data.pieces import Context, Format, Input, Piece
from dask_coreset.data.spec import DataSpec


@dataclass(frozen=True, eq=False, kw_only=True)
class NpyRows(Piece):
    """Read, not mapped: a mapping's pages would count as this process's memory."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran: bool

    def load(self, context: Context) -> Any:
        rows, width, itemsize = self.rows or 0, math.prod(self.shape[1:]), self.dtype.itemsize
        values = np.empty((width, rows) if self.fortran else (1, rows * width), self.dtype)
        with self.files[0].open() as stream:
            for column, run in enumerate(values):
                first = column * self.shape[0] + self.skip if self.fortran else self.skip * width
                stream.seek(self.offset + first * itemsize)
                if run.nbytes and stream.readinto(memoryview(run.view(np.uint8))) != run.nbytes:
                    raise InputError(f"{self.name} is truncated")
        return as_values((values.T if self.fortran else values).reshape(rows, *self.shape[1:]), self.name)


def open_npy(files: Sequence[File], name: str, spec: DataSpec) -> Input:
    pieces = [_piece(file) for file in files]
    first = pieces[0]
    for piece in pieces:
        if piece.shape[1:] != first.shape[1:]:
            raise InputError(f"{piece.name} has shape {piece.shape}, but {first.name} has shape {first.shape}")
    columns = first.dtype.names
    return Input(name, pieces, (len(columns),) if columns else first.shape[1:], partial(file_identity, files), columns)


def _piece(file: File) -> NpyRows:
    with reading(file.name, "a NumPy array"), file.open() as stream:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(stream)
        offset = stream.tell()
    if dtype.hasobject or not shape:
        raise InputError(f"{file.name} holds {'pickled objects' if shape else 'one value'}, not rows of numbers")
    layout: dict[str, Any] = {"offset": offset, "shape": shape, "dtype": dtype, "fortran": fortran}
    nbytes = 8 * math.prod(shape) * len(dtype.names or "x")
    return NpyRows(name=file.name, rows=shape[0], nbytes=nbytes, files=(file,), **layout)


FORMAT = Format("npy", open_npy, (".npy",), rb"\x93NUMPY")
