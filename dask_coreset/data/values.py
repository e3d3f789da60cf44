"""A column's values, whichever way a reader prints them: as numbers, in their own type, or as categories."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dask_coreset.core.batch import Array
from dask_coreset.core.errors import BadRowError
from dask_coreset.core.tables import Cells, as_text, cast_column, decoded, is_number, is_text, own_type
from dask_coreset.data.spec import DataSpec

# In a text file these mean "missing" in any column.
MISSING_WORDS = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")
# These could be categories, so they mean "missing" only among numbers.
MISSING_NUMBERS = (*MISSING_WORDS, "None", "na", "NAN", "-nan", "-NaN", "***")
NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
# Numbers as people dress them: with thousands separators, a currency, a percent sign or brackets.
NUMBER_LIKE = r"^['(]?[-+\x{2212}]?\p{Sc}?\pZ?-?[.,]?\d[\d.,'\x{2019}\pZ]*([eE][-+]?\d+)?\pZ?[%)\p{Sc}-]?$"
BOOLEAN = r"(?i)^(true|false)$"
_CODE = r"^(\+?0\d+|[-+]?\d{19,}|\+\d{7,})$"  # a number would lose its zeros, its last digits or its plus
_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:?\d\d)?)?")
_DURATION = re.compile(r"(-?\d+ days?,? \+?)?\d\d?:\d\d:\d\d(\.\d+)?|-?\d+ days")  # or a time of day
_WIDE = re.compile("[\\uff00-\\uffef\\u00a0\\u2000-\\u200a\\u202f\\u3000]+")  # letters of another width, and spaces
_GLANCE = 64


def first_fault(bad: Array, index: Array, fault: str, values: Array | None = None) -> None:
    """Raises for the first bad row, if there is one. `{}` in `fault` stands for its value."""
    if bad.any():
        row = int(bad.argmax())
        shown = fault if values is None else repr(values[row : row + 1].tolist()[0]).join(fault.rsplit("{}", 1))
        raise BadRowError(shown, int(index[row]))


def stray_advice(word: str) -> str:
    """What to do about a word among numbers."""
    if matches(pa.array([word]), NUMBER_LIKE)[0]:
        return "write numbers without units or thousands separators, and name their decimal mark (--decimal)"
    return f"if it stands for a missing value, pass missing=[{word!r}] (--missing {word!r})"


def matches(words: Any, pattern: str) -> Array:
    return pc.match_substring_regex(words, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def as_words(column: Any) -> Any:
    return pc.utf8_trim_whitespace(as_text(column))


def missing_words(spec: DataSpec, untyped: bool) -> tuple[str, ...]:
    """The words that are no category."""
    return (*(MISSING_WORDS if untyped else [""]), *spec.missing)


def sentinels(spec: DataSpec) -> list[float]:
    """The user's markers that are numbers, such as -999."""
    return [float(word) for word in (word.replace(",", ".") for word in spec.missing) if re.match(NUMBER, word)]


def missing_numbers(spec: DataSpec) -> list[str]:
    """The words that stand for no number. A marker that is a number stays in the output as it was written."""
    return [*MISSING_NUMBERS, *(word for word in spec.missing if not re.match(NUMBER, word.replace(",", ".")))]


def _digits(column: Any, spec: DataSpec) -> Any:
    """Text that may hold numbers: trimmed, null where it is missing, with decimal points, and 1 for true."""
    words = as_words(column)
    if not pc.all(pc.string_is_ascii(words), min_count=0).as_py():
        words = pc.utf8_normalize(words, "NFKC")
    words = pc.if_else(pc.is_in(words, pa.array(missing_numbers(spec))), None, words)
    if getattr(column.type, "decimal", spec.decimal) == ",":  # a swap, so that 1.234 is not a little more than one
        words = pc.replace_substring(pc.replace_substring(words, ".", "_"), ",", ".")
    truth = pc.index_in(pc.ascii_lower(words), pa.array(["false", "true"]))
    return words if truth.null_count == len(truth) else pc.coalesce(truth.cast(pa.string()), words)


