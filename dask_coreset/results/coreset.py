"""The result of a build, a stream or a merge."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from textwrap import shorten
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from dask_coreset.core.batch import Array, Batch, Matrix
from dask_coreset.core.errors import InputError
from dask_coreset.core.settings import check_count
from dask_coreset.data.spec import ROW_COLUMN, listing
from dask_coreset.methods.contents import Contents
from dask_coreset.problems.capabilities import penalty_in_force
from dask_coreset.results.fitting import model_of, refit
from dask_coreset.results.frames import as_frame, input_table, with_columns
from dask_coreset.results.saving import output_table, read_coreset, write_coreset

if TYPE_CHECKING:
    import pandas as pd

    from dask_coreset.results.files import Location, StorageOptions

LOSS_COLUMN = "loss"
PREVIEW_ROWS = 5
_DETAILS = ("penalty", "size", "excess of a refit")  # of the summary, which one line has no room for


@dataclass(frozen=True, eq=False, repr=False)
class Coreset(Contents):
    """Weighted rows of the input that train the same model as all of it.

    `model` is the best that the build found for all the rows, and `refit` fits an estimator to these.
    """

    @classmethod
    def of(cls, contents: Contents, provenance: dict[str, Any] | None = None) -> Coreset:
        """The coreset that a method found."""
        coreset = replace(cls(**vars(contents)), worst_rows=None, provenance=provenance or {})
        return coreset if contents.worst_rows is None else replace(coreset, ranking=coreset._rank(contents.worst_rows))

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

    @cached_property
    def model(self) -> Any:
        """The best model that was found for all the rows, ready to predict on rows like them; a `Problem`'s query."""
        self._check_solved()
        return model_of(self.objective, self.encoding, self.prepared, self.solution, self.statistics)

    def refit(self, estimator: Any = None, features: Any = None) -> Any:
        """A model fitted afresh to these rows alone, which means what the estimator means on all the rows.

        `estimator` is anything that `build` takes as a problem, by default the coreset's own; it is not changed.
        `features` are some of a table's columns by name, or of an array's by position.
        """
        if estimator is None:
            self._check_solved()
        return refit(self, estimator, features)

    def __len__(self) -> int:
        return len(self.rows)

    def to_table(self) -> pa.Table:
        """The input's own columns and values, `coreset_weight` and `coreset_row`, as an Arrow table."""
        return output_table(self)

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
        write_coreset(self, path, storage_options)

    @classmethod
    def load(cls, path: Location, *, problem: Any = None, storage_options: StorageOptions = None) -> Coreset:
        """Open a saved coreset, the Parquet output of a command, or the result in a finished store.

        Files hold no code, so a coreset of your own `Problem` needs it again as `problem` to compute a loss.
        """
        return cls(**vars(read_coreset(path, problem, storage_options)))

    def summary(self) -> dict[str, str]:
        """The main facts, in words."""
        facts = {
            "rows": f"{len(self):,} of {self.input_rows:,}",
            "problem": _title(self.objective.describe()),
            **({"penalty": penalty} if (penalty := penalty_in_force(self.objective)) else {}),
            "size": f"{self.settings.size:,}",
            "method": self.settings.method,
            "passes": str(self.passes),
        }
        if skipped := self.provenance.get("skipped"):
            facts["skipped"] = f"{len(skipped):,} file{'s' * (len(skipped) > 1)}: {listing(skipped)}"
        errors = {"estimated excess": self.error, "excess of a refit": self.refit_error}
        return facts | {name: f"{error:.1e}" for name, error in errors.items() if error is not None}

    def __repr__(self) -> str:
        facts = ", ".join(f"{name}: {value}" for name, value in self.summary().items() if name not in _DETAILS)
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

    def _rank(self, rows: Batch) -> pa.Table:
        self._check_solved()
        losses = rows.weights * self.objective.losses(self.coded(rows), [self.solution])[:, 0]
        table = with_columns(input_table(rows), {ROW_COLUMN: rows.index, LOSS_COLUMN: losses})
        return table.take(np.argsort(-losses, kind="stable"))


def _title(problem: dict[str, Any]) -> str:
    if "estimator" not in problem:
        return str(problem.get("name", "your own"))
    parameters = ", ".join(f"{name}={value!r}" for name, value in problem["parameters"].items())
    return f"{problem['name']}({shorten(parameters, 80, placeholder=' ...')})"
