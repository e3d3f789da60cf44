"""Rows from the files that appear in a folder."""

from __future__ import annotations

import signal
import sys
import time
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
import pyarrow as pa

from dask_coreset.core.errors import InputError
from dask_coreset.core.tables import as_cells
from dask_coreset.data.files import File, hive_columns, list_files, reading, resolve
from dask_coreset.data.formats.registry import choose_files, refuse_tables
from dask_coreset.data.pieces import Format, Input
from dask_coreset.data.spec import DataSpec
from dask_coreset.data.values import value_type
from dask_coreset.streaming.connectors.records import Records
from dask_coreset.streaming.connectors.screen import Screen

BLOCK_BYTES = 1 << 20
PATIENCE = 5  # text whose last line has no end must stay unchanged for this many times as long


class FolderFeed:
    """Each file is a batch, with its path in the folder as its id. Lines added to a text file later are read too."""

    def __init__(self, folder: str, screen: Screen, once: bool, settle: float) -> None:
        self._folder, self._screen, self._once, self._settle = folder, screen, once, settle
        self._options = screen.stream.spec
        self._filesystem, self._root = resolve(folder, self._options.storage_options)
        with reading(folder):
            if not self._filesystem.isdir(self._root):
                raise InputError(f"{folder} is not a folder; to stream one file, send it to standard input")
        self._done: dict[str, dict[str, Any]] = screen.stream.position.setdefault("files", {})
        self._noticed: dict[str, tuple[str, float]] = {}  # each waiting file's version, and since when it has had it
        self._queue: list[File] = []
        self._versions: dict[str, str] | None = None  # of the files from which the `_formats` were told
        self._formats: dict[str, Format] = {}
        self._constants: dict[str, dict[str, pa.Scalar]] = {}

    def pull(self, seconds: float) -> bool:
        if not self._queue:
            waiting = self._waiting()
            self._queue = [file for file in reversed(waiting) if self._is_complete(file)]
            if self._once and not waiting:
                return False
        if self._queue:
            self._read(self._queue.pop())
        else:
            time.sleep(seconds)
        return True

    def close(self) -> None:
        pass

    def _name(self, file: File) -> str:
        return file.path.removeprefix(self._root).lstrip("/")

    def _waiting(self) -> list[File]:
        try:
            files = list_files([self._folder], self._options.storage_options)
        except InputError:  # a file was renamed during the listing
            return []
        versions = {file.path: _version(file) for file in files}
        if versions != self._versions:
            refuse_tables(files, self._options)
            try:
                chosen = choose_files(files, self._options)
            except InputError:  # a file whose name does not tell its format has gone, or is cut short so far
                return []
            self._versions, self._formats = versions, {file.path: format for file, format in chosen.items()}
            self._constants = dict(zip(self._formats, _hive_constants(list(chosen), self._options), strict=True))
            self._screen.stream.position["skipped"] = [
                file.relative for file in files if file.size and file not in chosen
            ]
        waiting = [
            file
            for file in files
            if file.path in self._formats and self._done.get(self._name(file), {}).get("version") != _version(file)
        ]
        now, before = time.monotonic(), self._noticed
        self._noticed = {file.path: (_version(file), now) for file in waiting}
        self._noticed |= {path: seen for path, seen in before.items() if self._noticed.get(path, [0])[0] == seen[0]}
        return waiting

    def _is_complete(self, file: File) -> bool:
        quiet = time.monotonic() - self._noticed[file.path][1]
        try:
            if quiet < self._settle or _is_open_for_writing(file):
                return False
            if not self._formats[file.path].syntax or file.compression or quiet >= PATIENCE * self._settle:
                return True
            return file.filesystem.cat_file(file.path, start=max(0, (file.size or 0) - 2)).rstrip(b"\0").endswith(b"\n")
        except FileNotFoundError:
            return False
        except OSError:  # reading it will say what is wrong
            return True

    def _read(self, file: File) -> None:
        name, stream, rejects = self._name(file), self._screen.stream, self._screen.rejects
        try:
            if [_version(now) for now in list_files([file.name], self._options.storage_options)] != [_version(file)]:
                return
        except InputError:  # it has gone since the listing
            return
        before, mark = self._done.get(name, {}), rejects.describe()
        done = {**before, "version": _version(file)}
        try:
            with reading(file.name):
                checksum = _checksum(file, file.size or 0)
                unchanged = before.get("crc32") == _checksum(file, before.get("size", 0))
            if "size" not in before:
                self._read_new(file, name)
            elif not unchanged or (
                file.size != before["size"] and (not self._formats[file.path].syntax or file.compression)
            ):
                raise InputError("it was changed after it had been read; new rows need a new file")
            elif (file.size or 0) > before["size"]:
                stream.update(self._records(file, before["size"]), batch_id=f"{name}+{before['size']}")
            done |= {"size": file.size, "crc32": checksum}
        except InputError as error:  # it is tried again if it changes
            rejects.return_to(mark)
            rejects.add(file.name, str(error))
        self._done[name] = done

    def _read_new(self, file: File, name: str) -> None:
        stream, format = self._screen.stream, self._formats[file.path]
        opened = None
        try:
            opened = format.open([file], file.name, stream.spec)
            pieces = [replace(piece, constants=self._constants[file.path]) for piece in opened.pieces]
            opened = replace(opened, pieces=pieces)
            stream.update(iter([opened]), batch_id=name)
        except InputError:  # that takes all of a file or nothing
            if format.syntax is None and (opened is None or opened.columns is None):
                raise
            rows = self._screen.rows(opened) if opened and not format.syntax else self._records(file, 0)
            stream.update(rows, batch_id=name)

    def _records(self, file: File, skipped: int) -> Iterator[Input]:
        """A text file's sound records, but for those in its first `skipped` bytes."""
        spec, format = self._screen.stream.spec, self._formats[file.path].name
        before, records = Records(file.name, spec, format), Records(file.name, spec, format)
        for block in _blocks(file, skipped) if skipped else ():
            before.feed(block, not block)
        for block in _blocks(file, sys.maxsize if file.compression else file.size or 0):
            first = not (records.count or skipped)
            yield from self._screen.records(
                records.feed(block, not block, before.count), first, self._constants[file.path]
            )