def parse_numbers(column: Any, spec: DataSpec) -> tuple[Array, Array]:
    """Text as floats, NaN where it is missing or not a number, and where it is not a number."""
    words = _digits(column, spec)
    valid = pc.match_substring_regex(words, NUMBER)
    numbers = pc.if_else(valid, words, None).cast(pa.float64())
    return numbers.to_numpy(zero_copy_only=False), ~valid.fill_null(True).to_numpy(zero_copy_only=False)


def as_numbers(column: Any, spec: DataSpec, what: str, index: Array, counts: Array | None = None) -> Array:
    """A column's values, NaN where one is missing. A word is refused in any row that `counts`."""
    column = column if isinstance(column.type, Cells) else decoded(column)
    if is_number(column.type) and not pa.types.is_decimal(column.type):
        numbers = column.to_numpy()
    elif is_text(column.type):
        numbers, stray = parse_numbers(column, spec)
        stray = stray if counts is None else stray & (counts > 0)
        if stray.any():
            word = column[int(stray.argmax())].as_py()[:60]
            first_fault(stray, index, f"{what} must be a number, but is {word!r}; {stray_advice(word)}")
    elif is_number(column.type) or pa.types.is_boolean(column.type) or pa.types.is_null(column.type):
        numbers = column.cast(pa.float64()).to_numpy()
    else:
        first_fault(column.is_valid().to_numpy(), index, f"{what} must be a number, but has type {column.type}")
        numbers = np.full(len(column), np.nan)
    return np.where(np.isin(numbers, sentinels(spec)), np.nan, numbers) if spec.missing else numbers


def value_type(column: pa.ChunkedArray, spec: DataSpec) -> pa.DataType:
    """The narrowest type that holds a column's values. That of a whole column is the common type of its parts'."""
    if not isinstance(column.type, Cells):
        return own_type(column)
    if len(column) > _GLANCE and value_type(column[:_GLANCE], spec) == pa.string():
        return pa.string()
    words = decoded(column).drop_null()
    if column.type.decimal == "." and len(words) > _GLANCE:
        with suppress(pa.ArrowInvalid):  # a cast is several times quicker than the patterns below
            if (np.nan_to_num(words.cast(pa.float64()).to_numpy(), posinf=0, neginf=0) % 1).any():
                return pa.string() if matches(words, _CODE).any() else pa.float64()
    if not (len(words) and pc.all(pc.ascii_is_decimal(words)).as_py()):
        words = _digits(column, spec).drop_null()
    if not len(words):
        return pa.null()
    if matches(words, r"^(0|-?[1-9]\d{0,17})$").all():
        return pa.bool_() if matches(as_words(column), BOOLEAN).sum() == len(words) else pa.int64()
    return pa.float64() if matches(words, NUMBER).all() and not matches(words, _CODE).any() else pa.string()


def as_type(column: pa.ChunkedArray, kind: pa.DataType, spec: DataSpec) -> Any:
    """The column in the type that the whole input has for it, or as text if a value is out of that type's range."""
    with suppress(pa.ArrowException):
        if isinstance(column.type, Cells) and (is_number(kind) or pa.types.is_boolean(kind)):
            return _digits(column, spec).cast(kind)
        if not (isinstance(kind, Cells) or pa.types.is_null(kind)):
            return cast_column(column, kind)
    return column if pa.types.is_null(own_type(column)) and not isinstance(column.type, Cells) else as_text(column)


def distinct(column: Any) -> tuple[pa.Array, Array]:
    """A column's distinct values, and each row's position among them. A missing value's is one past the last."""
    column = decoded(column)
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    if (
        pa.types.is_null(column.type)
        or pa.types.is_nested(column.type)
        or isinstance(column.type, pa.BaseExtensionType)
    ):
        column = as_text(column)
    encoded = pc.dictionary_encode(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)
    return encoded.dictionary, encoded.indices.fill_null(len(encoded.dictionary)).to_numpy()


