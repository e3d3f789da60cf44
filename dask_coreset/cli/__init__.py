"""The command line. Each command is the attribute `command` of the module that has its name.

Command modules import NumPy, Dask and scikit-learn inside their functions, so that `--help` answers at once.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import click

from dask_coreset.core.errors import CoresetError, InputError
from dask_coreset.core.version import __version__

COMMANDS = ("demo", "build", "evaluate", "report", "stream", "merge", "status", "cancel", "ball", "margin")

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """Ctrl-C and a batch system's SIGTERM leave by an exception, which removes scratch files and stops workers."""

    def stop(*_: object) -> None:
        for number in previous:  # some launchers send SIGTERM twice, to the process and to its group
            signal.signal(number, signal.SIG_DFL if number == signal.SIGINT else signal.SIG_IGN)
        with suppress(OSError):
            os.write(2, b"\nStopping once the running tasks end; Ctrl-C stops at once.\n")  # takes no stream's lock
        raise KeyboardInterrupt

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, stop) for number in numbers if signal.getsignal(number) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class Commands(click.Group):
    """Loads a command when it is asked for, and turns the faults that users can mend into one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for name in COMMANDS if find_spec(f"{__name__}.{name}")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _stopping_cleanly(), warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
                return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(EXIT_INTERRUPTED)
        except BrokenPipeError:
            raise  # click ends quietly when `head` has read enough
        except (CoresetError, OSError, MemoryError) as error:
            if ctx.params["traceback"]:
                raise
            click.echo(f"Error: {str(error) or type(error).__name__}", err=True)
            sys.exit(EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILED)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(__version__, prog_name="dask-coreset")
@click.option("--traceback", is_flag=True, help="Show where an error came from.")
def main(traceback: bool) -> None:
    """A few hundred weighted rows that train the same model as all the rows."""
