"""A folder on a disk or in an object store, whose files are replaced whole or not at all."""

from __future__ import annotations

import glob
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import fsspec

from dask_coreset.core.errors import CoresetError, InputError, StoreError, without_secrets

# Names that start so are bookkeeping, which even a writer that was killed at once may leave in a new store.
PRIVATE = ".coreset-"


@dataclass(frozen=True)
class Folder:
    url: str  # an absolute path, or a URL with a protocol
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)  # for fsspec; may hold secrets

    @classmethod
    def at(cls, place: object, storage_options: Mapping[str, Any] | None = None) -> Folder:
        if isinstance(place, Folder):
            return place
        if not isinstance(place, str | os.PathLike) or not os.fspath(place):
            raise InputError(f"store must be a path or a URL, got {place!r}")
        url = os.fspath(place).removeprefix("file://")
        if "://" in url:
            if glob.has_magic(url):  # fsspec would expand it when it removes files
                raise InputError(f"a store's URL must not hold *, ? or [, got {url}")
            return cls(url.rstrip("/"), dict(storage_options or {}))
        return cls(os.path.abspath(os.path.expanduser(url)))

    def __truediv__(self, name: object) -> Folder:
        return replace(self, url=f"{self.url}/{name}")

    def __str__(self) -> str:
        return without_secrets(self.url)

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @contextmanager
    def faults(self, action: str) -> Iterator[None]:
        """Report what the disk or the object store refuses as a `StoreError`."""
        try:
            yield
        except CoresetError:
            raise
        except Exception as error:  # object stores' clients raise errors of their own, not only OSError
            cause = error if str(self) == self.url else None  # a traceback would show the URL as it was given
            raise StoreError(f"cannot {action} {self}: {getattr(error, 'strerror', None) or error}") from cause

    def read(self, name: str) -> bytes | None:
        """A file's content, or None if there is no such file."""
        with self.faults("read"), suppress(FileNotFoundError, NotADirectoryError):
            return Path(self.url, name).read_bytes() if self.is_local else self._files().cat_file(f"{self.url}/{name}")
        return None

    def write(self, name: str, content: bytes, durable: bool = False) -> None:
        """A `durable` file is on the disk before it replaces the old one, whose permissions it keeps."""
        with self.faults("write to"):
            if not self.is_local:
                self._files().pipe_file(f"{self.url}/{name}", content)
                return
            path = Path(self.url, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f"{PRIVATE}{uuid.uuid4().hex}")
            try:
                with draft.open("xb") as file:
                    if durable and path.exists():
                        shutil.copymode(path, draft)
                    file.write(content)
                    if durable:
                        file.flush()
                        os.fsync(file.fileno())
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def names(self) -> list[str]:
        """The files and folders in it, without the bookkeeping ones. A folder that does not exist has none."""
        with self.faults("list"), suppress(FileNotFoundError):
            paths = os.listdir(self.url) if self.is_local else self._files().ls(self.url, detail=False, refresh=True)
            names = (path.rsplit("/", 1)[-1] for path in paths)
            return sorted(name for name in names if name and not name.startswith(PRIVATE))
        return []

    def remove(self, *names: str) -> None:
        """Remove these files and folders, if they exist."""
        for name in names:
            with self.faults("write to"), suppress(FileNotFoundError):
                files = self._files()
                files.invalidate_cache()
                files.rm(f"{self.url}/{name}", recursive=True)

    def _files(self) -> Any:
        return fsspec.filesystem("file") if self.is_local else fsspec.url_to_fs(self.url, **self.options)[0]
