"""JSON Lines: one object a line."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.json

from dask_coreset.core.errors import InputError
from dask_coreset.core.tables import as_cells
from dask_coreset.data.files import File
from dask_coreset.data.formats.text import Syntax, Text, naming_faults, open_text, without_footer
from dask_coreset.data.pieces import Format, Input
from dask_coreset.data.spec import DataSpec

SAMPLE_BYTES = 4 << 20
_KEY = re.compile(rb'"((?:[^"\\]|\\.)*+)"\s*:')


@dataclass(frozen=True, kw_only=True)
class JsonLines(Syntax):
    padding = Syntax.padding + codecs.BOM_UTF8

    def parse(self, text: bytes) -> pa.Table:
        text = text.removeprefix(codecs.BOM_UTF8)
        if re.match(rb"\s*\{", text):
            with suppress(pa.ArrowException, UnicodeError):
                return self._parse_uniform(text)
        rows = [_object(line) for line in text.splitlines() if line.strip(self.padding)]
        keys = dict.fromkeys(key for row in rows for key in row) or [*self.columns[:1], ""][:1]
        return pa.table({key: _column([row.get(key) for row in rows]) for key in keys})

    def _parse_uniform(self, text: bytes) -> pa.Table:
        """Arrow's parser, which takes only keys that keep to one type."""
        if b"NaN" in text:  # not JSON, but Python writes it
            text = re.sub(rb'("(?:[^"\\]|\\.)*+")|NaN', lambda found: found[1] or b"null", text)

        def read(lines: bytes, times: Sequence[str]) -> tuple[pa.Table, list[str]]:
            parsing = pyarrow.json.ParseOptions(explicit_schema=pa.schema([(key, pa.string()) for key in times]))
            table = pyarrow.json.read_json(
                pa.BufferReader(lines), pyarrow.json.ReadOptions(False, len(lines) + 1), parsing
            )
            return table, [field.name for field in table.schema if pa.types.is_timestamp(field.type)]

        # Arrow would turn strings into times, in those chunks in which all of them look like one.
        first, times = read(text[: text.find(b"\n", 1 << 15) + 1 or None], ())
        table, late = read(text, times)
        table = read(text, times + late)[0] if late else table
        table.validate(full=True)
        return table.select([*{**dict.fromkeys(first.schema.names), **dict.fromkeys(table.schema.names)}])

    def fault(self, record: bytes) -> str | None:
        try:
            _object(record)
        except ValueError as error:
            return super().fault(record) or f"{error}; mend or remove this line"
        return None


def _object(line: bytes) -> dict[str, Any]:
    try:
        values = json.loads(line.decode("utf-8-sig"))
        if b"\\u" in line:  # an escape may spell half of a character
            json.dumps(values, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not valid JSON ({error})") from None
    if not isinstance(values, dict):
        raise ValueError("not a JSON object")
    return values


def _column(values: list[Any]) -> pa.Array:
    """Values of several types are cells, as in a CSV file."""
    values = [None if value != value else value for value in values]
    if len({float if type(value) is int else type(value) for value in values} - {type(None)}) <= 1:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values)
    words = [value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False) for value in values]
    return as_cells(pa.array(words, pa.string()))


def detect(head: bytes, name: str, spec: DataSpec) -> JsonLines:
    offset = sum(map(len, head.splitlines(keepends=True)[: spec.skip_rows])) if spec.skip_rows else 0
    if re.match(rb'\s*\[\s*\{\s*"', head[offset:].removeprefix(codecs.BOM_UTF8)):
        raise InputError(f"{name} is one JSON array; save it as JSON Lines, one object a line, Parquet or CSV")
    return JsonLines(spec=spec, name=name, offset=offset)


def open_jsonl(files: Sequence[File], name: str, spec: DataSpec) -> Input:
    """The keys of the first rows are the columns."""
    keys, syntaxes, left, whole = dict.fromkeys(spec.columns or ()), {}, SAMPLE_BYTES, True
    for file in files:
        head, whole = Text(file, spec).sample(SAMPLE_BYTES) if left > 0 or spec.skip_rows else (b"", False)
        syntaxes[file] = syntax = detect(head, file.name, spec)
        with naming_faults(
            file, syntax, syntax.offset, text := without_footer(head, spec.skip_footer)[syntax.offset :]
        ):
            keys |= dict.fromkeys(syntax.parse(text).schema.names)
        left -= max(len(head), SAMPLE_BYTES // 100)
    named = () if whole else (*(spec.features or ()), *spec.exclude, *spec.categorical)
    columns = tuple(filter(None, keys | dict.fromkeys(named)))
    syntaxes = {file: replace(syntax, columns=columns) for file, syntax in syntaxes.items() if columns}
    return open_text(files, name, spec, syntaxes, ragged=True)


def _resembles(head: bytes, example: bytes) -> bool:
    first = head.strip().splitlines()[0]
    whole = first.rstrip().endswith(b"}") or len(first) == len(head)
    return whole and bool(set(_KEY.findall(first)) & set(_KEY.findall(example)))


FORMAT = Format("jsonl", open_jsonl, (".jsonl", ".ndjson"), rb'(\xef\xbb\xbf)?[\s[]*\{\s*"', _resembles, syntax=detect)
