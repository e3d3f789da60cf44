"""The result of a build, a stream or a merge."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from textwrap import shorten
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from dask_coreset.core.batch import Array, Batch, Matrix, Query
from dask_coreset.core.errors import InputError
from dask_coreset.core.settings import Settings, check_count
from dask_coreset.core.source import Encoding
from dask_coreset.core.steps import Round
from dask_coreset.loop.labels import label_codes
from dask_coreset.problems.objective import Objective
from dask_coreset.results.frames import ROW_COLUMN, as_frame, input_table, weighted_table, with_columns

if TYPE_CHECKING:
    import pandas as pd

    from dask_coreset.loop.outcome import Outcome
    from dask_coreset.results.files import Location, StorageOptions

LOSS_COLUMN = "loss"
PREVIEW_ROWS = 5


@dataclass(frozen=True, eq=False, repr=False)
class Coreset:
    """Weighted rows of the input that train the same model as all of it.

    Fit with `estimator.fit(coreset.X, coreset.y, sample_weight=coreset.weights)`, or use `model`.
    """

    rows: Batch  # encoded X, the input's own labels, positions as index
    objective: Objective  # bound
    encoding: Encoding
    settings: Settings
    solution: Query  # the solution on these rows; None if they cannot be solved, which `shortfalls` explains
    queries: tuple[Query, ...]  # one for each column of the loss matrix
    history: tuple[Round, ...]
    input_rows: int
    passes: int
    error: float | None = None  # estimated relative excess of `solution` on all rows
    shortfalls: tuple[str, ...] = ()  # whatever fell short, in words
    ranking: pa.Table | None = None  # the input's rows of highest weighted loss, as `influential` gives them
    provenance: dict[str, Any] = field(default_factory=dict)  # JSON: the shard or stream that the rows stand for
    chunk_rows: Array | None = None  # rows in each of the input's chunks
    refit_error: float | None = None
    stop_reason: str | None = None
    statistics: dict[str, Any] | None = None

    @classmethod
    def from_outcome(cls, outcome: Outcome, provenance: dict[str, Any] | None = None) -> Coreset:
        coreset = cls(
            outcome.rows,
            outcome.objective,
            outcome.encoding,
            outcome.settings,
            outcome.solution,
            outcome.queries,
            outcome.history,
            outcome.input_rows,
            outcome.passes,
            outcome.error,
            outcome.shortfalls,
            provenance=provenance or {},
            chunk_rows=outcome.chunk_rows,
            refit_error=outcome.refit_error,
            stop_reason=outcome.stop_reason,
            statistics=outcome.statistics,
        )
        return coreset if outcome.influential is None else replace(coreset, ranking=coreset._rank(outcome.influential))

    @property
    def X(self) -> Matrix:
        """The rows as numbers. A table's categories are one-hot encoded and its missing values imputed."""
        return self.rows.X

    @property
    def y(self) -> Array | None:
        return self.rows.y

    @property
    def weights(self) -> Array:
        """Positive weights that add up to the input's total weight, class by class."""
        return self.rows.weights

    @property
    def indices(self) -> Array:
        """The rows' 0-based positions in the input's own order."""
        return self.rows.index

    @property
    def prepared(self) -> Batch:
        """The rows as `objective` takes them, with class codes for labels."""
        return self._coded(self.rows)

    @cached_property
    def model(self) -> Any:
        """The model fitted to these rows, ready to predict on rows like the input's; for a `Problem`, its query."""
        self._check_solved()
        model = self.objective.model(self.prepared, self.solution)
        if self.statistics:
            vars(model[-1] if hasattr(model, "steps") else model).update(self.statistics)
        return self.encoding.wrap(model) if hasattr(model, "fit") else model

    def __len__(self) -> int:
        return len(self.rows)

    def to_table(self) -> pa.Table:
        """The input's own columns and values, `coreset_weight` and `coreset_row`, as an Arrow table."""
        return weighted_table(self.rows)

    def to_frame(self) -> pd.DataFrame:
        """The input's own columns and values, `coreset_weight` and `coreset_row`, as a pandas frame."""
        return as_frame(self.to_table())

    def influential(self, n: int = 10) -> pd.DataFrame:
        """The `n` rows of the input that add most to the loss of `model`, worst first: wrong labels and outliers.

        The frame has the input's columns, each row's position as `coreset_row`, and its weighted `loss`.
        A default build ranks all rows and keeps the worst 1,000; other results rank the coreset's own rows.
        """
        check_count("n", n, least=0)
        ranking = self._rank(self.rows.with_weights(np.ones(len(self)))) if self.ranking is None else self.ranking
        if len(ranking) < min(n, self.input_rows):
            warnings.warn(f"this coreset ranks only {len(ranking):,} rows, not {n:,}", stacklevel=2)
        return as_frame(ranking.slice(0, n))

    def save(self, path: Location, *, storage_options: StorageOptions = None) -> None:
        """Write one Parquet file, which `load` opens and any Parquet reader sees as `to_frame()`.

        A name that ends in .csv or .tsv gets that table as text, for other programs only.
        """
        from dask_coreset.results.saving import write_table  # which imports this module

        write_table(self, path, storage_options)

    @staticmethod
    def load(path: Location, *, problem: Any = None, storage_options: StorageOptions = None) -> Coreset:
        """The same as `dask_coreset.load`."""
        from dask_coreset.results.saving import load

        return load(path, problem=problem, storage_options=storage_options)

    def summary(self) -> dict[str, str]:
        """The main facts, in words."""
        facts = {
            "rows": f"{len(self):,} of {self.input_rows:,}",
            "problem": _title(self.objective.describe()),
            "method": self.settings.method,
            "passes": str(self.passes),
        }
        return facts if self.error is None else {**facts, "estimated excess": f"{self.error:.1e}"}

    def __repr__(self) -> str:
        facts = ", ".join(f"{name}: {value}" for name, value in self.summary().items())
        return "\n".join([f"<Coreset {facts}>", *(f"  fell short: {shortfall}" for shortfall in self.shortfalls)])

    def _repr_html_(self) -> str:
        facts = [*self.summary().items(), *(("fell short", shortfall) for shortfall in self.shortfalls)]
        lines = "".join(f"<tr><th>{name}</th><td>{escape(value)}</td></tr>" for name, value in facts)
        preview = self.to_table().slice(0, PREVIEW_ROWS).to_pandas().to_html(index=False, max_cols=12, border=0)
        # These classes keep Jupyter's MathJax from reading the text between two dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore"><b>Coreset</b><table>{lines}</table>{preview}</div>'

    def _check_solved(self) -> None:
        if self.solution is None:
            raise InputError(f"this coreset has no model: {'; '.join(self.shortfalls)}")

    def _coded(self, rows: Batch) -> Batch:
        classes = self.objective.facts.classes
        return rows if classes is None or rows.y is None else replace(rows, y=label_codes(rows.y, classes))

    def _rank(self, rows: Batch) -> pa.Table:
        self._check_solved()
        losses = rows.weights * self.objective.losses(self._coded(rows), [self.solution])[:, 0]
        table = with_columns(input_table(rows), {ROW_COLUMN: rows.index, LOSS_COLUMN: losses})
        return table.take(np.argsort(-losses, kind="stable"))


def _title(problem: dict[str, Any]) -> str:
    if "estimator" not in problem:
        return str(problem.get("name", "your own"))
    parameters = ", ".join(f"{name}={value!r}" for name, value in problem["parameters"].items())
    return f"{problem['name']}({shorten(parameters, 80, placeholder=' ...')})"
