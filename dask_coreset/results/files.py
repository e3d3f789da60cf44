"""Output files: whole or not there at all, and never in the input's place."""

from __future__ import annotations

import io
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any, TypeAlias

from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import glob_translate

from dask_coreset.core.errors import InputError
from dask_coreset.data.files import list_files, resolve
from dask_coreset.store.folder import Folder

Location: TypeAlias = str | os.PathLike[str]
StorageOptions: TypeAlias = Mapping[str, Any] | None


@contextmanager
def replacing(path: Location, storage_options: StorageOptions = None) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` in one step, if the block ends without an error."""
    folder, name = _split(path, storage_options)
    buffer = io.BytesIO()
    yield buffer
    folder.write(name, buffer.getvalue(), durable=True)


def check_destination(
    path: Location, inputs: Location | Sequence[Location] = (), storage_options: StorageOptions = None
) -> None:
    """Refuse, before any work, a file that cannot be written or that is, or would become, part of the input."""
    check_outside(path, inputs, storage_options)
    folder, name = _split(path, storage_options)
    with folder.faults("write to"):
        if folder.is_local:
            nearest = next(parent for parent in Path(folder.url, name).parents if parent.exists())
            tempfile.TemporaryFile(dir=nearest).close()
        else:
            fs, inner = resolve(path, storage_options)
            fs.ls(inner.partition("/")[0] or "/")  # fails for a bucket that is missing or closed to us


def check_outside(
    path: Location, inputs: Location | Sequence[Location], storage_options: StorageOptions = None
) -> None:
    """Refuse a place that is one of the inputs, lies in an input folder or matches an input pattern."""
    fs, name = resolve(path, storage_options)
    places = [str(place) for form in _forms(fs, name) for place in (form, *PurePosixPath(form).parents)]
    for source in [inputs] if isinstance(inputs, str | os.PathLike) else inputs:
        source_fs, pattern = resolve(source, storage_options)
        if source_fs.protocol != fs.protocol:
            continue
        forms = _forms(fs, pattern)
        if name in forms or (isinstance(fs, LocalFileSystem) and _is_among(name, source)):
            raise InputError(f"{path} is part of the input, which is never written to; choose another path")
        if any(place == form or re.match(glob_translate(form), place) for form in forms for place in places):
            raise InputError(f"{path} is inside the input {source}, where a later run could take it for data")


def _split(path: Location, storage_options: StorageOptions) -> tuple[Folder, str]:
    """A file's folder and its name. A link stands for the file that it leads to."""
    fs, inner = resolve(path, storage_options)
    if fs.isdir(inner) if isinstance(fs, LocalFileSystem) else os.fspath(path).endswith("/"):
        raise InputError(f"{path} is a folder, not a file")
    if not isinstance(fs, LocalFileSystem):
        url, _, name = os.fspath(path).rpartition("/")
        return Folder.at(url, storage_options), name
    target = Path(inner).resolve()
    if os.path.exists(inner) and not target.is_file():
        raise InputError(f"{path} is a device or a pipe, not a file")
    return Folder.at(target.parent), target.name


def _forms(fs: Any, name: str) -> set[str]:
    """A path as it is given, and with its links followed."""
    return {name, Path(name).resolve().as_posix()} if isinstance(fs, LocalFileSystem) else {name}


def _is_among(name: str, source: Location) -> bool:
    """Whether a local file is one of the input's, under this name or through a link."""
    with suppress(InputError):  # input that cannot be listed is refused when it is opened
        return os.path.isfile(name) and any(os.path.samefile(name, file.path) for file in list_files([source], None))
    return False