def _hive_constants(files: list[File], spec: DataSpec) -> list[dict[str, pa.Scalar]]:
    """All the files tell whether a key is a number or a category, which the one that comes first might not show."""
    constants = hive_columns(files)
    for key in {key for own in constants for key in own}:
        values = as_cells(pa.chunked_array([[own[key] for own in constants if key in own]]))
        for own in constants if value_type(values, spec) == pa.string() else ():
            if key in own:
                own[key] = pa.array([own[key]]).dictionary_encode()[0]
    return constants


def _version(file: File) -> str:
    return f"{file.size} {file.version}"


def _blocks(file: File, size: int, decompress: bool = True) -> Iterator[bytes]:
    """A file's first `size` bytes, and then an empty block."""
    with reading(file.name), file.stream(decompress) as content:
        while size > 0 and (block := content.read(min(size, BLOCK_BYTES))):
            size -= len(block)
            yield block
    yield b""


def _checksum(file: File, size: int) -> int:
    checksum = 0
    for block in _blocks(file, size, decompress=False):
        checksum = zlib.crc32(block, checksum)
    return checksum


def _is_open_for_writing(file: File) -> bool:
    """Linux refuses a read lease on such a file. Elsewhere, and for other users' files, only time tells."""
    if sys.platform != "linux" or not file.local:
        return False
    import fcntl

    with open(file.path, "rb") as opened:
        try:
            fcntl.fcntl(opened, fcntl.F_SETSIG, signal.SIGURG)  # the default signal for a broken lease would kill us
            fcntl.fcntl(opened, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            # A network file system refuses leases in the same way, whether the file is open or not.
            return isinstance(error, BlockingIOError) and not _is_remote(file.path)
    return False


def _is_remote(path: str) -> bool:
    mounts = [mount for mount in psutil.disk_partitions(all=True) if Path(path).is_relative_to(mount.mountpoint)]
    return max(mounts, key=lambda mount: len(mount.mountpoint)).fstype.startswith(("nfs", "cifs", "smb"))
