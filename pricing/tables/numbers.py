"""Locale-aware parsing of numbers: decimal marks, digit grouping, currency signs and negatives."""

from collections.abc import Iterable
from numbers import Number
from typing import NamedTuple

import numpy as np
import pandas as pd

from pricing.tables.table import AmbiguousTableError, Column
from solvers.arrays import BoolArray, FloatArray

MAX_MAGNITUDE = 1e15
NULL_TEXTS = ("NA", "NULL", r"\N")
"""How R and databases write an empty cell."""

_CURRENCY = (
    r"(?:us|ca|au|nz|hk|[acrs])?\$|[€£¥₹₩₽₺₪₫฿₱円元]|zł|kč|(?:eur|usd|gbp|chf|jpy|cad|aud|nzd|sek"
    r"|nok|dkk|pln|czk|huf|inr|cny|brl|mxn|zar|kr|rs)\.?"
)
_UNIT = rf"{_CURRENCY}|%|(?:pcs|pc|pieces|units|unit|each|ea|stk|kg|lbs|lb)\.?"
_PLAIN = r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,3})?"
_EXPONENT = r"(?:e[+-]?\d{1,3})?"
_WITH_POINT = rf"(?:(?:\d+|[1-9]\d{{0,2}}(?:,\d\d)*(?:,\d{{3}})+)(?:\.\d*)?|\.\d+){_EXPONENT}"
_WITH_COMMA = rf"(?:(?:\d+|[1-9]\d{{0,2}}(?:\.\d{{3}})+)(?:,\d*)?|,\d+){_EXPONENT}"
_AMBIGUOUS = r"-?[1-9]\d{0,2}\.\d{3}"


class ParsedNumberColumn(NamedTuple):
    """The distinct values of a column, parsed under each decimal mark.

    Attributes:
        with_point, with_comma: The values under that mark, or NaN where they are invalid.
        is_empty: Which values are empty cells.
        decimal_marks: The marks ("point", "comma") that some value requires.
        unit: The currency sign or unit that the cells carry, or "".
    """

    column: Column
    with_point: FloatArray
    with_comma: FloatArray
    is_empty: BoolArray
    decimal_marks: set[str]
    unit: str = ""

    @property
    def is_invalid(self) -> BoolArray:
        """Which values are numbers under neither mark."""
        return np.isnan(self.with_point) & np.isnan(self.with_comma) & ~self.is_empty

    def resolve_numbers(self, decimal: str | None, file_mark: str | None) -> FloatArray:
        """Return each row's number, or NaN for an empty cell.

        `decimal` forces a mark. `file_mark` applies if the column itself shows none.

        Raises:
            AmbiguousTableError: A cell is not a number, or depends on an unknown mark.
        """
        if decimal:
            values = self.with_point if decimal == "point" else self.with_comma
        else:
            values = self._choose_values(self.decimal_marks or {file_mark})
        if (is_invalid := ~(np.abs(values) <= MAX_MAGNITUDE) & ~self.is_empty).any():
            mark = f" with a decimal {decimal}" if decimal else ""
            limit = " below 10^15" if np.isfinite(values[is_invalid]).any() else ""
            raise AmbiguousTableError(
                self.column.build_error(is_invalid, f"is not a number{mark}{limit}."),
                "Correct the cell, or leave it empty.",
            )
        return values[self.column.codes]

    def _choose_values(self, marks: set[str] | set[str | None]) -> FloatArray:
        preferred, fallback = self.with_point, self.with_comma
        if marks == {"comma"}:
            preferred, fallback = fallback, preferred
        elif (
            marks != {"point"}
            and (differs := (preferred < fallback) | (preferred > fallback)).any()
        ):
            problem = "could hold a decimal mark or a thousands separator."
            raise AmbiguousTableError(
                self.column.build_error(differs, problem),
                'Say which with `decimal="point"` or `decimal="comma"`.',
            )
        return np.where(np.isnan(preferred), fallback, preferred)


