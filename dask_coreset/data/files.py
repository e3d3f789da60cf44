"""Paths, folders, globs and URLs as a list of files, each with the version that it had."""

from __future__ import annotations

import hashlib
import io
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import PurePosixPath
from typing import Any, TypeVar
from urllib.parse import unquote

import fsspec
import pyarrow as pa
from fsspec.compression import compr
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_compression

from dask_coreset.core.errors import CoresetError, InputError, without_secrets

R = TypeVar("R")

ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd", ".lz4": "lz4"}
REMOTE_REQUESTS = 16
HASHED_BYTES = 512 << 20
_WEB = ("http://", "https://")
_VERSIONS = ("ETag", "etag", "mtime", "LastModified", "Last-Modified", "created")


@dataclass(frozen=True, eq=False)
class File:
    filesystem: Any = field(repr=False)
    path: str = field(repr=False)  # absolute; a URL may hold secrets
    size: int | None  # a web server need not say
    version: str  # changes when the file does
    relative: str = ""  # its path below the folder or the pattern in which it was found
    keys: tuple[tuple[str, str], ...] = ()  # from the Hive folders above it, such as year=2024
    seekable: bool = True

    @property
    def local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    @property
    def name(self) -> str:
        return self.path if self.local else without_secrets(self.filesystem.unstrip_protocol(self.path))

    @property
    def compression(self) -> str | None:
        return ARROW_CODECS.get(PurePosixPath(self.name.lower()).suffix) or infer_compression(self.name)

    @property
    def suffix(self) -> str:
        """That of its content, so .csv for a.csv.gz."""
        path = PurePosixPath(self.name.lower())
        return (path.with_suffix("") if self.compression else path).suffix

    def open(self) -> Any:
        """The bytes as they are stored, in any order."""
        if not self.seekable:
            raise InputError(
                f"the server of {self.name} does not send parts of a file (it lacks Range or Content-Length), "
                "which this format needs; download the file first"
            )
        return pa.OSFile(self.path) if self.local else self.filesystem.open(self.path, "rb", cache_type="none")

    def stream(self, decompress: bool = True) -> Any:
        """The bytes from start to end."""
        codec = self.compression if decompress else None
        if self.local and codec in ARROW_CODECS.values():
            return pa.CompressedInputStream(self.path, codec)
        stored = self.filesystem.open(self.path, "rb", **({} if self.seekable else {"block_size": 0}))
        stored = stored if self.seekable else io.BufferedReader(stored)
        if codec in ARROW_CODECS.values():
            return pa.CompressedInputStream(stored, codec)
        return stored if codec is None else compr[codec](stored, mode="r")

    def check_unchanged(self) -> None:
        try:
            self.filesystem.invalidate_cache(self.path)
            now = _file(self.filesystem, self.filesystem.info(self.path), self.path)
        except FileNotFoundError as error:
            raise InputError(f"cannot read {self.name} any more: {error.__cause__ or 'it has gone'}") from None
        if (now.size, now.version) != (self.size, self.version):
            raise InputError(f"{self.name} has changed since it was opened; run again once nothing writes to it")


@contextmanager
def reading(name: str, kind: str = "") -> Iterator[None]:
    """Puts the file's name on whatever goes wrong in a library that reads it."""
    try:
        yield
    except (CoresetError, MemoryError):
        raise
    except ImportError as error:
        extras = [f"; install the {extra} extra" for extra in ("s3", "http") if name.startswith(extra)]
        raise InputError(f"cannot read {name}: {error}{''.join(extras)}") from None
    except Exception as error:  # file systems and decompressors share no base class
        reason = error.__cause__ if isinstance(error, FileNotFoundError) and error.__cause__ else error
        # A traceback would show the library's own message, with the URL as it was given.
        cause = None if "://" in name else error
        raise InputError(f"cannot read {name}{kind and ' as ' + kind}: {str(reason) or repr(reason)}") from cause


