"""CSV and its kin: finding out how a file is written, from its first rows."""

from __future__ import annotations

import codecs
import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa

from dask_coreset.core.errors import InputError
from dask_coreset.data.files import File, each_file
from dask_coreset.data.formats import text
from dask_coreset.data.formats.delimited import Delimited, inside_quotes
from dask_coreset.data.pieces import Format, Input
from dask_coreset.data.spec import DataSpec, check_width, listing
from dask_coreset.data.values import NUMBER_LIKE, matches, missing_numbers

SEPARATORS = [",", ";", "\t", "|"]
SNIFF_BYTES = 1 << 15
TOP_ROWS = 200
# As Spark writes it. Where quotes are doubled, a quote is never followed by a plain character.
ESCAPED_QUOTE = re.compile(r'\\"[^",;\t|\r\n]')


def open_csv(files: Sequence[File], name: str, spec: DataSpec) -> Input:
    """Files that start with the same header share a dialect."""
    known: dict[bytes, Delimited] = {}
    dialects = {}
    for file, start in zip(files, each_file(lambda file: text.Text(file, spec).read(0, 4096), files), strict=True):
        longest = max(map(len, known), default=0)
        start = start if longest <= len(start) else text.Text(file, spec).read(0, longest)
        dialect = next((replace(found, name=file.name) for top, found in known.items() if start.startswith(top)), None)
        if dialect is None:
            head, whole = text.Text(file, spec).sample(text.SAMPLE_BYTES)
            dialect = detect(text.without_footer(head, spec.skip_footer if whole else 0), file.name, spec)
            if dialect is not None and dialect.row_bytes:
                known[head[: dialect.offset]] = dialect
        if dialect is not None:
            dialects[file] = dialect
    index = tuple({column: None for dialect in dialects.values() for column in dialect.index})
    comma = any(dialect.decimal == "," for dialect in dialects.values())
    return text.open_text(files, name, spec, dialects, carried=index, decimal="," if comma else None)


def _resembles(head: bytes, example: bytes) -> bool:
    """Whether the first line has as many of some separator as the top lines of the example mostly have."""
    first, lines = head.splitlines()[0], example.splitlines()[:TOP_ROWS]
    usual = {mark: Counter(line.count(mark.encode()) for line in lines).most_common(1)[0][0] for mark in SEPARATORS}
    same = first == lines[0] or any(0 < count == first.count(mark.encode()) for mark, count in usual.items())
    return same and b"\0" not in head


