"""Writing a coreset to a file, and opening it again."""

from __future__ import annotations

import io
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import PurePosixPath
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse

from dask_coreset import problems
from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.errors import InputError, StoreError
from dask_coreset.core.facts import Facts
from dask_coreset.core.settings import Settings
from dask_coreset.core.steps import Round
from dask_coreset.data import Encoding, restore_encoding
from dask_coreset.data.files import reading, resolve
from dask_coreset.data.nonzeros import unscaled
from dask_coreset.data.spec import ROW_COLUMN, WEIGHT_COLUMN
from dask_coreset.methods.contents import Contents
from dask_coreset.problems.base import Objective, Traits
from dask_coreset.problems.capabilities import fresh_fit
from dask_coreset.results.csv_output import write_csv
from dask_coreset.results.files import Location, StorageOptions, check_destination, replacing
from dask_coreset.results.frames import matrix_of, weighted_table
from dask_coreset.store.manifest import RESULT
from dask_coreset.store.migrations import upgrade_encoding
from dask_coreset.store.saved import read_saved, write_saved

_UNSAVED = "a solution that is no array, and that a file therefore cannot hold"
_PLAIN_FIELDS = (
    "input_rows",
    "passes",
    "error",
    "refit_error",
    "shortfalls",
    "stop_reason",
    "statistics",
    "provenance",
    "chunk_rows",
)
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_SUFFIXES = (".parquet", ".pq", *_SEPARATORS)


def check_output(
    path: Location, inputs: Location | Sequence[Location] = (), storage_options: StorageOptions = None
) -> None:
    """Refuse, before any work, an output that `write_coreset` could not or must not write."""
    check_destination(path, inputs, storage_options)
    if _suffix(path) not in _SUFFIXES:
        raise InputError(f"the output's name must end in one of {', '.join(_SUFFIXES)}; got {path}")


def output_table(coreset: Contents) -> pa.Table:
    return weighted_table(_as_output(coreset))


def _as_output(coreset: Contents) -> Batch:
    return coreset.rows.with_weights(coreset.encoding.row_weights(coreset.rows))


def write_coreset(coreset: Contents, path: Location, storage_options: StorageOptions = None) -> None:
    """Write CSV if the name ends in .csv or .tsv, and otherwise the Parquet file that `load` opens."""
    if _suffix(path) in _SEPARATORS:
        write_rows(_as_output(coreset), path, storage_options)
    else:
        with replacing(path, storage_options) as file:
            file.write(to_bytes(coreset))


def write_rows(rows: Batch, path: Location, storage_options: StorageOptions = None) -> None:
    """Write weighted rows as CSV if the name ends in .csv or .tsv, and otherwise as plain Parquet."""
    with replacing(path, storage_options) as file:
        if _suffix(path) in _SEPARATORS:
            write_csv(file, weighted_table(rows), _SEPARATORS[_suffix(path)])
        else:
            pq.write_table(weighted_table(rows), file)


def read_coreset(path: Location, problem: Any, storage_options: StorageOptions) -> Contents:
    fs, name = resolve(path, storage_options)
    with reading(str(path)):
        is_store = fs.isdir(name)
        try:
            content = fs.cat_file(f"{name}/{RESULT}" if is_store else name)
        except FileNotFoundError:
            fault = "holds no finished coreset; running its build again resumes it" if is_store else "does not exist"
            raise StoreError(f"{path} {fault}") from None
    return from_bytes(content, str(path), problem)


def to_bytes(coreset: Contents) -> bytes:
    """The content of a saved coreset's file."""
    rows, facts = unscaled(coreset.rows), coreset.objective.facts
    settings = {field.name: getattr(coreset.settings, field.name) for field in fields(Settings)}
    record = {
        "problem": coreset.objective.describe(),
        "facts": {field.name: getattr(facts, field.name) for field in fields(facts)},
        "encoding": coreset.encoding.describe(),
        "settings": {name: value for name, value in settings.items() if np.isscalar(value)},
        "columns": None if rows.table is None else rows.table.column_names,
        "sparse": sparse.issparse(rows.X),
        "dtype": rows.X.dtype.str,
        "y": rows.y,
        "weights": rows.weights,  # with any exposure, which the table's leave out
        "rows_crc32": _checksum(coreset.encoding.row_weights(rows), rows.index),
        "solved": coreset.solution is not None,
        "solution": coreset.solution if _is_numeric(coreset.solution) else None,
        "queries": coreset.queries if all(map(_is_numeric, coreset.queries)) else (),
        "history": [asdict(line) for line in coreset.history],
        **{name: getattr(coreset, name) for name in _PLAIN_FIELDS},
        # Positions and losses only: whoever shares the file must not share rows that it does not show.
        "ranking": None if coreset.ranking is None else _last_columns(coreset.ranking, 2),
    }
    file = io.BytesIO()
    write_saved(file, output_table(coreset), record)
    return file.getvalue()


