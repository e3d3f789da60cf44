"""The formats, and which of them the files at some paths have."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from dask_coreset.core.errors import InputError, without_secrets
from dask_coreset.core.settings import check_choice
from dask_coreset.data.files import File, each_file, hive_keys, is_hidden, list_files, reading, resolve
from dask_coreset.data.formats import csv, jsonl, lakehouse, libsvm, npy, parquet, zarr
from dask_coreset.data.pieces import Format, Input
from dask_coreset.data.spec import DataSpec

FORMATS = {
    format.name: format
    for format in (
        parquet.FORMAT,
        npy.FORMAT,
        jsonl.FORMAT,
        libsvm.FORMAT,
        csv.FORMAT,
        zarr.FORMAT,
        lakehouse.DELTA,
        lakehouse.ICEBERG,
        lakehouse.HUDI,
    )
}

_FOREIGN = (".xls", ".xlsx", ".ods", ".npz", ".pkl", ".pickle", ".h5", ".hdf5", ".feather", ".arrow", ".orc", ".avro")
# These would repeat or cut short the rows of another file, or are about the data.
_NO_DATA = re.compile(
    r"(?i)(\.(te?mp|(file)?part|partial|crdownload|swp|_copying_|bak|backup|old|orig|crc|md5|sha\d+|md|rst|py|ipynb)|~"
    r"|(^|/)(readme|licen[cs]e)(\.txt)?)$"
)
_HEAD_BYTES = 1 << 16


def open_paths(data: Any, spec: DataSpec) -> Input:
    """The rows at a path or at a list of paths."""
    paths = [os.fspath(path) for path in (data if isinstance(data, list | tuple) else [data])]
    name = without_secrets(paths[0]) + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")
    if len(paths) == 1 and (format := folder_format(paths[0], spec)):
        return format.open(paths[0], name, spec)
    listed = list_files(paths, spec.storage_options)
    refuse_tables(listed, spec)
    listed, shared = _with_hive_keys(listed) if isinstance(data, list | tuple) else (listed, ())
    formats = choose_files(listed, spec)
    if not formats:
        fault = "has no data files" if not listed or listed[0].relative else "is empty: the input has no rows"
        raise InputError(f"{name} {fault}")
    examples = {format: file.name for file, format in formats.items()}
    if len(examples) > 1:
        raise InputError(
            f"the input mixes formats ({', '.join(examples.values())}); choose one with format (--format), or a glob"
        )
    skipped = sorted((file.relative for file in listed if file.size and file not in formats), key=is_hidden)
    found = next(iter(examples)).open(list(formats), name, spec)
    return replace(found, skipped=tuple(skipped), carried=(*found.carried, *shared))


def folder_format(path: str, spec: DataSpec) -> Format | None:
    """The format of a folder whose files are not simply rows, if this is one."""
    if spec.format is not None:
        check_choice("format", spec.format, list(FORMATS))
        if FORMATS[spec.format].markers:
            return FORMATS[spec.format]
    filesystem, inner = resolve(path, spec.storage_options)
    with reading(path):
        if re.search(r"[*?]", inner) or (filesystem.isfile(inner) and not inner.rstrip("/").endswith(".zarr")):
            return None
        for format in FORMATS.values():
            for marker in (f"{inner.rstrip('/')}/{marker}" for marker in format.markers):
                if filesystem.glob(marker) if "*" in marker else filesystem.exists(marker):
                    return format
    return None


def refuse_tables(files: Sequence[File], spec: DataSpec) -> None:
    """Refuse folders and patterns that hold such a table, or files that lie in one and may be dead."""
    suspects: dict[str, list[File]] = {}
    for file in files:
        url = file.filesystem.unstrip_protocol(file.path)
        if inside := re.search(r"/(_delta_log|\.hoodie|metadata)/[^/]*$|/(zarr\.json|\.zarray)$", f"/{file.relative}"):
            suspects.setdefault(url.removesuffix(inside[0]), []).append(file)
        elif file.suffix in parquet.FORMAT.suffixes and (file.relative or len(files) > 1) and "?" not in url:
            suspects.setdefault(re.sub(r"(/data)?(/[^/]*=[^/]*)*/[^/]*$", "", url, count=1), []).append(file)
    folders = {own[0]: folder for folder, own in suspects.items() if not folder.startswith("http")}
    formats = each_file(lambda file: folder_format(folders[file], replace(spec, format=None)), list(folders))
    for folder, format in zip(folders.values(), formats, strict=True):
        urls = {file.filesystem.unstrip_protocol(file.path) for file in suspects[folder]}
        if format and not (format is lakehouse.DELTA and urls <= lakehouse.live_files(folder, spec)):
            raise InputError(
                f"{folder.removeprefix('file://')} is in the format {format.name!r}, which is read only as a whole, "
                "by itself"
            )


def _with_hive_keys(files: Sequence[File]) -> tuple[list[File], tuple[str, ...]]:
    """Listed paths take their columns from all Hive folders above them. Those that all share tell nothing new."""
    folders = [file.name.split("/")[:-1] for file in files]
    common = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))))
    above = list(takewhile(lambda folder: "=" in folder, reversed(folders[0][:common]))) if files else []
    first = common - len(above)
    keyed = [replace(file, keys=hive_keys(own[first:]) or file.keys) for file, own in zip(files, folders, strict=True)]
    own_keys = {key for file in files for key, _ in file.keys}
    return keyed, tuple(key for key, _ in hive_keys(above) if key not in own_keys)


def choose_files(files: Sequence[File], spec: DataSpec) -> dict[File, Format]:
    """The files that hold data, with their formats. A file that was asked for by name always does."""
    files = [
        file for file in files if file.size != 0 and not (is_hidden(file.relative) or _NO_DATA.search(file.relative))
    ]
    by_suffix = {suffix: format for format in FORMATS.values() for suffix in format.suffixes}
    named = {file: by_suffix[file.suffix] for file in files if file.suffix in by_suffix}
    if spec.format is not None:
        named = {file: format for file, format in named.items() if format.name == spec.format}
    others = [file for file in files if file not in named]
    heads = dict(zip(others, each_file(_head, others), strict=True))
    shown = {file: format for file in others if (format := format_of_head(heads[file]))}
    shown = {file: format for file, format in shown.items() if spec.format in (None, format.name)}
    # Names weigh more than first bytes: a .json file beside Parquet files is no part of them.
    firsts = {format: file for file, format in reversed((named or shown).items())}
    examples = {format: _head(file) for format, file in firsts.items()} if others else {}
    fallback = FORMATS[spec.format or "csv"]

    def format_of(file: File) -> Format | None:
        if file in named:
            return named[file]
        if not (file.relative and examples):
            if spec.format is None and file.suffix in _FOREIGN:
                raise InputError(f"{file.name} is in a format that cannot be read; save it as Parquet or CSV")
            return shown.get(file, fallback)
        format = shown.get(file, FORMATS["csv"])
        if format not in examples or (file not in shown and format_of_head(heads[file])):
            return None
        return format if not format.resembles or format.resembles(heads[file], examples[format]) else None

    return {file: format for file in files if (format := format_of(file))}


def format_of_head(head: bytes) -> Format | None:
    return next((format for format in FORMATS.values() if format.signature and re.match(format.signature, head)), None)


def _head(file: File) -> bytes:
    with reading(file.name), file.stream() as stream:
        return bytes(stream.read(_HEAD_BYTES))
