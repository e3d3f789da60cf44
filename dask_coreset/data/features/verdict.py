"""What becomes of each column: a number, categories, nothing, or a refusal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from dask_coreset.core.errors import BadRowError, InputError
from dask_coreset.core.tables import is_number
from dask_coreset.data.features.moments import Moments
from dask_coreset.data.features.profile import TableProfile, Words
from dask_coreset.data.spec import DataSpec, flag
from dask_coreset.data.targets import no_target
from dask_coreset.data.values import (
    BOOLEAN,
    NUMBER_LIKE,
    Levels,
    as_words,
    first_spellings,
    matches,
    missing_numbers,
    missing_words,
    parse_numbers,
    sentinels,
    stray_advice,
    value_key,
)

MAX_CATEGORIES = 100_000
# Text is an id when it has at least so many distinct values and they are at least such a share of its rows.
ID_LIKE = ((50, 0.9), (1000, 0.5))
# A table that is sure to be refused is read only this far, to find the other options that it needs.
ENOUGH_ROWS = 50_000
FEW_LISTS = 12  # so few values such as "1,2", each in several rows, are categories and no fractions
_BOOLEANS = {"false": "False", "true": "True"}
_LIST = r"^(0|[1-9]\d?)(, ?(0|[1-9]\d?))*$"
_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})|\d\d?[- ]\pL{3,9}\.?[- ]\d{2,4}|\pL{3,9} \d\d?, \d{4}"
)
TIMESTAMP = rf"^(({_DATE})(,?[ T]\d\d?[:.]\d\d.*)?|\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[AaPp][Mm])?)$"


class StrayWordError(BadRowError):
    """These `columns` hold numbers and words. The `uncounted` ones may prove to be categories, in a profile that
    takes them `as_words` in the chunks where they have only numbers."""

    def __init__(self, fault: str, row_id: int, columns: Sequence[str] = (), uncounted: Sequence[str] = ()) -> None:
        super().__init__(fault, row_id)
        self.columns, self.uncounted = tuple(columns), tuple(uncounted)


@dataclass(frozen=True)
class Number:
    name: str
    mean: float  # stands in for a missing value
    scale: float
    gaps: int  # rows without a value; if there are any, an indicator column marks them

    def note(self, standardize: bool) -> str:
        imputed = f", {self.gaps:,} missing set to the mean, with an indicator" if self.gaps else ""
        return f"number{', standardized' if standardize else ''}{imputed}"


@dataclass(frozen=True)
class Category:
    name: str
    levels: Levels
    shares: Sequence[float]

    def note(self) -> str:
        missing = self.levels.names[-1] is None
        count = len(self.levels.names) - missing
        note = f"one-hot, {count:,} {'category' if count == 1 else 'categories'}{' and one for missing' * missing}"
        seen: dict[str, str] = {}
        for value in filter(None, self.levels.names):
            if (twin := seen.setdefault(value.casefold().rstrip("."), value)) != value:
                return f"{note} ({twin!r} and {value!r} are kept apart)"
        return note


@dataclass
class Verdict:
    """Faults are gathered, so that one message names every option that the table needs."""

    spec: DataSpec
    profile: TableProfile
    numbers: list[Number] = field(default_factory=list)
    categories: list[Category] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)
    row_faults: list[tuple[int, str]] = field(default_factory=list)
    mixed: list[str] = field(default_factory=list)
    uncounted: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, spec: DataSpec, profile: TableProfile, scope: str = "") -> Verdict:
        """Raises unless every feature can be encoded."""
        verdict = cls(spec, profile)
        for position, name in enumerate(spec.inputs):
            if name in profile.unusable:
                verdict.refused[name] = profile.unusable[name]
            elif name in profile.words:
                verdict._judge_words(name, position)
            elif profile.unique[position] and profile.numbers[position] >= ID_LIKE[0][0]:
                verdict.refused[name] = "an id (list it in features to use it anyway)"
            else:
                verdict._add_number(name, position)
        verdict._check(scope)
        return verdict

    def _check(self, scope: str) -> None:
        profile = self.profile
        # Rows that will be empty once the refused columns are excluded need no option of their own.
        if profile.lacking and not (self.refused and self.refused.keys() >= set(profile.lacking_filled)):
            self.row_faults.insert(0, (profile.first_lacking, no_target(self.spec, profile.lacking, scope)))
        faults = list(dict.fromkeys(fault for _, fault in self.row_faults))[:3]
        if self.refused:
            names = list(self.refused)
            reasons = ", ".join(f"column {name!r} is {reason}" for name, reason in self.refused.items())
            flags = " ".join(flag("exclude", name) for name in names)
            faults.append(f"{reasons}, which cannot be a feature; pass exclude={names} ({flags})")
        if self.row_faults:
            raise StrayWordError(". Also, ".join(faults), self.row_faults[0][0], self.mixed, self.uncounted)
        if faults:
            raise InputError(faults[0])

    def _add_number(self, name: str, position: int) -> None:
        moments, count = self.profile.moments, int(self.profile.numbers[position])
        if count:
            scale = float(moments.column(position).scale[0]) if self.spec.standardize else 1.0
            self.numbers.append(Number(name, float(moments.mean[position]), scale, self.profile.rows - count))

    def _judge_words(self, name: str, position: int) -> None:
        """The column's other chunks, if any, have nothing but numbers."""
        words, count = self.profile.words[name], int(self.profile.numbers[position])
        text, (numbers, stray) = as_words(words.column()), parse_numbers(words.column(), self.spec)
        stray = stray | (boolean := matches(text, BOOLEAN))
        filled = (np.isfinite(numbers) & ~np.isin(numbers, sentinels(self.spec))) | stray
        rows = count + words.counts[filled].sum()
        if not words.declared and 2 * words.counts[matches(text, TIMESTAMP)].sum() > rows:
            self.refused[name] = "a timestamp"
            return
        coded = not count and words.decimal is None and self._is_text(name) and matches(text, r"^\d+$").all()
        binary = boolean.any() and np.isin(numbers[filled], (0, 1)).all()
        few_lists = stray.any() and filled.sum() <= min(FEW_LISTS, rows / 5) and matches(text, _LIST)[filled].all()
        worded = stray.any() and 2 * (count + words.counts[matches(text, NUMBER_LIKE)].sum()) < rows
        categories = (
            words.declared
            or (coded and not self._writes_numbers_as_text())
            or binary
            or few_lists
            or worded
            or not rows
        )
        if categories and not count:
            self._add_category(name, words, bool(binary))
        elif categories or stray.any():
            self.mixed.append(name)
            self.uncounted += [name] if categories else []
            self.row_faults.append(_stray_word(name, words.take(stray) if stray.any() else words))
        elif np.isinf(numbers).any():
            row = int(words.first[np.isinf(numbers)].min())
            self.row_faults.append((row, f"the feature in column {name!r} is infinite"))
        else:
            self._count_as_numbers(name, position, Moments.of(numbers[filled, None], words.masses[filled]), rows)
            self._add_number(name, position)

    def _writes_numbers_as_text(self) -> bool:
        """Whether the table has fractions, but no column with a number's type. Digits are then no sign of a code."""
        profile = self.profile
        fractions = (
            matches(as_words(words.column()), r"^-?\d+\.\d+$").mean() > 0.5 for words in profile.words.values()
        )
        return not any(map(is_number, profile.types.types)) and (bool(profile.numbers.any()) or any(fractions))

    def _is_text(self, name: str) -> bool:
        kind = self.profile.types.field(name).type
        return not (is_number(kind) or pa.types.is_boolean(kind))

    def _count_as_numbers(self, name: str, position: int, of_words: Moments, rows: int) -> None:
        """The profile is saved with a coreset, and must not list the numbers of rows that are left out."""
        profile = self.profile
        moments = profile.moments.with_column(position, Moments.merge([profile.moments.column(position), of_words]))
        counts = np.where(np.arange(len(profile.numbers)) == position, rows, profile.numbers)
        words = {other: entry for other, entry in profile.words.items() if other != name}
        self.profile = replace(profile, moments=moments, numbers=counts, words=words)

    def _add_category(self, name: str, words: Words, binary: bool) -> None:
        spec, profile, text = self.spec, self.profile, self._is_text(name)
        markers = missing_words(spec, words.decimal is not None and name not in spec.categorical)
        markers = markers if text else (*missing_numbers(spec), *spec.missing)
        words = words.take(np.array([value not in markers for value in words.values], bool))
        names = first_spellings(words.values.tolist())
        if not text:  # the names that numbers and booleans have in a format with types
            names = [value_key(name.replace(",", ".")) for name in names]
            names = [{"0": "false", "1": "true"}.get(name, name) for name in names] if binary else names
        words = Words.merge([replace(words, values=np.array(names, object))])
        # JSON's true takes the place of Python's True.
        words = words.take(
            np.argsort(np.array([_BOOLEANS.get(name, name) for name in words.values], object), kind="stable")
        )
        kinds, rows = len(words.values), int(words.counts.sum())
        if kinds > MAX_CATEGORIES:
            self.refused[name] = f"an id or free text (over {MAX_CATEGORIES:,} distinct values, the limit)"
        elif name not in spec.categorical and any(kinds >= least and kinds >= share * rows for least, share in ID_LIKE):
            self.refused[name] = f"an id or free text ({kinds:,} distinct values in {rows:,} rows)"
        elif kinds:
            values, shares = words.values.tolist(), (words.masses / profile.mass).tolist()
            if rows < profile.rows:
                values, shares = [*values, None], [*shares, max(1 - sum(shares), 0.0)]
            self.categories.append(Category(name, Levels(values, list(markers)), shares))


def _stray_word(name: str, strays: Words) -> tuple[int, str]:
    first = strays.first.argmin()
    word = strays.values[first][:60]
    if word == name:
        return int(strays.first[first]), "this row repeats the header, as when files are joined; pass the files instead"
    return int(strays.first[first]), (
        f"column {name!r} holds numbers, but also {word!r}; {stray_advice(word)}; "
        f"if the column holds categories, pass categorical=[{name!r}] ({flag('categorical', name)})"
    )


def refuse_early(spec: DataSpec, profile: TableProfile) -> TableProfile:
    """The profile of some of the rows, unless they show already that the table cannot be encoded."""
    crowded = any(len(words.values) > MAX_CATEGORIES for words in profile.words.values())
    if crowded or (profile.unusable and profile.rows >= ENOUGH_ROWS):
        Verdict.of(spec, profile, " so far")
    return profile
