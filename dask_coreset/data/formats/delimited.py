"""The syntax of CSV and its kin, once their dialect is known."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from dask_coreset.core.errors import InputError
from dask_coreset.core.tables import Cells, is_number
from dask_coreset.data.formats.text import Syntax
from dask_coreset.data.spec import distinct_names
from dask_coreset.data.values import as_type, as_words, matches, missing_numbers, value_type

BLOCK_BYTES = 1 << 20
MAX_QUOTED_LINES = 1000  # a quote that stays open for longer in a stream is a stray one
_LINE = re.compile(rb"[^\r\n]*(\r\n?|\n|\Z)")


def inside_quotes(escape: str | None) -> str:
    """A pattern for what stands between a value's quotes."""
    return r'(?:[^"\\]++|\\.|"")*+' if escape else r'(?:[^"]++|"")*+'


@dataclass(frozen=True, kw_only=True)
class Delimited(Syntax):
    """It gives cells, so that no chunk's guess loses a spelling. Only columns that are used as numbers become them."""

    separator: str
    width: int  # the cells after the `columns` are padding: they have no name and, at first, no values
    escape: str | None = None
    decimal: str | None = None  # None until a fraction shows it
    unused_decimal: str = "."  # the mark that the unused columns show
    numbers: Mapping[str, pa.DataType] | None = None  # those columns, with the types of their first rows
    row_bytes: float = 0.0
    tabular = True

    @property
    def padding(self) -> bytes:  # type: ignore[override]
        return Syntax.padding + self.separator.encode()

    @cached_property
    def names(self) -> list[str]:
        return distinct_names([*self.columns, *(f"column{number}" for number in range(len(self.columns), self.width))])

    def typed_like(self, sample: bytes) -> Self:
        """With the decimal mark and the columns of numbers that these first rows show."""
        cells = self._split(sample, {}, strict=False)
        typed = replace(self, decimal=self.spec.decimal or ("." if self.separator == "," else None))
        typed = replace(typed, decimal=typed.decimal or self._decimal_mark(cells, used=True))
        kinds = {name: value_type(typed._cells(cells[name]), self.spec) for name in self._used(cells)}
        return replace(
            typed,
            unused_decimal=typed.decimal or self._decimal_mark(cells, used=False) or ".",
            numbers={name: kind for name, kind in kinds.items() if is_number(kind) or pa.types.is_null(kind)},
            row_bytes=len(sample) / max(len(cells), 1),
        )

    def settled(self, text: bytes) -> Self:
        if self.decimal or not re.search(rb"\d[.,]\d", text):
            return self
        cells = self._split(text.decode(errors="replace").encode(), {}, strict=False)
        return replace(self, decimal=self._decimal_mark(cells, used=True))

    def _used(self, cells: pa.Table) -> list[str]:
        return [name for name in cells.schema.names if self.spec.uses(name) and name not in self.spec.categorical]

    def _decimal_mark(self, cells: pa.Table, used: bool) -> str | None:
        """1,5 and 0.125 show which mark is meant. 1,234 and 1.234 could be whole numbers."""
        columns = (cells.select(self._used(cells)) if used else cells).columns
        words = as_words(pa.chunked_array([chunk for column in columns for chunk in column.chunks], pa.string()))
        sure, unsure = {}, {}
        for mark in ".,":
            unsure[mark] = matches(words, rf"^[-+]?[1-9]\d{{0,2}}{re.escape(mark)}\d{{3}}$")
            sure[mark] = (matches(words, rf"^[-+]?\d*{re.escape(mark)}\d+([eE][-+]?\d+)?$") & ~unsure[mark]).sum()
        if sure["."] or sure[","] or not unsure["."].any():
            return "," if sure[","] > sure["."] else "." if sure["."] else None
        if used and self.separator == ";":
            value = words[int(unsure["."].argmax())].as_py()
            raise InputError(
                f"{self.name}: the point in {value} could mark decimals or thousands; pass decimal (--decimal)"
            )
        return "."

    def row_start(self, window: bytes) -> int | None:
        """A line break may lie inside quotes. But a quote between a separator and a plain character can only open a
        value, and one between a plain character and a separator can only close one, so the row's end follows."""
        if b'"' in window:
            mark, value = re.escape(self.separator) + r"\r\n", self._value
            anchor = rf'(?<=[^{mark}"\\])"|(?<=[{mark}])(?="[^{mark}"]){value}'
            found = re.search(rf"(?s)(?:{anchor})(?:{re.escape(self.separator)}{value})*+[\r\n]".encode(), window)
            if found:
                return found.end()
        return super().row_start(window)

    @property
    def _value(self) -> str:
        return rf'(?:"{inside_quotes(self.escape)}"|(?!"))[^{re.escape(self.separator)}\r\n]*+'

    @cached_property
    def _record(self) -> re.Pattern[bytes]:
        return re.compile(rf"(?s){self._value}(?:{re.escape(self.separator)}{self._value})*+(?:\r\n?|\n|\Z)".encode())

    def records(self, text: bytes, ended: bool = True) -> list[bytes]:
        if b'"' not in text:
            return super().records(text)
        records, at = [], 0
        while at < len(text):
            found, line = self._record.match(text, at), _LINE.match(text, at)
            assert line is not None
            if not found and not ended and text.count(b"\n", at) < MAX_QUOTED_LINES:
                break
            # A stray quote spoils its own line only.
            records.append(found[0] if found and found.end() > line.end() and not self.fault(found[0]) else line[0])
            at += len(records[-1])
        return records

    def fault(self, record: bytes) -> str | None:
        if fault := super().fault(record):
            return fault
        shown = f"the row {record.decode().rstrip()!r:.120}"
        if not self._record.fullmatch(record):
            return f"{shown} has a quote that is never closed"
        count = (
            re.sub(f'(?s)(?<![^{re.escape(self.separator)}])"{inside_quotes(self.escape)}"', "", record.decode()).count(
                self.separator
            )
            + 1
        )
        way_out = "mend it, or pass skip_footer (--skip-footer) if it is a note below the rows"
        return (
            None
            if count == self.width
            else f"{shown} has {count} values, where the others have {self.width}; {way_out}"
        )

    def parse(self, text: bytes) -> pa.Table:
        table, columns, numbers = self._split_typed(text), {}, self.numbers or {}
        for position, (name, values) in enumerate(zip(self.names, table.columns, strict=True)):
            if pa.types.is_string(values.type):
                values = self._cells(values, used=name in numbers)
                kind = value_type(values, self.spec) if name in numbers else pa.string()
                values = as_type(values, kind, self.spec) if is_number(kind) else values
            if position < len(self.columns) or values.null_count < len(values):
                columns[name] = values
        return pa.table(columns).combine_chunks()

    def _cells(self, text: pa.ChunkedArray, used: bool = True) -> pa.ChunkedArray:
        blank = pc.or_(pc.equal(text, ""), pc.ascii_is_space(text))
        kind = Cells(self.decimal or ("." if used else self.unused_decimal))
        return (pc.if_else(blank, None, text) if pc.any(blank).as_py() else text).cast(kind)

    def _split_typed(self, text: bytes) -> pa.Table:
        """Arrow converts fastest while it splits, which works as long as the rows keep to the first ones' types."""
        numbers = {name: kind for name, kind in (self.numbers or {}).items() if is_number(kind)}
        floats = {name: kind for name, kind in numbers.items() if pa.types.is_floating(kind)}
        attempts = [floats] if floats else []
        if 8 * (len(numbers) - len(floats)) > self.width:  # worth a search for the leading zeros that Arrow would drop
            padded = rf'(^|[{re.escape(self.separator)}\r\n" ])0[0-9xX]'
            if not pc.match_substring_regex(pa.scalar(text, pa.large_binary()), padded).as_py():
                attempts.insert(0, numbers)
        for types in attempts:
            with suppress(pa.ArrowInvalid):
                return self._split(text, types)
        return self._split(text, {})

    def _split(self, text: bytes, types: Mapping[str, pa.DataType], strict: bool = True) -> pa.Table:
        """The cells, as strings unless `types` says otherwise."""
        quoted = b'"' in text
        # A last row that is too wide. If the parser never meets it, a quote was left open and has swallowed rows.
        sentinel, met = "\0" + self.separator * self.width, []

        def skip_or_fail(row: Any) -> str:
            met.append(row.text == sentinel)
            return "error" if strict and not met[-1] and row.text.encode().strip(self.padding) else "skip"

        if not text.isascii():
            text.decode()  # Arrow would only print this error, if it met it in a row of the wrong length
        # Blocks that fit the CPU's cache are quicker, but a row must fit in one, so the last attempt has only one.
        block = max(BLOCK_BYTES, int(100 * self.row_bytes)) if types else len(text) + BLOCK_BYTES
        table = csv.read_csv(
            pa.BufferReader(text + f"\n{sentinel}\n".encode() if quoted else text or b"\n"),
            csv.ReadOptions(column_names=self.names, use_threads=False, block_size=block),
            csv.ParseOptions(
                delimiter=self.separator,
                escape_char=self.escape or False,
                newlines_in_values=quoted,
                invalid_row_handler=skip_or_fail,
            ),
            csv.ConvertOptions(
                check_utf8=False,
                column_types={**dict.fromkeys(self.names, pa.string()), **types},
                null_values=missing_numbers(self.spec),
                decimal_point=self.decimal or ".",
            ),
        )
        if strict and quoted and not any(met):
            raise ValueError("a quote is never closed, or a quoted value is longer than 1 MiB")
        return table
