"""Sorts rows into those that a stream can take and rejects."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from dask_coreset.core.batch import Array
from dask_coreset.core.errors import InputError
from dask_coreset.core.tables import Cells, as_cells, is_text, with_column
from dask_coreset.data.formats.memory import open_memory
from dask_coreset.data.formats.text import NOT_UTF8
from dask_coreset.data.pieces import Context, Input, tidy_table
from dask_coreset.data.spec import listing
from dask_coreset.data.targets import column_targets
from dask_coreset.data.values import BOOLEAN, as_words, matches, parse_numbers, stray_advice
from dask_coreset.streaming.connectors.records import Parsed
from dask_coreset.streaming.connectors.rejects import Rejects
from dask_coreset.streaming.ingest.intake import NUMBERS, TEXT, RefusedRowError
from dask_coreset.streaming.stream import Stream

RECHECK_ROWS = 2048  # after a refusal the rows are checked again in runs of this many, so that many faults stay cheap
COMMON_SHARE = 0.05  # a fault in more of a text's first rows than this is one of the text, which `build` would refuse


@dataclass(frozen=True)
class Screen:
    """Its batches come one at a time, because each is checked against the stream that has taken the one before."""

    stream: Stream
    rejects: Rejects

    def records(self, parsed: Parsed | None, first: bool, constants: Mapping[str, pa.Scalar]) -> Iterator[Input]:
        """The rows of parsed text that the stream accepts. The `first` ones show whether it is read rightly at all."""
        if parsed is None:
            return
        undecoded = [record for record, fault in parsed.faults if NOT_UTF8 in fault]
        if first and _is_common(len(undecoded), len(parsed.records) + len(undecoded)):
            raise InputError(f"{undecoded[0].place}: this {NOT_UTF8}")
        for record, fault in parsed.faults:
            self.rejects.add(record.place, fault, record.shown)
        syntax, records = parsed.syntax, parsed.records
        like = Input(syntax.name, (), (), dict, syntax.columns, syntax.index, ragged=not syntax.tabular)
        table = tidy_table(parsed.table, constants)
        yield from self._passing(table, like, lambda row: (records[row].place, records[row].shown), first)

    def rows(self, opened: Input) -> Iterator[Input]:
        """The rows of a file with types that the stream accepts."""
        context = Context()
        for piece in (piece for pieces in opened.chunks(None) for piece in pieces):
            table = piece.read(context)

            def origin(row: int, table: pa.Table = table) -> tuple[str, str]:
                return opened.name, json.dumps(table[row : row + 1].to_pylist()[0], default=str)

            yield from self._passing(table, opened, origin, piece.first_row == 0)

    def _passing(
        self, table: pa.Table, like: Input, origin: Callable[[int], tuple[str, str]], first: bool
    ) -> Iterator[Input]:
        def reject(rows: Array, fault: str, column: str | None = None) -> None:
            for row in rows.tolist():
                place, text = origin(row)
                self.rejects.add(
                    place, fault if column is None else f"{fault} {table[column][row].as_py()!r:.60}", text
                )

        spec, sound = self.stream.spec, np.ones(len(table), bool)
        for field in table.schema:  # in a column that is in use, a list is one more stray word
            if pa.types.is_nested(field.type) and (field.name == spec.target or field.name in spec.inputs):
                table = with_column(table, field.name, as_cells(table[field.name]))
        for bad, fault, column in self._plain_faults(table, like.ragged, sound):
            if first and column and _is_common(int(bad.sum()), len(table)):
                word = table[column][int(bad.argmax())].as_py()[:60]
                raise InputError(f"{origin(int(bad.argmax()))[0]}: {fault} {word!r}; {stray_advice(word)}")
            reject(np.flatnonzero(bad & sound), fault, column)
            sound &= ~bad
        fitted = self._in_stream_columns(table, sound) if like.ragged else table
        waiting = [np.flatnonzero(sound)] if sound.any() else []
        while waiting:
            rows = waiting.pop()
            batch = self._batch(fitted.take(rows), like)
            try:
                self.stream.check(batch)
            except RefusedRowError as error:
                bad = np.arange(len(rows)) == error.row
                column = next((name for name in error.columns if is_text(table[name].type)), None)
                if column is not None and (words := self._words(table[column].take(rows)))[error.row]:
                    bad = words
                if first and _is_common(int(bad.sum()), len(table)):
                    raise InputError(f"{origin(int(rows[error.row]))[0]}: {error.fault}") from None
                reject(rows[[error.row]], error.fault)
                reject(rows[bad & (rows != rows[error.row])], f"column {column!r} holds numbers, not", column)
                rest = rows[~bad]
                run = RECHECK_ROWS if self.stream.layout else len(rows)  # the first rows settle the columns together
                waiting += [rest[at : at + run] for at in range(0, len(rest), run)][::-1]
            else:
                yield batch

    def _batch(self, table: pa.Table, like: Input) -> Input:
        layout, target = self.stream.layout, self.stream.spec.target or ""
        if layout is not None and TEXT in layout.labels and target in table.schema.names:
            table = with_column(table, target, as_cells(table[target]))  # these rows may be all digits by chance
        own = open_memory(table, like.name)
        repeats = like.columns if like.columns and len(set(like.columns)) < len(like.columns) else ()
        columns = (*repeats, *table.schema.names[len(repeats) :])
        return replace(own, columns=columns, carried=like.carried, weighted_by=like.weighted_by)

    def _words(self, column: pa.ChunkedArray) -> Array:
        return parse_numbers(column, self.stream.spec)[1] | matches(as_words(column), BOOLEAN)

    def _plain_faults(self, table: pa.Table, ragged: bool, sound: Array) -> Iterator[tuple[Array, str, str | None]]:
        """Faults of the target and of a record's keys, which may be in many rows: each with the column to show."""
        spec, layout, names = self.stream.spec, self.stream.layout, table.schema.names
        if spec.predicts and spec.target is not None and (spec.target in names or (ragged and layout)):
            column = table[spec.target] if spec.target in names else pa.chunked_array([pa.nulls(len(table))])
            if not spec.drop_missing_target:
                missing = column_targets(column, replace(spec, predicts="classes"), np.arange(len(table)))[1]
                yield (
                    np.zeros(len(table), bool) if missing is None else missing,
                    f"{spec.target_title} is missing",
                    None,
                )
            if is_text(column.type):
                yield self._stray_labels(column, sound), f"{spec.target_title} holds numbers, not", spec.target
        for name in names if ragged and layout is not None else ():
            if name and name not in spec.roles and spec.uses(name):
                fault = f"the stream has no column {listing([name])}; name the ones to use with --features"
                yield table[name].is_valid().to_numpy(), fault, None

    def _stray_labels(self, column: pa.ChunkedArray, sound: Array) -> Array:
        """In the first rows, a word is a class if it comes twice, or if few of the labels are numbers."""
        spec, layout = self.stream.spec, self.stream.layout
        numbers, stray = parse_numbers(column, spec)
        if spec.predicts == "numbers" or (layout is not None and layout.labels == {NUMBERS}):
            return stray
        numeric = np.isfinite(numbers) & ~matches(as_words(column), BOOLEAN)
        open_question = layout is None and isinstance(column.type, Cells) and spec.target not in spec.categorical
        once = pd.Series(as_words(column).filter(stray & sound)).is_unique
        return stray & (open_question and once and numeric.sum() > 2 * stray.sum())

    def _in_stream_columns(self, table: pa.Table, sound: Array) -> pa.Table:
        """Records need not have every key. One that only rejected records have is no column."""
        spec = self.stream.spec
        for name in table.schema.names:
            valid = table[name].is_valid().to_numpy()
            unknown = name not in spec.roles and not (valid & sound).any()
            if not name or (unknown and (self.stream.layout is not None or valid.any())):
                table = table.drop_columns(name)
        for name in dict.fromkeys([*spec.roles, *(spec.features or ()), *spec.exclude, *spec.categorical]):
            if name not in table.schema.names:
                table = table.append_column(name, pa.nulls(len(sound)))
        return table


def _is_common(faults: int, rows: int) -> bool:
    return faults > max(1, COMMON_SHARE * rows)
