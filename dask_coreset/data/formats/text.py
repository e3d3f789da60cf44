"""Text files as ranges of bytes that hold whole rows. A range is parsed once and then kept as Arrow."""

from __future__ import annotations

import codecs
import hashlib
import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar, Self

import pyarrow as pa

from dask_coreset.core.errors import CoresetError, InputError
from dask_coreset.data.files import File, each_file, hive_columns, reading
from dask_coreset.data.formats.totals import Sums
from dask_coreset.data.pieces import TEXT_CHUNK_BYTES, Context, Input, Piece
from dask_coreset.data.spec import DataSpec
from dask_coreset.data.values import empty_rows

SAMPLE_BYTES = 1 << 18
WINDOW_BYTES = 1 << 20  # searched for the start of a row; also the least that a range holds
MAX_LINE_BYTES = 16 << 20
# Up to this much text is parsed once more, to count its rows, when chunks must have an exact length.
COUNTED_BYTES = 64 << 20
NOT_UTF8 = "is not UTF-8 text; name its encoding, such as encoding='cp1252' (--encoding cp1252)"


@dataclass(frozen=True, kw_only=True)
class Syntax:
    """How a text is written. By default a record is a line."""

    spec: DataSpec
    name: str  # of the text
    columns: tuple[str, ...] = ()
    index: tuple[str, ...] = ()  # the column of row numbers
    offset: int = 0  # bytes before the first record
    padding: ClassVar[bytes] = b" \t\r\n\x1a"
    tabular: ClassVar[bool] = False  # every record has every column, and a spreadsheet may have added a total

    def parse(self, text: bytes) -> pa.Table:
        """A row for each record that is not blank. It raises whatever its library does if one has a `fault`."""
        raise NotImplementedError

    def fault(self, record: bytes) -> str | None:
        """What keeps a record from being parsed."""
        try:
            record.decode()
        except UnicodeError:
            return f"this {NOT_UTF8}"
        return None

    def settled(self, text: bytes) -> Self:
        """With whatever the first records left open and these show."""
        return self

    def records(self, text: bytes, ended: bool = True) -> list[bytes]:
        """Whole lines, cut into records. Unless the text has `ended`, one that goes on is left out."""
        return text.splitlines(keepends=True)

    def row_start(self, window: bytes) -> int | None:
        """A place where a record starts, in bytes from anywhere in the file."""
        found = re.search(rb"[\r\n]", window)
        return found.end() if found else None


def without_footer(text: bytes, lines: int | None) -> bytes:
    """The text without its last lines that hold anything but separators."""
    for _ in range(lines or 0):
        text = text.rstrip(b" \t\r\n\x1a,;|")
        text = text[: max(text.rfind(b"\n"), text.rfind(b"\r")) + 1]
    return text


def is_transcoded(spec: DataSpec) -> bool:
    return codecs.lookup(spec.encoding or "utf-8").name not in ("utf-8", "utf-8-sig", "ascii")


def long_line(name: str) -> InputError:
    return InputError(f"{name} has a line longer than the limit of {MAX_LINE_BYTES >> 20} MiB")


class Text:
    """A file's content as UTF-8, read forward."""

    def __init__(self, file: File, spec: DataSpec) -> None:
        self._file, self._encoding, self.position = file, spec.encoding, 0
        self._seekable = is_seekable(file, spec)
        with reading(file.name):
            self._stream = file.open() if self._seekable else file.stream()
            if is_transcoded(spec):
                self._stream = pa.transcoding_input_stream(pa.PythonFile(self._stream, "r"), spec.encoding, "utf-8")

    def read(self, start: int, stop: int) -> bytes:
        if self._seekable:
            start, stop = min(start, self._file.size or 0), min(stop, self._file.size or 0)
            self.position = self._stream.seek(start)
        while self.position < start and self._take(min(start - self.position, WINDOW_BYTES)):
            pass
        parts = []
        while start <= self.position < stop and (part := self._take(stop - self.position)):
            parts.append(part)
        return b"".join(parts)

    def sample(self, size: int) -> tuple[bytes, bool]:
        """At least `size` bytes and a few whole lines, and whether that is all there is."""
        head = self.read(0, size)
        while len(head) == size and len(lines := head.splitlines()) < 5:
            if max(map(len, lines)) >= MAX_LINE_BYTES:
                raise long_line(self._file.name)
            head, size = head + self.read(size, 4 * size), 4 * size
        return (head, True) if len(head) < size else (head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1], False)

    def _take(self, size: int) -> bytes:
        with reading(self._file.name):
            try:
                part = self._stream.read(size)
            except UnicodeError:
                raise InputError(f"{self._file.name} is not {self._encoding} text") from None
        self.position += len(part)
        return part


def is_seekable(file: File, spec: DataSpec) -> bool:
    return file.seekable and not file.compression and not is_transcoded(spec)


