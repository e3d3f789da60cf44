"""`dask-coreset build`"""

from __future__ import annotations

import os
import re
import time
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import click

from dask_coreset.cli import options
from dask_coreset.cli.display import echo_summary, echo_table, progress_display

if TYPE_CHECKING:
    from dask_coreset.api.estimating import Estimate


def _shard(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if match is None or int(match[1]) >= int(match[2]):
        raise click.BadParameter(f"expected I/N with I from 0 to N - 1, such as 0/8; got {text!r}")
    return int(match[1]), int(match[2])


@click.command()
@options.input_argument
@options.problem_options
@options.size_options
@options.output_option
@click.option("--store", metavar="FOLDER", help="Keep the work in this Zarr store; the same command resumes it.")
@options.input_options
@options.assignments_option("--setting", "tuning", help="A setting of the method, such as tol=1e-6; repeatable.")
@options.cluster_options
@click.option("--detach", is_flag=True, help="Leave the job to the scheduler, print its id and return.")
@click.option("--shard", metavar="I/N", callback=_shard, help="Build part I of N, counting from 0, for `merge`.")
@click.option("--dry-run", is_flag=True, help="Say what the build would take, and stop.")
@options.quiet_option
def command(
    data: str | list[str],
    problem: Any,
    size: int | float | None,
    method: str,
    seed: int | None,
    output: str | None,
    store: str | None,
    reading: dict[str, Any],
    tuning: dict[str, Any],
    cluster: options.Cluster,
    detach: bool,
    shard: tuple[int, int] | None,
    dry_run: bool,
    quiet: bool,
) -> None:
    """Build the coreset of files, a folder, a glob or a URL.

    \b
    dask-coreset build trips/ --problem logistic --target tipped --output coreset.parquet
    """
    started = time.perf_counter()
    _check_choices(output, tuning, cluster, detach, shard, dry_run)

    from dask_coreset.api import jobs
    from dask_coreset.api.building import build
    from dask_coreset.api.estimating import estimate
    from dask_coreset.results import check_output, check_outside

    storage = reading.get("storage_options")
    if output is not None:
        check_output(output, data, storage)
    if store is not None:
        check_outside(store, data, storage)
    arguments = {"problem": problem, "size": size, "method": method, "random_state": seed, **reading, **tuning}

    with cluster.connect() as client:
        if dry_run:
            _echo_estimate(estimate(*jobs.prepare_build(data, **arguments), store=store, client=client))
            return
        if detach:
            place = output if output is None or "://" in output else os.path.abspath(os.path.expanduser(output))
            job = jobs.launch(
                *jobs.prepare_build(data, **arguments),
                store=store,
                client=client,
                output=place,
                seed_given=seed is not None,
                storage_options=storage,
            )
            click.echo(job.id)
            return
        if output is None and store is None and not quiet:
            click.echo("Without --output or --store, only the summary is kept.", err=True)
        with progress_display(quiet) as progress:
            coreset = build(data, **arguments, shard=shard, store=store, client=client, progress=progress)
        if output is not None:
            coreset.save(output, storage_options=storage)
    echo_summary(coreset, time.perf_counter() - started, output)


def _check_choices(
    output: str | None,
    tuning: dict[str, Any],
    cluster: options.Cluster,
    detach: bool,
    shard: tuple[int, int] | None,
    dry_run: bool,
) -> None:
    from dask_coreset.core.settings import Settings

    known = [field.name for field in fields(Settings) if field.name not in ("size", "method", "seed", "stop")]
    if unknown := [name for name in tuning if name not in known]:
        raise click.UsageError(f"unknown setting {unknown[0]!r}; the settings are {', '.join(known)}")
    if detach and not cluster.outlives_command:
        raise click.UsageError("--detach needs a cluster that outlives this command: --scheduler or --scheduler-file")
    if shard and (detach or dry_run):
        raise click.UsageError("--shard does not go with --detach or --dry-run")
    if shard and not (output or "").lower().endswith((".parquet", ".pq")):
        raise click.UsageError("--shard needs a Parquet --output, which is what `merge` reads")


def _echo_estimate(estimate: Estimate) -> None:
    from dask.utils import format_bytes

    demand = estimate.demand
    echo_table(
        [
            ("rows", f"{'' if estimate.rows_counted else 'about '}{estimate.rows:,}"),
            ("chunks", f"{estimate.chunks:,}"),
            ("encoded columns", f"{demand.width:,}"),
            *([("classes", f"{demand.classes:,}")] if demand.classes else []),
            ("size", f"{min(demand.size, estimate.rows):,}"),
            ("passes", f"about {estimate.passes}"),
            ("peak memory a worker", format_bytes(estimate.peak_bytes)),
            ("scratch space", format_bytes(estimate.scratch_bytes)),
            ("scratch files", f"{estimate.files:,}"),
        ]
    )
