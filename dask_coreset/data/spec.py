"""What an input's columns mean and how its files are written. Builds, streams, evaluations and saved files share it."""

from __future__ import annotations

import codecs
import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from functools import cached_property
from numbers import Integral
from typing import Any, Literal

from dask_coreset.core.errors import InputError
from dask_coreset.core.settings import check_count

WEIGHT_COLUMN = "coreset_weight"
ROW_COLUMN = "coreset_row"
MAX_COLUMNS = 50_000
_OUTPUT_COLUMN = re.compile(rf"(input_)*({WEIGHT_COLUMN}|{ROW_COLUMN})")

# The keywords that users give: what the columns mean, how files are written, and how to get at them.
MEANING = ("target", "features", "exclude", "exposure", "categorical", "missing", "standardize", "drop_missing_target")
LAYOUT = ("format", "separator", "decimal", "encoding", "skip_rows", "skip_footer", "header")
OPTIONS = (*MEANING, *LAYOUT, "chunk_rows", "storage_options")


@dataclass(frozen=True)
class DataSpec:
    target: str | None = None
    features: tuple[str, ...] | None = None  # None takes every column that has no other role
    exclude: tuple[str, ...] = ()
    weight: str | None = None  # the column of row weights
    exposure: str | None = None  # the column of times or sizes over which the target was counted
    categorical: tuple[str, ...] = ()  # one-hot encoded whatever they hold
    missing: tuple[str, ...] = ()  # values that mean "missing", besides the usual ones
    standardize: bool = False
    drop_missing_target: bool = False
    coreset_weights: bool = True  # the rows of a saved coreset weigh what they stand for
    predicts: Literal["numbers", "classes"] | None = None  # what the problem needs of the target
    # None leaves the choice to the file's name and to detection.
    format: str | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    skip_footer: int | None = None
    header: bool | None = None
    chunk_rows: int | None = None
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)  # for fsspec; may hold secrets
    # Found when an input is opened.
    columns: tuple[str, ...] | None = None  # of a table
    width: int | None = None  # of a matrix, unless only its rows can tell
    inputs: tuple[str, ...] = ()  # the features' columns; none stands for all of a matrix's
    named: bool = True  # the column names are the user's, not numbers
    origin: str | None = None  # a digest of the paths that the layout is true of

    def __post_init__(self) -> None:
        for name in ("features", "exclude", "categorical", "missing", "columns", "inputs"):
            value = getattr(self, name)
            if not (value is None and name in ("features", "columns")):
                object.__setattr__(self, name, _names(value))
        for name in ("target", "exposure"):
            if not isinstance(column := getattr(self, name), str | Integral | None):
                raise InputError(f"{name} must be the name of a column, got {type(column).__name__}")
            object.__setattr__(self, name, None if column is None else str(column))
        if self.separator in ("\\t", "tab"):
            object.__setattr__(self, "separator", "\t")
        for name, least in (("chunk_rows", 1), ("skip_rows", 0), ("skip_footer", 0)):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), least)
                object.__setattr__(self, name, int(getattr(self, name)))
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', got {self.decimal!r}")
        if self.separator is not None and (len(self.separator.encode()) != 1 or self.separator in '"\r\n'):
            raise InputError(f"separator must be one ASCII character, such as ';' or 'tab'; got {self.separator!r}")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"unknown encoding {self.encoding!r}; try 'utf-8', 'cp1252' or 'utf-16'") from None

    def with_options(self, **options: Any) -> DataSpec:
        for name in sorted(options.keys() - OPTIONS):
            close = [f"; did you mean {match!r}?" for match in get_close_matches(name, OPTIONS, 1)]
            raise InputError(f"{name!r} is not one of the options for reading{''.join(close)}")
        return replace(self, **options)

    def for_problem(self, needs_target: bool, classifies: bool) -> DataSpec:
        return replace(self, predicts="classes" if classifies else "numbers" if needs_target else None)

    def for_origin(self, origin: str | None) -> DataSpec:
        """The same meaning for another input. Other files than the first ones may be written in another way."""
        same = origin is not None and origin == self.origin
        return self.with_options(chunk_rows=None, **dict.fromkeys(() if same else LAYOUT))

    @property
    def target_title(self) -> str:
        return "the target" if self.target is None else f"the target {self.target!r}"

    @cached_property
    def roles(self) -> dict[str, str]:
        """Each of a table's columns, in the order of the output."""
        roles = {**dict.fromkeys(self.columns or (), "not used"), **dict.fromkeys(self.inputs, "feature")}
        others = {self.weight: "weight", self.exposure: "exposure", self.target: "target"}
        if self.takes_coreset_weights and WEIGHT_COLUMN in roles:
            roles[WEIGHT_COLUMN] = "weight"
        return roles | {name: role for name, role in others.items() if name is not None}

    @property
    def takes_coreset_weights(self) -> bool:
        return self.coreset_weights and WEIGHT_COLUMN not in (self.target, *self.exclude, *(self.features or ()))

    def uses(self, column: str) -> bool:
        """Whether a column of this name has a role, if the input has it."""
        if column in (self.target, self.weight, self.exposure):
            return True
        if self.features is not None:
            return column in self.features and column not in self.exclude
        left_out = self.columns is not None and self.roles.get(column) == "not used"
        return not (left_out or column in self.exclude or _OUTPUT_COLUMN.fullmatch(column))

    def choose_features(self, columns: Sequence[str], carried: Collection[str], where: str) -> tuple[str, ...]:
        """`carried` columns, such as a stored index, are features only on request."""
        taken = [name for name in (self.target, self.weight, self.exposure) if name is not None]
        # The first input shows a misspelt name. Later ones need not have a column that is not used.
        named = () if self.columns else (*self.exclude, *self.categorical)
        require_columns([*taken, *(self.features or ()), *named], columns, where)
        if self.features is not None and self.target in self.features:
            raise InputError(f"the target {self.target!r} cannot be a feature too")
        others = {*taken, *(name for name in carried if name not in self.inputs)}
        candidates = [name for name in columns if name not in others] if self.features is None else self.features
        features = tuple(filter(self.uses, dict.fromkeys(candidates)))
        if not features:
            raise InputError(f"{where} has no column left to use as a feature; its columns are {listing(columns)}")
        return features

    def meaning(self) -> dict[str, Any]:
        """What must agree between rows that go into one model, as JSON."""
        return {
            "target": self.target if self.columns else None,
            "features": sorted(self.inputs)
            if self.columns
            else f"{len(self.inputs) or self.width or 'LIBSVM'} columns",
            "exposure": self.exposure,
            "standardize": self.standardize,
        }

    def describe(self, names: Iterable[str] | None = None) -> dict[str, Any]:
        """JSON, without the secrets, that `DataSpec(**description)` takes."""
        values = {name: getattr(self, name) for name in names or [entry.name for entry in fields(self) if entry.repr]}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def _names(value: Any) -> tuple[str, ...]:
    if value is None:
        return ()
    return tuple(map(str, value)) if isinstance(value, Iterable) and not isinstance(value, str) else (str(value),)