@dataclass(frozen=True, eq=False, kw_only=True)
class ByteRange(Piece):
    syntax: Syntax
    start: int
    stop: int
    cuts: Sequence[int]  # where the file's ranges start, if this is the last one, and where it ends

    def load(self, context: Context) -> pa.Table:
        key = repr((self.files[0].path, self.start, self.stop))
        return _cached(context.scratch, key, partial(self._checked, context))[self.span]

    def _checked(self, context: Context) -> pa.Table:
        table, spec = self._parse(context, self.start, self.stop), self.syntax.spec
        if self.stop < self.cuts[-1]:
            return table
        # Spreadsheets pad a file with rows of separators. Higher up such a row keeps its place, as it does in pandas.
        if self.syntax.tabular and (empty := empty_rows(table)) is not None:
            table = table[: 0 if empty.all() else len(table) - int(empty[::-1].argmin())]
        if spec.skip_footer is None and len(table):
            sums = Sums()
            sums.add(table[:-1])
            for start, stop in pairwise(self.cuts[:-1]) if sums.could_precede(table[-1:]) else ():
                sums.add(self._parse(context, start, stop))
            if sums.are_in(table[-1:]):
                raise InputError(
                    f"the last row of {self.name} is a total, since its numbers are the sums of the others; pass "
                    "skip_footer=1 (--skip-footer 1) to leave it out, or skip_footer=0 if it is data"
                )
        return table

    def _parse(self, context: Context, start: int, stop: int) -> pa.Table:
        (file,), spec = self.files, self.syntax.spec
        if is_seekable(file, spec):
            text = Text(file, spec).read(start, stop)
        else:
            text = context.cursors.read(file.path, start, stop, self.cuts[-1], partial(Text, file, spec))
        text = without_footer(text, spec.skip_footer if stop == self.cuts[-1] else 0)
        with naming_faults(file, self.syntax, start, text):
            return self.syntax.settled(text).parse(text)


@contextmanager
def naming_faults(file: File, syntax: Syntax, start: int, text: bytes) -> Iterator[None]:
    """Turns a parser's error into the line and the fault of the first bad record of the `text` at `start`."""
    try:
        yield
    except CoresetError:
        raise
    except ValueError as error:
        above, line, window = Text(file, syntax.spec), 1, b""
        for at in range(0, start, WINDOW_BYTES):
            window = above.read(at, min(at + WINDOW_BYTES, start))
            line += window.count(b"\n") or window.count(b"\r")
        for record in syntax.records(text.removeprefix(b"\n") if window.endswith(b"\r") else text):
            if record.strip(syntax.padding) and (fault := syntax.fault(record)):
                raise InputError(f"{file.name}, line {line:,}: {fault}") from None
            line += len(record.splitlines())
        raise InputError(f"cannot read {file.name}: {error}") from None


def _cached(scratch: Path | None, key: str, parse: Callable[[], pa.Table]) -> pa.Table:
    if scratch is None:
        return parse()
    path = scratch / f"text-{hashlib.sha256(key.encode()).hexdigest()[:32]}.arrow"
    with suppress(OSError, pa.ArrowInvalid), pa.memory_map(str(path)) as mapped:
        return pa.ipc.open_file(mapped).read_all()
    table, unfinished = parse(), path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        scratch.mkdir(parents=True, exist_ok=True)
        with pa.OSFile(str(unfinished), "wb") as sink, pa.ipc.new_file(sink, table.schema) as writer:
            writer.write_table(table)
        os.replace(unfinished, path)
    except OSError:  # a full disk only costs another parse
        with suppress(OSError):
            unfinished.unlink()
    return table


def open_text(files: Sequence[File], name: str, spec: DataSpec, syntaxes: Mapping[File, Syntax], **rest: Any) -> Input:
    """The rows of the files that have a syntax, which blank ones lack."""
    if not syntaxes:
        raise InputError(f"{name} is blank: the input has no rows")
    step, filled = TEXT_CHUNK_BYTES, list(syntaxes)
    if spec.chunk_rows:
        head = Text(filled[0], spec).read(0, SAMPLE_BYTES)
        step = max(WINDOW_BYTES, spec.chunk_rows * len(head) // len(head.splitlines()))
    constants = dict(zip(filled, hive_columns(filled), strict=True))
    ranges = each_file(lambda file: _ranges(file, syntaxes[file], step), filled)
    pieces = [replace(piece, constants=constants[piece.files[0]]) for of_file in ranges for piece in of_file]
    pieces = [piece for piece in pieces if piece.nbytes] or pieces[:1]
    opened = Input.of_files(name, pieces, files, {piece.files[0]: piece.syntax.columns for piece in pieces}, **rest)
    return opened.counted() if spec.chunk_rows and sum(piece.nbytes for piece in pieces) <= COUNTED_BYTES else opened


def _ranges(file: File, syntax: Syntax, step: int) -> list[ByteRange]:
    cuts, text = [syntax.offset], Text(file, syntax.spec)
    # A last range may be a little longer, which spares a tiny one.
    while len(window := text.read(at := max(cuts[-1] + step, text.position), at + WINDOW_BYTES)) == WINDOW_BYTES:
        if (found := syntax.row_start(window)) is None:
            window += text.read(text.position, at + MAX_LINE_BYTES)
            found = syntax.row_start(window)
        if found is None and len(window) == MAX_LINE_BYTES:
            raise long_line(file.name)
        if found is not None:
            cuts.append(at + found)
    cuts.append(text.position)
    shared: dict[str, Any] = {"name": file.name, "files": (file,), "syntax": syntax, "rows": None}
    return [
        ByteRange(
            start=start,
            stop=stop,
            cuts=cuts if stop == cuts[-1] else cuts[-1:],
            nbytes=stop - start,
            first_row=None if number else 0,
            **shared,
        )
        for number, (start, stop) in enumerate(pairwise(cuts))
    ]
