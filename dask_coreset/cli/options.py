"""Groups of options that commands share. Each group reaches its command as one argument.

@input_argument        data: a path, folder, glob or URL, or a list of them
@input_options         reading: keyword arguments for `build` and its kin, `sample_weight` among them; only those given
@problem_options       problem: what `build` takes as `problem`
@saved_problem_option  problem: what `load` takes as `problem`
@size_options          size, method, seed
@cluster_options       cluster: `with cluster.connect() as client:` gives a client, or None for this process's threads
@output_option         output: a path, or None
@quiet_option          quiet
"""

from __future__ import annotations

import ast
import csv
import io
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import wraps
from inspect import signature
from typing import Any, TypeAlias

import click

from dask_coreset.cli.problems import find_problem

Decorator: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]


def stack(*decorators: Decorator) -> Decorator:
    """One decorator for several options, which `--help` lists in this order."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def group(argument: str, combine: Callable[..., Any], *options: Decorator) -> Decorator:
    """Options whose values reach the command as the one `argument`, which `combine` makes from them by name."""

    def gather(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def gathered(**values: Any) -> Any:
            own = {name: values.pop(name) for name in signature(combine).parameters if name in values}
            return function(**values, **{argument: combine(**own)})

        return gathered

    return stack(*options, gather)


def _names(values: tuple[str, ...]) -> list[str] | None:
    """Column names from a repeated option. A name with a comma in it is quoted, as in a CSV header."""
    rows = (next(csv.reader(io.StringIO(text), skipinitialspace=True)) if "," in text else [text] for text in values)
    return [name for row in rows for name in row] or None


def _reading(
    target: str | None,
    features: tuple[str, ...],
    exclude: tuple[str, ...],
    categorical: tuple[str, ...],
    weight: str | None,
    exposure: str | None,
    standardize: bool,
    drop_missing_target: bool,
    format: str | None,
    separator: str | None,
    decimal: str | None,
    encoding: str | None,
    skip_rows: int | None,
    skip_footer: int | None,
    header: bool | None,
    missing: tuple[str, ...],
    chunk_rows: int | None,
    storage_option: dict[str, Any],
) -> dict[str, Any]:
    options = {
        "target": target,
        "features": _names(features),
        "exclude": _names(exclude),
        "categorical": _names(categorical),
        "sample_weight": weight,
        "exposure": exposure,
        "standardize": standardize or None,
        "drop_missing_target": drop_missing_target or None,
        "format": format,
        "separator": separator,
        "decimal": decimal,
        "encoding": encoding,
        "skip_rows": skip_rows,
        "skip_footer": skip_footer,
        "header": header,
        "missing": list(missing) or None,
        "chunk_rows": chunk_rows,
        "storage_options": storage_option or None,
    }
    return {name: value for name, value in options.items() if value is not None}


def _assignments(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, Any]:
    """NAME=VALUE pairs. A value that reads as a Python or JSON literal is one, and any other is text."""
    pairs = {}
    for pair in values:
        name, equals, text = pair.partition("=")
        if not (name and equals):
            raise click.BadParameter(f"expected NAME=VALUE, got {pair!r}")
        try:
            pairs[name] = ast.literal_eval({"true": "True", "false": "False", "null": "None"}.get(text, text))
        except (ValueError, SyntaxError):
            pairs[name] = text
    return pairs


def assignments_option(*names: str, help: str) -> Decorator:
    return click.option(*names, metavar="NAME=VALUE", multiple=True, callback=_assignments, help=help)


@dataclass(frozen=True)
class Cluster:
    """Where chunks run."""

    scheduler: str | None = None
    scheduler_file: str | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        if sum(choice is not None for choice in (self.scheduler, self.scheduler_file, self.workers)) > 1:
            raise click.UsageError("give only one of --scheduler, --scheduler-file and --workers")

    @property
    def outlives_command(self) -> bool:
        return self.scheduler is not None or self.scheduler_file is not None

    def connect(self) -> AbstractContextManager[Any]:
        if not self.outlives_command and self.workers is None:
            return nullcontext()
        from dask_coreset.runtime import connect

        return connect(self.scheduler, self.scheduler_file, self.workers)


input_argument = click.argument(
    "data",
    metavar="INPUT...",
    nargs=-1,
    required=True,
    callback=lambda ctx, param, paths: paths[0] if len(paths) == 1 else list(paths),
)

input_options = group(
    "reading",
    _reading,
    click.option("--target", metavar="COLUMN", help="The column to predict."),
    click.option("--features", metavar="A,B", multiple=True, help="The feature columns.  [default: all others]"),
    click.option("--exclude", metavar="A,B", multiple=True, help="Columns to keep in the output but not as features."),
    click.option("--categorical", metavar="A,B", multiple=True, help="Columns to one-hot encode whatever they hold."),
    click.option("--weight", metavar="COLUMN", help="The column of row weights."),
    click.option("--exposure", metavar="COLUMN", help="The column of times over which the target was counted."),
    click.option("--standardize", is_flag=True, help="Scale numeric features to mean 0 and variance 1."),
    click.option("--drop-missing-target", is_flag=True, help="Skip rows with no target instead of refusing them."),
    click.option("--format", metavar="NAME", help="parquet, csv, jsonl, libsvm, npy, zarr or delta."),
    click.option("--separator", metavar="CHAR", help="The field separator of text files, or 'tab'."),
    click.option("--decimal", metavar="CHAR", help="The decimal mark of text files."),
    click.option("--encoding", metavar="NAME", help="The character encoding of text files, such as cp1252."),
    click.option("--skip-rows", metavar="N", type=click.IntRange(0), help="Lines to skip above the header."),
    click.option(
        "--skip-footer", metavar="N", type=click.IntRange(0), help="Lines to skip at the end, such as a total."
    ),
    click.option("--header/--no-header", default=None, help="Whether the first line holds the column names."),
    click.option("--missing", metavar="TEXT", multiple=True, help="Text that stands for a missing value; repeatable."),
    click.option("--chunk-rows", metavar="N", type=click.IntRange(1), help="Rows in a chunk.  [default: by width]"),
    assignments_option("--storage-option", help="An fsspec option for URLs, such as anon=true; repeatable."),
)

problem_options = group(
    "problem",
    find_problem,
    click.option(
        "--problem",
        metavar="NAME",
        required=True,
        help="linear, logistic, svm, kmeans, ...; or module:name for your own Problem or estimator.",
    ),
    assignments_option("--param", "parameters", help="A parameter of the problem, such as C=0.1; repeatable."),
    click.option(
        "--clusters", metavar="K", type=click.IntRange(1), help="The clusters of k-means, k-median or a mixture."
    ),
)

saved_problem_option = group(
    "problem",
    lambda problem, parameters: problem and find_problem(problem, parameters),
    click.option("--problem", metavar="MODULE:NAME", help="Your own problem, if the coreset was built for one."),
    assignments_option("--param", "parameters", help="A parameter that it was given; repeatable."),
)

seed_option = click.option("--seed", type=click.IntRange(0), metavar="N", help="The same seed gives the same result.")


def _size(text: str) -> int | float:
    with suppress(ValueError):
        if (size := int(text) if text.strip().isdecimal() else float(text)) > 0 and (size < 1 or isinstance(size, int)):
            return size
    raise click.BadParameter(f"expected a number of rows, or a share between 0 and 1 such as 0.1; got {text!r}")


size_options = stack(
    click.option(
        "--size",
        metavar="N",
        type=_size,
        help="Rows to keep, or a share such as 0.1.  [default: as many as are needed]",
    ),
    click.option(
        "--method",
        metavar="NAME",
        default="calibrated",
        help="calibrated (the default), caratheodory, frank_wolfe, median_of_means, sensitivity or uniform.",
    ),
    seed_option,
)

_scheduler_options = stack(
    click.option("--scheduler", metavar="ADDRESS", help="Use the Dask cluster with this scheduler."),
    click.option("--scheduler-file", metavar="FILE", help="Use the Dask cluster that wrote this file."),
)

cluster_options = group(
    "cluster",
    Cluster,
    _scheduler_options,
    click.option("--workers", metavar="N", type=click.IntRange(1), help="Start N worker processes on this machine."),
)

scheduler_options = group("cluster", Cluster, _scheduler_options)

output_option = click.option("-o", "--output", metavar="FILE", help="Write the coreset to this .parquet or .csv file.")

quiet_option = click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
