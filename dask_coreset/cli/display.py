"""Progress and summaries on the terminal."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING

import click

from dask_coreset.core.errors import without_secrets

if TYPE_CHECKING:
    from dask_coreset.core.steps import Progress
    from dask_coreset.results import Coreset

SILENT_SECONDS = 1.0  # quick work needs no progress
TERMINAL_SECONDS = 0.1
LOG_SECONDS = 10.0
NAMES_SHOWN = 40


@contextmanager
def progress_display(quiet: bool = False) -> Iterator[Callable[[Progress], None] | None]:
    """A `progress` callback that keeps one line up to date on a terminal, and adds a line now and then to a log."""
    terminal = sys.stderr.isatty()
    started = monotonic()
    due = started + SILENT_SECONDS
    width = 0

    def show(progress: Progress) -> None:
        nonlocal due, width
        now = monotonic()
        if now < due:
            return
        due = now + (TERMINAL_SECONDS if terminal else LOG_SECONDS)
        line = f"{describe_progress(progress)}, {now - started:.0f} s"
        click.echo(f"\r{line:<{width}}" if terminal else line, nl=not terminal, err=True)
        width = len(line)

    try:
        yield None if quiet else show
    finally:
        if terminal and width:
            click.echo(f"\r{'':<{width}}\r", nl=False, err=True)


def describe_progress(progress: Progress) -> str:
    line = f"{progress.label}: {progress.chunks_done:,} of {progress.chunks:,} chunks"
    error = progress.history[-1].error if progress.history else None
    return line if error is None else f"{line}, estimated excess {error:.1e}"


def printable(text: str) -> str:
    """Text from a file, with no control character left to act on the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def echo_table(lines: Iterable[Sequence[str]]) -> None:
    """Print lines of equally many cells in aligned columns."""
    cells = [[printable(cell) for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def echo_summary(coreset: Coreset, seconds: float | None = None, output: str | None = None) -> None:
    lines = [*coreset.summary().items(), ("seed", str(coreset.settings.seed))]
    if seconds is not None:
        lines.append(("time", f"{seconds:.1f} s"))
    lines += [("" if number else "columns", note) for number, note in enumerate(_column_notes(coreset.encoding.notes))]
    lines += [("fell short", shortfall) for shortfall in coreset.shortfalls]
    if output is not None:
        lines.append(("output", without_secrets(output)))
    echo_table(lines)


def _column_notes(notes: Mapping[str, str]) -> Iterator[str]:
    """One line for all the columns that were treated alike."""
    alike: dict[str, list[str]] = {}
    for column, note in notes.items():
        alike.setdefault(note, []).append(column)
    for note, columns in alike.items():
        more = f" and {len(columns) - NAMES_SHOWN:,} more" if len(columns) > NAMES_SHOWN else ""
        yield f"{', '.join(columns[:NAMES_SHOWN])}{more}: {note}"