def listing(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"{name!r:.60}" for name in names[:most]) + more or "none"


def flag(option: str, column: str) -> str:
    """The command line's words for a column. It splits a list of names as a CSV row."""
    quoted = '"{}"'.format(column.replace('"', '""')) if "," in column else column
    return f"--{option} {shlex.quote(quoted)}"


def check_width(columns: int, where: str) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{where} has over {MAX_COLUMNS:,} columns, the limit for a table; pass a matrix or LIBSVM")


def require_columns(wanted: Iterable[str], columns: Sequence[str], where: str) -> None:
    known = set(columns)
    for name in wanted:
        if name not in known:
            folded = {column.casefold(): column for column in columns[:1000]}
            close = [folded[match] for match in get_close_matches(name.casefold(), folded, 1)]
            guess = f" (did you mean {close[0]!r}?)" if close and not close[0].isdecimal() else ""
            if len(columns) == 1 and name in columns[0]:
                guess = " (if its header was not split, name the separator with --separator)"
            raise InputError(f"{where} has no column {name!r}{guess}; its columns are {listing(columns)}")


def distinct_names(names: Sequence[str]) -> list[str]:
    """A name that comes again gets a number, as in pandas: note, note.1."""
    taken, renamed = set(names), dict[str, None]()
    for name in names:
        number, new = 0, name
        while new in renamed or (number and new in taken):
            number += 1
            new = f"{name}.{number}"
        renamed[new] = None
    return list(renamed)