def category_names(values: pa.Array) -> list[str]:
    """Spaces around a word do not count, nor does the way that Unicode spells it, nor a number's type."""
    names = as_words(
        values.cast("duration[us]", safe=False) if pa.types.is_duration(values.type) else values
    ).to_pylist()
    if is_number(values.type) and not pa.types.is_integer(values.type):
        return [f"{Decimal(name).normalize():f}" for name in names]
    return [name if name.isascii() else normalize("NFC", _WIDE.sub(_narrowed, name)) for name in names]


def _narrowed(found: re.Match[str]) -> str:
    return normalize("NFKC", found[0])


def value_key(word: str) -> str:
    """One word for all the ways in which readers print a value: True and true, 1 and 1.0, a time in any unit."""
    if word.lower() in ("true", "false"):
        return word.lower()
    if _TIME.fullmatch(word):
        with suppress(ValueError):
            time = pd.Timestamp(word)
            return str(time if time.tz is None else time.tz_convert(None))
    if _DURATION.fullmatch(word):
        with suppress(ValueError):
            return str(pd.Timedelta(re.sub(r"(day)s?,? \+?", r"\1s +" if word[0] == "-" else r"\1s ", word)))
    return word[:-2] if word.endswith(".0") and word[:-2].lstrip("-").isdecimal() else word


def _number_key(word: str) -> Any:
    word = re.sub(r"^(-?\d+),(\d\d?|\d{4,})$", r"\1.\2", word)
    return Decimal(word) if re.match(NUMBER, word) else {"true": 1, "false": 0}.get(word.lower(), word)


@dataclass(frozen=True)
class Levels:
    """Finds a value among known categories or classes."""

    names: Sequence[str | None]  # None stands for the missing ones
    markers: Sequence[str] = ()  # words that mean "missing"

    @cached_property
    def _exact(self) -> dict[str | None, int]:
        codes = {name: code for code, name in enumerate(self.names)}
        return dict.fromkeys(self.markers, codes.get(None, -1)) | codes

    @cached_property
    def _by_value(self) -> dict[Any, int]:
        named = [(name, code) for name, code in self._exact.items() if name][::-1]
        # Other readers turn the code 007 into the number 7, and True into 1.0.
        return {key(name): code for key in (_number_key, value_key) for name, code in named}

    @property
    def spelled_as_numbers(self) -> bool:
        """Whether each name is what its number prints as. As numbers, the categories 3.1 and 3.10 would be one."""
        names = [value_key(name.replace(",", ".")) for name in self.names if name]
        return all(name == f"{Decimal(name).normalize():f}" for name in names if re.match(NUMBER, name))

    def find(self, name: str | None) -> int:
        """A position in `names`, or -1."""
        if name is None or name in self._exact:
            return self._exact.get(name, -1)
        return self._by_value.get(value_key(name), self._by_value.get(_number_key(name), -1))

    def codes(self, column: Any) -> Array:
        values, codes = distinct(column)
        return np.array([self.find(name) for name in (*category_names(values), None)])[codes]


def first_spellings(names: Sequence[str]) -> list[str]:
    """For each name, the one that stands for all that have its value."""
    chosen = {value_key(name): name for name in sorted(names, reverse=True)}
    return [chosen[value_key(name)] for name in names]


def empty_rows(table: pa.Table) -> Array | None:
    """The rows without any value, if there are some. Most tables are settled by their first column."""
    empty = np.ones(len(table), bool)
    for position in range(table.num_columns):
        column = table.column(position)
        if not column.null_count and not pa.types.is_floating(column.type):
            return None
        empty &= column.is_null(nan_is_null=True).to_numpy()
        if not empty.any():
            return None
    return empty
