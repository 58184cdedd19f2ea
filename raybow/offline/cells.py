"""Tells from a column's first cells what it holds, and gives the SQL that reads them as that."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from raybow.common.errors import UsageError

_NUMBER = re.compile(
    r"[-+\N{MINUS SIGN}($€£]*\s?[.,]?\d[\d.,'\s]*(e[-+]?\d+)?[)%$€£]?|[-+]?(nan|inf)|true|false", re.I
)
_NO_CATEGORY = re.compile(
    r"\d{1,4}([-./])\d{1,2}\1\d{1,4}\b(?![.,])|\d{1,2}:\d\d|\{"
)  # dates, times, structs
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GAPS = ("", "na", "n/a", "#n/a", "null", "none", "-", "?")


class Column(NamedTuple):
    name: str
    sql: str  # its value, and NULL for a cell that holds anything else
    kind: str = "plain, finite number"
    shape: tuple[int, ...] = ()


WORD = "word"


class Cells:
    def __init__(
        self,
        places: Mapping[str, str],
        samples: Mapping[str, list[Any]],
        used: Collection[str],
        *,
        any_mark: bool,
    ) -> None:
        """`places` are the columns' names in SQL. With `any_mark`, `used` ones may have decimal commas."""
        self._places, self._samples = places, samples
        self._texts = {
            name: [text for value in sample if (text := str(value).strip()).casefold() not in _GAPS]
            for name, sample in samples.items()
        }
        marked = {
            name: [x for x in texts if any_mark and re.search("[.,]", x) and _NUMBER.fullmatch(x)]
            for name, texts in self._texts.items()
            if name in used and not self.is_no_input(name)
        }
        self._decimal_commas = any("," in text for texts in marked.values() for text in texts)
        if all(_THOUSANDS.fullmatch(text) for texts in marked.values() for text in texts):
            for name in (name for name, texts in marked.items() if 0 < len(texts) < len(self._texts[name])):
                raise UsageError(
                    f"In the column {name!r}, {marked[name][0]} may be a decimal or have a mark between "
                    "thousands. Save the numbers without such marks, or each with its decimals."
                )

    def seems_empty(self, name: str) -> bool:
        return not self._texts[name]

    def is_no_input(self, name: str) -> bool:
        """Whether it holds dates, times or structs. As words, all later ones would be unknown."""
        return bool(self._texts[name] and _NO_CATEGORY.match(self._texts[name][0]))

    def name(self, name: str) -> Column:
        return Column(name, f"lower({self._text(name)})")

    def flag(self, name: str | None) -> Column:
        """An empty cell is a no."""
        if name is None:
            return Column("", "0")
        number = f"CASE WHEN {self._text(name)} IS NULL THEN 0 ELSE {self._number(name)} END"
        return Column(name, f"CASE WHEN {number} IN (0, 1) THEN {number} END", "yes or no")

    def values(self, name: str, least_words: float = 1.0) -> Column:
        """Lists, numbers, or words if over that share of the first cells are no numbers."""
        place, sample, texts = self._places[name], self._samples[name], self._texts[name]
        if texts and re.match(r"\[|\(.*,", texts[0]):
            length, items = len(re.findall(r"[^][(),\s]+", texts[0])), f"TRY_CAST({place} AS DOUBLE[])"
            if isinstance(sample[0], str) or texts[0][1] in "[(":
                pieces = rf"regexp_extract_all({place}::VARCHAR, '[^][(),\s]+')"
                items = f"list_transform({pieces}, lambda x: {_parsed('x', 'x')})"
            whole = (
                f"len({items}) = {length} AND list_count({items}) = {length} AND isfinite(list_sum({items}))"
            )
            return Column(name, f"CASE WHEN {whole} THEN {items} END", f"list of {length} numbers", (length,))
        words = sum(not _NUMBER.fullmatch(text) for text in texts) + sum(
            str(x).casefold() == "none" for x in sample
        )
        if words > least_words * len(sample):
            return Column(name, f"nullif({self._text(name)}, '#N/A')", WORD)
        return Column(name, f"CASE WHEN isfinite({self._number(name)}) THEN {self._number(name)} END")

    def _text(self, name: str) -> str:
        return f"nullif(trim({self._places[name]}::VARCHAR), '')"

    def _number(self, name: str) -> str:
        place, sample = self._places[name], self._samples[name]
        if sample and not isinstance(sample[0], str):
            return f"TRY_CAST({place} AS DOUBLE)"
        # Beside decimal commas, a point may group thousands. So it makes a value unreadable.
        return _parsed(f"translate({place}, ',.', '.x')" if self._decimal_commas else place, place)


def _parsed(number: str, truth: str) -> str:
    return f"coalesce(TRY_CAST({number} AS DOUBLE), TRY_CAST(trim({truth}::VARCHAR) AS BOOLEAN)::DOUBLE)"