def from_bytes(content: bytes, name: str, problem: Any = None) -> Contents:
    table, record = read_saved(content, name)
    names = record["columns"] or table.column_names[:-2]
    own = table.select(range(len(names))).rename_columns(names) if table.num_columns == len(names) + 2 else table
    encoding = restore_encoding(upgrade_encoding(record["encoding"], own))
    objective, facts = _restore_objective(record["problem"], problem, name), _known(Facts, record["facts"])
    plain = {name: record[name] for name in (*_PLAIN_FIELDS, "ranking") if name in record}  # older files have fewer
    plain["shortfalls"] = tuple(plain["shortfalls"])
    coreset = Contents(
        _restore_rows(table, record, encoding, name),
        objective.bind(facts) if record["solved"] else replace(objective, facts=facts),  # binding refuses one class
        encoding,
        _known(Settings, record["settings"]),
        record["solution"],
        tuple(record["queries"]),
        tuple(_known(Round, line) for line in record["history"]),
        **plain,
    )
    if coreset.solution is not None or not record["solved"]:
        return coreset
    if isinstance(coreset.objective, AbsentProblem):
        return replace(coreset, solution=_UNSAVED)
    # The file could not hold the model, so a fit to its rows takes that place.
    solution = fresh_fit(coreset.objective, coreset.prepared, coreset.settings.seed)
    return replace(coreset, solution=solution, error=record.get("refit_error", coreset.error), statistics={})


@dataclass(frozen=True, eq=False, kw_only=True)
class AbsentProblem(Objective):
    """Stands for the user's own problem in a coreset that was loaded without it."""

    description: dict[str, Any]

    @property
    def traits(self) -> Traits:
        return Traits(
            None if self.facts.classes is None else "classes", least_size=len(self.facts.masses), convex=False
        )

    def losses(self, batch: Batch, queries: Sequence[Query]) -> Array:
        self._refuse()

    def solve(self, batch: Batch, rng: np.random.Generator, start: Query | None = None, rough: bool = False) -> Query:
        self._refuse()

    def model(self, batch: Batch, query: Query) -> Any:
        return query if _is_numeric(query) and "estimator" not in self.description else self._refuse()

    def describe(self) -> dict[str, Any]:
        return self.description

    def _refuse(self) -> NoReturn:
        raise InputError(
            "this coreset was built for a problem whose code its file cannot hold; "
            "give that problem again, as load(path, problem=...) or --problem module:name"
        )


def _restore_objective(description: dict[str, Any], problem: Any, name: str) -> Objective:
    given = None if problem is None else problems.resolve(problem)
    try:
        saved = problems.restore(description)
    except InputError:
        return given or AbsentProblem(description=description)
    if given is not None and given.describe() != saved.describe():
        raise InputError(f"{name} was built for the problem {saved.describe()}, not {given.describe()}")
    return saved


def _restore_rows(table: pa.Table, record: dict[str, Any], encoding: Encoding, name: str) -> Batch:
    added = table.column_names[-2:] == [WEIGHT_COLUMN, ROW_COLUMN]
    weights, index = (np.array(column) for column in _last_columns(table, 2).columns) if added else (np.zeros(0),) * 2
    if _checksum(weights, index) != record["rows_crc32"]:
        raise StoreError(f"{name} was changed after it was saved, so it is no longer the coreset that it describes")
    table, weights = table.select(range(table.num_columns - 2)), record.get("weights", weights)
    if record["columns"] is None:
        X = matrix_of(table, encoding.width, record["sparse"])
        rows = Batch(X, record["y"], weights, index)
        rows = encoding.encode(rows) if record["sparse"] else rows  # which scales them again
    else:
        raw = Batch(np.empty((len(table), 0)), record["y"], weights, index, table.rename_columns(record["columns"]))
        rows = encoding.shown(replace(raw, X=encoding.encode(raw).X))
    return replace(rows, X=rows.X.astype(record["dtype"], copy=False))


def _known(kind: Any, values: dict[str, Any]) -> Any:
    """A dataclass from the stored values that it still has a field for."""
    return kind(**{field.name: values[field.name] for field in fields(kind) if field.name in values})


def _last_columns(table: pa.Table, count: int) -> pa.Table:
    return table.select(range(table.num_columns - count, table.num_columns))


def _checksum(weights: Array, index: Array) -> int:
    return zlib.crc32(weights.astype("<f8").tobytes() + index.astype("<i8").tobytes())


def _is_numeric(query: Query) -> bool:
    return isinstance(query, np.ndarray | np.generic | float | int) and np.asarray(query).dtype.kind in "biuf"


def _suffix(path: Location) -> str:
    return PurePosixPath(path).suffix.lower()
