"""`dask-coreset stream`"""

from __future__ import annotations

import sys
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import click

from dask_coreset.cli import options
from dask_coreset.cli.display import echo_summary, echo_table, printable
from dask_coreset.cli.signals import stop_signals
from dask_coreset.core.errors import InputError

if TYPE_CHECKING:
    from dask_coreset.results import Coreset
    from dask_coreset.streaming.connectors import Rejects

KAFKA = "kafka://"
SPAN = "ROWS|DURATION"
SECONDS = click.FloatRange(0, min_open=True)


def _span(ctx: click.Context, param: click.Parameter, text: str | None) -> float | str | None:
    with suppress(TypeError, ValueError):
        return float(text)  # type: ignore[arg-type]
    return text


@click.command()
@click.argument("source", default="-")
@options.problem_options
@options.size_options
@click.option("-o", "--output", metavar="FILE", required=True, help="The .parquet or .csv file to keep up to date.")
@click.option("--interval", type=SECONDS, default=5.0, metavar="SECONDS", help="Between outputs.  [default: 5]")
@click.option("--store", metavar="FOLDER", help="Commit to this Zarr store; the same command goes on from there.")
@click.option("--window", metavar=SPAN, callback=_span, help="Keep only the last rows, or a duration such as 7d.")
@click.option("--half-life", metavar=SPAN, callback=_span, help="A row's weight halves in so many rows, or so long.")
@click.option("--timestamp", metavar="COLUMN", help="The column with each row's time, which durations need.")
@click.option("--rejects", metavar="FILE", help="Where malformed records go.  [default: OUTPUT.rejects.jsonl]")
@click.option("--once", is_flag=True, help="Stop when the folder or the topic has nothing more.")
@click.option("--settle", type=SECONDS, default=2.0, metavar="SECONDS", help="A file's time at rest.  [default: 2]")
@click.option("--resume", is_flag=True, help="Standard input starts over: skip the records that the store has.")
@options.assignments_option("--kafka-option", help="A librdkafka setting, such as security.protocol=ssl; repeatable.")
@options.input_options
@options.cluster_options
@options.quiet_option
def command(
    source: str,
    problem: Any,
    size: Any,
    method: str,
    seed: int | None,
    output: str,
    interval: float,
    store: str | None,
    window: float | str | None,
    half_life: float | str | None,
    timestamp: str | None,
    rejects: str | None,
    once: bool,
    settle: float,
    resume: bool,
    kafka_option: dict[str, Any],
    reading: dict[str, Any],
    cluster: options.Cluster,
    quiet: bool,
) -> None:
    """Keep the coreset of rows as they arrive.

    SOURCE is a folder to watch, kafka://HOST:PORT/TOPIC with a JSON object in each message, or - for CSV or JSON Lines
    on standard input. SIGTERM and Ctrl-C stop it cleanly.

    \b
    dask-coreset stream incoming/ --problem logistic --target tipped --store stream.zarr --output coreset.parquet
    """
    if resume and (source != "-" or store is None):
        raise click.UsageError("--resume is for standard input with a --store; a folder or a topic resumes by itself")
    if timestamp is None and (isinstance(window, str) or isinstance(half_life, str)):
        raise click.UsageError("a duration needs --timestamp, the column with each row's time")
    if rejects is None:
        rejects = f"{PurePath(output).name if '://' in output else output}.rejects.jsonl"

    with stop_signals() as stop:  # before the slow imports, so that an early SIGTERM is a clean stop too
        from dask_coreset.results import check_destination, check_output, check_outside
        from dask_coreset.streaming import Stream
        from dask_coreset.streaming.connectors import Feed, FolderFeed, KafkaFeed, PipeFeed, Rejects, Screen, follow

        storage = reading.get("storage_options")
        watched = [] if source == "-" or source.startswith(KAFKA) else [source]
        check_output(output, watched, storage)
        check_destination(rejects, [*watched, output], storage)
        if store is not None:
            check_outside(store, watched, storage)
        latest: Coreset | None = None

        def publish() -> None:
            nonlocal latest
            if not stream.empty:
                latest = stream.coreset()
                if skipped := stream.position.get("skipped"):
                    latest = replace(latest, provenance={**latest.provenance, "skipped": skipped})
                latest.save(output, storage_options=storage)
            if not quiet:
                click.echo(f"{stream.rows:,} rows; rejected: {_rejected(screen.rejects)}", err=True)

        timing: dict[str, Any] = {"window": window, "half_life": half_life, "timestamp": timestamp}
        with (
            cluster.connect() as client,
            Stream(
                problem, size, method=method, random_state=seed, store=store, client=client, **timing, **reading
            ) as stream,
        ):
            screen = Screen(stream, Rejects(rejects, stream.position.get("rejects", {})))
            if not stream.rows:  # an earlier run may have rejected everything because of a mistaken option
                stream.position.clear()
            feed: Feed
            if watched:
                feed = FolderFeed(source, screen, once, settle)
            elif source == "-":
                feed = PipeFeed(sys.stdin.fileno(), screen, resume)
            else:
                feed = KafkaFeed(source, screen, once, kafka_option)
            with closing(feed):
                follow(stream, feed, screen.rejects, publish, interval, stop)
    rejected = _rejected(screen.rejects)
    if latest is not None:
        echo_summary(latest, output=output)
        echo_table([("covers", _covered(latest)), ("rejected", rejected)])
    elif not stop.is_set():
        raise InputError(f"no usable rows came, so {output} was not written; rejected: {rejected}")


def _rejected(rejects: Rejects) -> str:
    latest = f" (the latest: {printable(rejects.latest)})" if rejects.latest else ""
    return f"{rejects.count:,}, listed in {rejects.path}{latest}" if rejects.count else "0"


def _covered(coreset: Coreset) -> str:
    covered = coreset.provenance["covered"]
    if "first" in covered:
        return f"{covered['first']} to {covered['last']}"
    return f"rows {covered['start']:,} to {covered['stop'] - 1:,}"