def detect(head: bytes, name: str, spec: DataSpec) -> Delimited | None:
    """The dialect of UTF-8 text that starts with the whole lines `head`, or None if it is blank."""
    _check_text(head, name)
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    lines = head[start:].splitlines(keepends=True)
    start += sum(map(len, lines[: spec.skip_rows or 0]))
    lines = lines[spec.skip_rows or 0 :]
    if not any(line.strip() for line in lines):
        return None
    separator, escape = _sniff(lines, name, spec.separator)
    rows = _top_rows(lines, separator, escape, name)
    if not rows:
        return None
    width = Counter(len(cells) for cells, _, _ in rows[len(rows) // 2 :]).most_common(1)[0][0]
    first = _count_titles([cells for cells, _, _ in rows], width) if spec.skip_rows is None else 0
    has_header = _is_header(rows[first][0], name, spec)
    if first and not has_header and spec.header is None:
        raise InputError(
            f"{name} has no header that fits its rows of {width} values; pass separator (--separator) if that "
            "number is wrong, or header=False (--no-header) if the lines above the rows are a title"
        )
    if not has_header:  # then a row with few values may be data
        first = next(number for number, (cells, _, _) in enumerate(rows) if number == first or len(cells) == width)
    cells, before, after = rows[first]
    width = len(cells) if first == len(rows) - 1 else width
    if has_header and len(_trimmed(cells)) not in range(1, width + 1):
        raise InputError(f"{name}: the header has {len(cells)} columns but the rows have {width}; {_hints(cells)}")
    names = [*cells, *[""] * width][:width] if has_header else [""] * width
    sample = [cells for cells, _, _ in rows[first + has_header :] if len(cells) == width]
    used = max(len(_trimmed(row)) for row in (names, *sample)) if has_header else width
    if has_header and len(cells) < used:
        raise InputError(f"{name}: the header has {len(cells)} columns but the rows have {used}; {_hints(cells)}")
    columns = tuple(cell or f"column{position}" for position, cell in enumerate(names))
    offset = sum(map(len, lines[: after if has_header else before]))
    # pandas and R write row numbers in a first column without a name.
    index = columns[:1] if has_header and not names[0] else ()
    if "\ufffd" in "".join(columns):
        raise InputError(f"{name} {text.NOT_UTF8}")
    dialect = Delimited(
        spec=spec,
        columns=columns[:used],
        offset=start + offset,
        name=name,
        separator=separator,
        width=width,
        escape=escape,
        index=index,
    )
    return dialect.typed_like(b"".join(lines)[offset:].decode(errors="replace").encode())


def _check_text(head: bytes, name: str) -> None:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{name} is not UTF-8 text; pass encoding='utf-16' (--encoding utf-16)")
    if b"\0" in head:
        raise InputError(f"{name} is not UTF-8 text; unpack it, or name its encoding (--encoding) or format (--format)")


def _sniff(lines: list[bytes], name: str, separator: str | None) -> tuple[str, str | None]:
    """The separator, and the escape character if quotes are not escaped by doubling."""
    import clevercsv

    check_width(max(line.count(mark.encode()) for line in lines[:3] for mark in SEPARATORS), name)
    enough = max(3, int(np.searchsorted(np.cumsum([len(line) for line in lines]), SNIFF_BYTES)))
    sample = b"".join(lines[:enough]).decode(errors="replace")
    escape = "\\" if ESCAPED_QUOTE.search(sample) else None
    if separator is not None:
        return separator, escape
    # Prose in quotes misleads the detector, and slows it.
    sample = re.sub(rf'(?s)(?<![^,;\t|\r\n])"{inside_quotes(escape)}(?:"|\Z)', '"text"', sample)
    found = clevercsv.Detector().detect(sample, SEPARATORS)
    if found is None:
        raise InputError(f"cannot tell what separates the columns of {name}; pass separator (--separator)")
    return found.delimiter or ",", escape


def _top_rows(lines: list[bytes], separator: str, escape: str | None, name: str) -> list[tuple[list[str], int, int]]:
    """The cells of the first rows that have any, each with its first line and the line after it."""
    reader = csv.reader(
        (line.decode(errors="replace") for line in lines),
        delimiter=separator,
        escapechar=escape,
        skipinitialspace=separator != " ",
    )
    rows, before = [], 0
    try:
        for cells in islice(reader, TOP_ROWS):
            # A file that was saved twice may be padded with the other separator too.
            cells = [cell.strip() if cell.strip(",;") else "" for cell in cells]
            if any(cells):
                rows.append((cells, before, reader.line_num))
            before = reader.line_num
    except csv.Error as error:  # a value longer than this module takes, which only the header must not be
        if not rows:
            raise InputError(f"cannot read the header of {name}: {error}") from None
    return rows


def _count_titles(rows: list[list[str]], width: int) -> int:
    """Rows above the header have few values, however many separators pad them."""
    filled = [sum(map(bool, cells)) for cells in rows]
    for number, cells in enumerate(rows[:-1]):
        below = max(filled[number + 1 :])
        lone = filled[number] == 1 < below and bool(cells[0])
        if not (lone or 2 * filled[number] < below or (cells[0].startswith("#") and len(cells) != width)):
            return number
    return 0 if len(rows[0]) == width else len(rows) - 1


def _is_header(cells: list[str], name: str, spec: DataSpec) -> bool:
    if spec.header is not None:
        return spec.header
    cells = [cell for cell in cells if cell not in (*missing_numbers(spec), *spec.missing)] or cells
    numeric = matches(pa.array(cells), NUMBER_LIKE)
    asked = {spec.target, *(spec.features or ()), *spec.exclude}
    if not numeric.any() or asked & set(cells) or cells == [str(number) for number in range(len(cells))]:
        return True
    years = all(cell.isdecimal() for cell in cells) and all(int(a) < int(b) for a, b in pairwise(cells))
    if numeric.all() and not years:
        return False
    raise InputError(
        f"the first row of {name} ({listing(cells, 5)}) could be column names or data; pass header=False (--no-header) "
        "if it is data, header=True (--header) if it is names, or skip_rows (--skip-rows) if it is a title"
    )


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((position + 1 for position, cell in enumerate(cells) if cell), default=0)]


def _hints(header: list[str]) -> str:
    return f"if {listing(header, 5)} is not the header, pass skip_rows (--skip-rows) or separator (--separator)"


FORMAT = Format("csv", open_csv, (".csv", ".tsv", ".tab", ".psv"), resembles=_resembles, syntax=detect)