def is_path(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return bool(data) and all(isinstance(item, str | os.PathLike) for item in data)
    return isinstance(data, str | os.PathLike)


def resolve(path: Any, storage_options: Mapping[str, Any] | None) -> tuple[Any, str]:
    url = os.fspath(path)
    signed = {"encoded": True} if url.startswith(_WEB) and "?" in url and " " not in url else {}  # sent as it is
    with reading(url):
        filesystem, inner = fsspec.core.url_to_fs(url, **{**signed, **(storage_options or {})})
        filesystem.invalidate_cache()
    return filesystem, inner


def list_files(paths: Sequence[Any], storage_options: Mapping[str, Any] | None) -> list[File]:
    """The files in the order given, and within a folder or a glob in natural order."""
    files = []
    for path in paths:
        with reading(os.fspath(path)):
            files += _expand(*resolve(path, storage_options), os.fspath(path))
    return list({file.path: file for file in files}.values())


def _expand(filesystem: Any, path: str, shown: str) -> list[File]:
    if path.startswith(_WEB) and "*" not in path.partition("?")[0]:
        return [_web_file(filesystem, path)]
    if filesystem.isfile(path):
        return [_file(filesystem, filesystem.info(path), path)]
    if filesystem.isdir(path):
        root, found = path.rstrip("/"), _find(filesystem, path)
    elif re.search(r"[*?[]", path):
        root, found = re.split(r"[*?[]", path)[0].rpartition("/")[0], {}
        for match, info in filesystem.glob(path, detail=True).items():
            found.update(_find(filesystem, match) if info["type"] == "directory" else {match: info})
    else:
        raise InputError(f"{shown} does not exist")
    files = []
    for name in sorted((name for name in found if not name.endswith("/")), key=_natural):
        relative = name[len(root) :].lstrip("/")
        if found[name]["type"] == "file" or not is_hidden(relative):
            file = _web_file(filesystem, name) if name.startswith(_WEB) else _file(filesystem, found[name], name)
            files.append(replace(file, relative=relative, keys=hive_keys(relative.split("/")[:-1])))
    return files


def _find(filesystem: Any, folder: str) -> dict[str, Any]:
    found = filesystem.find(folder, detail=True)
    for name in [name for name, info in found.items() if info.get("islink") and filesystem.isdir(name)]:
        del found[name]
        found.update(_find(filesystem, name))
    return found


def _file(filesystem: Any, info: Mapping[str, Any], path: str) -> File:
    if info.get("islink"):
        info = filesystem.info(os.path.realpath(path))
    if info["type"] != "file":
        raise InputError(f"{path} is not a regular file, so it cannot be read more than once")
    version = next((info[key] for key in _VERSIONS if key in info), "")
    return File(filesystem, path, info["size"], str(version.timestamp() if isinstance(version, datetime) else version))


def _web_file(filesystem: Any, url: str) -> File:
    file = _file(filesystem, filesystem.info(url), url)
    if not file.size:
        return replace(file, seekable=False)
    # Many servers that send parts do not say so, and others send the whole file instead.
    headers = {**filesystem.kwargs.get("headers", {}), "Range": "bytes=0-0"}
    with filesystem.open(url, "rb", block_size=0, size=file.size, headers=headers) as answer:
        return replace(file, seekable=len(answer.read(1) + answer.read(1)) == 1)


def is_hidden(relative: str) -> bool:
    return any(name.startswith((".", "_", "~$")) and "=" not in name for name in relative.split("/"))


def hive_keys(folders: Sequence[str]) -> tuple[tuple[str, str], ...]:
    return tuple((unquote(key), unquote(value)) for key, _, value in (f.partition("=") for f in folders if "=" in f))


def _natural(path: str) -> tuple[list[Any], str]:
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"(\d+)", path))], path


def file_identity(files: Sequence[File]) -> dict[str, str]:
    """Small inputs are known by their content, so that a file that was restored from a copy is still the same.

    So is a URL whose name or version may not tell it from another.
    """
    small, identity = sum(file.size or 0 for file in files) <= HASHED_BYTES, dict[str, str]()
    for position, file in enumerate(files):
        vague = file.path.startswith(_WEB) and ("?" in file.path or '"' not in file.version)  # an ETag has quotes
        mark = _digest(file) if (small and (file.local or vague)) or not file.version else f"version {file.version}"
        identity[f"{file.name} ({position})" if file.name in identity else file.name] = f"{file.size} bytes, {mark}"
    return identity


def _digest(file: File) -> str:
    with reading(file.name), file.stream(decompress=False) as stream:
        return "SHA-256 " + hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def each_file(work: Callable[[File], R], files: Sequence[File]) -> list[R]:
    """Opening waits on the network or on decompression, so it takes threads, unlike reading."""
    if len(files) == 1 or all(file.local and not file.compression for file in files):
        return [work(file) for file in files]
    with ThreadPoolExecutor(REMOTE_REQUESTS) as pool:
        return list(pool.map(work, files))


def hive_columns(files: Sequence[File]) -> list[dict[str, pa.Scalar]]:
    """Each file's values for the columns that its folders name. A column of whole numbers is typed so."""
    pairs = [{key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in f.keys} for f in files]
    kinds = {key: pa.int64() for pair in pairs for key in pair}
    for pair in pairs:
        kinds |= {
            key: pa.string() for key, value in pair.items() if not re.fullmatch(r"0|-?[1-9]\d{0,17}", value or "0")
        }
    return [{key: pa.scalar(value, pa.string()).cast(kinds[key]) for key, value in pair.items()} for pair in pairs]
