"""`dask-coreset merge`"""

from __future__ import annotations

import time
from glob import glob
from typing import Any

import click

from dask_coreset.cli import options
from dask_coreset.cli.display import echo_summary


@click.command()
@click.argument("coresets", metavar="CORESET...", nargs=-1, required=True)
@click.option("--size", metavar="N", type=click.IntRange(1), help="Rows to keep.  [default: the largest size given]")
@options.seed_option
@options.output_option
@options.saved_problem_option
@options.quiet_option
def command(
    coresets: tuple[str, ...], size: int | None, seed: int | None, output: str | None, problem: Any, quiet: bool
) -> None:
    """Join coresets that were built apart, such as shards.

    Each CORESET is the Parquet output of a build or a stream, or a finished store.

    \b
    dask-coreset merge shards/*.parquet --output coreset.parquet
    """
    started = time.perf_counter()

    from dask_coreset.results import check_output
    from dask_coreset.streaming import merge

    paths = [path for pattern in coresets for path in sorted(glob(pattern)) or [pattern]]
    if output is not None:
        check_output(output, paths)
    coreset = merge(paths, size, problem=problem, random_state=seed)
    if output is not None:
        coreset.save(output)
    if not quiet:
        echo_summary(coreset, time.perf_counter() - started, output)
