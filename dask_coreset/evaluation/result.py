"""What `evaluate` finds."""

from __future__ import annotations

from dataclasses import asdict, dataclass

import pandas as pd


@dataclass(frozen=True)
class Score:
    """How well some weighted rows stand for all rows. For random samples, each figure is a median over the trials."""

    rows: int
    objective: float  # on all rows, of the model fitted to these; infinite if they lack a class
    excess: float | None  # how far `objective` lies above the reference, relatively; None without a reference
    unseen_error: float | None = None  # the largest relative error of the total loss over the unseen queries
    median_unseen_error: float | None = None
    class_error: float | None = None  # the largest relative error of one class's total loss under the coreset's model
    category_error: float | None = None  # and of one category's


@dataclass(frozen=True, repr=False)
class Evaluation:
    coreset: Score  # of `coreset.refit()`, which is fitted as the samples are
    uniform: Score
    stratified: Score
    model: Score  # of `coreset.model`, which the build found with the help of all the rows
    reference: float | None  # the lowest objective on all rows, if a model was fitted that stands for them all
    input_rows: int
    queries: int
    trials: int
    passes: int
    worst_class: str | None = None  # the one that has the coreset's `class_error`
    worst_category: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def scores(self) -> dict[str, Score]:
        """Those of the three sets of rows."""
        return {"coreset": self.coreset, "uniform": self.uniform, "stratified": self.stratified}

    def to_frame(self) -> pd.DataFrame:
        """A row each for the coreset, the two kinds of sample and the coreset's model, with the fields of `Score`."""
        scores = {**self.scores, "model": self.model}
        frame = pd.DataFrame([asdict(score) for score in scores.values()], index=list(scores), dtype=float)
        return frame.astype({"rows": int}).rename_axis("sample")

    def __repr__(self) -> str:
        frame = self.to_frame().dropna(axis="columns", how="all")
        formats = dict.fromkeys(frame.columns[2:], "{:.2e}".format) | {"objective": "{:.8g}".format}
        title = (
            f"Evaluation on {self.input_rows:,} rows and {self.queries:,} unseen queries "
            f"(samples: medians of {self.trials:,} trials)"
        )
        worst = {"class": self.worst_class, "category": self.worst_category}
        named = [f"The coreset's worst {kind} is {name}." for kind, name in worst.items() if name is not None]
        return "\n".join(
            [title, frame.to_string(formatters=formats, index_names=False, na_rep=""), *named, *self.notes]
        )
