"""`dask-coreset status`"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from dask_coreset.cli import options
from dask_coreset.cli.display import describe_progress, echo_summary, echo_table, progress_display
from dask_coreset.core.errors import JobError

if TYPE_CHECKING:
    from dask_coreset.results import Coreset


@click.command()
@click.argument("job", required=False)
@options.scheduler_options
@click.option("--wait", is_flag=True, help="Wait for the job to end. Ctrl-C leaves it running.")
@options.output_option
@options.quiet_option
def command(job: str | None, cluster: options.Cluster, wait: bool, output: str | None, quiet: bool) -> None:
    """Show a cluster's jobs, or one job and its result.

    Without a scheduler, JOB is a finished store or a saved coreset.
    """
    if job is None and (wait or output or not cluster.outlives_command):
        raise click.UsageError("give a store, or a job's id and --scheduler; --scheduler alone lists the jobs")
    if job is None:
        from dask_coreset.runtime import list_jobs

        with cluster.connect() as client:
            echo_table([("job", "state", ""), *((name, *_words(status)) for name, status in list_jobs(client).items())])
        return

    from dask_coreset.results import check_output, load

    if output is not None:
        check_output(output, () if cluster.outlives_command else job)
    if cluster.outlives_command:
        with cluster.connect() as client:
            coreset = _follow(client, job, wait, quiet)
    else:
        coreset = load(job)
        click.echo("finished")
    if coreset is not None:
        if output is not None:
            coreset.save(output)
        echo_summary(coreset, output=output)
    elif output is not None:
        raise JobError(f"job {job} has no result to write; --wait waits for one")


def _follow(client: Any, name: str, wait: bool, quiet: bool) -> Coreset | None:
    """Print the job's state, and return its coreset if it has one."""
    from dask_coreset.runtime import attach

    job = attach(client, name)
    if wait or job.status() == "finished":
        with progress_display(quiet) as progress:
            coreset = job.result(progress=progress)
        click.echo("finished")
        return coreset
    status = job.status()
    click.echo(f"{status}\n{status.error}" if status.error else "  ".join(_words(status)).rstrip())
    return None


def _words(status: Any) -> tuple[str, str]:
    if status == "running" and status.progress is not None:
        return str(status), describe_progress(status.progress)
    return str(status), (status.error or "").partition("\n")[0]
