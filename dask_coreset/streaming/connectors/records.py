"""Text that arrives a bit at a time. It is parsed as files are, but a record that cannot be is set aside."""

from __future__ import annotations

import codecs
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dask_coreset.core.errors import InputError
from dask_coreset.core.tables import is_number
from dask_coreset.data.formats.registry import FORMATS, format_of_head
from dask_coreset.data.formats.text import (
    MAX_LINE_BYTES,
    SAMPLE_BYTES,
    Syntax,
    is_transcoded,
    long_line,
    without_footer,
)
from dask_coreset.data.formats.totals import Sums
from dask_coreset.data.spec import DataSpec

ENOUGH_LINES = 20  # to tell a text's syntax for good
_TOTAL = "this row is a total, since its numbers are the sums of the others"


class Record(NamedTuple):
    number: int  # of the records before it
    place: str
    text: bytes
    follows_header: bool = False

    @property
    def shown(self) -> str:
        return self.text.decode(errors="surrogateescape").rstrip("\r\n")


class Parsed(NamedTuple):
    syntax: Syntax
    table: pa.Table
    records: list[Record]  # one for each row
    faults: list[tuple[Record, str]]


def parse_records(syntax: Syntax, records: Sequence[Record]) -> Parsed:
    with suppress(ValueError):
        if len(table := syntax.parse(b"".join(record.text for record in records))) == len(records):
            return Parsed(syntax, table, list(records), [])
    faults = {record: fault for record in records if (fault := syntax.fault(record.text))}
    sound = [record for record in records if record not in faults]
    return Parsed(syntax, syntax.parse(b"".join(record.text for record in sound)), sound, list(faults.items()))


class Records:
    def __init__(self, name: str, spec: DataSpec, format: str | None = None) -> None:
        self.syntax: Syntax | None = None
        self.count = 0
        self._name, self._spec, self._format = name, spec, format or spec.format
        self._decoder = codecs.getincrementaldecoder(spec.encoding or "utf-8")("surrogateescape")
        self._rest, self._header, self._line, self._sums = b"", b"", 1, Sums()
        self._after_header = False

    def feed(self, content: bytes, ended: bool, skip: int = 0) -> Parsed | None:
        """The records that these bytes complete, but for the first `skip` of the whole text."""
        if is_transcoded(self._spec):
            try:
                content = self._decoder.decode(content, ended).encode(errors="surrogateescape")
            except UnicodeError:
                raise InputError(f"{self._name} is not {self._spec.encoding} text") from None
        self._rest += content
        end = len(self._rest) if ended else max(self._rest.rfind(b"\n"), self._rest.rfind(b"\r", 0, -1)) + 1
        if len(self._rest) - end > MAX_LINE_BYTES:
            raise long_line(self._name)
        text = without_footer(self._rest[:end], self._spec.skip_footer)  # any last lines may turn out to be the footer
        if self.syntax is None:
            text = self._start(text, ended)
        if self.syntax is None or not (records := self._cut(self.syntax, text, ended)):
            return None
        self.syntax = self.syntax.settled(text)
        _, table, records, faults = parse_records(self.syntax, records)
        if self._spec.skip_footer is None and records:
            totals = self._totals(table, records)
            faults += [(records[row], _TOTAL) for row in totals]
            if totals:
                table = table.filter(np.isin(np.arange(len(table)), totals, invert=True))
                records = [record for row, record in enumerate(records) if row not in totals]
        first = sum(record.number < skip for record in records)
        return Parsed(
            self.syntax, table[first:], records[first:], [fault for fault in faults if fault[0].number >= skip]
        )

    def _totals(self, table: pa.Table, records: Sequence[Record]) -> list[int]:
        """The rows that are totals. One may end each of the files that were joined, above any notes."""
        numbers = [column.is_valid().to_numpy() for column in table.columns if is_number(column.type)]
        numbered = np.flatnonzero(np.any(numbers, axis=0)) if numbers else np.zeros(0, int)
        starts = [row for row, record in enumerate(records) if record.follows_header]
        found = []
        for start, stop in pairwise(sorted({0, *starts, len(table)})):
            self._sums = Sums() if start in starts else self._sums
            for last in numbered[(start <= numbered) & (numbered < stop)][-1:].tolist():
                self._sums.add(table[start:last])
                if self._sums.are_in(table[last : last + 1]):
                    found.append(last)
                    self._sums = Sums()
                else:
                    self._sums.add(table[last : last + 1])
        return found

    def _start(self, text: bytes, ended: bool) -> bytes:
        """Find the syntax, once the lines so far leave no doubt of it, and pass over those above the records."""
        body = b"".join(text.splitlines(keepends=True)[self._spec.skip_rows or 0 :])
        format = FORMATS[self._format] if self._format else format_of_head(body) or FORMATS["csv"]
        if format.syntax is None:
            raise InputError(f"{self._name} is {format.name}; only CSV and JSON Lines can be read as they arrive")
        final = ended or len(body.splitlines()) >= ENOUGH_LINES
        try:
            syntax = format.syntax(text[: text.find(b"\n", SAMPLE_BYTES) + 1 or None], self._name, self._spec)
        except InputError:
            if final:
                raise
            return b""
        if syntax is None or not text[syntax.offset :].strip():
            return b""
        doubtful = len(syntax.columns) < 2 or self._spec.target not in (None, *syntax.columns)
        if syntax.tabular and doubtful and not final:
            return b""
        above = text[: syntax.offset].splitlines()
        if above and syntax.tabular and (again := text.find(b"\n" + above[-1], syntax.offset, SAMPLE_BYTES)) > 0:
            syntax = format.syntax(text[: again + 1], self._name, self._spec) or syntax  # its words are no values
        self.syntax, self._rest, self._line = syntax, self._rest[syntax.offset :], 1 + len(above)
        self._header = _bare(above[-1], syntax) if above and syntax.tabular and self._spec.header is not False else b""
        return text[syntax.offset :]

    def _cut(self, syntax: Syntax, text: bytes, ended: bool) -> list[Record]:
        """A header comes again where files were joined end to end. Like a blank row, it is no record."""
        records, used = [], 0
        for line in syntax.records(text, ended):
            if (bare := _bare(line, syntax)) and bare != self._header:
                records.append(Record(self.count, f"{self._name}, line {self._line}", line, self._after_header))
                self.count += 1
            self._after_header = bare == self._header if bare else self._after_header
            self._line, used = self._line + (len(line.splitlines()) if b'"' in line else 1), used + len(line)
        self._rest = self._rest[used:]
        return records


def _bare(line: bytes, syntax: Syntax) -> bytes:
    return line.removeprefix(codecs.BOM_UTF8).strip(syntax.padding)