def parse_number_column(column: Column) -> ParsedNumberColumn:
    """Parse every distinct value. Raises AmbiguousTableError if currencies or units are mixed."""
    values, unit = column.values, ""
    if values.dtype.kind in "biuf":
        stored = values.to_numpy(dtype=float, na_value=np.nan)
        if values.dtype == np.float32:  # Widening would turn 1.99 into 1.99000001.
            stored = values.to_numpy().astype(str).astype(float)
        return ParsedNumberColumn(column, stored, stored, np.isnan(stored), set())
    texts = column.get_texts()
    is_empty = texts.isin(("", *NULL_TEXTS)).to_numpy()
    is_plain = texts.str.fullmatch(_PLAIN).to_numpy()
    with_point = _convert_to_float(texts, is_plain)
    with_comma = np.where(texts.str.contains(".", regex=False), np.nan, with_point)
    is_formatted = (~is_plain & ~is_empty) | texts.str.fullmatch(_AMBIGUOUS).to_numpy()
    if is_formatted.any():
        formatted = _normalize_signs(texts[is_formatted])
        unit = _find_unit(column, formatted)
        with_point[is_formatted], with_comma[is_formatted] = _parse_formatted_numbers(formatted)
    if values.dtype == object:  # A cell stored as a number has no decimal mark to interpret.
        is_number = values.map(lambda value: isinstance(value, Number)).to_numpy(dtype=bool)
        with_point[is_number] = with_comma[is_number] = values[is_number].astype(float)
    no_point, no_comma = np.isnan(with_point), np.isnan(with_comma)
    requires = {"point": no_comma & ~no_point, "comma": no_point & ~no_comma}
    marks = {mark for mark, mask in requires.items() if mask.any()}
    return ParsedNumberColumn(column, with_point, with_comma, is_empty, marks, unit)


def infer_decimal_mark(columns: Iterable[ParsedNumberColumn], separator: str) -> str | None:
    """Return the decimal mark of a file, if its numbers or its separator determine it."""
    columns = list(columns)
    if marks := set().union(*(column.decimal_marks for column in columns)):
        return marks.pop() if len(marks) == 1 else None
    has_comma = any((column.with_point > np.abs(column.with_comma)).any() for column in columns)
    return "point" if separator == "," and not has_comma else None


def _normalize_signs(texts: pd.Series) -> pd.Series:
    """Lower-case, replace Unicode minus signs and spaces, and drop the ",-" of whole amounts."""
    if not texts.str.isascii().all():
        texts = texts.str.normalize("NFKC").str.replace("\u2212", "-")
    return texts.str.lower().str.replace(r"[.,]-+$", "", regex=True)


def _parse_formatted_numbers(texts: pd.Series) -> tuple[FloatArray, FloatArray]:
    """Parse numbers with units, digit grouping or accounting negatives under both marks."""
    digits = texts.str.replace(_UNIT, "", regex=True).str.strip()
    # A spreadsheet's accounting format shows a zero amount as "$ -".
    digits = digits.mask((digits == "-") & (texts != "-"), "0")
    digits = digits.str.replace("[ '\u2019](\\d{3})", r"\1", regex=True)
    is_negative = digits.str.fullmatch(r"-.*|.*-|\(.*\)").to_numpy()
    digits = digits.str.replace(
        r"^[-+] *(.*)$|^(.*)-$|^\((.*)\)$", r"\1\2\3", regex=True
    ).str.strip()
    factor = np.where(is_negative, -1.0, 1.0) / np.where(texts.str.endswith("%"), 100, 1)
    with_point = _convert_to_float(digits.str.replace(",", ""), digits.str.fullmatch(_WITH_POINT))
    swapped = digits.str.replace(".", "").str.replace(",", ".")
    with_comma = _convert_to_float(swapped, digits.str.fullmatch(_WITH_COMMA))
    return factor * with_point, factor * with_comma


def _find_unit(column: Column, texts: pd.Series) -> str:
    units = texts.str.replace("[-+\\d.,() '\u2019]", "", regex=True).str.removesuffix("s")
    units = units[units.str.fullmatch(_UNIT)].replace({"eur": "€", "usd": "$", "gbp": "£"})
    if units.nunique() > 1:
        differs = np.isin(np.arange(len(column.values)), units.index[units != units.iloc[0]])
        raise AmbiguousTableError(
            column.build_error(differs, f"is not in {units.iloc[0]} like the rows before it."),
            "Use one currency or unit, or choose rows with `where`.",
        )
    return str(units.iloc[0]) if len(units) else ""


def _convert_to_float(texts: pd.Series, is_valid: BoolArray) -> FloatArray:
    parsed = texts.where(is_valid & texts.str.isascii()).astype("float64[pyarrow]")
    return np.array(parsed.to_numpy(dtype=float, na_value=np.nan))
